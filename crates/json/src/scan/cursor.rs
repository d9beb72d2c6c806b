//! The grammar of JSON (RFC 8259): checks tokens and whole values, and moves past them.
//!
//! UTF-8 is the caller's to check. Nothing recurses.
//! Every method is inlined into the caller's loop, so that the cursor lives in registers.

use std::cmp::Ordering;
use std::ops::Range;

use super::keys::Keys;
use super::lead::Lead;
use super::marks::Marks;
use super::tree::NodeId;
use super::{InstructionSet, number};
use crate::escape::unescape_into;
use crate::{Cause, SyntaxError};

/// A failed step leaves the cursor at the fault.
pub(super) type Checked<T = ()> = Result<T, Cause>;

/// What reading keeps from one text to the next, so that none of them allocates.
pub(super) struct Scratch {
    marks: Marks,
    /// The entry of `marks` at which the last text ended.
    next_mark: usize,
    /// The closing brackets that the value being skipped still owes.
    closers: Vec<u8>,
    unescaped_key: String,
}

impl Scratch {
    pub(super) fn new(instructions: InstructionSet) -> Self {
        Self {
            marks: Marks::new(instructions),
            next_mark: 0,
            closers: Vec::new(),
            unescaped_key: String::new(),
        }
    }

    /// Must be called between texts that lie in different inputs.
    pub(super) fn change_input(&mut self) {
        self.marks.clear();
        self.next_mark = 0;
    }

    #[cold]
    fn look_up_escaped(&mut self, key: &[u8], keys: &Keys) -> NodeId {
        self.unescaped_key.clear();
        unescape_into(&mut self.unescaped_key, &String::from_utf8_lossy(key));
        keys.get(self.unescaped_key.as_bytes(), 0..self.unescaped_key.len())
    }
}

/// A position in one JSON text. Positions count from the start of the input that holds it.
pub(super) struct Cursor<'a> {
    input: &'a [u8],
    /// The input, as far as the cursor may read.
    text: &'a [u8],
    start: usize,
    at: usize,
    next_mark: usize,
    scratch: &'a mut Scratch,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub(super) fn new(input: &'a [u8], span: Range<usize>, scratch: &'a mut Scratch) -> Self {
        let next_mark = scratch.marks.skip_to(scratch.next_mark, span.start);
        Self { input, text: &input[..span.end], start: span.start, at: span.start, next_mark, scratch }
    }

    /// Concludes a text that ends at `end`, given how reading its value went.
    #[inline(always)]
    pub(super) fn finish(mut self, outcome: Checked, end: usize) -> Result<(), SyntaxError> {
        self.scratch.next_mark = self.next_mark;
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
        let matches = lead.is_at(self.text, self.at);
        if matches {
            self.at += lead.len;
            self.next_mark += lead.marks;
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

    /// Moves past a key and its colon, and returns the key's node.
    #[inline(always)]
    pub(super) fn look_up_key(&mut self, keys: &Keys) -> Checked<NodeId> {
        let (span, has_escapes) = self.key()?;
        Ok(if has_escapes {
            self.scratch.look_up_escaped(&self.text[span], keys)
        } else {
            keys.get(self.text, span)
        })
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
            return self.number();
        }
        self.at += match &self.text[self.at..] {
            [b't', b'r', b'u', b'e', ..] | [b'n', b'u', b'l', b'l', ..] => 4,
            [b'f', b'a', b'l', b's', b'e', ..] => 5,
            _ => return Err(Cause::ExpectedValue),
        };
        Ok(())
    }

    /// Moves past a string and tells whether it has escapes.
    #[inline(always)]
    fn string(&mut self) -> Checked<bool> {
        if let Some(close) = self.scratch.marks.after(self.next_mark, self.at)
            && self.text.get(close) == Some(&b'"')
        {
            self.next_mark += 2;
            self.at = close + 1;
            return Ok(false);
        }
        std::hint::cold_path();
        match self.scratch.marks.string(self.input, self.next_mark, self.at, self.text.len()) {
            Ok(string) => {
                self.next_mark = string.next;
                self.at = string.close + 1;
                Ok(string.has_escapes)
            }
            Err(error) => {
                self.at = error.offset;
                Err(error.cause)
            }
        }
    }

    #[inline(always)]
    fn number(&mut self) -> Checked {
        if let Some(len) = number::short_len(self.text, self.at) {
            self.at += len;
            return Ok(());
        }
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
