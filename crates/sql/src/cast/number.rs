//! Casts to INT, NUMBER and FLOAT. Digits that do not fit the scale round half away from zero.

use datafusion::logical_expr::{self, Expr};
use datafusion_pipes_json::Value;

use super::scalar::{Reason, parsed, wrong_kind};
use super::{Cast, failure};
use crate::format::number::NumberFormat;
use crate::format::numeral::{Numeral, Tiny, parse_short_decimal, parse_short_integer};
use crate::kernel::{Cached, Viewed, quoted};
use crate::types::{Decimal, Rounding, SqlType, ordered};

const NOT_A_NUMBER: &str = "it is not a number";
const BEYOND_INT: &str = "it does not fit in 64 bits; use NUMBER(38,0)";
const TOO_MANY_DIGITS: &str = "it has too many digits before the point";

pub(super) fn to_number(cast: Cast, value: Expr) -> Option<Expr> {
    let never_fails = match (cast.source.digits(), cast.target.digits()) {
        (Some(from), Some(to)) => *cast.target != SqlType::Integer && to.0 >= from.0 && to.1 >= from.1,
        _ => (cast.source, cast.target) == (&SqlType::Integer, &SqlType::Float),
    };
    if never_fails {
        return Some(logical_expr::cast(value, cast.target.arrow_type()));
    }
    match (cast.source, cast.target) {
        (SqlType::Boolean, _) => {
            let integer = logical_expr::cast(value, SqlType::Integer.arrow_type());
            Cast { source: &SqlType::Integer, ..cast }.plan(integer).ok()
        }
        (_, SqlType::Integer) => to_integer(cast, value),
        (_, &SqlType::Number { precision, scale }) => to_decimal(cast, value, Width { precision, scale }),
        _ => to_float(cast, value),
    }
}

fn to_integer(cast: Cast, value: Expr) -> Option<Expr> {
    let kernel = cast.kernel([value]);
    let narrow = |wide: Option<i128>| wide.and_then(|wide| i64::try_from(wide).ok());
    match cast.source {
        SqlType::Number { .. } => Some(kernel.map(move |number: Decimal| {
            narrow(number.rescale(0, Rounding::HalfAwayFromZero))
                .ok_or_else(|| failure(number, &SqlType::Integer, BEYOND_INT))
        })),
        SqlType::Float => Some(kernel.map(move |number: f64| {
            narrow(number.is_finite().then(|| number.round() as i128)).ok_or_else(|| {
                let reason = if number.is_finite() { BEYOND_INT } else { NOT_A_NUMBER };
                failure(format_args!("{number:?}"), &SqlType::Integer, reason)
            })
        })),
        _ => parsed(cast, kernel, short_integer, move |value| {
            Ok(narrow(numeral(&value)?.unscaled(0)).ok_or(BEYOND_INT)?)
        }),
    }
}

#[derive(Clone, Copy)]
struct Width {
    precision: u8,
    scale: i8,
}

impl Width {
    #[inline]
    fn fit(self, number: Decimal) -> Option<i128> {
        let unscaled = number.rescale(self.scale.into(), Rounding::HalfAwayFromZero)?;
        Decimal::fits(unscaled, self.precision).then_some(unscaled)
    }

    fn fit_numeral(self, numeral: Numeral) -> Result<i128, Reason> {
        let unscaled = numeral.unscaled(self.scale);
        Ok(unscaled.filter(|&unscaled| Decimal::fits(unscaled, self.precision)).ok_or(TOO_MANY_DIGITS)?)
    }

    fn fit_text(self, text: &str) -> Result<i128, Reason> {
        self.fit_numeral(Numeral::parse(text).ok_or(NOT_A_NUMBER)?)
    }
}

