//! The grammar of numbers. Digits are counted eight at a time, since their number is hard to predict.

use std::hint::select_unpredictable;

use crate::word;

/// The length of the number at `at`, if it is valid, shorter than eight bytes and has no exponent.
#[inline(always)]
pub(super) fn short_len(text: &[u8], at: usize) -> Option<usize> {
    let bytes = u64::from_le_bytes(*text.get(at..)?.first_chunk()?);
    let sign = u32::from(bytes as u8 == b'-');
    let unsigned = bytes >> (8 * sign);
    let others = non_digits(unsigned);
    // A flag is the top bit of its byte, so these count the bits before that byte, plus 7.
    let whole = others.trailing_zeros();
    // There must be a digit, and only one if it is a zero.
    let longest = select_unpredictable(unsigned as u8 == b'0', 15, 63);
    if !(15..=longest).contains(&whole) {
        return None;
    }
    let byte_at = |flag: u32| unsigned.unbounded_shr(flag - 7) as u8;
    let mut end = whole;
    if byte_at(whole) == b'.' {
        end = (others & others.wrapping_sub(1)).trailing_zeros();
        if end == whole + 8 {
            return None;
        }
    }
    let len = end / 8 + sign;
    (len < 8 && byte_at(end) | 0x20 != b'e').then_some(len as usize)
}

/// The end of the number at `at`, or the position of its fault.
#[inline(never)]
pub(super) fn end(text: &[u8], mut at: usize) -> Result<usize, usize> {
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

/// The end of the one or more digits at `start`.
#[inline(always)]
fn digits(text: &[u8], start: usize) -> Result<usize, usize> {
    let mut at = start;
    loop {
        let others = non_digits(word::load(text, at));
        at += others.trailing_zeros() as usize / 8;
        if others != 0 {
            return if at > start { Ok(at) } else { Err(at) };
        }
    }
}

#[inline(always)]
fn non_digits(bytes: u64) -> u64 {
    word::below(bytes ^ word::splat(b'0'), 10) ^ word::splat(0x80)
}
