//! What becomes of each kind of message.

use insta::assert_snapshot;
use rdkafka::Offset;

use super::{OFTEN, Topic, pipeline};
use crate::fixture::Fixture;
use crate::ingesting::eventually;

#[tokio::test(flavor = "multi_thread")]
async fn metadata_columns_say_where_a_record_came_from() {
    let mut topic = Topic::new(2).await;
    topic.send(0, Some(b"k1"), Some(br#"{"id": 1}"#));
    topic.send(0, None, None);
    topic.send(0, Some(b"\xff"), Some(b"\n{\n  \"id\": 2\n}\n"));
    topic.send(1, None, Some(br#"{"id": 3}"#));
    let columns = "(topic STRING METADATA, part INT METADATA FROM 'partition', pos INT METADATA FROM 'offset',
                    key BINARY METADATA, sent TIMESTAMP_LTZ METADATA FROM 'timestamp', label STRING METADATA FROM 'key')";
    let fixture = Fixture::with(&format!(
        "{}; CREATE SINK k WITH (connector = 'iceberg', table = 't');
         CREATE STREAMING PIPELINE p AS INSERT INTO k
         SELECT $1:id::INT AS id, topic, part, pos, key, sent, IFF(pos = 0, label, '-') AS label FROM s",
        topic.source(columns, "")
    ))
    .await;
    fixture.drain().await;
    let query = format!(
        "SELECT id, topic = '{}', part, pos, key, abs(DATEDIFF(minute, sent, CURRENT_TIMESTAMP)) < 30, label FROM t ORDER BY id",
        topic.name
    );
    assert_snapshot!(fixture.rows(&query).await, @r"
    1 | true | 0 | 0 | 6B31 | true | k1
    2 | true | 0 | 2 | FF | true | -
    3 | true | 1 | 0 | NULL | true | NULL
    ");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_that_is_not_json_is_kept_and_blocks_no_other() {
    let mut topic = Topic::new(1).await;
    let values: [&[u8]; 9] = [
        br#"{"id": 1}"#,
        br#"{"id": 8, "w":"#,
        br#"{"id": 2}"#,
        br#"{"id": 007}"#,
        b"{\"id\": 9, \"w\": \"\xff\"}",
        b"\0\0\0\0\x07\x02\x06abc",
        b"\x08\x96\x01\x12\x03abc",
        b"\0\0\0\0\x07{\"id\": 3}",
        b"\xEF\xBB\xBF{\"id\": 4}",
    ];
    for value in values {
        topic.send(0, None, Some(value));
    }
    let fixture = Fixture::reading(&topic, "").await;
    let report = fixture.drain().await;
    fixture.assert_ids(&[1..=4]).await;
    let names_formats = |rejected: &datafusion_pipes::RejectedRecord| {
        (rejected.line, rejected.reason.contains("Avro or Protobuf"))
    };
    let rejected: Vec<_> = report.first_rejected.iter().map(names_formats).collect();
    assert_eq!(rejected, [(1, false), (3, false), (4, false), (5, true), (6, true)]);
    let kept = "SELECT error_metadata:details.offset::INT AS at FROM ERROR_TABLE(t) ORDER BY at";
    assert_eq!(fixture.rows(kept).await, "1\n3\n4\n5\n6");
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_data_fail_commits_the_messages_before_the_bad_one() {
    let mut topic = Topic::new(1).await;
    topic.send_ids(&[0], 1..=5);
    topic.send(0, None, Some(b"oops"));
    topic.send_ids(&[0], 6..=9);
    let fixture = Fixture::reading(&topic, "bad_data = 'fail'").await;
    assert!(fixture.drain_error().await.starts_with(&format!("{}/0:5: ", topic.name)));
    assert_eq!(fixture.described("state, lag").await, "Failed | 5");
    fixture.assert_ids(&[1..=5]).await;

    fixture.run("ALTER PIPELINE p SET (bad_data = 'drop')").await;
    assert_eq!(fixture.drain().await.records_rejected, 1);
    assert_eq!(fixture.described("state, lag").await, "Running | 0");
    fixture.assert_ids(&[1..=9]).await;
    assert_eq!(fixture.rows("SELECT count(*) FROM ERROR_TABLE(t)").await, "0");
}

#[tokio::test(flavor = "multi_thread")]
async fn tombstones_and_filtered_records_move_the_offset() {
    let mut topic = Topic::new(1).await;
    topic.send_ids(&[0], 1..=1);
    (0..40).for_each(|_| topic.send(0, Some(b"gone"), None));
    topic.send_ids(&[0], 101..=140);
    let source = topic.source("(id INT)", &format!("group_id = '{}'", topic.name));
    let mut fixture =
        Fixture::committing_every(OFTEN, &format!("{source}; {} WHERE id < 100", pipeline(""))).await;
    fixture.pipes.run_pipelines().await.unwrap();
    eventually(async || topic.group_offset(&topic.name) == Offset::Offset(81)).await;

    fixture.restart().await;
    assert_eq!(fixture.drain().await.records, 0);
    assert_eq!(
        fixture
            .described("positions, lag, rows_inserted, tombstones, records_filtered, records_rejected")
            .await,
        format!(r#"{{"{}/0":{{"next_offset":81}}}} | 0 | 1 | 40 | 40 | 0"#, topic.name)
    );
}

/// The mock writes no markers and hides nothing, so only a real broker is sent a transaction that aborts.
#[tokio::test(flavor = "multi_thread")]
async fn only_committed_transactions_are_read() {
    let topic = Topic::new(1).await;
    topic.transact(1..=3, true);
    if topic.mock.is_none() {
        topic.transact(91..=93, false);
    }
    topic.transact(4..=5, true);
    let fixture = Fixture::reading(&topic, "").await;
    fixture.drain().await;
    fixture.assert_ids(&[1..=5]).await;
    assert_eq!(fixture.described("lag").await, "0");
}
