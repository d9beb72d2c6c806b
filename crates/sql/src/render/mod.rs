//! Shows any Arrow column as text or JSON, without losing a digit.
//!
//! Times are in ISO 8601 and a `TIMESTAMP_LTZ` is in UTC, so the output does not depend on the session.

mod ticks;

use std::fmt::Write;
use std::slice;

use chrono::{DateTime, FixedOffset, SecondsFormat};
use chrono_tz::Tz;
use datafusion::arrow::array::{Array, AsArray, StringViewArray, StringViewBuilder, make_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::Result;
use datafusion_pipes_json::write_string;

pub(crate) use self::ticks::{DAY_NANOS, Ticks};
use crate::format::datetime::{Precision, write_default};
use crate::format::numeral::write_float;
use crate::kernel::{Input, text_array};
use crate::time::Clock;
use crate::types::{SqlType, Zoned, element_type, holds_json};
use crate::variant::{json_text, write_array, write_compact, write_object};

/// Each value as plain text; a VARIANT, a list or a struct as JSON. NULL stays NULL.
pub fn to_text(array: &dyn Array) -> Result<StringViewArray> {
    match SqlType::of(array.data_type()) {
        Some(SqlType::Varchar(_)) => text_array(array),
        Some(SqlType::Variant | SqlType::Array | SqlType::Object | SqlType::List(_)) => to_json(array),
        Some(SqlType::Binary) => each::<&[u8]>(array, |out, bytes| out.push_str(&hex::encode_upper(bytes))),
        Some(SqlType::TimestampTz) => each::<Zoned>(array, write_iso),
        _ if *array.data_type() == DataType::Float64 => each::<f64>(array, write_float),
        _ => {
            let formatter = ArrayFormatter::try_new(array, &FormatOptions::new())?;
            let ticks = Ticks::of(array)?;
            each_row(array, |out, row| {
                // Arrow writes an error in place of a value that is too large for it.
                let is_written = formatter.value(row).write(out).is_ok() && out != "<invalid>";
                if let Some(ticks) = ticks.as_ref().filter(|_| !is_written) {
                    out.clear();
                    ticks.write(out, row);
                }
            })
        }
    }
}

/// Each value as one line of JSON. NULL stays NULL; what JSON has no form for is a string.
pub fn to_json(array: &dyn Array) -> Result<StringViewArray> {
    encode_json(array, Style::Output)
}

/// As [`to_json`], for a column that a pipe reads as a VARIANT: a whole float keeps its point, and so its type.
pub fn to_record_json(array: &dyn Array) -> Result<StringViewArray> {
    encode_json(array, Style::Record)
}

/// The keys of a map, as a pipe's paths name them. Some writers do not mark text, so bytes are text if they can be.
pub fn to_record_keys(keys: &dyn Array) -> Result<StringViewArray> {
    if SqlType::of(keys.data_type()) != Some(SqlType::Binary) {
        return to_text(keys);
    }
    each::<&[u8]>(keys, |out, bytes| match str::from_utf8(bytes) {
        Ok(text) => out.push_str(text),
        Err(_) => out.push_str(&hex::encode_upper(bytes)),
    })
}

/// What the JSON is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    Output,
    Record,
    /// The content of a VARIANT. A float has an exponent, which makes it a DOUBLE, and a time reads as a
    /// cast to VARCHAR would in this zone.
    Variant(Tz),
}

