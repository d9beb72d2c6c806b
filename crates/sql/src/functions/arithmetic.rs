//! The arithmetic operators.
//!
//! INT with INT is INT, except under division. With a FLOAT or a VARIANT the result is FLOAT. Otherwise it is
//! a NUMBER wide enough for any operands, as far as 38 digits allow. Overflow and a zero divisor are errors.

use std::fmt::Display;

use datafusion::arrow::datatypes::{DataType, i256};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};

use crate::cast::{Typed, text_as_number};
use crate::kernel::{Kernel, RowResult};
use crate::time::{DAY, in_range};
use crate::types::{Decimal, MAX_PRECISION, Settings, SqlType, ordered, type_name};

/// `left operator right`, for `+`, `-`, `*`, `/` and `%`.
pub fn arithmetic(left: Typed, operator: Operator, right: Typed, settings: &Settings) -> Result<Expr> {
    let operation = match operator {
        Operator::Plus => Operation::Add,
        Operator::Minus => Operation::Subtract,
        Operator::Multiply => Operation::Multiply,
        Operator::Divide => Operation::Divide,
        Operator::Modulo => Operation::Remainder,
        other => return plan_err!("{other} is not an arithmetic operator"),
    };
    if is_interval(&left) || is_interval(&right) {
        return Ok(binary_expr(left.expr, operator, right.expr));
    }
    if [&left, &right].iter().any(|operand| operand.sql_type() == Some(SqlType::Date)) {
        return on_dates(left, operation, right, settings);
    }
    on_numbers(left, operation, right, settings)
}

/// `-value`.
pub fn negate(value: Typed, settings: &Settings) -> Result<Expr> {
    if is_interval(&value) {
        return Ok(-value.expr);
    }
    let value = as_number(value, settings)?;
    Ok(match value.expr {
        float if value.data_type == DataType::Float64 => {
            Kernel::new("negate", SqlType::Float, [float]).map(|value: f64| Ok(ordered(-value)))
        }
        Expr::Literal(literal, _) if literal != ScalarValue::Int64(Some(i64::MIN)) => {
            lit(literal.arithmetic_negate()?)
        }
        integer if value.data_type == DataType::Int64 => Kernel::new("negate", SqlType::Integer, [integer])
            .map(|value: i64| {
                value.checked_neg().ok_or_else(|| overflow(format_args!("-({value})"), &SqlType::Integer))
            }),
        decimal => -decimal,
    })
}

/// A host's interval or duration, which DataFusion computes with by itself.
fn is_interval(value: &Typed) -> bool {
    matches!(value.data_type, DataType::Interval(_) | DataType::Duration(_))
}

/// `value` as the INT, NUMBER or FLOAT that it counts as in arithmetic.
pub(super) fn as_number(value: Typed, settings: &Settings) -> Result<Typed> {
    let target = match value.sql_type() {
        Some(numeric) if numeric.is_numeric() => numeric,
        Some(SqlType::Variant) => SqlType::Float,
        Some(SqlType::Varchar(_)) => text_as_number(&value),
        None if value.data_type.is_null() => SqlType::Integer,
        Some(temporal) if temporal.is_temporal() => {
            return plan_err!("{temporal} is not a number; use DATEADD, DATEDIFF or an INTERVAL");
        }
        _ => return plan_err!("{} is not a number; cast it to one", type_name(&value.data_type)),
    };
    value.coerce(&target, settings)
}

#[cold]
pub(super) fn overflow(computation: impl Display, result: &SqlType) -> String {
    let remedy = if *result == SqlType::Integer { "NUMBER(38,0)" } else { "FLOAT" };
    format!("{computation} does not fit in {result}; cast the operand to {remedy}")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    /// As `Divide`, but a zero divisor gives zero.
    DivideOrZero,
    Remainder,
}

impl Operation {
    fn name_and_symbol(self) -> (&'static str, char) {
        match self {
            Self::Add => ("add", '+'),
            Self::Subtract => ("subtract", '-'),
            Self::Multiply => ("multiply", '*'),
            Self::Divide => ("divide", '/'),
            Self::DivideOrZero => ("div0", '/'),
            Self::Remainder => ("mod", '%'),
        }
    }

