//! Finds the ends of strings from a list of marks made ahead of the parser.
//!
//! Searching each string when it is reached makes every search wait for the one before. With the list,
//! a plain string is two neighbouring entries, and the processor works on many strings at once.
//!
//! The list says nothing about what is inside a string and what is not, so an unbalanced quote in one
//! record cannot affect the next. Its only invariant: it holds consecutive marks of the input, then `END`.
//! The entry that a caller passes is a hint, which is checked and may be anything.

use super::simd::{CAPACITY, END, InstructionSet};
use crate::{Cause, SyntaxError, escape};

/// A window on the marks of one input.
pub(super) struct Marks {
    list: [usize; CAPACITY],
    len: usize,
    instructions: InstructionSet,
}

/// A string that has been read.
pub(super) struct StringEnd {
    /// The position of the closing quote.
    pub close: usize,
    /// The entry of the list that follows it.
    pub next: usize,
    pub has_escapes: bool,
}

impl Marks {
    pub(super) fn new(instructions: InstructionSet) -> Self {
        Self { list: [END; CAPACITY], len: 0, instructions }
    }

    /// Forgets the input.
    pub(super) fn clear(&mut self) {
        self.list[0] = END;
        self.len = 0;
    }

    /// The first entry from `next` on that is not before `position`.
    #[inline]
    pub(super) fn skip_to(&self, mut next: usize, position: usize) -> usize {
        while next < self.len && self.list[next % CAPACITY] < position {
            next += 1;
        }
        next.min(self.len)
    }

    /// The mark after the one at `open`, if entry `next` is that one.
    #[inline(always)]
    pub(super) fn after(&self, next: usize, open: usize) -> Option<usize> {
        // Within `len` the remainders change nothing; they only save bounds checks.
        (next < self.len && self.list[next % CAPACITY] == open).then_some(self.list[(next + 1) % CAPACITY])
    }

    /// Reads the string that opens at `open` and must close before `end`, whatever it holds and
    /// wherever the window is.
    #[inline(never)]
    pub(super) fn string(
        &mut self,
        input: &[u8],
        next: usize,
        open: usize,
        end: usize,
    ) -> Result<StringEnd, SyntaxError> {
        let text = &input[..end];
        let mut next = self.skip_to(next, open);
        if self.list[next] != open {
            // Going back within the window spares a text that is read twice from listing its neighbours again.
            next = self.list[..self.len].binary_search(&open).unwrap_or_else(|_| self.move_to(input, open));
        }
        let mut from = open + 1;
        loop {
            next = self.skip_to(next, from);
            if self.list[next] == END {
                next = self.move_to(input, from);
            }
            let mark = self.list[next];
            match text.get(mark) {
                Some(b'"') => {
                    return Ok(StringEnd { close: mark, next: next + 1, has_escapes: from > open + 1 });
                }
                Some(b'\\') => match escape::decode(&text[mark..]) {
                    Ok((_, len)) => from = mark + len,
                    Err(cause) => return Err(SyntaxError { offset: mark, cause }),
                },
                Some(_) => return Err(SyntaxError { offset: mark, cause: Cause::ControlCharacter }),
                None => return Err(SyntaxError { offset: end, cause: Cause::UnexpectedEnd }),
            }
        }
    }

    /// Starts the window at `position` and returns its first entry.
    fn move_to(&mut self, input: &[u8], position: usize) -> usize {
        self.len = self.instructions.list_marks(input, position, &mut self.list);
        0
    }
}
