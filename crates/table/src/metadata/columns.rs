//! A table's columns in their three forms: Iceberg's, the Arrow schema that callers see, and the one in files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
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

    /// The field with this id, unless it lies in a list or a map.
    pub(crate) fn leaf(&self, id: i32) -> Option<Leaf> {
        Leaf::find(self.stored.fields(), id)
    }

    /// The index of the top-level column with this id.
    pub(crate) fn index_of(&self, id: i32) -> Option<usize> {
        self.stored.fields().iter().position(|field| field_id(field) == Some(id))
    }
}

/// A column, or a field that structs lead to.
#[derive(Clone, Debug)]
pub(crate) struct Leaf {
    /// Its place among its siblings.
    index: usize,
    /// With its id.
    pub(crate) field: FieldRef,
    /// The next step on the way.
    inner: Option<Box<Self>>,
}

impl Leaf {
    fn find(fields: &Fields, id: i32) -> Option<Self> {
        fields.iter().enumerate().find_map(|(index, field)| {
            let inner = match field.data_type() {
                _ if field_id(field) == Some(id) => None,
                DataType::Struct(members) => Some(Box::new(Self::find(members, id)?)),
                _ => return None,
            };
            Some(Self { index, field: Arc::clone(field), inner })
        })
    }

    /// The column, and the fields within it down to this one.
    pub(crate) fn fields(&self) -> impl Iterator<Item = &FieldRef> {
        std::iter::successors(Some(self), |step| step.inner.as_deref()).map(|step| &step.field)
    }

    pub(crate) fn innermost(&self) -> &FieldRef {
        self.fields().last().unwrap_or(&self.field)
    }

    /// Its values among a table's `columns`.
    pub(crate) fn of(&self, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let column = &columns[self.index];
        match &self.inner {
            Some(inner) => within(column, inner.of(column.as_struct().columns())?),
            None => Ok(Arc::clone(column)),
        }
    }
}

/// A member of a struct, with NULL where the struct is NULL.
pub(crate) fn within(parent: &dyn Array, member: ArrayRef) -> Result<ArrayRef> {
    Ok(if parent.null_count() == 0 { member } else { nullif(&member, &is_null(parent)?)? })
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
        with_field_id(field, last_id)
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

pub(crate) fn with_field_id(field: Field, id: i32) -> Field {
    field.with_metadata(HashMap::from([(PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())]))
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