fn to_decimal(cast: Cast, value: Expr, width: Width) -> Option<Expr> {
    let (kernel, target) = (cast.kernel([value]), cast.target.clone());
    match cast.source {
        SqlType::Integer | SqlType::Number { .. } => Some(kernel.map(move |number: Decimal| {
            width.fit(number).ok_or_else(|| failure(number, &target, TOO_MANY_DIGITS))
        })),
        // A float stands for the shortest digits that identify it, so 1.005 rounds up as it was written.
        SqlType::Float => Some(kernel.map(move |number: f64| {
            let mut buffer = ryu::Buffer::new();
            let digits = buffer.format(number);
            width.fit_text(digits).map_err(|reason| failure(digits, &target, reason))
        })),
        _ => parsed(
            cast,
            kernel,
            move |text| width.fit(short_decimal(text)?),
            move |value| width.fit_numeral(numeral(&value)?),
        ),
    }
}

#[inline]
fn short_integer(viewed: Viewed) -> Option<i64> {
    match viewed.word() {
        Some((word, len)) => Tiny::parse_integer(word, len),
        None => parse_short_integer(viewed.text().as_bytes()),
    }
}

#[inline]
fn short_decimal(viewed: Viewed) -> Option<Decimal> {
    match viewed.word() {
        Some((word, len)) => Tiny::parse(word, len).map(Decimal::from),
        None => parse_short_decimal(viewed.text().as_bytes()),
    }
}

#[inline]
fn finite_float(viewed: Viewed) -> Option<f64> {
    match viewed.word() {
        Some((word, len)) => Tiny::parse(word, len).map(Tiny::to_f64),
        None => long_float(viewed.text()),
    }
}

#[inline(never)]
fn long_float(text: &str) -> Option<f64> {
    fast_float2::parse(text).ok().filter(|number: &f64| number.is_finite()).map(ordered)
}

fn numeral<'a>(value: &'a Value) -> Result<Numeral<'a>, Reason> {
    Ok(Numeral::parse(numeric_text(value)?).ok_or(NOT_A_NUMBER)?)
}

fn numeric_text<'a>(value: &'a Value) -> Result<&'a str, Reason> {
    match value {
        Value::Number(text) => Ok(text),
        Value::String(text) => Ok(text.trim_ascii()),
        Value::Bool(value) => Ok(if *value { "1" } else { "0" }),
        other => Err(wrong_kind(other)),
    }
}

fn to_float(cast: Cast, value: Expr) -> Option<Expr> {
    let kernel = cast.kernel([value]);
    match cast.source {
        SqlType::Number { .. } => Some(kernel.map(|number: Decimal| Ok(number.to_f64()))),
        _ => parsed(cast, kernel, finite_float, |value| parse_float(numeric_text(&value)?)),
    }
}

fn parse_float(text: &str) -> Result<f64, Reason> {
    match fast_float2::parse::<f64, _>(text) {
        Err(_) => Err(NOT_A_NUMBER.into()),
        Ok(number) if number.is_infinite() && Numeral::parse(text).is_some() => Err("it is too large".into()),
        Ok(number) => Ok(ordered(number)),
    }
}

/// Reads `text` by the number format `model`. The target is a NUMBER or FLOAT.
pub(crate) fn with_number_format(cast: Cast, text: Expr, model: Expr) -> Expr {
    let (kernel, target) = (cast.kernel([text, model]), cast.target.clone());
    let mut formats = Cached::<NumberFormat>::default();
    let mut plain = move |text: &str, model: &str| -> Result<String, Reason> {
        let mismatch = || format!("it does not match the format {}", quoted(model));
        Ok(formats.get(model)?.parse(text).ok_or_else(mismatch)?)
    };
    match target {
        SqlType::Number { precision, scale } => kernel.map(move |text: &str, model: &str| {
            let unscaled = plain(text, model).and_then(|plain| Width { precision, scale }.fit_text(&plain));
            unscaled.map_err(|reason| failure(quoted(text), &target, reason))
        }),
        _ => kernel.map(move |text: &str, model: &str| {
            let number = plain(text, model).and_then(|plain| parse_float(&plain));
            number.map_err(|reason| failure(quoted(text), &target, reason))
        }),
    }
}
