//! Number and interval constants.

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::ast::{DataType, ExactNumberInfo, Expr, Interval, UnaryOperator};

use super::{build, desugar};
use crate::types::MAX_PRECISION;

/// An interval has one part for each unit at most.
const MAX_INTERVAL_PARTS: usize = 12;

/// A number without its exponent, which makes it exact, or a FLOAT if that takes too many digits.
pub(super) fn number(written: &str) -> Expr {
    match plain_notation(written) {
        Some(digits) => build::number(digits),
        None => build::cast(build::text(written), DataType::Double(ExactNumberInfo::None)),
    }
}

fn plain_notation(written: &str) -> Option<String> {
    let (sign, unsigned) = written.strip_prefix('-').map_or(("", written), |unsigned| ("-", unsigned));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let exponent = isize::from(exponent.parse::<i8>().ok()?);
    let zeros = "0".repeat(exponent.unsigned_abs());
    let (digits, point) = if exponent < 0 {
        (format!("{zeros}{whole}{fraction}"), whole.len())
    } else {
        (format!("{whole}{fraction:0<0$}", zeros.len()), whole.len() + zeros.len())
    };
    let (whole, fraction) = digits.split_at_checked(point)?;
    let whole = whole.trim_start_matches('0');
    let point = if fraction.is_empty() { "" } else { "." };
    (whole.len() + fraction.len() <= MAX_PRECISION.into())
        .then(|| format!("{sign}{whole:0>1}{point}{fraction}"))
}

/// `moment ± interval`, as one `DATEADD` for each part of the interval in turn.
pub(super) fn add_interval(moment: Expr, interval: Interval, subtract: bool) -> Result<Expr> {
    let add = |moment, (amount, unit)| {
        let amount = if subtract { build::unary(UnaryOperator::Minus, amount) } else { amount };
        build::call("dateadd", [unit, amount, moment])
    };
    let written = interval.to_string();
    let invalid = || {
        plan_datafusion_err!("{written} is not valid; write whole amounts, as in INTERVAL '1 day, 2 hours'")
    };
    if interval.last_field.is_some() {
        return Err(invalid());
    }
    let unit = interval.leading_field.map(desugar::unit);
    let text = match (*interval.value, unit.clone()) {
        (Expr::Value(value), _) => value.clone().into_string().unwrap_or_else(|| value.to_string()),
        (amount, Some(unit)) => return Ok(add(moment, (amount, unit))),
        _ => return Err(invalid()),
    };
    let words: Vec<_> = text.split([',', ' ']).filter(|word| !word.is_empty()).collect();
    if words.len() > 2 * MAX_INTERVAL_PARTS {
        return plan_err!("an interval has at most {MAX_INTERVAL_PARTS} parts");
    }
    let parts = match (words.as_slice(), unit) {
        ([amount], unit) => vec![(*amount, unit.unwrap_or_else(|| build::text("second")))],
        ([_, _, ..], None) if words.len() % 2 == 0 => {
            words.chunks_exact(2).map(|part| (part[0], build::text(part[1]))).collect()
        }
        _ => return Err(invalid()),
    };
    parts.into_iter().try_fold(moment, |moment, (amount, unit)| {
        let amount: i64 = amount.parse().map_err(|_| invalid())?;
        Ok(add(moment, (build::number(amount.to_string()), unit)))
    })
}
