//! Channels: tokens, fencing, and what survives a crash.

use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes::ErrorKind;
use datafusion_pipes::datafusion::arrow::array::{
    BinaryArray, DictionaryArray, Float64Array, Int32Array, RecordBatch, RunArray, TimestampMillisecondArray,
};
use datafusion_pipes::datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_pipes::datafusion::prelude::{SessionConfig, SessionContext};

use crate::fixture::{Fixture, TABLE_KINDS};
use crate::ingesting::{NEVER, SOURCE, eventually, files_ending, records};

#[tokio::test]
async fn the_token_advances_over_filtered_records_even_when_no_row_lands() {
    let pipe = format!(
        "CREATE PIPE p AS COPY INTO t (id) FROM (SELECT $1:id::INT AS n FROM {SOURCE} WHERE n > 100)"
    );
    let mut fixture = Fixture::with(&format!("CREATE TABLE t (id INT); {pipe}")).await;
    let mut channel = fixture.open("web").await;
    assert_eq!(channel.committed_offset(), None);
    channel.append(records(1..=40), 40).await.unwrap();
    channel.flush().await.unwrap();

    fixture.restart().await;
    let status = fixture.pipes.channel_status("p", "web").await.unwrap().unwrap();
    assert_eq!(status.committed_offset.as_deref(), Some("40"));
    assert_eq!(
        (status.records, status.records_filtered, status.rows_inserted, status.records_rejected),
        (40, 40, 0, 0)
    );
    assert_eq!(fixture.pipes.channel_status("p", "other").await.unwrap(), None);
    fixture.assert_ids(&[]).await;
}

#[tokio::test]
async fn a_writer_that_dies_before_or_after_a_commit_resumes_from_its_token() {
    for (kind, dies_after_commit) in TABLE_KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let dead = Fixture::of_ids(kind, NEVER).await;
        let mut channel = dead.open("c").await;
        channel.append(records(1..=1000), 1000).await.unwrap();
        channel.flush().await.unwrap();
        channel.append(records(1001..=2000), 2000).await.unwrap();
        if dies_after_commit {
            channel.flush().await.unwrap();
        }
        dead.another().await.run("INSERT INTO t VALUES (9001)").await;

        let restarted = dead.another().await;
        let mut channel = restarted.open("c").await;
        let landed: u32 = channel.committed_offset().unwrap().parse().unwrap();
        assert_eq!(landed, if dies_after_commit { 2000 } else { 1000 });
        channel.append(records(landed + 1..=3000), 3000).await.unwrap();
        channel.flush().await.unwrap();
        restarted.assert_ids(&[1..=3000, 9001..=9001]).await;
    }
}

