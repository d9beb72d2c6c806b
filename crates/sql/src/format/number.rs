//! Format models for numbers, such as `$9,999.00`, for printing and for parsing.

use std::fmt::Write;
use std::iter;
use std::str::FromStr;

use super::cursor::Cursor;
use super::numeral::Numeral;
use crate::message::quoted;
use crate::types::{Decimal, MAX_PRECISION};

/// A parsed format model.
#[derive(Debug, Clone, Default)]
pub struct NumberFormat {
    prefix: String,
    suffix: String,
    /// `FM`: no blanks pad the number.
    compact: bool,
    currency: bool,
    sign: Sign,
    digits: Digits,
    whole: Vec<Place>,
    /// The places after the point, if there is a point.
    fraction: Option<Vec<Place>>,
}

#[derive(Debug, Clone, Copy, Default)]
struct Sign {
    /// `S`: a positive number has `+` instead of a blank.
    always: bool,
    trailing: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Digits {
    #[default]
    Decimal,
    UpperHex,
    LowerHex,
    /// `TM9`: as many as the number needs.
    Minimal,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Place {
    /// `9` or `X`: blank when it holds a leading or trailing zero.
    Optional,
    /// `0`
    Shown,
    /// `,`
    Group,
}

impl FromStr for NumberFormat {
    type Err = String;

    fn from_str(model: &str) -> Result<Self, String> {
        let mut format = Self::default();
        let mut rest = model;
        while !rest.is_empty() {
            rest = format.take_element(rest).ok_or_else(|| {
                format!(
                    "the number format {} is not understood at {}; use 9 0 . , $ S MI FM X TM9 and \"text\"",
                    quoted(model),
                    quoted(rest)
                )
            })?;
        }
        let places = count(&format.whole) + format.scale();
        let valid = match format.digits {
            Digits::Minimal => format.whole.is_empty() && format.fraction.is_none(),
            Digits::Decimal => places > 0 && format.scale() <= usize::from(MAX_PRECISION),
            Digits::UpperHex | Digits::LowerHex => format.fraction.is_none(),
        };
        valid.then_some(format).ok_or_else(|| {
            format!(
                "the number format {} must have decimal places, X places or TM9, and only one of these",
                quoted(model)
            )
        })
    }
}

fn count(places: &[Place]) -> usize {
    places.iter().filter(|&&place| place != Place::Group).count()
}

/// The magnitude of `number` without an exponent. That of a FLOAT may have more digits than a NUMBER holds.
fn all_digits(number: Numeral) -> String {
    if number.is_zero() {
        return "0".to_owned();
    }
    let (digits, point) = number.significant();
    let leading_zeros = iter::repeat_n(0_u8, (1 - point).max(0) as usize);
    let digits: String = leading_zeros.chain(digits).map(|digit| char::from(b'0' + digit)).collect();
    let width = point.max(1) as usize;
    match digits.split_at_checked(width) {
        Some((whole, fraction)) if !fraction.is_empty() => format!("{whole}.{fraction}"),
        _ => format!("{digits:0<width$}"),
    }
}

impl NumberFormat {
    /// Adds the element that starts `model`, and returns the rest.
    fn take_element<'a>(&mut self, model: &'a str) -> Option<&'a str> {
        let started = !self.whole.is_empty() || self.fraction.is_some() || self.digits == Digits::Minimal;
        let literal = match model.strip_prefix('"') {
            Some(rest) => Some(rest.split_once('"')?),
            None => {
                model.starts_with([' ', '%', '(', ')', '-', '/', ':', ';', '=']).then(|| model.split_at(1))
            }
        };
        if let Some((literal, rest)) = literal {
            if started { &mut self.suffix } else { &mut self.prefix }.push_str(literal);
            return Some(rest);
        }
        let mut cursor = Cursor(model.as_bytes());
        let names = ["FM", "TM9", "TM", "MI", "S", "$", ".", "D", ",", "G", "9", "0", "X"];
        let name = names.into_iter().find(|name| self.suffix.is_empty() && cursor.eat(name))?;
        let places = self.fraction.as_mut().unwrap_or(&mut self.whole);
        match name {
            "9" => places.push(Place::Optional),
            "0" => places.push(Place::Shown),
            "X" => {
                places.push(Place::Optional);
                self.digits = if model.starts_with('X') { Digits::UpperHex } else { Digits::LowerHex };
            }
            "FM" => self.compact = true,
            "TM9" | "TM" => (self.digits, self.compact) = (Digits::Minimal, true),
            "MI" | "S" => self.sign = Sign { always: name == "S", trailing: started },
            "$" => self.currency = true,
            _ if self.fraction.is_some() => return None,
            "," | "G" => self.whole.push(Place::Group),
            _ => self.fraction = Some(Vec::new()),
        }
        Some(&model[name.len()..])
    }

    fn scale(&self) -> usize {
        self.fraction.as_deref().map_or(0, count)
    }

