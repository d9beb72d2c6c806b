//! Dates and times from their parts. A part out of range, zero or negative rolls over into the next larger.

use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use super::calendar::start_of_month;
use crate::builtin::Call;
use crate::kernel::RowResult;
use crate::time::{DAY, HOUR, MINUTE, SECOND, in_range};
use crate::types::SqlType;

fn wall_clock(year: i64, month: i64, day: i64, time: i128) -> RowResult<i64> {
    let month_number = (i128::from(year) - 1970) * 12 + i128::from(month) - 1;
    in_range(start_of_month(month_number) + (i128::from(day) - 1) * i128::from(DAY) + time)
        .map_err(|reason| format!("year {year}, month {month} and day {day} make no date: {reason}"))
}

fn duration(hours: i64, minutes: i64, seconds: i64, nanoseconds: i64) -> i128 {
    let parts = [(hours, HOUR), (minutes, MINUTE), (seconds, SECOND), (nanoseconds.div_euclid(1000), 1)];
    parts.into_iter().map(|(count, length)| i128::from(count) * i128::from(length)).sum()
}

/// `count` integer arguments, of which the last is 0 if it is left out.
fn parts(call: &Call, count: usize) -> Result<Vec<Expr>> {
    (0..count).map(|index| call.integer_or(index, 0)).collect()
}

pub(super) fn date(call: &Call) -> Result<Expr> {
    call.arity(3..=3)?;
    let kernel = call.kernel(SqlType::Date, parts(call, 3)?);
    Ok(kernel.map(|year: i64, month: i64, day: i64| Ok((wall_clock(year, month, day, 0)? / DAY) as i32)))
}

pub(super) fn time(call: &Call) -> Result<Expr> {
    call.arity(3..=4)?;
    let kernel = call.kernel(SqlType::Time, parts(call, 4)?);
    Ok(kernel.map(|hour: i64, minute: i64, second: i64, nanosecond: i64| {
        Ok(duration(hour, minute, second, nanosecond).rem_euclid(DAY.into()) as i64)
    }))
}

pub(super) fn timestamp(call: &Call) -> Result<Expr> {
    if call.args.len() == 2 {
        let kernel = call.kernel(SqlType::TimestampNtz, call.exactly([SqlType::Date, SqlType::Time])?);
        return Ok(kernel.map(|days: i32, time: i64| wall_clock(1970, 1, i64::from(days) + 1, time.into())));
    }
    call.arity(6..=7)?;
    Ok(call.kernel(SqlType::TimestampNtz, parts(call, 7)?).map(
        |year: i64, month: i64, day: i64, hour: i64, minute: i64, second: i64, nanosecond: i64| {
            wall_clock(year, month, day, duration(hour, minute, second, nanosecond))
        },
    ))
}