#[tokio::test]
async fn a_replaced_writer_is_refused_and_its_neighbours_still_land() {
    for (kind, same_process) in TABLE_KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let first = Fixture::of_ids(kind, NEVER).await;
        let other = first.another().await;
        let (mut replaced, mut neighbour) = (first.open("c").await, first.open("neighbour").await);
        replaced.append(records(1..=100), 100).await.unwrap();
        replaced.flush().await.unwrap();
        for start in (0..100).step_by(20) {
            replaced.append(records(101 + start..=120 + start) + "bad", 120 + start).await.unwrap();
            neighbour.append(records(1001 + start..=1020 + start) + "worse", start).await.unwrap();
        }

        let mut successor = if same_process { first.open("c").await } else { other.open("c").await };
        assert_eq!(successor.committed_offset().as_deref(), Some("100"));
        successor.append(records(101..=300), 300).await.unwrap();
        successor.flush().await.unwrap();

        let refusal = replaced.flush().await.unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::ReopenChannel);
        assert!(refusal.to_string().contains("this writer has been replaced"), "{refusal}");
        assert_eq!(
            replaced.append(records(201..=201), 201).await.unwrap_err().kind(),
            ErrorKind::ReopenChannel
        );
        neighbour.flush().await.unwrap();
        other.assert_ids(&[1..=300, 1001..=1100]).await;
        assert_eq!(
            other.rows(r#"SELECT error_data:"$1"::STRING, COUNT(*) FROM ERROR_TABLE(t) GROUP BY 1"#).await,
            "worse | 5"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn writers_that_keep_replacing_each_other_land_every_record_once() {
    const LAST: u32 = 120;
    let first = Fixture::of_ids("", Duration::from_millis(2)).await;
    let second = first.another().await;
    let write = async |fixture: &Fixture, seed| {
        let mut random = fastrand::Rng::with_seed(seed);
        loop {
            let attempt = async {
                let mut channel = fixture.pipes.open_channel("p", "c").await?;
                let mut sent: u32 = channel.committed_offset().map_or(0, |token| token.parse().unwrap());
                while sent < LAST {
                    let next = LAST.min(sent + random.u32(1..8));
                    channel.append(records(sent + 1..=next), next).await?;
                    sent = next;
                    if random.bool() {
                        channel.flush().await?;
                    }
                }
                channel.flush().await
            };
            match attempt.await {
                Ok(()) => return,
                Err(error) => assert_eq!(error.kind(), ErrorKind::ReopenChannel, "{error}"),
            }
            tokio::time::sleep(Duration::from_millis(random.u64(..300))).await;
        }
    };
    futures::join!(write(&first, 1), write(&second, 2), write(&first, 3));
    first.assert_ids(&[1..=LAST]).await;
}

#[tokio::test]
async fn one_commit_serves_every_channel() {
    let fixture = Fixture::of_ids("", NEVER).await;
    let mut channels =
        futures::future::join_all((0..20).map(async |n| fixture.open(&format!("c{n}")).await)).await;
    let before = fixture.snapshots().len();
    for (id, channel) in (1..).zip(&mut channels) {
        channel.append(records(id..=id), id).await.unwrap();
    }
    channels[0].flush().await.unwrap();
    assert_eq!(fixture.snapshots().len(), before + 1);
    assert_eq!(channels[19].committed_offset().as_deref(), Some("20"));
    fixture.assert_ids(&[1..=20]).await;
}

#[tokio::test]
async fn an_idle_pipe_commits_nothing_and_one_record_commits_by_itself() {
    let interval = Duration::from_millis(10);
    let fixture = Fixture::of_ids("", interval).await;
    let mut channel = fixture.open("c").await;
    let before = fixture.snapshots().len();
    tokio::time::sleep(30 * interval).await;
    channel.append(records(1..=1), 1).await.unwrap();
    eventually(async || fixture.rows("SELECT id FROM t").await == "1").await;
    tokio::time::sleep(30 * interval).await;
    channel.flush().await.unwrap();
    fixture.pipes.shutdown().await.unwrap();

    assert_eq!(fixture.snapshots().len(), before + 1);
    assert_eq!(files_ending(&fixture.warehouse(), ".parquet").len(), 1);
}

#[tokio::test]
async fn shutdown_commits_what_was_accepted_and_accepts_no_more() {
    let fixture = Fixture::of_ids("", NEVER).await;
    let mut kept = fixture.open("kept").await;
    fixture.open("dropped").await.append(records(1..=5), 5).await.unwrap();
    kept.append(records(6..=9), 9).await.unwrap();
    fixture.pipes.shutdown().await.unwrap();

    assert!(kept.append(records(10..=10), 10).await.unwrap_err().to_string().contains("shut down"));
    fixture.another().await.assert_ids(&[1..=9]).await;
}

#[tokio::test]
async fn a_paused_pipe_refuses_records_and_the_channel_goes_on_afterwards() {
    let fixture = Fixture::of_ids("", NEVER).await;
    let mut channel = fixture.open("c").await;
    channel.append(records(1..=1), 1).await.unwrap();
    fixture.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = TRUE").await;
    assert_eq!(channel.append(records(2..=2), 2).await.unwrap_err().kind(), ErrorKind::Retry);
    assert_eq!(fixture.status("p").await["executionState"], "PAUSED");

    fixture.run("ALTER PIPE p SET PIPE_EXECUTION_PAUSED = FALSE").await;
    channel.append(records(2..=2), 2).await.unwrap();
    channel.flush().await.unwrap();
    fixture.assert_ids(&[1..=2]).await;
}

#[tokio::test]
async fn replacing_a_pipe_keeps_positions_and_dropping_it_ends_them() {
    let fixture = Fixture::of_ids("", NEVER).await;
    let plus = |n| {
        format!("CREATE OR REPLACE PIPE p AS COPY INTO t (id) FROM (SELECT $1:id::INT + {n} FROM {SOURCE})")
    };
    let mut channel = fixture.open("c").await;
    channel.append(records(1..=1), 1).await.unwrap();
    fixture.run(&plus(100)).await;
    channel.append(records(2..=2), 2).await.unwrap();

    fixture.run(&format!("DROP PIPE p; {}", plus(200))).await;
    assert_eq!(channel.committed_offset().as_deref(), Some("2"));
    assert_eq!(channel.append(records(3..=3), 3).await.unwrap_err().kind(), ErrorKind::ReopenChannel);
    assert_eq!(fixture.open("c").await.committed_offset(), None);
    fixture.assert_ids(&[1..=1, 102..=102]).await;
}

#[tokio::test]
async fn a_pipe_follows_a_temporary_function_that_is_replaced_or_dropped() {
    let fixture = Fixture::with(&format!(
        "CREATE TABLE t (id INT); CREATE FUNCTION f(x INT) RETURNS INT AS 'x';
         CREATE PIPE p AS COPY INTO t (id) FROM (SELECT f($1:id::INT) FROM {SOURCE})"
    ))
    .await;
    let mut channel = fixture.open("c").await;
    for change in [
        "CREATE TEMPORARY FUNCTION f(x INT) RETURNS INT AS 'x + 1'",
        "CREATE OR REPLACE TEMPORARY FUNCTION f(x INT) RETURNS INT AS 'x + 2'",
        "DROP FUNCTION f(INT)",
    ] {
        fixture.run(change).await;
        channel.append(records(1..=1), change).await.unwrap();
    }
    channel.flush().await.unwrap();
    fixture.assert_ids(&[1..=3]).await;
}

#[tokio::test]
async fn replacing_the_table_starts_afresh() {
    for kind in TABLE_KINDS {
        let fixture = Fixture::of_ids(kind, NEVER).await;
        let mut channel = fixture.open("c").await;
        channel.append(records(1..=1), 1).await.unwrap();
        channel.flush().await.unwrap();
        channel.append(records(2..=2), 2).await.unwrap();
        fixture.another().await.run(&format!("CREATE OR REPLACE TABLE t (id INT) {kind}")).await;
        assert_eq!(channel.flush().await.unwrap_err().kind(), ErrorKind::ReopenChannel);

        assert_eq!(fixture.open("c").await.committed_offset(), None);
        fixture.land("p", records(7..=7)).await.unwrap();
        fixture.assert_ids(&[7..=7]).await;
        fixture.run("DROP TABLE t").await;
        assert_eq!(fixture.status("p").await["executionState"], "STOPPED_MISSING_TABLE");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_memory_pool_slows_ingestion_but_does_not_stop_it() {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(4096, 1.0).build_arc().unwrap();
    let ctx = SessionContext::new_with_config_rt(SessionConfig::new(), Arc::clone(&runtime));
    let fixture = Fixture::on(ctx, |builder| builder.commit_interval(NEVER)).await;
    fixture.run("CREATE TABLE t (id INT)").await;
    let mut channel = fixture.pipes.open_channel("t-STREAMING", "c").await.unwrap();
    for start in (0..5000).step_by(500) {
        channel.append(records(start + 1..=start + 500), start).await.unwrap();
    }
    channel.flush().await.unwrap();
    assert_eq!(runtime.memory_pool.reserved(), 0);
    fixture.another().await.assert_ids(&[1..=5000]).await;

    fixture.run("CREATE TABLE d (k INT PRIMARY KEY RELY)").await;
    fixture.another().await.run("INSERT INTO d SELECT id FROM t").await;
    let join = format!("SELECT d.k FROM {SOURCE} s LEFT JOIN d ON s.$1:id::INT = d.k");
    let refusal = fixture.error(&format!("CREATE PIPE p AS COPY INTO t (id) FROM ({join})")).await;
    assert!(refusal.to_string().contains("LookupIndex[d]"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_append_is_numbered_and_committed_as_one() {
    let select = format!("SELECT $1:id::INT, METADATA$FILE_ROW_NUMBER FROM {SOURCE}");
    let fixture = Fixture::with(&format!(
        "CREATE TABLE t (id INT, n INT); CREATE PIPE p AS COPY INTO t (id, n) FROM ({select})"
    ))
    .await;
    let padding = "x".repeat(10_000);
    let mut lines: Vec<String> =
        (1..=600).map(|id| format!(r#"{{"id": {id}, "padding": "{padding}"}}"#)).collect();
    lines[499] = r#"{"id": "five hundred"}"#.to_owned();
    let status = fixture.land("p", lines.join("\n")).await.unwrap();

    assert_eq!((status.rows_inserted, status.records_rejected), (599, 1));
    assert_eq!(fixture.rows("SELECT COUNT(*) FROM t WHERE id = n").await, "599");
    assert_eq!(
        fixture.rows("SELECT error_metadata:details.record_number::INT FROM ERROR_TABLE(t)").await,
        "500"
    );
}

#[tokio::test]
async fn arrow_batches_land_as_records() {
    let fixture =
        Fixture::with("CREATE TABLE t (id INT NOT NULL, ratio FLOAT, at TIMESTAMP_NTZ, bytes BINARY)").await;
    let batch = RecordBatch::try_from_iter([
        ("ID", Arc::new(Int32Array::from(vec![Some(1), None, Some(3)])) as _),
        ("ratio", Arc::new(Float64Array::from(vec![0.1 + 0.2, 0.0, f64::INFINITY])) as _),
        ("at", Arc::new(TimestampMillisecondArray::from(vec![Some(1500), None, None])) as _),
        ("bytes", Arc::new(BinaryArray::from(vec![Some(&[0xAB_u8, 0xCD][..]), None, None])) as _),
    ])
    .unwrap();
    let mut channel = fixture.pipes.open_channel("t-STREAMING", "c").await.unwrap();
    channel.append_batch(&batch, 1).await.unwrap();
    channel.flush().await.unwrap();

    assert_eq!(channel.status().records_rejected, 1);
    insta::assert_snapshot!(fixture.rows("SELECT * FROM t ORDER BY id").await, @r"
    1 | 0.30000000000000004 | 1970-01-01T00:00:01.500 | ABCD
    3 | inf | NULL | NULL
    ");
}

#[tokio::test]
async fn encoded_binary_columns_keep_their_bytes() {
    let fixture = Fixture::with("CREATE TABLE t (keyed BINARY, runs BINARY)").await;
    let bytes = BinaryArray::from(vec![Some(&[0xAB_u8, 0xCD][..]), None]);
    let runs = RunArray::try_new(&Int32Array::from(vec![2, 3]), &bytes).unwrap();
    let keyed = DictionaryArray::new(Int32Array::from(vec![0, 0, 1]), Arc::new(bytes));
    let batch =
        RecordBatch::try_from_iter([("keyed", Arc::new(keyed) as _), ("runs", Arc::new(runs) as _)]).unwrap();
    let mut channel = fixture.pipes.open_channel("t-STREAMING", "c").await.unwrap();
    channel.append_batch(&batch, 1).await.unwrap();
    channel.flush().await.unwrap();
    assert_eq!(fixture.rows("SELECT * FROM t").await, "ABCD | ABCD\nABCD | ABCD\nNULL | NULL");
}

#[tokio::test]
async fn shutdown_says_when_accepted_records_could_not_land() {
    let fixture = Fixture::of_ids("", NEVER).await;
    fixture.open("c").await.append(records(1..=1), 1).await.unwrap();
    fixture.another().await.open("c").await;
    assert_eq!(fixture.pipes.shutdown().await.unwrap_err().kind(), ErrorKind::ReopenChannel);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pipe_dropped_during_a_load_does_not_make_the_file_look_new() {
    let fixture = Fixture::of_ids("", NEVER).await;
    let file = fixture.dir().join("in.ndjson").to_string_lossy().into_owned();
    std::fs::write(&file, records(1..=2)).unwrap();
    fixture.pipes.load("p").file(&file).run().await.unwrap();
    std::fs::write(&file, records(1..=3)).unwrap();

    // The stream holds the load open after it has read the file's new line.
    let (held, release) = std::io::pipe().unwrap();
    let has_read = Arc::new(tokio::sync::Notify::new());
    let progress = Arc::clone(&has_read);
    let load =
        fixture.pipes.load("p").file(&file).reader("held", held).on_progress(move |_| progress.notify_one());
    let (outcome, ()) = futures::join!(load.run(), async {
        has_read.notified().await;
        fixture.another().await.run("DROP PIPE p").await;
        drop(release);
    });
    assert_eq!(outcome.unwrap_err().kind(), ErrorKind::NotFound);
    fixture.assert_ids(&[1..=2]).await;
}
