//! The forms in which a date, a time or a timestamp is recognised without a format.

use chrono::NaiveDate;

use super::cursor::{Cursor, MONTHS, WEEKDAYS, hour_of_day, time_of_day};
use crate::time::{Moment, midnight};

/// Reads `YYYY-MM-DDTHH:MI:SS`, with an optional fraction and offset, by position.
///
/// Nearly every timestamp in a record has this layout. Whatever this accepts, [`parse_timestamp`] reads
/// the same way.
#[inline]
pub fn parse_fixed_iso(text: &[u8]) -> Option<Moment> {
    let (head, tail) = text.split_first_chunk::<19>()?;
    let word = |at: usize| u64::from_le_bytes(std::array::from_fn(|index| head[at + index]));
    let (date, time) = (digits(word(0), *b"0000-00-")?, digits(word(11), *b"00:00:00")?);
    let day = [head[8], head[9]].map(|digit| u32::from(digit.wrapping_sub(b'0')));
    if day[0] > 9 || day[1] > 9 || !matches!(head[10], b'T' | b' ') {
        return None;
    }
    let pair = |digits: [u8; 8], at: usize| u32::from(digits[at]) * 10 + u32::from(digits[at + 1]);
    let year = pair(date, 0) * 100 + pair(date, 2);
    let mut wall = start_of_day(year, pair(date, 5), day[0] * 10 + day[1])?
        + time_of_day(pair(time, 0), pair(time, 3), pair(time, 6))?;
    let mut cursor = Cursor(tail);
    if let [b'.', fraction @ ..] = tail {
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

/// The digits of eight bytes, if they have a digit wherever `layout` has `0` and its other bytes elsewhere.
#[inline]
fn digits(word: u64, layout: [u8; 8]) -> Option<[u8; 8]> {
    let values = word ^ u64::from_le_bytes(layout);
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
