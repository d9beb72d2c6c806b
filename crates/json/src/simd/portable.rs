//! The searches in plain integer arithmetic, eight bytes at a time.

use memchr::memchr3;

use super::{Task, Vector, WINDOW};
use crate::word;

#[derive(Clone, Copy)]
pub(super) struct Portable;

impl Portable {
    #[inline(never)]
    pub(super) fn run<T: Task>(self, task: T) -> T::Output {
        task.run(self)
    }
}

impl Vector for Portable {
    #[inline]
    fn find_mark(self, text: &[u8], mut at: usize) -> usize {
        loop {
            // Past the end come zeros, which are marks.
            let bytes = word::load(text, at);
            let marks = word::equal(bytes, b'"') | word::equal(bytes, b'\\') | word::below(bytes, b' ');
            at += marks.trailing_zeros() as usize / 8;
            if marks != 0 {
                return at;
            }
        }
    }

    #[inline]
    fn find_possible_break(self, text: &[u8], at: usize) -> usize {
        let Some(found) = memchr3(b'\n', b'\r', b'}', &text[at..]) else { return text.len() };
        at + found + usize::from(found == 0 || text[at + found] == b'}')
    }

    #[inline]
    fn non_digits(self, bytes: &[u8; 16]) -> u32 {
        /// Multiplying by this gathers the top bits of eight bytes in the highest byte.
        const GATHER: u64 = 0x0002_0408_1020_4081;
        let [low, high] =
            word::pair(bytes).map(|bytes| (word::non_digits(bytes).wrapping_mul(GATHER) >> 56) as u32);
        high << 8 | low
    }

    #[inline]
    fn agree(self, left: &[u8; WINDOW], right: &[u8; WINDOW], mask: &[u8; WINDOW]) -> bool {
        let half = |bytes: &[u8; WINDOW], half: usize| u128::from_le_bytes(bytes.as_chunks().0[half]);
        let difference = |index| (half(left, index) ^ half(right, index)) & half(mask, index);
        difference(0) | difference(1) == 0
    }
}
