use std::sync::Arc;
use std::time::{Duration, SystemTime};

use datafusion_pipes_table::{Advance, Commit, Effort, Error, Pins, Remove, Table, Warehouse};

use super::{compact, expire, set, tick, vacuum};
use crate::faulty_store::Fault;
use crate::fixture::*;
use crate::other_engines::{edit_metadata, set_current};
use crate::rejected::{rejected, rejecting};

const HOUR: Duration = Duration::from_hours(1);

/// Three commits of a row each, compacted. Returns the version before that.
async fn churn(table: &Table) -> Table {
    let mut table = table.clone();
    for id in 0..3 {
        table = land(&table, ingest(&table, id..id + 1)).await;
    }
    compact(&table, Effort::Thorough).await.unwrap();
    table
}

#[tokio::test]
async fn only_what_the_table_needs_is_left_and_then_nothing_more_is_written() {
    for fixture in Fixture::both() {
        let table = fixture.create().await;
        churn(&table).await;
        file(&table, 7..9);
        let swept = vacuum(&table).await.unwrap();
        assert_eq!((swept.files_deleted, swept.files_waiting), (4 + 3 + 3, 0));
        assert_eq!(fixture.files_with(".parquet").await.len(), 1);
        assert_eq!(fixture.files_with("/snap-").await.len(), 1);
        assert_eq!(ids(&fixture.load().await).await, range(0..3));

        let files = fixture.files().await;
        assert_eq!(vacuum(&table).await.unwrap().files_deleted, 0);
        assert_eq!(fixture.files().await, files);
    }
}

#[tokio::test]
async fn commits_and_sweeps_agree_on_keeping_old_metadata() {
    for (enabled, kept) in [("false", 1), (" False", 1), ("no", 1), ("TRUE", 0)] {
        let fixture = Fixture::in_store();
        let table = set(&fixture.create().await, "write.metadata.delete-after-commit.enabled", enabled).await;
        let table = append(&set(&table, "write.metadata.previous-versions-max", "1").await, 0..1).await;
        tick().await;
        assert_eq!(fixture.files_with("/metadata/00000-").await.len(), kept, "{enabled}");
        vacuum(&table).await.unwrap();
        assert_eq!(fixture.files_with("/metadata/00000-").await.len(), kept, "{enabled}");
    }
}

#[tokio::test]
async fn an_old_file_waits_for_its_readers_after_its_snapshot_has_expired() {
    let (fixture, retention) = (Fixture::in_store(), Duration::from_millis(100));
    let table = fixture.create().await;
    let reader = churn(&table).await;
    tokio::time::sleep(retention * 2).await;
    assert_eq!(expire(&table, &Pins::new()).await.unwrap(), 3);
    let swept = table.sweep(retention).await.unwrap();
    assert_eq!((swept.files_deleted, swept.files_waiting), (0, 9));
    assert_eq!(fixture.load().await.sweep(HOUR).await.unwrap().files_deleted, 0);
    assert_eq!(ids(&reader).await, range(0..3));

    tokio::time::sleep(retention * 2).await;
    let swept = fixture.load().await.sweep(retention).await.unwrap();
    assert_eq!((swept.files_deleted, swept.files_waiting), (9, 0));
    assert_eq!(fixture.files_with("/positions/").await, [""; 0]);
}

#[tokio::test]
async fn a_writer_keeps_its_files_for_the_retention_and_is_refused_once_they_are_gone() {
    for fixture in Fixture::both() {
        let table = fixture.create().await;
        let (in_time, late) = (ingest(&table, 0..2), ingest(&table, 2..4));
        assert_eq!(fixture.load().await.sweep(HOUR).await.unwrap().files_waiting, 2);
        land(&table, in_time).await;
        assert_eq!(vacuum(&fixture.load().await).await.unwrap().files_deleted, 1);
        assert!(matches!(table.commit(&late).await, Err(Error::Expired(_))));
        assert_eq!(ids(&land(&table, ingest(&table, 2..4)).await).await, range(0..4));
    }
}

#[tokio::test]
async fn rejected_records_stay_while_they_are_pending_and_a_late_writer_of_them_is_refused() {
    let fixture = Fixture::in_store();
    fixture.create().await;
    let table = load(&fixture.open_with_short_deadline().await).await;
    let (pending, late) = (rejecting(&table, 0..2).await, rejecting(&table, 2..4).await);
    fixture.store.fail(|path| path.contains("_errors").then_some(Fault::Drop));
    land(&table, pending).await;
    fixture.store.heal();

    let late = Commit { files: Vec::new(), ..late };
    vacuum(&fixture.load().await).await.unwrap();
    assert!(matches!(table.commit(&late).await, Err(Error::Expired(_))));
    assert_eq!(rejected(&fixture.load().await).await, range(0..2));
    assert_eq!(fixture.files_with(".parquet").await.len(), 2);
}

