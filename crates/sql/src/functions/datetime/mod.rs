//! The date and time functions. Weeks start on Monday.

mod calendar;
mod construct;
mod now;
mod part;
mod shift;
mod unit;
mod zone;

use datafusion::common::Result;
use datafusion::logical_expr::Expr;

pub(super) use shift::date_trunc;

use crate::builtin::{Builtin, Call};
use crate::time::Clock;
use crate::types::SqlType;

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["dateadd", "timeadd", "timestampadd"],
        syntax: "DATEADD(unit, n, x)",
        summary: "`x` moved by `n` units: `year`, `quarter`, `month`, `week`, `day`, `hour`, `minute`, `second`, \
                  `millisecond`, `microsecond` or `nanosecond`. A day past the month's end is clamped. A DATE \
                  moved by hours or less is a TIMESTAMP_NTZ.",
        plan: |call| shift::date_add(&call),
    },
    Builtin {
        names: &["add_months"],
        syntax: "ADD_MONTHS(x, n)",
        summary: "`x` moved by `n` months. The last day of a month stays the last day.",
        plan: |call| shift::add_months(&call),
    },
    Builtin {
        names: &["datediff", "timediff", "timestampdiff"],
        syntax: "DATEDIFF(unit, a, b)",
        summary: "How many boundaries of the unit lie from `a` to `b`: 23:59 to 00:01 is one day.",
        plan: |call| shift::date_diff(&call),
    },
    Builtin {
        names: &["date_trunc"],
        syntax: "DATE_TRUNC(unit, x)",
        summary: "The start of the unit that holds `x`, in the type of `x`.",
        plan: |call| date_trunc(&call),
    },
    Builtin {
        names: &["time_slice"],
        syntax: "TIME_SLICE(x, n, 'unit' [, 'START' or 'END'])",
        summary: "The start or end of the bucket of `n` units, counted from 1970, that holds a DATE or a \
                  TIMESTAMP_NTZ.",
        plan: |call| shift::time_slice(&call),
    },
    Builtin {
        names: &["last_day"],
        syntax: "LAST_DAY(x [, unit])",
        summary: "The last DATE of the month, or of the `year`, `quarter` or `week`.",
        plan: |call| shift::last_day(&call),
    },
    Builtin {
        names: &["date_part", "extract"],
        syntax: "DATE_PART(part, x)",
        summary: "A field as an integer; also written `EXTRACT(part FROM x)`. A part is a unit, `dow`, `dow_iso`, \
                  `doy`, `yearofweek`, `epoch_second`, `epoch_millisecond`, `epoch_microsecond`, \
                  `epoch_nanosecond`, `timezone_hour` or `timezone_minute`.",
        plan: |call| part::date_part(&call),
    },
    Builtin {
        names: &["year", "quarter", "month", "day", "dayofmonth", "dayofyear", "hour", "minute", "second"],
        syntax: "YEAR(x)",
        summary: "The field of that name.",
        plan: |call| part::named_part(&call),
    },
    Builtin {
        names: &["dayofweek", "dayofweekiso"],
        syntax: "DAYOFWEEK(x)",
        summary: "Monday is 1. Sunday is 0, or 7 for `DAYOFWEEKISO`.",
        plan: |call| part::named_part(&call),
    },
    Builtin {
        names: &["week", "weekofyear", "weekiso", "yearofweek", "yearofweekiso"],
        syntax: "WEEK(x)",
        summary: "The ISO week, or the year that it belongs to.",
        plan: |call| part::named_part(&call),
    },
    Builtin {
        names: &["dayname"],
        syntax: "DAYNAME(x)",
        summary: "The weekday in three letters.",
        plan: |call| part::name(&call, "DY"),
    },
    Builtin {
        names: &["monthname"],
        syntax: "MONTHNAME(x)",
        summary: "The month in three letters.",
        plan: |call| part::name(&call, "MON"),
    },
    Builtin {
        names: &["date_from_parts", "datefromparts"],
        syntax: "DATE_FROM_PARTS(year, month, day)",
        summary: "A DATE. Parts out of range roll over: month 14 is February of the next year.",
        plan: |call| construct::date(&call),
    },
    Builtin {
        names: &["time_from_parts", "timefromparts"],
        syntax: "TIME_FROM_PARTS(hour, minute, second [, nanosecond])",
        summary: "A TIME. Parts out of range roll over.",
        plan: |call| construct::time(&call),
    },
    Builtin {
        names: &["timestamp_from_parts", "timestamp_ntz_from_parts", "timestampfromparts"],
        syntax: "TIMESTAMP_FROM_PARTS(year, month, day, hour, minute, second [, nanosecond])",
        summary: "A TIMESTAMP_NTZ. Parts out of range roll over. Also takes a DATE and a TIME.",
        plan: |call| construct::timestamp(&call),
    },
    Builtin {
        names: &["convert_timezone"],
        syntax: "CONVERT_TIMEZONE([source,] target, x)",
        summary: "With `source`, the TIMESTAMP_NTZ that `target`'s clocks show when `source`'s show `x`. Without, \
                  the instant `x` as a TIMESTAMP_TZ in `target`. Zones are IANA names and may differ by row.",
        plan: |call| zone::convert_timezone(&call),
    },
    Builtin {
        names: &["current_timestamp", "localtimestamp", "getdate", "systimestamp", "now"],
        syntax: "CURRENT_TIMESTAMP([digits])",
        summary: "Now, as a TIMESTAMP_LTZ. A query reads the clock once, and a pipe once for each chunk.",
        plan: |call| now::current(&call, &SqlType::TimestampLtz),
    },
    Builtin {
        names: &["current_date"],
        syntax: "CURRENT_DATE()",
        summary: "Today in the session's time zone.",
        plan: |call| call.arity(0..=0).and_then(|()| now::current(&call, &SqlType::Date)),
    },
    Builtin {
        names: &["current_time", "localtime"],
        syntax: "CURRENT_TIME([digits])",
        summary: "The time of day in the session's time zone.",
        plan: |call| now::current(&call, &SqlType::Time),
    },
    Builtin {
        names: &["sysdate"],
        syntax: "SYSDATE()",
        summary: "What a clock in UTC shows now, as a TIMESTAMP_NTZ.",
        plan: |call| now::sysdate(&call),
    },
];

/// An argument that is a date, a time or a timestamp, and its clock. Text and VARIANT are `TIMESTAMP_NTZ`.
fn temporal(call: &Call, index: usize) -> Result<(Expr, Clock)> {
    let sql_type = match call.typed(index)?.sql_type() {
        Some(temporal) if temporal.is_temporal() => temporal,
        None | Some(SqlType::Varchar(_) | SqlType::Variant) => SqlType::TimestampNtz,
        Some(other) => {
            let position = index + 1;
            return Err(
                call.error(format!("argument {position} is {other}; cast it to a date, time or timestamp"))
            );
        }
    };
    Ok((call.arg(index, &sql_type)?, Clock::new(&sql_type, call.settings.time_zone)))
}

/// As [`temporal`], where a TIME makes no sense.
fn dated(call: &Call, index: usize) -> Result<(Expr, Clock)> {
    let (value, clock) = temporal(call, index)?;
    if *clock.sql_type() == SqlType::Time {
        return Err(call.error("a TIME has no date; use a DATE or a timestamp"));
    }
    Ok((value, clock))
}
