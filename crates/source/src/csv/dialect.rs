//! Finds the separator and the header of a CSV file in its first rows.

use std::collections::{HashMap, HashSet};

use datafusion_pipes_json::frame::BYTE_ORDER_MARK;
use serde::{Deserialize, Serialize};

use super::row::{self, End, Field};
use crate::error::Cause;

/// In order of preference.
const SEPARATORS: [u8; 4] = [b'\t', b';', b',', b'|'];
const SAMPLE_ROWS: usize = 50;
const MAX_COLUMNS: usize = 1 << 16;

/// What was detected. A bookmark keeps it, so that a file is read the same way after it has grown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Dialect {
    pub(super) separator: u8,
    /// Where the header starts. Anything before it is a title.
    header: usize,
}

/// The row that names the columns.
pub(super) struct Header {
    /// `None` for a column with no name.
    pub(super) names: Vec<Option<String>>,
    /// Where the row ends.
    pub(super) end: usize,
}

impl Dialect {
    /// `is_all` says that `head` is the whole file; `is_known`, that its name says it is CSV.
    pub(crate) fn detect(head: &[u8], is_all: bool, is_known: bool) -> Option<Self> {
        let start = if head.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        if let [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', separator, b'\n' | b'\r', ..] = head[start..] {
            return Sample::take(head, start + "sep=;".len(), separator, is_all).dialect();
        }
        let samples = SEPARATORS.map(|separator| Sample::take(head, start, separator, is_all));
        let best =
            samples.iter().rev().filter(|sample| sample.width > 1).max_by_key(|it| (it.agreeing, it.width));
        match best {
            Some(sample) if is_known || sample.agreeing * 2 > sample.rows.len() => sample.dialect(),
            // With one column, any separator that no row has will do.
            None if is_known => samples.iter().max_by_key(|sample| sample.agreeing)?.dialect(),
            _ => None,
        }
    }

    /// Whether `head` reaches past the header.
    pub(crate) fn has_header(self, head: &[u8]) -> bool {
        let text = head.get(self.header..).unwrap_or_default();
        text.len() > 1 << 20
            || matches!(row::split(text, self.separator, MAX_COLUMNS, &mut Vec::new()), End::Line(_))
    }

    pub(super) fn header(self, head: &[u8]) -> Result<Header, Cause> {
        let text = head.get(self.header..).unwrap_or_default();
        let mut fields = Vec::new();
        let length = match row::split(text, self.separator, MAX_COLUMNS, &mut fields) {
            End::Line(length) => length,
            _ => text.len(),
        };
        let texts = fields.iter().map(|field| field.text()).collect::<Option<Vec<_>>>().ok_or_else(|| {
            Cause::Unsupported(format!("its CSV header is not UTF-8; {}", super::ENCODING_REMEDY))
        })?;
        if let Some(first) = texts.first().filter(|first| is_number(first)) {
            return Err(Cause::Unsupported(format!(
                "its first CSV row starts with the number {first}, so it is not a header; \
                 add a first line that names the columns"
            )));
        }
        let (mut taken, mut untried) = (HashSet::new(), HashMap::new());
        let names = texts.iter().map(|text| text.trim()).map(|name| {
            // A name goes on from its last number, or many equal ones would take quadratic time.
            let numbers = untried.entry(name).or_insert(2..=MAX_COLUMNS + 1);
            let numbered = numbers.map(|number| format!("{name}_{number}"));
            let mut choices = [name.to_owned()].into_iter().chain(numbered);
            if name.is_empty() { None } else { choices.find(|choice| taken.insert(choice.clone())) }
        });
        Ok(Header { names: names.collect(), end: self.header + length })
    }
}

fn is_number(text: &str) -> bool {
    text.parse::<f64>().is_ok() && text.contains(|char: char| char.is_ascii_digit())
}

/// The shape of the first rows under one separator.
struct Sample {
    separator: u8,
    rows: Vec<Shape>,
    /// The most common number of fields, and how many rows have it.
    width: usize,
    agreeing: usize,
}

struct Shape {
    start: usize,
    fields: usize,
    /// The fields that are not empty. The first always counts: pandas leaves its index unnamed.
    filled: usize,
    /// The number of fields of the empty row just above, if there is one.
    gap_above: Option<usize>,
    /// An empty field lies between others, as where a name spans a group of columns.
    has_hole: bool,
    has_number: bool,
}

impl Sample {
    fn take(head: &[u8], mut start: usize, separator: u8, is_all: bool) -> Self {
        let (mut rows, mut fields) = (Vec::new(), Vec::<Field>::new());
        let mut gap_above = None;
        while rows.len() < SAMPLE_ROWS && start < head.len() {
            let text = &head[start..];
            let length = match row::split(text, separator, MAX_COLUMNS, &mut fields) {
                End::Line(length) => length,
                End::Text if is_all => text.len(),
                _ => {
                    let Some(length) = row::line_length(text) else { break };
                    start += length + 1;
                    continue;
                }
            };
            if fields.iter().all(|field| field.is_empty()) {
                gap_above = Some(fields.len());
            } else {
                let filled = 1 + fields[1..].iter().filter(|field| !field.is_empty()).count();
                let has_hole = fields[1..].windows(2).any(|pair| pair[0].is_empty() && !pair[1].is_empty());
                let has_number = fields.iter().any(|field| field.text().is_some_and(|text| is_number(&text)));
                let gap_above = gap_above.take();
                rows.push(Shape { start, fields: fields.len(), filled, gap_above, has_hole, has_number });
            }
            start += length + if text[length..].starts_with(b"\r\n") { 2 } else { 1 };
        }
        let count = |width: usize| rows.iter().filter(|row| row.fields == width).count();
        let width = rows.iter().map(|row| row.fields).max_by_key(|&width| (count(width), width)).unwrap_or(0);
        Self { separator, agreeing: count(width), rows, width }
    }

    /// Passes over titles. A spreadsheet pads them and the gap below them to the usual width, and a script pads neither.
    fn dialect(&self) -> Option<Dialect> {
        let usual = self.rows.iter().filter(|row| row.fields == self.width);
        let full = usual.map(|row| row.filled).max()?;
        let first_full = self.rows.iter().find(|row| row.filled >= full)?;
        let mut below = self.rows.iter().filter(|row| row.start > first_full.start).peekable();
        let full_row_names =
            !first_full.has_number && below.peek().is_some() && below.all(|row| row.has_number);
        let is_title = |row: &Shape| {
            if row.fields == self.width {
                row.filled * 2 <= full
                    || (row.has_hole && full_row_names)
                    || first_full.gap_above == Some(self.width)
            } else {
                row.filled * 2 < full || first_full.gap_above.is_some()
            }
        };
        let header = self.rows.iter().find(|row| row.start == first_full.start || !is_title(row))?;
        Some(Dialect { separator: self.separator, header: header.start })
    }
}