#[tokio::test]
async fn a_parquet_table_loses_its_staged_and_retired_files_but_not_those_it_has_yet_to_publish() {
    let fixture = Fixture::in_store();
    let table = append(&fixture.create_parquet().await, 0..2).await;
    land(&table, Commit { remove: Remove::All, ..insert(&table, 2..4) }).await;
    file(&table, 8..9);
    let unpublished = insert(&table, 4..6);
    fixture.store.fail(|path| path.starts_with("out/").then_some(Fault::Drop));
    land(&table, unpublished).await;
    fixture.store.heal();
    assert_eq!(fixture.files_with("out/.").await.len(), 3);

    vacuum(&table).await.unwrap();
    assert_eq!(fixture.files_with("out/.").await.len(), 1);
    fixture.load().await.publish().await.unwrap();
    assert_eq!(fixture.glob().await, range(2..6));
}

#[tokio::test]
async fn merged_position_segments_go_and_their_positions_stay() {
    let fixture = Fixture::in_store();
    let table = fixture.create().await;
    for round in 0..3 {
        let finished = |file| Advance { finished: true, ..advance(&format!("{round}/{file}"), 0..1) };
        land(&table, Commit { advances: (0..128).map(finished).collect(), ..Commit::default() }).await;
    }
    assert_eq!(fixture.files_with("/positions/").await.len(), 3);
    vacuum(&table).await.unwrap();
    assert_eq!(fixture.files_with("/positions/").await.len(), 1);
    assert_eq!(fixture.load().await.positions("").await.unwrap().len(), 3 * 128);
}

#[tokio::test]
async fn another_engines_uncommitted_files_stay_for_three_days_and_unknown_files_for_good() {
    let fixture = Fixture::on_disk();
    let table = append(&fixture.create().await, 0..1).await;
    let ours = fixture.location(&fixture.files_with(".parquet").await[0]);
    for (name, age) in [("00000-0-fresh.parquet", 70), ("00000-0-old.parquet", 74), ("notes.txt", 74)] {
        let file = std::fs::File::create(std::path::Path::new(&ours).with_file_name(name)).unwrap();
        file.set_modified(SystemTime::now() - HOUR * age).unwrap();
    }
    let swept = vacuum(&table).await.unwrap();
    assert_eq!((swept.files_deleted, swept.files_waiting), (1, 1));
    assert_eq!(fixture.files_with("old.parquet").await, [""; 0]);
}

#[tokio::test]
async fn nothing_is_deleted_after_a_rollback_or_from_a_copy_of_the_warehouse() {
    let fixture = Fixture::on_disk();
    let table = fixture.create().await;
    let first = land(&table, ingest(&table, 0..1)).await.snapshot_id();
    land(&table, ingest(&table, 1..2)).await;
    std::fs::create_dir(fixture.location("copy")).unwrap();
    std::fs::copy(fixture.location("lake/catalog.db"), fixture.location("copy/catalog.db")).unwrap();
    land(&table, ingest(&table, 2..3)).await;

    let copy = Warehouse::open(&fixture.location("copy"), Arc::new(fixture.store.clone())).await.unwrap();
    assert!(!load(&copy).await.upkeep_settings().unwrap().enabled);
    assert_fails(load(&copy).await.sweep(Duration::ZERO).await, "clean it from there");

    edit_metadata(&fixture, |metadata| set_current(metadata, first)).await;
    assert_fails(expire(&table, &Pins::new()).await, "was rolled back");
    assert_fails(table.sweep(Duration::ZERO).await, "was rolled back");
    assert_eq!(fixture.files_with(".parquet").await.len(), 3);
}

