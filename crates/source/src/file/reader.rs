//! An open input, whatever its format.

use datafusion_pipes_json::frame::Unfinished;

use super::bookmark::Bookmark;
use super::chunk::Chunk;
use super::content::{Content, decode};
use super::input::{Input, Limits};
use super::row_groups::RowGroupReader;
use super::text::TextReader;
use crate::error::{Cause, Error, Result};

/// Hands out an input in chunks.
pub struct Reader(pub(super) Inner);

pub(super) enum Inner {
    Text(Box<TextReader>),
    Parquet(Box<RowGroupReader>),
}

impl Input {
    /// Starts reading, after `resume` if given. All that precedes it is read and checked first.
    pub fn open(&self, resume: Option<&Bookmark>, limits: &Limits) -> Result<Reader> {
        let raw = self.raw(0).map_err(|error| Error::read(self.name(), error))?;
        let named = |cause: Cause| cause.of(self.name());
        Ok(Reader(match decode(raw, limits.max_decompressed_bytes).map_err(named)? {
            Content::Text(text) => {
                Inner::Text(Box::new(TextReader::open(self.clone(), text, resume, limits).map_err(named)?))
            }
            Content::Parquet(file) => Inner::Parquet(Box::new(RowGroupReader::open(self, file, resume)?)),
        }))
    }
}

impl Reader {
    /// The next records, or `None` at the end.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        match &mut self.0 {
            Inner::Text(text) => text.next_chunk(),
            Inner::Parquet(row_groups) => row_groups.next_chunk(),
        }
    }

    /// How much of the input, as it is stored, has been read.
    pub fn bytes_read(&self) -> u64 {
        match &self.0 {
            Inner::Text(text) => text.bytes_read(),
            Inner::Parquet(row_groups) => row_groups.bytes_read(),
        }
    }

    /// After the last chunk: the record that the input ends in the middle of, left for a later run.
    ///
    /// An input that cannot be read again passes such a record on instead, to be rejected and kept.
    pub fn unfinished(&self) -> Option<Unfinished> {
        match &self.0 {
            Inner::Text(text) => text.unfinished,
            Inner::Parquet(_) => None,
        }
    }
}
