//! Rows that another engine has deleted without rewriting their files.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{Field, Schema};
use datafusion_pipes_table::{Commit, Error, Remove, Scan, StoredFile, Table};
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, FormatVersion, ManifestList, ManifestListWriter,
    ManifestWriterBuilder, Operation, Snapshot, Struct, Summary, TableMetadata,
};
use parquet::arrow::{ArrowWriter, PARQUET_FIELD_ID_META_KEY};
use roaring::RoaringTreemap;
use uuid::Uuid;

use crate::fixture::*;
use crate::other_engines::edit_metadata;
use crate::partitions::in_ranges;
use crate::upkeep::{set, vacuum};

fn describe(
    fixture: &Fixture,
    content: DataContentType,
    format: DataFileFormat,
    bytes: &[u8],
) -> DataFileBuilder {
    let path = fixture.location(&Uuid::new_v4().to_string());
    std::fs::write(&path, bytes).unwrap();
    let mut file = DataFileBuilder::default();
    file.content(content).file_format(format).file_path(path).file_size_in_bytes(bytes.len() as u64);
    file.record_count(1);
    file
}

fn parquet(columns: &[(&str, i32, ArrayRef)]) -> Vec<u8> {
    let field = |(name, id, array): &(&str, i32, ArrayRef)| {
        let metadata = [(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())];
        Field::new(*name, array.data_type().clone(), false).with_metadata(metadata.into())
    };
    let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
    let batch = RecordBatch::try_new(schema.clone(), columns.iter().map(|column| column.2.clone()).collect());
    let mut writer = ArrowWriter::try_new(Vec::new(), schema, None).unwrap();
    writer.write(&batch.unwrap()).unwrap();
    writer.into_inner().unwrap()
}

fn positions(fixture: &Fixture, file: &StoredFile, positions: &[i64]) -> DataFileBuilder {
    let paths = Arc::new(StringArray::from(vec![file.path(); positions.len()]));
    let positions = Arc::new(Int64Array::from(positions.to_vec()));
    let bytes = parquet(&[("file_path", 2_147_483_546, paths), ("pos", 2_147_483_545, positions)]);
    describe(fixture, DataContentType::PositionDeletes, DataFileFormat::Parquet, &bytes)
}

fn keys(fixture: &Fixture, ids: &[i64]) -> DataFileBuilder {
    let bytes = parquet(&[("earlier_name", 1, Arc::new(Int64Array::from(ids.to_vec())))]);
    let mut file = describe(fixture, DataContentType::EqualityDeletes, DataFileFormat::Parquet, &bytes);
    file.equality_ids(Some(vec![1]));
    file
}

fn vector(fixture: &Fixture, file: &StoredFile, positions: &[u64]) -> DataFileBuilder {
    let mut body = vec![0xD1, 0xD3, 0x39, 0x64];
    positions.iter().collect::<RoaringTreemap>().serialize_into(&mut body).unwrap();
    let (length, checksum) = ((body.len() as u32).to_be_bytes(), crc32fast::hash(&body).to_be_bytes());
    let bytes = [b"PFA1", &length[..], &body, &checksum].concat();
    let mut vector = describe(fixture, DataContentType::PositionDeletes, DataFileFormat::Puffin, &bytes);
    vector.referenced_data_file(Some(file.path().to_owned()));
    vector.content_offset(Some(4)).content_size_in_bytes(Some(bytes.len() as i64 - 4));
    vector
}

/// Commits a delete file with the iceberg crate's own writers.
async fn commit_delete(fixture: &Fixture, file: DataFileBuilder) -> Table {
    let mut stored = None;
    edit_metadata(fixture, |json| {
        stored = Some(serde_json::from_value::<TableMetadata>(json.clone()).unwrap());
    })
    .await;
    let (metadata, io) = (stored.unwrap(), FileIO::new_with_fs());
    let (number, parent) = (metadata.next_sequence_number(), metadata.current_snapshot().unwrap());
    let output = |name: &str| io.new_output(fixture.location(&format!("{name}-{number}.avro"))).unwrap();

    let (schema, spec) =
        (metadata.current_schema().clone(), metadata.default_partition_spec().as_ref().clone());
    let mut manifest =
        ManifestWriterBuilder::new(output("deletes"), Some(number), schema, spec).build_v2_deletes();
    manifest.add_file(file.build().unwrap(), number).unwrap();
    let earlier = io.new_input(parent.manifest_list()).unwrap().read().await.unwrap();
    let mut manifests =
        ManifestList::parse_with_version(&earlier, FormatVersion::V2).unwrap().entries().to_vec();
    manifests.push(manifest.write_manifest_file().await.unwrap());
    let list = output("list").writer().await.unwrap();
    let mut list = ManifestListWriter::v2(list, number, Some(parent.snapshot_id()), number);
    list.add_manifests(manifests.into_iter()).unwrap();
    list.close().await.unwrap();

    let snapshot = Snapshot::builder()
        .with_snapshot_id(number)
        .with_parent_snapshot_id(Some(parent.snapshot_id()))
        .with_sequence_number(number)
        .with_timestamp_ms(metadata.last_updated_ms())
        .with_manifest_list(output("list").location())
        .with_summary(Summary { operation: Operation::Delete, additional_properties: [].into() });
    let next = metadata.into_builder(None).set_branch_snapshot(snapshot.build(), "main").unwrap();
    edit_metadata(fixture, |json| *json = serde_json::to_value(next.build().unwrap().metadata).unwrap())
        .await;
    fixture.load().await
}

