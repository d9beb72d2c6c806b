//! Opens a part of one file, and turns what is read there into chunks.

use datafusion_pipes_source::{self as source, Bookmark, Input, Limits, Reader, Section};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{BOOKMARK, STAMP};
use crate::commit::SourcePosition;
use crate::error::{Error, Result};
use crate::runtime::{Chunk, Origin};

/// What to read of one input.
pub(super) struct Part {
    /// The caller's number for it. Those of one reader must grow.
    pub(super) id: usize,
    pub(super) input: Input,
    pub(super) extent: Extent,
}

pub(super) enum Extent {
    /// All that follows the bookmark, or the whole input.
    After(Option<Bookmark>),
    /// The same, but only as far as the first section, if the file can be cut into sections of about this size.
    Head(Option<Bookmark>, u64),
    Section(Box<Section>),
}

#[derive(Clone, Copy)]
pub(super) struct OpenOptions {
    pub(super) limits: Limits,
    pub(super) if_changed: IfChanged,
}

/// What to do about a file whose loaded part has changed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum IfChanged {
    Fail,
    /// Fails, with an error that says how to force a load.
    SuggestForce,
    Restart,
}

/// Where an input is being read from.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Start {
    /// Its stored position, if it has one.
    Resumed,
    /// Its beginning, because what was loaded of it has changed.
    Restarted,
}

impl Part {
    /// Blocks while all that precedes the bookmark is read and checked.
    pub(super) fn open(&self, OpenOptions { limits, if_changed }: OpenOptions) -> Result<(Reader, Start)> {
        let (bookmark, head) = match &self.extent {
            Extent::Section(section) => {
                return Ok((self.input.open_section(section, &limits)?, Start::Resumed));
            }
            Extent::Head(bookmark, bytes) => (bookmark, self.input.is_plain()?.then_some(*bytes)),
            Extent::After(bookmark) => (bookmark, None),
        };
        let (reader, start) = match (self.input.open(bookmark.as_ref(), &limits), if_changed) {
            (Err(source::Error::Changed { .. }), IfChanged::Restart) => {
                (self.input.open(None, &limits)?, Start::Restarted)
            }
            (Err(changed @ source::Error::Changed { .. }), IfChanged::SuggestForce) => {
                return Err(Error::invalid_input(format!(
                    "{changed}; give new data a new file name, or use --force to load all of it again, \
                     which keeps the rows that it gave before"
                )));
            }
            (opened, _) => (opened?, Start::Resumed),
        };
        Ok((head.into_iter().fold(reader, Reader::head), start))
    }
}

/// The position at `bookmark`. The file has then not been read to its end, so it loses its stamp.
pub(super) fn position_at(bookmark: &Bookmark) -> SourcePosition {
    SourcePosition::default().with(BOOKMARK, json!(bookmark)).with(STAMP, Value::Null)
}

pub(super) fn chunk_of(read: source::Chunk) -> Chunk {
    let (data, refused, end) = (read.data.clone(), read.refused.clone(), position_at(read.end()));
    Chunk { data, refused, origin: Some(Box::new(read)), ..Chunk::empty(end) }
}

impl Origin for source::Chunk {
    fn line(&self, record: usize) -> u64 {
        self.line(record)
    }

    fn cut_before(&self, line: u64) -> Result<Option<Chunk>> {
        Ok(self.cut_before_line(line)?.map(chunk_of))
    }
}
