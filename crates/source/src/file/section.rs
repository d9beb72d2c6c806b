//! Cuts a large file into sections, which different machines can read at the same time.
//!
//! A bookmark holds the line and a hash of all the text before it, so only a reader that has seen that text can make
//! one. A survey therefore reads the file once, framing and hashing but parsing nothing. Each section has a hash of
//! its own text too, so that its reader notices a change since the survey.

use std::mem;

use serde::{Deserialize, Serialize};

use super::chunk::{Span, TextSpan};
use super::reader::Inner;
use super::text::TextReader;
use super::{Bookmark, Chunk, Input, Reader, content};
use crate::account::Account;
use crate::error::{Error, Result};
use crate::options::ReadOptions;

/// The records between two bookmarks of a file that is stored as plain text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Section {
    start: Bookmark,
    /// How many records lie between the start of the survey and `start`, without the refused ones.
    records_before: u64,
    extent: Extent,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    end: Bookmark,
    /// Of the section's text alone.
    hash: String,
    records: usize,
    refused: usize,
}

/// What follows the [head](Reader::head) of a file.
#[derive(Debug, Default)]
pub struct Survey {
    /// In order. Each starts where the one before it ends, and the first where the head does.
    pub sections: Vec<Section>,
    /// Of the head and the sections together.
    pub account: Account,
}

/// Where a reader stops.
pub(crate) enum Until {
    End,
    /// After the first chunk that reaches this offset.
    Offset(u64),
    /// When nothing is left of this.
    Section(Box<Extent>),
    Reached,
}

impl Section {
    /// Where it starts.
    pub fn start(&self) -> &Bookmark {
        &self.start
    }

    /// How many records a pipe is given between the start of the survey and this section.
    pub fn records_before(&self) -> u64 {
        self.records_before
    }
}

impl Input {
    /// Whether it can be read from the middle: it is UTF-8 text, and not compressed.
    pub fn is_plain(&self, options: &ReadOptions) -> Result<bool> {
        content::is_plain(self, options).map_err(|cause| cause.of(self.name()))
    }

    /// Reads one of the sections that a survey of this input found.
    ///
    /// Only the last chunk's bookmark is a place to resume at, and only that chunk shows that the text is unchanged.
    pub fn open_section(&self, section: &Section, options: &ReadOptions) -> Result<Reader> {
        let mut reader = TextReader::open_at(self.clone(), &section.start, options)
            .map_err(|cause| cause.of(self.name()))?;
        reader.until = Until::Section(Box::new(section.extent.clone()));
        Ok(Reader(Inner::Text(Box::new(reader))))
    }
}

impl Reader {
    /// Reads only about the next `bytes` of text. That needs no survey, so it can be done during one.
    pub fn head(mut self, bytes: u64) -> Self {
        if let Inner::Text(text) = &mut self.0 {
            text.until = Until::Offset(text.before.len().saturating_add(bytes));
        }
        self
    }

    /// After the last chunk: whether that was the last of a head or a section, which more of the input may follow.
    pub fn has_stopped_early(&self) -> bool {
        matches!(&self.0, Inner::Text(text) if text.has_stopped_early())
    }

    /// Reads a [plain](Input::is_plain) input to its end, and cuts what follows its head into sections of about `bytes`.
    pub fn survey(self, bytes: u64) -> Result<Survey> {
        match self.0 {
            Inner::Text(text) => text.survey(bytes),
            Inner::Parquet(_) => Ok(Survey::default()),
        }
    }
}

impl TextReader {
    pub(super) fn has_stopped_early(&self) -> bool {
        matches!(self.until, Until::Reached)
    }

    fn survey(mut self, bytes: u64) -> Result<Survey> {
        let mut cutter = Cutter::default();
        let mut next_cut = self.before.len().saturating_add(bytes);
        let mut uncut = None;
        while let Some(chunk) = self.next_chunk()? {
            cutter.records += chunk.data.len();
            cutter.refused += chunk.refused.len();
            if chunk.end.offset() < next_cut {
                uncut = Some(chunk);
                continue;
            }
            cutter.cut_after(&chunk);
            // The reader has already passed the blanks after the chunk's last record.
            if let Span::Text(TextSpan { text, before, .. }) = &chunk.span {
                let passed = |offset: u64| (offset - before.len()) as usize;
                self.before.cut_before(&text[passed(chunk.end.offset())..passed(self.before.len())]);
            }
            (next_cut, uncut) = (chunk.end.offset().saturating_add(bytes), None);
        }
        if let Some(chunk) = uncut {
            cutter.cut_after(&chunk);
        }
        Ok(Survey { sections: cutter.sections, account: self.account() })
    }
}

/// The sections so far, and what has been read of the next.
#[derive(Default)]
struct Cutter {
    sections: Vec<Section>,
    /// `None` in the head.
    start: Option<Bookmark>,
    records_before: u64,
    records: usize,
    refused: usize,
}

impl Cutter {
    fn cut_after(&mut self, chunk: &Chunk) {
        let (records, refused) = (mem::take(&mut self.records), mem::take(&mut self.refused));
        if let Some(start) = self.start.replace(chunk.end.clone()) {
            let hash = hash_since_cut(chunk, chunk.data.len() + chunk.refused.len());
            let extent = Extent { end: chunk.end.clone(), hash, records, refused };
            self.sections.push(Section { start, records_before: self.records_before, extent });
        }
        self.records_before += records as u64;
    }
}

impl Until {
    /// The part of what was read next that is to be handed out.
    pub(crate) fn limit(&mut self, chunk: Option<Chunk>, input: &str) -> Result<Option<Chunk>> {
        let changed = || Error::read(input, "it changed while it was being loaded; load it again");
        let left = match self {
            Self::Offset(offset) if chunk.as_ref().is_some_and(|chunk| chunk.end.offset() >= *offset) => {
                *self = Self::Reached;
                return Ok(chunk);
            }
            Self::Section(left) => left,
            Self::End | Self::Offset(_) | Self::Reached => return Ok(chunk),
        };
        let chunk = chunk.ok_or_else(changed)?;
        if chunk.data.len() < left.records || chunk.refused.len() < left.refused {
            left.records = left.records.checked_sub(chunk.data.len()).ok_or_else(changed)?;
            left.refused = left.refused.checked_sub(chunk.refused.len()).ok_or_else(changed)?;
            return Ok(Some(chunk));
        }
        if hash_since_cut(&chunk, left.records + left.refused) != left.hash {
            return Err(changed());
        }
        let chunk = chunk.truncated(left.records, left.refused, left.end.clone())?;
        *self = Self::Reached;
        Ok(Some(chunk))
    }
}

/// The hash of a section's text, up to the end of the first `stops` records and refusals of one of its chunks.
fn hash_since_cut(chunk: &Chunk, stops: usize) -> String {
    let Span::Text(span) = &chunk.span else { return String::new() };
    span.prefix(stops).fingerprint_since_cut()
}
