//! Reads an input's text and hands it out in chunks of whole records.
//!
//! The buffer that text is read into becomes the chunk's; only the record cut by its end is copied.
//! It holds about one chunk, or one record where that is larger, however long the input is.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow::buffer::Buffer;
use datafusion_pipes_json::Records;
use datafusion_pipes_json::frame::{Framed, Framer, Layout, Rest, Unfinished};

use super::bookmark::Prefix;
use super::chunk::{Span, TextSpan};
use super::content::{Stream, Text, peek};
use super::format::{self, Format};
use super::section::Until;
use super::trickle::Trickle;
use super::{Bookmark, Chunk, Input, Limits};
use crate::csv;
use crate::data::Data;
use crate::error::{Cause, Error, Result};

/// Keeps every offset in a buffer well within Arrow's 32 bits.
const MAX_RECORD_BYTES: usize = 1 << 30;
const MAX_CHUNK_BYTES: usize = 1 << 28;

pub(super) struct TextReader {
    input: Input,
    stream: Stream,
    stored_bytes: Option<Arc<AtomicU64>>,
    chunk_bytes: usize,
    format: Format,
    splitter: Splitter,
    /// Text that was read and not yet consumed, and all that came before it.
    held: Vec<u8>,
    pub(crate) before: Prefix,
    pub(crate) until: Until,
    /// What follows `held`.
    rest: Rest,
    /// Reported once the records that were read before it have been handed out.
    failure: Option<io::Error>,
    pub(super) unfinished: Option<Unfinished>,
}

enum Splitter {
    Json(Framer),
    Csv(csv::Framer),
}

impl Splitter {
    /// `head` is at the start of the text, and stays there.
    fn new(
        format: Format,
        resume: Option<&Bookmark>,
        limits: &Limits,
        head: &mut Stream,
    ) -> Result<Self, Cause> {
        let limit = limits.max_record_bytes.min(MAX_RECORD_BYTES);
        let line = resume.map(|bookmark| bookmark.line);
        Ok(match format {
            Format::Json => {
                let layout = resume.map_or(Layout::Unknown, |bookmark| bookmark.layout);
                Self::Json(Framer::new(layout, line.unwrap_or(1), limit))
            }
            Format::Csv(dialect) => {
                let head = peek(head, |head| dialect.has_header(head))?;
                let framer = csv::Framer::new(dialect, &head, line, limit);
                // The header was good when the bookmark was made.
                Self::Csv(framer.map_err(|cause| if resume.is_some() { Cause::Changed } else { cause })?)
            }
            Format::Parquet => return Err(Cause::Changed),
        })
    }
}

impl TextReader {
    pub(crate) fn open(
        input: Input,
        text: Text,
        resume: Option<&Bookmark>,
        limits: &Limits,
    ) -> Result<Self, Cause> {
        let mut stream = text.stream;
        let format = match resume {
            Some(bookmark) => bookmark.format,
            None => format::detect(&peek(&mut stream, format::is_sample)?, input.name())?,
        };
        let splitter = Splitter::new(format, resume, limits, &mut stream)?;
        let before =
            resume.map_or_else(|| Ok(Prefix::default()), |bookmark| skip_to(bookmark, &mut stream))?;
        if !input.is_repeatable() {
            stream = Box::new(Trickle::new(stream)?);
        }
        Ok(Self {
            stored_bytes: text.stored_bytes,
            before,
            ..Self::new(input, stream, format, splitter, limits)
        })
    }

    /// Starts at `start` in a plain input, without reading what precedes it.
    pub(crate) fn open_at(input: Input, start: &Bookmark, limits: &Limits) -> Result<Self, Cause> {
        let mut head: Stream = match start.format {
            Format::Json | Format::Parquet => Box::new(io::empty()),
            Format::Csv(_) => input.raw(0)?.into_stream(),
        };
        let splitter = Splitter::new(start.format, Some(start), limits, &mut head)?;
        let stream = input.raw(start.offset())?.into_stream();
        let before = Prefix::cut_at(start.offset());
        Ok(Self { before, ..Self::new(input, stream, start.format, splitter, limits) })
    }

