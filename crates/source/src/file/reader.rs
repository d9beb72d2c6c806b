//! An open input, whatever its format.

use super::bookmark::Bookmark;
use super::chunk::Chunk;
use super::content::Content;
use super::input::Input;
use super::row_groups::RowGroupReader;
use super::text::TextReader;
use crate::account::Account;
use crate::error::{Cause, Result};
use crate::options::{Kind, ReadOptions};

/// Hands out an input in chunks.
pub struct Reader(pub(super) Inner);

pub(super) enum Inner {
    Text(Box<TextReader>),
    Parquet(Box<RowGroupReader>),
}

impl Input {
    /// Starts reading, after `resume` if given. All that precedes it is read and checked first.
    pub fn open(&self, resume: Option<&Bookmark>, options: &ReadOptions) -> Result<Reader> {
        self.reader(Content::verified(self, options), resume, options)
    }

    /// Reads from the start without waiting for a checksum, so no row of it may land.
    pub fn peek(&self, options: &ReadOptions) -> Result<Reader> {
        self.reader(Content::unverified(self, options), None, options)
    }

    fn reader(
        &self,
        content: Result<Content, Cause>,
        resume: Option<&Bookmark>,
        options: &ReadOptions,
    ) -> Result<Reader> {
        let named = |cause: Cause| cause.of(self.name());
        let content = content.map_err(named)?;
        if options.format.kind.is_some_and(|kind| (kind == Kind::Parquet) != content.is_parquet) {
            let is = if content.is_parquet { "is" } else { "is not" };
            let reason = format!("it {is} Parquet, against its file format; set TYPE to what it is");
            return Err(named(Cause::Unsupported(reason)));
        }
        Ok(Reader(if content.is_parquet {
            let file = content.into_file().map_err(|error| named(error.into()))?;
            Inner::Parquet(Box::new(RowGroupReader::open(self, file, resume)?))
        } else {
            Inner::Text(Box::new(TextReader::open(self.clone(), content, resume, options).map_err(named)?))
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

    /// After the last chunk: what was passed over, or left for a later run.
    ///
    /// An input that cannot be read again passes on a record that is cut off, to be rejected and kept.
    pub fn account(&self) -> Account {
        match &self.0 {
            Inner::Text(text) => text.account(),
            Inner::Parquet(_) => Account::default(),
        }
    }
}
