//! `OPTIMIZE`, `VACUUM`, and the table options that say how a table is kept.

use std::time::Duration;

use datafusion::common::{Result, TableReference, plan_datafusion_err};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::cursor::Cursor;
use crate::quantity::{parse_any_duration, parse_size};

const TIME: Measure = Measure {
    units: &["MILLISECOND", "SECOND", "MINUTE", "HOUR", "DAY"],
    parse: |text| parse_any_duration(text)?.as_millis().try_into().ok(),
    // Other engines keep these numbers in 64 signed bits, and counts in 32.
    range: (0, i64::MAX as u64),
    description: "a whole number of MILLISECONDS, SECONDS, MINUTES, HOURS or DAYS, such as '3 hours'",
};
const SIZE: Measure = Measure {
    units: &["KB", "MB", "GB"],
    parse: |text| parse_size(text).ok().map(u64::from),
    range: (1, i64::MAX as u64),
    description: "a positive whole number of KB, MB or GB, such as '128MB'",
};
const COUNT: Measure = Measure {
    units: &[""],
    parse: |text| text.parse().ok(),
    range: (1, i32::MAX as u64),
    description: "a whole number from 1 to 2147483647",
};

/// A statement that tidies a table.
#[derive(Debug, Clone)]
pub enum UpkeepStatement {
    /// `OPTIMIZE name`
    Optimize(TableReference),
    /// `VACUUM name [RETAIN time]`
    Vacuum(TableReference, Option<Duration>),
}

/// A table option of upkeep with its value, or `None` to unset it. Times are in milliseconds.
#[derive(Debug, Clone, Copy)]
pub enum UpkeepOption {
    /// `UPKEEP`
    Enabled(Option<bool>),
    /// `MIN_SNAPSHOTS`
    MinSnapshots(Option<u64>),
    /// `SNAPSHOT_RETENTION`
    SnapshotRetention(Option<u64>),
    /// `FILE_RETENTION`
    FileRetention(Option<u64>),
    /// `MAX_FOLLOWER_LAG`
    MaxFollowerLag(Option<u64>),
    /// `MAX_FOLLOWER_SNAPSHOTS`
    MaxFollowerSnapshots(Option<u64>),
    /// `TARGET_FILE_SIZE`, in bytes
    TargetFileSize(Option<u64>),
}

/// A kind of quantity.
struct Measure {
    /// The units that these statements take, in the singular.
    units: &'static [&'static str],
    parse: fn(&str) -> Option<u64>,
    range: (u64, u64),
    description: &'static str,
}

impl Measure {
    fn find_unit(&self, unit: &str) -> Option<&'static str> {
        let unit = unit.trim().to_ascii_uppercase();
        let singular = unit.strip_suffix('S').filter(|singular| !singular.is_empty()).unwrap_or(&unit);
        self.units.iter().copied().find(|name| *name == singular)
    }
}

impl Cursor<'_> {
    /// A statement that begins with `OPTIMIZE` or `VACUUM`.
    pub(super) fn upkeep(&mut self) -> Result<UpkeepStatement> {
        if self.take_any(&["OPTIMIZE TABLE", "OPTIMIZE"]) {
            return self.name().map(UpkeepStatement::Optimize);
        }
        self.take_any(&["VACUUM TABLE", "VACUUM"]);
        let name = self.name()?;
        let retain = self.take("RETAIN").then(|| self.quantity("RETAIN", &TIME)).transpose()?;
        Ok(UpkeepStatement::Vacuum(name, retain.map(Duration::from_millis)))
    }

    /// What follows the name of `option`, if that is one of upkeep's.
    pub(super) fn upkeep_option(&mut self, option: &str, set: bool) -> Result<Option<UpkeepOption>> {
        let (with_value, measure): (fn(_) -> _, _) = match option {
            "UPKEEP" => {
                return Ok(Some(UpkeepOption::Enabled(set.then(|| self.assigned_bool(option)).transpose()?)));
            }
            "MIN_SNAPSHOTS" => (UpkeepOption::MinSnapshots, &COUNT),
            "SNAPSHOT_RETENTION" => (UpkeepOption::SnapshotRetention, &TIME),
            "FILE_RETENTION" => (UpkeepOption::FileRetention, &TIME),
            "MAX_FOLLOWER_LAG" => (UpkeepOption::MaxFollowerLag, &TIME),
            "MAX_FOLLOWER_SNAPSHOTS" => (UpkeepOption::MaxFollowerSnapshots, &COUNT),
            "TARGET_FILE_SIZE" => (UpkeepOption::TargetFileSize, &SIZE),
            _ => return Ok(None),
        };
        let value = set.then(|| self.expect_token(&Token::Eq).and_then(|()| self.quantity(option, measure)));
        Ok(Some(with_value(value.transpose()?)))
    }

    /// A number and its unit, in quotes or not.
    fn quantity(&mut self, clause: &str, measure: &Measure) -> Result<u64> {
        let mut text = self.value()?;
        if let Some(unit) = self.word(0).filter(|word| measure.find_unit(word).is_some()) {
            self.parser.advance_token();
            text = format!("{text} {unit}");
        }
        let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        (measure.find_unit(unit))
            .and_then(|unit| (measure.parse)(&format!("{digits}{unit}")))
            .filter(|quantity| (measure.range.0..=measure.range.1).contains(quantity))
            .ok_or_else(|| plan_datafusion_err!("{clause} takes {}, not '{text}'", measure.description))
    }
}
