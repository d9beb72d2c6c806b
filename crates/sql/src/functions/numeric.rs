//! Rounding, division and the other numeric functions. An exact number stays exact wherever it can.

use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::functions::math;
use datafusion::logical_expr::{Expr, lit, when};

use super::arithmetic::{Operation, as_number, on_numbers, overflow};
use super::datetime;
use crate::builtin::{Builtin, Call, Typed};
use crate::cast::unify;
use crate::format::numeral::Numeral;
use crate::kernel::Kernel;
use crate::types::{Decimal, Rounding, SqlType, ordered};

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["round"],
        syntax: "ROUND(x [, scale [, mode]])",
        summary: "`x` rounded to `scale` digits after the point (default 0; may be negative), half away from \
                  zero. A NUMBER also takes the mode `'HALF_TO_EVEN'`.",
        plan: |call| round_to_nearest(&call),
    },
    Builtin {
        names: &["ceil"],
        syntax: "CEIL(x [, scale])",
        summary: "`x` rounded up.",
        plan: |call| call.arity(1..=2).and_then(|()| round(&call, Rounding::Ceiling)),
    },
    Builtin {
        names: &["floor"],
        syntax: "FLOOR(x [, scale])",
        summary: "`x` rounded down.",
        plan: |call| call.arity(1..=2).and_then(|()| round(&call, Rounding::Floor)),
    },
    Builtin {
        names: &["trunc", "truncate"],
        syntax: "TRUNC(x [, scale])",
        summary: "`x` rounded toward zero. For a date or time, `TRUNC(x, 'unit')` is `DATE_TRUNC(unit, x)`.",
        plan: truncate,
    },
    Builtin {
        names: &["div0"],
        syntax: "DIV0(a, b)",
        summary: "`a / b`, or 0 if `b` is 0.",
        plan: |call| binary(&call, Operation::DivideOrZero),
    },
    Builtin {
        names: &["div0null"],
        syntax: "DIV0NULL(a, b)",
        summary: "`a / b`, or 0 if `b` is 0 or NULL.",
        plan: |call| divide_or_zero_for_null(&call),
    },
    Builtin {
        names: &["mod"],
        syntax: "MOD(a, b)",
        summary: "`a % b`: the remainder, with the sign of `a`.",
        plan: |call| binary(&call, Operation::Remainder),
    },
    Builtin { names: &["abs"], syntax: "ABS(x)", summary: "`x` without its sign.", plan: |call| abs(&call) },
    Builtin { names: &["sign"], syntax: "SIGN(x)", summary: "-1, 0 or 1.", plan: |call| sign(&call) },
    Builtin {
        names: &["power", "pow"],
        syntax: "POWER(x, y)",
        summary: "`x` to the power `y`, as a FLOAT.",
        plan: |call| Ok(of_floats::<2>(&call)?.map(|x: f64, y: f64| Ok(ordered(x.powf(y))))),
    },
    Builtin {
        names: &["sqrt"],
        syntax: "SQRT(x)",
        summary: "The square root. A negative `x` is an error.",
        plan: |call| {
            Ok(of_floats::<1>(&call)?.map(|x: f64| {
                if x < 0.0 {
                    Err(format!("SQRT({x:?}): the argument must not be negative"))
                } else {
                    Ok(x.sqrt())
                }
            }))
        },
    },
    Builtin {
        names: &["exp"],
        syntax: "EXP(x)",
        summary: "e to the power `x`.",
        plan: |call| Ok(math::exp().call(call.exactly([SqlType::Float])?)),
    },
    Builtin {
        names: &["ln"],
        syntax: "LN(x)",
        summary: "The natural logarithm. `x` must be above 0.",
        plan: |call| {
            Ok(of_floats::<1>(&call)?.map(|x: f64| {
                if x <= 0.0 { Err(format!("LN({x:?}): the argument must be above 0")) } else { Ok(x.ln()) }
            }))
        },
    },
    Builtin {
        names: &["log"],
        syntax: "LOG(base, x)",
        summary: "The logarithm. Both arguments must be above 0, and `base` must not be 1.",
        plan: |call| Ok(of_floats::<2>(&call)?.map(log)),
    },
    Builtin {
        names: &["random"],
        syntax: "RANDOM()",
        summary: "A pseudo-random signed 64-bit integer for each row. It takes no seed.",
        plan: |call| {
            if !call.args.is_empty() {
                return Err(call.error("a seed is not supported; write RANDOM()"));
            }
            Ok(call.kernel(SqlType::Integer, []).volatile().batch(|batch| {
                Ok(Arc::new(Int64Array::from_iter_values((0..batch.rows).map(|_| fastrand::i64(..)))))
            }))
        },
    },
];

#[expect(clippy::float_cmp, reason = "only these exact bases are special")]
fn log(base: f64, x: f64) -> Result<f64, String> {
    if base <= 0.0 || base == 1.0 || x <= 0.0 {
        return Err(format!(
            "LOG({base:?}, {x:?}): both arguments must be above 0, and the base must not be 1"
        ));
    }
    Ok(ordered(if base == 10.0 { x.log10() } else { x.log2() / base.log2() }))
}

/// A kernel from the call's `N` arguments, as FLOATs, to a FLOAT.
fn of_floats<const N: usize>(call: &Call) -> Result<Kernel> {
    Ok(call.kernel(SqlType::Float, call.exactly([const { SqlType::Float }; N])?))
}

fn number(call: &Call, index: usize) -> Result<Typed> {
    as_number(call.typed(index)?, call.settings)
}

fn binary(call: &Call, operation: Operation) -> Result<Expr> {
    call.arity(2..=2)?;
    on_numbers(call.typed(0)?, operation, call.typed(1)?, call.settings)
}

