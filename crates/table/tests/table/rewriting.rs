//! Row identity, and the commits that replace files.

use std::collections::{BTreeMap, BTreeSet};

use arrow::array::{AsArray, BooleanArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Int64Type;
use datafusion_pipes_table::{Commit, Inserted, Remove, Scan, Table};

use crate::fixture::{
    Fixture, append, assert_fails, batch, first_column, ids, insert, land, range, read, sorted,
};

pub(crate) async fn row_ids(table: &Table) -> BTreeMap<i64, Vec<u8>> {
    let scan = Scan { row_id: true, ..Scan::all(table) };
    let batches = read(&table.read(&table.files().await.unwrap(), &scan).await.unwrap()).await;
    let row_ids = batches.iter().flat_map(|batch| batch.column(1).as_fixed_size_binary().iter().flatten());
    first_column(&batches).into_iter().zip(row_ids.map(<[u8]>::to_vec)).collect()
}

/// Copies the rows to keep into one file, with a row group for each batch.
async fn keeping(table: &Table, keep: impl Fn(i64) -> bool) -> Commit {
    let (files, mut writer) = (table.files().await.unwrap(), table.rewriter());
    for batch in read(&table.read(&files, &Scan { row_id: true, ..Scan::all(table) }).await.unwrap()).await {
        let kept = BooleanArray::from_unary(batch.column(0).as_primitive::<Int64Type>(), &keep);
        writer.write(&filter_record_batch(&batch, &kept).unwrap()).unwrap();
        writer.flush().unwrap();
    }
    Commit {
        rewritten: writer.finish().unwrap(),
        remove: Remove::Files(files.iter().map(|file| file.path().to_owned()).collect()),
        read: Some(table.clone()),
        ..Commit::default()
    }
}

fn as_compaction(commit: Commit) -> Commit {
    let Remove::Files(paths) = commit.remove else { panic!("expected files to remove") };
    Commit { remove: Remove::Compacted(paths), read: None, ..commit }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_keeps_its_id_through_any_number_of_rewrites() {
    for fixture in Fixture::both() {
        let mut table =
            append(&append(&fixture.create_parquet().await, 0..20_000).await, 20_000..20_010).await;
        let mut expected = row_ids(&table).await;
        assert_eq!(expected.values().collect::<BTreeSet<_>>().len(), 20_010);
        for divisor in [7, 2, 1000] {
            land(&table, keeping(&table, |id| id % divisor != 1).await).await;
            table = fixture.load().await;
            expected.retain(|id, _| id % divisor != 1);
            assert!(row_ids(&table).await == expected);
        }
        assert_eq!(fixture.glob().await, expected.into_keys().collect::<Vec<_>>());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn locations_count_through_files_and_row_groups() {
    let fixture = Fixture::in_store();
    let table = append(&fixture.create().await, 0..5).await;
    let mut writer = table.writer();
    for rows in [5..9_000, 9_000..9_003] {
        writer.write(&batch(&table, rows)).unwrap();
        writer.flush().unwrap();
    }
    let table = land(&table, Commit { files: writer.finish().unwrap(), ..Commit::default() }).await;
    assert_eq!(row_ids(&table).await.into_values().collect::<BTreeSet<_>>().len(), 9_003);
    for columns in [&[][..], &[0]] {
        let scan = Scan { location: true, ..Scan::of(columns) };
        let batches = read(&table.read(&table.files().await.unwrap(), &scan).await.unwrap()).await;
        let locations: Vec<_> =
            batches.iter().map(|batch| batch.project(&[columns.len()]).unwrap()).collect();
        assert_eq!(first_column(&locations), range(0..9_003));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rewrite_keeps_what_was_appended_meanwhile() {
    let fixture = Fixture::in_store();
    let table = append(&fixture.create().await, 0..4).await;
    let rewrite = keeping(&table, |id| id > 1).await;
    append(&fixture.load().await, 4..6).await;
    assert_eq!(sorted(ids(&land(&table, rewrite).await).await), range(2..6));
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_commits_that_read_one_version_the_second_conflicts() {
    let fixture = Fixture::in_store();
    let table = append(&fixture.create().await, 0..4).await;
    let merge = || Commit { read: Some(table.clone()), ..insert(&table, 4..5) };
    land(&fixture.load().await, merge()).await;
    assert_fails(table.commit(&merge()).await, "another statement changed its rows first");
    assert_eq!(ids(&fixture.load().await).await, range(0..5));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_compaction_is_no_change_but_stops_a_rewrite_of_its_files() {
    let fixture = Fixture::in_store();
    let table = append(&append(&fixture.create().await, 0..4).await, 4..6).await;
    assert_fails(
        table.commit(&as_compaction(keeping(&table, |id| id > 0).await)).await,
        "adds or drops rows",
    );

    let compacted = land(&table, as_compaction(keeping(&table, |_| true).await)).await;
    assert_eq!(compacted.files().await.unwrap().len(), 1);
    assert_eq!(compacted.data_version(), table.data_version());
    assert_eq!(row_ids(&compacted).await, row_ids(&table).await);
    let inserted = compacted.inserted_since(table.snapshot_id(), &[0]).await.unwrap();
    assert!(matches!(inserted, Inserted::Rows(splits) if splits.is_empty()));
    assert_fails(table.commit(&keeping(&table, |id| id > 0).await).await, "has left it already");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rewriter_refuses_rows_without_ids() {
    let table = Fixture::in_store().create().await;
    assert_fails(table.rewriter().write(&batch(&table, 0..1)), "lack their ids");
}
