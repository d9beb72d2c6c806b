use datafusion_pipes_table::{Commit, Effort, Error, Remove, StoredFile, UpkeepSettings};

use super::{compact, set};
use crate::fixture::*;
use crate::inserted::since;
use crate::rewriting::row_ids;

#[tokio::test]
async fn a_row_is_rewritten_once_for_each_size_class() {
    let mut table = Fixture::in_store().create().await;
    table = set(&table, "write.metadata.previous-versions-max", "1").await;
    let (settings, mut rewritten) = (table.upkeep_settings().unwrap(), 0);
    for id in 0..260 {
        let (compacted, rows) = compact(&append(&table, id..id + 1).await, Effort::Routine).await.unwrap();
        (table, rewritten) = (compacted, rewritten + rows);
        assert!(table.files().await.unwrap().len() <= 30);
        table.expire_snapshots(&settings, &[].into(), Effort::Routine).await.unwrap();
    }
    // The last 16 rows of the 256 go straight to the top class.
    assert_eq!(rewritten, 240 + 256);
    assert_eq!(table.files().await.unwrap().len(), 5);
    assert_eq!(ids(&table).await, range(0..260));
}

#[tokio::test]
async fn rows_keep_their_ids_and_are_not_inserted_again() {
    let table = Fixture::in_store().create().await;
    append(&table, 0..3).await;
    let before = append(&table, 3..5).await;
    assert_eq!(compact(&before, Effort::Routine).await.unwrap().1, 0);
    let (after, rewritten) = compact(&before, Effort::Thorough).await.unwrap();
    assert_eq!((rewritten, after.files().await.unwrap().len()), (5, 1));
    assert_eq!(row_ids(&after).await, row_ids(&before).await);
    assert_eq!(after.data_version(), before.data_version());
    assert_eq!(since(&after, before.snapshot_id()).await, Some(vec![]));
}

#[tokio::test]
async fn no_file_is_made_of_more_than_the_target_size() {
    let mut table = Fixture::in_store().create().await;
    for id in 0..9 {
        table = append(&table, id..id + 1).await;
    }
    let (size, ids) = (table.files().await.unwrap()[0].size(), row_ids(&table).await);
    table = set(&table, UpkeepSettings::TARGET_FILE_SIZE, &(size * 7 / 2).to_string()).await;
    let (table, _) = compact(&table, Effort::Thorough).await.unwrap();
    assert_eq!(table.files().await.unwrap().iter().map(StoredFile::rows).collect::<Vec<_>>(), [3, 3, 3]);
    assert_eq!(row_ids(&table).await, ids);
}

#[tokio::test]
async fn a_compaction_spares_later_rows_and_yields_to_a_rival() {
    let fixture = Fixture::in_store();
    let table = fixture.create().await;
    append(&table, 0..1).await;
    let planned_on = append(&table, 1..2).await;
    append(&fixture.load().await, 2..3).await;
    compact(&planned_on, Effort::Thorough).await.unwrap();
    let files = fixture.files_with(".parquet").await;

    assert!(matches!(compact(&planned_on, Effort::Thorough).await, Err(Error::Conflict(..))));
    assert_eq!(fixture.files_with(".parquet").await, files);
    assert_eq!(sorted(ids(&fixture.load().await).await), range(0..3));
}

#[tokio::test]
async fn routine_compaction_waits_for_a_statement_that_it_undid() {
    let mut table = Fixture::in_store().create().await;
    for id in 0..17 {
        table = append(&table, id..id + 1).await;
    }
    table.hold_compaction().await.unwrap();
    let table = table.latest().await.unwrap().unwrap();
    assert_eq!(compact(&table, Effort::Routine).await.unwrap().1, 0);

    let remove = Remove::Files(vec![table.files().await.unwrap()[0].path().to_owned()]);
    let table = land(&table, Commit { remove, read: Some(table.clone()), ..Commit::default() }).await;
    assert_eq!(compact(&table, Effort::Routine).await.unwrap().1, 16);
}

#[tokio::test]
async fn a_parquet_table_is_never_compacted() {
    let mut table = Fixture::in_store().create_parquet().await;
    for id in 0..16 {
        table = append(&table, id..id + 1).await;
    }
    assert_eq!(compact(&table, Effort::Routine).await.unwrap().1, 0);
    assert_fails(compact(&table, Effort::Thorough).await, "is never compacted");
}
