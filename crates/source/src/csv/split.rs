//! Splits one CSV row into cells with `csv-core`, and notes what that crate does not report.
//!
//! It gives a cell's content, but not whether the cell was quoted or whether its quotes were right. So it is handed
//! the bare cells of a row together, and each cell with a quote in its content by itself.

use std::ops::Range;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use datafusion_pipes_json::frame::{BYTE_ORDER_MARK, is_line_end};

use crate::options::FileFormat;

/// How many bare cells are read at once.
const RUN: usize = 64;
/// With which DOS ended a file.
const END_OF_FILE: u8 = 0x1A;

/// The bytes that have a meaning in a file.
#[derive(Clone, Copy)]
pub(super) struct Syntax {
    pub(super) separator: u8,
    pub(super) quote: Option<u8>,
    pub(super) escape: Option<u8>,
}

impl Syntax {
    pub(super) fn new(separator: u8, format: &FileFormat) -> Self {
        Self { separator, quote: format.quote.byte(), escape: format.escape }
    }

    /// Where `text` has a quote or a line end.
    pub(super) fn marks(self, text: &[u8]) -> impl Iterator<Item = usize> {
        memchr::memchr3_iter(b'\n', b'\r', self.quote.unwrap_or(b'\n'), text)
    }

    /// The next quote after the one at `open`, if the cell ends with it. Such a cell has nothing to unescape.
    #[inline]
    fn plain_close(self, text: &[u8], open: usize) -> Option<usize> {
        let (quote, inner) = (text[open], &text[open + 1..]);
        let length = memchr::memchr2(quote, self.escape.unwrap_or(quote), inner)?;
        let is_last = inner.get(length + 1).is_none_or(|&next| next == self.separator || is_line_end(next));
        (inner[length] == quote && is_last).then_some(open + 1 + length)
    }

    /// The length of the blanks before a cell. Joined files have marks of their starts and ends there too.
    #[inline]
    fn padding(self, text: &[u8]) -> usize {
        let mut rest = text;
        loop {
            rest = match rest {
                [blank @ (b' ' | b'\t' | 0 | END_OF_FILE), after @ ..] if *blank != self.separator => after,
                _ if rest.starts_with(BYTE_ORDER_MARK) => &rest[BYTE_ORDER_MARK.len()..],
                _ => return text.len() - rest.len(),
            };
        }
    }

    fn reader(self) -> Reader {
        let mut builder = ReaderBuilder::new();
        builder.delimiter(self.separator).escape(self.escape);
        builder.quoting(self.quote.is_some()).quote(self.quote.unwrap_or_default()).build()
    }
}

/// Where the content of a cell is.
#[derive(Clone)]
pub(super) struct Cell {
    range: Range<usize>,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Bare,
    Quoted,
    /// Quoted, with a doubled or escaped quote. Its content is therefore not a part of the row.
    Unescaped,
}

/// How a row ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum End {
    /// At a line end, this many bytes in.
    Line(usize),
    /// With the text, outside quotes.
    Text,
    /// With the text, inside quotes.
    OpenQuote,
    /// Something other than a separator follows a closing quote.
    StrayQuote,
    /// It has far too many cells to be worth reading on.
    TooWide,
}

pub(super) struct Splitter {
    pub(super) syntax: Syntax,
    /// How many cells a row may have. One more is kept if it is not empty, which is enough to refuse the row.
    width: usize,
    /// Of the latest row.
    pub(super) cells: Vec<Cell>,
    unescaped: Vec<u8>,
    /// Made when first needed, since that takes as long as splitting a hundred rows.
    reader: Option<Reader>,
    output: Vec<u8>,
    ends: [usize; RUN],
}

/// What one call of the library did.
struct Progress {
    read: usize,
    written: usize,
    cells: usize,
}

impl Splitter {
    pub(super) fn new(syntax: Syntax, width: usize) -> Self {
        let (cells, unescaped, output) = Default::default();
        Self { syntax, width, cells, unescaped, reader: None, output, ends: [0; RUN] }
    }

    /// The content of a cell of the latest row, which started `text`. That of a bare cell has no blanks around it.
    #[inline]
    pub(super) fn content<'a>(&'a self, cell: &Cell, text: &'a [u8]) -> &'a [u8] {
        match cell.kind {
            Kind::Bare => text[cell.range.clone()].trim_ascii(),
            Kind::Quoted => &text[cell.range.clone()],
            Kind::Unescaped => &self.unescaped[cell.range.clone()],
        }
    }

    /// As [`content`](Self::content), for a row whose UTF-8 needs no second check.
    #[expect(clippy::inline_always, reason = "a call for each cell costs as much as its work")]
    #[inline(always)]
    pub(super) fn text<'a>(&'a self, cell: &Cell, row: &'a str) -> Option<&'a str> {
        match row.get(cell.range.clone()) {
            Some(text) if cell.kind == Kind::Bare => match text.as_bytes() {
                // This is quicker than finding nothing to trim.
                [first, .., last] if *first > b' ' && *last > b' ' => Some(text),
                _ => Some(text.trim_ascii()),
            },
            text if cell.kind == Kind::Quoted => text,
            _ => str::from_utf8(self.content(cell, row.as_bytes())).ok(),
        }
    }

