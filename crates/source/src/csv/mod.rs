//! Finds where the rows of a CSV file end. Splitting them into fields is left to the workers.
//!
//! A row runs over a line end only inside quotes that close properly and leave it with the right
//! number of fields. Otherwise its first line is a bad row by itself, so it cannot swallow the next.

mod decoder;
mod dialect;
mod row;

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use datafusion_pipes_json::frame::{Framed, Layout, Refused, Rest, Stop, Unfinished, is_line_end};

use self::decoder::{Columns, Rows};
pub(crate) use self::dialect::Dialect;
use self::row::{End, Field};
use crate::data::Data;
use crate::error::Cause;

const ENCODING_REMEDY: &str = "save the file as CSV UTF-8, or convert it with iconv";

/// Cuts the text that follows the header into rows.
pub(crate) struct Framer {
    columns: Arc<Columns>,
    max_record_bytes: usize,
    line: u64,
    /// How much is left of the titles and the header.
    preamble: usize,
    oversized: Option<Oversized>,
}

/// A row that is being passed over.
struct Oversized {
    refusal: Refused,
    in_quotes: bool,
}

/// What the text holds next.
enum Next {
    /// A row of this length, good or bad.
    Row(usize),
    /// A row with no value in any field.
    Blank(usize),
    Incomplete,
}

impl Framer {
    /// `head` is the start of the file. `line` is that of a bookmark, when resuming from one.
    pub(crate) fn new(dialect: Dialect, head: &[u8], line: Option<u64>, limit: usize) -> Result<Self, Cause> {
        let header = dialect.header(head)?;
        Ok(Self {
            columns: Arc::new(Columns::new(dialect.separator, &header.names)),
            max_record_bytes: limit,
            line: line.unwrap_or_else(|| 1 + row::count_line_ends(&head[..header.end.min(head.len())])),
            preamble: if line.is_some() { 0 } else { header.end },
            oversized: None,
        })
    }

    /// The rows that [`split`](Self::split) found in `text`.
    pub(crate) fn rows(&self, text: Buffer, spans: Vec<Range<u32>>) -> Data {
        Data::Typed(Arc::new(Rows { columns: Arc::clone(&self.columns), text, spans }))
    }

    /// As the JSON framer's `split`.
    pub(crate) fn split(&mut self, text: &[u8], rest: Rest) -> Framed {
        // A carriage return may be half of a line end.
        let text = text.strip_suffix(b"\r").filter(|_| rest == Rest::More).unwrap_or(text);
        let mut framed = Framed { consumed: self.preamble.min(text.len()), ..Framed::default() };
        self.preamble -= framed.consumed;
        let mut fields = Vec::new();
        while self.pass_oversized(text, rest, &mut framed) {
            while let Some(&byte) = text.get(framed.consumed).filter(|&&byte| is_line_end(byte)) {
                framed.consumed += 1;
                self.line += u64::from(byte == b'\n' || text.get(framed.consumed) != Some(&b'\n'));
            }
            let (start, held, line) = (framed.consumed, &text[framed.consumed..], self.line);
            if held.is_empty() {
                break;
            }
            match row::single_line(held, self.columns.separator) {
                Some(length) if length <= self.max_record_bytes => framed.consumed += length,
                _ => match self.next(held, rest, &mut fields) {
                    Next::Row(length) => self.consume(text, length, &mut framed),
                    Next::Blank(length) => {
                        self.consume(text, length, &mut framed);
                        continue;
                    }
                    Next::Incomplete if held.len() > self.max_record_bytes => {
                        let refusal = Refused::oversized(line, held, self.max_record_bytes);
                        self.oversized = Some(Oversized { refusal, in_quotes: false });
                        continue;
                    }
                    Next::Incomplete => {
                        framed.unfinished =
                            (rest == Rest::Later).then_some(Unfinished { line, bytes: held.len() as u64 });
                        break;
                    }
                },
            }
            framed.spans.push(start as u32..framed.consumed as u32);
            framed.lines.push(line);
            self.stop(text, line, &mut framed);
        }
        framed
    }

    fn consume(&mut self, text: &[u8], length: usize, framed: &mut Framed) {
        self.line += row::count_line_ends(&text[framed.consumed..][..length]);
        framed.consumed += length;
    }

    fn stop(&self, text: &[u8], first_line: u64, framed: &mut Framed) {
        let (end, open_ended) = (framed.consumed as u32, framed.consumed == text.len());
        framed.stops.push(Stop {
            first_line,
            last_line: self.line,
            end,
            layout: Layout::Records,
            open_ended,
        });
    }

    /// Consumes the rest of an oversized row, if there is one. False if it goes on past `text`.
    fn pass_oversized(&mut self, text: &[u8], rest: Rest, framed: &mut Framed) -> bool {
        let Some(mut row) = self.oversized.take() else { return true };
        let held = &text[framed.consumed..];
        let length = held.iter().position(|&byte| {
            row.in_quotes ^= byte == b'"';
            !row.in_quotes && is_line_end(byte)
        });
        self.consume(text, length.unwrap_or(held.len()), framed);
        if length.is_none() && rest == Rest::More {
            self.oversized = Some(row);
            return false;
        }
        self.stop(text, row.refusal.line, framed);
        framed.refused.push(row.refusal);
        true
    }

    fn next<'a>(&self, held: &'a [u8], rest: Rest, fields: &mut Vec<Field<'a>>) -> Next {
        let is_oversized = held.len() > self.max_record_bytes;
        let text = &held[..held.len().min(self.max_record_bytes + 1)];
        let end = self.columns.split(text, fields);
        let first_line = row::line_length(text);
        let is_short = fields.len() < self.columns.required;
        let is_last = rest != Rest::More && !is_oversized;
        let whole = if fields.iter().all(|field| field.is_empty()) { Next::Blank } else { Next::Row };
        match (end, first_line) {
            (End::Line(length), Some(line)) if line == length || !is_short => whole(length),
            (End::Text, _) if is_last && (!is_short || rest == Rest::Nothing) => whole(text.len()),
            // The quotes are wrong in all that follows.
            (End::Line(_) | End::StrayQuote | End::Runaway, Some(line)) => Next::Row(line),
            (End::OpenQuote, Some(line))
                if (is_last || is_oversized)
                    && self.starts_with_row(&text[line..], is_last && rest == Rest::Later) =>
            {
                Next::Row(line)
            }
            _ if is_last && rest == Rest::Nothing => Next::Row(first_line.unwrap_or(text.len())),
            _ => Next::Incomplete,
        }
    }

    /// Whether the next line is a row by itself, and so not part of a field that is still being written.
    fn starts_with_row(&self, text: &[u8], may_grow: bool) -> bool {
        let mut fields = Vec::new();
        let text = text.trim_ascii_start();
        if may_grow && row::line_length(text).is_none() {
            return false;
        }
        self.columns.split(text, &mut fields);
        !text.is_empty() && (self.columns.required..=self.columns.width()).contains(&fields.len())
    }
}
