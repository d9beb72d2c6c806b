//! The units of time that functions take, and their spellings.

use std::fmt;

use datafusion::common::Result;

use super::calendar::{month_number, start_of_month};
use crate::builtin::Call;
use crate::kernel::quoted;
use crate::time::{DAY, HOUR, MINUTE, SECOND};

/// From the longest to the shortest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unit {
    Year,
    Quarter,
    Month,
    Week,
    Day,
    Hour,
    Minute,
    Second,
    Millisecond,
    Microsecond,
    Nanosecond,
}

/// How long a unit is.
pub(super) enum Length {
    Months(i128),
    Nanoseconds(i128),
}

impl Unit {
    /// The unit with this name in lower case.
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "year" | "years" | "y" | "yy" | "yyy" | "yyyy" | "yr" | "yrs" => Self::Year,
            "quarter" | "quarters" | "q" | "qtr" | "qtrs" => Self::Quarter,
            "month" | "months" | "mm" | "mon" | "mons" => Self::Month,
            "week" | "weeks" | "w" | "wk" | "weekofyear" | "woy" | "wy" => Self::Week,
            "day" | "days" | "d" | "dd" | "dayofmonth" => Self::Day,
            "hour" | "hours" | "h" | "hh" | "hr" | "hrs" => Self::Hour,
            "minute" | "minutes" | "m" | "mi" | "min" | "mins" => Self::Minute,
            "second" | "seconds" | "s" | "sec" | "secs" => Self::Second,
            "millisecond" | "milliseconds" | "ms" | "msec" | "msecs" => Self::Millisecond,
            "microsecond" | "microseconds" | "us" | "usec" | "usecs" => Self::Microsecond,
            "nanosecond" | "nanoseconds" | "ns" | "nsec" | "nsecs" | "nanosec" | "nsecond" => {
                Self::Nanosecond
            }
            _ => return None,
        })
    }

    /// The unit that an argument names.
    pub(super) fn of(call: &Call, index: usize) -> Result<Self> {
        let name = call.constant_text(index)?.unwrap_or_default();
        Self::named(&name.to_ascii_lowercase()).ok_or_else(|| {
            call.error(format!(
                "{} is not a unit; use year, quarter, month, week, day, hour, minute, second, millisecond, \
                 microsecond or nanosecond",
                quoted(&name)
            ))
        })
    }

    /// Whether this is a day or longer.
    pub(super) fn is_of_dates(self) -> bool {
        self <= Self::Day
    }

    pub(super) fn length(self) -> Length {
        let micros = match self {
            Self::Year => return Length::Months(12),
            Self::Quarter => return Length::Months(3),
            Self::Month => return Length::Months(1),
            Self::Nanosecond => return Length::Nanoseconds(1),
            Self::Week => 7 * DAY,
            Self::Day => DAY,
            Self::Hour => HOUR,
            Self::Minute => MINUTE,
            Self::Second => SECOND,
            Self::Millisecond => 1000,
            Self::Microsecond => 1,
        };
        Length::Nanoseconds(i128::from(micros) * 1000)
    }

    /// The number of the unit that holds `wall`. Unit 0 holds the start of 1970.
    pub(super) fn number(self, wall: i64) -> i128 {
        match self.length() {
            Length::Months(months) => month_number(wall).div_euclid(months),
            Length::Nanoseconds(length) => ((i128::from(wall) - self.origin()) * 1000).div_euclid(length),
        }
    }

    /// The wall clock at which the unit with this number starts, which may be out of range.
    pub(super) fn start(self, number: i128) -> i128 {
        match self.length() {
            Length::Months(months) => start_of_month(number.saturating_mul(months)),
            Length::Nanoseconds(length) => number.saturating_mul(length).div_euclid(1000) + self.origin(),
        }
    }

    /// 1970 began on a Thursday.
    fn origin(self) -> i128 {
        if self == Self::Week { (-3 * DAY).into() } else { 0 }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_ascii_lowercase())
    }
}
