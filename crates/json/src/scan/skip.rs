//! Moves past one value by the grammar alone, for the framer. UTF-8 is not checked.

use super::cursor::{Checked, Cursor, Scratch};
use crate::simd::{InstructionSet, Task, Vector};

/// Skips values one after another, without allocating for each.
pub(crate) struct Skipper {
    instructions: InstructionSet,
    scratch: Scratch,
}

impl Skipper {
    pub(crate) fn new(instructions: InstructionSet) -> Self {
        Self { instructions, scratch: Scratch::default() }
    }

    /// The end of the value at `start`, or else the position of its fault.
    #[inline]
    pub(crate) fn skip(&mut self, text: &[u8], start: usize, max_depth: usize) -> (usize, Checked) {
        self.instructions.run(Skip { text, start, max_depth, scratch: &mut self.scratch })
    }
}

struct Skip<'a> {
    text: &'a [u8],
    start: usize,
    max_depth: usize,
    scratch: &'a mut Scratch,
}

impl Task for Skip<'_> {
    type Output = (usize, Checked);

    #[inline(always)]
    fn run(self, vector: impl Vector) -> Self::Output {
        let mut cursor = Cursor::new(vector, self.text, self.start, self.scratch);
        let first = cursor.token();
        let outcome = cursor.value(first, self.max_depth);
        (cursor.position().min(self.text.len()), outcome)
    }
}
