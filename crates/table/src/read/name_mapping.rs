//! Gives field ids to the columns of a file that another engine imported without any.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema};
use iceberg::spec::{MappedField, NameMapping};

use crate::metadata::columns::{field_id, with_field_id};
use crate::{Error, Result, Table};

const PROPERTY: &str = "schema.name-mapping.default";
/// For a column that the mapping leaves out, so that its name does not count either.
const NO_FIELD: i32 = -1;

/// The schema of a file, with the ids that the table maps its names to if it has none of its own.
pub(super) fn apply(table: &Table, schema: Schema) -> Result<Schema> {
    let has_ids = schema.fields().iter().any(|field| field_id(field).is_some());
    let Some(json) = table.properties().get(PROPERTY).filter(|_| !has_ids) else { return Ok(schema) };
    let damaged = |error| Error::damaged(format!("property {PROPERTY} of table {}", table.name()), error);
    let mapping: NameMapping = json.parse().map_err(damaged)?;
    let mapping: Vec<_> = mapping.fields().iter().cloned().map(Arc::new).collect();
    Ok(Schema::new(members(schema.fields(), &mapping)))
}

fn members(fields: &Fields, mapping: &[Arc<MappedField>]) -> Fields {
    fields.iter().map(|field| mapped(field, field.name(), mapping)).collect()
}

/// A mapping has names of its own for the parts of lists and maps.
fn mapped(field: &Field, name: &str, mapping: &[Arc<MappedField>]) -> FieldRef {
    let entry = mapping.iter().find(|entry| entry.names().iter().any(|known| known == name));
    let inner = entry.map(|entry| entry.fields()).unwrap_or_default();
    let data_type = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(members(fields, inner)),
        DataType::List(item) => DataType::List(mapped(item, "element", inner)),
        DataType::Map(entries, is_sorted) if let DataType::Struct(pair) = entries.data_type() => {
            let pair = pair.iter().zip(["key", "value"]).map(|(part, name)| mapped(part, name, inner));
            let entries = entries.as_ref().clone().with_data_type(DataType::Struct(pair.collect()));
            DataType::Map(Arc::new(entries), *is_sorted)
        }
        other => other.clone(),
    };
    let id = entry.and_then(|entry| entry.field_id()).unwrap_or(NO_FIELD);
    Arc::new(with_field_id(field.clone().with_data_type(data_type), id))
}