pub(crate) fn encode_json(array: &dyn Array, style: Style) -> Result<StringViewArray> {
    match (array.data_type(), SqlType::of(array.data_type()), style) {
        (json, _, Style::Variant(_) | Style::Record) if holds_json(json) => json_text(array),
        (json, _, Style::Output) if holds_json(json) => each::<&str>(array, write_compact),
        (DataType::Dictionary(_, values), ..) => encode_json(&cast(array, values)?, style),
        (DataType::RunEndEncoded(_, values), ..) => encode_json(&cast(array, values.data_type())?, style),
        (DataType::Map(..), ..) => encode_map(array, style),
        (_, Some(SqlType::Object), _) => encode_struct(array, style),
        (list, ..) if let Some(element) = element_type(list) => {
            encode_list(&cast(array, &DataType::new_large_list(element.clone(), true))?, style)
        }
        (_, Some(SqlType::Boolean | SqlType::Integer | SqlType::Number { .. }), _) => to_text(array),
        (_, Some(SqlType::Float), _) => {
            each::<&str>(&to_text(array)?, |out, text| match text.parse::<f64>() {
                Ok(number) if number.is_finite() && style == Style::Output => out.push_str(text),
                Ok(number) if number.is_finite() && style == Style::Record => {
                    out.push_str(ryu::Buffer::new().format(number));
                }
                Ok(number) if number.is_finite() => _ = write!(out, "{number:e}"),
                _ => write_string(out, text),
            })
        }
        (_, Some(temporal), Style::Variant(zone)) if temporal.is_temporal() => {
            let mut clock = Clock::new(&temporal, zone);
            each::<Zoned>(array, |out, value| {
                out.push('"');
                match clock.read(value) {
                    Ok(moment) => write_default(out, moment, &temporal, Precision::Lossless),
                    Err(_) => write_iso(out, value),
                }
                out.push('"');
            })
        }
        _ => each::<&str>(&to_text(array)?, write_string),
    }
}

fn encode_list(array: &dyn Array, style: Style) -> Result<StringViewArray> {
    let lists = array.as_list::<i64>();
    let (elements, offsets) = (encode_json(lists.values(), style)?, lists.value_offsets());
    each_row(array, |out, row| {
        let range = offsets[row] as usize..offsets[row + 1] as usize;
        write_array(out, range, |out, at| out.push_str(or_null(&elements, at)));
    })
}

fn encode_struct(array: &dyn Array, style: Style) -> Result<StringViewArray> {
    let record = array.as_struct();
    let columns =
        record.columns().iter().map(|column| encode_json(column, style)).collect::<Result<Vec<_>>>()?;
    each_row(array, |out, row| {
        let members = record.fields().iter().zip(&columns);
        write_object(out, members.map(|(field, column)| (field.name(), or_null(column, row))));
    })
}

fn encode_map(array: &dyn Array, style: Style) -> Result<StringViewArray> {
    let maps = array.as_map();
    let keys = if style == Style::Record { to_record_keys(maps.keys())? } else { to_text(maps.keys())? };
    let (values, offsets) = (encode_json(maps.values(), style)?, maps.value_offsets());
    each_row(array, |out, row| {
        let range = offsets[row] as usize..offsets[row + 1] as usize;
        write_object(out, range.map(|at| (or_null(&keys, at), or_null(&values, at))));
    })
}

fn or_null(json: &StringViewArray, index: usize) -> &str {
    if json.is_null(index) { "null" } else { json.value(index) }
}

/// A value that no calendar holds is shown as its microseconds.
fn write_iso(out: &mut String, value: Zoned) {
    let offset = FixedOffset::east_opt(i32::from(value.offset_minutes) * 60);
    out.push_str(&match DateTime::from_timestamp_micros(value.instant).zip(offset) {
        Some((instant, offset)) => {
            instant.with_timezone(&offset).to_rfc3339_opts(SecondsFormat::AutoSi, false)
        }
        None => value.instant.to_string(),
    });
}

fn each<T: Input>(
    array: &dyn Array,
    mut write: impl FnMut(&mut String, T::At<'_>),
) -> Result<StringViewArray> {
    let column = T::column(slice::from_ref(&make_array(array.to_data())))?;
    each_row(array, |out, row| T::get(&column, row).into_iter().for_each(|value| write(out, value)))
}

fn each_row(array: &dyn Array, mut write: impl FnMut(&mut String, usize)) -> Result<StringViewArray> {
    let nulls = array.logical_nulls();
    let mut texts = StringViewBuilder::with_capacity(array.len());
    let mut text = String::new();
    for row in 0..array.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            texts.append_null();
        } else {
            text.clear();
            write(&mut text, row);
            texts.try_append_value(&text)?;
        }
    }
    Ok(texts.finish())
}
