use datafusion_pipes_table::{Commit, Effort, Inserted, Pin, Pins, Remove, Scan, Table, UpkeepSettings};
use serde_json::json;
use uuid::Uuid;

use super::{expire, set, tick, vacuum};
use crate::fixture::*;
use crate::inserted::since;
use crate::other_engines::{disown, edit_metadata};

/// Makes a commit of each id, and returns their snapshots.
pub(super) async fn commits(table: &Table, ids: std::ops::Range<i64>) -> Vec<Option<i64>> {
    let mut snapshots = Vec::new();
    for id in ids {
        snapshots.push(land(table, ingest(table, id..id + 1)).await.snapshot_id());
    }
    snapshots
}

pub(super) async fn register(table: &Table) -> Uuid {
    let id = Uuid::now_v7();
    set(table, &format!("pipes.follower.stream.{id}"), "somewhere").await;
    id
}

async fn gap(table: &Table, after: Option<i64>) -> String {
    match table.inserted_since(after, &[0]).await.unwrap() {
        Inserted::Gap(reason) => reason,
        Inserted::Rows(_) => panic!("expected a gap"),
    }
}

#[tokio::test]
async fn a_snapshot_expires_when_it_is_beyond_both_the_count_and_the_age() {
    let fixture = Fixture::in_store();
    let table = set(&fixture.create().await, UpkeepSettings::MIN_SNAPSHOTS, "2").await;
    commits(&table, 0..5).await;
    for (age, expected) in [("3600000", 0), ("0", 3), ("0", 0)] {
        let settings = set(&table, UpkeepSettings::SNAPSHOT_RETENTION, age).await.upkeep_settings().unwrap();
        assert_eq!(table.expire_snapshots(&settings, &Pins::new(), Effort::Routine).await.unwrap(), expected);
    }
    let table = fixture.load().await;
    assert_eq!((ids(&table).await, offset(&table, "feed").await), (range(0..5), Some(5)));
}

#[tokio::test]
async fn ten_minutes_of_snapshots_stay_by_default_up_to_a_thousand() {
    let fixture = Fixture::in_store();
    let mut table = fixture.create().await;
    for (commits, expired) in [(0..200, 0), (200..1200, 200)] {
        for at in commits {
            table = land(&table, Commit { advances: vec![advance("feed", at..at + 1)], ..Commit::default() })
                .await;
        }
        let settings = table.upkeep_settings().unwrap();
        assert_eq!(table.expire_snapshots(&settings, &Pins::new(), Effort::Routine).await.unwrap(), expired);
    }
}

#[tokio::test]
async fn a_follower_keeps_its_changes_and_an_unknown_one_keeps_all() {
    let fixture = Fixture::in_store();
    let table = fixture.create().await;
    let follower = register(&table).await;
    let snapshots = commits(&table, 0..5).await;
    assert_eq!(expire(&table, &Pins::new()).await.unwrap(), 4);
    assert_eq!(since(&fixture.load().await, None).await, Some(range(0..5)));
    // The second pin was read long ago by another process, and the follower has moved on since.
    for pin in [snapshots[2], snapshots[0]] {
        expire(&table, &[(follower, Pin::From(pin))].into()).await.unwrap();
        assert_eq!(since(&fixture.load().await, snapshots[2]).await, Some(range(3..5)));
        assert_eq!(since(&fixture.load().await, snapshots[1]).await, None);
    }
    expire(&table, &[(follower, Pin::Nothing)].into()).await.unwrap();
    assert_eq!(since(&fixture.load().await, snapshots[2]).await, None);
}

#[tokio::test]
async fn a_follower_past_a_limit_is_let_go_for_good_and_told_why() {
    for (key, limit, setting) in [
        (UpkeepSettings::MAX_FOLLOWER_SNAPSHOTS, "3", "MAX_FOLLOWER_SNAPSHOTS"),
        (UpkeepSettings::MAX_FOLLOWER_LAG, "0", "MAX_FOLLOWER_LAG"),
    ] {
        let fixture = Fixture::in_store();
        let table = fixture.create().await;
        let follower = register(&table).await;
        let snapshots = commits(&table, 0..5).await;
        let (table, pins) = (set(&table, key, limit).await, [(follower, Pin::From(snapshots[0]))].into());
        tick().await;
        assert_eq!(expire(&table, &pins).await.unwrap(), 4);
        assert!(gap(&fixture.load().await, snapshots[0]).await.contains(setting));

        let table = set(&table, key, "1000000").await;
        commits(&table, 5..6).await;
        assert_eq!(expire(&table, &pins).await.unwrap(), 1);
    }
}

#[tokio::test]
async fn what_was_committed_before_a_follower_began_does_not_count_against_it() {
    let table = set(&Fixture::in_store().create().await, UpkeepSettings::MAX_FOLLOWER_SNAPSHOTS, "2").await;
    commits(&table, 0..4).await;
    tick().await;
    register(&table).await;
    commits(&table, 4..5).await;
    expire(&table, &Pins::new()).await.unwrap();
    assert_eq!(since(&table.latest().await.unwrap().unwrap(), None).await, Some(range(0..5)));
}

#[tokio::test]
async fn another_engines_tags_and_branches_keep_their_snapshots_and_files() {
    let fixture = Fixture::on_disk();
    let table = fixture.create().await;
    let mut points = Vec::new();
    for id in 0..6 {
        let remove = Remove::All;
        let overwrite = Commit { remove, ..insert(&table, id..id + 1) };
        points.push(land(&table, overwrite).await.point().unwrap());
    }
    edit_metadata(&fixture, |metadata| {
        metadata["refs"]["audited"] = json!({"type": "tag", "snapshot-id": points[0].snapshot_id()});
        metadata["refs"]["trial"] = json!({
            "type": "branch", "snapshot-id": points[3].snapshot_id(),
            "min-snapshots-to-keep": 2, "max-snapshot-age-ms": 1,
        });
    })
    .await;
    tick().await;
    vacuum(&fixture.load().await).await.unwrap();

    let table = fixture.load().await;
    let mut kept = Vec::new();
    for point in &points {
        kept.push(table.check_retains(*point).await.unwrap().is_ok());
    }
    assert_eq!(kept, [true, false, true, true, false, true]);
    assert_eq!(fixture.files_with(".parquet").await.len(), 4);
    let tagged = table.read(&table.files_at(points[0]).await.unwrap(), &Scan::of(&[0])).await.unwrap();
    assert_eq!(first_column(&read(&tagged).await), [0]);
}

#[tokio::test]
async fn another_engines_table_is_left_to_it_unless_asked() {
    let fixture = Fixture::on_disk();
    let table = fixture.create().await;
    assert!(table.upkeep_settings().unwrap().enabled);
    commits(&table, 0..3).await;
    disown(&fixture).await;
    let table = fixture.load().await;
    assert!(!table.upkeep_settings().unwrap().enabled);

    set(&table, UpkeepSettings::MIN_SNAPSHOTS, "1").await;
    let settings = set(&table, UpkeepSettings::ENABLED, "true").await.upkeep_settings().unwrap();
    assert!(settings.enabled);
    assert_eq!(table.expire_snapshots(&settings, &Pins::new(), Effort::Thorough).await.unwrap(), 0);
    assert_fails(vacuum(&set(&table, "gc.enabled", "false").await).await, "gc.enabled = false");
}
