//! Loads of many files, which are read several at once.

use std::io::{Read, Write};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion_pipes::datafusion::object_store::ObjectStoreExt;
use datafusion_pipes::datafusion::object_store::memory::InMemory;
use datafusion_pipes::datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_pipes::{Load, OnError};
use flate2::Compression;
use flate2::write::GzEncoder;
use tokio::sync::Notify;

use crate::fixture::Fixture;
use crate::ingesting::{NEVER, SOURCE, records};

const NOT_LOADABLE: &[u8] = b"PK\x03\x04\0\0\0\0\0\0\0\0";

/// The table `t (id)` and the pipe `p`, in a session that reads four files at once on any machine.
async fn fixture() -> Fixture {
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(4));
    let fixture = Fixture::on(ctx, |builder| builder.commit_interval(NEVER)).await;
    let pipe = format!("CREATE PIPE p AS COPY INTO t (id) FROM (SELECT $1:id::INT FROM {SOURCE})");
    fixture.run(&format!("CREATE TABLE t (id INT); {pipe}")).await;
    std::fs::create_dir(fixture.dir().join("in")).unwrap();
    fixture
}

fn put(fixture: &Fixture, name: &str, content: impl AsRef<[u8]>) {
    std::fs::write(fixture.dir().join("in").join(name), content).unwrap();
}

fn load(fixture: &Fixture) -> Load {
    fixture.pipes.load("p").file(fixture.dir().join("in").to_str().unwrap())
}

/// Records of 4 KB, so that a thousand of them make several chunks.
fn large(ids: RangeInclusive<u32>) -> String {
    let padding = "x".repeat(4000);
    ids.map(|id| format!("{{\"id\": {id}, \"padding\": \"{padding}\"}}")).collect::<Vec<_>>().join("\n")
        + "\n"
}

