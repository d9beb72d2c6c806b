//! Dates such as `03/04/2031`, whose first two numbers could each be the day.

use super::{Evidence, Reading};

/// `2031/04/03` with hyphens, since a cast refuses it as Snowflake's does.
pub(super) fn year_first(text: &str) -> Option<String> {
    let (year, _) = text.trim_ascii().split_once('/')?;
    (year.len() == 4 && year.bytes().all(|byte| byte.is_ascii_digit())).then(|| text.replacen('/', "-", 2))
}

pub(super) struct NumericDate<'a> {
    first: u8,
    second: u8,
    mark: char,
    /// The year, and any time.
    rest: &'a str,
}

impl<'a> NumericDate<'a> {
    pub(super) fn of(text: &'a str) -> Option<Self> {
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        let field = |text: &'a str| {
            let (number, rest) = text.split_at(Some(digits(text)).filter(|&count| count <= 2)?);
            Some((number.parse::<u8>().ok()?, rest))
        };
        let (first, rest) = field(text.trim_ascii())?;
        let mark = rest.chars().next().filter(|mark| matches!(mark, '/' | '.' | '-'))?;
        let (second, rest) = field(&rest[1..])?;
        let rest = rest.strip_prefix(mark)?;
        // With hyphens, two digits at the start could be the year too.
        (digits(rest) == 4 || digits(rest) == 2 && mark != '-').then_some(Self { first, second, mark, rest })
    }

    fn month_and_day(&self, reading: Reading) -> Option<(u8, u8)> {
        let (month, day) =
            if reading == Reading::Sql { (self.first, self.second) } else { (self.second, self.first) };
        ((1..=12).contains(&month) && (1..=31).contains(&day)).then_some((month, day))
    }

    /// As SQL spells it.
    pub(super) fn read(&self, reading: Reading) -> Option<String> {
        self.month_and_day(reading).map(|(month, day)| format!("{month:02}/{day:02}/{}", self.rest))
    }

    pub(super) fn evidence(&self) -> Option<Evidence> {
        match (self.month_and_day(Reading::Sql), self.month_and_day(Reading::European)) {
            (sql, european) if sql == european => None,
            (_, None) => Some(Evidence::Only(Reading::Sql)),
            (None, _) => Some(Evidence::Only(Reading::European)),
            _ => Some(Evidence::Ambiguous((self.mark == '.').then_some(Reading::European))),
        }
    }
}
