//! What a load tells its caller.

use crate::commit::RejectedRecord;
use crate::sources::{SkippedRows, UnfinishedFile};

/// How far a load has read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadProgress {
    /// Bytes read so far, as they are stored.
    pub bytes_read: u64,
    /// The size of all the inputs, unless one is a stream.
    pub total_bytes: Option<u64>,
}

/// What one run of a load committed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// Inputs that had new records.
    pub files_loaded: usize,
    /// Inputs that had none: they are empty, or were loaded before.
    pub files_skipped: usize,
    /// Records read, whatever became of them.
    pub records: u64,
    /// Rows added to the table.
    pub rows_inserted: u64,
    /// Records that gave no row, because of WHERE or an empty FLATTEN.
    pub records_filtered: u64,
    /// Records set aside as bad.
    pub records_rejected: u64,
    /// The first few of those.
    pub first_rejected: Vec<RejectedRecord>,
    /// What to select from to see all of them, unless the table keeps none: `ERROR_TABLE(t)`.
    pub error_table: Option<String>,
    /// Files that end in the middle of a record. A later load takes that record, once it is complete.
    pub unfinished: Vec<UnfinishedFile>,
    /// The rows of CSV files that were no records.
    pub skipped_rows: SkippedRows,
    /// Files and folders that were passed over because their names start with `.` or `_`.
    pub hidden_names: usize,
    /// The columns that the pipe means to fill, and that are NULL in every row that was added.
    pub unfilled_columns: Vec<String>,
}

impl LoadReport {
    /// Whether no record was rejected, and no file was left with a part unread.
    pub fn is_whole(&self) -> bool {
        self.records_rejected == 0 && self.unfinished.is_empty()
    }
}
