//! How each SQL type is stored, and the conversions each way.
//!
//! Most types are stored as they are. JSON loses the struct that marks it and becomes a string, and the offset
//! of a `TIMESTAMP_TZ` widens, as Iceberg has no 16-bit integer.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, Float64Type};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::Expr;
use datafusion_pipes_sql::kernel::{Kernel, text_array};
use datafusion_pipes_sql::statement::Column;
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_sql::{render, variant};

use super::foreign::{self, UUID_TYPE};

pub(super) fn stored_field(column: &Column) -> Field {
    Field::new(&column.name, stored_type(&column.sql_type), column.nullable)
}

fn stored_type(sql_type: &SqlType) -> DataType {
    if sql_type.is_json() { DataType::Utf8View } else { widened(&sql_type.arrow_type()) }
}

fn widened(data_type: &DataType) -> DataType {
    let widen = |field: &Field| field.clone().with_data_type(widened(field.data_type()));
    match data_type {
        DataType::Int16 => DataType::Int32,
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| widen(field)).collect()),
        DataType::List(element) => DataType::List(Arc::new(widen(element))),
        other => other.clone(),
    }
}

/// Whether a column of type `stored` is what a column declared as `sql_type` becomes.
pub(super) fn is_stored_as(sql_type: &SqlType, stored: &DataType) -> bool {
    alike(&stored_type(sql_type), stored)
}

/// Equality but for field ids, the names of nested fields and the layout of strings.
fn alike(left: &DataType, right: &DataType) -> bool {
    match (left, right) {
        (DataType::Struct(left), DataType::Struct(right)) => {
            left.len() == right.len()
                && left.iter().zip(right).all(|(a, b)| alike(a.data_type(), b.data_type()))
        }
        (DataType::List(left), DataType::List(right)) => alike(left.data_type(), right.data_type()),
        _ => left == right || left.is_string() && right.is_string(),
    }
}

/// The type of a column that another engine made. Its structs, lists and maps are read as JSON.
pub(super) fn nearest_type(stored: &DataType) -> SqlType {
    SqlType::of(stored).filter(|_| !stored.is_nested()).unwrap_or(SqlType::Variant)
}

pub(super) fn to_stored(array: ArrayRef, column: &Column, stored: &DataType) -> Result<ArrayRef> {
    match &column.sql_type {
        SqlType::Varchar(_) if *stored == UUID_TYPE => foreign::uuids_from_text(&array, &column.name),
        SqlType::Varchar(_) => Ok(array),
        json if json.is_json() && stored.is_string() => Ok(Arc::new(variant::json_text(&array)?)),
        json if json.is_json() => foreign::nested_from_json(&array, &column.name, stored),
        SqlType::Float if *stored == DataType::Float32 => {
            let overflows = |value: &f64| value.is_finite() && (*value as f32).is_infinite();
            match array.as_primitive::<Float64Type>().iter().flatten().find(overflows) {
                Some(value) => {
                    exec_err!("{value:e} does not fit column {}, which holds 32-bit floats", column.name)
                }
                None => convert(array, stored),
            }
        }
        SqlType::Binary if let DataType::FixedSizeBinary(length) = stored => convert(array, stored)
            .or_else(|_| exec_err!("column {} holds only values of exactly {length} bytes", column.name)),
        _ => convert(array, stored),
    }
}

/// `value`, failing where it does not fit a column that another engine made narrower than its SQL type.
pub fn storable(value: Expr, column: &Column, stored: &DataType) -> Expr {
    if is_stored_as(&column.sql_type, stored) {
        return value;
    }
    let kernel = Kernel::new("storable", &column.sql_type, [value]).with(&column.name);
    let (column, stored) = (column.clone(), stored.clone());
    kernel.batch(move |batch| {
        let values = &batch.args[0];
        // JSON's `null` is NULL in a nested type.
        if to_stored(Arc::clone(values), &column, &stored)?.null_count() > values.null_count()
            && !column.nullable
        {
            return exec_err!("column {} is NOT NULL, but got null", column.name);
        }
        Ok(Arc::clone(values))
    })
}

pub(super) fn from_stored(array: ArrayRef, sql_type: &SqlType) -> Result<ArrayRef> {
    if *array.data_type() == UUID_TYPE && matches!(sql_type, SqlType::Varchar(_)) {
        return Ok(foreign::uuids_to_text(&array));
    }
    if !sql_type.is_json() {
        return convert(array, &sql_type.arrow_type());
    }
    let json = if array.data_type().is_string() { text_array(&array)? } else { render::to_json(&array)? };
    Ok(variant::wrap(json, sql_type))
}

/// A cast in which a value that does not fit is an error, not NULL.
pub(crate) fn convert(array: ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array);
    }
    Ok(cast_with_options(&array, to, &CastOptions { safe: false, ..CastOptions::default() })?)
}
