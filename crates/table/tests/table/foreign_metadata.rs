//! What another engine has put in a table's metadata, and that our commits must keep or heed.

use arrow::datatypes::{DataType, Field};
use datafusion_pipes_table::{Alteration, Commit, Remove};
use serde_json::{Value, json};

use crate::fixture::*;
use crate::other_engines::{disown, edit_metadata, stored_metadata};
use crate::upkeep::{set, vacuum};

fn adding_a_column() -> Alteration {
    Alteration { add_columns: vec![Field::new("note", DataType::Utf8View, true)], ..Alteration::default() }
}

#[tokio::test]
async fn tags_branches_and_unknown_fields_outlast_our_commits_in_every_format() {
    for format in [1, 2, 3] {
        let fixture = Fixture::on_disk();
        fixture.create().await;
        edit_metadata(&fixture, |metadata| {
            (metadata["format-version"], metadata["next-row-id"]) = (json!(format), json!(0));
        })
        .await;
        let first = append(&fixture.load().await, 0..3).await.snapshot_id();
        edit_metadata(&fixture, |metadata| {
            metadata["refs"]["audited"] = json!({"type": "tag", "snapshot-id": first, "max-ref-age-ms": 5});
            metadata["refs"]["trial"] = json!({"type": "branch", "snapshot-id": first});
            metadata["refs"]["main"]["min-snapshots-to-keep"] = json!(7);
            metadata["vendor"] = json!({"owner": "them"});
            metadata["snapshots"][0]["vendor"] = json!(1);
        })
        .await;
        let mut expected = stored_metadata(&fixture).await;

        let table = append(&fixture.load().await.alter(adding_a_column()).await.unwrap(), 3..5).await;
        expected["refs"]["main"]["snapshot-id"] = json!(table.snapshot_id());
        let found = stored_metadata(&fixture).await;
        for kept in ["/refs", "/vendor", "/snapshots/0", "/schemas/0", "/format-version"] {
            assert_eq!(found.pointer(kept), expected.pointer(kept), "format {format}");
        }
        let table = fixture.load().await;
        assert_eq!((ids(&table).await, table.schema().fields().len()), (range(0..5), 2));
    }
}

#[tokio::test]
async fn a_sweep_keeps_the_statistics_files_that_the_metadata_names() {
    let fixture = Fixture::on_disk();
    let table = append(&fixture.create().await, 0..3).await;
    let folder = format!("{}/metadata", stored_metadata(&fixture).await["location"].as_str().unwrap());
    // Named as ours are, so that their age does not protect them.
    let [table_wide, by_partition, unnamed] = [(); 3].map(|()| {
        let location = format!("{folder}/{}.parquet", uuid::Uuid::now_v7());
        std::fs::write(&location["file://".len()..], "statistics").unwrap();
        location
    });
    edit_metadata(&fixture, |metadata| {
        let entry = |path: &str| {
            json!([{"snapshot-id": table.snapshot_id(), "statistics-path": path, "file-size-in-bytes": 10,
                    "file-footer-size-in-bytes": 1, "blob-metadata": []}])
        };
        (metadata["statistics"], metadata["partition-statistics"]) =
            (entry(&table_wide), entry(&by_partition));
    })
    .await;
    let exists = |location: &String| std::path::Path::new(&location["file://".len()..]).exists();
    vacuum(&fixture.load().await).await.unwrap();
    assert_eq!([&table_wide, &by_partition, &unnamed].map(exists), [true, true, false]);

    vacuum(&append(&table, 3..4).await).await.unwrap();
    assert_eq!([&table_wide, &by_partition].map(exists), [false, false]);
    assert_eq!(stored_metadata(&fixture).await["partition-statistics"], json!([]));
}

#[tokio::test]
async fn old_metadata_files_of_another_engines_table_stay_unless_it_says_otherwise() {
    for (is_ours, enabled, stay) in [(true, None, false), (false, None, true), (false, Some("TRUE"), false)] {
        let fixture = Fixture::on_disk();
        let mut table = set(&fixture.create().await, "write.metadata.previous-versions-max", "1").await;
        if !is_ours {
            disown(&fixture).await;
        }
        if let Some(enabled) = enabled {
            table = set(&table, "write.metadata.delete-after-commit.enabled", enabled).await;
        }
        for id in 0..6 {
            append(&table, id..id + 1).await;
        }
        assert_eq!(fixture.files_with(".metadata.json").await.len() > 6, stay);
    }
}

#[tokio::test]
async fn a_table_can_be_changed_after_a_writer_whose_clock_is_ahead() {
    let fixture = Fixture::on_disk();
    let table = append(&fixture.create().await, 0..3).await;
    edit_metadata(&fixture, |metadata| {
        let ahead = json!(metadata["last-updated-ms"].as_i64().unwrap() + 3_600_000);
        for time in ["/last-updated-ms", "/snapshots/0/timestamp-ms", "/snapshot-log/0/timestamp-ms"] {
            *metadata.pointer_mut(time).unwrap() = ahead.clone();
        }
    })
    .await;
    let table = append(&table.alter(adding_a_column()).await.unwrap(), 3..5).await;
    vacuum(&table).await.unwrap();
    assert_eq!(ids(&fixture.load().await).await, range(0..5));
    assert!(fixture.open().await.drop_table(&name()).await.unwrap());
}

#[tokio::test]
async fn a_column_of_a_type_that_we_cannot_write_is_read_and_kept() {
    let types = [json!("geometry"), json!("geography(srid:4326, spherical)"), json!("unknown")];
    let nested = json!({"type": "list", "element-id": 3, "element-required": false, "element": "geometry"});
    for data_type in types.into_iter().chain([nested]) {
        let fixture = Fixture::on_disk();
        append(&fixture.create().await, 0..3).await;
        edit_metadata(&fixture, |metadata| {
            (metadata["format-version"], metadata["next-row-id"], metadata["last-column-id"]) =
                (json!(3), json!(0), json!(3));
            let column = json!({"id": 2, "name": "place", "required": false, "type": data_type});
            metadata["schemas"][0]["fields"].as_array_mut().unwrap().push(column);
        })
        .await;
        let table = set(&fixture.load().await, "comment", "kept").await;
        assert_eq!(contents(&table).await.column(1).null_count(), 3);
        assert_fails(table.writer().write(&batch(&table, 3..4)), "which this release can only read");
        assert_fails(table.alter(adding_a_column()).await, "has the column place");
        assert_fails(
            table.commit(&Commit { remove: Remove::All, ..Commit::default() }).await,
            "can only read",
        );
        assert_eq!(stored_metadata(&fixture).await["schemas"][0]["fields"][1]["type"], data_type);
    }
}

#[tokio::test]
async fn a_later_format_of_iceberg_is_not_called_damage() {
    let fixture = Fixture::on_disk();
    let table = fixture.create().await;
    edit_metadata(&fixture, |metadata| metadata["format-version"] = Value::from(4)).await;
    assert_fails(table.reload().await, "has format version 4");
}
