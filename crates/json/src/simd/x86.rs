//! The searches with AVX2, 32 bytes at a time.

#![expect(unsafe_code)]

use std::arch::x86_64::{
    __m256i, _mm_add_epi8, _mm_cmpgt_epi8, _mm_loadu_si128, _mm_movemask_epi8, _mm_set1_epi8,
    _mm256_and_si256, _mm256_cmpeq_epi8, _mm256_loadu_si256, _mm256_min_epu8, _mm256_movemask_epi8,
    _mm256_or_si256, _mm256_set1_epi8, _mm256_testz_si256, _mm256_xor_si256,
};

use super::portable::Portable;
use super::{Task, Vector, WINDOW};
use crate::word;

/// Proof that the processor has AVX2, BMI1 and BMI2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Avx2(());

impl Avx2 {
    pub(super) fn detect() -> Option<Self> {
        let is_present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2");
        is_present.then_some(Self(()))
    }

    #[inline]
    pub(super) fn run<T: Task>(self, task: T) -> T::Output {
        #[target_feature(enable = "avx2,bmi1,bmi2")]
        fn run<T: Task>(vector: Avx2, task: T) -> T::Output {
            task.run(vector)
        }
        // SAFETY: `self` proves the features.
        unsafe { run(self, task) }
    }

    #[inline(always)]
    fn load(self, bytes: &[u8; WINDOW]) -> Bytes {
        // SAFETY: `self` proves AVX2. There are 32 bytes, and this load needs no alignment.
        Bytes(unsafe { _mm256_loadu_si256(bytes.as_ptr().cast()) }, self)
    }
}

/// Thirty-two bytes, or as many answers about them, with the proof that their operations can run.
#[derive(Clone, Copy)]
struct Bytes(__m256i, Avx2);

impl Bytes {
    #[inline(always)]
    fn equal(self, byte: u8) -> Self {
        // SAFETY: `self` proves AVX2.
        Self(unsafe { _mm256_cmpeq_epi8(self.0, _mm256_set1_epi8(byte as i8)) }, self.1)
    }

    #[inline(always)]
    fn at_most(self, byte: u8) -> Self {
        // SAFETY: `self` proves AVX2.
        Self(
            unsafe { _mm256_cmpeq_epi8(self.0, _mm256_min_epu8(self.0, _mm256_set1_epi8(byte as i8))) },
            self.1,
        )
    }

    #[inline(always)]
    fn or(self, other: Self) -> Self {
        // SAFETY: `self` proves AVX2.
        Self(unsafe { _mm256_or_si256(self.0, other.0) }, self.1)
    }

    #[inline(always)]
    fn and(self, other: Self) -> Self {
        // SAFETY: `self` proves AVX2.
        Self(unsafe { _mm256_and_si256(self.0, other.0) }, self.1)
    }

    #[inline(always)]
    fn bits(self) -> u32 {
        // SAFETY: `self` proves AVX2.
        unsafe { _mm256_movemask_epi8(self.0) as u32 }
    }
}

impl Vector for Avx2 {
    #[inline(always)]
    fn find_mark(self, text: &[u8], mut at: usize) -> usize {
        while let Some(window) = word::window(text, at) {
            let bytes = self.load(window);
            let quotes = bytes.equal(b'"').bits();
            let others = bytes.equal(b'\\').or(bytes.at_most(0x1f)).bits();
            // Tested apart, so that the next token waits only for the search for a quote.
            if quotes != 0 && others & (quotes ^ (quotes - 1)) == 0 {
                return at + quotes.trailing_zeros() as usize;
            }
            if others != 0 {
                return at + others.trailing_zeros() as usize;
            }
            at += WINDOW;
        }
        find_mark_near_end(text, at)
    }

    #[inline(always)]
    fn find_possible_break(self, text: &[u8], mut at: usize) -> usize {
        while let Some(wide) = word::window::<{ WINDOW + 1 }>(text, at) {
            let ([before @ .., _], [_, window @ ..]) = (wide, wide);
            let (bytes, before) = (self.load(window), self.load(before));
            let seams = before.equal(b'}').and(bytes.equal(b' ').or(bytes.equal(b'{')));
            let breaks = bytes.at_most(b'\r').or(seams).bits();
            if breaks != 0 {
                return at + 1 + breaks.trailing_zeros() as usize;
            }
            at += WINDOW;
        }
        Portable.find_possible_break(text, at)
    }

    #[inline(always)]
    fn non_digits(self, bytes: &[u8; 16]) -> u32 {
        // SAFETY: every x86-64 processor has SSE2. There are 16 bytes, and this load needs no alignment.
        unsafe {
            // This makes the digits the ten least of the signed bytes.
            let moved =
                _mm_add_epi8(_mm_loadu_si128(bytes.as_ptr().cast()), _mm_set1_epi8((0x80 - b'0') as i8));
            _mm_movemask_epi8(_mm_cmpgt_epi8(moved, _mm_set1_epi8(i8::MIN + 9))) as u32
        }
    }

    #[inline(always)]
    fn agree(self, left: &[u8; WINDOW], right: &[u8; WINDOW], mask: &[u8; WINDOW]) -> bool {
        let (left, right, mask) = (self.load(left), self.load(right), self.load(mask));
        // SAFETY: `self` proves AVX2.
        unsafe { _mm256_testz_si256(_mm256_xor_si256(left.0, right.0), mask.0) == 1 }
    }
}

#[cold]
#[inline(never)]
fn find_mark_near_end(text: &[u8], at: usize) -> usize {
    Portable.find_mark(text, at)
}
