//! Finds where the rows of a CSV file end. Most need not be split for that, which is left to the workers.
//!
//! A row runs over a line end only inside quotes that close properly. Otherwise its first line is a bad row by itself,
//! so it cannot swallow the next.

use std::ops::Range;
use std::sync::Arc;

use arrow::buffer::Buffer;
use datafusion_pipes_json::frame::{Framed, Layout, Refused, Rest, Stop, Unfinished, is_line_end};

use super::decoder::{Columns, Rows};
use super::header::{Dialect, lines};
use super::repeat::{Order, Repeat};
use super::split::{End, Splitter, Syntax};
use super::{count_line_ends, line_length};
use crate::account::Skipped;
use crate::data::Data;
use crate::error::Cause;
use crate::options::{Quote, ReadOptions};

/// Cuts the text that follows the header into rows.
pub(crate) struct Framer {
    columns: Arc<Columns>,
    splitter: Splitter,
    header: Repeat,
    /// Many files with tabs use no quoting, and nobody has said that this one does.
    doubts_quotes: bool,
    max_record_bytes: usize,
    line: u64,
    /// How much is left of the titles and the header.
    preamble: usize,
    /// The text so far ends with a row, so the next line end is that row's.
    is_after_row: bool,
    oversized: Option<Oversized>,
    pub(crate) skipped: Skipped,
    /// Why the text after the rows so far cannot be read.
    pub(crate) failure: Option<String>,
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
    Unreadable(&'static str),
}

impl Framer {
    /// `head` is the start of the file. `line` is that of a bookmark, when resuming from one.
    pub(crate) fn new(
        dialect: Dialect,
        head: &[u8],
        line: Option<u64>,
        options: &ReadOptions,
        max_record_bytes: usize,
    ) -> Result<Self, Cause> {
        let (header, format) = (dialect.header(head, options)?, &options.format);
        let syntax = Syntax::new(dialect.separator, format);
        let columns = Arc::new(Columns::new(syntax, &header, format.null_if.clone()));
        let header_end = dialect.header + header.text.len();
        let mut titles: Vec<_> =
            lines(head).take_while(|it| it.start < header_end || it.number < format.skip_header).collect();
        let preamble = titles.last().map_or(0, |last| last.start + last.text.len());
        let preamble = if line.is_some() { 0 } else { preamble.max(header_end) };
        titles.retain(|title| title.start < preamble && !(dialect.header..header_end).contains(&title.start));
        let mut splitter = Splitter::new(syntax, columns.width());
        Ok(Self {
            doubts_quotes: syntax.separator == b'\t' && format.quote == Quote::Assumed && columns.width() > 1,
            columns,
            header: Repeat::of(header.text, &mut splitter),
            splitter,
            max_record_bytes,
            line: line.unwrap_or_else(|| 1 + count_line_ends(&head[..preamble])),
            preamble,
            is_after_row: true,
            oversized: None,
            skipped: Skipped { titles: titles.len() as u64, ..Skipped::default() },
            failure: None,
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
        let mut framed =
            Framed::with_capacity(memchr::memchr_iter(b'\n', &text[..text.len().min(2 << 20)]).count());
        framed.consumed = self.preamble.min(text.len());
        self.preamble -= framed.consumed;
        while self.pass_oversized(text, rest, &mut framed) {
            self.pass_line_ends(text, &mut framed);
            let (start, held, line) = (framed.consumed, &text[framed.consumed..], self.line);
            if held.is_empty() {
                break;
            }
            match self.single_line(held) {
                Some(length) if length <= self.max_record_bytes => framed.consumed += length,
                _ => match self.next(held, rest) {
                    Next::Row(length) => self.consume(text, length, &mut framed),
                    Next::Blank(length) => {
                        self.consume(text, length, &mut framed);
                        (self.skipped.empty_rows, self.is_after_row) = (self.skipped.empty_rows + 1, true);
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
                    Next::Unreadable(reason) => {
                        self.failure = Some(format!("on line {line}, {reason}"));
                        break;
                    }
                },
            }
            self.is_after_row = true;
            let row = &text[start..framed.consumed];
            if !self.is_header(row, line) {
                framed.spans.push(start as u32..framed.consumed as u32);
                framed.lines.push(line);
                self.stop(text, line, &mut framed);
            } else if self.failure.is_some() {
                break;
            }
        }
        framed
    }

    /// With one column, an empty line is an empty row.
    fn pass_line_ends(&mut self, text: &[u8], framed: &mut Framed) {
        while let Some(&byte) = text.get(framed.consumed).filter(|&&byte| is_line_end(byte)) {
            framed.consumed += 1;
            if byte == b'\n' || text.get(framed.consumed) != Some(&b'\n') {
                self.line += 1;
                let is_empty = !std::mem::take(&mut self.is_after_row);
                self.skipped.empty_rows += u64::from(is_empty && self.columns.required == 1);
            }
        }
    }

    /// Whether `row` repeats the header, as where files were joined. In another order, it is a failure.
    fn is_header(&mut self, row: &[u8], line: u64) -> bool {
        match self.header.in_row(row, &mut self.splitter) {
            None => return false,
            Some(Order::Same) => self.skipped.repeated_headers += 1,
            Some(Order::Other) => {
                self.failure = Some(format!(
                    "line {line} is a header with the columns in another order; load that part as a file of its own"
                ));
            }
        }
        true
    }

    fn consume(&mut self, text: &[u8], length: usize, framed: &mut Framed) {
        self.line += count_line_ends(&text[framed.consumed..][..length]);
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
            row.in_quotes ^= Some(byte) == self.columns.syntax.quote;
            !row.in_quotes && is_line_end(byte)
        });
        self.consume(text, length.unwrap_or(held.len()), framed);
        if length.is_none() && rest == Rest::More {
            self.oversized = Some(row);
            return false;
        }
        self.stop(text, row.refusal.line, framed);
        framed.refused.push(row.refusal);
        self.is_after_row = true;
        true
    }

    /// The length of the first line of `text`, if it is plainly one row: it has a value, and leaves no quote open.
    fn single_line(&self, text: &[u8]) -> Option<usize> {
        let (syntax, mut is_open) = (self.columns.syntax, false);
        for at in syntax.marks(text) {
            if is_line_end(text[at]) {
                let is_value = |&byte: &u8| byte != syntax.separator && byte > b' ';
                return (!is_open && text[..at].iter().any(is_value)).then_some(at);
            }
            // Only at the start of a field, or doubled, is a quote sure to open one.
            let may_open = at == 0 || text[at - 1] == syntax.separator || text[at - 1] == text[at];
            if syntax.escape.is_some() || !is_open && !may_open {
                return None;
            }
            is_open = !is_open;
        }
        None
    }

    fn next(&mut self, held: &[u8], rest: Rest) -> Next {
        let is_oversized = held.len() > self.max_record_bytes;
        let text = &held[..held.len().min(self.max_record_bytes + 1)];
        let (end, first_line) = (self.splitter.split(text), line_length(text));
        let (fits, is_wide) = (self.fits(), self.splitter.cells.len() > self.columns.width());
        let is_last = rest != Rest::More && !is_oversized;
        let whole = match self.splitter.is_blank(text) {
            true => Next::Blank,
            false if first_line.is_some() && self.swallows_row(text) => |_| {
                Next::Unreadable(
                    "a quoted field would swallow a whole row; set FIELD_OPTIONALLY_ENCLOSED_BY to NONE if quotes \
                     are text, or else to '\"'",
                )
            },
            false => Next::Row,
        };
        match (end, first_line) {
            (End::Line(length), _) => whole(length),
            (End::Text, _) if is_last && (fits || is_wide || self.splitter.is_blank(text)) => {
                whole(text.len())
            }
            // The quotes are wrong in all that follows.
            (End::StrayQuote | End::TooWide, Some(line)) => Next::Row(line),
            (End::OpenQuote, Some(line))
                if (is_last || is_oversized)
                    && self.has_row(&text[line..], is_last && rest == Rest::Later) =>
            {
                Next::Row(line)
            }
            // Nothing that is appended could make it a good row.
            (_, None) if is_last && (end == End::StrayQuote || is_wide) => Next::Row(text.len()),
            (End::OpenQuote, Some(line)) if is_last && rest == Rest::Nothing => Next::Row(line),
            _ if is_last && rest == Rest::Nothing => Next::Row(text.len()),
            _ => Next::Incomplete,
        }
    }

    /// Whether the row that was just split has the right number of fields.
    fn fits(&self) -> bool {
        (self.columns.required..=self.columns.width()).contains(&self.splitter.cells.len())
    }

    /// Whether the row that was just split has a field with a line end, and the tabs of a row.
    fn swallows_row(&self, text: &[u8]) -> bool {
        let has_tabs = |cell| memchr::memchr_iter(b'\t', cell).count() + 1 >= self.columns.required.max(2);
        self.doubts_quotes && self.splitter.contents(text).any(|it| line_length(it).is_some() && has_tabs(it))
    }

    /// Whether some line of `text` is a row by itself, and so not part of a field that is still being written.
    fn has_row(&mut self, text: &[u8], may_grow: bool) -> bool {
        lines(text).any(|line| {
            self.splitter.split(line.text);
            self.fits() && (line.start + line.text.len() < text.len() || !may_grow)
        })
    }
}
