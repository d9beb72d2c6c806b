//! Bad records and changing schemas, around crashes and other processes.

use std::sync::Arc;

use datafusion_pipes::datafusion::arrow::array::AsArray;
use datafusion_pipes::datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion_pipes::datafusion::common::exec_err;
use datafusion_pipes::datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};

use crate::fixture::{Fixture, TABLE_KINDS};
use crate::ingesting::{NEVER, SOURCE, eventually, records};

const KEPT: &str = r#"SELECT error_metadata:details.record_number::INT AS n, error_code, error_metadata:error_source::STRING,
    error_metadata:details.error_data_content_type::STRING, error_data:"$1"::STRING FROM ERROR_TABLE(t) ORDER BY n"#;

#[tokio::test]
async fn a_broken_message_costs_nothing_to_its_neighbours_however_they_are_batched() {
    let messages: [&[u8]; 7] = [
        br#"{"id":1}"#,
        br#"{"id":2,"w":"#,
        br#"{"id":3}"#,
        br#"{"id":007}"#,
        br#"{"id":5}"#,
        b"{\"id\":6,\"w\":\"\xFF\"}",
        br#"{"id":7}"#,
    ];
    for per_append in 1..=messages.len() {
        let fixture = Fixture::of_ids("", NEVER).await;
        let mut channel = fixture.open("c").await;
        for (token, batch) in messages.chunks(per_append).enumerate() {
            channel.append(batch.join(&b'\n'), token).await.unwrap();
        }
        channel.flush().await.unwrap();

        fixture.assert_ids(&[1..=1, 3..=3, 5..=5, 7..=7]).await;
        assert_eq!(channel.status().records_rejected, 3);
        let kept = [
            r#"2 | 1 | NULL | json-invalid | {"id":2,"w":"#,
            r#"4 | 1 | NULL | json-invalid | {"id":007}"#,
            "6 | 1 | NULL | binary-base64 | eyJpZCI6NiwidyI6Iv8ifQ==",
        ];
        assert_eq!(fixture.rows(KEPT).await, kept.join("\n"), "{per_append} at a time");
    }
}

#[tokio::test]
async fn rejected_records_are_kept_once_on_either_side_of_a_crash() {
    let sent = [r#"{"id":1,"parts":[{"q":2}]}"#, r#"{"id":2,"parts":[{"q":1},{"q":"lots"}]}"#, "oops"];
    for (kind, dies_after_commit) in TABLE_KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let select = format!(
            "SELECT s.$1:id::INT, f.value:q::INT FROM {SOURCE} s, LATERAL FLATTEN(input => s.$1:parts) f"
        );
        let script = format!(
            "CREATE TABLE t (id INT, q INT) {kind}; CREATE PIPE p AS COPY INTO t (id, q) FROM ({select})"
        );
        let dead = Fixture::committing_every(NEVER, &script).await;
        let mut channel = dead.open("c").await;
        channel.append(sent.join("\n"), "sent").await.unwrap();
        if dies_after_commit {
            channel.flush().await.unwrap();
        }

        let restarted = dead.another().await;
        let mut channel = restarted.open("c").await;
        if channel.committed_offset().is_none() {
            channel.append(sent.join("\n"), "sent").await.unwrap();
            channel.flush().await.unwrap();
        }
        assert_eq!(restarted.rows("SELECT * FROM t").await, "1 | 2");
        assert_eq!(
            restarted.rows(KEPT).await,
            format!("2 | 2 | q | json | {}\n3 | 1 | NULL | json-invalid | oops", sent[1])
        );
        let reason = restarted
            .rows("SELECT error_metadata:error_message::STRING FROM ERROR_TABLE(t) WHERE error_code = 2")
            .await;
        assert!(reason.contains("lots"), "{reason}");
    }
}

#[tokio::test]
async fn a_function_of_the_host_that_fails_or_panics_costs_only_that_record() {
    let fixture = Fixture::with("CREATE TABLE t (id INT)").await;
    let picky = Arc::new(|arguments: &[ColumnarValue]| {
        let ids = &ColumnarValue::values_to_arrays(arguments)?[0];
        let has = |id| ids.as_primitive::<Int64Type>().iter().any(|value| value == Some(id));
        assert!(!has(8), "eight");
        if has(3) { exec_err!("three is unlucky") } else { Ok(arguments[0].clone()) }
    });
    fixture.ctx.register_udf(create_udf(
        "picky",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        picky,
    ));
    fixture
        .run(&format!("CREATE PIPE p AS COPY INTO t (id) FROM (SELECT picky($1:id::INT) FROM {SOURCE})"))
        .await;
    fixture.land("p", records(1..=10)).await.unwrap();

    fixture.assert_ids(&[1..=2, 4..=7, 9..=10]).await;
    let reasons =
        fixture.rows("SELECT error_metadata:error_message::STRING FROM ERROR_TABLE(t) ORDER BY 1").await;
    assert_eq!(reasons, "a function panicked on this value\nthree is unlucky");
}

