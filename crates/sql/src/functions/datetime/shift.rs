//! Moves, measures and cuts dates and times by a unit.
//!
//! Days and longer units work on the wall clock, so a day later is the same time of day across a change of
//! offset. Shorter units work on the instant.

use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::Expr;

use super::calendar::{self, LastDay};
use super::unit::{Length, Unit};
use super::{dated, temporal};
use crate::builtin::{Call, Typed};
use crate::cast::unify;
use crate::kernel::RowResult;
use crate::time::{Clock, DAY, Moment, in_range};
use crate::types::{SqlType, Zoned};

/// An argument that `unit` applies to.
fn measured_in(unit: Unit, call: &Call, index: usize) -> Result<(Expr, Clock)> {
    if unit.is_of_dates() { dated(call, index) } else { temporal(call, index) }
}

/// Stores `wall`, which was reached from `from` in steps of `unit`.
fn arrive(clock: &mut Clock, from: Moment, unit: Unit, wall: i128) -> RowResult<Zoned> {
    let (wall, offset) = match clock.sql_type() {
        SqlType::Time => (wall.rem_euclid(DAY.into()), None),
        SqlType::TimestampLtz if unit.is_of_dates() => (wall, None),
        _ => (wall, from.offset),
    };
    let wall =
        in_range(wall).map_err(|reason| format!("cannot move {} that far: {reason}", from.fields()))?;
    clock.store(Moment { wall, offset })
}

pub(super) fn date_add(call: &Call) -> Result<Expr> {
    call.arity(3..=3)?;
    let unit = Unit::of(call, 0)?;
    let (value, mut clock) = measured_in(unit, call, 2)?;
    if *clock.sql_type() == SqlType::Date && !unit.is_of_dates() {
        clock = Clock::new(&SqlType::TimestampNtz, call.settings.time_zone);
    }
    let kernel = call.kernel(clock.sql_type(), [call.integer(1)?, value]).with(unit).with(&clock);
    Ok(kernel.map(move |count: i64, value: Zoned| {
        let (from, count) = (clock.read(value)?, i128::from(count));
        let wall = match unit.length() {
            Length::Months(months) => {
                calendar::add_months(from.wall, count * months, LastDay::KeepsItsNumber)
            }
            Length::Nanoseconds(length) => i128::from(from.wall) + (count * length).div_euclid(1000),
        };
        arrive(&mut clock, from, unit, wall)
    }))
}

pub(super) fn add_months(call: &Call) -> Result<Expr> {
    call.arity(2..=2)?;
    let (value, mut clock) = dated(call, 0)?;
    let kernel = call.kernel(clock.sql_type(), [value, call.integer(1)?]).with(&clock);
    Ok(kernel.map(move |value: Zoned, months: i64| {
        let from = clock.read(value)?;
        let wall = calendar::add_months(from.wall, months.into(), LastDay::StaysLast);
        arrive(&mut clock, from, Unit::Month, wall)
    }))
}

pub(super) fn date_diff(call: &Call) -> Result<Expr> {
    call.arity(3..=3)?;
    let unit = Unit::of(call, 0)?;
    // Text takes the type of the other end, unless that is a DATE and would lose the text's time of day.
    let end = |index: usize, other: usize| match call.typed(other)?.sql_type() {
        Some(other) if other.is_temporal() && other != SqlType::Date => call.typed(index),
        _ => temporal(call, index).map(|(value, clock)| Typed::new(value, clock.sql_type())),
    };
    let ends = Call { args: unify(vec![end(1, 2)?, end(2, 1)?], call.settings)?, ..*call };
    let (_, mut clock) = measured_in(unit, &ends, 0)?;
    let [from, to] = take_function_args(call.name, ends.args)?;
    let kernel = call.kernel(SqlType::Integer, [from.expr, to.expr]).with(unit).with(&clock);
    Ok(kernel.map(move |from: Zoned, to: Zoned| {
        let (from, to) = (clock.read(from)?, clock.read(to)?);
        let end = if unit.is_of_dates() { to.wall } else { to.instant() + from.offset.unwrap_or(0) };
        i64::try_from(unit.number(end) - unit.number(from.wall)).map_err(|_| {
            let (from, to) = (from.fields(), to.fields());
            format!("the {unit}s from {from} to {to} do not fit in INT; use a longer unit")
        })
    }))
}

pub(in crate::functions) fn date_trunc(call: &Call) -> Result<Expr> {
    call.arity(2..=2)?;
    let unit = Unit::of(call, 0)?;
    if call.typed(1)?.sql_type() == Some(SqlType::TEXT) {
        return Err(
            call.error("the result has the type of the value, so cast the text to DATE or a timestamp")
        );
    }
    let (value, mut clock) = measured_in(unit, call, 1)?;
    Ok(call.kernel(clock.sql_type(), [value]).with(unit).with(&clock).map(move |value: Zoned| {
        let from = clock.read(value)?;
        arrive(&mut clock, from, unit, unit.start(unit.number(from.wall)))
    }))
}

pub(super) fn time_slice(call: &Call) -> Result<Expr> {
    call.arity(3..=4)?;
    let unit = Unit::of(call, 2)?;
    let (value, mut clock) = temporal(call, 0)?;
    match clock.sql_type() {
        SqlType::TimestampNtz => {}
        SqlType::Date if unit.is_of_dates() => {}
        other => {
            return Err(call.error(format!("cannot slice a {other} by {unit}; cast it to TIMESTAMP_NTZ")));
        }
    }
    let Some(size @ 1..) = call.constant_integer(1)?.map(i128::from) else {
        return Err(call.error("a slice is at least 1 unit long"));
    };
    let edge = call.constant_text(3)?.map_or_else(|| "START".to_owned(), |edge| edge.to_ascii_uppercase());
    let past_start = match edge.as_str() {
        "START" => 0,
        "END" => size,
        _ => return Err(call.error("argument 4 is 'START' or 'END'")),
    };
    Ok(call.kernel(clock.sql_type(), [value]).with(size).with(unit).with(edge).map(move |value: Zoned| {
        let from = clock.read(value)?;
        let first = unit.number(from.wall).div_euclid(size) * size;
        arrive(&mut clock, from, unit, unit.start(first + past_start))
    }))
}

pub(super) fn last_day(call: &Call) -> Result<Expr> {
    call.arity(1..=2)?;
    let unit = if call.args.len() > 1 { Unit::of(call, 1)? } else { Unit::Month };
    if unit > Unit::Week {
        return Err(call.error("the unit is year, quarter, month or week"));
    }
    let (value, mut clock) = dated(call, 0)?;
    Ok(call.kernel(SqlType::Date, [value]).with(unit).with(&clock).map(move |value: Zoned| {
        let next = unit.start(unit.number(clock.read(value)?.wall) + 1);
        Ok((in_range(next - i128::from(DAY))? / DAY) as i32)
    }))
}
