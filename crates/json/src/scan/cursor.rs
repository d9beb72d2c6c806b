//! The grammar of JSON (RFC 8259), with `NaN` and the infinities: checks tokens and whole values, and moves past them.
//!
//! UTF-8 is the caller's to check. Nothing recurses.
//! Every method is inlined into the caller's loop, so that the cursor lives in registers.

use std::cmp::Ordering;
use std::ops::Range;

use super::keys::Keys;
use super::lead::Lead;
use super::number;
use super::tree::NodeId;
use crate::escape::{self, unescape_into};
use crate::simd::Vector;
use crate::{Cause, SyntaxError};

/// A failed step leaves the cursor at the fault.
pub(super) type Checked<T = ()> = Result<T, Cause>;

/// What reading keeps from one text to the next, so that none of them allocates.
#[derive(Default)]
pub(super) struct Scratch {
    /// The closing brackets that the value being skipped still owes.
    closers: Vec<u8>,
    unescaped_key: String,
}

impl Scratch {
    #[cold]
    fn look_up_escaped(&mut self, key: &[u8], keys: &Keys) -> NodeId {
        self.unescaped_key.clear();
        unescape_into(&mut self.unescaped_key, &String::from_utf8_lossy(key));
        keys.get(self.unescaped_key.as_bytes(), 0..self.unescaped_key.len())
    }
}

/// A position in one JSON text. Positions count from the start of the input that holds it.
pub(super) struct Cursor<'a, V> {
    vector: V,
    /// The input, as far as the cursor may read.
    text: &'a [u8],
    start: usize,
    at: usize,
    scratch: &'a mut Scratch,
}

impl<'a, V: Vector> Cursor<'a, V> {
    #[inline(always)]
    pub(super) fn new(vector: V, text: &'a [u8], start: usize, scratch: &'a mut Scratch) -> Self {
        Self { vector, text, start, at: start, scratch }
    }

    /// Concludes a text that ends at `end`, given how reading its value went.
    #[inline(always)]
    pub(super) fn finish(mut self, outcome: Checked, end: usize) -> Result<(), SyntaxError> {
        self.text = &self.text[..end];
        if outcome.is_ok() {
            self.token();
        }
        let cause = match (outcome, self.at.cmp(&end)) {
            (Ok(()), Ordering::Equal) => return Ok(()),
            (Ok(()), Ordering::Less) => Cause::TrailingText,
            (Err(cause), Ordering::Less) => cause,
            _ => Cause::UnexpectedEnd,
        };
        Err(SyntaxError { offset: self.at.min(end) - self.start, cause })
    }

    #[inline(always)]
    pub(super) fn position(&self) -> usize {
        self.at
    }

