//! The Parquet schema of a table's files. It is Arrow's, but for two types that Iceberg stores otherwise.

use std::sync::Arc;

use iceberg::spec::{PrimitiveType, Schema};
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{LogicalType, Type as Physical};
use parquet::errors::Result;
use parquet::schema::types::{Type, TypePtr};

use crate::metadata::columns::Columns;

pub(super) fn parquet_schema(columns: &Columns) -> Result<TypePtr> {
    as_iceberg(&ArrowSchemaConverter::new().convert(&columns.stored)?.root_schema_ptr(), &columns.iceberg)
}

fn as_iceberg(node: &TypePtr, schema: &Schema) -> Result<TypePtr> {
    let info = node.get_basic_info();
    if node.is_group() {
        let fields =
            node.get_fields().iter().map(|field| as_iceberg(field, schema)).collect::<Result<_>>()?;
        return Ok(Arc::new(Type::GroupType { basic_info: info.clone(), fields }));
    }
    let field = info.has_id().then(|| schema.field_by_id(info.id())).flatten();
    let leaf = |physical| Type::primitive_type_builder(info.name(), physical);
    let leaf = match field.and_then(|field| field.field_type.as_primitive_type()) {
        Some(PrimitiveType::Uuid) => {
            leaf(Physical::FIXED_LEN_BYTE_ARRAY).with_length(16).with_logical_type(Some(LogicalType::Uuid))
        }
        // The parquet crate gives one digit 64 bits, and two to nine 32.
        Some(PrimitiveType::Decimal { precision: 1, .. }) => leaf(Physical::INT32)
            .with_logical_type(info.logical_type_ref().cloned())
            .with_precision(1)
            .with_scale(node.get_scale()),
        _ => return Ok(Arc::clone(node)),
    };
    Ok(Arc::new(leaf.with_repetition(info.repetition()).with_id(Some(info.id())).build()?))
}
