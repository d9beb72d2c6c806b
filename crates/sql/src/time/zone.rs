//! Offsets of IANA time zones, cached because neighbouring rows are nearly always close in time.
//!
//! A wall clock in a gap takes the offset from before the change, and one in an overlap the earlier instant.
//! The zone database ends with 2099; later years follow the rules of its last ones.

use chrono::{Datelike, NaiveDate, NaiveDateTime, Offset, TimeZone};
use chrono_tz::Tz;
use foldhash::HashMap;

use super::{DAY, END_DAY, FIRST_DAY, Moment, SECOND, midnight};
use crate::message::{RowResult, quoted};

const LAST_LISTED_YEAR: i32 = 2099;

/// One time zone. Instants, wall clocks and offsets are all in microseconds.
#[derive(Debug, Clone)]
pub struct Zone {
    tz: Tz,
    /// The day last asked about, and the offset if it is the same from the day before to the day after.
    steady: (i64, Option<i64>),
}

impl Zone {
    /// The zone `tz`, with nothing cached.
    pub fn new(tz: Tz) -> Self {
        Self { tz, steady: (i64::MIN, None) }
    }

    /// Which zone this is.
    pub fn tz(&self) -> Tz {
        self.tz
    }

    /// The offset in force at `instant`.
    #[inline]
    pub fn offset_at(&mut self, instant: i64) -> i64 {
        self.steady_offset(instant).unwrap_or_else(|| self.look_up(instant))
    }

    /// What the zone's clocks show at `instant`.
    #[inline]
    pub fn moment_at(&mut self, instant: i64) -> Moment {
        let offset = self.offset_at(instant);
        Moment { wall: instant.saturating_add(offset), offset: Some(offset) }
    }

    /// The instant at which the zone's clocks show `wall`.
    #[inline]
    pub fn instant_of(&mut self, wall: i64) -> i64 {
        let offset = self.steady_offset(wall).unwrap_or_else(|| {
            let earliest = self.tz.offset_from_local_datetime(&listed(wall)).earliest();
            earliest.map_or_else(|| self.look_up(wall.saturating_sub(DAY)), |offset| micros(&offset))
        });
        wall.saturating_sub(offset)
    }

    /// The offset, unless it changes within a day of `time`, which may therefore be a wall clock or an instant.
    /// No zone has changed its offset and changed it back within three days.
    #[inline]
    fn steady_offset(&mut self, time: i64) -> Option<i64> {
        let day = time.div_euclid(DAY);
        if day != self.steady.0 {
            let offset = self.look_up((day - 1).saturating_mul(DAY));
            self.steady = (day, (offset == self.look_up((day + 2).saturating_mul(DAY))).then_some(offset));
        }
        self.steady.1
    }

    fn look_up(&self, instant: i64) -> i64 {
        micros(&self.tz.offset_from_utc_datetime(&listed(instant)))
    }
}

fn micros(offset: &impl Offset) -> i64 {
    i64::from(offset.fix().local_minus_utc()) * SECOND
}

/// `time`, or its like in a listed year whose weekdays fall on the same dates from March on.
fn listed(time: i64) -> NaiveDateTime {
    let fields = |time| Moment::naive(time).fields();
    let time = time.clamp(FIRST_DAY * DAY, END_DAY * DAY);
    let unmoved = fields(time);
    if unmoved.year() <= LAST_LISTED_YEAR {
        return unmoved;
    }
    let march = |year| NaiveDate::from_ymd_opt(year, 3, 1).map_or(0, midnight);
    let mut shifts = (0..=LAST_LISTED_YEAR).rev().map(|year| march(unmoved.year()) - march(year));
    fields(time - shifts.find(|shift| shift % (7 * DAY) == 0).unwrap_or(0))
}

/// The zones that the rows of a batch have named so far.
#[derive(Debug, Clone, Default)]
pub struct Zones {
    positions: HashMap<&'static str, usize>,
    known: Vec<(&'static str, Zone)>,
    last: usize,
}

impl Zones {
    /// The zone with this IANA name.
    #[inline]
    pub fn named(&mut self, name: &str) -> RowResult<&mut Zone> {
        if self.known.get(self.last).is_none_or(|(last, _)| *last != name) {
            self.last = self.position(name)?;
        }
        Ok(&mut self.known[self.last].1)
    }

    fn position(&mut self, name: &str) -> RowResult<usize> {
        if let Some(&position) = self.positions.get(name) {
            return Ok(position);
        }
        let tz: Tz = name.parse().map_err(|_| {
            format!(
                "{} is not a time zone; use an IANA name in its own case, such as 'Europe/Berlin'",
                quoted(name)
            )
        })?;
        self.positions.insert(tz.name(), self.known.len());
        self.known.push((tz.name(), Zone::new(tz)));
        Ok(self.known.len() - 1)
    }
}
