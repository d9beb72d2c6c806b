//! Checks that a batch fits a table's columns, before any of it is encoded.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Field};

use crate::{Error, ROW_ID_TYPE, Result, Table};

/// Takes the row ids off the end of a batch.
pub(super) fn split_ids(table: &Table, batch: &RecordBatch) -> Result<(RecordBatch, ArrayRef)> {
    match batch.columns().split_last() {
        Some((ids, others)) if *ids.data_type() == ROW_ID_TYPE && ids.null_count() == 0 => {
            Ok((batch.project(&(0..others.len()).collect::<Vec<_>>())?, Arc::clone(ids)))
        }
        _ => Err(Error::Invalid(format!("the rows to rewrite in table {} lack their ids", table.name()))),
    }
}

/// The batch's columns, each in its column's type or as a `Dictionary(UInt32, Utf8View)`.
pub(super) fn columns(table: &Table, batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    let fields = table.columns().plain.fields();
    if table.columns().iceberg.field_id_to_fields().values().any(|field| field.field_type.is_variant()) {
        return Err(
            table.unsupported("has a column of Iceberg's type variant, which this release cannot write")
        );
    }
    if batch.num_columns() != fields.len() {
        return Err(Error::Invalid(format!(
            "table {} has {} columns, but the rows to write have {}",
            table.name(),
            fields.len(),
            batch.num_columns()
        )));
    }
    fields.iter().zip(batch.columns()).map(|(field, array)| column(table, field, array)).collect()
}

fn column(table: &Table, field: &Field, array: &ArrayRef) -> Result<ArrayRef> {
    let refuse =
        |why: String| Error::Invalid(format!("column {} of table {} {why}", field.name(), table.name()));
    let (given, wanted) = (array.data_type(), field.data_type());
    if !holds_same_values(given, wanted) {
        return Err(refuse(format!("has type {wanted}, but the rows to write have {given}")));
    }
    if !field.is_nullable() && array.logical_null_count() > 0 {
        return Err(refuse("is NOT NULL, but a row to write has NULL there".to_owned()));
    }
    if let (Some(decimals), DataType::Decimal128(precision, _)) =
        (array.as_primitive_opt::<Decimal128Type>(), wanted)
    {
        decimals
            .validate_decimal_precision(*precision)
            .map_err(|error| refuse(format!("cannot take a value: {error}")))?;
    }
    let is_text_dictionary = matches!(given, DataType::Dictionary(key, value) if **key == DataType::UInt32 && **value == DataType::Utf8View);
    if is_text_dictionary || given.equals_datatype(wanted) {
        return Ok(Arc::clone(array));
    }
    cast_with_options(array, wanted, &CastOptions { safe: false, ..CastOptions::default() })
        .map_err(|error| refuse(format!("cannot take the rows to write: {error}")))
}

/// Whether the types differ at most in how Arrow lays the values out.
fn holds_same_values(given: &DataType, wanted: &DataType) -> bool {
    use DataType::{
        Binary, BinaryView, Dictionary, LargeBinary, LargeList, LargeUtf8, List, Map, Struct, Timestamp,
        Utf8, Utf8View,
    };
    match (given, wanted) {
        (Utf8 | LargeUtf8, Utf8View) | (LargeBinary | BinaryView, Binary) => true,
        (Dictionary(_, values), _) => holds_same_values(values, wanted),
        (Timestamp(given, Some(_)), Timestamp(wanted, Some(_))) => given == wanted,
        (List(given) | LargeList(given), List(wanted)) | (Map(given, _), Map(wanted, _)) => {
            holds_same_values(given.data_type(), wanted.data_type())
        }
        (Struct(given), Struct(wanted)) => {
            given.len() == wanted.len()
                && given
                    .iter()
                    .zip(wanted)
                    .all(|(given, wanted)| holds_same_values(given.data_type(), wanted.data_type()))
        }
        _ => given == wanted,
    }
}
