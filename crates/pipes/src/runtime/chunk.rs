//! The records of one submission, whatever kind of input they came from.

use std::ops::Range;

use datafusion::arrow::array::ArrayRef;
use datafusion_pipes_json::Records;
use datafusion_pipes_source::{Chunk, Messages, Refused};

use super::lane::Mark;

#[derive(Clone)]
pub(crate) enum Batch {
    Appended(Records),
    Read(Chunk),
    Fetched(Messages),
}

impl Batch {
    pub(crate) fn records(&self) -> &Records {
        match self {
            Self::Appended(records) => records,
            Self::Read(chunk) => &chunk.records,
            Self::Fetched(messages) => &messages.records,
        }
    }

    /// What its reader could not make a record of.
    pub(super) fn refused(&self) -> &[Refused] {
        match self {
            Self::Appended(_) => &[],
            Self::Read(chunk) => &chunk.refused,
            Self::Fetched(messages) => &messages.refused,
        }
    }

    pub(super) fn tombstones(&self) -> usize {
        if let Self::Fetched(messages) = self { messages.tombstones() } else { 0 }
    }

    /// A record's line in its file, its offset in its partition, or its number in its channel.
    pub(super) fn line(&self, record: usize, records_before: u64) -> u64 {
        match self {
            Self::Appended(_) => records_before + record as u64 + 1,
            Self::Read(chunk) => chunk.line(record),
            Self::Fetched(messages) => messages.offset(record),
        }
    }

    /// What fills the `METADATA` columns of a pipeline's source.
    pub(super) fn metadata(&self, records: Range<usize>) -> Vec<ArrayRef> {
        if let Self::Fetched(messages) = self { messages.metadata(records) } else { Vec::new() }
    }

    /// The part before `line`, if there is one at which the input can be resumed.
    pub(super) fn cut_before(&self, line: u64) -> Option<(Self, Mark)> {
        match self {
            Self::Appended(_) => None,
            Self::Read(chunk) => chunk.cut_before_line(line).map(Self::read),
            Self::Fetched(messages) => messages.cut_before(line).map(Self::fetched),
        }
    }

    /// A chunk of a file, and where it ends.
    pub(crate) fn read(chunk: Chunk) -> (Self, Mark) {
        let mark = Mark::Bookmark(chunk.end().clone());
        (Self::Read(chunk), mark)
    }

    /// Messages of a partition, and where they end.
    pub(crate) fn fetched(messages: Messages) -> (Self, Mark) {
        let mark = Mark::Cursor(messages.end());
        (Self::Fetched(messages), mark)
    }
}
