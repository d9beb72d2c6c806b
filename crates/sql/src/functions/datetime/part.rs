//! One field of a date or a time.

use chrono::{Datelike, Timelike};
use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use super::unit::Unit;
use super::{dated, temporal};
use crate::builtin::Call;
use crate::format::datetime::DateFormat;
use crate::kernel::{RowResult, quoted};
use crate::time::{HOUR, MINUTE, Moment};
use crate::types::{SqlType, Zoned};

#[derive(Debug, Clone, Copy)]
enum Part {
    Field(Unit),
    /// How many of the unit have passed since 1970.
    Epoch(Unit),
    DayOfWeek,
    IsoDayOfWeek,
    DayOfYear,
    YearOfWeek,
    OffsetHour,
    OffsetMinute,
}

impl Part {
    fn named(name: &str) -> Option<Self> {
        Some(match name {
            "dayofweek" | "weekday" | "dow" | "dw" => Self::DayOfWeek,
            "dayofweekiso" | "weekday_iso" | "dow_iso" | "dw_iso" | "isodow" => Self::IsoDayOfWeek,
            "dayofyear" | "yearday" | "doy" | "dy" => Self::DayOfYear,
            "weekiso" | "week_iso" | "weekofyeariso" | "weekofyear_iso" | "isoweek" => {
                Self::Field(Unit::Week)
            }
            "yearofweek" | "yearofweekiso" | "isoyear" => Self::YearOfWeek,
            "timezone_hour" | "tzh" => Self::OffsetHour,
            "timezone_minute" | "tzm" => Self::OffsetMinute,
            "epoch" => Self::Epoch(Unit::Second),
            _ => match name.strip_prefix("epoch_") {
                Some(unit) => Self::Epoch(Unit::named(unit).filter(|&unit| unit >= Unit::Second)?),
                None => Self::Field(Unit::named(name)?),
            },
        })
    }

    fn of(self, moment: Moment) -> RowResult<i64> {
        let (fields, offset) = (moment.fields(), moment.offset.unwrap_or(0));
        Ok(match self {
            Self::Field(Unit::Year) => fields.year().into(),
            Self::Field(Unit::Quarter) => (fields.month0() / 3 + 1).into(),
            Self::Field(Unit::Month) => fields.month().into(),
            Self::Field(Unit::Week) => fields.iso_week().week().into(),
            Self::Field(Unit::Day) => fields.day().into(),
            Self::Field(Unit::Hour) => fields.hour().into(),
            Self::Field(Unit::Minute) => fields.minute().into(),
            Self::Field(Unit::Second) => fields.second().into(),
            Self::Field(Unit::Millisecond) => (fields.nanosecond() / 1_000_000).into(),
            Self::Field(Unit::Microsecond) => (fields.nanosecond() / 1000).into(),
            Self::Field(Unit::Nanosecond) => fields.nanosecond().into(),
            Self::Epoch(unit) => i64::try_from(unit.number(moment.instant())).map_err(|_| {
                format!("the {unit}s from 1970 to {fields} do not fit in INT; use epoch_microsecond")
            })?,
            Self::DayOfWeek => fields.weekday().num_days_from_sunday().into(),
            Self::IsoDayOfWeek => fields.weekday().number_from_monday().into(),
            Self::DayOfYear => fields.ordinal().into(),
            Self::YearOfWeek => fields.iso_week().year().into(),
            Self::OffsetHour => offset / HOUR,
            Self::OffsetMinute => offset % HOUR / MINUTE,
        })
    }
}

pub(super) fn date_part(call: &Call) -> Result<Expr> {
    call.arity(2..=2)?;
    extract(call, &call.constant_text(0)?.unwrap_or_default().to_ascii_lowercase(), 1)
}

/// A function that bears the name of its part.
pub(super) fn named_part(call: &Call) -> Result<Expr> {
    call.arity(1..=1)?;
    extract(call, call.name, 0)
}

fn extract(call: &Call, name: &str, index: usize) -> Result<Expr> {
    let part = Part::named(name).ok_or_else(|| {
        call.error(format!(
            "{} is not a part; use a unit such as year or second, dow, doy, yearofweek, epoch_second, \
             epoch_millisecond, timezone_hour or timezone_minute",
            quoted(name)
        ))
    })?;
    let (value, mut clock) = match part {
        Part::Field(unit) if !unit.is_of_dates() => temporal(call, index)?,
        _ => dated(call, index)?,
    };
    let kernel = call.kernel(SqlType::Integer, [value]).with(name).with(&clock);
    Ok(kernel.map(move |value: Zoned| part.of(clock.read(value)?)))
}

/// The name that the format element `element` prints.
pub(super) fn name(call: &Call, element: &str) -> Result<Expr> {
    call.arity(1..=1)?;
    let (value, mut clock) = dated(call, 0)?;
    let format: DateFormat = element.parse().map_err(|message: String| call.error(message))?;
    Ok(call.kernel(SqlType::TEXT, [value]).with(&clock).write(move |out: &mut String, value: Zoned| {
        format.write(out, clock.read(value)?);
        Ok(())
    }))
}
