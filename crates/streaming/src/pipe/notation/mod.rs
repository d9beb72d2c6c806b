//! How an input spells its dates and numbers: the order of day and month, and the decimal mark.
//!
//! Casts know only SQL's spelling, which has the month first and a decimal point. Text in another is rewritten before
//! it is cast. Where no option says which a column has, the column's own values must.

mod date;
mod number;

use std::borrow::Cow;

use datafusion::common::{Result, plan_datafusion_err};
use datafusion_pipes_source::FileFormat;
use datafusion_pipes_sql::format::auto::parse_timestamp;
use datafusion_pipes_sql::format::datetime::{DateFormat, Precision, write_default};
use datafusion_pipes_sql::format::numeral::Numeral;
use datafusion_pipes_sql::kernel::quoted;
use datafusion_pipes_sql::types::SqlType;

use self::date::NumericDate;

/// What a column's text is cast to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Date,
    Timestamp,
    Integer,
    Number,
    /// Another type that an empty string is no value of.
    Other,
}

/// One of the two ways to read a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Reading {
    /// The month first, or a decimal point.
    Sql,
    /// The day first, or a decimal comma.
    European,
}

/// What one value says of its column.
enum Evidence {
    /// It reads only this way.
    Only(Reading),
    /// It reads both ways, to different values. One may be so usual that it needs no proof.
    Ambiguous(Option<Reading>),
}

impl Kind {
    pub(super) fn of(target: &SqlType) -> Option<Self> {
        Some(match target {
            SqlType::Date => Self::Date,
            SqlType::Integer | SqlType::Number { scale: 0, .. } => Self::Integer,
            SqlType::Boolean | SqlType::Time => Self::Other,
            _ if target.is_timestamp() => Self::Timestamp,
            _ => target.is_numeric().then_some(Self::Number)?,
        })
    }

    pub(super) fn is_temporal(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }

    pub(super) fn is_numeric(self) -> bool {
        matches!(self, Self::Integer | Self::Number)
    }
}

/// What the options say.
#[derive(Debug, Default)]
pub struct Notation {
    date: Option<DateFormat>,
    timestamp: Option<DateFormat>,
    mark: Option<Reading>,
}

impl Notation {
    /// Fails on a format that could match no date.
    pub fn of(format: &FileFormat) -> Result<Self> {
        let model = |option: &str, text: &Option<String>| {
            let checked = |text: &String| {
                text.parse().ok().filter(|model: &DateFormat| model.is_day_first().is_some()).ok_or_else(
                    || {
                        plan_datafusion_err!(
                            "{option} = {} lacks a day, a month or a year; write it as in 'DD/MM/YYYY'",
                            quoted(text)
                        )
                    },
                )
            };
            text.as_ref().map(checked).transpose()
        };
        Ok(Self {
            date: model("DATE_FORMAT", &format.date_format)?,
            timestamp: model("TIMESTAMP_FORMAT", &format.timestamp_format)?,
            mark: format.decimal_mark.map(|mark| if mark == b',' { Reading::European } else { Reading::Sql }),
        })
    }

    /// The formats to try, the one for `kind` first. A file's dates and timestamps are spelled alike.
    pub(super) fn models(&self, kind: Kind) -> impl Iterator<Item = &DateFormat> {
        let models = match kind {
            Kind::Date => [&self.date, &self.timestamp],
            Kind::Timestamp => [&self.timestamp, &self.date],
            _ => [&None, &None],
        };
        models.into_iter().flatten()
    }

    pub(super) fn reading(&self, kind: Kind) -> Option<Reading> {
        let reading = |is_day_first| if is_day_first { Reading::European } else { Reading::Sql };
        let mut orders =
            self.models(kind).filter(|it| it.is_year_last()).filter_map(DateFormat::is_day_first);
        if kind.is_numeric() { self.mark } else { orders.next().map(reading) }
    }

