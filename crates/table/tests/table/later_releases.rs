//! What a later release stored is refused, with its name and its version.

use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes_table::{Advance, Commit, Remove, Scan, Warehouse};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use object_store::path::Path;
use uuid::Uuid;

use crate::fixture::*;

const LATER: &[u8] = br#"{"version": 2}"#;

async fn put(fixture: &Fixture, path: &str, content: Vec<u8>) {
    fixture.store.put(&Path::parse(path).unwrap(), content.into()).await.unwrap();
}

#[tokio::test]
async fn a_later_catalog_is_refused() {
    for (path, what) in [("lake/catalog/0000000001", "the catalog"), ("lake/catalog.json", "catalog.json")] {
        let fixture = Fixture::in_store();
        put(&fixture, path, LATER.to_vec()).await;
        let opened = Warehouse::open(&fixture.location("lake"), Arc::new(fixture.store.clone())).await;
        assert_fails(opened, &format!("{what} has format version 2"));
    }
}

#[tokio::test]
async fn a_later_segment_is_refused() {
    let fixture = Fixture::in_store();
    let advances = (0..130).map(|n| Advance { finished: true, ..advance(&format!("file/{n}"), 0..1) });
    land(&fixture.create().await, Commit { advances: advances.collect(), ..Commit::default() }).await;
    let segment = fixture.files_with("/positions/").await.remove(0);
    put(&fixture, &segment, zstd::encode_all(LATER, 1).unwrap()).await;
    let position = fixture.load().await.position(&input("file/0")).await;
    assert_fails(position, &format!("{segment} has format version 2"));
}

#[tokio::test]
async fn a_later_list_of_unused_files_is_refused() {
    let fixture = Fixture::in_store();
    let table = fixture.create().await;
    let list = format!("lake/positions/{}/unused-{}.json.zst", table.uuid(), Uuid::now_v7());
    put(&fixture, &list, zstd::encode_all(LATER, 1).unwrap()).await;
    assert_fails(table.sweep(Duration::ZERO).await, &format!("{list} has format version 2"));
}

#[tokio::test]
async fn later_row_ids_are_refused_and_their_rows_are_not() {
    let fixture = Fixture::in_store();
    let table = append(&fixture.create().await, 0..3).await;
    let scan = Scan { row_id: true, ..Scan::all(&table) };
    let mut writer = table.rewriter();
    writer.write(&read(&table.select(&scan).await.unwrap().0).await[0]).unwrap();
    let rewritten = writer.finish().unwrap();
    let path = rewritten[0].path().strip_prefix("memory://bucket/").unwrap().to_owned();
    let table = land(&table, Commit { rewritten, remove: Remove::All, ..Commit::default() }).await;

    let (mut bytes, version) = (fixture.read(&path).await.to_vec(), br#"{"version":1"#);
    let at = bytes.windows(version.len()).position(|window| window == version).unwrap();
    bytes[at + version.len() - 1] = b'2';
    put(&fixture, &path, bytes).await;
    let split = table.select(&scan).await.unwrap().0.remove(0);
    assert_fails(split.read().try_next().await, &format!("{path} has format version 2"));
    assert_eq!(ids(&table).await, range(0..3));
}
