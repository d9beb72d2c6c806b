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
use super::content::{Content, Stream, peek};
use super::format::{self, Format, HEADER_BYTES};
use super::identity::{SAMPLES, codec_extension, sample};
use super::section::Until;
use super::trickle::Trickle;
use super::{Bookmark, Chunk, Input};
use crate::account::Account;
use crate::csv::{self, LOOK_AHEAD_LINES};
use crate::data::Data;
use crate::error::{Cause, Error, Result};
use crate::options::ReadOptions;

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
    /// Whether a last line with no end is left for a later run.
    waits_for_line_end: bool,
    account: Account,
    samples: Vec<u32>,
    pub(super) most_samples: usize,
}

enum Splitter {
    Json(Box<Framer>),
    Csv(Box<csv::Framer>),
}

impl Splitter {
    /// `head` is at the start of the text, and stays there.
    fn new(
        format: Format,
        resume: Option<&Bookmark>,
        options: &ReadOptions,
        head: &mut Stream,
    ) -> Result<Self, Cause> {
        let limit = options.limits.max_record_bytes.min(MAX_RECORD_BYTES);
        let line = resume.map(|bookmark| bookmark.line);
        Ok(match format {
            Format::Json => {
                let layout = resume.map_or(Layout::Unknown, |bookmark| bookmark.layout);
                Self::Json(Box::new(Framer::new(layout, line.unwrap_or(1), limit)))
            }
            Format::Csv(dialect) => {
                let head = peek(head, |head| {
                    let below = head.get(dialect.header..).unwrap_or_default();
                    below.len() >= HEADER_BYTES
                        || csv::count_line_ends(below) as usize
                            > LOOK_AHEAD_LINES.max(options.format.skip_header)
                })?;
                Self::Csv(Box::new(csv::Framer::new(dialect, &head, line, options, limit)?))
            }
            Format::Parquet => return Err(Cause::Changed),
        })
    }
}

impl TextReader {
    pub(crate) fn open(
        input: Input,
        Content { mut stream, stored_bytes, .. }: Content,
        resume: Option<&Bookmark>,
        options: &ReadOptions,
    ) -> Result<Self, Cause> {
        let format = match resume {
            Some(bookmark) => bookmark.format,
            None => format::detect(&mut stream, &input, options)?,
        };
        let splitter = Splitter::new(format, resume, options, &mut stream);
        // A change comes first, since it may be why the header is bad.
        let before =
            resume.map_or_else(|| Ok(Prefix::default()), |bookmark| skip_to(bookmark, &mut stream))?;
        if !input.is_repeatable() {
            stream = Box::new(Trickle::new(stream)?);
        }
        Ok(Self {
            waits_for_line_end: options.is_watched
                && input.may_be_growing()
                && codec_extension(input.name()).is_none(),
            samples: resume.map(|bookmark| bookmark.samples.clone()).unwrap_or_default(),
            stored_bytes,
            before,
            ..Self::new(input, stream, format, splitter?, options)
        })
    }

    /// Starts at `start` in a plain input, without reading what precedes it.
    pub(crate) fn open_at(input: Input, start: &Bookmark, options: &ReadOptions) -> Result<Self, Cause> {
        let mut head: Stream = match start.format {
            Format::Json | Format::Parquet => Box::new(io::empty()),
            Format::Csv(_) => input.raw(0)?.into_stream(),
        };
        let splitter = Splitter::new(start.format, Some(start), options, &mut head)?;
        let stream = input.raw(start.offset())?.into_stream();
        let before = Prefix::cut_at(start.offset());
        Ok(Self { before, ..Self::new(input, stream, start.format, splitter, options) })
    }

    fn new(input: Input, stream: Stream, format: Format, splitter: Splitter, options: &ReadOptions) -> Self {
        Self {
            input,
            stream,
            stored_bytes: None,
            chunk_bytes: options.limits.chunk_bytes.clamp(1, MAX_CHUNK_BYTES),
            format,
            splitter,
            held: Vec::new(),
            before: Prefix::default(),
            until: Until::End,
            rest: Rest::More,
            failure: None,
            waits_for_line_end: false,
            account: Account::default(),
            samples: Vec::new(),
            most_samples: SAMPLES,
        }
    }

    pub(super) fn account(&self) -> Account {
        match &self.splitter {
            Splitter::Json(_) => self.account,
            Splitter::Csv(framer) => Account { skipped: framer.skipped, ..self.account },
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
            if let Splitter::Csv(framer) = &self.splitter
                && let Some(reason) = &framer.failure
            {
                return Err(Cause::Unsupported(reason.clone()).of(self.input.name()));
            }
            if self.rest != Rest::More {
                return Ok(None);
            }
            self.fill();
            let mut framed = match &mut self.splitter {
                Splitter::Json(framer) => framer.split(&self.held, self.rest),
                Splitter::Csv(framer) => framer.split(&self.held, self.rest),
            };
            self.account.awaits_line_end = self.waits_for_line_end && leave_open_line(&mut framed);
            self.account.unfinished = framed.unfinished.map(|Unfinished { line, bytes }| (line, bytes));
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
        let records = spans.iter().map(|span| &text[span.start as usize..span.end as usize]);
        for record in records {
            if self.samples.len() >= self.most_samples {
                break;
            }
            // A chunk that was cut short is read again from the cut, so its records may come twice.
            let sample = sample(record);
            self.samples
                .extend(self.samples.iter().take(SAMPLES).all(|&known| known != sample).then_some(sample));
        }
        let end = Bookmark::new(&self.before, last, self.format, self.samples.clone());
        self.before.extend(&text[last.end as usize..consumed]);

        let data = match &self.splitter {
            Splitter::Json(_) => Data::Json(Records::new(text.clone(), spans)),
            Splitter::Csv(csv) => csv.rows(text.clone(), spans),
        };
        Some(Chunk { data, refused, end, span: Span::Text(TextSpan { lines, stops, text, before }) })
    }
}

/// Takes back the last record, if more text on its line would make it another.
fn leave_open_line(framed: &mut Framed) -> bool {
    let (Some(stop), Some(span)) = (framed.stops.last(), framed.spans.last()) else { return false };
    if !stop.open_ended || stop.end != span.end {
        return false;
    }
    framed.consumed = span.start as usize;
    framed.unfinished = Some(Unfinished { line: stop.first_line, bytes: span.len() as u64 });
    _ = (framed.stops.pop(), framed.spans.pop(), framed.lines.pop());
    true
}

/// Reads up to `bookmark`, checking that the text is what it was.
fn skip_to(bookmark: &Bookmark, stream: &mut Stream) -> Result<Prefix, Cause> {
    let mut prefix = Prefix::default();
    prefix.read_to(bookmark.offset(), &mut *stream)?;
    let last_line_grew = bookmark.open_ended
        && !matches!(peek(stream, |next| !next.is_empty())?.as_slice(), [] | [b'\n' | b'\r', ..]);
    if bookmark.follows(&prefix) && !last_line_grew { Ok(prefix) } else { Err(Cause::Changed) }
}
