//! Followers see inserted rows, and only those.

use datafusion_pipes_table::{Commit, Inserted, Remove, Table};

use crate::fixture::*;

/// `None` is a gap.
pub(crate) async fn since(table: &Table, after: Option<i64>) -> Option<Vec<i64>> {
    match table.inserted_since(after, &[0]).await.unwrap() {
        Inserted::Rows(splits) => Some(first_column(&read(&splits).await)),
        Inserted::Gap(_) => None,
    }
}

#[tokio::test]
async fn rewrites_and_removals_are_not_inserts() {
    let fixture = Fixture::on_disk();
    let empty = fixture.create_parquet().await;
    assert_eq!(since(&empty, None).await, Some(vec![]));
    let first = append(&empty, 0..4).await;
    let remove = Remove::Files(vec![first.scan(&[]).await.unwrap()[0].path().to_owned()]);
    let merged =
        land(&first, Commit { remove, rewritten: vec![file(&first, 1..4)], ..insert(&first, 4..6) }).await;
    assert_eq!(ids(&merged).await, range(1..6));
    land(&merged, Commit { remove: Remove::All, ..Commit::default() }).await;
    append(&merged, 6..7).await;

    let last = fixture.load().await;
    assert_eq!(since(&last, None).await, Some(range(0..7)));
    assert_eq!(since(&last, first.snapshot_id()).await, Some(range(4..7)));
    assert_eq!(since(&merged, first.snapshot_id()).await, Some(range(4..6)));
    assert_eq!(since(&last, last.snapshot_id()).await, Some(vec![]));
    assert_eq!(since(&first, last.snapshot_id()).await, None);
    assert_eq!(since(&empty, last.snapshot_id()).await, None);
}

#[tokio::test]
async fn only_what_changed_is_read() {
    let fixture = Fixture::in_store();
    let mut table = fixture.create().await;
    for id in 0..16 {
        table = append(&table, id..id + 1).await;
    }
    append(&table, 16..17).await;
    let latest = fixture.load().await;
    fixture.store.take_reads();
    assert_eq!(since(&latest, table.snapshot_id()).await, Some(vec![16]));
    let mut reads = fixture.store.take_reads();
    reads.dedup();
    assert_eq!(reads.len(), 2, "one manifest and one data file: {reads:?}");
}
