//! The grammar of numbers. Digits are counted many at a time, since their number is hard to predict.

use std::hint::select_unpredictable;

use crate::simd::Vector;
use crate::word;

/// The end of the number at `at`, if it is valid, has no exponent, and has under 16 bytes.
#[inline(always)]
pub(super) fn short_end(vector: impl Vector, text: &[u8], at: usize, first: u8) -> Option<usize> {
    let bytes: &[u8; 16] = word::window(text, at)?;
    // The sign is left out afterwards, so that the search need not wait to hear of it.
    let sign = usize::from(first == b'-');
    let others = vector.non_digits(bytes) & !(sign as u32);
    // Without a byte that ends the number, a length wraps around to 0 and is refused.
    let whole = others.trailing_zeros() as usize % 16;
    // There must be a digit, and only one if it is a zero.
    if whole.wrapping_sub(1 + sign) >= select_unpredictable(bytes[sign] == b'0', 1, 16) {
        return None;
    }
    let mut len = whole;
    if bytes[whole] == b'.' {
        len = (others & others.wrapping_sub(1)).trailing_zeros() as usize % 16;
        if len <= whole + 1 {
            return None;
        }
    }
    (bytes[len] | 0x20 != b'e').then_some(at + len)
}

/// The end of the number at `at`, or the position of its fault.
#[inline(never)]
pub(super) fn end(text: &[u8], mut at: usize) -> Result<usize, usize> {
    if text[at..].starts_with(b"-Infinity") {
        return Ok(at + "-Infinity".len());
    }
    at += usize::from(text.get(at) == Some(&b'-'));
    let start = at;
    at = digits(text, at)?;
    if text[start] == b'0' && at > start + 1 {
        return Err(start);
    }
    if text.get(at) == Some(&b'.') {
        at = digits(text, at + 1)?;
    }
    if matches!(text.get(at), Some(b'e' | b'E')) {
        let sign = usize::from(matches!(text.get(at + 1), Some(b'+' | b'-')));
        at = digits(text, at + 1 + sign)?;
    }
    Ok(at)
}

/// The length of the `NaN` or `Infinity` that starts `text`, as Python and Jackson write them.
#[cold]
pub(super) fn non_finite_len(text: &[u8]) -> Option<usize> {
    ["NaN", "Infinity"].iter().find(|word| text.starts_with(word.as_bytes())).map(|word| word.len())
}

/// The end of the one or more digits at `start`.
#[inline(always)]
fn digits(text: &[u8], start: usize) -> Result<usize, usize> {
    let mut at = start;
    loop {
        let others = word::non_digits(word::load(text, at));
        at += others.trailing_zeros() as usize / 8;
        if others != 0 {
            return if at > start { Ok(at) } else { Err(at) };
        }
    }
}
