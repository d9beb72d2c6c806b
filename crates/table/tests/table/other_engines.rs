//! Tables that something else has changed: expiry, rollback, compaction, and later releases.

use std::sync::Arc;

use datafusion_pipes_table::{Alteration, Commit, Error, Outcome, Remove, Warehouse};
use iceberg::spec::{FormatVersion, Manifest, ManifestList, TableMetadata};
use serde_json::{Value, json};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, SqliteConnection};

use crate::fixture::*;
use crate::inserted::since;

async fn catalog(fixture: &Fixture) -> SqliteConnection {
    SqliteConnectOptions::new().filename(fixture.location("lake/catalog.db")).connect().await.unwrap()
}

/// The table's metadata, as another engine reads it.
pub(crate) async fn stored_metadata(fixture: &Fixture) -> Value {
    let mut stored = Value::Null;
    edit_metadata(fixture, |metadata| stored = metadata.clone()).await;
    stored
}

/// Makes the table look as if another engine had created it.
pub(crate) async fn disown(fixture: &Fixture) {
    edit_metadata(fixture, |metadata| {
        _ = metadata["properties"].as_object_mut().unwrap().remove("pipes.commit.created-in");
    })
    .await;
}

/// Commits an edited copy of the table's metadata, as another engine would.
pub(crate) async fn edit_metadata(fixture: &Fixture, edit: impl FnOnce(&mut Value)) {
    let mut catalog = catalog(fixture).await;
    let select = sqlx::query_scalar("SELECT metadata_location FROM iceberg_tables");
    let location: String = select.fetch_all(&mut catalog).await.unwrap().remove(0);
    let path = location.strip_prefix("file://").unwrap();
    let mut metadata = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    edit(&mut metadata);
    std::fs::write(format!("{path}.edited"), metadata.to_string()).unwrap();
    let update = sqlx::query("UPDATE iceberg_tables SET metadata_location = metadata_location || '.edited'");
    update.execute(&mut catalog).await.unwrap();
}

pub(crate) fn set_current(metadata: &mut Value, snapshot_id: Option<i64>) {
    metadata["current-snapshot-id"] = json!(snapshot_id);
    metadata["refs"]["main"]["snapshot-id"] = json!(snapshot_id);
}

fn expire_all_but_current(metadata: &mut Value) {
    let current = metadata["current-snapshot-id"].clone();
    for list in ["snapshots", "snapshot-log"] {
        metadata[list].as_array_mut().unwrap().retain(|entry| entry["snapshot-id"] == current);
    }
}

/// Makes the current snapshot look like another engine's.
fn disown_current(metadata: &mut Value, operation: &str) {
    let current = metadata["current-snapshot-id"].clone();
    let mut snapshots = metadata["snapshots"].as_array_mut().unwrap().iter_mut();
    snapshots.find(|snapshot| snapshot["snapshot-id"] == current).unwrap()["summary"] =
        json!({"operation": operation});
}

#[tokio::test]
async fn positions_survive_compaction_and_expiry() {
    for clears_parent in [false, true] {
        let fixture = Fixture::on_disk();
        let table = fixture.create().await;
        let loaded = land(&table, ingest(&table, 0..400)).await;
        land(&table, Commit { remove: Remove::All, ..insert(&table, 0..400) }).await;
        edit_metadata(&fixture, |metadata| disown_current(metadata, "replace")).await;
        let compacted = fixture.load().await;
        assert_eq!(compacted.data_version(), loaded.data_version());
        assert_eq!(since(&compacted, None).await, Some(range(0..400)));

        edit_metadata(&fixture, |metadata| {
            expire_all_but_current(metadata);
            if clears_parent {
                metadata["snapshots"][0]["parent-snapshot-id"] = Value::Null;
            }
        })
        .await;
        assert!(matches!(table.commit(&ingest(&table, 0..400)).await.unwrap(), Outcome::Fenced(_)));
        let table = land(&table, ingest(&table, 400..450)).await;
        assert_eq!((ids(&table).await, table.row_count()), (range(0..450), Some(450)));
        assert_eq!(since(&table, compacted.snapshot_id()).await, Some(range(400..450)));
        assert_eq!(since(&table, None).await, None);
    }
}

#[tokio::test]
async fn a_rollback_past_a_position_stops_every_commit() {
    let fixture = Fixture::on_disk();
    let table = fixture.create().await;
    let first = land(&table, ingest(&table, 0..5)).await;
    let second = land(&table, ingest(&table, 5..9)).await;
    edit_metadata(&fixture, |metadata| set_current(metadata, first.snapshot_id())).await;

    for commit in [ingest(&table, 9..12), insert(&table, 9..12)] {
        assert!(matches!(table.commit(&commit).await, Err(Error::RolledBack { .. })));
    }
    assert_fails(table.alter(Alteration::default()).await, "was rolled back");
    assert_fails(fixture.load().await.position(&input("feed")).await, "was rolled back");

    edit_metadata(&fixture, |metadata| set_current(metadata, second.snapshot_id())).await;
    let third = land(&table, ingest(&table, 9..12)).await;
    assert_eq!(ids(&third).await, range(0..12));

    edit_metadata(&fixture, |metadata| {
        set_current(metadata, second.snapshot_id());
        expire_all_but_current(metadata);
    })
    .await;
    assert_fails(table.commit(&ingest(&table, 12..13)).await, "pipes.commit.last-move");
    edit_metadata(&fixture, |metadata| {
        metadata["properties"].as_object_mut().unwrap().remove("pipes.commit.last-move");
    })
    .await;
    assert_eq!(ids(&land(&table, ingest(&table, 12..13)).await).await, [range(0..9), vec![12]].concat());
}

