//! Splits one CSV row into fields.
//!
//! The `csv` crate cannot do this job: it takes no blank before an opening quote, and reads on past
//! a quote that is never closed without saying so.

use std::borrow::Cow;

/// The text between two separators, without the blanks and quotes around it.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    bytes: &'a [u8],
    has_doubled_quotes: bool,
}

impl<'a> Field<'a> {
    pub(super) fn is_empty(self) -> bool {
        self.bytes.is_empty()
    }

    /// `None` if it is not UTF-8.
    pub(super) fn text(self) -> Option<Cow<'a, str>> {
        str::from_utf8(self.bytes).ok().map(|text| self.unescaped(text))
    }

    /// As [`text`](Self::text), for a field that lies in `outer`, whose UTF-8 needs no second check.
    #[inline]
    pub(super) fn text_in(self, outer: &'a str) -> Option<Cow<'a, str>> {
        let start = self.bytes.as_ptr().addr() - outer.as_ptr().addr();
        outer.get(start..start + self.bytes.len()).map(|text| self.unescaped(text))
    }

    #[inline]
    fn unescaped(self, text: &'a str) -> Cow<'a, str> {
        if self.has_doubled_quotes { text.replace("\"\"", "\"").into() } else { text.into() }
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
            let (start, mut has_doubled_quotes) = (at + 1, false);
            loop {
                at = find(text, at + 1, [b'"', b'\n', b'\r']);
                match text[at..] {
                    [] => return End::OpenQuote,
                    [b'"', b'"', ..] => (at, has_doubled_quotes) = (at + 1, true),
                    [b'"', ..] => break,
                    _ => spans_lines = true,
                }
            }
            let bytes = &text[start..at];
            at += 1 + blanks(at + 1);
            Field { bytes, has_doubled_quotes }
        } else {
            let start = at;
            at = find(text, start, [separator, b'\n', b'\r']);
            Field { bytes: text[start..at].trim_ascii_end(), has_doubled_quotes: false }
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

/// Where the first of the `wanted` bytes is from `at` on, or else the end. For a field, `memchr` takes too long to start.
#[inline]
fn find(text: &[u8], mut at: usize, wanted: [u8; 3]) -> usize {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    while let Some(word) = text[at..].first_chunk().copied().map(u64::from_le_bytes) {
        // This sets the top bit of the first byte that equals `byte`, and of none before it.
        let equal = |byte: u8| {
            let difference = word ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference & (ONES << 7)
        };
        let hits = equal(wanted[0]) | equal(wanted[1]) | equal(wanted[2]);
        if hits != 0 {
            return at + hits.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + text[at..].iter().take_while(|&&byte| wanted.iter().all(|&other| other != byte)).count()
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
