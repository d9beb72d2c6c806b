//! Columns are known by field id.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringViewArray};
use arrow::datatypes::{DataType, Field, Schema, TimeUnit};
use datafusion_pipes_table::{Alteration, Commit, Error, IfExists, TableSpec};

use crate::fixture::*;

fn add(name: &str) -> Alteration {
    Alteration { add_columns: vec![Field::new(name, DataType::Utf8, true)], ..Alteration::default() }
}

fn drop_column(name: &str) -> Alteration {
    Alteration { drop_columns: vec![name.to_owned()], ..Alteration::default() }
}

fn row(id: Option<i64>, note: &str) -> RecordBatch {
    let note: ArrayRef = Arc::new(StringViewArray::from(vec![note]));
    RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![id])) as ArrayRef), ("note", note)])
        .unwrap()
}

#[tokio::test]
async fn files_of_an_older_schema_commit_and_read_under_the_current_one() {
    let fixture = Fixture::on_disk();
    let original = fixture.create().await;
    let noted = original.alter(add("note")).await.unwrap();
    let late = vec![file(&original, 0..1), write(&noted, &row(Some(1), "dropped"))];
    let readded = noted.alter(drop_column("note")).await.unwrap().alter(add("note")).await.unwrap();
    assert_ne!(readded.field_id(1), noted.field_id(1));
    assert_ne!(readded.schema_id(), noted.schema_id());

    land(&original, Commit { files: late, ..Commit::default() }).await;
    land(&readded, Commit { files: vec![write(&readded, &row(Some(2), "kept"))], ..Commit::default() }).await;
    let table = fixture.load().await;
    assert_eq!(ids(&table).await, range(0..3));
    let expected = StringViewArray::from(vec![None, None, Some("kept")]);
    assert_eq!(contents(&table).await.column(1).as_ref(), &expected);

    for projection in [&[][..], &[1], &[1, 0, 1]] {
        let batches = read(&table.scan(projection).await.unwrap()).await;
        assert_eq!(*batches[0].schema(), table.schema().project(projection).unwrap());
    }
    assert_fails(table.scan(&[2]).await, "no column number 2");
}

#[tokio::test]
async fn null_needs_a_nullable_column() {
    let table = Fixture::in_store().create().await.alter(add("note")).await.unwrap();
    assert_fails(table.writer().write(&row(None, "")), "column id of table public.t is NOT NULL");
    let table = append(&table, 0..1).await;
    let table = table
        .alter(Alteration { make_nullable: vec!["id".to_owned()], ..Alteration::default() })
        .await
        .unwrap();
    let table =
        land(&table, Commit { files: vec![write(&table, &row(None, ""))], ..Commit::default() }).await;
    assert_eq!(contents(&table).await.column(0).as_ref(), &Int64Array::from(vec![Some(0), None]));
}

#[tokio::test]
async fn properties_change_without_touching_the_schema() {
    let original = Fixture::in_store().create().await;
    let set_properties = [("a".to_owned(), "1".to_owned()), ("b".to_owned(), "2".to_owned())].into();
    original.alter(Alteration { set_properties, ..Alteration::default() }).await.unwrap();
    let table = original
        .alter(Alteration { remove_properties: vec!["a".to_owned()], ..Alteration::default() })
        .await
        .unwrap();
    assert_eq!(*table.properties(), [("b".to_owned(), "2".to_owned())].into());
    assert_eq!(table.schema_id(), original.schema_id());
}

#[tokio::test]
async fn impossible_changes_are_explained() {
    let fixture = Fixture::in_store();
    let table = fixture.create().await;
    assert!(matches!(table.alter(add("id")).await, Err(Error::ColumnExists(..))));
    assert_fails(table.alter(drop_column("nope")).await, "no column named nope");
    assert_fails(table.alter(drop_column("id")).await, "at least one column");
    let add_columns = vec![Field::new("n", DataType::Int64, false)];
    assert_fails(table.alter(Alteration { add_columns, ..Alteration::default() }).await, "as NOT NULL");

    let warehouse = fixture.open().await;
    let create = async |types: &[DataType]| {
        let fields: Vec<_> = types.iter().map(|data_type| Field::new("c", data_type.clone(), true)).collect();
        warehouse.create_table(&name(), TableSpec::new(Schema::new(fields)), IfExists::Replace).await
    };
    assert_fails(create(&[DataType::Int64, DataType::Int64]).await, "column c is named twice");
    assert_fails(
        create(&[DataType::Timestamp(TimeUnit::Nanosecond, None)]).await,
        "column c cannot be stored",
    );
    assert_fails(create(&[DataType::UInt64]).await, "column c cannot be stored");
    create(&[DataType::Int64]).await.unwrap();
    assert!(matches!(table.alter(add("note")).await, Err(Error::Replaced(_))));
}
