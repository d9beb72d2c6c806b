//! Iceberg's partition transforms, over whole columns.
//!
//! Only the bucket hash is the iceberg crate's. Its `day` is one too high just before some midnights before 1970,
//! and its `truncate` overflows on the least integers.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array, StringViewArray, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type, Int32Type, Int64Type, TimeUnit};
use chrono::{Datelike, Days, NaiveDate};
use iceberg::spec::{PrimitiveType, Transform, Type};
use iceberg::transform::create_transform_function;

use crate::{Error, Result};

const MICROS_PER_HOUR: i64 = 3_600_000_000;
/// The calendar repeats every 400 years.
const DAYS_PER_ERA: i32 = 146_097;

/// Says why `transform` cannot partition values of this type, if it cannot.
pub(super) fn check(transform: Transform, source: &Type) -> Result<(), String> {
    let result = transform.result_type(source).map_err(|error| error.message().to_owned())?;
    match (transform, result.as_primitive_type()) {
        (Transform::Unknown, _) => Err("this release does not know the transform".to_owned()),
        (_, None) => Err(format!("{source} is not a primitive type")),
        (Transform::Bucket(number) | Transform::Truncate(number), _)
            if number == 0 || i32::try_from(number).is_err() =>
        {
            Err(format!("the number in {transform} must be from 1 to {}", i32::MAX))
        }
        (
            Transform::Identity,
            Some(PrimitiveType::Uuid | PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs),
        ) => Err(format!("this release cannot store a {source} as a partition value")),
        (Transform::Truncate(width), Some(&PrimitiveType::Decimal { precision, .. })) => {
            let bytes = Type::decimal_required_bytes(precision).map_err(|error| error.to_string())?;
            let least = 1 - 10_i128.pow(precision);
            let fits = least - least.rem_euclid(width.into()) >= i128::MIN >> (128 - 8 * bytes);
            fits.then_some(()).ok_or_else(|| format!("the width {width} is too large for {source}"))
        }
        _ => Ok(()),
    }
}

/// The partition value of each of `values`. The transform must have passed [`check`].
pub(crate) fn apply(transform: Transform, values: &ArrayRef) -> Result<ArrayRef> {
    if let Some(dictionary) = values.as_any_dictionary_opt()
        && transform != Transform::Identity
    {
        return apply(transform, &cast(values, dictionary.values().data_type())?);
    }
    Ok(match transform {
        Transform::Identity => Arc::clone(values),
        Transform::Void | Transform::Unknown => new_null_array(&DataType::Int32, values.len()),
        Transform::Bucket(_) => {
            let is_text = values.data_type().is_string();
            let values = if is_text { cast(values, &DataType::LargeUtf8)? } else { Arc::clone(values) };
            create_transform_function(&transform)?.transform(values)?
        }
        Transform::Truncate(width) => truncate(values, width)?,
        Transform::Hour => Arc::new(periods(values, 1)?),
        Transform::Day => Arc::new(days(values)?.reinterpret_cast::<Date32Type>()),
        Transform::Month => Arc::new(days(values)?.unary::<_, Int32Type>(month)),
        Transform::Year => Arc::new(days(values)?.unary::<_, Int32Type>(|day| month(day).div_euclid(12))),
    })
}

fn days(values: &ArrayRef) -> Result<Int32Array> {
    match values.as_primitive_opt::<Date32Type>() {
        Some(dates) => Ok(dates.reinterpret_cast()),
        None => periods(values, 24),
    }
}

/// For each timestamp, how many whole periods of `hours` have passed since 1970.
fn periods(timestamps: &ArrayRef, hours: i64) -> Result<Int32Array> {
    let length = match timestamps.data_type() {
        DataType::Timestamp(TimeUnit::Microsecond, _) => hours * MICROS_PER_HOUR,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => hours * MICROS_PER_HOUR * 1000,
        other => return Err(unsuitable(other)),
    };
    let ticks = cast(timestamps, &DataType::Int64)?;
    let period = |ticks: i64| ticks.div_euclid(length).clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    Ok(ticks.as_primitive::<Int64Type>().unary(period))
}

/// Months since 1970, for any day.
fn month(day: i32) -> i32 {
    let date = NaiveDate::default() + Days::new(day.rem_euclid(DAYS_PER_ERA) as u64);
    (day.div_euclid(DAYS_PER_ERA) * 400 + date.year() - 1970) * 12 + date.month0() as i32
}

/// The least integers wrap around, as they do in Iceberg's Java library.
fn truncate(values: &ArrayRef, width: u32) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        DataType::Int32 => {
            let cut = |value: i32| value.wrapping_sub(value.rem_euclid(width as i32));
            Arc::new(values.as_primitive::<Int32Type>().unary::<_, Int32Type>(cut))
        }
        DataType::Int64 => {
            let cut = |value: i64| value.wrapping_sub(value.rem_euclid(width.into()));
            Arc::new(values.as_primitive::<Int64Type>().unary::<_, Int64Type>(cut))
        }
        decimal @ DataType::Decimal128(..) => {
            let cut = |value: i128| value.wrapping_sub(value.rem_euclid(width.into()));
            let values = values.as_primitive::<Decimal128Type>().unary::<_, Decimal128Type>(cut);
            Arc::new(values.with_data_type(decimal.clone()))
        }
        DataType::Utf8View => {
            let end = |text: &str| text.char_indices().nth(width as usize).map_or(text.len(), |(end, _)| end);
            let prefixes = values.as_string_view().iter().map(|text| text.map(|text| &text[..end(text)]));
            Arc::new(prefixes.collect::<StringViewArray>())
        }
        DataType::Binary => {
            let values = values.as_binary::<i32>().iter();
            let prefixes = values.map(|bytes| bytes.map(|bytes| &bytes[..bytes.len().min(width as usize)]));
            Arc::new(prefixes.collect::<BinaryArray>())
        }
        other => return Err(unsuitable(other)),
    })
}

fn unsuitable(data_type: &DataType) -> Error {
    Error::Invalid(format!("a partition transform cannot take values of type {data_type}"))
}