    fn kernel(self, returns: &SqlType, left: Typed, right: Typed) -> Kernel {
        Kernel::new(self.name_and_symbol().0, returns, [left.expr, right.expr])
    }

    fn divides(self) -> bool {
        matches!(self, Self::Divide | Self::DivideOrZero | Self::Remainder)
    }

    fn by_zero<T: Default>(self, dividend: impl Display) -> RowResult<T> {
        match self {
            Self::DivideOrZero => Ok(T::default()),
            _ => Err(format!(
                "division by zero in {dividend} {} 0; use DIV0, or NULLIF on the divisor",
                self.name_and_symbol().1
            )),
        }
    }

    fn overflow(self, left: impl Display, right: impl Display, result: &SqlType) -> String {
        overflow(format_args!("{left} {} {right}", self.name_and_symbol().1), result)
    }
}

pub(super) fn on_numbers(
    left: Typed,
    operation: Operation,
    right: Typed,
    settings: &Settings,
) -> Result<Expr> {
    let inexact = |operand: &Typed| matches!(operand.sql_type(), Some(SqlType::Float | SqlType::Variant));
    let has_float = inexact(&left) || inexact(&right);
    let as_float = |value: Typed| value.coerce(&SqlType::Float, settings);
    let operand = |value: Typed| match value.sql_type() {
        Some(SqlType::Varchar(_)) if has_float => as_float(value),
        _ => as_number(value, settings),
    };
    let (left, right) = (operand(left)?, operand(right)?);
    let integers = left.data_type == DataType::Int64 && right.data_type == DataType::Int64;
    Ok(match (left.digits(), right.digits()) {
        _ if integers && !matches!(operation, Operation::Divide | Operation::DivideOrZero) => {
            on_integers(left, operation, right)
        }
        (Some(a), Some(b)) => on_decimals(left, operation, right, decimal_result(a, operation, b)),
        _ => on_floats(as_float(left)?, operation, as_float(right)?),
    })
}

fn on_integers(left: Typed, operation: Operation, right: Typed) -> Expr {
    operation.kernel(&SqlType::Integer, left, right).map(move |a: i64, b: i64| {
        let result = match operation {
            Operation::Add => a.checked_add(b),
            Operation::Subtract => a.checked_sub(b),
            Operation::Multiply => a.checked_mul(b),
            _ if b == 0 => return operation.by_zero(a),
            _ => Some(a.wrapping_rem(b)),
        };
        result.ok_or_else(|| operation.overflow(a, b, &SqlType::Integer))
    })
}

fn on_floats(left: Typed, operation: Operation, right: Typed) -> Expr {
    operation.kernel(&SqlType::Float, left, right).map(move |a: f64, b: f64| {
        Ok(ordered(match operation {
            Operation::Add => a + b,
            Operation::Subtract => a - b,
            Operation::Multiply => a * b,
            _ if b == 0.0 => return operation.by_zero(format_args!("{a:?}")),
            Operation::Divide | Operation::DivideOrZero => a / b,
            Operation::Remainder => a % b,
        }))
    })
}

fn decimal_result(
    (whole_a, scale_a): (i32, i32),
    operation: Operation,
    (whole_b, scale_b): (i32, i32),
) -> SqlType {
    let (whole, scale) = (whole_a.max(whole_b), scale_a.max(scale_b));
    match operation {
        Operation::Add | Operation::Subtract => SqlType::number(whole + 1, scale),
        Operation::Multiply => SqlType::number(whole_a + whole_b, (scale_a + scale_b).min(scale.max(12))),
        Operation::Divide | Operation::DivideOrZero => {
            SqlType::number(whole_a + scale_b, scale_a.max((scale_a + 6).min(12)))
        }
        Operation::Remainder => SqlType::number(whole, scale),
    }
}