fn divide_or_zero_for_null(call: &Call) -> Result<Expr> {
    call.arity(2..=2)?;
    let divisor = number(call, 1)?;
    let unified = unify(vec![Typed::new(lit(0_i64), SqlType::Integer), divisor], call.settings)?;
    let [zero, divisor] = take_function_args(call.name, unified)?;
    let or_zero = when(divisor.expr.clone().is_null(), zero.expr).otherwise(divisor.expr)?;
    on_numbers(call.typed(0)?, Operation::DivideOrZero, Typed::new(or_zero, zero.data_type), call.settings)
}

fn abs(call: &Call) -> Result<Expr> {
    call.arity(1..=1)?;
    let x = number(call, 0)?;
    if x.sql_type() != Some(SqlType::Integer) {
        return Ok(math::abs().call(vec![x.expr]));
    }
    Ok(call
        .kernel(SqlType::Integer, [x.expr])
        .map(|x: i64| x.checked_abs().ok_or_else(|| overflow(format_args!("ABS({x})"), &SqlType::Integer))))
}

fn sign(call: &Call) -> Result<Expr> {
    call.arity(1..=1)?;
    let x = number(call, 0)?;
    Ok(match x.digits() {
        Some(_) => call.kernel(SqlType::Integer, [x.expr]).map(|x: Decimal| Ok(x.unscaled.signum() as i64)),
        None => math::signum().call(vec![x.expr]),
    })
}

fn round_to_nearest(call: &Call) -> Result<Expr> {
    call.arity(1..=3)?;
    let rounding = match call.constant_text(2)?.map(|mode| mode.to_ascii_uppercase()).as_deref() {
        None | Some("HALF_AWAY_FROM_ZERO") => Rounding::HalfAwayFromZero,
        Some("HALF_TO_EVEN") if number(call, 0)?.digits().is_some() => Rounding::HalfToEven,
        Some("HALF_TO_EVEN") => {
            return Err(call.error("'HALF_TO_EVEN' needs a NUMBER; cast the value to one"));
        }
        Some(_) => return Err(call.error("the mode is 'HALF_AWAY_FROM_ZERO' or 'HALF_TO_EVEN'")),
    };
    round(call, rounding)
}

fn truncate(mut call: Call) -> Result<Expr> {
    call.arity(1..=2)?;
    if call.typed(0)?.sql_type().is_some_and(|sql_type| sql_type.is_temporal()) {
        call.args.reverse();
        return datetime::date_trunc(&call);
    }
    round(&call, Rounding::TowardZero)
}

fn round(call: &Call, rounding: Rounding) -> Result<Expr> {
    let (x, places) = (number(call, 0)?, call.integer_or(1, 0)?);
    let result = match x.sql_type() {
        Some(SqlType::Number { precision, scale }) => {
            // Only a constant number of places can narrow the type. Rounding up may add a digit.
            let constant = Typed::new(places.clone(), SqlType::Integer).constant();
            let kept = constant.and_then(|places| i64::try_from(places).ok()).unwrap_or(i64::MAX);
            let (whole, kept) = (i32::from(precision) - i32::from(scale), kept.min(scale.into()));
            let leftward = kept.clamp(-38, 0).unsigned_abs() as i32;
            SqlType::number(whole.max(leftward) + 1, kept.max(0) as i32)
        }
        other => other.unwrap_or(SqlType::Integer),
    };
    let mut kernel = call.kernel(&result, [x.expr, places]);
    if rounding == Rounding::HalfToEven {
        kernel = kernel.with("half to even");
    }
    let too_large = |x: Decimal, result: &SqlType| overflow(format_args!("{x}, once rounded,"), result);
    Ok(match result {
        SqlType::Integer => kernel.map(move |x: Decimal, places: i64| {
            let rounded = round_exact(x, places, rounding, 0).and_then(|rounded| i64::try_from(rounded).ok());
            rounded.ok_or_else(|| too_large(x, &SqlType::Integer))
        }),
        SqlType::Number { precision, scale } => kernel.map(move |x: Decimal, places: i64| {
            let rounded = round_exact(x, places, rounding, scale);
            rounded.filter(|&rounded| Decimal::fits(rounded, precision)).ok_or_else(|| too_large(x, &result))
        }),
        _ => {
            kernel.map(move |x: f64, places: i64| Ok(ordered(round_float(x, places, rounding).unwrap_or(x))))
        }
    })
}

/// `x` rounded to `places`, as digits at `scale`.
fn round_exact(x: Decimal, places: i64, rounding: Rounding, scale: i8) -> Option<i128> {
    let places = places.min(x.scale.into());
    let rounded = Decimal { unscaled: x.rescale(places, rounding)?, scale: 0 };
    rounded.rescale(i64::from(scale).saturating_sub(places), rounding)
}

/// Rounds the shortest digits that identify `x`: scaling the float itself would make `CEIL(1.1, 2)` 1.11.
/// `None` if there is nothing to round.
fn round_float(x: f64, places: i64, rounding: Rounding) -> Option<f64> {
    let mut buffer = ryu::Buffer::new();
    let (digits, point) = Numeral::parse(buffer.format(x))?.significant();
    let (size, count) =
        digits.fold((0, 0), |(size, count), digit| (size * 10 + i128::from(digit), count + 1));
    let places = places.clamp(-400, 400);
    let dropped = Some(count - point - places).filter(|&dropped| dropped > 0)?;
    let kept =
        Decimal { unscaled: if x < 0.0 { -size } else { size }, scale: 0 }.rescale(-dropped, rounding)?;
    match i8::try_from(places) {
        Ok(scale @ 0..=38) => Some(Decimal { unscaled: kept, scale }.to_f64()),
        _ => fast_float2::parse(format!("{kept}e{}", -places)).ok(),
    }
}