    /// Prints `number`, rounded half away from zero. `None`, a NaN or an infinity, overflows every model.
    pub fn write(&self, out: &mut String, number: Option<Numeral>) {
        let digits = number.and_then(|number| self.digits_of(number));
        let is_zero =
            digits.as_ref().is_some_and(|digits| digits.bytes().all(|byte| matches!(byte, b'0' | b'.')));
        let sign = match (number.is_some_and(|number| number.negative) && !is_zero, self.sign.always) {
            (true, _) => "-",
            (false, true) => "+",
            (false, false) if self.compact => "",
            (false, false) => " ",
        };
        let body = match self.digits {
            Digits::Minimal => digits.unwrap_or_else(|| "#".to_owned()),
            _ => self.lay_out(digits.as_deref()),
        };
        let shown = body.trim_start();
        let (padding, shown) =
            if self.compact { ("", shown.trim_end()) } else { (&body[..body.len() - shown.len()], shown) };
        let (before, after) = if self.sign.trailing { ("", sign) } else { (sign, "") };
        let currency = if self.currency { "$" } else { "" };
        let _ = write!(out, "{}{padding}{before}{currency}{shown}{after}{}", self.prefix, self.suffix);
    }

    /// The digits of the number's magnitude, with a point if the model has places after one.
    fn digits_of(&self, number: Numeral) -> Option<String> {
        let number = Numeral { negative: false, ..number };
        if self.digits == Digits::Minimal {
            return Some(all_digits(number));
        }
        // Zeros at the end are put back by `lay_out`, so that a wide number with a long model still fits.
        let room = i64::from(MAX_PRECISION) - number.significant().1.max(0);
        let scale = (self.scale() as i64).min(room.max(0)) as i8;
        let unscaled = number.unscaled(scale)?;
        Some(match self.digits {
            Digits::UpperHex => format!("{unscaled:X}"),
            Digits::LowerHex => format!("{unscaled:x}"),
            Digits::Decimal | Digits::Minimal => Decimal { unscaled, scale }.to_string(),
        })
    }

    /// One character for each place. Digits that do not fit make every place a `#`.
    fn lay_out(&self, digits: Option<&str>) -> String {
        let parts = digits.map(|digits| digits.split_once('.').unwrap_or((digits, "")));
        let parts = parts.filter(|(whole, _)| *whole == "0" || whole.len() <= count(&self.whole));
        let (whole, fraction) = parts.unwrap_or_default();
        let filler = if parts.is_some() { '0' } else { '#' };
        let mut body = String::new();
        let mut remaining = count(&self.whole);
        let mut started = parts.is_none();
        for place in &self.whole {
            let character = if *place == Place::Group {
                ','
            } else {
                let digit =
                    whole.len().checked_sub(remaining).map(|index| char::from(whole.as_bytes()[index]));
                remaining -= 1;
                started |= digit.is_some() || *place == Place::Shown;
                digit.unwrap_or(filler)
            };
            body.push(if started { character } else { ' ' });
        }
        if let Some(places) = &self.fraction {
            let required = places.iter().rposition(|&place| place == Place::Shown).map_or(0, |last| last + 1);
            let shown = if parts.is_some() {
                required.max(fraction.trim_end_matches('0').len())
            } else {
                places.len()
            };
            body.push('.');
            body.extend(fraction.chars().chain(iter::repeat(filler)).take(shown));
            body.extend(iter::repeat_n(' ', places.len() - shown));
        }
        body
    }

    /// Reads `text` and returns it as a plain numeral. It may have fewer digits than the model, but not more.
    pub fn parse(&self, text: &str) -> Option<String> {
        let text = text.trim().strip_prefix(self.prefix.trim())?.strip_suffix(self.suffix.trim())?.trim();
        let unsigned =
            if self.sign.trailing { text.strip_suffix(['-', '+']) } else { text.strip_prefix(['-', '+']) };
        let sign = if unsigned.is_some() && text.contains('-') { "-" } else { "" };
        let mut body = unsigned.unwrap_or(text).trim();
        if self.currency {
            body = body.strip_prefix('$')?.trim_start();
        }
        let (whole, fraction) = body.split_once('.').unwrap_or((body, ""));
        let grouped = self.whole.contains(&Place::Group);
        let whole: String = whole.chars().filter(|&character| !(grouped && character == ',')).collect();
        let is_hex = matches!(self.digits, Digits::UpperHex | Digits::LowerHex);
        let radix = if is_hex { 16 } else { 10 };
        let fits = self.digits == Digits::Minimal
            || (whole.trim_start_matches('0').len() <= count(&self.whole) && fraction.len() <= self.scale());
        if !fits || !whole.chars().chain(fraction.chars()).all(|digit| digit.is_digit(radix)) {
            return None;
        }
        if is_hex {
            return Some(format!("{sign}{}", u128::from_str_radix(&whole, radix).ok()?));
        }
        (whole.len() + fraction.len() > 0).then(|| format!("{sign}{whole}.{fraction}"))
    }
}
