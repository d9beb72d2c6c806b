//! Numbers in their ordinary written form. An exact number never passes through a float.

use std::fmt::Write;

use crate::types::{Decimal, MAX_PRECISION};

/// The parts of `[+-]digits[.digits][e[+-]digits]`.
#[derive(Debug, Clone, Copy)]
pub struct Numeral<'a> {
    /// Whether it starts with a minus sign.
    pub negative: bool,
    /// The digits before the point, without leading zeros.
    pub whole: &'a str,
    /// The digits after the point, without trailing zeros.
    pub fraction: &'a str,
    /// The exponent, if one was written.
    pub exponent: Option<i32>,
}

impl<'a> Numeral<'a> {
    /// Splits `text`, which must be a numeral and nothing else.
    pub fn parse(text: &'a str) -> Option<Self> {
        let (negative, rest) = split_sign(text);
        let (whole, rest) = split_digits(rest);
        let (fraction, rest) = rest.strip_prefix('.').map_or(("", rest), split_digits);
        if whole.is_empty() && fraction.is_empty() {
            return None;
        }
        let exponent = if rest.is_empty() { None } else { Some(parse_exponent(rest)?) };
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        Some(Self { negative, whole, fraction, exponent })
    }

    /// Whether a VARIANT holds this as an INTEGER or a DECIMAL, as opposed to a DOUBLE.
    pub fn is_exact(&self) -> bool {
        self.exponent.is_none() && self.whole.len() + self.fraction.len() <= usize::from(MAX_PRECISION)
    }

    /// The digits from the first that is not zero, and how many of them come before the point.
    pub fn significant(&self) -> (impl Iterator<Item = u8> + use<'a>, i64) {
        let fraction =
            if self.whole.is_empty() { self.fraction.trim_start_matches('0') } else { self.fraction };
        let skipped = self.fraction.len() - fraction.len();
        let point = self.whole.len() as i64 - skipped as i64 + i64::from(self.exponent.unwrap_or(0));
        (self.whole.bytes().chain(fraction.bytes()).map(|digit| digit - b'0'), point)
    }

    /// Whether the value is zero.
    pub fn is_zero(&self) -> bool {
        self.whole.is_empty() && self.fraction.is_empty()
    }

    /// The digits at `scale`, rounded half away from zero. `None` if they are more than 38 before rounding.
    pub fn unscaled(&self, scale: i8) -> Option<i128> {
        let (mut digits, point) = self.significant();
        let kept = point + i64::from(scale);
        if self.is_zero() || kept < 0 {
            return Some(0);
        }
        if kept > i64::from(MAX_PRECISION) {
            return None;
        }
        let value = (0..kept).fold(0, |value, _| value * 10 + i128::from(digits.next().unwrap_or(0)));
        let value = value + i128::from(digits.next().is_some_and(|digit| digit >= 5));
        Some(if self.negative { -value } else { value })
    }

    /// Writes an exact numeral without the zeros that do not count.
    pub fn write_exact(&self, out: &mut String) {
        if self.negative && !self.is_zero() {
            out.push('-');
        }
        out.push_str(if self.whole.is_empty() { "0" } else { self.whole });
        if !self.fraction.is_empty() {
            out.push('.');
            out.push_str(self.fraction);
        }
    }
}

