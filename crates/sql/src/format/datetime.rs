//! Format models for dates and times, such as `YYYY-MM-DD HH24:MI:SS.FF3`, for printing and for parsing.

use std::fmt::Write;
use std::str::FromStr;

use chrono::{Datelike, NaiveDate, Timelike};

use super::cursor::{Cursor, MONTHS, WEEKDAYS, hour_of_day, time_of_day, year_of_century};
use crate::message::quoted;
use crate::time::{HOUR, MINUTE, Moment, SECOND, midnight};
use crate::types::SqlType;

/// A parsed format model.
#[derive(Debug, Clone)]
pub struct DateFormat(Vec<Element>);

#[derive(Debug, Clone, Copy)]
enum Element {
    Literal(char),
    /// A field, padded with zeros to this width.
    Number(Field, usize),
    MonthName,
    MonthAbbreviation,
    WeekdayAbbreviation,
    Meridiem,
    /// This many digits of the fraction of a second.
    Fraction(usize),
    OffsetHours,
    /// Hours and minutes, with this between them.
    Offset(&'static str),
}

#[derive(Debug, Clone, Copy)]
enum Field {
    Year,
    YearOfCentury,
    Month,
    Day,
    Hour,
    HourOfHalfDay,
    Minute,
    Second,
}

/// Each name comes before those that it starts with.
const ELEMENTS: &[(&str, Element)] = &[
    ("YYYY", Element::Number(Field::Year, 4)),
    ("UUUU", Element::Number(Field::Year, 4)),
    ("YY", Element::Number(Field::YearOfCentury, 2)),
    ("Y", Element::Number(Field::Year, 1)),
    ("MMMM", Element::MonthName),
    ("MM", Element::Number(Field::Month, 2)),
    ("MON", Element::MonthAbbreviation),
    ("MO", Element::Number(Field::Month, 1)),
    ("DD", Element::Number(Field::Day, 2)),
    ("DY", Element::WeekdayAbbreviation),
    ("D", Element::Number(Field::Day, 1)),
    ("HH24", Element::Number(Field::Hour, 2)),
    ("HH12", Element::Number(Field::HourOfHalfDay, 2)),
    ("HH", Element::Number(Field::Hour, 2)),
    ("H24", Element::Number(Field::Hour, 1)),
    ("H12", Element::Number(Field::HourOfHalfDay, 1)),
    ("H", Element::Number(Field::Hour, 1)),
    ("AM", Element::Meridiem),
    ("PM", Element::Meridiem),
    ("P", Element::Meridiem),
    ("MI", Element::Number(Field::Minute, 2)),
    ("ME", Element::Number(Field::Minute, 1)),
    ("SS", Element::Number(Field::Second, 2)),
    ("S", Element::Number(Field::Second, 1)),
    ("FF", Element::Fraction(9)),
    ("TZH:TZM", Element::Offset(":")),
    ("TZHTZM", Element::Offset("")),
    ("TZH", Element::OffsetHours),
];

impl FromStr for DateFormat {
    type Err = String;

    fn from_str(model: &str) -> Result<Self, String> {
        let mut elements = Vec::new();
        let mut rest = model;
        while let Some(next) = rest.chars().next() {
            let mut cursor = Cursor(rest.as_bytes());
            if let Some(&(_, mut element)) = ELEMENTS.iter().find(|(name, _)| cursor.eat(name)) {
                if let Element::Fraction(digits) = &mut element {
                    *digits = cursor.number(1).map_or(*digits, |given| given as usize);
                }
                elements.push(element);
                rest = &rest[rest.len() - cursor.0.len()..];
            } else if next == '"' {
                let unclosed = || format!("the format {} has an unclosed double quote", quoted(model));
                let (literal, after) = rest[1..].split_once('"').ok_or_else(unclosed)?;
                elements.extend(literal.chars().map(Element::Literal));
                rest = after;
            } else {
                elements.push(Element::Literal(next));
                rest = &rest[next.len_utf8()..];
            }
        }
        Ok(Self(elements))
    }
}

impl DateFormat {
    /// Prints `moment`. One without an offset counts as UTC.
    pub fn write(&self, out: &mut String, moment: Moment) {
        let fields = moment.fields();
        let offset = moment.offset.unwrap_or(0);
        for element in &self.0 {
            match *element {
                Element::Literal(character) => out.push(character),
                Element::Number(field, width) => {
                    let value = match field {
                        Field::Year => fields.year() as u32,
                        Field::YearOfCentury => fields.year() as u32 % 100,
                        Field::Month => fields.month(),
                        Field::Day => fields.day(),
                        Field::Hour => fields.hour(),
                        Field::HourOfHalfDay => fields.hour12().1,
                        Field::Minute => fields.minute(),
                        Field::Second => fields.second(),
                    };
                    let _ = write!(out, "{value:0width$}");
                }
                Element::MonthName => out.push_str(MONTHS[fields.month0() as usize]),
                Element::MonthAbbreviation => out.push_str(&MONTHS[fields.month0() as usize][..3]),
                Element::WeekdayAbbreviation => out.push_str(&WEEKDAYS[fields.weekday() as usize][..3]),
                Element::Meridiem => out.push_str(if fields.hour12().0 { "PM" } else { "AM" }),
                Element::Fraction(digits) => write_fraction(out, moment, digits),
                Element::OffsetHours => write_offset(out, offset, None),
                Element::Offset(separator) => write_offset(out, offset, Some(separator)),
            }
        }
    }