#[tokio::test]
async fn a_rollback_that_undoes_no_position_is_allowed() {
    let fixture = Fixture::on_disk();
    let table = fixture.create().await;
    let loaded = land(&table, ingest(&table, 0..5)).await;
    let undone = append(&table, 90..95).await;
    edit_metadata(&fixture, |metadata| set_current(metadata, loaded.snapshot_id())).await;
    let table = land(&table, ingest(&table, 5..7)).await;
    assert_eq!(ids(&table).await, range(0..7));
    assert_eq!(since(&table, undone.snapshot_id()).await, None);
}

#[tokio::test]
async fn a_foreign_append_is_an_insert_and_a_foreign_overwrite_is_a_gap() {
    let fixture = Fixture::on_disk();
    let first = append(&fixture.create().await, 0..3).await;
    append(&first, 3..5).await;
    edit_metadata(&fixture, |metadata| disown_current(metadata, "append")).await;
    let appended = fixture.load().await;
    assert_eq!(since(&appended, first.snapshot_id()).await, Some(range(3..5)));
    assert_eq!((appended.data_version(), appended.row_count()), (appended.snapshot_id(), None));

    land(&first, Commit { remove: Remove::All, ..insert(&first, 0..6) }).await;
    edit_metadata(&fixture, |metadata| disown_current(metadata, "overwrite")).await;
    assert_eq!(since(&fixture.load().await, first.snapshot_id()).await, None);
}

#[tokio::test]
async fn what_a_later_release_stored_is_refused() {
    let fixture = Fixture::on_disk();
    let table = fixture.create().await;
    edit_metadata(&fixture, |metadata| metadata["properties"]["pipes.commit.version"] = json!("3")).await;
    assert_fails(table.reload().await, "table public.t has format version 3");

    sqlx::query("PRAGMA user_version = 2").execute(&mut catalog(&fixture).await).await.unwrap();
    let reopened = Warehouse::open(&fixture.location("lake"), Arc::new(fixture.store.clone())).await;
    assert_fails(reopened, "catalog.db has format version 2");
}

#[tokio::test]
async fn a_damaged_or_missing_file_is_named() {
    let fixture = Fixture::on_disk();
    let table = append(&fixture.create().await, 0..3).await;
    let split = table.scan(&[0]).await.unwrap().remove(0);
    let path = split.path().strip_prefix("file://").unwrap();
    let first_batch = async || futures::TryStreamExt::try_next(&mut split.read()).await;

    std::fs::write(path, vec![7; std::fs::read(path).unwrap().len()]).unwrap();
    assert_fails(first_batch().await, &format!("{path} is damaged"));
    std::fs::write(path, "short").unwrap();
    assert_fails(first_batch().await, "shorter than its metadata says");
    std::fs::remove_file(path).unwrap();
    assert_fails(first_batch().await, &format!("{path} does not exist"));
}

#[tokio::test]
async fn a_table_in_format_version_1_or_3_is_written_as_it_is() {
    for version in [1, 3] {
        let fixture = Fixture::on_disk();
        fixture.create().await;
        edit_metadata(&fixture, |metadata| {
            metadata["format-version"] = json!(version);
            metadata["next-row-id"] = json!(0);
        })
        .await;
        let mut table = fixture.load().await;
        // Enough commits for manifests to be merged.
        for start in 0..20 {
            table = land(&table, ingest(&table, start * 2..start * 2 + 2)).await;
        }
        let first = table.files().await.unwrap()[0].path().to_owned();
        table = land(&table, Commit { remove: Remove::Files(vec![first]), ..insert(&table, 0..2) }).await;
        assert!(matches!(table.commit(&ingest(&table, 0..2)).await.unwrap(), Outcome::Fenced(_)));
        assert_eq!(sorted(ids(&fixture.load().await).await), range(0..40));

        let mut list = String::new();
        edit_metadata(&fixture, |metadata| {
            assert_eq!(metadata["format-version"], version);
            let metadata: TableMetadata = serde_json::from_value(metadata.clone()).unwrap();
            metadata.current_snapshot().unwrap().manifest_list().clone_into(&mut list);
        })
        .await;
        if version == 3 {
            // Carried over twice, the files still have the row ids that they were given.
            let bytes = |location: &str| std::fs::read(location.strip_prefix("file://").unwrap()).unwrap();
            let list = ManifestList::parse_with_version(&bytes(&list), FormatVersion::V3).unwrap();
            let mut row_ids = Vec::new();
            for manifest in
                list.entries().iter().filter(|it| it.has_deleted_files() || it.has_existing_files())
            {
                let carried = Manifest::parse_avro(&bytes(&manifest.manifest_path)).unwrap();
                row_ids
                    .extend(carried.entries().iter().map(|entry| entry.data_file().first_row_id().unwrap()));
            }
            assert_eq!(sorted(row_ids), (0..32).step_by(2).collect::<Vec<_>>());
        }
    }
}
