//! Reads the `WITH (...)` of a source, a sink or a pipeline. An option that nothing asks for is an error.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use datafusion_pipes_source::Secret;
use datafusion_pipes_sql::quantity::parse_duration;

use crate::error::{Error, Result};

const MAX_PARALLELISM: usize = 1024;

/// The options in a `WITH (...)`, by their names in lower case. One that nothing asks for is refused.
pub struct Options<'a> {
    given: &'a BTreeMap<String, String>,
    asked: BTreeSet<&'a str>,
}

/// What becomes of a record that cannot land.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum BadData {
    Log,
    Drop,
    Fail,
}

impl BadData {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Drop => "drop",
            Self::Fail => "fail",
        }
    }
}

/// The options of a pipeline that set how fast it runs and commits.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tuning {
    pub(crate) parallelism: Option<usize>,
    pub(crate) checkpoint_interval: Option<Duration>,
}

impl Tuning {
    pub(crate) const OPTIONS: [&str; 3] = ["parallelism", "checkpoint_interval", "bad_data"];

    pub(crate) fn of(options: &BTreeMap<String, String>) -> Result<Self> {
        let mut options = Options::new(options);
        let parallelism = options.parsed(
            "parallelism",
            &format!("a whole number from 1 to {MAX_PARALLELISM}"),
            |text| text.parse().ok().filter(|workers| (1..=MAX_PARALLELISM).contains(workers)),
        )?;
        let checkpoint_interval = options.duration("checkpoint_interval")?;
        options.bad_data()?;
        options.finish("a pipeline")?;
        Ok(Self { parallelism, checkpoint_interval })
    }
}

/// It prints no value, since one may be a secret that is about to be refused.
impl fmt::Debug for Options<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_set().entries(self.given.keys()).finish()
    }
}

impl<'a> Options<'a> {
    pub(crate) fn new(given: &'a BTreeMap<String, String>) -> Self {
        Self { given, asked: BTreeSet::new() }
    }

    /// The value of an option, if it is given. It is stored and shown as it is.
    pub fn text(&mut self, name: &'a str) -> Option<&'a str> {
        self.asked.insert(name);
        self.given.get(name).map(String::as_str)
    }

    /// Lets through options that are read elsewhere.
    pub(crate) fn allow(&mut self, names: impl IntoIterator<Item = &'static str>) {
        for name in names {
            self.asked.insert(name);
        }
    }

    /// The value of a password or a key, if it is given. The option says where to find it, as `env:NAME` or
    /// `file:PATH`, and anything else is refused, since it would be stored.
    pub fn secret(&mut self, name: &'a str) -> Result<Option<String>> {
        let reveal = |text| {
            Ok(Secret::parse(text).ok_or_else(|| Error::invalid_input(Secret::refusal(name)))?.reveal()?)
        };
        self.text(name).map(reveal).transpose()
    }

    /// As [`text`](Self::text), for an option that must be given.
    pub fn required(&mut self, name: &'a str) -> Result<&'a str> {
        self.text(name).ok_or_else(|| Error::invalid_input(format!("it needs the option {name} = '...'")))
    }

    /// The options whose names start with `prefix`, by the rest of their names.
    #[cfg(feature = "kafka")]
    pub(crate) fn prefixed(&mut self, prefix: &str) -> Vec<(&'a str, &'a str)> {
        let names = self.given.keys().filter_map(|name| Some((name, name.strip_prefix(prefix)?)));
        names.filter_map(|(name, rest)| Some((rest, self.text(name)?))).collect()
    }

    fn parsed<T>(
        &mut self,
        name: &'a str,
        takes: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let refusal = |text| Error::invalid_input(format!("{name} takes {takes}, not '{text}'"));
        self.text(name).map(|text| parse(text).ok_or_else(|| refusal(text))).transpose()
    }

    pub(crate) fn choice<T: Copy>(&mut self, name: &'a str, choices: &[(&str, T)]) -> Result<Option<T>> {
        let names: Vec<_> = choices.iter().map(|(choice, _)| format!("'{choice}'")).collect();
        self.parsed(name, &names.join(" or "), |text| {
            choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(text)).map(|(_, value)| *value)
        })
    }

    pub(crate) fn required_choice<T: Copy>(&mut self, name: &'a str, choices: &[(&str, T)]) -> Result<T> {
        self.choice(name, choices)?.ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(choice, _)| format!("'{choice}'")).collect();
            Error::invalid_input(format!("it needs the option {name} = {}", names.join(" or ")))
        })
    }

    pub(crate) fn duration(&mut self, name: &'a str) -> Result<Option<Duration>> {
        self.parsed(name, "a time from a millisecond to a day, such as '500 ms' or '10 seconds'", |text| {
            parse_duration(text).ok()
        })
    }

    pub(crate) fn bad_data(&mut self) -> Result<Option<BadData>> {
        self.choice(
            "bad_data",
            &[BadData::Log, BadData::Drop, BadData::Fail].map(|choice| (choice.name(), choice)),
        )
    }

    /// Refuses the options that were not asked for.
    pub(crate) fn finish(self, owner: &str) -> Result<()> {
        let Some(unknown) = self.given.keys().find(|name| !self.asked.contains(name.as_str())) else {
            return Ok(());
        };
        let known: Vec<&str> = self.asked.into_iter().collect();
        Err(Error::invalid_input(format!(
            "{owner} has no option {unknown}; its options are {}",
            known.join(", ")
        )))
    }
}
