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
    if let [b'.' | b',', fraction @ ..] = text {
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
    let mut start = Cursor(text.trim_ascii().as_bytes());
    if start.attempt(|cursor| cursor.name(&WEEKDAYS)).is_some() {
        start.skip_mark(&[","]);
    }
    let forms: [fn(&mut Cursor) -> Option<Moment>; 4] = [date_first, year_last, as_in_access_log, compact];
    forms.into_iter().find_map(|form| {
        let mut cursor = start;
        form(&mut cursor).filter(|_| cursor.is_done())
    })
}

/// Reads a time of day, in microseconds. An offset is dropped.
pub fn parse_time(text: &str) -> Option<i64> {
    let mut cursor = Cursor(text.trim_ascii().as_bytes());
    let time = time_and_offset(&mut cursor, 0)?;
    (cursor.is_done() && text.contains(':')).then_some(time.wall)
}

/// Which fraction of a second, as a power of ten, a `count` since 1970 is in, going by its size.
pub fn epoch_scale(count: i128) -> i8 {
    const THOUSAND_YEARS: u128 = 31_536_000_000;
    match count.unsigned_abs() / THOUSAND_YEARS {
        0 => 0,
        1..1_000 => 3,
        1_000..1_000_000 => 6,
        _ => 9,
    }
}

/// Reads an integer as microseconds since 1970.
pub fn parse_epoch(text: &str) -> Option<i128> {
    let count: i128 = text.trim_ascii().parse().ok()?;
    Some(match epoch_scale(count) {
        9 => count.div_euclid(1_000),
        scale => count * 10_i128.pow(6 - scale as u32),
    })
}

#[inline]
fn start_of_day(year: u32, month: u32, day: u32) -> Option<i64> {
    NaiveDate::from_ymd_opt(year as i32, month, day).map(midnight)
}

/// A date in any of its forms, and then perhaps a time.
fn date_first(cursor: &mut Cursor) -> Option<Moment> {
    let forms: [fn(&mut Cursor) -> Option<i64>; 4] = [year_first, all_numbers, day_and_name, name_and_day];
    let day = forms.into_iter().find_map(|form| cursor.attempt(form))?;
    if cursor.is_done() {
        return Some(Moment::naive(day));
    }
    cursor.skip_mark(&["T", ",", " at "]).then_some(())?;
    time_and_offset(cursor, day)
}

/// `2027-03-09`, `2027.03.09` or `2027-Mar-09`. In `27-03-09`, either end could be the year.
fn year_first(cursor: &mut Cursor) -> Option<i64> {
    let before = cursor.0.len();
    let year = cursor.number(4).filter(|_| before - cursor.0.len() > 2)?;
    let mark = ["-", "."].into_iter().find(|mark| cursor.eat(mark))?;
    let month = cursor.number(2).or_else(|| month_name(cursor))?;
    start_of_day(year, month, cursor.expect(mark)?.number(2)?)
}

/// `03/09/2027`, with the month first as in Snowflake, or `9.3.2027`, with the day first as everywhere.
fn all_numbers(cursor: &mut Cursor) -> Option<i64> {
    let first = cursor.number(2)?;
    if cursor.eat("/") {
        let day = cursor.number(2)?;
        return start_of_day(cursor.expect("/")?.year()?, first, day);
    }
    let month = cursor.expect(".")?.number(2)?;
    start_of_day(cursor.expect(".")?.year()?, month, first)
}

/// `09-Mar-2027`, `9th March 2027` or `09MAR2027`
fn day_and_name(cursor: &mut Cursor) -> Option<i64> {
    let day = day_of_month(cursor)?;
    cursor.skip_mark(&["-", "/", "."]);
    let month = month_name(cursor)?;
    cursor.skip_mark(&["-", "/", ","]);
    start_of_day(cursor.year()?, month, day)
}

/// `March 9, 2027` or `Mar-09-2027`
fn name_and_day(cursor: &mut Cursor) -> Option<i64> {
    let month = month_name(cursor)?;
    cursor.skip_mark(&["-", "/"]);
    let day = day_of_month(cursor)?;
    cursor.skip_mark(&["-", "/", ","]).then_some(())?;
    start_of_day(cursor.year()?, month, day)
}

