//! Typed rows as a pipe sees them: `$1` is an object with a member for each column, and `$1:name` is that column.
//!
//! JSON is made only of what a query reads as a VARIANT, and of the rows that are rejected.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, StringViewArray, StringViewBuilder, UInt32Array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{cast, nullif, take_arrays};
use datafusion::arrow::datatypes::{DataType, Fields, Schema};
use datafusion::common::{DataFusionError, Result};
use datafusion_pipes_json::{Path, Step};
use datafusion_pipes_source::{self as source, Decoder, is_sparse};
use datafusion_pipes_sql::format::binary::BinaryFormat;
use datafusion_pipes_sql::render::to_record_json;
use datafusion_pipes_sql::types::{SqlType, holds_json};
use datafusion_pipes_sql::variant::write_object;
use itertools::Itertools;

use super::BinaryText;

/// How many rejected rows are held as JSON at once.
const RENDERED_ROWS: u32 = 64;

/// How far a path leads through the columns and structs of a schema.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Place {
    /// The position of a column, and then of a field in each struct on the way.
    pub(super) positions: Vec<usize>,
    pub(super) data_type: DataType,
    /// What is left of the path, to be looked up in the JSON of the value here.
    pub(super) rest: Path,
}

impl Place {
    /// `None` for the empty path, and for one that leads to nothing in any row.
    pub(super) fn find(schema: &Schema, path: &Path) -> Option<Self> {
        let (mut fields, mut positions, mut steps) = (schema.fields(), Vec::new(), path.0.as_slice());
        loop {
            let [Step::Key(key), rest @ ..] = steps else { return None };
            // Of a repeated name the last wins, as in JSON.
            let position = fields.iter().rposition(|field| field.name() == key)?;
            positions.push(position);
            match fields[position].data_type() {
                inner @ DataType::Struct(inner_fields)
                    if !rest.is_empty()
                        && !holds_json(inner)
                        && SqlType::of(inner) == Some(SqlType::Object) =>
                {
                    (fields, steps) = (inner_fields, rest);
                }
                data_type => {
                    return Some(Self { positions, data_type: data_type.clone(), rest: Path(rest.to_vec()) });
                }
            }
        }
    }

    /// The values here, given the column. They are NULL too where a struct on the way is, and those rows come second.
    pub(super) fn values(&self, column: &ArrayRef) -> Result<(ArrayRef, Option<NullBuffer>)> {
        let (mut values, mut outer) = (column, None);
        for &field in &self.positions[1..] {
            outer = NullBuffer::union(outer.as_ref(), values.nulls());
            values = values.as_struct().column(field);
        }
        Ok(match &outer {
            Some(nulls) if !values.data_type().is_null() => {
                (nullif(values, &BooleanArray::new(!nulls.inner(), None))?, outer)
            }
            _ => (Arc::clone(values), outer),
        })
    }
}

/// The JSON of each value, or NULL.
pub(super) fn json_of(values: &ArrayRef, binary: BinaryText) -> Result<StringViewArray> {
    if binary == BinaryText::Hex || SqlType::of(values.data_type()) != Some(SqlType::Binary) {
        return to_record_json(values);
    }
    let base64 = |bytes: &[u8]| {
        let mut text = String::new();
        BinaryFormat::Base64.write(&mut text, bytes).ok().map(|()| text)
    };
    let bytes = cast(values, &DataType::LargeBinary)?;
    to_record_json(&bytes.as_binary::<i64>().iter().map(|bytes| base64(bytes?)).collect::<StringViewArray>())
}

/// `json` with `null` for each NULL, except in the rows that `outer` says have no such member at all.
pub(super) fn with_json_nulls(json: StringViewArray, outer: Option<&NullBuffer>) -> Result<StringViewArray> {
    let Some(nulls) = json.nulls() else { return Ok(json) };
    let is_null = outer.map_or_else(|| !nulls.inner(), |outer| &!nulls.inner() & outer.inner());
    Ok(zip(&BooleanArray::new(is_null, None), &StringViewArray::new_scalar("null"), &json)?
        .as_string_view()
        .clone())
}

/// Each of `rows` as a JSON object. `columns` has one array for each of `fields`.
pub(super) fn whole_rows(
    fields: &Fields,
    columns: &[ArrayRef],
    rows: usize,
    binary: BinaryText,
) -> Result<StringViewArray> {
    let columns = columns.iter().map(|column| json_of(column, binary)).collect::<Result<Vec<_>>>()?;
    let sparse: Vec<bool> = fields.iter().map(|field| is_sparse(field)).collect();
    let (mut objects, mut text) = (StringViewBuilder::with_capacity(rows), String::new());
    for row in 0..rows {
        let members = fields.iter().zip(&columns).zip(&sparse).filter_map(|((field, json), is_sparse)| {
            let value =
                if json.is_valid(row) { Some(json.value(row)) } else { (!is_sparse).then_some("null") };
            Some((field.name(), value?))
        });
        text.clear();
        write_object(&mut text, members);
        objects.try_append_value(&text)?;
    }
    Ok(objects.finish())
}

/// Decodes some of `rows`, which must be well formed, as JSON objects.
pub(super) fn objects<R: Iterator<Item = u32>>(
    rows: &dyn Decoder,
    records: R,
    binary: BinaryText,
) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<R>> {
    let ranges: Vec<_> = records.map(|record| record as usize..record as usize + 1).collect();
    let fields = rows.schema().fields().clone();
    let all: Vec<_> = (0..fields.len()).collect();
    let batches = rows.select(&ranges).and_then(|rows| rows.decode(&all)).map_err(unreadable)?;
    let slices = batches.map(|decoded| decoded.map_err(unreadable)).map_ok(move |decoded| {
        let (fields, count) = (fields.clone(), decoded.records.len() as u32);
        (0..count).step_by(RENDERED_ROWS as usize).map(move |start| {
            let rows = UInt32Array::from_iter_values(start..count.min(start + RENDERED_ROWS));
            let json = whole_rows(&fields, &take_arrays(&decoded.columns, &rows, None)?, rows.len(), binary)?;
            Ok(json.bytes_iter().map(<[u8]>::to_vec).collect::<Vec<_>>())
        })
    });
    Ok(slices.flatten_ok().map(Result::flatten).flatten_ok())
}

/// Carries a decoder's error through DataFusion whole, so that its kind can still be read.
pub(super) fn unreadable(error: source::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
