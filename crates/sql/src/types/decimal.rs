//! One exact number: the value of an INT or a NUMBER.

use std::fmt;

/// The most digits that a NUMBER holds.
pub const MAX_PRECISION: u8 = 38;

const POWERS_OF_TEN: [i128; MAX_PRECISION as usize + 1] = {
    let mut powers = [1; MAX_PRECISION as usize + 1];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

/// The number `unscaled / 10^scale`.
#[derive(Debug, Clone, Copy)]
pub struct Decimal {
    /// The digits, without the point.
    pub unscaled: i128,
    /// How many of the digits come after the point, from 0 to 38.
    pub scale: i8,
}

/// What becomes of digits that do not fit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    /// To the nearest, and a tie away from zero. Every cast rounds this way.
    HalfAwayFromZero,
    /// To the nearest, and a tie to the even digit.
    HalfToEven,
    /// Up.
    Ceiling,
    /// Down.
    Floor,
    /// The digits are dropped.
    TowardZero,
}

impl Decimal {
    /// `10^exponent`, if it has at most 39 digits.
    #[inline]
    pub fn power_of_ten(exponent: i64) -> Option<i128> {
        POWERS_OF_TEN.get(usize::try_from(exponent).ok()?).copied()
    }

    /// Whether `unscaled` has at most `precision` digits.
    #[inline]
    pub fn fits(unscaled: i128, precision: u8) -> bool {
        Self::power_of_ten(precision.into()).is_some_and(|limit| unscaled.unsigned_abs() < limit as u128)
    }

    /// The digits of this number at another scale, which may be negative. `None` on overflow.
    #[inline]
    pub fn rescale(self, scale: i64, rounding: Rounding) -> Option<i128> {
        let shift = scale.saturating_sub(self.scale.into());
        if shift == 0 || self.unscaled == 0 {
            return Some(self.unscaled);
        }
        if shift > 0 {
            return self.unscaled.checked_mul(Self::power_of_ten(shift)?);
        }
        // Past 38 places only the sign is left, and it is less than half a unit.
        let (digits, unit) = match Self::power_of_ten(shift.saturating_neg()) {
            Some(unit) => (self.unscaled, unit),
            None => (self.unscaled.signum(), 10),
        };
        let (kept, dropped) = (digits / unit, digits % unit);
        let against_half = dropped.abs().cmp(&(unit / 2));
        let away_from_zero = match rounding {
            Rounding::HalfAwayFromZero => against_half.is_ge(),
            Rounding::HalfToEven => against_half.is_gt() || (against_half.is_eq() && kept % 2 != 0),
            Rounding::Ceiling => dropped > 0,
            Rounding::Floor => dropped < 0,
            Rounding::TowardZero => false,
        };
        Some(if away_from_zero { kept + dropped.signum() } else { kept })
    }

    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        // Both operands are exact in this range, so the one division rounds correctly.
        if self.unscaled.unsigned_abs() < 1 << f64::MANTISSA_DIGITS
            && let Some(unit) = Self::power_of_ten(self.scale.into()).filter(|_| self.scale <= 22)
        {
            return self.unscaled as i64 as f64 / unit as f64;
        }
        fast_float2::parse(self.to_string()).unwrap_or(f64::NAN)
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut buffer = itoa::Buffer::new();
        let digits = buffer.format(self.unscaled.unsigned_abs());
        let scale = self.scale.max(0) as usize;
        let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
        if self.unscaled < 0 {
            f.write_str("-")?;
        }
        f.write_str(if whole.is_empty() { "0" } else { whole })?;
        if scale > 0 { write!(f, ".{fraction:0>scale$}") } else { Ok(()) }
    }
}
