//! The types that only other engines create: UUIDs, which SQL sees as text, and nested ones, which it sees as JSON.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, FixedSizeBinaryArray, StringViewArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::ReaderBuilder;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion_pipes_sql::kernel::{quoted, text_array};
use datafusion_pipes_sql::variant;
use uuid::Uuid;

pub(super) const UUID_TYPE: DataType = DataType::FixedSizeBinary(16);

pub(super) fn uuids_from_text(text: &ArrayRef, column: &str) -> Result<ArrayRef> {
    let parse = |text: &str| {
        let refusal =
            |_| exec_datafusion_err!("{} does not fit column {column}, which holds UUIDs", quoted(text));
        Uuid::try_parse(text).map(Uuid::into_bytes).map_err(refusal)
    };
    let uuids =
        text_array(text)?.iter().map(|text| text.map(parse).transpose()).collect::<Result<Vec<_>>>()?;
    Ok(Arc::new(FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids.into_iter(), 16)?))
}

pub(super) fn uuids_to_text(uuids: &ArrayRef) -> ArrayRef {
    let uuids = uuids.as_fixed_size_binary().iter();
    Arc::new(uuids.map(|bytes| Some(Uuid::from_slice(bytes?).ok()?.to_string())).collect::<StringViewArray>())
}

/// A struct takes the keys that name its fields, a map all of them, and a list the elements of an array.
pub(super) fn nested_from_json(json: &ArrayRef, column: &str, stored: &DataType) -> Result<ArrayRef> {
    let json = variant::json_text(json)?;
    let decode = || -> Result<_, ArrowError> {
        let reader = ReaderBuilder::new_with_field(Field::new(column, stored.clone(), true));
        let mut decoder =
            reader.with_batch_size(json.iter().len() + 1).with_coerce_primitive(true).build_decoder()?;
        for value in &json {
            decoder.decode(value.unwrap_or("null").as_bytes())?;
            decoder.decode(b"\n")?;
        }
        decoder.flush()
    };
    let rows = decode().map_err(|error| {
        exec_datafusion_err!("a value does not fit column {column}, which holds {stored}: {error}")
    })?;
    Ok(rows.map_or_else(|| new_null_array(stored, 0), |rows| Arc::clone(rows.column(0))))
}
