//! A stream as a pipeline's source.

use datafusion_pipes::datafusion::prelude::{SessionConfig, SessionContext};

use super::{OFTEN, pipeline};
use crate::fixture::Fixture;

const CHANGES: &str = "CREATE TABLE first (id INT); CREATE STREAM added ON TABLE first APPEND_ONLY = TRUE;
                       CREATE SOURCE s WITH (connector = 'stream', stream = 'added')";

#[tokio::test(flavor = "multi_thread")]
async fn tables_chain_continuously() {
    let chain = "CREATE STREAM passed ON TABLE t APPEND_ONLY = TRUE;
                 CREATE SOURCE s2 WITH (connector = 'stream', stream = 'passed');
                 CREATE SINK k2 WITH (connector = 'iceberg', table = 'last');
                 CREATE STREAMING PIPELINE p2 AS INSERT INTO k2 SELECT id * 10 AS id FROM s2";
    let fixture = Fixture::committing_every(OFTEN, &format!("{CHANGES}; {}; {chain}", pipeline(""))).await;
    fixture.run("INSERT INTO first VALUES (1), (2)").await;
    assert_eq!(fixture.described("lag").await, "2");
    fixture.pipes.run_pipelines().await.unwrap();
    fixture.run("DELETE FROM first WHERE id = 1; INSERT INTO first VALUES (3)").await;
    crate::ingesting::eventually(async || {
        fixture.rows("SELECT id FROM last ORDER BY id").await == "10\n20\n30"
    })
    .await;
    assert_eq!(fixture.described("lag, records").await, "0 | 3");
    fixture.pipes.shutdown().await.unwrap();
    assert_eq!(fixture.rows("SELECT count(*) FROM added").await, "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn two_processes_and_a_statement_each_take_a_change_once() {
    let first = Fixture::committing_every(OFTEN, &format!("{CHANGES}; {}", pipeline(""))).await;
    let (second, third) = (first.another().await, first.another().await);
    first.pipes.run_pipelines().await.unwrap();
    second.pipes.run_pipelines().await.unwrap();
    for id in 1..=20 {
        third.run(&format!("INSERT INTO first VALUES ({id})")).await;
        if id % 4 == 0 {
            third.run("INSERT INTO t SELECT id FROM added").await;
        }
    }
    first.pipes.shutdown().await.unwrap();
    second.pipes.shutdown().await.unwrap();
    third.drain().await;
    third.assert_ids(&[1..=20]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_portion_that_is_cut_short_lands_nothing() {
    let fixture = Fixture::with(&format!(
        "{CHANGES}; {}",
        pipeline("bad_data = 'fail'").replace("SELECT id", "SELECT id + 0 * (1 % (20000 - id)) AS id")
    ))
    .await;
    fixture.run("INSERT INTO first SELECT value FROM generate_series(1, 20000)").await;
    assert!(fixture.drain_error().await.contains("bad_data is 'fail'"));
    fixture.assert_ids(&[]).await;
    fixture.run("ALTER PIPELINE p UNSET (bad_data)").await;
    assert_eq!(fixture.drain().await.records_rejected, 1);
    fixture.assert_ids(&[1..=19_999]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_that_is_scanned_on_several_cores_lands_once_and_keeps_its_rejected_row_whole() {
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(4));
    let fixture = Fixture::on(ctx, |builder| builder).await;
    let changes = CHANGES.replace("(id INT)", "(id INT, note STRING)");
    let pipeline = pipeline("").replace("SELECT id", "SELECT id + 0 * (1 % (25000 - id)) AS id");
    fixture.run(&format!("{changes}; {pipeline}")).await;
    for first in (1..40_000).step_by(10_000) {
        let rows = format!("SELECT value, 'n' || value FROM generate_series({first}, {first} + 9999)");
        fixture.run(&format!("INSERT INTO first {rows}")).await;
    }
    assert_eq!(fixture.drain().await.records, 40_000);
    fixture.assert_ids(&[1..=24_999, 25_001..=40_000]).await;
    let rejected = fixture.rows("SELECT error_data:\"$1\"::STRING FROM ERROR_TABLE(t)").await;
    assert_eq!(rejected, r#"{"id":25000,"note":"n25000"}"#);
}
