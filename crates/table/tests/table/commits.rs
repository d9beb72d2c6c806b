//! Rows and positions land together, once.

use std::time::{Duration, SystemTime};

use datafusion_pipes_table::{Advance, Commit, Error, Expect, IfExists, Outcome, Position, Remove};
use futures::future::try_join_all;
use uuid::Uuid;

use crate::faulty_store::Fault;
use crate::fixture::*;

#[tokio::test]
async fn rows_and_their_position_survive_a_restart() {
    for fixture in Fixture::both() {
        let empty = fixture.create().await;
        let table = land(&empty, ingest(&empty, 0..10)).await;
        land(&table, ingest(&table, 10..15)).await;

        let table = fixture.load().await;
        assert_eq!(ids(&table).await, range(0..15));
        assert_eq!(table.row_count(), Some(15));
        assert_eq!(table.position(&input("feed")).await.unwrap(), advance("feed", 10..15).to);
        assert_eq!(ids(&empty).await, range(0..0));
        assert!(table.properties().is_empty());
    }
}

#[tokio::test]
async fn a_commit_lands_only_where_its_input_stands() {
    let fixture = Fixture::on_disk();
    let table = fixture.create().await;
    land(&table, ingest(&table, 0..10)).await;
    for stale in [0..10, 5..12, 11..12] {
        let outcome = table.commit(&ingest(&table, stale)).await.unwrap();
        assert!(matches!(outcome, Outcome::Fenced(inputs) if inputs == [input("feed")]));
    }

    let to =
        Some(Position { epoch: Uuid::new_v4(), offset: 10, state: serde_json::json!("reopened").into() });
    let reopen = Advance { to, ..advance("feed", 10..10) };
    land(&fixture.load().await, Commit { advances: vec![reopen], ..Commit::default() }).await;
    assert!(matches!(table.commit(&ingest(&table, 10..20)).await.unwrap(), Outcome::Fenced(_)));
    assert_eq!(ids(&fixture.load().await).await, range(0..10));
}