    /// Whether the day comes before the month. `None` unless it has a day, a month and a year.
    pub fn is_day_first(&self) -> Option<bool> {
        let position = |is: fn(&Element) -> bool| self.0.iter().position(is);
        position(|it| matches!(it, Element::Number(Field::Year | Field::YearOfCentury, _)))?;
        let month = position(|it| {
            matches!(it, Element::Number(Field::Month, _) | Element::MonthName | Element::MonthAbbreviation)
        })?;
        Some(position(|it| matches!(it, Element::Number(Field::Day, _)))? < month)
    }

    /// Whether it ends its date with the year, after a day and a month that are both numbers.
    pub fn is_year_last(&self) -> bool {
        let mut fields = self.0.iter().filter(|it| matches!(it, Element::Number(..)));
        matches!(fields.nth(2), Some(Element::Number(Field::Year | Field::YearOfCentury, _)))
    }

    /// Reads `text`. Fields that the model lacks are those of the start of 1970.
    pub fn parse(&self, text: &str) -> Option<Moment> {
        let mut cursor = Cursor(text.trim_ascii().as_bytes());
        let (mut year, mut month, mut day) = (1970, 1, 1);
        let (mut hour, mut minute, mut second, mut fraction) = (0, 0, 0, 0);
        let (mut afternoon, mut offset) = (None, None);
        for element in &self.0 {
            match *element {
                Element::Literal(' ') => _ = cursor.skip_blanks(),
                Element::Literal(character) => _ = cursor.expect(character.encode_utf8(&mut [0; 4]))?,
                Element::Number(Field::Year, _) => {
                    year = cursor.attempt(Cursor::year).or_else(|| cursor.number(4))?;
                }
                Element::Number(Field::YearOfCentury, _) => year = year_of_century(cursor.number(2)?),
                Element::Number(Field::Month, _) => month = cursor.number(2)?,
                Element::Number(Field::Day, _) => day = cursor.number(2)?,
                Element::Number(Field::Hour, _) => hour = cursor.number(2)?,
                Element::Number(Field::HourOfHalfDay, _) => {
                    hour = cursor.number(2).filter(|&hour| hour <= 12)?;
                }
                Element::Number(Field::Minute, _) => minute = cursor.number(2)?,
                Element::Number(Field::Second, _) => second = cursor.number(2)?,
                Element::MonthName | Element::MonthAbbreviation => month = cursor.name(&MONTHS)?,
                Element::WeekdayAbbreviation => _ = cursor.name(&WEEKDAYS)?,
                Element::Meridiem => afternoon = Some(cursor.afternoon()?),
                Element::Fraction(0) => {}
                Element::Fraction(_) => fraction = cursor.fraction()?,
                Element::OffsetHours | Element::Offset(_) => offset = Some(cursor.offset()?),
            }
        }
        // A 24-hour field beside `PM` is left as it is.
        if let Some(afternoon) = afternoon.filter(|&afternoon| !(afternoon && hour > 12)) {
            hour = hour_of_day(hour, afternoon)?;
        }
        let day = midnight(NaiveDate::from_ymd_opt(year as i32, month, day)?);
        cursor
            .is_done()
            .then_some(Moment { wall: day + time_of_day(hour, minute, second)? + fraction, offset })
    }
}

/// How much of a fraction of a second is printed when no model is given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    /// Milliseconds of a timestamp and none of a time, as a cast to VARCHAR prints.
    Usual,
    /// As usual, but all of it when that would lose a digit.
    Lossless,
}

/// Prints a value of `sql_type` without a model.
pub fn write_default(out: &mut String, moment: Moment, sql_type: &SqlType, precision: Precision) {
    let fields = moment.fields();
    let (date, time) = (fields.date(), fields.time().with_nanosecond(0).unwrap_or_default());
    let (_, digits, unit) = match sql_type {
        SqlType::Date => (write!(out, "{date}"), 0, SECOND),
        SqlType::Time => (write!(out, "{time}"), 0, SECOND),
        _ => (write!(out, "{date} {time}"), 3, SECOND / 1000),
    };
    let digits = if precision == Precision::Lossless && moment.wall % unit != 0 { 6 } else { digits };
    if digits > 0 {
        out.push('.');
        write_fraction(out, moment, digits);
    }
    match moment.offset {
        None => {}
        Some(0) => out.push_str(" Z"),
        Some(offset) => {
            out.push(' ');
            write_offset(out, offset, Some(""));
        }
    }
}

fn write_fraction(out: &mut String, moment: Moment, digits: usize) {
    let end = out.len() + digits;
    let _ = write!(out, "{:06}000", moment.wall.rem_euclid(SECOND));
    out.truncate(end);
}

fn write_offset(out: &mut String, offset: i64, before_minutes: Option<&str>) {
    let _ = write!(out, "{}{:02}", if offset < 0 { '-' } else { '+' }, offset.abs() / HOUR);
    if let Some(separator) = before_minutes {
        let _ = write!(out, "{separator}{:02}", offset.abs() % HOUR / MINUTE);
    }
}