fn on_decimals(left: Typed, operation: Operation, right: Typed, result: SqlType) -> Expr {
    let (whole, scale) = result.digits().unwrap_or_default();
    operation.kernel(&result, left, right).map(move |a: Decimal, b: Decimal| {
        if b.unscaled == 0 && operation.divides() {
            return operation.by_zero(a);
        }
        let unscaled = compute(a, operation, b, scale).and_then(i256::to_i128);
        let unscaled = unscaled.filter(|&unscaled| Decimal::fits(unscaled, (whole + scale) as u8));
        unscaled.ok_or_else(|| operation.overflow(a, b, &result))
    })
}

/// The digits of the result at `scale`. Whatever overflows 256 bits on the way would overflow the result.
fn compute(a: Decimal, operation: Operation, b: Decimal, scale: i32) -> Option<i256> {
    let (scale_a, scale_b) = (i32::from(a.scale), i32::from(b.scale));
    let aligned = || shifted(a.unscaled, scale - scale_a).zip(shifted(b.unscaled, scale - scale_b));
    match operation {
        Operation::Add => aligned().and_then(|(a, b)| a.checked_add(b)),
        Operation::Subtract => aligned().and_then(|(a, b)| a.checked_sub(b)),
        Operation::Remainder => aligned().and_then(|(a, b)| a.checked_rem(b)),
        Operation::Multiply => {
            let product = i256::from_i128(a.unscaled).checked_mul(i256::from_i128(b.unscaled))?;
            rounded_quotient(product, shifted(1, scale_a + scale_b - scale)?)
        }
        Operation::Divide | Operation::DivideOrZero => {
            rounded_quotient(shifted(a.unscaled, scale + scale_b - scale_a)?, i256::from_i128(b.unscaled))
        }
    }
}

/// `digits * 10^places`
fn shifted(digits: i128, places: i32) -> Option<i256> {
    let (mut value, mut places) = (i256::from_i128(digits), i64::from(places));
    while places > 0 {
        let step = places.min(MAX_PRECISION.into());
        value = value.checked_mul(i256::from_i128(Decimal::power_of_ten(step)?))?;
        places -= step;
    }
    Some(value)
}

/// Rounds half away from zero.
fn rounded_quotient(dividend: i256, divisor: i256) -> Option<i256> {
    let (size, unit) = (dividend.checked_abs()?, divisor.checked_abs()?);
    let quotient = size.checked_add(unit >> 1)?.checked_div(unit)?;
    if dividend.is_negative() == divisor.is_negative() { Some(quotient) } else { quotient.checked_neg() }
}

fn on_dates(left: Typed, operation: Operation, right: Typed, settings: &Settings) -> Result<Expr> {
    let is_date = |operand: &Typed| matches!(operand.sql_type(), Some(SqlType::Date | SqlType::Varchar(_)));
    let is_count = |operand: &Typed| {
        operand.sql_type().is_none_or(|count| count.is_numeric() || count == SqlType::Variant)
    };
    let (date, days) = match operation {
        Operation::Subtract if is_date(&left) && is_date(&right) => {
            let (left, right) =
                (left.coerce(&SqlType::Date, settings)?, right.coerce(&SqlType::Date, settings)?);
            let kernel = operation.kernel(&SqlType::Integer, left, right);
            return Ok(kernel.map(|a: i32, b: i32| Ok(i64::from(a) - i64::from(b))));
        }
        Operation::Add | Operation::Subtract if is_count(&right) => (left, right),
        Operation::Add if is_count(&left) => (right, left),
        _ => {
            let (left, right) = (type_name(&left.data_type), type_name(&right.data_type));
            let symbol = operation.name_and_symbol().1;
            return plan_err!("{left} {symbol} {right} is not defined; use DATEADD or DATEDIFF");
        }
    };
    let (date, days) = (date.coerce(&SqlType::Date, settings)?, days.coerce(&SqlType::Integer, settings)?);
    let sign = if operation == Operation::Add { 1 } else { -1 };
    Ok(operation.kernel(&SqlType::Date, date, days).map(move |date: i32, days: i64| {
        let moved = in_range((i128::from(date) + sign * i128::from(days)) * i128::from(DAY));
        Ok((moved.map_err(|reason| format!("cannot move a date by {days} days: {reason}"))? / DAY) as i32)
    }))
}
