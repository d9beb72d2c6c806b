//! Dates, times and timestamps as one kind of value, so that each cast and function is written once.
//!
//! A [`Clock`] reads a value of its type as a [`Moment`] and stores a moment as a value of its type.
//! Both check that the year is from 0 to 9999, so arithmetic on a moment's own fields cannot overflow.

mod zone;

use std::fmt;

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime};
use chrono_tz::Tz;

pub use zone::{Zone, Zones};

use crate::message::RowResult;
use crate::types::{SqlType, Zoned};

/// Microseconds in a second.
pub const SECOND: i64 = 1_000_000;
/// Microseconds in a minute.
pub const MINUTE: i64 = 60 * SECOND;
/// Microseconds in an hour.
pub const HOUR: i64 = 60 * MINUTE;
/// Microseconds in a day.
pub const DAY: i64 = 24 * HOUR;

/// The days from 1970 to the first day of the year 0 and of the year 10000.
const FIRST_DAY: i64 = -719_528;
const END_DAY: i64 = 2_932_897;

/// Why a date or a timestamp cannot be held.
pub const OUT_OF_RANGE: &str = "the year is outside 0 to 9999";

/// `micros`, if it is a wall clock within the years 0 to 9999.
#[inline]
pub fn in_range(micros: impl TryInto<i64>) -> RowResult<i64> {
    let micros = micros.try_into().ok().filter(|micros| (FIRST_DAY * DAY..END_DAY * DAY).contains(micros));
    micros.ok_or_else(|| OUT_OF_RANGE.to_owned())
}

/// The wall clock at the start of `date`.
#[inline]
pub fn midnight(date: NaiveDate) -> i64 {
    const DAYS_FROM_YEAR_ONE_TO_1970: i64 = 719_163;
    (i64::from(date.num_days_from_ce()) - DAYS_FROM_YEAR_ONE_TO_1970) * DAY
}

/// A wall clock, and the offset that makes it an instant if it is one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Moment {
    /// Microseconds since 1970 on the local clock. A TIME is on the first day.
    pub wall: i64,
    /// Microseconds by which the local clock is ahead of UTC.
    pub offset: Option<i64>,
}

impl Moment {
    /// A wall clock in no zone.
    pub fn naive(wall: i64) -> Self {
        Self { wall, offset: None }
    }

    /// Microseconds since 1970 in UTC. A wall clock in no zone counts as UTC.
    pub fn instant(self) -> i64 {
        self.wall - self.offset.unwrap_or(0)
    }

    /// The wall clock's fields.
    pub fn fields(self) -> NaiveDateTime {
        DateTime::from_timestamp_micros(self.wall).unwrap_or_default().naive_utc()
    }
}

/// A date, time or timestamp type, together with the session's zone.
#[derive(Debug, Clone)]
pub struct Clock {
    sql_type: SqlType,
    zone: Zone,
}

impl Clock {
    /// The clock of `sql_type`, which must be temporal.
    pub fn new(sql_type: &SqlType, session_zone: Tz) -> Self {
        Self { sql_type: sql_type.clone(), zone: Zone::new(session_zone) }
    }

    /// The type whose values this reads and stores.
    pub fn sql_type(&self) -> &SqlType {
        &self.sql_type
    }

    /// What a value of this type shows.
    #[inline]
    pub fn read(&mut self, value: Zoned) -> RowResult<Moment> {
        let offset = match self.sql_type {
            SqlType::TimestampLtz => Some(self.zone.offset_at(value.instant)),
            SqlType::TimestampTz => Some(i64::from(value.offset_minutes) * MINUTE),
            _ => None,
        };
        Ok(Moment { wall: in_range(value.instant.saturating_add(offset.unwrap_or(0)))?, offset })
    }

    /// `moment` as a value of this type. An offset is dropped or taken from the session's zone, as needed.
    #[inline]
    pub fn store(&mut self, moment: Moment) -> RowResult<Zoned> {
        let wall = in_range(moment.wall)?;
        let (instant, offset) = match (&self.sql_type, moment.offset) {
            (SqlType::Time, _) => (wall.rem_euclid(DAY), 0),
            (SqlType::TimestampLtz | SqlType::TimestampTz, Some(offset)) => (wall - offset, offset),
            (SqlType::TimestampLtz, None) => (self.zone.instant_of(wall), 0),
            (SqlType::TimestampTz, None) => {
                let instant = self.zone.instant_of(wall);
                let offset = self.zone.offset_at(instant);
                // Offsets from before standard time have seconds, which the type cannot hold.
                (instant + offset % MINUTE, offset)
            }
            _ => (wall, 0),
        };
        Ok(Zoned { instant, offset_minutes: (offset / MINUTE) as i16 })
    }

    /// What the session's clocks show at `instant`.
    pub fn in_session(&mut self, instant: i64) -> Moment {
        self.zone.moment_at(instant)
    }

    /// A count of microseconds since 1970 as a value of this type. A type without a zone gets UTC's clock.
    pub fn store_epoch(&mut self, micros: i128) -> RowResult<Zoned> {
        let micros = in_range(micros)?;
        let moment = match self.sql_type {
            SqlType::TimestampLtz | SqlType::TimestampTz => self.in_session(micros),
            _ => Moment::naive(micros),
        };
        self.store(moment)
    }
}

/// The type, and the zone unless it is UTC: what tells one kernel's clock from another's.
impl fmt::Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.zone.tz() {
            Tz::UTC => self.sql_type.fmt(f),
            zone => write!(f, "{} in {zone}", self.sql_type),
        }
    }
}
