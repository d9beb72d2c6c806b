//! A run of whole records, and the place in the input where it ends.

use std::fmt;

use arrow::buffer::Buffer;
use datafusion_pipes_json::frame::{Refused, Stop};

use super::bookmark::{Bookmark, Prefix};
use super::row_groups::bookmark_by_values;
use crate::data::Data;
use crate::error::Result;
use crate::parquet::ParquetFile;

/// Consecutive records of one input. One without any, or any refusal, only brings a bookmark up to date.
#[derive(Clone)]
pub struct Chunk {
    /// The records.
    pub data: Data,
    /// The records that were too large to read, in the order of the input.
    pub refused: Vec<Refused>,
    pub(super) end: Bookmark,
    pub(super) span: Span,
}

#[derive(Clone)]
pub(super) enum Span {
    Text(TextSpan),
    /// The rows of this file that come just before the chunk's end.
    Parquet(ParquetFile),
}

/// Where a chunk's records lie in the text of their input.
#[derive(Clone)]
pub(super) struct TextSpan {
    pub(super) lines: Vec<u64>,
    pub(super) stops: Vec<Stop>,
    /// The text that `stops` point into, and all that came before it.
    pub(super) text: Buffer,
    pub(super) before: Box<Prefix>,
}

impl TextSpan {
    /// All the input's text, up to the end of this chunk's first so many `stops`.
    pub(super) fn prefix(&self, stops: usize) -> Prefix {
        let mut prefix = Prefix::clone(&self.before);
        prefix.extend(&self.text[..self.stops[..stops].last().map_or(0, |last| last.end as usize)]);
        prefix
    }
}

impl Chunk {
    /// The line on which a record starts, from 1. For Parquet it is the number of the row.
    pub fn line(&self, record: usize) -> u64 {
        match &self.span {
            Span::Text(span) => span.lines[record],
            Span::Parquet(_) => self.end.line + 1 - (self.data.len() - record) as u64,
        }
    }

    /// Where to resume once this chunk is committed.
    pub fn end(&self) -> &Bookmark {
        &self.end
    }

    /// The part of this chunk that starts before `line`, with a bookmark of its own, if there is one.
    ///
    /// In Parquet that part may be empty, and this blocks while all the rows before `line` are decoded.
    pub fn cut_before_line(&self, line: u64) -> Result<Option<Self>> {
        let (records, refused, end) = match &self.span {
            Span::Text(span) => {
                let stops = span.stops.partition_point(|stop| stop.first_line < line);
                let Some(last) = span.stops[..stops].last() else { return Ok(None) };
                let records = span.lines.partition_point(|&start| start < line);
                let end = Bookmark::new(&span.prefix(stops), last, self.end.format, self.end.samples.clone());
                (records, stops - records, end)
            }
            Span::Parquet(_) if line <= 1 => return Ok(None),
            Span::Parquet(file) => {
                let earlier = self.end.line - self.data.len() as u64;
                let rows = (line - 1).clamp(earlier, self.end.line);
                ((rows - earlier) as usize, 0, bookmark_by_values(file, rows)?)
            }
        };
        self.clone().truncated(records, refused, end).map(Some)
    }

    /// Only the first records and refusals, which go up to `end`.
    pub(super) fn truncated(mut self, records: usize, refused: usize, end: Bookmark) -> Result<Self> {
        self.refused.truncate(refused);
        if let Span::Text(span) = &mut self.span {
            span.lines.truncate(records);
            span.stops.truncate(records + refused);
        }
        Ok(Self { data: self.data.slice(0..records)?, end, ..self })
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Chunk")
            .field("data", &self.data)
            .field("refused", &self.refused.len())
            .field("end", &self.end)
            .finish_non_exhaustive()
    }
}