#[tokio::test]
async fn the_other_inputs_of_a_fenced_commit_land_from_a_rebuilt_file() {
    for fixture in Fixture::both() {
        let table = fixture.create_parquet().await;
        land(&table, Commit { advances: vec![advance("b", 0..1)], ..Commit::default() }).await;
        let mixed =
            Commit { advances: vec![advance("a", 0..9), advance("b", 0..9)], ..insert(&table, 0..20_000) };
        assert!(
            matches!(table.commit(&mixed).await.unwrap(), Outcome::Fenced(inputs) if inputs == [input("b")])
        );

        assert!(table.rebuild(&mixed.files[0], &[]).await.unwrap().is_none());
        assert_fails(table.rebuild(&mixed.files[0], &[0..5, 4..6]).await, "out of order");
        let rebuilt = table.rebuild(&mixed.files[0], &[0..2, 8190..8195, 19_999..20_000]).await.unwrap();
        table.discard(mixed.files).await;
        let files = rebuilt.into_iter().collect();
        let table =
            land(&table, Commit { files, advances: vec![advance("a", 0..9)], ..Commit::default() }).await;
        assert_eq!(ids(&table).await, [0, 1, 8190, 8191, 8192, 8193, 8194, 19_999]);
        assert_eq!(fixture.files_with("out/").await.len(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn racing_processes_land_each_row_once() {
    for fixture in Fixture::both() {
        fixture.create_parquet().await;
        let mut racers = Vec::new();
        for _ in 0..4 {
            let warehouse = fixture.open().await;
            racers.push(tokio::spawn(async move {
                loop {
                    let table = load(&warehouse).await;
                    let from = offset(&table, "feed").await.unwrap_or(0) as i64;
                    if from == 24 {
                        break;
                    }
                    let commit = ingest(&table, from..from + 3);
                    if table.commit(&commit).await.unwrap().committed().is_none() {
                        table.discard(commit.files).await;
                    }
                }
            }));
        }
        try_join_all(racers).await.unwrap();
        assert_eq!(ids(&fixture.load().await).await, range(0..24));
        assert_eq!(fixture.glob().await, range(0..24));
        assert_eq!(fixture.files_with("out/").await.len(), 8);
        assert_eq!(fixture.files_with("snap-").await.len(), 8, "attempts that lost leave no files");
    }
}

#[tokio::test]
async fn a_position_alone_makes_a_snapshot_and_nothing_makes_none() {
    let fixture = Fixture::on_disk();
    let table = fixture.create().await;
    let moved = land(&table, Commit { advances: vec![advance("feed", 0..5)], ..Commit::default() }).await;
    assert!(moved.snapshot_id().is_some());
    assert_eq!((moved.data_version(), moved.row_count()), (None, Some(0)));

    let filled = land(&table, ingest(&table, 5..8)).await;
    let moved = land(&table, ingest(&table, 8..8)).await;
    assert_ne!(moved.snapshot_id(), filled.snapshot_id());
    assert_eq!(moved.data_version(), filled.snapshot_id());

    assert_eq!(append(&table, 0..0).await.snapshot_id(), moved.snapshot_id());
    assert_eq!(fixture.files_with("/data/").await.len(), 1);
}

#[tokio::test]
async fn removing_files_keeps_totals_and_positions() {
    let fixture = Fixture::on_disk();
    let table = fixture.create().await;
    let (first, second) = (file(&table, 0..4), file(&table, 4..10));
    let (remove, kept_size) = (Remove::Files(vec![first.path().to_owned()]), second.size());
    land(
        &table,
        Commit { files: vec![first, second], advances: vec![advance("feed", 0..1)], ..Commit::default() },
    )
    .await;

    let summary =
        [("note".to_owned(), "mine".to_owned()), ("total-records".to_owned(), "0".to_owned())].into();
    let removal = Commit { remove, summary, ..Commit::default() };
    land(&table, removal.clone()).await;
    let table = fixture.load().await;
    assert_eq!(ids(&table).await, range(4..10));
    let summary = table.summary().unwrap();
    let counts =
        ["total-records", "total-data-files", "deleted-records", "note"].map(|key| summary[key].as_str());
    assert_eq!(counts, ["6", "1", "4", "mine"]);
    assert_eq!(summary["total-files-size"], kept_size.to_string());
    assert!(matches!(table.commit(&removal).await, Err(Error::Conflict(..))));

    land(&table, Commit { remove: Remove::All, ..insert(&table, 20..22) }).await;
    let table = fixture.load().await;
    assert_eq!((ids(&table).await, table.row_count()), (range(20..22), Some(2)));
    assert_eq!(offset(&table, "feed").await, Some(1));
}

#[tokio::test]
async fn manifests_are_merged_as_commits_accumulate() {
    let fixture = Fixture::in_store();
    let table = fixture.create().await;
    for id in 0..70 {
        append(&table, id..id + 1).await;
    }
    assert!(
        fixture.store.take_reads().iter().all(|path| path.contains("/catalog")),
        "the committer reads its cache"
    );
    assert_eq!(ids(&fixture.load().await).await, range(0..70));
    let manifests = fixture.store.take_reads().iter().filter(|path| path.contains("-m")).count();
    assert!((1..20).contains(&manifests), "{manifests} manifests");
}

#[tokio::test]
async fn a_commit_to_a_replaced_or_dropped_table_lands_nowhere() {
    for fixture in Fixture::both() {
        let old = fixture.create().await;
        let (commit, warehouse) = (ingest(&old, 0..5), fixture.open().await);
        let new = warehouse.create_table(&name(), spec(), IfExists::Replace).await.unwrap();
        assert!(matches!(old.commit(&commit).await.unwrap(), Outcome::Replaced));
        assert_fails(new.commit(&commit).await, "written for another table");
        assert_eq!(old.reload().await.unwrap().unwrap().uuid(), new.uuid());
        assert_eq!(ids(&fixture.load().await).await, range(0..0));

        warehouse.drop_table(&name()).await.unwrap();
        assert!(matches!(new.commit(&ingest(&new, 0..5)).await.unwrap(), Outcome::Replaced));
        assert!(new.reload().await.unwrap().is_none());
    }
}

#[tokio::test]
async fn a_commit_that_repeats_itself_is_refused() {
    let table = Fixture::in_store().create().await;
    let commit = ingest(&table, 0..5);
    assert_fails(
        table.commit(&Commit { rewritten: commit.files.clone(), ..commit.clone() }).await,
        "a file twice",
    );
    let advances = vec![advance("feed", 0..5), Advance { from: Expect::Absent, ..advance("feed", 5..6) }];
    assert_fails(table.commit(&Commit { advances, ..commit }).await, "moves an input twice");
}

#[tokio::test]
async fn files_begun_before_the_cutoff_are_refused() {
    let fixture = Fixture::in_store();
    let table = fixture.create().await;
    table.raise_cutoff(SystemTime::now() - Duration::from_hours(1)).await.unwrap();
    land(&table, ingest(&table, 0..5)).await;

    let paused = ingest(&table, 5..9);
    fixture.load().await.raise_cutoff(SystemTime::now() + Duration::from_secs(1)).await.unwrap();
    table.raise_cutoff(SystemTime::UNIX_EPOCH).await.unwrap();
    assert!(matches!(table.commit(&paused).await, Err(Error::Expired(_))));
    assert_eq!(offset(&fixture.load().await, "feed").await, Some(5));
}

#[tokio::test]
async fn after_a_failed_write_nothing_has_landed_and_the_commit_can_be_sent_again() {
    for failing in ["-m0.avro", "snap-", ".metadata.json"] {
        let fixture = Fixture::in_store();
        let table = fixture.create().await;
        let commit = insert(&table, 0..5);
        let before = fixture.files().await;
        let mut faults = std::iter::once(Fault::Drop);
        fixture.store.fail(move |path| if path.contains(failing) { faults.next() } else { None });
        assert!(matches!(table.commit(&commit).await, Err(Error::Storage(..))));
        assert_eq!(fixture.files().await, before);

        land(&table, commit).await;
        assert_eq!(ids(&fixture.load().await).await, range(0..5));
    }
}

#[tokio::test]
async fn metadata_files_that_leave_the_log_are_deleted() {
    let fixture = Fixture::in_store();
    let set_properties = [("write.metadata.previous-versions-max".to_owned(), "3".to_owned())].into();
    let alteration = datafusion_pipes_table::Alteration { set_properties, ..<_>::default() };
    let mut table = fixture.create().await.alter(alteration).await.unwrap();
    for id in 0..8 {
        table = append(&table, id..id + 1).await;
    }
    crate::upkeep::tick().await;
    assert_eq!(fixture.files_with("metadata.json").await.len(), 4);
    assert_eq!(ids(&fixture.load().await).await, range(0..8));
}
