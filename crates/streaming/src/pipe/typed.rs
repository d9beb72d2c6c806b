//! Typed rows as a pipe sees them: `$1` is an object with a member for each column, and `$1:name` is that column.
//!
//! JSON is made only of what a query reads as a VARIANT, and of the rows that are rejected.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, StringViewArray, StringViewBuilder, UInt32Array, UInt64Array,
    new_null_array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{cast, nullif, take, take_arrays};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::common::{DataFusionError, Result};
use datafusion::logical_expr::Expr;
use datafusion_pipes_json::{self as json, Path, Step};
use datafusion_pipes_source::{self as source, Decoder, is_sparse, written_name};
use datafusion_pipes_sql::cast::{Typed, without_json};
use datafusion_pipes_sql::format::binary::BinaryFormat;
use datafusion_pipes_sql::kernel::{Kernel, quoted};
use datafusion_pipes_sql::render::{to_record_json, to_record_keys};
use datafusion_pipes_sql::types::{Settings, SqlType, holds_json};
use datafusion_pipes_sql::variant::write_object;
use itertools::Itertools;

use super::BinaryText;

/// How many rejected rows are held as JSON at once.
const RENDERED_ROWS: u32 = 64;

// The extension names with which a decoder marks a field.
/// Text that is a UUID in its canonical form.
const UUID: &str = "pipes.uuid";
/// A VARIANT that the input holds as JSON text.
const JSON: &str = "pipes.json";
/// A column that cannot be decoded.
const UNREADABLE: &str = "pipes.unreadable";

/// Whether a column gives BINARY its own bytes, rather than text to be decoded.
pub(super) fn holds_bytes(field: &Field) -> bool {
    SqlType::of(field.data_type()) == Some(SqlType::Binary) || field.extension_type_name() == Some(UUID)
}

/// How far a path leads through the columns, structs, lists and maps of a schema.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Place {
    /// The position of a column, and then of a struct's field, a list's element or one of `keys` for each step.
    pub(super) positions: Vec<usize>,
    /// The keys that are looked up in maps.
    keys: Vec<String>,
    pub(super) data_type: DataType,
    extension: Option<String>,
    /// What is left of the path, to be looked up in the JSON of the value here.
    pub(super) rest: Path,
}

impl Place {
    /// `None` for the empty path, and for one that leads to nothing in any row.
    pub(super) fn find(schema: &Schema, path: &Path) -> Option<Self> {
        fn member<'a>(fields: &'a Fields, step: &Step) -> Option<(usize, &'a Field)> {
            let Step::Key(key) = step else { return None };
            // Of a repeated name the last wins, as in JSON.
            let position = fields.iter().rposition(|field| field.name() == key)?;
            Some((position, &fields[position]))
        }
        let (column, mut field) = member(schema.fields(), path.0.first()?)?;
        let (mut positions, mut keys) = (vec![column], Vec::new());
        for step in &path.0[1..] {
            let (position, inner) = match (field.data_type(), step) {
                (own @ DataType::Struct(fields), _)
                    if !holds_json(own) && SqlType::of(own) == Some(SqlType::Object) =>
                {
                    member(fields, step)?
                }
                (DataType::List(element) | DataType::LargeList(element), Step::Index(index)) => {
                    (*index, &**element)
                }
                (DataType::Map(entries, _), Step::Key(key))
                    if let DataType::Struct(pair) = entries.data_type() =>
                {
                    keys.push(key.clone());
                    (keys.len() - 1, &**pair.get(1)?)
                }
                _ => break,
            };
            positions.push(position);
            field = inner;
        }
        let (rest, extension) =
            (Path(path.0[positions.len()..].to_vec()), field.extension_type_name().map(Into::into));
        Some(Self { positions, keys, data_type: field.data_type().clone(), extension, rest })
    }

    /// The values here, given the column. They are NULL too where a row has no such member, and those rows come second.
    pub(super) fn values(&self, column: &ArrayRef) -> Result<(ArrayRef, Option<NullBuffer>)> {
        let (mut values, mut outer) = (Arc::clone(column), None);
        for &position in &self.positions[1..] {
            outer = NullBuffer::union(outer.as_ref(), values.nulls());
            let (members, found): (_, UInt64Array) = match values.data_type() {
                DataType::List(element) | DataType::LargeList(element) => {
                    let lists = cast(&values, &DataType::LargeList(Arc::clone(element)))?;
                    let lists = lists.as_list::<i64>();
                    let find = |ends: &[i64]| (ends[0] as u64..ends[1] as u64).nth(position);
                    (Arc::clone(lists.values()), lists.offsets().windows(2).map(find).collect())
                }
                DataType::Map(..) => {
                    let maps = values.as_map();
                    let (keys, key) = (to_record_keys(maps.keys())?, &self.keys[position]);
                    let find = |ends: &[i32]| {
                        (ends[0] as u64..ends[1] as u64).rfind(|&at| keys.value(at as usize) == key)
                    };
                    (Arc::clone(maps.values()), maps.offsets().windows(2).map(find).collect())
                }
                _ => {
                    values = Arc::clone(values.as_struct().column(position));
                    continue;
                }
            };
            outer = NullBuffer::union(outer.as_ref(), found.nulls());
            values = if members.is_empty() {
                new_null_array(members.data_type(), found.len())
            } else {
                take(&members, &found, None)?
            };
        }
        Ok(match &outer {
            Some(nulls) if !values.data_type().is_null() => {
                (nullif(&values, &BooleanArray::new(!nulls.inner(), None))?, outer)
            }
            _ => (values, outer),
        })
    }

    /// Casts `values`, which are those here, to `target`. `None` if only their JSON can be cast so.
    pub(super) fn cast(
        self,
        values: Expr,
        target: &SqlType,
        is_try: bool,
        settings: &Settings,
    ) -> Option<Expr> {
        let kernel =
            |name, returns: SqlType, values| Kernel::new(name, returns, [values]).null_on_failure(is_try);
        let values = match (self.extension.as_deref(), target) {
            (Some(UUID), SqlType::Binary) => {
                let bytes = |text: &str| Ok(BinaryFormat::Hex.parse(&text.replace('-', ""))?);
                return Some(kernel("uuid_bytes", SqlType::Binary, values).map(bytes));
            }
            (Some(JSON), SqlType::Varchar(_)) => {
                let text =
                    kernel("json_text", SqlType::TEXT, values).write(|out: &mut String, text: &str| {
                        out.push_str(text);
                        json::validate(text.as_bytes(), usize::MAX)
                            .map_err(|error| format!("cannot read {}: {error}", quoted(text)))
                    });
                Typed::new(text, SqlType::TEXT)
            }
            _ => Typed::new(values, self.data_type),
        };
        without_json(values, target, is_try, settings)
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
            Some((written_name(field), value?))
        });
        text.clear();
        write_object(&mut text, members);
        objects.try_append_value(&text)?;
    }
    Ok(objects.finish())
}

/// Decodes some of `rows`, which must be well formed, as JSON objects of the columns that can be decoded.
pub(super) fn objects<R: Iterator<Item = u32>>(
    rows: &dyn Decoder,
    records: R,
    binary: BinaryText,
) -> Result<impl Iterator<Item = Result<Vec<u8>>> + use<R>> {
    let ranges: Vec<_> = records.map(|record| record as usize..record as usize + 1).collect();
    let readable = |(_, field): &(usize, Arc<Field>)| field.extension_type_name() != Some(UNREADABLE);
    let (all, fields): (Vec<_>, Vec<_>) =
        rows.schema().fields().iter().cloned().enumerate().filter(readable).unzip();
    let fields = Fields::from(fields);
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
