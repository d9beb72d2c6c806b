//! Starting, stopping and failing, and the options that set a pipeline's pace.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use datafusion_pipes::datafusion::arrow::datatypes::DataType;
use datafusion_pipes::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion_pipes::datafusion::prelude::{SessionConfig, SessionContext};

use super::{OFTEN, pipeline};
use crate::fixture::Fixture;
use crate::ingesting::{eventually, records};

/// What the host's function `watched(id)` has seen.
#[derive(Default)]
struct Calls {
    ended: AtomicUsize,
    running: AtomicUsize,
    most_at_once: AtomicUsize,
}

/// The pipeline `p` calls `watched` once for each file, on four workers.
async fn watched(options: &str, wanted_at_once: usize) -> (Fixture, Arc<Calls>) {
    let calls = Arc::new(Calls::default());
    let seen = Arc::clone(&calls);
    let function = move |arguments: &[ColumnarValue]| {
        seen.most_at_once.fetch_max(seen.running.fetch_add(1, SeqCst) + 1, SeqCst);
        for _ in 0..6000 {
            std::thread::sleep(Duration::from_millis(10));
            if seen.most_at_once.load(SeqCst) >= wanted_at_once {
                break;
            }
        }
        seen.running.fetch_sub(1, SeqCst);
        seen.ended.fetch_add(1, SeqCst);
        Ok(arguments[0].clone())
    };
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(4));
    ctx.register_udf(create_udf(
        "watched",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(function),
    ));
    let fixture = Fixture::on(ctx, |builder| builder.commit_interval(OFTEN)).await;
    let source =
        "CREATE SOURCE s (id INT) WITH (connector = 'files', path = '{dir}/in', poll_interval = '10 ms')";
    fixture
        .run(&format!("{source}; {}", pipeline(options).replace("SELECT id", "SELECT watched(id) AS id")))
        .await;
    (fixture, calls)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_started_pipeline_runs_only_where_asked_and_resumes_after_a_restart() {
    let mut fixture = Fixture::watching(&pipeline("start_paused = true")).await;
    fixture.write("in/a.json", records(1..=3));
    fixture.pipes.run_pipelines().await.unwrap();
    assert_eq!(fixture.described("state, lag, records, last_commit_on").await, "Stopped | 1 | 0 | NULL");

    fixture.another().await.run("START PIPELINE p").await;
    fixture.await_rows(3).await;
    fixture.await_described("state, lag, records, rows_inserted", "Running | 0 | 3 | 3").await;
    assert_ne!(fixture.described("last_commit_age_seconds").await, "NULL");

    fixture.restart().await;
    fixture.write("in/b.json", records(4..=5));
    assert_eq!(fixture.described("state, lag").await, "Running | 1");
    fixture.pipes.run_pipelines().await.unwrap();
    fixture.await_rows(5).await;

    fixture.run("STOP PIPELINE p").await;
    fixture.write("in/c.json", records(6..=6));
    fixture.restart().await;
    fixture.pipes.run_pipelines().await.unwrap();
    assert_eq!(fixture.described("state, lag").await, "Stopped | 1");
    fixture.pipes.shutdown().await.unwrap();
    fixture.assert_ids(&[1..=5]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_wait_for_the_checkpoint_and_stop_commits_them() {
    let (fixture, calls) = watched("checkpoint_interval = '1 hour'", 1).await;
    fixture.write("in/a.json", records(1..=3));
    fixture.pipes.run_pipelines().await.unwrap();
    eventually(async || calls.ended.load(SeqCst) == 1).await;
    tokio::time::sleep(OFTEN * 10).await;
    fixture.assert_ids(&[]).await;
    fixture.run("STOP PIPELINE p").await;
    fixture.assert_ids(&[1..=3]).await;

    fixture.run("ALTER PIPELINE p SET (checkpoint_interval = '10 ms'); START PIPELINE p").await;
    fixture.write("in/b.json", records(4..=4));
    fixture.await_rows(4).await;
    fixture.pipes.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn parallelism_is_how_many_chunks_run_at_once() {
    for parallelism in [1, 3] {
        let (fixture, calls) = watched(&format!("parallelism = {parallelism}"), parallelism).await;
        (1..=12).for_each(|id| fixture.write(&format!("in/{id}.json"), records(id..=id)));
        fixture.drain().await;
        assert_eq!(calls.most_at_once.load(SeqCst), parallelism);
        fixture.assert_ids(&[1..=12]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_passing_fault_shows_in_every_process_and_ends_by_itself() {
    let fixture = Fixture::watching(&format!(
        "CREATE FUNCTION same(x INT) RETURNS INT AS 'x'; {}; DROP FUNCTION same(INT)",
        pipeline("").replace("SELECT id", "SELECT same(id) AS id")
    ))
    .await;
    fixture.write("in/a.json", records(1..=3));
    fixture.pipes.run_pipelines().await.unwrap();
    let other = fixture.another().await;
    other.await_described("state, retrying", "Running | true").await;
    assert!(other.described("last_error").await.contains("same"));

    other.run("CREATE FUNCTION same(x INT) RETURNS INT AS 'x'").await;
    other.await_described("state, retrying, records", "Running | false | 3").await;
    fixture.pipes.shutdown().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_data_fail_stops_before_the_record_until_told_what_to_do() {
    let mut fixture = Fixture::watching(&pipeline("bad_data = 'fail'")).await;
    fixture.write("in/a.json", records(1..=2) + "{\"id\": \"three\"}\n" + &records(4..=5));
    fixture.pipes.run_pipelines().await.unwrap();
    fixture.await_described("state", "Failed").await;
    fixture.restart().await;
    assert_eq!(fixture.described("state, retrying").await, "Failed | false");
    assert!(fixture.described("last_error").await.contains("a.json:3: id: "));
    fixture.assert_ids(&[1..=2]).await;

    fixture.pipes.run_pipelines().await.unwrap();
    fixture.run("ALTER PIPELINE p SET (bad_data = 'log'); START PIPELINE p").await;
    fixture.await_described("state, rows_inserted, records_rejected", "Running | 4 | 1").await;
    fixture.pipes.shutdown().await.unwrap();
    fixture.assert_ids(&[1..=2, 4..=5]).await;
    assert_eq!(fixture.rows("SELECT count(*) FROM ERROR_TABLE(t)").await, "1");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_idle_pipeline_commits_nothing() {
    let fixture = Fixture::watching(&pipeline("checkpoint_interval = '200 ms'")).await;
    fixture.pipes.run_pipelines().await.unwrap();
    tokio::time::sleep(OFTEN * 15).await;
    assert_eq!(fixture.snapshots().len(), 0);
    fixture.write("a.json", records(1..=1));
    std::fs::rename(fixture.dir().join("a.json"), fixture.dir().join("in/a.json")).unwrap();
    fixture.await_described("lag, records", "0 | 1").await;
    let snapshots = fixture.snapshots().len();
    tokio::time::sleep(OFTEN * 25).await;
    fixture.pipes.shutdown().await.unwrap();
    assert_eq!(fixture.snapshots().len(), snapshots);
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_a_pipeline_that_runs_elsewhere_repeats_nothing() {
    let fixture = Fixture::watching(&pipeline("")).await;
    fixture.write("in/a.json", records(1..=3));
    fixture.pipes.run_pipelines().await.unwrap();
    fixture.await_rows(3).await;
    fixture.another().await.run("DROP PIPELINE p").await;
    fixture.write("in/a.json", records(4..=4));
    tokio::time::sleep(OFTEN * 10).await;
    fixture.pipes.shutdown().await.unwrap();
    fixture.assert_ids(&[1..=3]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_status_tells_of_a_fault_that_nobody_is_retrying() {
    let fixture = Fixture::watching(&pipeline("")).await;
    fixture.write("in/a.zip", b"PK\x03\x04\0\0\0\0\0\0\0\0");
    let error = fixture.drain_error().await;
    assert_eq!(fixture.described("retrying, last_error").await, format!("false | {error}"));
    fixture.run("DROP TABLE t").await;
    assert_eq!(fixture.described("lag, last_error").await, "NULL | table t does not exist");
}
