//! A table's columns in their three forms: Iceberg's, the Arrow schema that callers see, and the one in files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use iceberg::arrow::{arrow_schema_to_schema, schema_to_arrow_schema};
use iceberg::spec::{NestedFieldRef, SchemaRef as IcebergSchemaRef};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::{Error, Result};

pub(crate) struct Columns {
    pub(crate) iceberg: IcebergSchemaRef,
    /// Without metadata, and with Arrow's name for list items, so that its types equal those that callers build.
    pub(crate) plain: SchemaRef,
    /// The same types, with a field id on every field.
    pub(crate) stored: SchemaRef,
}

impl Columns {
    pub(crate) fn new(iceberg: IcebergSchemaRef) -> Result<Self> {
        let stored = with_views(&schema_to_arrow_schema(&iceberg)?);
        let plain = map_schema(&stored, &mut |field| {
            let data_type = match field.data_type() {
                DataType::List(item) => DataType::new_list(item.data_type().clone(), item.is_nullable()),
                other => other.clone(),
            };
            Field::new(field.name(), data_type, field.is_nullable())
        });
        Ok(Self { iceberg, plain: Arc::new(plain), stored: Arc::new(stored) })
    }
}

/// The schema with strings as `Utf8View` and bytes as `Binary`, at every depth.
pub(crate) fn with_views(schema: &Schema) -> Schema {
    map_schema(schema, &mut |field| match field.data_type() {
        DataType::Utf8 => field.with_data_type(DataType::Utf8View),
        DataType::LargeBinary => field.with_data_type(DataType::Binary),
        _ => field,
    })
}

/// Iceberg's form of new columns, numbered after `last_id`.
pub(crate) fn number(columns: &Schema, mut last_id: i32) -> Result<Vec<NestedFieldRef>> {
    let numbered = map_schema(columns, &mut |field| {
        last_id += 1;
        field.with_metadata(HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), last_id.to_string())]))
    });
    let convert = |field: &FieldRef| {
        let refused = |error: iceberg::Error| {
            Error::Invalid(format!(
                "column {} cannot be stored in a table: {}",
                field.name(),
                error.message()
            ))
        };
        let schema = arrow_schema_to_schema(&Schema::new([Arc::clone(field)])).map_err(refused)?;
        schema.check_format_compatibility(iceberg::spec::FormatVersion::V2).map_err(refused)?;
        Ok(schema.as_struct().fields().to_vec())
    };
    Ok(numbered.fields().iter().map(convert).collect::<Result<Vec<_>>>()?.concat())
}

/// A schema of these columns.
pub(crate) fn schema_of(fields: Vec<NestedFieldRef>) -> Result<iceberg::spec::SchemaBuilder> {
    if fields.is_empty() {
        return Err(Error::Invalid("a table needs at least one column".to_owned()));
    }
    let mut names = std::collections::HashSet::new();
    if let Some(repeated) = fields.iter().find(|field| !names.insert(&field.name)) {
        return Err(Error::Invalid(format!("column {} is named twice", repeated.name)));
    }
    Ok(iceberg::spec::Schema::builder().with_fields(fields))
}

pub(crate) fn field_id(field: &Field) -> Option<i32> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

fn map_schema(schema: &Schema, change: &mut impl FnMut(Field) -> Field) -> Schema {
    Schema::new(schema.fields().iter().map(|field| map_field(field, change)).collect::<Vec<_>>())
}

/// Changes a field's descendants, and then the field.
fn map_field(field: &Field, change: &mut impl FnMut(Field) -> Field) -> FieldRef {
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| map_field(field, change)).collect())
        }
        DataType::List(item) | DataType::LargeList(item) => DataType::List(map_field(item, change)),
        DataType::Map(entries, sorted) => DataType::Map(map_field(entries, change), *sorted),
        other => other.clone(),
    };
    Arc::new(change(field.clone().with_data_type(data_type)))
}