    /// The input as far as the cursor may read.
    #[inline(always)]
    pub(super) fn text(&self) -> &'a [u8] {
        self.text
    }

    /// Moves past `lead` if that is what comes next.
    #[inline(always)]
    pub(super) fn eat_lead(&mut self, lead: &Lead) -> bool {
        let matches = lead.is_at(self.vector, self.text, self.at);
        if matches {
            self.at += usize::from(lead.len);
        }
        matches
    }

    /// The byte at the cursor; at the end 0, which starts no token.
    #[inline(always)]
    fn peek(&self) -> u8 {
        self.text.get(self.at).copied().unwrap_or(0)
    }

    /// Moves to the next token and returns its first byte.
    #[inline(always)]
    pub(super) fn token(&mut self) -> u8 {
        loop {
            let byte = self.peek();
            if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
                return byte;
            }
            self.at += 1;
        }
    }

    /// Whether the next token starts with `byte`.
    #[inline(always)]
    fn sees(&mut self, byte: u8) -> bool {
        self.text.get(self.at) == Some(&byte) || self.token() == byte
    }

    /// Moves past the opening bracket at the cursor.
    #[inline(always)]
    pub(super) fn enter(&mut self) {
        self.at += 1;
    }

    /// Moves to the next child of a container that has had `count` so far, or else past `closer`.
    #[inline(always)]
    pub(super) fn child(&mut self, count: usize, closer: u8) -> Checked<bool> {
        if count > 0 {
            return self.next_child(closer);
        }
        let is_empty = self.token() == closer;
        if is_empty {
            self.at += 1;
        }
        Ok(!is_empty)
    }

    /// Moves past what follows a child. True if that is a comma, false if it is `closer`.
    #[inline(always)]
    fn next_child(&mut self, closer: u8) -> Checked<bool> {
        if self.peek() != b',' && (self.peek() == closer || self.token() != b',') {
            if self.peek() == closer {
                self.at += 1;
                return Ok(false);
            }
            return Err(if closer == b'}' {
                Cause::ExpectedCommaOrBrace
            } else {
                Cause::ExpectedCommaOrBracket
            });
        }
        self.at += 1;
        Ok(true)
    }

    /// Moves to the brace of an object if only a comma and at most a space come before it.
    #[inline(always)]
    pub(super) fn reaches_another_object(&mut self) -> bool {
        self.at += match self.text.get(self.at..) {
            Some([b',', b'{', ..]) => 1,
            Some([b',', b' ', b'{', ..]) => 2,
            _ => return false,
        };
        true
    }

    /// Moves past a key and its colon. Returns the key's node, and what lies between its quotes.
    #[inline(always)]
    pub(super) fn look_up_key(&mut self, keys: &Keys) -> Checked<(NodeId, Range<usize>)> {
        let (span, has_escapes) = self.key()?;
        let node = if has_escapes {
            self.scratch.look_up_escaped(&self.text[span.clone()], keys)
        } else {
            keys.get(self.text, span.clone())
        };
        Ok((node, span))
    }

    /// Moves past a key and its colon. Returns what lies between the quotes, and whether it has escapes.
    #[inline(always)]
    fn key(&mut self) -> Checked<(Range<usize>, bool)> {
        if !self.sees(b'"') {
            return Err(Cause::ExpectedKey);
        }
        let start = self.at + 1;
        let has_escapes = self.string()?;
        let span = start..self.at - 1;
        if !self.sees(b':') {
            return Err(Cause::ExpectedColon);
        }
        self.at += 1;
        Ok((span, has_escapes))
    }

    /// Moves past the next value, as [`Self::value`] does, and returns where it starts.
    #[inline(always)]
    pub(super) fn next_value(&mut self, room: usize) -> Checked<usize> {
        let start = self.at;
        match self.peek() {
            b'"' => self.string().map(|_| start),
            first @ b'-'..=b'9' => self.number(first).map(|()| start),
            _ => {
                let (first, start) = (self.token(), self.at);
                self.value(first, room).map(|()| start)
            }
        }
    }

    /// Moves past the value that starts with `first`, in which containers may nest `room` deep.
    #[inline(always)]
    pub(super) fn value(&mut self, first: u8, room: usize) -> Checked {
        if matches!(first, b'{' | b'[') { self.container(first, room) } else { self.scalar(first) }
    }

    #[inline(always)]
    fn container(&mut self, mut first: u8, room: usize) -> Checked {
        self.scratch.closers.clear();
        let mut closer = 0;
        loop {
            let mut has_child = if matches!(first, b'{' | b'[') {
                if self.scratch.closers.len() >= room {
                    return Err(Cause::TooDeep);
                }
                self.scratch.closers.push(closer);
                closer = if first == b'{' { b'}' } else { b']' };
                self.enter();
                self.child(0, closer)?
            } else {
                self.scalar(first)?;
                self.next_child(closer)?
            };
            while !has_child {
                match self.scratch.closers.pop() {
                    None | Some(0) => return Ok(()),
                    Some(outer) => closer = outer,
                }
                has_child = self.next_child(closer)?;
            }
            if closer == b'}' {
                self.key()?;
            }
            first = self.token();
        }
    }

    #[inline(always)]
    fn scalar(&mut self, first: u8) -> Checked {
        if first == b'"' {
            return self.string().map(drop);
        }
        // One range covers the minus sign and the digits, so that the sign costs no branch.
        if matches!(first, b'-'..=b'9') {
            return self.number(first);
        }
        self.at += match &self.text[self.at..] {
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => 4,
            [b'f', b'a', b'l', b's', b'e', ..] => 5,
            rest => number::non_finite_len(rest).ok_or(Cause::ExpectedValue)?,
        };
        Ok(())
    }

    /// Moves past a string and tells whether it has escapes.
    #[inline(always)]
    fn string(&mut self) -> Checked<bool> {
        self.at = self.vector.find_mark(self.text, self.at + 1);
        let mut has_escapes = false;
        while self.peek() != b'"' {
            std::hint::cold_path();
            has_escapes = true;
            self.at = self.vector.find_mark(self.text, self.at + escape_len(&self.text[self.at..])?);
        }
        self.at += 1;
        Ok(has_escapes)
    }

    #[inline(always)]
    fn number(&mut self, first: u8) -> Checked {
        if let Some(end) = number::short_end(self.vector, self.text, self.at, first) {
            self.at = end;
            return Ok(());
        }
        std::hint::cold_path();
        match number::end(self.text, self.at) {
            Ok(end) => {
                self.at = end;
                Ok(())
            }
            // The range in `scalar` takes in the slash too.
            Err(_) if self.peek() == b'/' => Err(Cause::Comment),
            Err(fault) => {
                self.at = fault;
                Err(Cause::InvalidNumber)
            }
        }
    }
}

/// The length of the escape that must be what interrupts a string.
#[inline(never)]
fn escape_len(rest: &[u8]) -> Checked<usize> {
    match rest.first() {
        Some(b'\\') => Ok(escape::decode(rest)?.1),
        Some(_) => Err(Cause::ControlCharacter),
        None => Err(Cause::UnexpectedEnd),
    }
}
