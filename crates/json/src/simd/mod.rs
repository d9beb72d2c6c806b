//! The few searches that differ between processors. Every version gives the same answers.
//!
//! A [`Task`] is compiled once for each instruction set, with these searches inlined into its loops.

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use self::portable::Portable;

/// How many bytes a search may look at in one step.
pub(crate) const WINDOW: usize = 32;

pub(crate) trait Vector: Copy {
    /// Where the first quote, backslash or control character from `at` on is, or else the end.
    fn find_mark(self, text: &[u8], at: usize) -> usize;

    /// Where the first line end after `at` is, or a `{` or a blank that follows a `}`, or else the end.
    /// It may stop earlier, though never at `at`.
    fn find_possible_break(self, text: &[u8], at: usize) -> usize;

    /// A bit for each byte that is not a digit.
    fn non_digits(self, bytes: &[u8; 16]) -> u32;

    /// Whether the bytes agree wherever `mask` is not zero.
    fn agree(self, left: &[u8; WINDOW], right: &[u8; WINDOW], mask: &[u8; WINDOW]) -> bool;
}

/// Work that is generic over the instruction set. Whatever it calls with the vector must be inlined into it.
pub(crate) trait Task {
    type Output;

    fn run(self, vector: impl Vector) -> Self::Output;
}

/// A way to search input that this processor can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstructionSet(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
}

impl InstructionSet {
    /// Plain integer arithmetic, which runs anywhere.
    pub const PORTABLE: Self = Self(Kind::Portable);

    /// All that this processor can run, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let kinds = [
            #[cfg(target_arch = "x86_64")]
            x86::Avx2::detect().map(Kind::Avx2),
            Some(Kind::Portable),
        ];
        kinds.into_iter().flatten().map(Self)
    }

    pub(crate) fn fastest() -> Self {
        Self::available().next().unwrap_or(Self::PORTABLE)
    }

    #[inline]
    pub(crate) fn run<T: Task>(self, task: T) -> T::Output {
        match self.0 {
            Kind::Portable => Portable.run(task),
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2(avx2) => avx2.run(task),
        }
    }
}