#[tokio::test]
async fn the_record_that_brings_a_column_survives_a_crash_after_it_is_added() {
    let sent = records(1..=9) + "{\"id\":10,\"dock\":\"D4\"}\n" + &records(11..=15);
    for kind in TABLE_KINDS {
        let dead = Fixture::committing_every(
            NEVER,
            &format!("CREATE TABLE t (id INT) {kind} ENABLE_SCHEMA_EVOLUTION = TRUE"),
        )
        .await;
        let mut channel = dead.pipes.open_channel("t-STREAMING", "test").await.unwrap();
        channel.append(&sent, "sent").await.unwrap();
        let restarted = dead.another().await;
        eventually(async || restarted.query("SELECT dock FROM t").await.is_ok()).await;
        restarted.assert_ids(&[]).await;

        restarted.land("t-STREAMING", &sent).await.unwrap();
        restarted.assert_ids(&[1..=15]).await;
        assert_eq!(restarted.rows("SELECT id, dock FROM t WHERE dock IS NOT NULL").await, "10 | D4");
    }
}

#[tokio::test]
async fn columns_that_another_process_adds_and_drops_in_mid_commit_cost_no_row() {
    for kind in TABLE_KINDS {
        let fixture = Fixture::of_ids(kind, NEVER).await;
        fixture.run("ALTER TABLE t ADD COLUMN old INT").await;
        let mut channel = fixture.open("c").await;
        channel.append(records(1..=9), 9).await.unwrap();
        fixture
            .another()
            .await
            .run("ALTER TABLE t ADD COLUMN dock STRING; ALTER TABLE t DROP COLUMN old")
            .await;
        channel.append(records(10..=12), 12).await.unwrap();
        channel.flush().await.unwrap();
        channel.append(records(13..=15), 15).await.unwrap();
        channel.flush().await.unwrap();

        fixture.assert_ids(&[1..=15]).await;
        assert_eq!(fixture.rows("SELECT COUNT(dock) FROM t").await, "0");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_processes_may_add_the_same_columns_at_once() {
    let first = Fixture::with("CREATE TABLE t (id INT) ENABLE_SCHEMA_EVOLUTION = TRUE").await;
    let second = first.another().await;
    let write = async |fixture: &Fixture, name: &str, start: u32| {
        let mut channel = fixture.pipes.open_channel("t-STREAMING", name).await.unwrap();
        for n in 1..=6 {
            channel.append(format!(r#"{{"id": {}, "c{n}": {n}}}"#, start + n), n).await.unwrap();
        }
        channel.flush().await.unwrap();
    };
    futures::join!(write(&first, "a", 0), write(&second, "b", 6));
    first.assert_ids(&[1..=12]).await;
    assert_eq!(first.rows("SELECT SUM(c1), SUM(c6) FROM t").await, "2 | 12");
}

#[tokio::test]
async fn a_small_record_that_would_expand_without_measure_is_rejected_whole() {
    let from = format!("FROM {SOURCE} s, LATERAL FLATTEN(input => s.$1, RECURSIVE => TRUE) f");
    let fixture = Fixture::with(&format!(
        "CREATE TABLE t (path STRING, n INT); SET pipes.max_record_bytes = '1MB';
         CREATE PIPE p AS COPY INTO t (path, n) FROM (SELECT f.path, f.value::INT {from}) ON_ERROR = SKIP_ROW"
    ))
    .await;
    let long_paths = format!(r#"{{"{}": [{}1]}}"#, "k".repeat(2000), "1,".repeat(2000));
    let many_failures = format!("[{}1]", "{},".repeat(10_001));
    fixture.land("p", [long_paths.as_str(), &many_failures, "[7]"].join("\n")).await.unwrap();

    assert_eq!(fixture.rows("SELECT * FROM t").await, "[0] | 7");
    let kept = "SELECT error_code, error_metadata:details.failed_rows FROM ERROR_TABLE(t) ORDER BY 1";
    assert_eq!(fixture.rows(kept).await, "2 | NULL\n4 | NULL");
}
