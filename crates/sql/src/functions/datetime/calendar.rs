//! Months as a count from January 1970. Results are wide enough never to overflow, and may be out of range.

use chrono::{Datelike, NaiveDate};

use crate::time::{DAY, Moment, midnight};

/// The month that holds `wall`.
pub(super) fn month_number(wall: i64) -> i128 {
    let fields = Moment::naive(wall).fields();
    i128::from(fields.year() - 1970) * 12 + i128::from(fields.month0())
}

/// The wall clock at which a month starts.
pub(super) fn start_of_month(number: i128) -> i128 {
    // The calendar repeats every 400 years.
    const CYCLE_MONTHS: i128 = 400 * 12;
    const CYCLE_DAYS: i128 = 146_097;
    let (cycles, month) = (number.div_euclid(CYCLE_MONTHS), number.rem_euclid(CYCLE_MONTHS) as u32);
    let within = NaiveDate::from_ymd_opt(1970 + (month / 12) as i32, month % 12 + 1, 1).map_or(0, midnight);
    cycles * CYCLE_DAYS * i128::from(DAY) + i128::from(within)
}

/// What becomes of the last day of a month that is moved to a longer month.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LastDay {
    KeepsItsNumber,
    StaysLast,
}

/// The same day and time `months` later, or the last day of that month if it is too short.
pub(super) fn add_months(wall: i64, months: i128, last_day: LastDay) -> i128 {
    let (from, day) = (month_number(wall), i128::from(DAY));
    let time = i128::from(wall.rem_euclid(DAY));
    let date = i128::from(wall) - time;
    let last_of = |month| start_of_month(month + 1) - day;
    let same_day = start_of_month(from + months) + date - start_of_month(from);
    let last = last_of(from + months);
    time + if last_day == LastDay::StaysLast && date == last_of(from) { last } else { same_day.min(last) }
}
