//! How a query over a streaming source runs.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};

use bytes::Bytes;
use datafusion_pipes::StreamingSource;
use datafusion_pipes::datafusion::arrow::array::{Int32Array, RecordBatch};
use datafusion_pipes::datafusion::arrow::datatypes::DataType;
use datafusion_pipes::datafusion::common::exec_err;
use datafusion_pipes::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion_pipes::datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion_pipes::datafusion::prelude::{SessionConfig, SessionContext};
use futures::{StreamExt, TryStreamExt, stream};

use super::{ENRICHED, READINGS, endless, error, of_readings, on, rows, session, source};
use crate::fixture::text;
use crate::ingesting::records;

const IDS: &str = "SELECT (record:id)::BIGINT AS id FROM events";

#[tokio::test]
async fn the_rows_are_the_same_however_the_text_is_laid_out_and_cut() {
    let array = format!("[{}]", READINGS.trim().replace('\n', ",\n"));
    let pretty = READINGS.replace(", ", ",\n  ");
    for layout in
        [READINGS, &array, &pretty, &format!("\u{feff}{}", READINGS.replace('\n', "\r\n")), READINGS.trim()]
    {
        for piece in [1, 2, 13, 1000] {
            // Each piece comes after a pause that is longer than the source lingers.
            let pieces: Vec<_> = layout.as_bytes().chunks(piece).map(Bytes::copy_from_slice).collect();
            let slow = stream::iter(pieces).then(async |piece| {
                tokio::time::advance(std::time::Duration::from_millis(5)).await;
                tokio::task::yield_now().await;
                Ok(piece)
            });
            tokio::time::pause();
            let ctx = session(StreamingSource::json(slow)).await;
            assert_eq!(rows(&ctx, ENRICHED).await, "bar | 1.5\nNULL | 2\nvolt | -1", "{piece} of {layout}");
            tokio::time::resume();
        }
    }
}

#[tokio::test]
async fn rows_come_while_the_input_is_still_open() {
    let (sender, events) = endless();
    let ctx = session(events).await;
    let mut batches = ctx.sql(IDS).await.unwrap().execute_stream().await.unwrap();
    for (sent, expected) in [("{\"id\": 1}\n{\"id\"", "1"), (": 2}\n", "2"), ("{\"id\": 3}\n", "3")] {
        sender.unbounded_send(sent).unwrap();
        let batch = batches.try_next().await.unwrap().unwrap();
        assert_eq!(text(ctx.read_batch(batch).unwrap()).await, expected);
    }
    drop(sender);
    assert!(batches.next().await.is_none());
    assert!(error(&ctx, IDS).await.contains("can be read only once"));
}

#[tokio::test]
async fn a_limit_ends_an_endless_query_and_anything_may_follow_it() {
    let forever = || StreamingSource::json(stream::repeat_with(|| Ok(Bytes::from(READINGS))));
    assert_eq!(rows(&session(forever()).await, &format!("{IDS} LIMIT 4")).await, "1\n2\n3\n1");
    let counted = "SELECT count(*), max(f.index) FROM (SELECT * FROM events LIMIT 6), LATERAL FLATTEN(record:readings) f";
    assert_eq!(rows(&session(forever()).await, counted).await, "6 | 1");
    assert_eq!(
        rows(&session(forever()).await, "SELECT count(*) FROM (SELECT * FROM events LIMIT 5)").await,
        "5"
    );
}

#[tokio::test]
async fn chunks_run_side_by_side_and_their_rows_stay_in_order() {
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(2));
    let ctx = on(ctx, source(records(1..=200_000), 4096)).await;
    // The first two calls return only if they overlap.
    let (meeting, calls) = (Barrier::new(2), AtomicUsize::new(0));
    let meet = move |args: &[ColumnarValue]| {
        if calls.fetch_add(1, Ordering::Relaxed) < 2 {
            meeting.wait();
        }
        Ok(args[0].clone())
    };
    ctx.register_udf(create_udf(
        "meet",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Volatile,
        Arc::new(meet),
    ));
    let ids = rows(&ctx, "SELECT meet((record:id)::BIGINT) FROM events").await;
    assert!(ids.lines().map(|id| id.parse::<u32>().unwrap()).eq(1..=200_000));
}

#[tokio::test]
async fn a_record_of_very_many_rows_comes_whole() {
    let record = format!("{{\"xs\": [{}0]}}\n", "0,".repeat(999_999));
    let ctx = session(source(record + "{\"xs\": [1]}", 1 << 16)).await;
    let frame =
        ctx.sql("SELECT f.index, f.value, f.seq FROM events, LATERAL FLATTEN(record:xs) f").await.unwrap();
    assert_eq!(frame.collect().await.unwrap().iter().map(RecordBatch::num_rows).sum::<usize>(), 1_000_001);
}

const WITH_BAD_ONES: &str =
    "{\"id\": 1}\n{\"id\": \"x\"}\n{\"id\": 3\n{\"id\": 4, \"too\": \"long for the limit\"}\n{\"id\": 5}\n";

