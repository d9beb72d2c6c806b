//! The properties of Iceberg that say how a table's files are to be written.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Decimal128Array, FixedSizeBinaryArray, Int64Array, RecordBatch, StringViewArray,
};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion_pipes_table::{Commit, IfExists, Table, TableSpec, UpkeepSettings};
use iceberg::spec::{DataFile, Datum, Manifest};
use parquet::basic::{Compression, LogicalType, Type};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use serde_json::json;

use crate::fixture::*;
use crate::other_engines::edit_metadata;
use crate::upkeep::{set, vacuum};

async fn create(fixture: &Fixture, columns: &[(&str, DataType)], properties: &[(&str, &str)]) -> Table {
    let fields: Vec<_> =
        columns.iter().map(|(name, data_type)| Field::new(*name, data_type.clone(), true)).collect();
    let properties = properties.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned())).collect();
    let spec = TableSpec { properties, ..TableSpec::new(Schema::new(fields)) };
    fixture.open().await.create_table(&name(), spec, IfExists::Fail).await.unwrap()
}

/// Commits the columns, and checks that they are read back.
async fn land_columns(table: &Table, columns: Vec<ArrayRef>) {
    let batch = RecordBatch::try_new(table.schema(), columns).unwrap();
    let table = land(table, Commit { files: write_files(table, &batch), ..Commit::default() }).await;
    assert_eq!(contents(&table).await, batch);
}

async fn footer(fixture: &Fixture) -> ParquetMetaData {
    let file = fixture.read(&fixture.files_with(".parquet").await[0]).await;
    ParquetMetaDataReader::new().parse_and_finish(&file).unwrap()
}

async fn entry(fixture: &Fixture) -> DataFile {
    let manifest =
        Manifest::parse_avro(&fixture.read(&fixture.files_with("-m0.avro").await[0]).await).unwrap();
    manifest.entries()[0].data_file().clone()
}

#[tokio::test]
async fn what_we_cannot_write_as_its_owner_expects_is_refused() {
    for (key, value) in [
        ("encryption.key-id", "key"),
        ("write.location-provider.impl", "com.example.Places"),
        ("write.parquet.compression-codec", "lzo"),
        ("write.metadata.metrics.default", "truncate(0)"),
    ] {
        let fixture = Fixture::in_store();
        let table = set(&fixture.create().await, key, value).await;
        assert_fails(table.writer().write(&batch(&table, 0..3)), key);
        assert_eq!(fixture.files_with(".parquet").await, [""; 0]);
    }
}

#[tokio::test]
async fn a_file_begun_before_a_table_was_encrypted_does_not_land() {
    let table = Fixture::in_store().create().await;
    let commit = insert(&table, 0..3);
    set(&table, "encryption.key-id", "key").await;
    assert_fails(table.commit(&commit).await, "can neither encrypt nor decrypt");
}

#[tokio::test]
async fn every_column_takes_the_tables_codec() {
    let columns =
        [("id", DataType::Int64), ("text", DataType::Utf8View), ("wide", DataType::Decimal128(38, 0))];
    for (codec, level, expected) in [
        ("uncompressed", "1", "UNCOMPRESSED"),
        ("SNAPPY", "1", "SNAPPY"),
        ("gzip", "9", "GZIP"),
        ("lz4", "1", "LZ4_RAW"),
        ("brotli", "4", "BROTLI"),
        ("zstd", "12", "ZSTD"),
    ] {
        let fixture = Fixture::in_store();
        let properties =
            [("write.parquet.compression-codec", codec), ("write.parquet.compression-level", level)];
        let table = create(&fixture, &columns, &properties).await;
        let text = StringViewArray::from_iter_values((0..5000).map(|id| format!("row {}", id % 7)));
        let wide = Decimal128Array::from_iter_values(0..5000).with_data_type(columns[2].1.clone());
        land_columns(
            &table,
            vec![Arc::new(Int64Array::from_iter_values(0..5000)), Arc::new(text), Arc::new(wide)],
        )
        .await;
        let codecs: Vec<Compression> = footer(&fixture)
            .await
            .row_group(0)
            .columns()
            .iter()
            .map(parquet::file::metadata::ColumnChunkMetaData::compression)
            .collect();
        assert!(codecs.iter().all(|found| found.to_string().starts_with(expected)), "{codecs:?}");
    }
}

