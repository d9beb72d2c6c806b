//! Offsets that no longer mean what they did.

use std::fs;
use std::path::Path;

use super::Topic;
use crate::fixture::Fixture;

fn copy(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restored_warehouse_reads_on_from_its_own_offsets_and_not_the_groups() {
    let mut topic = Topic::new(1).await;
    topic.set_group_offset(&topic.name, 0);
    let mut fixture = Fixture::reading(&topic, &format!("group_id = '{}'", topic.name)).await;
    topic.send_ids(&[0], 1..=100);
    fixture.drain().await;
    copy(&fixture.warehouse(), &fixture.dir().join("backup"));
    topic.send_ids(&[0], 101..=200);
    fixture.drain().await;
    assert_eq!(topic.group_offset(&topic.name), rdkafka::Offset::Offset(200));

    fs::remove_dir_all(fixture.warehouse()).unwrap();
    fs::rename(fixture.dir().join("backup"), fixture.warehouse()).unwrap();
    fixture.restart().await;
    topic.send_ids(&[0], 201..=260);
    assert_eq!(fixture.drain().await.records, 160);
    fixture.assert_ids(&[1..=260]).await;
}

async fn recreated_with(new_records: u32) {
    let mut topic = Topic::new(1).await;
    let fixture = Fixture::reading(&topic, "").await;
    topic.send_ids(&[0], 1..=80);
    fixture.drain().await;
    topic.recreate(1).await;
    topic.send_ids(&[0], 81..=80 + new_records);
    fixture.run(&topic.source("(id INT)", "")).await;

    fixture.pipes.run_pipelines().await.unwrap();
    fixture.await_described("state", "Failed").await;
    let error = fixture.described("last_error").await;
    assert!(error.starts_with(&format!("topic {} has changed", topic.name)), "{error}");
    assert_eq!(fixture.drain_error().await, error);
    fixture.assert_ids(&[1..=80]).await;

    fixture.run("ALTER PIPELINE p RESET; START PIPELINE p").await;
    fixture.await_rows(80 + new_records).await;
    fixture.pipes.shutdown().await.unwrap();
    fixture.assert_ids(&[1..=80 + new_records]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recreated_topic_fails_the_pipeline_until_it_is_reset() {
    tokio::join!(recreated_with(30), recreated_with(80), recreated_with(120));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quiet_or_new_partition_loses_none_of_its_first_records() {
    let mut topic = Topic::new(2).await;
    topic.send_ids(&[0, 1], 91..=94);
    let fixture = Fixture::reading(&topic, "offset = 'latest'").await;
    topic.send_ids(&[0], 1..=1);
    fixture.pipes.run_pipelines().await.unwrap();
    fixture.await_rows(1).await;
    fixture.run("STOP PIPELINE p").await;
    topic.send_ids(&[1], 2..=2);
    fixture.run("START PIPELINE p").await;
    fixture.await_rows(2).await;

    topic.grow(3).await;
    topic.send_ids(&[2], 3..=3);
    if topic.mock.is_some() {
        fixture.run(&topic.source("(id INT)", "offset = 'latest'")).await;
    }
    fixture.await_rows(3).await;
    fixture.pipes.shutdown().await.unwrap();
    fixture.assert_ids(&[1..=3]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn offsets_lost_to_retention_fail_the_pipeline_until_they_are_skipped() {
    let mut topic = Topic::new(1).await;
    let fixture = Fixture::reading(&topic, "").await;
    topic.send_ids(&[0], 0..20);
    fixture.drain().await;
    assert!(fixture.error("ALTER PIPELINE p SKIP").await.to_string().contains("nothing to skip"));
    topic.send_and_trim(20..60, 40).await;

    assert!(fixture.drain_error().await.contains("offsets 20..39 of partition 0"));
    assert_eq!(fixture.described("state").await, "Failed");
    fixture.run("ALTER PIPELINE p SKIP").await;
    fixture.drain().await;
    fixture.assert_ids(&[0..=19, 40..=59]).await;
    let positions = format!(r#"{{"{}/0":{{"next_offset":60,"skipped":[[20,39]]}}}}"#, topic.name);
    assert_eq!(fixture.described("positions").await, positions);
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_is_noticed_in_a_partition_that_was_never_read() {
    let mut topic = Topic::new(2).await;
    let fixture = Fixture::reading(&topic, "").await;
    fixture.drain().await;
    topic.send_and_trim(0..40, 20).await;
    assert!(fixture.drain_error().await.contains("offsets 0..19 of partition 0"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reset_before_the_first_start_leaves_the_other_partitions_at_the_latest() {
    let mut topic = Topic::new(2).await;
    topic.send_ids(&[0], 1..=2);
    topic.send_ids(&[1], 91..=92);
    let source = topic.source("(id INT)", "offset = 'latest'");
    let fixture = Fixture::with(&format!("{source}; {}", super::pipeline("start_paused = true"))).await;
    fixture.run("ALTER PIPELINE p RESET '0'").await;
    fixture.drain().await;
    fixture.assert_ids(&[1..=2]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn one_partition_can_be_reset_to_its_end() {
    let mut topic = Topic::new(2).await;
    topic.send_ids(&[0], 1..=2);
    topic.send_ids(&[1], 91..=92);
    let fixture = Fixture::reading(&topic, "").await;
    assert!(fixture.error("ALTER PIPELINE p RESET '2'").await.to_string().contains("no such partition"));
    fixture.run("ALTER PIPELINE p RESET '1' TO LATEST").await;
    topic.send_ids(&[1], 3..=3);
    fixture.drain().await;
    fixture.assert_ids(&[1..=3]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_shows_in_the_status_and_ends_by_itself() {
    let mut topic = Topic::mocked("outage".to_owned(), 1);
    let fixture = Fixture::reading(&topic, "").await;
    topic.send_ids(&[0], 1..=5);
    fixture.pipes.run_pipelines().await.unwrap();
    fixture.await_rows(5).await;

    topic.mock.as_ref().unwrap().broker_down(1).unwrap();
    fixture.await_described("state, retrying, lag", "Running | true | NULL").await;
    assert!(fixture.described("last_error").await.starts_with("cannot read topic outage"));
    topic.mock.as_ref().unwrap().broker_up(1).unwrap();
    topic.send_ids(&[0], 6..=9);
    fixture.await_described("retrying, records", "false | 9").await;
    fixture.pipes.shutdown().await.unwrap();
    fixture.assert_ids(&[1..=9]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_without_a_leader_holds_back_only_itself() {
    for was_read_before in [false, true] {
        let mut topic = Topic::mocked("orders".to_owned(), 2);
        // The mock crashes on a later version, whose refusal names the leader.
        topic
            .mock
            .as_ref()
            .unwrap()
            .apiversion(rdkafka::types::RDKafkaApiKey::Fetch, Some(0), Some(11))
            .unwrap();
        let fixture = Fixture::reading(&topic, "").await;
        if was_read_before {
            fixture.drain().await;
        }
        topic.send_ids(&[1], 1..=10);
        topic.send_ids(&[0], 11..=20);
        let set_leader = |topic: &Topic, leader| {
            topic.mock.as_ref().unwrap().partition_leader("orders", 0, leader).unwrap();
        };
        set_leader(&topic, None);
        assert!(fixture.drain_error().await.contains("orders/0 has no leader"));
        fixture.assert_ids(&[1..=10]).await;

        topic.send_ids(&[1], 21..=25);
        fixture.pipes.run_pipelines().await.unwrap();
        fixture.await_rows(15).await;
        assert!(fixture.described("last_error").await.contains("no leader"));
        set_leader(&topic, Some(1));
        fixture.await_rows(25).await;
        if was_read_before {
            fixture.await_described("retrying", "false").await;
            set_leader(&topic, None);
            fixture.await_described("retrying, lag", "true | NULL").await;
            assert!(fixture.described("last_error").await.contains("no leader"));
        }
        fixture.pipes.shutdown().await.unwrap();
        fixture.assert_ids(&[1..=25]).await;
    }
}