#[tokio::test]
async fn a_copy_of_a_warehouse_reads_but_leaves_the_original_as_it_is() {
    let fixture = Fixture::on_disk();
    append(&fixture.create_parquet().await, 0..2).await;
    std::fs::create_dir(fixture.location("copy")).unwrap();
    std::fs::copy(fixture.location("lake/catalog.db"), fixture.location("copy/catalog.db")).unwrap();
    let copy = Warehouse::open(&fixture.location("copy"), Arc::new(fixture.store.clone())).await.unwrap();
    let table = load(&copy).await;
    assert_eq!(ids(&table).await, range(0..2));

    assert_fails(table.writer().write(&batch(&table, 2..4)), "change or clean it from there");
    let truncate = Commit { remove: Remove::All, ..Commit::default() };
    assert_fails(table.commit(&truncate).await, "change or clean it from there");
    assert!(copy.drop_table(&name()).await.unwrap());
    assert_eq!((fixture.glob().await, ids(&fixture.load().await).await), (range(0..2), range(0..2)));
}

#[tokio::test]
async fn old_metadata_stays_in_a_table_that_forbids_deleting() {
    let fixture = Fixture::in_store();
    let table = set(&fixture.create().await, "gc.enabled", "false").await;
    append(&set(&table, "write.metadata.previous-versions-max", "1").await, 0..1).await;
    assert_eq!(fixture.files_with(".metadata.json").await.len(), 4);
}

#[tokio::test]
async fn only_our_own_files_leave_the_folder_of_another_engines_table() {
    let fixture = Fixture::on_disk();
    fixture.create().await;
    edit_metadata(&fixture, |metadata| {
        metadata["properties"].as_object_mut().unwrap().remove("pipes.commit.created-in");
    })
    .await;
    let table = append(&fixture.load().await, 0..1).await;
    file(&table, 1..2);
    // As if a renamed table had kept this folder.
    for (ending, name) in [(".parquet", "renamed.parquet"), (".avro", "00007-renamed.metadata.json")] {
        let ours = fixture.location(&fixture.files_with(ending).await[0]);
        let file = std::fs::File::create(std::path::Path::new(&ours).with_file_name(name)).unwrap();
        file.set_modified(SystemTime::now() - HOUR * 100).unwrap();
    }
    assert_eq!(vacuum(&table).await.unwrap().files_deleted, 1);
    assert_eq!(fixture.files_with("renamed").await.len(), 2);
    assert_eq!(ids(&fixture.load().await).await, range(0..1));
}

#[tokio::test]
async fn upkeep_that_crashes_at_any_step_loses_nothing_and_is_finished_by_the_next() {
    let tidy = async |table: &Table| {
        compact(table, Effort::Thorough).await?;
        vacuum(table).await
    };
    for changes in 0.. {
        let fixture = Fixture::in_store();
        let table = fixture.create().await;
        land(&table, ingest(&table, 0..1)).await;
        land(&table, ingest(&table, 1..2)).await;
        let table = load(&fixture.open_with_short_deadline().await).await;
        fixture.store.crash_after(changes);
        let has_finished = tidy(&table).await.is_ok();
        fixture.store.heal();

        assert_eq!(ids(&fixture.load().await).await, range(0..2), "after {changes} changes");
        tidy(&fixture.load().await).await.unwrap();
        assert_eq!(ids(&fixture.load().await).await, range(0..2), "after {changes} changes");
        assert_eq!(fixture.files_with(".parquet").await.len(), 1, "after {changes} changes");
        assert_eq!(fixture.files_with(".avro").await.len(), 3, "after {changes} changes");
        if has_finished {
            break;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_cleaners_without_retention_cost_a_writer_no_row() {
    let fixture = Fixture::in_store();
    let table = fixture.create().await;
    let write = async {
        for id in 0..40 {
            loop {
                let commit = ingest(&table, id..id + 1);
                // Some files are left lying long enough to be cleaned.
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..8))).await;
                match table.commit(&commit).await {
                    Err(Error::Expired(_)) => {}
                    outcome => break drop(outcome.unwrap().committed().unwrap()),
                }
            }
        }
    };
    let mut cleaners = Vec::new();
    for warehouse in [fixture.open().await, fixture.open().await] {
        cleaners.push(tokio::spawn(async move {
            loop {
                let table = load(&warehouse).await;
                for result in
                    [compact(&table, Effort::Thorough).await.map(drop), vacuum(&table).await.map(drop)]
                {
                    let lost =
                        matches!(result, Err(Error::Conflict(..) | Error::Expired(_) | Error::Missing(_)));
                    assert!(result.is_ok() || lost, "{result:?}");
                }
                tick().await;
            }
        }));
    }
    write.await;
    for cleaner in cleaners {
        cleaner.abort();
        assert!(cleaner.await.unwrap_err().is_cancelled());
    }
    assert_eq!(sorted(ids(&fixture.load().await).await), range(0..40));
}
