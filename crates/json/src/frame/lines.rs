//! The fast path: recognises an object that has a line to itself, without looking inside it.
//!
//! It answers only where [`Scan`](super::scan::Scan) would find the same end, valid or not.

use super::{is_blank, is_line_end};
use crate::simd::{InstructionSet, Task, Vector};

/// Searches one piece of text from front to back, each byte once.
pub(super) struct Lines<'a> {
    text: &'a [u8],
    next_break: usize,
    instructions: InstructionSet,
}

impl<'a> Lines<'a> {
    pub(super) fn new(text: &'a [u8], instructions: InstructionSet) -> Self {
        Self { text, next_break: 0, instructions }
    }

    /// The end of the line, if it holds one object from `start` on and the next line starts another.
    #[inline]
    pub(super) fn object_at(&mut self, start: usize) -> Option<usize> {
        let text = self.text;
        if text[start] != b'{' {
            return None;
        }
        if self.next_break <= start {
            self.next_break = self.instructions.run(FindBreak { text, after: start });
        }
        let end = self.next_break;
        let line_ends = text[end..].iter().take_while(|&&byte| is_line_end(byte)).count();
        (line_ends > 0 && text[end - 1] == b'}' && text.get(end + line_ends) == Some(&b'{')).then_some(end)
    }
}

/// Finds where the next line ends or two objects meet on one line, whichever comes first.
struct FindBreak<'a> {
    text: &'a [u8],
    after: usize,
}

impl Task for FindBreak<'_> {
    type Output = usize;

    #[inline(always)]
    fn run(self, vector: impl Vector) -> usize {
        let Self { text, after: mut at } = self;
        loop {
            at = vector.find_possible_break(text, at);
            let rest = &text[at..];
            if rest.first().is_none_or(|&byte| is_line_end(byte))
                || text[at - 1] == b'}' && rest.iter().find(|&&byte| !is_blank(byte)) == Some(&b'{')
            {
                return at;
            }
        }
    }
}