async fn compaction(table: &Table, files: &[StoredFile]) -> Commit {
    let mut writer = table.rewriter();
    for split in table.read(files, &Scan { row_id: true, ..Scan::all(table) }).await.unwrap() {
        read(&[split]).await.iter().for_each(|batch| writer.write(batch).unwrap());
    }
    let remove = Remove::Compacted(files.iter().map(|file| file.path().to_owned()).collect());
    Commit { rewritten: writer.finish().unwrap(), remove, ..Commit::default() }
}

#[tokio::test(flavor = "multi_thread")]
async fn positions_vectors_and_keys_hide_rows_from_every_scan() {
    let fixture = Fixture::on_disk();
    let table = fixture.create().await;
    let mut writer = table.writer();
    for rows in [0..9_000, 9_000..9_010] {
        writer.write(&batch(&table, rows)).unwrap();
        writer.flush().unwrap();
    }
    let table = land(&table, Commit { files: writer.finish().unwrap(), ..Commit::default() }).await;
    let files = append(&table, 9_010..9_020).await.files().await.unwrap();
    commit_delete(&fixture, positions(&fixture, &files[0], &[0, 8_500, 9_003])).await;
    commit_delete(&fixture, vector(&fixture, &files[1], &[1, 9])).await;
    let table = commit_delete(&fixture, keys(&fixture, &[5, 9_012, 9_020])).await;
    // A key deletes only the rows that came before it.
    let table = append(&table, 9_020..9_021).await;

    let mut expected = range(0..9_021);
    expected.retain(|id| ![0, 5, 8_500, 9_003, 9_011, 9_012, 9_019].contains(id));
    assert!(ids(&table).await == expected);
    let (splits, _) = table.select(&Scan { location: true, ..Scan::of(&[]) }).await.unwrap();
    assert!(first_column(&read(&splits).await) == expected);
    assert_eq!(table.row_count(), None);

    let table = land(&table, compaction(&table, &table.files().await.unwrap()).await).await;
    assert!(ids(&fixture.load().await).await == expected);
    assert_eq!(table.row_count(), Some(expected.len() as u64));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_deletes_only_within_its_partition() {
    let fixture = Fixture::on_disk();
    append(&in_ranges(&fixture, spec(), 2).await, 0..4).await;
    let mut delete = keys(&fixture, &[1, 3]);
    delete.partition(Struct::from_iter([Some(iceberg::spec::Literal::long(2))]));
    assert_eq!(ids(&commit_delete(&fixture, delete).await).await, [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rewrite_conflicts_with_a_delete_file_that_came_after_its_read() {
    for by_key in [false, true] {
        let fixture = Fixture::on_disk();
        let table = append(&fixture.create().await, 0..4).await;
        let files = table.files().await.unwrap();
        let stale = compaction(&table, &files).await;
        let delete = if by_key { keys(&fixture, &[2]) } else { positions(&fixture, &files[0], &[2]) };
        let deleted = commit_delete(&fixture, delete).await;
        assert!(matches!(deleted.commit(&stale).await, Err(Error::Conflict(..))));

        let fresh = compaction(&deleted, &deleted.files().await.unwrap()).await;
        assert_eq!(ids(&land(&deleted, fresh).await).await, [0, 1, 3]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_difference_has_a_file_with_new_deletes_on_both_sides() {
    let fixture = Fixture::on_disk();
    let before = append(&append(&fixture.create().await, 0..3).await, 3..5).await;
    let after = commit_delete(&fixture, vector(&fixture, &before.files().await.unwrap()[0], &[1])).await;
    let history = after.history(before.point().unwrap(), after.point().unwrap()).await.unwrap().unwrap();
    let difference = history.difference().await.unwrap().unwrap();
    for (files, expected) in [(difference.removed, vec![0, 1, 2]), (difference.added, vec![0, 2])] {
        assert_eq!(
            first_column(&read(&after.read(&files, &Scan::all(&after)).await.unwrap()).await),
            expected
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_vector_is_an_error() {
    let fixture = Fixture::on_disk();
    let files = append(&fixture.create().await, 0..3).await.files().await.unwrap();
    let mut delete = vector(&fixture, &files[0], &[1]);
    delete.content_offset(Some(3));
    let split = commit_delete(&fixture, delete).await.scan(&[0]).await.unwrap().remove(0);
    assert_fails(futures::TryStreamExt::try_next(&mut split.read()).await, "no valid deletion vector");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_change_log_keeps_delete_files_with_their_data_files() {
    for delete in [
        positions,
        |fixture: &_, file: &_, _: &_| vector(fixture, file, &[1]),
        |fixture: &_, _: &_, ids: &_| keys(fixture, ids),
    ] {
        let fixture = Fixture::on_disk();
        let before = append(&fixture.create().await, 0..3).await;
        set(&before, &format!("pipes.follower.stream.{}", Uuid::now_v7()), "somewhere").await;
        let deleted =
            commit_delete(&fixture, delete(&fixture, &before.files().await.unwrap()[0], &[1])).await;
        let emptied = land(&deleted, Commit { remove: Remove::All, ..Commit::default() }).await;
        vacuum(&append(&emptied, 7..8).await).await.unwrap();

        let table = fixture.load().await;
        for (version, expected) in [(&before, vec![0, 1, 2]), (&deleted, vec![0, 2]), (&emptied, vec![])] {
            let files = table.files_at(version.point().unwrap()).await.unwrap();
            assert_eq!(
                first_column(&read(&table.read(&files, &Scan::all(&table)).await.unwrap()).await),
                expected
            );
        }
    }
}
