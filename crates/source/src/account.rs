//! What a reader did not hand out of a file.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// All of a file that was read and is no record, or was left unread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// The line and the size of the record that the file ends in the middle of, which is left for a later run.
    pub unfinished: Option<(u64, u64)>,
    /// That record lacks only its line end, and will be read once the file is no longer being written.
    pub awaits_line_end: bool,
    /// The rows that are no records.
    pub skipped: Skipped,
}

/// How many rows of CSV were passed over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    /// Those above the header.
    pub titles: u64,
    /// Those with no value in any field.
    pub empty_rows: u64,
    /// Those that repeat the header.
    pub repeated_headers: u64,
}

impl AddAssign for Skipped {
    fn add_assign(&mut self, other: Self) {
        self.titles += other.titles;
        self.empty_rows += other.empty_rows;
        self.repeated_headers += other.repeated_headers;
    }
}
