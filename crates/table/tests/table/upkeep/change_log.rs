//! What a follower is told once its snapshots have expired.

use std::time::Duration;

use datafusion_pipes_table::{Commit, Effort, Pin, Point, Remove, Scan, StoredFile, Table, UpkeepSettings};
use fastrand::Rng;

use super::expiring::{commits, register};
use super::{compact, expire, set, tick};
use crate::fixture::*;

async fn ids_in(table: &Table, files: &[StoredFile]) -> Vec<i64> {
    sorted(first_column(&read(&table.read(files, &Scan::of(&[0])).await.unwrap()).await))
}

/// The rows of the table at a point, and all that had been inserted by then.
struct Moment {
    point: Point,
    rows: Vec<i64>,
    inserted: i64,
}

#[tokio::test]
async fn every_point_after_a_pin_is_told_as_it_was() {
    for seed in 0..6 {
        let (mut rng, fixture) = (Rng::with_seed(seed), Fixture::in_store());
        let mut table = fixture.create().await;
        let follower = register(&table).await;
        let mut moments = vec![Moment { point: table.point().unwrap(), rows: Vec::new(), inserted: 0 }];
        for _ in 0..60 {
            let mut inserted = moments.last().unwrap().inserted;
            let files = table.files().await.unwrap();
            match rng.u8(..10) {
                0 => table = compact(&table, Effort::Thorough).await.unwrap().0,
                1 if !files.is_empty() => {
                    let remove = Remove::Files(vec![files[rng.usize(..files.len())].path().to_owned()]);
                    table = land(&table, Commit { remove, ..Commit::default() }).await;
                }
                2 | 3 => {
                    moments.drain(..rng.usize(..moments.len().min(3)));
                    let pins = [(follower, Pin::From(moments[0].point.snapshot_id()))].into();
                    let settings = table.upkeep_settings().unwrap().retaining(Duration::ZERO);
                    let effort = [Effort::Routine, Effort::Thorough][rng.usize(..2)];
                    table.expire_snapshots(&settings, &pins, effort).await.unwrap();
                    tick().await;
                    table.sweep(Duration::ZERO).await.unwrap();
                    table = fixture.load().await;
                }
                _ => {
                    table = append(&table, inserted..inserted + 2).await;
                    inserted += 2;
                }
            }
            moments.push(Moment { point: table.point().unwrap(), rows: sorted(ids(&table).await), inserted });

            let at = rng.usize(..moments.len());
            let (from, to) = (&moments[at], &moments[rng.usize(at..moments.len())]);
            assert_eq!(
                ids_in(&table, &table.files_at(from.point).await.unwrap()).await,
                from.rows,
                "seed {seed}"
            );
            let history = table.history(from.point, to.point).await.unwrap().unwrap();
            let insertions = history.insertions().await.unwrap().unwrap().added;
            assert_eq!(ids_in(&table, &insertions).await, range(from.inserted..to.inserted), "seed {seed}");
            let difference = history.difference().await.unwrap().unwrap();
            let (removed, added) =
                (ids_in(&table, &difference.removed).await, ids_in(&table, &difference.added).await);
            let kept = from.rows.iter().filter(|id| !removed.contains(id)).copied();
            assert_eq!(sorted(kept.chain(added).collect()), to.rows, "seed {seed}");
        }
    }
}

#[tokio::test]
async fn an_unread_follower_adds_nothing_to_the_metadata_and_reads_the_merged_files() {
    let fixture = Fixture::in_store();
    let table = set(&fixture.create().await, UpkeepSettings::SNAPSHOT_RETENTION, "0").await;
    let follower = register(&table).await;
    let (start, mut sizes) = (commits(&table, 0..1).await[0], Vec::new());
    let pins = [(follower, Pin::From(start))].into();
    for round in 0..12 {
        commits(&table, 1 + round * 32..33 + round * 32).await;
        compact(&fixture.load().await, Effort::Routine).await.unwrap();
        expire(&table, &pins).await.unwrap();
        sizes.push(fixture.read(fixture.files_with(".metadata.json").await.last().unwrap()).await.len());
    }
    // By then the log of metadata files is full.
    assert!(sizes[11] < sizes[4] + 1000, "{sizes:?}");

    let table = fixture.load().await;
    let files = table.history_after(start).await.unwrap().unwrap().insertions().await.unwrap().unwrap().added;
    assert_eq!(ids_in(&table, &files).await, range(1..385));
    assert!(files.len() < 64, "{}", files.len());
}

#[tokio::test]
async fn the_files_of_a_log_go_once_it_is_read() {
    let fixture = Fixture::in_store();
    let table = fixture.create().await;
    let follower = register(&table).await;
    let snapshots = commits(&table, 0..3).await;
    let emptied = land(&table, Commit { remove: Remove::All, ..Commit::default() }).await.snapshot_id();
    for (pin, data_files, log_files) in [(snapshots[0], 3, 2), (emptied, 0, 0)] {
        expire(&table, &[(follower, Pin::From(pin))].into()).await.unwrap();
        tick().await;
        table.sweep(Duration::ZERO).await.unwrap();
        assert_eq!(fixture.files_with(".parquet").await.len(), data_files);
        assert_eq!(fixture.files_with(".json.zst").await.len(), log_files);
    }
}

#[tokio::test]
async fn history_that_another_engine_expired_is_known_to_be_lost() {
    let fixture = Fixture::on_disk();
    let table = fixture.create().await;
    let follower = register(&table).await;
    let snapshots = commits(&table, 0..4).await;
    crate::other_engines::edit_metadata(&fixture, |metadata| {
        metadata["snapshots"].as_array_mut().unwrap().retain(|it| it["sequence-number"].as_i64() > Some(2));
        metadata["snapshot-log"].as_array_mut().unwrap().drain(..2);
    })
    .await;
    // This handle is older than all of those snapshots.
    for (snapshot, is_lost) in snapshots.into_iter().zip([true, false, false, false]) {
        assert_eq!(table.has_lost(follower, snapshot.unwrap()).await.unwrap(), is_lost);
    }
}
