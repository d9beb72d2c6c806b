//! Turns CSV rows into JSON objects keyed by column name: values are strings, and empty is `null`.
//!
//! A row runs over a line end only inside quotes that close properly and leave it with the right
//! number of fields. Otherwise its first line is refused alone, so it cannot swallow the next.

mod dialect;
mod row;

use datafusion_pipes_json::frame::{Framed, Layout, Refused, Rest, Stop, Unfinished, is_line_end};
use datafusion_pipes_json::write_string;

pub(crate) use dialect::Dialect;
use row::{End, Field};

use crate::error::Fault;

const ENCODING_REMEDY: &str = "save the file as CSV UTF-8, or convert it with iconv";
const BAD_QUOTES: &str = "a quoted CSV field is not closed, or text follows its closing quote; \
                          write a quote inside a field as \"\"";
/// Keys repeat in every object, so a piece of text can grow a lot. It is split when this much is made.
const MAX_JSON_BYTES: usize = 8 << 20;

/// Splits the rows that follow the header.
pub(crate) struct Rows {
    separator: u8,
    columns: Vec<Column>,
    /// A row needs a field for each column up to the last that has a name.
    required: usize,
    max_record_bytes: usize,
    line: u64,
    /// How much is left of the titles and the header.
    preamble: usize,
    oversized: Option<Oversized>,
}

struct Column {
    /// The key, quoted and followed by a colon.
    key: String,
    /// A column with no name appears only in the rows that fill it.
    is_named: bool,
}

/// A row that is being passed over.
struct Oversized {
    refusal: Refused,
    in_quotes: bool,
}

/// What the text holds next.
enum Next {
    Row(usize),
    BadQuotes(usize),
    Incomplete,
}

impl Rows {
    /// `head` is the start of the file. `line` is that of a bookmark, when resuming from one.
    pub(crate) fn new(dialect: Dialect, head: &[u8], line: Option<u64>, limit: usize) -> Result<Self, Fault> {
        let header = dialect.header(head)?;
        let columns = header.names.iter().enumerate().map(|(index, name)| {
            let mut key = String::new();
            write_string(&mut key, &name.clone().unwrap_or_else(|| format!("column_{}", index + 1)));
            Column { key: key + ":", is_named: name.is_some() }
        });
        Ok(Self {
            separator: dialect.separator,
            columns: columns.collect(),
            required: header.names.iter().rposition(Option::is_some).map_or(0, |last| last + 1),
            max_record_bytes: limit,
            line: line.unwrap_or_else(|| 1 + row::count_line_ends(&head[..header.end.min(head.len())])),
            preamble: if line.is_some() { 0 } else { header.end },
            oversized: None,
        })
    }

    /// As `Framer::split`, but the spans are in the JSON that is returned with them.
    pub(crate) fn split(&mut self, text: &[u8], rest: Rest) -> (Framed, String) {
        // A carriage return may be half of a line end.
        let text = text.strip_suffix(b"\r").filter(|_| rest == Rest::More).unwrap_or(text);
        let mut framed = Framed { consumed: self.preamble.min(text.len()), ..Framed::default() };
        self.preamble -= framed.consumed;
        let (mut json, mut fields) = (String::new(), Vec::new());
        while json.len() < MAX_JSON_BYTES && self.pass_oversized(text, rest, &mut framed) {
            let gap = text[framed.consumed..].iter().take_while(|&&byte| is_line_end(byte)).count();
            self.consume(text, gap, &mut framed);
            let (held, line) = (&text[framed.consumed..], self.line);
            if held.is_empty() {
                break;
            }
            let (length, outcome) = match self.next(held, rest, &mut fields) {
                Next::Row(length) => (length, self.write(&fields, &mut json)),
                Next::BadQuotes(length) => (length, Err(BAD_QUOTES.to_owned())),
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
            };
            self.consume(text, length, &mut framed);
            let start = framed.spans.last().map_or(0, |span| span.end as usize);
            match outcome {
                Ok(()) if json.len() == start => continue,
                Ok(()) if json.len() - start <= 1 << 30 => {
                    framed.spans.push(start as u32..json.len() as u32);
                    framed.lines.push(line);
                }
                Ok(()) => framed.refused.push(Refused::oversized(line, held, self.max_record_bytes)),
                Err(reason) => framed.refused.push(Refused {
                    line,
                    bytes: held[..length].to_vec(),
                    is_truncated: false,
                    reason,
                }),
            }
            json.truncate(framed.spans.last().map_or(0, |span| span.end as usize));
            self.stop(text, line, &mut framed);
        }
        (framed, json)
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
        let end = row::split(text, self.separator, self.columns.len(), fields);
        let first_line = row::line_length(text);
        let is_short = fields.len() < self.required;
        let is_last = rest != Rest::More && !is_oversized;
        match (end, first_line) {
            (End::Line(length), Some(line)) if line == length || !is_short => Next::Row(length),
            (End::Text, _) if is_last && (!is_short || rest == Rest::Nothing) => Next::Row(text.len()),
            (End::Line(_) | End::StrayQuote | End::Runaway, Some(line)) => Next::BadQuotes(line),
            (End::OpenQuote, Some(line))
                if (is_last || is_oversized)
                    && self.starts_with_row(&text[line..], is_last && rest == Rest::Later) =>
            {
                Next::BadQuotes(line)
            }
            _ if is_last && rest == Rest::Nothing => Next::BadQuotes(first_line.unwrap_or(text.len())),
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
        row::split(text, self.separator, self.columns.len(), &mut fields);
        !text.is_empty() && (self.required..=self.columns.len()).contains(&fields.len())
    }

    /// Appends the row as an object, unless it is empty.
    fn write(&self, fields: &[Field], json: &mut String) -> Result<(), String> {
        if fields.iter().all(|field| field.is_empty()) {
            return Ok(());
        }
        if fields.len() > self.columns.len() {
            return Err(format!(
                "the CSV row has more fields than the {} of the header; put quotes around a value that holds {:?}",
                self.columns.len(),
                char::from(self.separator)
            ));
        }
        if fields.len() < self.required {
            return Err(format!(
                "the CSV row has only {} of the header's {} fields",
                fields.len(),
                self.required
            ));
        }
        json.push('{');
        let mut comma = "";
        for (column, field) in
            self.columns.iter().zip(fields).filter(|(column, field)| column.is_named || !field.is_empty())
        {
            json.extend([std::mem::replace(&mut comma, ","), &column.key]);
            match field.text() {
                Some(text) if text.is_empty() => json.push_str("null"),
                Some(text) => write_string(json, &text),
                None => return Err(format!("the CSV row is not UTF-8; {ENCODING_REMEDY}")),
            }
        }
        json.push('}');
        Ok(())
    }
}
