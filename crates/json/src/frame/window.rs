//! The text from a record's first byte on, and what the grammar says about the values in it.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;

use super::{is_blank, is_line_end};
use crate::scan::Skipper;
use crate::{Cause, Value};

/// Bounds how many values a byte can be read as part of, which keeps bad input linear.
const MAX_DEPTH: usize = 64;
/// A longer string is not looked at as a key.
const MAX_KEY_BYTES: usize = 256;

/// Text that starts with a record.
#[derive(Clone, Copy)]
pub(super) struct Window<'a> {
    pub(super) text: &'a [u8],
    pub(super) edge: Edge,
}

/// Why a window ends. The first three are as in [`Rest`](super::Rest).
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Edge {
    More,
    Later,
    Nothing,
    /// The window is as long as one may be.
    Limit,
}

/// Nothing can be decided without more text.
pub(super) struct NeedsMore;

/// How reading one value went.
#[derive(Clone, Copy)]
pub(super) enum Probe {
    /// It ends here.
    Valid(usize),
    /// It has a fault here, whatever follows.
    Fault(usize),
    /// It is valid as far as the window goes.
    Open,
    TooDeep,
}

/// What follows a value, past blanks and at most one comma.
#[derive(Clone, Copy)]
pub(super) struct Next {
    pub(super) token: Token,
    pub(super) at: usize,
    pub(super) after_comma: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Token {
    Object,
    /// A closing brace, a colon, or a comma and a key: more of an object that the value is part of.
    RestOfObject,
    EndOfArray,
    LineEnd,
    Other,
    /// The window ends before it shows which.
    Edge,
}

impl<'a> Window<'a> {
    /// Fails if more text is on its way, so that nothing may be concluded from reaching the edge.
    pub(super) fn check_edge(self) -> Result<(), NeedsMore> {
        if self.edge == Edge::More { Err(NeedsMore) } else { Ok(()) }
    }

    #[inline]
    pub(super) fn probe(self, skipper: &mut Skipper, start: usize) -> Probe {
        let is_cut_token = |rest: &[u8]| {
            rest.len() < "-Infinity".len() && rest.iter().all(|&it| it.is_ascii_alphanumeric() || it == b'\\')
        };
        match skipper.skip(self.text, start, MAX_DEPTH) {
            (end, Ok(())) => Probe::Valid(end),
            (_, Err(Cause::TooDeep)) => Probe::TooDeep,
            (fault, Err(_)) if is_cut_token(&self.text[fault..]) => Probe::Open,
            (fault, Err(_)) => Probe::Fault(fault),
        }
    }

    /// What follows `value`, on its line or, if `across_lines`, on a later one.
    #[inline]
    pub(super) fn next(self, value: Range<usize>, across_lines: bool) -> Next {
        let mut at = self.skip_blanks(value.end, across_lines);
        let after_comma = self.text.get(at) == Some(&b',');
        if after_comma {
            at = self.skip_blanks(at + 1, across_lines);
        }
        let token = match self.text.get(at) {
            None => Token::Edge,
            Some(b'{') => Token::Object,
            Some(b'}' | b':') => Token::RestOfObject,
            Some(b']') => Token::EndOfArray,
            Some(b'\n' | b'\r') => Token::LineEnd,
            Some(b'"') if after_comma || self.is_empty_object(&value) => self.string_after(value, at),
            Some(_) => Token::Other,
        };
        Next { token, at, after_comma }
    }

    /// A key that `value` already has starts another record, which has lost its opening brace.
    fn string_after(self, value: Range<usize>, quote: usize) -> Token {
        let rest = &self.text[quote + 1..];
        let Some(length) = memchr::memchr(b'"', &rest[..rest.len().min(MAX_KEY_BYTES)]) else {
            return if rest.len() < MAX_KEY_BYTES { Token::Edge } else { Token::Other };
        };
        match self.text.get(self.skip_blanks(quote + length + 2, true)) {
            None => Token::Edge,
            Some(b':') if !self.keys(value).all.contains(&*String::from_utf8_lossy(&rest[..length])) => {
                Token::RestOfObject
            }
            Some(_) => Token::Other,
        }
    }

    #[inline]
    pub(super) fn skip_blanks(self, at: usize, across_lines: bool) -> usize {
        let is_skipped = |byte: u8| is_blank(byte) || across_lines && is_line_end(byte);
        at + self.text[at..].iter().take_while(|&&byte| is_skipped(byte)).count()
    }

    /// The text before `at`, without the blanks and line ends at its end.
    pub(super) fn before(self, at: usize) -> &'a [u8] {
        let last = self.text[..at].iter().rposition(|&byte| !is_blank(byte) && !is_line_end(byte));
        &self.text[..last.map_or(0, |last| last + 1)]
    }

    /// The indentation of the byte at `at`, if it is the first of its line.
    pub(super) fn indent(self, at: usize) -> Option<usize> {
        let last = self.text[..at].iter().rposition(|&byte| !is_blank(byte))?;
        is_line_end(self.text[last]).then_some(at - last - 1)
    }

    /// The indentation of what follows the brace at `at`, if that is on a later line.
    pub(super) fn member_indent(self, at: usize) -> Option<usize> {
        self.indent(self.skip_blanks(at + 1, true))
    }

    pub(super) fn is_empty_object(self, span: &Range<usize>) -> bool {
        self.text[span.start] == b'{' && self.skip_blanks(span.start + 1, true) + 1 == span.end
    }

    /// The keys of the object that `span` holds, or holds the start of.
    pub(super) fn keys(self, span: Range<usize>) -> Keys {
        let text = String::from_utf8_lossy(&self.text[span]);
        let Value::Object(members) = Value::of(&text) else { return Keys::default() };
        let keys: Vec<_> = members.map(|(key, _)| Cow::into_owned(key)).collect();
        Keys { first: keys.first().cloned(), all: keys.into_iter().collect() }
    }
}

#[derive(Default)]
pub(super) struct Keys {
    pub(super) first: Option<String>,
    pub(super) all: BTreeSet<String>,
}
