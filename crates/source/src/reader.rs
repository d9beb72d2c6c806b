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

use crate::bookmark::Prefix;
use crate::csv::Rows;
use crate::decode::{Raw, Stream, decode, peek};
use crate::error::Fault;
use crate::format::{self, Format};
use crate::section::Until;
use crate::trickle::Trickle;
use crate::{Bookmark, Chunk, Error, Input, Limits, Result};

/// Keeps every offset in a buffer well within Arrow's 32 bits.
const MAX_RECORD_BYTES: usize = 1 << 30;
const MAX_CHUNK_BYTES: usize = 1 << 28;

/// An open input.
pub struct Reader {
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
    /// The last split consumed nothing, so another needs more text.
    starved: bool,
    unfinished: Option<Unfinished>,
}

enum Splitter {
    Json(Framer),
    Csv(Rows),
}

impl Splitter {
    /// `head` is at the start of the text, and stays there.
    fn new(
        format: Format,
        resume: Option<&Bookmark>,
        limits: &Limits,
        head: &mut Stream,
    ) -> Result<Self, Fault> {
        let limit = limits.max_record_bytes.min(MAX_RECORD_BYTES);
        let line = resume.map(|bookmark| bookmark.line);
        Ok(match format {
            Format::Json => {
                let layout = resume.map_or(Layout::Unknown, |bookmark| bookmark.layout);
                Self::Json(Framer::new(layout, line.unwrap_or(1), limit))
            }
            Format::Csv(dialect) => {
                let rows = Rows::new(dialect, &peek(head, |head| dialect.has_header(head))?, line, limit);
                // The header was good when the bookmark was made.
                Self::Csv(rows.map_err(|fault| if resume.is_some() { Fault::Changed } else { fault })?)
            }
        })
    }
}

impl Reader {
    pub(crate) fn open(
        input: Input,
        raw: Raw,
        resume: Option<&Bookmark>,
        limits: &Limits,
    ) -> Result<Self, Fault> {
        let text = decode(raw, limits.max_decompressed_bytes)?;
        let mut stream = text.stream;
        let format = match resume {
            Some(bookmark) => bookmark.format,
            None if text.is_rendered => Format::Json,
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
    pub(crate) fn open_at(input: Input, start: &Bookmark, limits: &Limits) -> Result<Self, Fault> {
        let mut head: Stream = match start.format {
            Format::Json => Box::new(io::empty()),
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
            starved: true,
            unfinished: None,
        }
    }

    /// The next records, or `None` at the end.
    pub fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        if self.has_stopped_early() {
            return Ok(None);
        }
        let chunk = self.read_chunk()?;
        self.until.limit(chunk).map_err(|fault| fault.of(self.input.name()))
    }

    fn read_chunk(&mut self) -> Result<Option<Chunk>> {
        loop {
            if self.starved {
                if let Some(failure) = &self.failure {
                    return Err(Error::read(self.input.name(), failure.to_string()));
                }
                if self.rest != Rest::More {
                    return Ok(None);
                }
                self.fill();
            }
            let (framed, json) = match &mut self.splitter {
                Splitter::Json(framer) => (framer.split(&self.held, self.rest), None),
                Splitter::Csv(rows) => {
                    let (framed, json) = rows.split(&self.held, self.rest);
                    (framed, Some(json))
                }
            };
            self.starved = json.is_none() || framed.consumed == 0;
            self.unfinished = framed.unfinished;
            if let Some(chunk) = self.take(framed, json) {
                return Ok(Some(chunk));
            }
        }
    }

    /// How much of the input, as it is stored, has been read.
    pub fn bytes_read(&self) -> u64 {
        let text_bytes = self.before.len() + self.held.len() as u64;
        self.stored_bytes.as_ref().map_or(text_bytes, |count| count.load(Ordering::Relaxed))
    }

    /// After the last chunk: the record that the input ends in the middle of, left for a later run.
    ///
    /// An input that cannot be read again passes such a record on instead, to be rejected and kept.
    pub fn unfinished(&self) -> Option<Unfinished> {
        self.unfinished
    }

    fn fill(&mut self) {
        // Reading more as a record grows keeps the searches that start over from its first byte linear.
        let wanted = self.chunk_bytes.max(self.held.len() / 8);
        let length = self.held.len();
        self.held.reserve(wanted);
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
    fn take(&mut self, framed: Framed, json: Option<String>) -> Option<Chunk> {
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
        if text.len() < self.chunk_bytes / 2 {
            text.shrink_to_fit();
        }
        let text = Buffer::from_vec(text);

        let before = Box::new(self.before.clone());
        self.before.extend(&text[..last.end as usize]);
        let end = Bookmark::new(&self.before, last, self.format);
        self.before.extend(&text[last.end as usize..consumed]);

        let records = Records::new(json.map_or_else(|| text.clone(), |json| json.into_bytes().into()), spans);
        Some(Chunk { records, refused, lines, stops, text, before, end })
    }
}

/// Reads up to `bookmark`, checking that the text is what it was.
fn skip_to(bookmark: &Bookmark, stream: &mut Stream) -> Result<Prefix, Fault> {
    let mut prefix = Prefix::default();
    let mut block = Vec::with_capacity(256 << 10);
    while prefix.len() < bookmark.offset() {
        block.clear();
        let wanted = (bookmark.offset() - prefix.len()).min(block.capacity() as u64);
        if stream.by_ref().take(wanted).read_to_end(&mut block)? == 0 {
            break;
        }
        prefix.extend(&block);
    }
    let last_line_grew = bookmark.open_ended
        && !matches!(peek(stream, |next| !next.is_empty())?.as_slice(), [] | [b'\n' | b'\r', ..]);
    if bookmark.follows(&prefix) && !last_line_grew { Ok(prefix) } else { Err(Fault::Changed) }
}
