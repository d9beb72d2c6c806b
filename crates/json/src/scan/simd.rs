//! Lists the marks in a stretch of input, 64 bytes at a time, on each instruction set.
//!
//! A mark is a byte that a string cannot simply run over: a quote, a backslash or a control character.
//! This is the only code that differs between processors, and every version gives the same list.

use crate::word;

const BLOCK: usize = 64;

/// Room for the marks of a few typical records, and small enough to stay in the first cache.
pub(super) const CAPACITY: usize = 512;

/// Follows the last position of a list.
pub(super) const END: usize = usize::MAX;

pub(super) fn is_mark(byte: u8) -> bool {
    matches!(byte, b'"' | b'\\' | ..b' ')
}

/// A way to search input that this processor can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InstructionSet(Kind);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Sse2,
    #[cfg(target_arch = "x86_64")]
    Avx2,
}

impl InstructionSet {
    /// Plain integer arithmetic, which runs anywhere.
    pub const PORTABLE: Self = Self(Kind::Portable);

    /// All that this processor can run, fastest first.
    pub fn available() -> impl Iterator<Item = Self> {
        let kinds = [
            #[cfg(target_arch = "x86_64")]
            x86::has_avx2().then_some(Kind::Avx2),
            #[cfg(target_arch = "x86_64")]
            Some(Kind::Sse2),
            Some(Kind::Portable),
        ];
        kinds.into_iter().flatten().map(Self)
    }

    pub(super) fn fastest() -> Self {
        Self::available().next().unwrap_or(Self::PORTABLE)
    }

    /// Writes the positions of the marks from `from` on, until the list is nearly full, then [`END`].
    /// Returns how many there are.
    #[cfg_attr(target_arch = "x86_64", expect(unsafe_code))]
    pub(super) fn list_marks(self, input: &[u8], from: usize, list: &mut [usize; CAPACITY]) -> usize {
        match self.0 {
            Kind::Portable => list_with(portable_marks, input, from, list),
            // SAFETY: every x86-64 processor has SSE2.
            #[cfg(target_arch = "x86_64")]
            Kind::Sse2 => unsafe { x86::list_sse2(input, from, list) },
            // SAFETY: only `available` makes this kind, and only after detecting the features.
            #[cfg(target_arch = "x86_64")]
            Kind::Avx2 => unsafe { x86::list_avx2(input, from, list) },
        }
    }
}

/// `marks` gives a bit for each mark of a block.
#[inline(always)]
fn list_with(
    marks: impl Fn(&[u8; BLOCK]) -> u64,
    input: &[u8],
    from: usize,
    list: &mut [usize; CAPACITY],
) -> usize {
    let (mut at, mut len) = (from, 0);
    while at < input.len() && len < CAPACITY - BLOCK - 1 {
        let mut bits = match input[at..].first_chunk() {
            Some(block) => marks(block),
            None => marks(&padded(&input[at..])),
        };
        let count = bits.count_ones() as usize;
        // Writing a fixed number of positions, some of them junk, beats a loop whose end is mispredicted.
        let mut write = |slots: &mut [usize]| {
            for slot in slots {
                *slot = at + bits.trailing_zeros() as usize;
                bits &= bits.wrapping_sub(1);
            }
        };
        let slots = &mut list[len..len + BLOCK];
        write(&mut slots[..16]);
        if count > 16 {
            write(&mut slots[16..24]);
            if count > 24 {
                write(&mut slots[24..count]);
            }
        }
        len += count;
        at += BLOCK;
    }
    list[len] = END;
    len
}

/// Fills a block out with bytes that are not marks.
fn padded(tail: &[u8]) -> [u8; BLOCK] {
    let mut block = [b' '; BLOCK];
    block[..tail.len()].copy_from_slice(tail);
    block
}

#[inline]
fn portable_marks(block: &[u8; BLOCK]) -> u64 {
    /// Multiplying by this gathers the top bits of eight bytes in the highest byte.
    const GATHER: u64 = 0x0002_0408_1020_4081;
    block.as_chunks().0.iter().rfold(0, |bits, bytes| {
        let bytes = u64::from_le_bytes(*bytes);
        let marks = word::equal(bytes, b'"') | word::equal(bytes, b'\\') | word::below(bytes, b' ');
        bits << 8 | marks.wrapping_mul(GATHER) >> 56
    })
}

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code)]
mod x86 {
    use std::arch::x86_64::{
        _mm_cmpeq_epi8, _mm_loadu_si128, _mm_min_epu8, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8,
        _mm256_cmpeq_epi8, _mm256_loadu_si256, _mm256_min_epu8, _mm256_movemask_epi8, _mm256_or_si256,
        _mm256_set1_epi8,
    };

    use super::{BLOCK, CAPACITY, list_with};

    pub(super) fn has_avx2() -> bool {
        is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("popcnt")
    }

    #[target_feature(enable = "sse2")]
    pub(super) fn list_sse2(input: &[u8], from: usize, list: &mut [usize; CAPACITY]) -> usize {
        let marks = |block: &[u8; BLOCK]| {
            let mut bits = 0;
            for lane in block.as_chunks::<16>().0.iter().rev() {
                // SAFETY: the lane is 16 bytes long, and this load needs no alignment.
                let bytes = unsafe { _mm_loadu_si128(lane.as_ptr().cast()) };
                let quotes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'"' as i8));
                let backslashes = _mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\\' as i8));
                let controls = _mm_cmpeq_epi8(bytes, _mm_min_epu8(bytes, _mm_set1_epi8(0x1f)));
                let marks = _mm_or_si128(_mm_or_si128(quotes, backslashes), controls);
                bits = bits << 16 | u64::from(_mm_movemask_epi8(marks) as u16);
            }
            bits
        };
        list_with(marks, input, from, list)
    }

    #[target_feature(enable = "avx2,bmi1,popcnt")]
    pub(super) fn list_avx2(input: &[u8], from: usize, list: &mut [usize; CAPACITY]) -> usize {
        let marks = |block: &[u8; BLOCK]| {
            let mut bits = 0;
            for lane in block.as_chunks::<32>().0.iter().rev() {
                // SAFETY: the lane is 32 bytes long, and this load needs no alignment.
                let bytes = unsafe { _mm256_loadu_si256(lane.as_ptr().cast()) };
                let quotes = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(b'"' as i8));
                let backslashes = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(b'\\' as i8));
                let controls = _mm256_cmpeq_epi8(bytes, _mm256_min_epu8(bytes, _mm256_set1_epi8(0x1f)));
                let marks = _mm256_or_si256(_mm256_or_si256(quotes, backslashes), controls);
                bits = bits << 32 | u64::from(_mm256_movemask_epi8(marks) as u32);
            }
            bits
        };
        list_with(marks, input, from, list)
    }
}
