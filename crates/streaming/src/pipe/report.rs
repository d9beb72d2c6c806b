//! What running a plan on a chunk tells its caller, beside the rows.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use super::evolution::SchemaChange;

/// A reason can quote a function's own message.
const MAX_REASON_CHARS: usize = 500;

/// Where a rejected record was, and what was wrong with it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RejectedRecord {
    /// The file, the channel, the stream, `topic/partition`, or the name of a streaming source's table.
    pub source: String,
    /// The line of the text on which it starts, or its number in the channel, from 1; or its offset.
    pub line: u64,
    /// The column, or the clause of the query, in which it failed.
    pub column: Option<String>,
    /// What was wrong.
    pub reason: String,
}

impl RejectedRecord {
    #[doc(hidden)]
    pub fn new(source: &str, line: u64, column: Option<&str>, reason: &str) -> Self {
        let reason = reason.chars().take(MAX_REASON_CHARS).collect();
        Self { source: source.to_owned(), line, column: column.map(str::to_owned), reason }
    }
}

impl Display for RejectedRecord {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}:{}: ", self.source, self.line)?;
        self.column.iter().try_for_each(|column| write!(f, "{column}: "))?;
        f.write_str(&self.reason)
    }
}

/// The account of one chunk.
#[derive(Debug, Default)]
pub struct ChunkReport {
    /// The records that were set aside, in order.
    pub rejections: Vec<Rejection>,
    /// Hits and misses for each of the plan's dimensions.
    pub lookups: Vec<LookupCounts>,
    /// Records that gave at least one row, and had none rejected.
    pub clean_records: u64,
    /// What the target lacks. Unless this is empty the chunk gave no rows, and must run again after the change.
    pub schema_change: SchemaChange,
}

/// A record that did not land, or not all of it.
#[derive(Debug, Clone)]
pub struct Rejection {
    /// Its number in the chunk.
    pub record: u32,
    /// The row as it arrived, if it is of a typed format and could not be decoded.
    pub(super) malformed: Option<Vec<u8>>,
    /// The first thing that went wrong.
    pub failure: Failure,
    /// Under `ON_ERROR = SKIP_ROW`, the only rows that were left out. Otherwise empty.
    pub failed_rows: Vec<FailedRow>,
}

/// One flattened row that was left out.
#[derive(Debug, Clone)]
pub struct FailedRow {
    /// Where the row came from, with one step for each FLATTEN, such as `[3][0]`.
    pub element: String,
    /// What went wrong in it.
    pub failure: Failure,
}

/// Why a record or a row was set aside.
#[derive(Debug, Clone)]
pub struct Failure {
    /// The kind of problem.
    pub cause: Cause,
    /// The target column, or the clause, in which it arose.
    pub place: Option<Arc<str>>,
    /// The problem in words.
    pub reason: String,
}

impl Failure {
    /// A problem with the record as a whole.
    pub fn of_record(cause: Cause, reason: impl Into<String>) -> Self {
        Self { cause, place: None, reason: reason.into() }
    }

    /// A problem with the value of one column.
    pub(super) fn of_column(cause: Cause, column: &str, reason: String) -> Self {
        Self { cause, place: Some(column.into()), reason }
    }
}

/// The kinds of problem that set a record aside.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// It is not valid JSON, not UTF-8, or not the object that the pipe needs.
    Malformed,
    /// A cast, an operator or a function failed.
    Expression,
    /// A NOT NULL column got NULL.
    NullValue,
    /// It is past one of the limits.
    Limit,
}

/// How many rows found a match in a dimension, and how many did not.
#[derive(Debug, Clone, Copy, Default)]
pub struct LookupCounts {
    /// Rows that matched.
    pub hits: u64,
    /// Rows that did not, those with a NULL key included.
    pub misses: u64,
}
