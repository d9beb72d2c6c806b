//! A table of the host's as a dimension, of a query and of a pipe.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use datafusion_pipes::datafusion::arrow::datatypes::SchemaRef;
use datafusion_pipes::datafusion::catalog::{Session, TableProvider};
use datafusion_pipes::datafusion::common::{Result, exec_err};
use datafusion_pipes::datafusion::logical_expr::{Expr, TableType};
use datafusion_pipes::datafusion::physical_plan::ExecutionPlan;
use datafusion_pipes::datafusion::prelude::SessionContext;
use datafusion_pipes::{DimensionTable, ErrorKind};
use futures::TryStreamExt;
use tokio::sync::{Mutex, Notify};

use super::{ENRICHED, READINGS, endless, error, rows, session, source};
use crate::fixture::{Fixture, text};
use crate::ingesting::{SOURCE, eventually};

/// A table whose scans can be held up, or made to fail.
#[derive(Debug)]
struct Remote {
    rows: Arc<dyn TableProvider>,
    gate: Mutex<()>,
    scanning: Notify,
    is_down: AtomicBool,
}

#[async_trait]
impl TableProvider for Remote {
    fn schema(&self) -> SchemaRef {
        self.rows.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.scanning.notify_waiters();
        let _open = self.gate.lock().await;
        if self.is_down.load(Ordering::SeqCst) {
            return exec_err!("the database is down");
        }
        self.rows.scan(state, projection, &[], None).await
    }
}

/// Makes `tags` a remote view of `units` that is read again all the time.
async fn remote_tags(ctx: &SessionContext) -> Arc<Remote> {
    let rows = ctx.table_provider("units").await.unwrap();
    let remote =
        Arc::new(Remote { rows, gate: Mutex::default(), scanning: Notify::new(), is_down: false.into() });
    let tags = DimensionTable::try_new(remote.clone(), ["tag_id"]).unwrap();
    ctx.deregister_table("tags").unwrap();
    ctx.register_table("tags", Arc::new(tags.with_refresh_interval(Duration::from_millis(5)))).unwrap();
    remote
}

#[tokio::test]
async fn a_running_query_sees_its_dimension_change() {
    let (sender, events) = endless();
    let ctx = session(events).await;
    let remote = remote_tags(&ctx).await;
    let mut batches = ctx.sql(ENRICHED).await.unwrap().execute_stream().await.unwrap();
    let mut look_up = async || {
        sender.unbounded_send("{\"readings\": [{\"tag\": \"c\", \"v\": 1}]}\n").unwrap();
        Result::<_>::Ok(text(ctx.read_batch(batches.try_next().await?.unwrap())?).await)
    };
    assert_eq!(look_up().await.unwrap(), "NULL | 1");
    rows(&ctx, "INSERT INTO units VALUES ('c', 'lux')").await;
    eventually(async || look_up().await.unwrap() == "lux | 1").await;

    remote.is_down.store(true, Ordering::SeqCst);
    eventually(async || {
        look_up().await.is_err_and(|error| error.to_string().contains("the database is down"))
    })
    .await;
}

#[tokio::test]
async fn a_slow_dimension_holds_up_no_append_and_a_failed_one_says_to_retry() {
    let fixture = Fixture::on(session(source("", 1)).await, |builder| builder).await;
    let remote = remote_tags(&fixture.ctx).await;
    let query = format!("SELECT unit FROM {SOURCE} s LEFT JOIN tags ON s.$1::STRING = tag_id");
    fixture
        .run(&format!("CREATE TABLE t (unit STRING); CREATE PIPE p AS COPY INTO t (unit) FROM ({query})"))
        .await;
    let mut channel = fixture.open("c").await;

    let closed = remote.gate.lock().await;
    _ = tokio::time::timeout(Duration::from_millis(100), remote.scanning.notified()).await;
    channel.append("\"a\"", 1).await.unwrap();
    channel.flush().await.unwrap();
    assert_eq!(fixture.rows("SELECT * FROM t").await, "bar");

    remote.is_down.store(true, Ordering::SeqCst);
    drop(closed);
    eventually(async || {
        channel.append("\"x\"", 2).await.is_err_and(|error| error.kind() == ErrorKind::Retry)
    })
    .await;
    assert_eq!(fixture.status("p").await["executionState"], "STALLED_EXECUTION_ERROR");
    remote.is_down.store(false, Ordering::SeqCst);
    eventually(async || channel.append("\"b\"", 3).await.is_ok()).await;
    channel.flush().await.unwrap();
    assert_eq!(fixture.rows("SELECT * FROM t WHERE unit IS NOT NULL ORDER BY 1").await, "bar\nvolt");
}

#[tokio::test]
async fn a_key_is_checked_when_it_is_declared_and_when_it_is_looked_up() {
    let ctx = session(source(READINGS, 100)).await;
    let units = ctx.table_provider("units").await.unwrap();
    for (key, cause) in
        [(vec!["tag"], "its columns are tag_id, unit"), (vec![], "at least one"), (vec!["unit"; 2], "once")]
    {
        let refusal = DimensionTable::try_new(Arc::clone(&units), key).unwrap_err().to_string();
        assert!(refusal.contains(cause), "{refusal}");
    }
    rows(&ctx, "INSERT INTO tags VALUES ('b', 'ampere')").await;
    assert!(
        error(&ctx, ENRICHED)
            .await
            .contains("events:3: key of tags: the dimension tags has more than one row")
    );
}

#[tokio::test]
async fn any_other_query_sees_the_table_that_it_wraps() {
    let ctx = session(source("", 1)).await;
    let joined = "SELECT DISTINCT tag_id FROM (VALUES ('a'), ('a')) JOIN tags ON column1 = tag_id";
    assert_eq!(rows(&ctx, joined).await, "a");
    rows(&ctx, "INSERT INTO tags VALUES ('b', 'ampere')").await;
    assert_eq!(rows(&ctx, "SELECT DISTINCT tag_id FROM tags ORDER BY 1").await, "a\nb");
}
