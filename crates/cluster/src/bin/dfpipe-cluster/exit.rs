//! How a command reports: its result, and messages on standard error.

use std::io::{self, Write};

pub(crate) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Writes a line to standard error, whether or not anybody is reading.
pub(crate) fn tell(line: impl std::fmt::Display) {
    _ = writeln!(io::stderr(), "{line}");
}