fn split_sign(text: &str) -> (bool, &str) {
    match text.strip_prefix('-') {
        Some(rest) => (true, rest),
        None => (false, text.strip_prefix('+').unwrap_or(text)),
    }
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// An exponent too large for its type saturates: the number is then zero or out of range either way.
fn parse_exponent(text: &str) -> Option<i32> {
    let (negative, rest) = split_sign(text.strip_prefix(['e', 'E'])?);
    let (digits, rest) = split_digits(rest);
    let magnitude = (!digits.is_empty() && rest.is_empty()).then(|| digits.parse().unwrap_or(i32::MAX))?;
    Some(if negative { -magnitude } else { magnitude })
}

/// A number that is written in at most eight bytes, as `[-]digits[.digits]`.
///
/// It is read with no branch on its length, its sign or its point, all of which are hard to predict.
#[derive(Debug, Clone, Copy)]
pub struct Tiny {
    /// Its digits, with its sign.
    pub unscaled: i64,
    /// How many of them follow the point.
    pub scale: u32,
}

#[expect(clippy::inline_always, reason = "a call for each row costs a third as much again")]
impl Tiny {
    /// Reads the first `len` bytes of `word`, first byte lowest.
    #[inline(always)]
    pub fn parse(word: u64, len: u32) -> Option<Self> {
        let first = |bytes: u32| !u64::MAX.unbounded_shl(8 * bytes);
        let sign = u32::from(word as u8 == b'-');
        let len = len.checked_sub(sign).filter(|&len| len <= 8)?;
        let values = ((word >> (8 * sign)) ^ splat(b'0')) & first(len);
        // Only the point may be no digit, and it may not come first.
        let others = above_nine(values);
        let whole = (others.trailing_zeros() / 8).min(len);
        let points = u32::from(others != 0);
        let is_point = u32::from(values.unbounded_shr(8 * whole) as u8 == b'.' ^ b'0');
        if (others & others.wrapping_sub(1)) | u64::from(is_point ^ points) | u64::from(whole == 0) != 0 {
            return None;
        }
        let count = len - points;
        let digits = (values & first(whole) | values >> 8 & !first(whole)) << (8 * (8 - count));
        Some(Self { unscaled: eight_digits(digits) * (1 - 2 * i64::from(sign)), scale: count - whole })
    }

    /// The same for `[-]digits` alone, in half the steps.
    #[inline(always)]
    pub fn parse_integer(word: u64, len: u32) -> Option<i64> {
        let sign = u32::from(word as u8 == b'-');
        let count = len.checked_sub(sign).filter(|count| (1..=8).contains(count))?;
        let digits = ((word >> (8 * sign)) ^ splat(b'0')) << (8 * (8 - count));
        (above_nine(digits) == 0).then_some(eight_digits(digits) * (1 - 2 * i64::from(sign)))
    }

    /// Both operands are exact, so the one division rounds correctly.
    #[inline]
    pub fn to_f64(self) -> f64 {
        const UNITS: [f64; 8] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7];
        self.unscaled as f64 / UNITS[self.scale as usize % UNITS.len()]
    }
}

const fn splat(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// The top bit of each byte that is no digit's value.
#[inline]
fn above_nine(values: u64) -> u64 {
    (values | values.wrapping_add(splat(0x76))) & splat(0x80)
}

/// The number whose digits are the bytes of `digits`, the most significant lowest.
#[inline]
fn eight_digits(digits: u64) -> i64 {
    let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    (fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64
}

impl From<Tiny> for Decimal {
    #[inline]
    fn from(Tiny { unscaled, scale }: Tiny) -> Self {
        Self { unscaled: unscaled.into(), scale: scale as i8 }
    }
}

/// Reads `[-]digits` of at most 18 digits, which is nearly every integer in a record.
#[inline]
pub fn parse_short_integer(text: &[u8]) -> Option<i64> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    if digits.is_empty() || digits.len() > 18 {
        return None;
    }
    let value = append_digits(0, digits)?;
    Some(if digits.len() < text.len() { -value } else { value })
}

/// Reads `[-]digits[.digits]` of at most 18 digits, which is nearly every decimal in a record.
#[inline]
pub fn parse_short_decimal(text: &[u8]) -> Option<Decimal> {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    let point = digits.iter().position(|&byte| byte == b'.').unwrap_or(digits.len());
    let (whole, fraction) = (&digits[..point], digits.get(point + 1..).unwrap_or_default());
    if whole.is_empty() || whole.len() + fraction.len() > 18 {
        return None;
    }
    let value = append_digits(append_digits(0, whole)?, fraction)?;
    let unscaled = if digits.len() < text.len() { -value } else { value };
    Some(Decimal { unscaled: unscaled.into(), scale: fraction.len() as i8 })
}

#[inline]
fn append_digits(value: i64, digits: &[u8]) -> Option<i64> {
    digits
        .iter()
        .try_fold(value, |value, byte| byte.is_ascii_digit().then(|| value * 10 + i64::from(byte - b'0')))
}

/// Writes the shortest text that reads back as `value`: `5`, `0.1`, `1e+21`, `NaN`, `-inf`.
pub fn write_float(out: &mut String, value: f64) {
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format(value);
    match text.split_once('e') {
        Some((mantissa, exponent)) => write_scientific(out, mantissa, exponent),
        None => out.push_str(text.strip_suffix(".0").unwrap_or(text)),
    }
}

/// Writes a finite DOUBLE as `TO_JSON` does, `1.912000000000000e+02`, with one more digit if it needs one.
pub fn write_json_double(out: &mut String, value: f64) {
    let mut text = format!("{value:.15e}");
    if text.parse().map(f64::to_bits) != Ok(value.to_bits()) {
        text = format!("{value:.16e}");
    }
    let (mantissa, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    write_scientific(out, mantissa, exponent);
}

fn write_scientific(out: &mut String, mantissa: &str, exponent: &str) {
    let (negative, digits) = split_sign(exponent);
    let _ = write!(out, "{mantissa}e{}{digits:0>2}", if negative { '-' } else { '+' });
}
