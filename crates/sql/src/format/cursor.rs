//! Reads the fields of a date or a time, one at a time. A method that fails may have moved the cursor.

use crate::time::{HOUR, MINUTE, SECOND};

pub(super) const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const WEEKDAYS: [&str; 7] =
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

#[derive(Clone, Copy)]
pub(super) struct Cursor<'a>(pub(super) &'a [u8]);

impl Cursor<'_> {
    pub(super) fn is_done(self) -> bool {
        self.0.is_empty()
    }

    /// Runs `read`, and goes back if it fails.
    pub(super) fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let mut ahead = *self;
        read(&mut ahead).inspect(|_| *self = ahead)
    }

    /// Takes `word` in any case, if it is next.
    pub(super) fn eat(&mut self, word: &str) -> bool {
        let split = self.0.split_at_checked(word.len());
        let found = split.filter(|(next, _)| next.eq_ignore_ascii_case(word.as_bytes()));
        found.map(|(_, rest)| self.0 = rest).is_some()
    }

    pub(super) fn expect(&mut self, word: &str) -> Option<&mut Self> {
        self.eat(word).then_some(self)
    }

    pub(super) fn skip_blanks(&mut self) -> &mut Self {
        self.0 = self.0.trim_ascii_start();
        self
    }

    /// One to `most` digits, where `most` is at most nine.
    pub(super) fn number(&mut self, most: usize) -> Option<u32> {
        let count = self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(count);
        self.0 = rest;
        (count > 0).then(|| digits.iter().fold(0, |value, digit| value * 10 + u32::from(digit - b'0')))
    }

    /// A year of two or four digits.
    pub(super) fn year(&mut self) -> Option<u32> {
        let before = self.0.len();
        let year = self.number(4)?;
        match before - self.0.len() {
            2 => Some(year_of_century(year)),
            digits => (digits == 4).then_some(year),
        }
    }

    /// Takes any of `marks` if it is next, and the blanks after it. Whether there was either.
    pub(super) fn skip_mark(&mut self, marks: &[&str]) -> bool {
        let before = self.0.len();
        _ = marks.iter().any(|mark| self.eat(mark));
        self.skip_blanks().0.len() < before
    }

    /// One to nine digits after a point, cut to microseconds.
    #[inline]
    pub(super) fn fraction(&mut self) -> Option<i64> {
        const NANOSECONDS_PER_DIGIT: [u32; 10] =
            [0, 100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1_000, 100, 10, 1];
        let before = self.0.len();
        let digits = self.number(9)?;
        Some(i64::from(digits * NANOSECONDS_PER_DIGIT[before - self.0.len()] / 1000))
    }

    /// The number, from 1, of the name that is next, in full or as its first three letters.
    pub(super) fn name(&mut self, names: &[&str]) -> Option<u32> {
        let position = names.iter().position(|name| self.eat(name) || self.eat(&name[..3]))?;
        Some(position as u32 + 1)
    }

    /// Whether `PM` is next, as opposed to `AM`.
    pub(super) fn afternoon(&mut self) -> Option<bool> {
        if self.eat("PM") { Some(true) } else { self.expect("AM").map(|_| false) }
    }

    /// `Z`, `+hh`, `+hhmm` or `+hh:mm`, in microseconds.
    pub(super) fn offset(&mut self) -> Option<i64> {
        if self.eat("Z") {
            return Some(0);
        }
        let sign = if self.eat("-") { -1 } else { self.expect("+").map(|_| 1)? };
        let hours = self.number(2)?;
        let minutes = self.attempt(|cursor| {
            cursor.eat(":");
            cursor.number(2)
        });
        Some(sign * time_of_day(hours, minutes.unwrap_or(0), 0)?)
    }
}

/// Two digits stand for 1970 to 2069.
pub(super) fn year_of_century(digits: u32) -> u32 {
    1970 + (digits + 30) % 100
}

/// Microseconds since midnight, if there is such a time.
#[inline]
pub(super) fn time_of_day(hour: u32, minute: u32, second: u32) -> Option<i64> {
    (hour < 24 && minute < 60 && second < 60)
        .then(|| i64::from(hour) * HOUR + i64::from(minute) * MINUTE + i64::from(second) * SECOND)
}

/// The hour of the day that a twelve-hour clock shows.
pub(super) fn hour_of_day(hour: u32, afternoon: bool) -> Option<u32> {
    (hour <= 12).then_some(hour % 12 + if afternoon { 12 } else { 0 })
}