#[tokio::test]
async fn a_manifest_tells_only_as_much_of_a_column_as_the_table_allows() {
    let fixture = Fixture::in_store();
    let properties = [
        ("write.metadata.metrics.default", "truncate(2)"),
        ("write.metadata.metrics.column.b", "none"),
        ("write.metadata.metrics.column.c", "counts"),
        ("write.metadata.metrics.column.d", "Full"),
    ];
    let table =
        create(&fixture, &["a", "b", "c", "d"].map(|name| (name, DataType::Utf8View)), &properties).await;
    land_columns(
        &table,
        std::iter::repeat_n(Arc::new(StringViewArray::from(vec!["äbc", "ä\u{10FFFF}z"])) as _, 4).collect(),
    )
    .await;

    let entry = entry(&fixture).await;
    assert_eq!([1, 2, 3, 4].map(|id| entry.value_counts().contains_key(&id)), [true, false, true, true]);
    assert_eq!(*entry.lower_bounds(), [(1, Datum::string("äb")), (4, Datum::string("äbc"))].into());
    assert_eq!(*entry.upper_bounds(), [(1, Datum::string("å")), (4, Datum::string("ä\u{10FFFF}z"))].into());
}

#[tokio::test]
async fn files_go_to_the_folders_that_the_table_names_and_a_sweep_there_spares_other_tables() {
    let fixture = Fixture::on_disk();
    let (data, metadata) = (fixture.location("shared-data/"), fixture.location("shared-metadata"));
    let properties = [("write.data.path", data.as_str()), ("write.metadata.path", &metadata)];
    let table = append(&create(&fixture, &[("id", DataType::Int64)], &properties).await, 0..3).await;
    assert_eq!(fixture.files_with("lake/tables").await, [""; 0]);
    assert_eq!(fixture.files_with("shared-metadata/").await.len(), 4);

    let _never_committed = file(&table, 3..4);
    let others = format!("{}.parquet", uuid::Uuid::now_v7());
    std::fs::write(format!("{data}{others}"), "another table's").unwrap();
    assert_eq!(vacuum(&table).await.unwrap().files_deleted, 1);
    assert_eq!(fixture.files_with(&others).await.len(), 1);
    assert_eq!(ids(&fixture.load().await).await, range(0..3));
}

#[tokio::test]
async fn a_file_ends_at_the_target_size() {
    let fixture = Fixture::in_store();
    let table = set(&fixture.create_parquet().await, UpkeepSettings::TARGET_FILE_SIZE, "200000").await;
    let mut writer = table.writer();
    for start in (0..1_000_000).step_by(10_000) {
        writer.write(&batch(&table, start..start + 10_000)).unwrap();
    }
    let files = writer.finish().unwrap();
    assert!(files.len() > 3 && files.iter().all(|file| file.size() < 300_000), "{files:?}");
    land(&table, Commit { files, ..Commit::default() }).await;
    assert!(fixture.glob().await == range(0..1_000_000));
}

#[tokio::test]
async fn a_uuid_and_a_number_of_one_digit_are_stored_as_iceberg_says() {
    let fixture = Fixture::on_disk();
    create(&fixture, &[("id", DataType::FixedSizeBinary(16)), ("digit", DataType::Decimal128(1, 0))], &[])
        .await;
    edit_metadata(&fixture, |metadata| metadata["schemas"][0]["fields"][0]["type"] = json!("uuid")).await;
    let ids = FixedSizeBinaryArray::try_from_iter([[7; 16], [200; 16]].into_iter()).unwrap();
    let digits = Decimal128Array::from(vec![-9, 4]).with_data_type(DataType::Decimal128(1, 0));
    land_columns(&fixture.load().await, vec![Arc::new(ids), Arc::new(digits)]).await;

    let footer = footer(&fixture).await;
    let columns = footer.file_metadata().schema_descr().columns();
    assert_eq!(
        (columns[0].logical_type_ref(), columns[1].physical_type()),
        (Some(&LogicalType::Uuid), Type::INT32)
    );
    let entry = entry(&fixture).await;
    assert_eq!([&entry.lower_bounds()[&2], &entry.upper_bounds()[&2]].map(ToString::to_string), ["-9", "4"]);
}
