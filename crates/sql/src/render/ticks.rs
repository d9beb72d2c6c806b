//! Dates, times and durations as counts of their unit, for the values that Arrow has no text for.

use std::fmt::Write;

use chrono::{DateTime, Datelike};
use datafusion::arrow::array::{Array, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Int64Type, TimeUnit};
use datafusion::common::Result;

const SECOND: i128 = 1_000_000_000;
pub(crate) const DAY_NANOS: i128 = 86_400 * SECOND;
/// The calendar repeats every 400 years.
const CYCLE: i128 = 146_097 * DAY_NANOS;

/// The counts in an array of dates, times, timestamps or durations.
pub(crate) struct Ticks {
    pub(crate) counts: Int64Array,
    /// The nanoseconds in one tick.
    pub(crate) nanos: i128,
    pub(crate) data_type: DataType,
}

impl Ticks {
    /// `None` for an array of any other type.
    pub(crate) fn of(array: &dyn Array) -> Result<Option<Self>> {
        let data_type = array.data_type().clone();
        let nanos = match &data_type {
            DataType::Dictionary(_, values) => return Self::of(&cast(array, values)?),
            DataType::Date32 => DAY_NANOS,
            DataType::Date64 => 1_000_000,
            DataType::Time32(unit)
            | DataType::Time64(unit)
            | DataType::Timestamp(unit, _)
            | DataType::Duration(unit) => match unit {
                TimeUnit::Second => SECOND,
                TimeUnit::Millisecond => 1_000_000,
                TimeUnit::Microsecond => 1000,
                TimeUnit::Nanosecond => 1,
            },
            _ => return Ok(None),
        };
        let own = if data_type.primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 };
        let counts = cast(&cast(array, &own)?, &DataType::Int64)?.as_primitive::<Int64Type>().clone();
        Ok(Some(Self { counts, nanos, data_type }))
    }

    /// Writes a value in ISO 8601, however large. The extremes are infinities, as PostgreSQL and DuckDB write them.
    pub(super) fn write(&self, out: &mut String, row: usize) {
        let count = self.counts.value(row);
        let (nanos, sign) = (i128::from(count) * self.nanos, if count < 0 { "-" } else { "" });
        let (seconds, fraction) = (nanos.abs() / SECOND, format!(".{:09}", nanos.abs() % SECOND));
        let fraction = fraction.trim_end_matches(['0', '.']);
        let extreme = if self.data_type == DataType::Date32 { i32::MAX.into() } else { i64::MAX };
        _ = match &self.data_type {
            DataType::Duration(_) => write!(out, "{sign}PT{seconds}{fraction}S"),
            DataType::Time32(_) | DataType::Time64(_) => {
                write!(
                    out,
                    "{sign}{:02}:{:02}:{:02}{fraction}",
                    seconds / 3600,
                    seconds / 60 % 60,
                    seconds % 60
                )
            }
            _ if count.saturating_abs() >= extreme => write!(out, "{sign}infinity"),
            data_type => {
                let within = nanos.rem_euclid(CYCLE);
                let at = DateTime::from_timestamp((within / SECOND) as i64, (within % SECOND) as u32)
                    .unwrap_or_default();
                let year = i128::from(at.year()) + 400 * nanos.div_euclid(CYCLE);
                let date = format_args!("{year:+}-{:02}-{:02}", at.month(), at.day());
                match data_type {
                    DataType::Timestamp(_, Some(_)) => write!(out, "{date}T{}Z", at.time()),
                    DataType::Timestamp(_, None) => write!(out, "{date}T{}", at.time()),
                    _ => write!(out, "{date}"),
                }
            }
        };
    }
}