    fn new(input: Input, stream: Stream, format: Format, splitter: Splitter, limits: &Limits) -> Self {
        Self {
            input,
            stream,
            stored_bytes: None,
            chunk_bytes: limits.chunk_bytes.clamp(1, MAX_CHUNK_BYTES),
            format,
            splitter,
            held: Vec::new(),
            before: Prefix::default(),
            until: Until::End,
            rest: Rest::More,
            failure: None,
            unfinished: None,
        }
    }

    pub(super) fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        if self.has_stopped_early() {
            return Ok(None);
        }
        let chunk = self.read_chunk()?;
        self.until.limit(chunk, self.input.name())
    }

    fn read_chunk(&mut self) -> Result<Option<Chunk>> {
        loop {
            if let Some(failure) = &self.failure {
                return Err(Error::read(self.input.name(), failure.to_string()));
            }
            if self.rest != Rest::More {
                return Ok(None);
            }
            self.fill();
            let framed = match &mut self.splitter {
                Splitter::Json(framer) => framer.split(&self.held, self.rest),
                Splitter::Csv(framer) => framer.split(&self.held, self.rest),
            };
            self.unfinished = framed.unfinished;
            if let Some(chunk) = self.take(framed) {
                return Ok(Some(chunk));
            }
        }
    }

    pub(super) fn bytes_read(&self) -> u64 {
        let text_bytes = self.before.len() + self.held.len() as u64;
        self.stored_bytes.as_ref().map_or(text_bytes, |count| count.load(Ordering::Relaxed))
    }

    fn fill(&mut self) {
        // Reading more as a record grows keeps the searches that start over from its first byte linear.
        let wanted = self.chunk_bytes.max(self.held.len() / 8);
        let length = self.held.len();
        // A small file needs no more room than its size, and one byte in which to find its end.
        let left = self.input.size().map(|size| size.saturating_sub(self.bytes_read()) as usize + 1);
        self.held.reserve(left.filter(|_| self.stored_bytes.is_none()).map_or(wanted, |it| it.min(wanted)));
        loop {
            match self.stream.by_ref().take(wanted as u64).read_to_end(&mut self.held) {
                Ok(read) if read == wanted => {}
                Ok(_) => self.rest = if self.input.is_repeatable() { Rest::Later } else { Rest::Nothing },
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => self.failure = Some(error),
                Err(_) if self.held.len() == length => continue,
                Err(_) => {}
            }
            return;
        }
    }

    /// Lets go of the text that `framed` consumed, as a chunk if it held anything.
    fn take(&mut self, framed: Framed) -> Option<Chunk> {
        let Framed { spans, lines, refused, stops, consumed, .. } = framed;
        let Some(last) = stops.last() else {
            self.before.extend(&self.held[..consumed]);
            self.held.drain(..consumed);
            return None;
        };
        let room = if self.rest == Rest::More { self.chunk_bytes } else { 0 };
        let mut remainder = Vec::with_capacity(self.held.len() - consumed + room);
        remainder.extend_from_slice(&self.held[consumed..]);
        let mut text = std::mem::replace(&mut self.held, remainder);
        if text.len() < text.capacity() / 2 {
            text.shrink_to_fit();
        }
        let text = Buffer::from_vec(text);

        let before = Box::new(self.before.clone());
        self.before.extend(&text[..last.end as usize]);
        let end = Bookmark::new(&self.before, last, self.format);
        self.before.extend(&text[last.end as usize..consumed]);

        let data = match &self.splitter {
            Splitter::Json(_) => Data::Json(Records::new(text.clone(), spans)),
            Splitter::Csv(csv) => csv.rows(text.clone(), spans),
        };
        Some(Chunk { data, refused, end, span: Span::Text(TextSpan { lines, stops, text, before }) })
    }
}

/// Reads up to `bookmark`, checking that the text is what it was.
fn skip_to(bookmark: &Bookmark, stream: &mut Stream) -> Result<Prefix, Cause> {
    let mut prefix = Prefix::default();
    prefix.read_to(bookmark.offset(), &mut *stream)?;
    let last_line_grew = bookmark.open_ended
        && !matches!(peek(stream, |next| !next.is_empty())?.as_slice(), [] | [b'\n' | b'\r', ..]);
    if bookmark.follows(&prefix) && !last_line_grew { Ok(prefix) } else { Err(Cause::Changed) }
}
