//! A run of whole records, and the place in the input where it ends.

use std::fmt;

use arrow::buffer::Buffer;
use datafusion_pipes_json::Records;
use datafusion_pipes_json::frame::{Refused, Stop};

use crate::bookmark::{Bookmark, Prefix};

/// Consecutive records of one input. It holds at least one record or refusal.
#[derive(Clone)]
pub struct Chunk {
    /// The records, not yet validated.
    pub records: Records,
    /// What could not be made a record, in the order of the input.
    pub refused: Vec<Refused>,
    pub(crate) lines: Vec<u64>,
    pub(crate) stops: Vec<Stop>,
    /// The text that `stops` point into, and all that came before it.
    pub(crate) text: Buffer,
    pub(crate) before: Box<Prefix>,
    pub(crate) end: Bookmark,
}

impl Chunk {
    /// The line on which a record starts, from 1. For Parquet it is the number of the row.
    pub fn line(&self, record: usize) -> u64 {
        self.lines[record]
    }

    /// Where to resume once this chunk is committed.
    pub fn end(&self) -> &Bookmark {
        &self.end
    }

    /// The part of this chunk that starts before `line`, with a bookmark of its own.
    pub fn cut_before_line(&self, line: u64) -> Option<Self> {
        let stops = self.stops.partition_point(|stop| stop.first_line < line);
        let end = Bookmark::new(&self.prefix(stops), self.stops[..stops].last()?, self.end.format);
        let records = self.lines.partition_point(|&start| start < line);
        let mut cut = self.clone();
        cut.truncate(records, stops - records, end);
        Some(cut)
    }

    /// All the input's text, up to the end of this chunk's first so many `stops`.
    pub(crate) fn prefix(&self, stops: usize) -> Prefix {
        let mut prefix = Prefix::clone(&self.before);
        prefix.extend(&self.text[..self.stops[..stops].last().map_or(0, |last| last.end as usize)]);
        prefix
    }

    /// Keeps the first records and refusals, which go up to `end`.
    pub(crate) fn truncate(&mut self, records: usize, refused: usize, end: Bookmark) {
        self.records.truncate(records);
        self.lines.truncate(records);
        self.refused.truncate(refused);
        self.stops.truncate(records + refused);
        self.end = end;
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Chunk")
            .field("records", &self.records.len())
            .field("refused", &self.refused.len())
            .field("end", &self.end)
            .finish_non_exhaustive()
    }
}
