//! Reads what the Arrow schema in a footer adds to the Parquet types: durations, time zones and the like.
//!
//! Arrow's own parser panics on a type that it lacks, such as Polars' `Int128`, and so loses every other column's.

use arrow::array::timezone::Tz;
use arrow::datatypes::{DataType, TimeUnit};
use arrow_ipc::{self as ipc, Type};
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::file::metadata::FileMetaData;

/// What the writer says of one leaf column.
#[derive(Clone)]
pub(super) enum Hint {
    /// A timestamp, a duration, or a date or a time that Parquet has no unit for.
    Temporal(DataType),
    Text,
    Interval,
    WideInteger,
}

/// A hint for each leaf column in order, unless the file has no Arrow schema that fits it.
pub(super) fn hints(file: &FileMetaData) -> Option<Vec<Option<Hint>>> {
    let entry = file.key_value_metadata()?.iter().rfind(|entry| entry.key == ARROW_SCHEMA_META_KEY)?;
    let bytes = BASE64_STANDARD.decode(entry.value.as_ref()?).ok()?;
    // A marker and a length come first, except from the oldest writers.
    let message = if bytes.starts_with(&[0xFF; 4]) { bytes.get(8..)? } else { &bytes };
    let mut hints = Vec::new();
    for field in ipc::root_as_message(message).ok()?.header_as_schema()?.fields()? {
        collect(field, &mut hints);
    }
    (hints.len() == file.schema_descr().num_columns()).then_some(hints)
}

fn collect(field: ipc::Field, hints: &mut Vec<Option<Hint>>) {
    match field.children().filter(|children| !children.is_empty()) {
        Some(children) => {
            // Parquet stores the values of a run-end encoded column, and not its run ends.
            let unstored = usize::from(field.type_type() == Type::RunEndEncoded);
            children.iter().skip(unstored).for_each(|child| collect(child, hints));
        }
        None if field.type_type() == Type::Struct_ => {}
        None => hints.push(hint(field)),
    }
}

fn hint(field: ipc::Field) -> Option<Hint> {
    Some(Hint::Temporal(match field.type_type() {
        Type::Utf8 | Type::LargeUtf8 | Type::Utf8View => return Some(Hint::Text),
        Type::Interval => return Some(Hint::Interval),
        Type::Int if field.type_as_int()?.bitWidth() > 64 => return Some(Hint::WideInteger),
        Type::Duration => DataType::Duration(unit(field.type_as_duration()?.unit())?),
        Type::Date if field.type_as_date()?.unit() == ipc::DateUnit::MILLISECOND => DataType::Date64,
        Type::Time if field.type_as_time()?.unit() == ipc::TimeUnit::SECOND => {
            DataType::Time32(TimeUnit::Second)
        }
        Type::Timestamp => {
            let timestamp = field.type_as_timestamp()?;
            // The values are in UTC, so an unknown zone changes only how they are shown.
            let known = |zone| if str::parse::<Tz>(zone).is_ok() { zone } else { "UTC" };
            let zone = timestamp.timezone().filter(|zone| !zone.is_empty()).map(known);
            DataType::Timestamp(unit(timestamp.unit())?, zone.map(Into::into))
        }
        _ => return None,
    }))
}

fn unit(unit: ipc::TimeUnit) -> Option<TimeUnit> {
    Some(match unit {
        ipc::TimeUnit::SECOND => TimeUnit::Second,
        ipc::TimeUnit::MILLISECOND => TimeUnit::Millisecond,
        ipc::TimeUnit::MICROSECOND => TimeUnit::Microsecond,
        ipc::TimeUnit::NANOSECOND => TimeUnit::Nanosecond,
        _ => return None,
    })
}