    /// `text` as SQL spells it. What only the other reading accepts gains a remark, which its cast then refuses and shows.
    pub(super) fn respell<'a>(&self, text: &'a str, kind: Kind, reading: Option<Reading>) -> Cow<'a, str> {
        if let Some(moment) = self.models(kind).find_map(|model| model.parse(text)) {
            let mut iso = String::new();
            write_default(&mut iso, moment, &SqlType::TimestampNtz, Precision::Lossless);
            return iso.into();
        }
        if let Some(iso) = date::year_first(text).filter(|_| kind.is_temporal()) {
            return iso.into();
        }
        let Some(reading) = reading else { return text.into() };
        // As seconds, these would all be dates of the early 1970s.
        let is_digits = (6..=8).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
        if kind == Kind::Date && is_digits && parse_timestamp(text).is_none() {
            return format!("{text} (which is not YYYYMMDD)").into();
        }
        let (respelled, remark) = match (kind, reading) {
            (Kind::Other, _) => return text.into(),
            (Kind::Integer | Kind::Number, Reading::Sql) => (number::read(text, '.'), "a decimal point"),
            (Kind::Integer | Kind::Number, _) => (number::read(text, ','), "a decimal comma"),
            (_, Reading::Sql) => (NumericDate::of(text).and_then(|it| it.read(reading)), "the month first"),
            _ => (NumericDate::of(text).and_then(|it| it.read(reading)), "the day first"),
        };
        match respelled {
            Some(respelled) => respelled.into(),
            None if evidence(text, kind, None).is_some() => {
                format!("{text} (the column has {remark})").into()
            }
            None => text.into(),
        }
    }
}

/// `separator` is that of a CSV file.
fn evidence(text: &str, kind: Kind, separator: Option<u8>) -> Option<Evidence> {
    match kind {
        Kind::Date | Kind::Timestamp => NumericDate::of(text)?.evidence(),
        Kind::Integer | Kind::Number => number::evidence(text, kind, separator),
        Kind::Other => None,
    }
}

/// Whether `text` is a number or a date in any spelling.
pub(super) fn is_value(text: &str) -> bool {
    Numeral::parse(text).is_some()
        || parse_timestamp(date::year_first(text).as_deref().unwrap_or(text)).is_some()
        || number::read(text, '.').or_else(|| number::read(text, ',')).is_some()
        || NumericDate::of(text).is_some()
}

/// What the values of a column so far say of it.
#[derive(Clone, Default)]
pub(super) struct Tally {
    sql: usize,
    european: usize,
    /// The first ambiguous value, and the reading that is usual for all of them.
    ambiguous: Option<(String, Option<Reading>)>,
}

impl Tally {
    pub(super) fn add(&mut self, text: &str, kind: Kind, separator: Option<u8>) {
        match evidence(text, kind, separator) {
            None => {}
            Some(Evidence::Only(Reading::Sql)) => self.sql += 1,
            Some(Evidence::Only(Reading::European)) => self.european += 1,
            Some(Evidence::Ambiguous(usual)) => {
                let (_, so_far) = self.ambiguous.get_or_insert_with(|| (text.to_owned(), usual));
                so_far.take_if(|so_far| Some(*so_far) != usual);
            }
        }
    }

    /// Whether no value depends on the reading.
    pub(super) fn is_empty(&self) -> bool {
        self.sql + self.european == 0 && self.ambiguous.is_none()
    }

    pub(super) fn has_proof_of(&self, reading: Reading) -> bool {
        0 < if reading == Reading::Sql { self.sql } else { self.european }
    }

    /// `None` while more values could decide. `Some(None)` if the values contradict each other where it matters.
    #[expect(clippy::option_option)]
    pub(super) fn verdict(&self, trusts_usual: bool) -> Option<Option<Reading>> {
        match (self.sql, self.european, &self.ambiguous) {
            (0, 0, ambiguous) => ambiguous.as_ref()?.1.filter(|_| trusts_usual).map(Some),
            (1.., 1.., Some(_)) => Some(None),
            (sql, european, _) => Some(Some(if sql < european { Reading::European } else { Reading::Sql })),
        }
    }

    /// Why `column` cannot be read without an option.
    pub(super) fn doubt(&self, column: &str, kind: Kind) -> String {
        let example = quoted(self.ambiguous.as_ref().map_or("", |(text, _)| text));
        let (could, remedy) = match kind {
            Kind::Date => ("have the day or the month first", "DATE_FORMAT to 'DD/MM/YYYY' or 'MM/DD/YYYY'"),
            Kind::Timestamp => (
                "have the day or the month first",
                "DATE_FORMAT to 'DD/MM/YYYY' or 'MM/DD/YYYY', or TIMESTAMP_FORMAT to the whole format",
            ),
            _ => ("have a decimal mark or a thousands separator", "DECIMAL_MARK to '.' or ','"),
        };
        let others = if self.sql > 0 { "its other values disagree" } else { "no other value tells" };
        format!("{column} is ambiguous: {example} could {could}, and {others}; set {remedy}")
    }
}