    pub(super) fn contents<'a>(&'a self, text: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
        self.cells.iter().map(move |cell| self.content(cell, text))
    }

    /// Whether the latest row has nothing but separators and blanks.
    pub(super) fn is_blank(&self, text: &[u8]) -> bool {
        self.cells.iter().all(|cell| cell.kind == Kind::Bare && self.content(cell, text).is_empty())
    }

    /// Splits the row that starts `text`.
    pub(super) fn split(&mut self, text: &[u8]) -> End {
        self.cells.clear();
        self.unescaped.clear();
        // Wrong quotes could chain all the lines that follow into one row, and do so again from each of them.
        let mut at = 0;
        for _ in 0..self.width.saturating_mul(2).saturating_add(RUN) {
            let mark = self.syntax.marks(&text[at..]).next().map_or(text.len(), |found| at + found);
            at = self.push_bare_cells(&text[..mark], at);
            let (cell, end) = if text.get(mark).is_none_or(|&byte| is_line_end(byte)) {
                (Cell { range: at..mark, kind: Kind::Bare }, mark)
            } else if let Some(close) = (at == mark).then(|| self.syntax.plain_close(text, at)).flatten() {
                (Cell { range: at + 1..close, kind: Kind::Quoted }, close + 1)
            } else {
                let Progress { read, written, cells } = self.read(&text[at..], 1);
                let end = at + read - cells;
                let cell = match at < mark {
                    true => Some(Cell { range: at..end, kind: Kind::Bare }),
                    false if cells == 0 && self.is_in_quotes() => return End::OpenQuote,
                    false => self.quoted_cell(text, at..end, written),
                };
                let Some(cell) = cell else { return End::StrayQuote };
                (cell, end)
            };
            self.cells.push(cell);
            self.drop_excess(text);
            match text.get(end) {
                None => return End::Text,
                Some(b'\n' | b'\r') => return End::Line(end),
                Some(_) => at = end + 1,
            }
        }
        End::TooWide
    }

    /// Takes the cells from `at` on that a separator ends, and returns where the next one starts.
    fn push_bare_cells(&mut self, text: &[u8], mut at: usize) -> usize {
        let mut cells = RUN;
        loop {
            at += self.syntax.padding(&text[at..]);
            if cells < RUN || at == text.len() {
                return at;
            }
            cells = self.read(&text[at..], RUN).cells;
            // The library counts the ends without the separators.
            let start = at;
            self.cells.extend(self.ends[..cells].iter().enumerate().map(|(separators, length)| {
                let end = start + length + separators;
                Cell { range: std::mem::replace(&mut at, end + 1)..end, kind: Kind::Bare }
            }));
            self.drop_excess(text);
        }
    }

    /// The cell at `range`, of which the library has `written` so much, if it ends at its closing quote.
    fn quoted_cell(&mut self, text: &[u8], range: Range<usize>, written: usize) -> Option<Cell> {
        let [quote, inner @ .., last] = text[range.clone()].trim_ascii_end() else { return None };
        let content = &self.output[..written.checked_sub(range.len() - inner.len() - 2)?];
        // A quote in the content must have lost its twin or its escape. One after the closing quote has not.
        if last != quote || inner.len() < content.len() + memchr::memchr_iter(*quote, content).count() {
            return None;
        }
        if inner.len() == content.len() {
            return Some(Cell { range: range.start + 1..range.start + 1 + inner.len(), kind: Kind::Quoted });
        }
        let start = self.unescaped.len();
        self.unescaped.extend_from_slice(content);
        Some(Cell { range: start..self.unescaped.len(), kind: Kind::Unescaped })
    }

    /// Of the cells past the width, keeps the first that is not empty.
    #[inline]
    fn drop_excess(&mut self, text: &[u8]) {
        if self.cells.len() > self.width {
            let first =
                self.cells[self.width..].iter().find(|it| !self.content(it, text).is_empty()).cloned();
            self.cells.truncate(self.width);
            self.cells.extend(first);
        }
    }

    /// Has the library read at most so many `cells` from the start of `text`, which is not empty.
    fn read(&mut self, text: &[u8], cells: usize) -> Progress {
        let reader = self.reader.get_or_insert_with(|| self.syntax.reader());
        loop {
            reader.reset();
            match reader.read_record(text, &mut self.output, &mut self.ends[..cells]) {
                (ReadRecordResult::OutputFull, ..) => self.output.resize(1024.max(self.output.len() * 2), 0),
                (_, read, written, cells) => return Progress { read, written, cells },
            }
        }
    }

    /// Whether a line end would not end the cell that the library is in.
    fn is_in_quotes(&mut self) -> bool {
        let ends_row = |reader: &mut Reader| reader.read_record(b"\n", &mut [0], &mut [0]).0;
        self.reader.as_mut().map(ends_row) != Some(ReadRecordResult::Record)
    }
}

/// The items of `('a', 'b')` or of `a,b`.
pub(crate) fn list(text: &str) -> Option<Vec<String>> {
    let items = text.strip_prefix('(').and_then(|text| text.strip_suffix(')')).unwrap_or(text).as_bytes();
    let mut splitter =
        Splitter::new(Syntax { separator: b',', quote: Some(b'\''), escape: None }, usize::MAX);
    if splitter.split(items) != End::Text {
        return None;
    }
    let count = if splitter.is_blank(items) { 0 } else { usize::MAX };
    Some(splitter.contents(items).take(count).map(|item| String::from_utf8_lossy(item).into()).collect())
}