#[tokio::test]
async fn a_bad_record_fails_the_query_unless_it_can_be_sent_somewhere() {
    let failure = error(&session(source(WITH_BAD_ONES, 100)).await, IDS).await;
    assert!(failure.contains("events:2: id: cannot cast") && failure.contains("on_rejected"), "{failure}");

    let (sender, rejected) = std::sync::mpsc::channel();
    let keep = move |record: datafusion_pipes::RejectedRecord, bytes: &[u8]| {
        sender.send((record.line, record.column, String::from_utf8_lossy(bytes).into_owned())).unwrap();
        Ok(())
    };
    let ctx = session(source(WITH_BAD_ONES, 100).on_rejected(keep)).await;
    rows(&ctx, "SET pipes.max_record_bytes = 20").await;
    assert_eq!(rows(&ctx, IDS).await, "1\n5");
    let expected =
        [(2, Some("id"), r#"{"id": "x"}"#), (3, None, r#"{"id": 3"#), (4, None, r#"{"id": 4, "too": "lo"#)];
    let expected = expected.map(|(line, column, text)| (line, column.map(str::to_owned), text.to_owned()));
    assert_eq!(rejected.try_iter().collect::<Vec<_>>(), expected);

    let ctx = session(source(WITH_BAD_ONES, 100).on_rejected(|_, _| exec_err!("the queue is down"))).await;
    assert!(error(&ctx, IDS).await.contains("the queue is down"));
    assert!(
        error(&session(source("[{\"id\": 1},", 5)).await, IDS)
            .await
            .contains("ends inside its top-level array")
    );
}

#[tokio::test]
async fn a_row_that_where_drops_is_not_a_bad_record() {
    let ctx = session(source("{\"ok\": true, \"id\": 1}\n{\"ok\": false, \"id\": \"x\"}", 9)).await;
    assert_eq!(
        rows(&ctx, &format!("SELECT id FROM ({IDS} WHERE (record:ok)::BOOLEAN) WHERE id > 0")).await,
        "1"
    );
}

#[tokio::test]
async fn a_failure_of_the_input_comes_after_the_records_before_it() {
    let bytes =
        stream::iter([Ok(Bytes::from("{\"id\": 1}\n{\"id\": 2")), Err(io::Error::other("cable cut"))]);
    let ctx = session(StreamingSource::json(bytes)).await;
    let mut batches = ctx.sql(IDS).await.unwrap().execute_stream().await.unwrap();
    assert_eq!(batches.try_next().await.unwrap().unwrap().num_rows(), 1);
    assert!(batches.try_next().await.unwrap_err().to_string().contains("cable cut"));
}

#[tokio::test]
async fn batches_keep_their_columns() {
    let ctx = session(source("", 1)).await;
    let typed = r#"SELECT CAST(column1 AS SMALLINT) AS n, arrow_cast(column2, 'Dictionary(Int8, Utf8)') AS tag, [column1] AS list,
        parse_json(column3) AS v FROM (VALUES (1, 'a', '{"xs": [7, 8]}'), (2, 'x', '{"xs": [9]}'))"#;
    let batches = ctx.sql(typed).await.unwrap().execute_stream().await.unwrap();
    ctx.register_table("typed", Arc::new(StreamingSource::batches(batches))).unwrap();
    let query = "SELECT arrow_typeof(n), list, CASE WHEN n > 0 THEN tag END, unit, f.value
                 FROM typed LEFT JOIN tags ON tag = tag_id CROSS JOIN LATERAL FLATTEN(v:xs) f";
    assert_eq!(
        rows(&ctx, query).await,
        "Int16 | [1] | a | bar | 7\nInt16 | [1] | a | bar | 8\nInt16 | [2] | x | NULL | 9"
    );

    let batch = RecordBatch::try_from_iter([("n", Arc::new(Int32Array::from(vec![1])) as _)]).unwrap();
    let other = RecordBatchStreamAdapter::new(
        ctx.table_provider("tags").await.unwrap().schema(),
        stream::iter([Ok(batch)]),
    );
    ctx.register_table("other", Arc::new(StreamingSource::batches(Box::pin(other)))).unwrap();
    assert!(error(&ctx, "SELECT unit FROM other").await.contains("does not have its stream's schema"));
}

#[tokio::test]
async fn the_rows_go_into_any_table_or_file_of_the_hosts() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path().display();
    let external =
        format!("CREATE EXTERNAL TABLE t (unit VARCHAR, v REAL) STORED AS PARQUET LOCATION '{folder}/t/'");
    for create in ["CREATE TABLE t (unit VARCHAR, v REAL)", &external] {
        let ctx = session(source(READINGS, 7)).await;
        rows(&ctx, create).await;
        assert_eq!(rows(&ctx, &format!("INSERT INTO t {ENRICHED}")).await, "3");
        assert_eq!(rows(&ctx, "SELECT * FROM t ORDER BY v").await, "volt | -1.0\nbar | 1.5\nNULL | 2.0");
    }
    assert_eq!(of_readings(&format!("COPY ({ENRICHED}) TO '{folder}/out.csv'")).await, "3");
}
