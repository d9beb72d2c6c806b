//! Splits one CSV row into fields.
//!
//! The `csv` crate cannot do this job: it takes no blank before an opening quote, and reads on past
//! a quote that is never closed without saying so.

use std::borrow::Cow;

use memchr::{memchr, memchr3};

/// The text between two separators, without the blanks and quotes around it.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    bytes: &'a [u8],
    quoted: bool,
}

impl<'a> Field<'a> {
    pub(super) fn is_empty(self) -> bool {
        self.bytes.is_empty()
    }

    /// `None` if it is not UTF-8.
    pub(super) fn text(self) -> Option<Cow<'a, str>> {
        str::from_utf8(self.bytes).ok().map(|text| self.unescaped(text))
    }

    /// As [`text`](Self::text), for a field that was split from `row`, whose UTF-8 needs no second check.
    pub(super) fn text_in(self, row: &'a str) -> Option<Cow<'a, str>> {
        let start = self.bytes.as_ptr().addr() - row.as_ptr().addr();
        row.get(start..start + self.bytes.len()).map(|text| self.unescaped(text))
    }

    fn unescaped(self, text: &'a str) -> Cow<'a, str> {
        if self.quoted && text.contains('"') { text.replace("\"\"", "\"").into() } else { text.into() }
    }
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
    /// It has gone over a line end and has too many fields, so its quotes are wrong.
    Runaway,
}

/// Puts the fields of the row that starts `text` into `fields`. `width` is how many it should have.
pub(super) fn split<'a>(text: &'a [u8], separator: u8, width: usize, fields: &mut Vec<Field<'a>>) -> End {
    let blanks = |at: usize| {
        text[at..].iter().take_while(|&&byte| matches!(byte, b' ' | b'\t') && byte != separator).count()
    };
    fields.clear();
    let (mut at, mut spans_lines) = (0, false);
    loop {
        at += blanks(at);
        let field = if text.get(at) == Some(&b'"') {
            let Some(length) = quoted_length(&text[at + 1..]) else { return End::OpenQuote };
            let bytes = &text[at + 1..][..length];
            spans_lines |= memchr::memchr2(b'\n', b'\r', bytes).is_some();
            at += length + 2;
            at += blanks(at);
            Field { bytes, quoted: true }
        } else {
            let length = memchr3(separator, b'\n', b'\r', &text[at..]).unwrap_or(text.len() - at);
            at += length;
            Field { bytes: text[at - length..at].trim_ascii_end(), quoted: false }
        };
        // One field too many is enough to refuse the row, and keeps a row of separators small.
        if fields.len() < width || fields.len() == width && !field.is_empty() {
            fields.push(field);
        }
        match text.get(at) {
            _ if spans_lines && fields.len() > width => return End::Runaway,
            None => return End::Text,
            Some(b'\n' | b'\r') => return End::Line(at),
            Some(&byte) if byte == separator => at += 1,
            Some(_) => return End::StrayQuote,
        }
    }
}

/// The length of the first line of `text`, if it is plainly one row: it has a value, and leaves no quote open.
pub(super) fn single_line(text: &[u8], separator: u8) -> Option<usize> {
    let mut is_open = false;
    for at in memchr::memchr3_iter(b'\n', b'\r', b'"', text) {
        if text[at] != b'"' {
            let is_value = |&byte: &u8| byte != separator && byte != b'"' && !byte.is_ascii_whitespace();
            return (!is_open && text[..at].iter().any(is_value)).then_some(at);
        }
        // Only at the start of a field, or doubled, is a quote sure to open one.
        if !is_open && at > 0 && text[at - 1] != separator && text[at - 1] != b'"' {
            return None;
        }
        is_open = !is_open;
    }
    None
}

/// The distance to the first quote that is not doubled.
fn quoted_length(text: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        at += memchr(b'"', &text[at..])?;
        if text.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

/// The length of the first line of `text`, if it ends.
pub(super) fn line_length(text: &[u8]) -> Option<usize> {
    memchr::memchr2(b'\n', b'\r', text)
}

/// How many lines end in `text`, which must not be cut between a carriage return and a line feed.
pub(super) fn count_line_ends(text: &[u8]) -> u64 {
    let ends = memchr::memchr2_iter(b'\n', b'\r', text);
    ends.filter(|&at| !text[at..].starts_with(b"\r\n")).count() as u64
}
