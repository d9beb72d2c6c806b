//! The forms in which a date, a time or a timestamp is recognised without a format.

use chrono::NaiveDate;

use super::cursor::{Cursor, MONTHS, WEEKDAYS, hour_of_day, time_of_day};
use crate::time::{Moment, midnight};

/// Reads `YYYY-MM-DDTHH:MI:SS`, with an optional fraction and offset, by position.
///
/// Nearly every timestamp in a record has this layout. Whatever this accepts, [`parse_timestamp`] reads
/// the same way.
#[derive(Debug, Clone, Copy)]
pub struct FixedIso {
    /// The last date that was read, which the next record nearly always has too.
    date: [u8; 10],
    start_of_date: i64,
}

impl Default for FixedIso {
    fn default() -> Self {
        Self { date: *b"1970-01-01", start_of_date: 0 }
    }
}

impl FixedIso {
    /// Declines any other layout.
    #[inline]
    pub fn parse(&mut self, text: &[u8]) -> Option<Moment> {
        let (date, rest) = text.split_first_chunk()?;
        let (time, rest) = match rest {
            [] => return start_of_date(date).map(Moment::naive),
            [b'T' | b' ', rest @ ..] => rest.split_first_chunk()?,
            _ => return None,
        };
        if *date != self.date {
            *self = Self { date: *date, start_of_date: start_of_date(date)? };
        }
        let time = digits(*time, *b"00:00:00")?;
        let wall = self.start_of_date + time_of_day(pair(time, 0), pair(time, 3), pair(time, 6))?;
        if rest.is_empty() { Some(Moment::naive(wall)) } else { with_fraction_and_offset(wall, rest) }
    }
}

/// Reads `YYYY-MM-DD`.
fn start_of_date(date: &[u8; 10]) -> Option<i64> {
    let (head, tail) =
        (digits(*date.first_chunk()?, *b"0000-00-")?, digits(*date.last_chunk()?, *b"00-00-00")?);
    start_of_day(pair(head, 0) * 100 + pair(head, 2), pair(head, 5), pair(tail, 6))
}

fn with_fraction_and_offset(mut wall: i64, text: &[u8]) -> Option<Moment> {
    let mut cursor = Cursor(text);
    if let [b'.', fraction @ ..] = text {
        cursor = Cursor(fraction);
        wall += cursor.fraction()?;
    }
    let offset = match cursor.0 {
        [] => None,
        [b'Z'] => Some(0),
        _ => Some(cursor.offset().filter(|_| cursor.is_done())?),
    };
    Some(Moment { wall, offset })
}

#[inline]
fn pair(digits: [u8; 8], at: usize) -> u32 {
    u32::from(digits[at]) * 10 + u32::from(digits[at + 1])
}

/// The digits of eight bytes, if they have a digit wherever `layout` has `0` and its other bytes elsewhere.
#[inline]
fn digits(bytes: [u8; 8], layout: [u8; 8]) -> Option<[u8; 8]> {
    let values = u64::from_le_bytes(bytes) ^ u64::from_le_bytes(layout);
    // Adding these sets the high bit of a digit above nine, and of a separator that differs.
    let headroom = u64::from_le_bytes(layout.map(|byte| if byte == b'0' { 0x76 } else { 0x7f }));
    ((values | values.wrapping_add(headroom)) & 0x8080_8080_8080_8080 == 0).then(|| values.to_le_bytes())
}

/// Reads a date, with or without a time and an offset, in any recognised form.
pub fn parse_timestamp(text: &str) -> Option<Moment> {
    let forms: [fn(&mut Cursor) -> Option<Moment>; 3] = [date_first, as_in_mail, year_last];
    forms.into_iter().find_map(|form| {
        let mut cursor = Cursor(text.trim_ascii().as_bytes());
        form(&mut cursor).filter(|_| cursor.is_done())
    })
}

