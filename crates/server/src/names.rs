//! The names in a request's path.
//!
//! As in SQL, a name's ASCII letters are folded to lower case unless it is in double quotes. The library gets each part
//! as a quoted identifier, so no name can mean anything but itself.

use std::fmt::{self, Display, Formatter};

use crate::refusal::{Refusal, Result};

/// The database that a warehouse starts with.
const DEFAULT_DATABASE: &str = "lake";
pub(crate) const DEFAULT_PIPE_SUFFIX: &str = "-STREAMING";
const ELASTIC: &str = "elastic";
const MAX_BYTES: usize = 255;

/// A pipe's full name, as SQL writes it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct PipeName(String);

/// In lower case.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct ChannelName(String);

impl PipeName {
    /// Each of `aliases` is another name of the default database.
    pub(crate) fn new(database: &str, schema: &str, pipe: &str, aliases: &[String]) -> Result<Self> {
        let (object, suffix) = split_default_pipe(pipe);
        for (kind, name) in [("database", database), ("schema", schema), ("pipe", object)] {
            check_length(kind, name)?;
        }
        let is_alias = aliases.iter().any(|alias| fold(alias) == fold(database));
        let database = if is_alias { DEFAULT_DATABASE } else { database };
        let parts = [fold(database), fold(schema), fold(object) + suffix];
        Ok(Self(parts.map(|part| format!("\"{}\"", part.replace('"', "\"\""))).join(".")))
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether it is a table's default pipe.
    pub(crate) fn is_default(&self) -> bool {
        self.0.strip_suffix('"').is_some_and(|name| !split_default_pipe(name).1.is_empty())
    }
}

impl ChannelName {
    pub(crate) fn new(name: &str) -> Result<Self> {
        let name = name.to_lowercase();
        check_length("channel", &name).map(|()| Self(name))
    }

    pub(crate) fn elastic() -> Self {
        Self(ELASTIC.to_owned())
    }

    pub(crate) fn is_elastic(&self) -> bool {
        self.0 == ELASTIC
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl Display for ChannelName {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn fold(name: &str) -> String {
    match name.strip_prefix('"').and_then(|name| name.strip_suffix('"')) {
        Some(exact) => exact.replace("\"\"", "\""),
        None => name.to_ascii_lowercase(),
    }
}

/// The table and the suffix of a default pipe, or else the whole name and nothing.
fn split_default_pipe(pipe: &str) -> (&str, &'static str) {
    match pipe.split_at_checked(pipe.len().saturating_sub(DEFAULT_PIPE_SUFFIX.len())) {
        Some((table, suffix)) if suffix.eq_ignore_ascii_case(DEFAULT_PIPE_SUFFIX) => {
            (table, DEFAULT_PIPE_SUFFIX)
        }
        _ => (pipe, ""),
    }
}

fn check_length(kind: &str, name: &str) -> Result<()> {
    if (1..=MAX_BYTES).contains(&name.len()) {
        return Ok(());
    }
    Err(Refusal::invalid(format_args!("a {kind}'s name has 1 to {MAX_BYTES} bytes, not {}", name.len())))
}
