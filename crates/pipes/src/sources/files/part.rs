//! Opens a part of one file, and turns what is read there into chunks.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion_pipes_source::{
    self as source, Bookmark, FileFormat, Input, ReadOptions, Reader, Section, Wanted,
};
use datafusion_pipes_streaming::pipe::{Notation, OpenFile, Reread};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{BOOKMARK, IDENTITY, STAMP};
use crate::commit::SourcePosition;
use crate::context::Limits;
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

#[derive(Clone)]
pub(super) struct OpenOptions {
    pub(super) read: Arc<ReadOptions>,
    notation: Arc<Notation>,
    pub(super) if_changed: IfChanged,
}

impl OpenOptions {
    /// `format` has the options of `FILE_FORMAT`.
    pub(super) fn new(
        format: &BTreeMap<String, String>,
        wanted: Wanted,
        limits: Limits,
        if_changed: IfChanged,
    ) -> Result<Self> {
        let format = FileFormat::parse(format)?;
        let (notation, is_watched) = (Arc::new(Notation::of(&format)?), if_changed == IfChanged::Report);
        let read = Arc::new(ReadOptions { limits: limits.of_files(), format, wanted, is_watched });
        Ok(Self { read, notation, if_changed })
    }
}

/// What to do about a file whose loaded part has changed.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum IfChanged {
    /// Fails that file of a watched folder, whose status shows it.
    Report,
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
    pub(super) fn open(&self, options: &OpenOptions) -> Result<(Reader, Start)> {
        let OpenOptions { read, if_changed, .. } = options;
        let (bookmark, head) = match &self.extent {
            Extent::Section(section) => {
                return Ok((self.input.open_section(section, read)?, Start::Resumed));
            }
            Extent::Head(bookmark, bytes) => (bookmark, self.input.is_plain(read)?.then_some(*bytes)),
            Extent::After(bookmark) => (bookmark, None),
        };
        let (reader, start) = match (self.input.open(bookmark.as_ref(), read), if_changed) {
            (Err(source::Error::Changed { .. }), IfChanged::Restart) => {
                (self.input.open(None, read)?, Start::Restarted)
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

    /// What the pipe's plan knows of the file. A stream cannot be read again, so its `first` chunk stands for its start.
    pub(super) fn open_file(&self, first: &source::Chunk, options: &OpenOptions) -> Arc<OpenFile> {
        let (input, read) = (self.input.clone(), Arc::clone(&options.read));
        let kept = (!input.is_repeatable()).then(|| first.data.clone());
        let reread = move || -> source::Result<Reread> {
            if let Some(data) = kept.clone() {
                return Ok(Box::new(std::iter::once(Ok(data))));
            }
            let mut reader = input.peek(&read)?;
            Ok(Box::new(std::iter::from_fn(move || Some(reader.next_chunk().transpose()?.map(|it| it.data)))))
        };
        Arc::new(OpenFile::new(self.input.name(), Arc::clone(&options.notation), reread))
    }
}

/// The position at `bookmark`. The file has then not been read to its end, so it loses its stamp.
pub(super) fn position_at(bookmark: &Bookmark, input: &Input) -> SourcePosition {
    let position = SourcePosition::default().with(BOOKMARK, json!(bookmark));
    position.with(STAMP, Value::Null).with(IDENTITY, json!(input.identity()))
}

/// A chunk as it was read, and its file.
pub(super) struct FileChunk {
    pub(super) read: source::Chunk,
    pub(super) input: Input,
    pub(super) file: Arc<OpenFile>,
}

impl From<FileChunk> for Chunk {
    fn from(origin: FileChunk) -> Self {
        let FileChunk { read, input, .. } = &origin;
        let (data, refused, end) = (read.data.clone(), read.refused.clone(), position_at(read.end(), input));
        Self { data, refused, origin: Some(Box::new(origin)), ..Self::empty(end) }
    }
}

impl Origin for FileChunk {
    fn line(&self, record: usize) -> u64 {
        self.read.line(record)
    }

    fn file(&self) -> Option<Arc<OpenFile>> {
        Some(Arc::clone(&self.file))
    }

    fn cut_before(&self, line: u64) -> Result<Option<Chunk>> {
        let with_file = |read| Self { read, input: self.input.clone(), file: Arc::clone(&self.file) }.into();
        Ok(self.read.cut_before_line(line)?.map(with_file))
    }
}