fn month_name(cursor: &mut Cursor) -> Option<u32> {
    let month = cursor.name(&MONTHS)?;
    _ = (month == 9 && cursor.eat("t"), cursor.eat("."));
    Some(month)
}

fn day_of_month(cursor: &mut Cursor) -> Option<u32> {
    cursor.number(2).inspect(|_| _ = ["st", "nd", "rd", "th"].iter().any(|suffix| cursor.eat(suffix)))
}

/// `Mar 09 18:20:00 +0100 2027`
fn year_last(cursor: &mut Cursor) -> Option<Moment> {
    let month = month_name(cursor)?;
    let day = cursor.skip_blanks().number(2)?;
    let time = time_and_offset(cursor.expect(" ")?.skip_blanks(), 0)?;
    let year = cursor.expect(" ")?.skip_blanks().year()?;
    Some(Moment { wall: start_of_day(year, month, day)? + time.wall, ..time })
}

/// `09/Mar/2027:18:20:00 +0100`
fn as_in_access_log(cursor: &mut Cursor) -> Option<Moment> {
    let day = cursor.number(2)?;
    let month = cursor.expect("/")?.name(&MONTHS)?;
    let day = start_of_day(cursor.expect("/")?.year()?, month, day)?;
    time_and_offset(cursor.expect(":")?, day)
}

/// `20270309`, `20270309182000` or `20270309T182000Z`. In other years, such digits count from 1970.
fn compact(cursor: &mut Cursor) -> Option<Moment> {
    /// Stands for "no end" in many tables.
    const LAST_DATE: u32 = 99_991_231;
    let fixed = |cursor: &mut Cursor, digits: usize| {
        let before = cursor.0.len();
        cursor.number(digits).filter(|_| before - cursor.0.len() == digits)
    };
    let date =
        fixed(cursor, 8).filter(|date| (1900..3000).contains(&(date / 10_000)) || *date == LAST_DATE)?;
    let day = start_of_day(date / 10_000, date / 100 % 100, date % 100)?;
    if cursor.is_done() {
        return Some(Moment::naive(day));
    }
    cursor.eat("T");
    let time = fixed(cursor, 6)?;
    with_fraction_and_offset(
        day + time_of_day(time / 10_000, time / 100 % 100, time % 100)?,
        std::mem::take(&mut cursor.0),
    )
}

/// `HH[:MI[:SS[.FF]]] [AM] [offset]` on the day that starts at `day`.
fn time_and_offset(cursor: &mut Cursor, day: i64) -> Option<Moment> {
    let mut hour = cursor.number(2)?;
    let minute = cursor.attempt(|cursor| cursor.expect(":")?.number(2));
    let second = minute.and_then(|_| cursor.attempt(|cursor| cursor.expect(":")?.number(2)));
    let fraction = second.and_then(|_| {
        cursor.attempt(|cursor| (cursor.eat(".") || cursor.eat(",")).then(|| cursor.fraction())?)
    });
    if let Some(afternoon) = cursor.attempt(|cursor| cursor.skip_blanks().afternoon()) {
        hour = hour_of_day(hour, afternoon)?;
    }
    let time = time_of_day(hour, minute.unwrap_or(0), second.unwrap_or(0))? + fraction.unwrap_or(0);
    let offset = minute.and_then(|_| cursor.attempt(zone));
    Some(Moment { wall: day + time, offset })
}

/// `UTC`, `GMT`, or an offset. Go, Java and JavaScript write the name of the zone after that, which adds nothing.
fn zone(cursor: &mut Cursor) -> Option<i64> {
    let is_universal = cursor.skip_blanks().eat("UTC") || cursor.eat("GMT");
    let Some(offset) = cursor.attempt(Cursor::offset) else { return is_universal.then_some(0) };
    let is_name = match cursor.0.trim_ascii_start() {
        [b'(', .., b')'] | [b'[', .., b']'] => true,
        name => cursor.0.starts_with(b" ") && name.len() > 2 && name.iter().all(u8::is_ascii_uppercase),
    };
    if is_name {
        cursor.0 = &[];
    }
    Some(offset)
}
