//! A watched folder.

use std::sync::Arc;

use datafusion_pipes::datafusion::object_store::ObjectStoreExt;
use datafusion_pipes::datafusion::object_store::memory::InMemory;

use super::pipeline;
use crate::fixture::Fixture;
use crate::ingesting::{files_ending, records};

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_still_being_written_lands_whole_and_once() {
    let fixture = Fixture::watching(&pipeline("")).await;
    fixture.write("in/a.json", records(1..=2) + "{\"id\":");
    let report = fixture.drain().await;
    assert_eq!((report.rows_inserted, report.unfinished.len()), (2, 1));
    assert_eq!(fixture.described("lag").await, "1");

    fixture.pipes.run_pipelines().await.unwrap();
    fixture.write("in/a.json", " 3}\n");
    for id in 4..=40 {
        fixture.write("in/a.json", records(id..=id));
        tokio::time::sleep(super::OFTEN / 4).await;
    }
    fixture.await_described("lag, records", "0 | 40").await;
    fixture.pipes.shutdown().await.unwrap();
    fixture.assert_ids(&[1..=40]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_cannot_be_read_holds_up_no_other() {
    let fixture = Fixture::watching(&pipeline("")).await;
    fixture.write("in/a.json", records(1..=2));
    fixture.drain().await;
    std::fs::write(fixture.dir().join("in/a.json"), records(11..=13)).unwrap();
    fixture.write("in/b.zip", b"PK\x03\x04\0\0\0\0\0\0\0\0");
    fixture.write("in/c.json", records(3..=3));
    let error = fixture.drain_error().await;
    assert!(error.starts_with("2 files cannot be read") && error.contains("a.json has changed"), "{error}");
    fixture.assert_ids(&[1..=3]).await;

    fixture.pipes.run_pipelines().await.unwrap();
    fixture.await_described("state, retrying, lag", "Running | true | 2").await;
    fixture.run("ALTER PIPELINE p RESET 'a.json'; ALTER PIPELINE p SKIP 'b.zip'").await;
    fixture.await_described("retrying, lag", "false | 0").await;
    fixture.pipes.shutdown().await.unwrap();
    fixture.assert_ids(&[1..=3, 11..=13]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn processes_that_watch_one_folder_load_each_file_once() {
    let first = Fixture::watching(&pipeline("")).await;
    let (second, third) = (first.another().await, first.another().await);
    first.pipes.run_pipelines().await.unwrap();
    second.pipes.run_pipelines().await.unwrap();
    for file in 0..30 {
        first.write(&format!("in/{file}.json"), records(file * 10 + 1..=file * 10 + 10));
        if file % 10 == 9 {
            third.drain().await;
        }
    }
    first.pipes.shutdown().await.unwrap();
    second.pipes.shutdown().await.unwrap();
    third.assert_ids(&[1..=300]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn loaded_files_add_nothing_to_what_a_later_commit_writes() {
    let fixture = Fixture::watching(&pipeline("checkpoint_interval = '1 hour'")).await;
    (1..=1000).for_each(|id| fixture.write(&format!("in/{id}.json"), records(id..=id)));
    assert_eq!(fixture.drain().await.rows_inserted, 1000);
    let segments = files_ending(&fixture.warehouse(), ".json.zst");
    fixture.write("in/last.json", records(1001..=1001));
    assert_eq!(fixture.drain().await.records, 1);
    assert_eq!(files_ending(&fixture.warehouse(), ".json.zst"), segments);
    for metadata in files_ending(&fixture.warehouse(), ".metadata.json") {
        assert!(metadata.metadata().unwrap().len() < 10_000);
    }
    fixture.assert_ids(&[1..=1001]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_prefix_in_an_object_store_is_watched_as_a_folder_is() {
    let (fixture, store) = (Fixture::new().await, Arc::new(InMemory::new()));
    fixture.ctx.register_object_store(&"memory://bucket".parse().unwrap(), store.clone());
    let source = "CREATE SOURCE s (id INT) WITH (connector = 'files', path = 'memory://bucket/in', pattern = '*.json')";
    fixture.run(&format!("{source}; {}", pipeline(""))).await;
    assert_eq!(fixture.drain().await.records, 0);
    for (key, id) in
        [("in/a.json", 1), ("in/deep/b.json", 2), ("in/c.txt", 8), ("input/d.json", 9), ("in/e.json", 3)]
    {
        store.put(&key.into(), records(id..=id).into()).await.unwrap();
        fixture.drain().await;
    }
    fixture.assert_ids(&[1..=3]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_stays_cut_off_shows_in_the_status() {
    let fixture = Fixture::watching(&pipeline("")).await;
    fixture.write("in/a.json", records(1..=1) + "{\"id\":");
    fixture.pipes.run_pipelines().await.unwrap();
    fixture.await_described("retrying, lag", "true | 1").await;
    assert!(fixture.described("last_error").await.contains("a.json:2: the file is cut off"));
    fixture.write("in/a.json", " 2}\n");
    fixture.await_described("retrying, lag", "false | 0").await;
    fixture.pipes.shutdown().await.unwrap();
    fixture.assert_ids(&[1..=2]).await;
}