/// Not compressed, so that the file is too large to share a group with others.
fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn small_and_large_files_land_once_and_are_reported_in_order() {
    let fixture = fixture().await;
    for file in 0..3 {
        put(
            &fixture,
            &format!("a{file}.json.gz"),
            gzip(&(large(file * 1000 + 1..=file * 1000 + 1000) + "bad\n")),
        );
    }
    (3001..=3300).for_each(|id| put(&fixture, &format!("b{id}.json"), records(id..=id) + "bad\n"));

    let report = load(&fixture).run().await.unwrap();
    assert_eq!((report.files_loaded, report.rows_inserted, report.records_rejected), (303, 3300, 303));
    let first = report.first_rejected.iter().map(|bad| (bad.source.rsplit('/').next().unwrap(), bad.line));
    let expected = [("a0.json.gz", 1001), ("a1.json.gz", 1001), ("a2.json.gz", 1001), ("b3001.json", 2)];
    assert_eq!(first.take(4).collect::<Vec<_>>(), expected);

    put(&fixture, "b3300.json", records(3300..=3300) + "bad\n" + &records(3301..=3301));
    let report = load(&fixture).run().await.unwrap();
    assert_eq!((report.files_loaded, report.files_skipped, report.records), (1, 302, 1));
    fixture.assert_ids(&[1..=3301]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_cannot_be_opened_ends_the_load_after_all_earlier_files_and_before_any_later_one() {
    let fixture = fixture().await;
    put(&fixture, "a.json", large(1..=2000));
    put(&fixture, "b.json", records(2001..=2001));
    put(&fixture, "c.zip", NOT_LOADABLE);
    put(&fixture, "d.json", records(2002..=2002));
    put(&fixture, "e.json", large(2003..=3000));
    put(&fixture, "f.zip", NOT_LOADABLE);
    let error = load(&fixture).run().await.unwrap_err();
    assert!(error.to_string().contains("c.zip"), "{error}");
    fixture.assert_ids(&[1..=2001]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_breaks_off_is_the_error_and_every_file_resumes() {
    let fixture = fixture().await;
    let whole = gzip(&large(1001..=3000));
    put(&fixture, "a.json", large(1..=1000));
    put(&fixture, "b.json.gz", &whole[..whole.len() - 100_000]);
    put(&fixture, "c.json", large(3001..=4000));
    put(&fixture, "d.json", NOT_LOADABLE);
    let error = load(&fixture).run().await.unwrap_err();
    assert!(error.to_string().contains("b.json.gz"), "{error}");
    fixture.assert_ids(&[1..=1000]).await;

    put(&fixture, "b.json.gz", whole);
    put(&fixture, "d.json", records(4001..=4001));
    load(&fixture).run().await.unwrap();
    fixture.assert_ids(&[1..=4001]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_abort_and_a_dry_run_keep_strictly_to_the_order_of_the_files() {
    let fixture = fixture().await;
    put(&fixture, "a.json", large(1..=2000) + "bad\n" + &records(2001..=2001));
    put(&fixture, "b.json", records(2002..=2002));
    put(&fixture, "c.zip", NOT_LOADABLE);

    let rows = load(&fixture).preview(2002).await.unwrap().rows;
    let ids = datafusion_pipes::render::to_text(rows.column(0)).unwrap();
    assert!(ids.iter().map(|id| id.unwrap().parse::<u32>().unwrap()).eq(1..=2002));

    let error = load(&fixture).on_error(OnError::Abort).run().await.unwrap_err();
    assert!(error.to_string().contains("a.json:2001"), "{error}");
    fixture.assert_ids(&[1..=2000]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_is_not_touched_if_an_earlier_file_fails() {
    struct Watched(Arc<AtomicBool>);
    impl Read for Watched {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            self.0.store(true, Ordering::SeqCst);
            Ok(0)
        }
    }
    let (fixture, was_read) = (fixture().await, Arc::new(AtomicBool::new(false)));
    let whole = gzip(&large(1..=1000));
    put(&fixture, "a.json.gz", &whole[..whole.len() - 100]);
    load(&fixture).reader("input", Watched(Arc::clone(&was_read))).run().await.unwrap_err();
    assert!(!was_read.load(Ordering::SeqCst));
}

#[tokio::test(flavor = "multi_thread")]
async fn objects_in_a_store_keep_the_same_order() {
    let (fixture, store) = (fixture().await, Arc::new(InMemory::new()));
    fixture.ctx.register_object_store(&"memory://bucket".parse().unwrap(), store.clone());
    for id in 10..=99 {
        let content = if id == 70 { NOT_LOADABLE.to_vec() } else { records(id..=id).into_bytes() };
        store.put(&format!("in/{id}.json").into(), content.into()).await.unwrap();
    }
    let error = fixture.pipes.load("p").file("memory://bucket/in/").run().await.unwrap_err();
    assert!(error.to_string().contains("70.json"), "{error}");
    fixture.assert_ids(&[10..=69]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_processes_that_load_the_same_files_land_each_record_once() {
    let first = fixture().await;
    let second = first.another().await;
    (0..3)
        .for_each(|file| put(&first, &format!("a{file}.json"), large(file * 1000 + 1..=file * 1000 + 1000)));
    (3001..=3200).for_each(|id| put(&first, &format!("b{id}.json"), records(id..=id)));
    let (one, other) = futures::try_join!(load(&first).run(), load(&second).run()).unwrap();
    assert_eq!(one.rows_inserted + other.rows_inserted, 3200);
    first.assert_ids(&[1..=3200]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_load_that_is_dropped_midway_is_resumed_by_the_next() {
    let fixture = fixture().await;
    (0..4)
        .for_each(|file| put(&fixture, &format!("{file}.json"), large(file * 2000 + 1..=file * 2000 + 2000)));
    let has_read = Arc::new(Notify::new());
    let progress = Arc::clone(&has_read);
    tokio::select! {
        biased;
        () = has_read.notified() => {}
        _ = load(&fixture).on_progress(move |_| progress.notify_one()).run() => {}
    }
    load(&fixture).run().await.unwrap();
    fixture.assert_ids(&[1..=8000]).await;
}
