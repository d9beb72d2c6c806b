//! Two processes that run one pipeline. The second is this test binary, run again with the warehouse in a variable.

use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes::Pipes;
use datafusion_pipes::datafusion::arrow::datatypes::DataType;
use datafusion_pipes::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion_pipes::datafusion::prelude::SessionContext;
use datafusion_pipes::datafusion::scalar::ScalarValue;

use super::{Topic, pipeline};
use crate::fixture::Fixture;

const WAREHOUSE: &str = "TEST_SECOND_PROCESS_WAREHOUSE";
const TEST: &str =
    "pipelines::kafka::processes::partitions_are_shared_and_land_once_through_a_freeze_and_a_kill";

/// A session whose function `process(id)` tells which process landed a row.
fn session() -> SessionContext {
    let pid =
        |_: &[ColumnarValue]| Ok(ColumnarValue::Scalar(ScalarValue::Int64(Some(std::process::id().into()))));
    let ctx = SessionContext::new();
    ctx.register_udf(create_udf(
        "process",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(pid),
    ));
    ctx
}

/// Ends with the first process, whose pipe it reads.
async fn be_the_second_process(warehouse: String) {
    Pipes::builder(warehouse).install(&session()).await.unwrap().run_pipelines().await.unwrap();
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

struct Second(Child);

impl Second {
    fn signal(&self, signal: &str) {
        let command = format!("kill -{signal} {}", self.0.id());
        assert!(Command::new("sh").args(["-c", &command]).status().unwrap().success());
    }
}

impl Drop for Second {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

struct Traffic {
    topic: Topic,
    sent: u32,
}

impl Traffic {
    fn send(&mut self) {
        self.topic.send_ids(&[0, 1, 2, 3], self.sent + 1..=self.sent + 8);
        self.sent += 8;
    }

    /// Sends until each process has landed two partitions of one and the same burst.
    async fn until_shared(&mut self, fixture: &Fixture) {
        let shared = format!(
            "SELECT count(*) > 0 FROM (SELECT 1 FROM t WHERE id > {} GROUP BY floor((id - 1) / 8)
             HAVING count(DISTINCT landed_by) = 2 AND count(*) = 8)",
            self.sent
        );
        crate::ingesting::eventually(async || {
            self.send();
            tokio::time::sleep(Duration::from_millis(100)).await;
            fixture.rows(&shared).await == "true"
        })
        .await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_are_shared_and_land_once_through_a_freeze_and_a_kill() {
    if let Ok(warehouse) = std::env::var(WAREHOUSE) {
        return be_the_second_process(warehouse).await;
    }
    let mut traffic = Traffic { topic: Topic::new(4).await, sent: 0 };
    let fixture = Fixture::on(session(), |builder| builder).await;
    let pipeline =
        pipeline("checkpoint_interval = '2 s'").replace("SELECT id", "SELECT id, process(id) AS landed_by");
    fixture.run(&format!("{}; {pipeline}", traffic.topic.source("(id INT)", ""))).await;
    fixture.pipes.run_pipelines().await.unwrap();
    traffic.send();
    fixture.await_rows(traffic.sent).await;

    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", TEST])
        .env(WAREHOUSE, fixture.warehouse())
        .stdin(Stdio::piped())
        .stdout(Stdio::null());
    let second = Second(command.spawn().unwrap());
    traffic.until_shared(&fixture).await;

    // Frozen between two checkpoints, it wakes with rows that the first has landed meanwhile.
    fixture.await_rows(traffic.sent).await;
    traffic.send();
    tokio::time::sleep(Duration::from_millis(500)).await;
    second.signal("STOP");
    traffic.send();
    fixture.await_rows(traffic.sent).await;
    second.signal("CONT");
    traffic.until_shared(&fixture).await;

    traffic.send();
    drop(second);
    traffic.send();
    fixture.drain().await;
    fixture.pipes.shutdown().await.unwrap();
    fixture.assert_ids(&[1..=traffic.sent]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_that_another_warehouse_takes_is_reported() {
    let mut topic = Topic::new(2).await;
    let group = format!("group_id = '{}'", topic.name);
    let (ours, theirs) = (Fixture::reading(&topic, &group).await, Fixture::reading(&topic, &group).await);
    ours.pipes.run_pipelines().await.unwrap();
    theirs.pipes.run_pipelines().await.unwrap();
    crate::ingesting::eventually(async || {
        topic.send_ids(&[0, 1], 1..=2);
        tokio::time::sleep(Duration::from_millis(500)).await;
        ours.described("retrying, last_error").await.starts_with("true | nobody is landing")
    })
    .await;
    theirs.pipes.shutdown().await.unwrap();
    ours.await_described("lag", "0").await;
    ours.pipes.shutdown().await.unwrap();
}