/// Reads a time of day, in microseconds. An offset is dropped.
pub fn parse_time(text: &str) -> Option<i64> {
    let mut cursor = Cursor(text.trim_ascii().as_bytes());
    let time = time_and_offset(&mut cursor, 0)?;
    (cursor.is_done() && text.contains(':')).then_some(time.wall)
}

/// Reads an integer as microseconds since 1970. Its size says whether it counts seconds or a fraction of one.
pub fn parse_epoch(text: &str) -> Option<i128> {
    const THOUSAND_YEARS: u128 = 31_536_000_000;
    let count: i128 = text.trim_ascii().parse().ok()?;
    Some(match count.unsigned_abs() / THOUSAND_YEARS {
        0 => count * 1_000_000,
        1..1_000 => count * 1_000,
        1_000..1_000_000 => count,
        _ => count.div_euclid(1_000),
    })
}

#[inline]
fn start_of_day(year: u32, month: u32, day: u32) -> Option<i64> {
    NaiveDate::from_ymd_opt(year as i32, month, day).map(midnight)
}

/// `2027-03-09`, `09-Mar-2027` or `03/09/2027`, and then perhaps a time.
fn date_first(cursor: &mut Cursor) -> Option<Moment> {
    let first = cursor.number(4)?;
    let day = if cursor.eat("/") {
        let day = cursor.number(2)?;
        start_of_day(cursor.expect("/")?.number(4)?, first, day)?
    } else if let Some(month) = cursor.expect("-")?.name(&MONTHS) {
        start_of_day(cursor.expect("-")?.number(4)?, month, first)?
    } else {
        start_of_day(first, cursor.number(2)?, cursor.expect("-")?.number(2)?)?
    };
    if cursor.is_done() {
        return Some(Moment::naive(day));
    }
    if !cursor.eat("T") {
        cursor.expect(" ")?.skip_blanks();
    }
    time_and_offset(cursor, day)
}

/// `Tue, 09 Mar 2027 18:20:00 +0100`
fn as_in_mail(cursor: &mut Cursor) -> Option<Moment> {
    cursor.name(&WEEKDAYS)?;
    let day = cursor.expect(",")?.skip_blanks().number(2)?;
    let month = cursor.skip_blanks().name(&MONTHS)?;
    let day = start_of_day(cursor.skip_blanks().number(4)?, month, day)?;
    time_and_offset(cursor.expect(" ")?.skip_blanks(), day)
}

/// `Tue Mar 09 18:20:00 +0100 2027`
fn year_last(cursor: &mut Cursor) -> Option<Moment> {
    cursor.name(&WEEKDAYS)?;
    let month = cursor.skip_blanks().name(&MONTHS)?;
    let day = cursor.skip_blanks().number(2)?;
    let time = time_and_offset(cursor.expect(" ")?.skip_blanks(), 0)?;
    let year = cursor.expect(" ")?.skip_blanks().number(4)?;
    Some(Moment { wall: start_of_day(year, month, day)? + time.wall, ..time })
}

/// `HH[:MI[:SS[.FF]]] [AM] [offset]` on the day that starts at `day`.
fn time_and_offset(cursor: &mut Cursor, day: i64) -> Option<Moment> {
    let mut hour = cursor.number(2)?;
    let minute = cursor.attempt(|cursor| cursor.expect(":")?.number(2));
    let second = minute.and_then(|_| cursor.attempt(|cursor| cursor.expect(":")?.number(2)));
    let fraction = second.and_then(|_| cursor.attempt(|cursor| cursor.expect(".")?.fraction()));
    if let Some(afternoon) = cursor.attempt(|cursor| cursor.skip_blanks().afternoon()) {
        hour = hour_of_day(hour, afternoon)?;
    }
    let time = time_of_day(hour, minute.unwrap_or(0), second.unwrap_or(0))? + fraction.unwrap_or(0);
    let offset = minute.and_then(|_| cursor.attempt(|cursor| cursor.skip_blanks().offset()));
    Some(Moment { wall: day + time, offset })
}
