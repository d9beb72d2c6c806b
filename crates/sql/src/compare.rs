//! Equality and order.
//!
//! Arrow compares bits, which is wrong for JSON text, for an instant with an offset, and for the
//! two zeros and many NaNs of a float. Each such value has a [`key`] that Arrow compares correctly.
//! Comparisons stay DataFusion's own operators over those keys, so they can still drive a hash join.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::utils::take_function_args;
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{Expr, Operator, binary_expr, cast, lit};

use crate::cast::{Typed, unify};
use crate::kernel::{Batch, Conversion, Kernel, RowResult, as_call_of};
use crate::types::{Settings, SqlType, Zoned, holds_json, ordered};
use crate::variant;

/// `left op right`, for an equality, an inequality or `IS [NOT] DISTINCT FROM`.
pub fn compare(left: Typed, op: Operator, right: Typed, settings: &Settings) -> Result<Expr> {
    let (left, right) = comparable(left, right, settings)?;
    Ok(binary_expr(left, op, right))
}

/// The value by which `value` is compared, sorted and grouped. Most values are their own key.
pub fn key(value: Typed) -> Typed {
    match value.sql_type() {
        _ if holds_json(&value.data_type) => Typed::new(sort_key(value.expr), SqlType::Binary),
        Some(SqlType::TimestampTz) => Typed::new(instant(value.expr), SqlType::TimestampLtz),
        Some(SqlType::Float) => Typed::new(float_key(value), SqlType::Float),
        _ => value,
    }
}

/// The FLOAT or the `TIMESTAMP_TZ` whose [`key`] `expr` is, if it is one.
pub fn value_of_key(expr: &Expr) -> Option<&Expr> {
    let (_, args) = as_call_of(expr, ordered_floats).or_else(|| as_call_of(expr, instant_of))?;
    args.first()
}

/// Whether values of this type are among ours that no operator of DataFusion understands.
pub(crate) fn is_opaque(data_type: &DataType) -> bool {
    holds_json(data_type) || SqlType::of(data_type) == Some(SqlType::TimestampTz)
}

/// The two sides of a comparison, in forms for which DataFusion's operators give Snowflake's answer.
pub(crate) fn comparable(left: Typed, right: Typed, settings: &Settings) -> Result<(Expr, Expr)> {
    let [left, right] = match (left.sql_type(), right.sql_type()) {
        (Some(a), Some(b)) if holds_json(&left.data_type) || holds_json(&right.data_type) => {
            let target = type_beside_json(a, b);
            [left.coerce(&target, settings)?, right.coerce(&target, settings)?]
        }
        // DataFusion widens exact numbers without loss, and can push the result into a scan.
        (Some(a), Some(b)) if a != b && (a.digits().is_none() || b.digits().is_none()) => {
            take_function_args("comparison", unify(vec![left, right], settings)?)?
        }
        _ => [left, right],
    };
    Ok((key(left).expr, key(right).expr))
}

/// The type in which a VARIANT, an ARRAY or an OBJECT is compared with another value.
fn type_beside_json(left: SqlType, right: SqlType) -> SqlType {
    use SqlType::{Array, Binary, Boolean, Object, Varchar, Variant};
    match (left, right) {
        (Variant, other) | (other, Variant)
            if other.is_temporal() || matches!(other, Varchar(_) | Binary) =>
        {
            other
        }
        (left @ (Boolean | Array | Object), Variant) => left,
        _ => Variant,
    }
}

fn float_key(value: Typed) -> Expr {
    let expr = match value.expr {
        Expr::Literal(ScalarValue::Float64(Some(float)), _) => return lit(ordered(float)),
        expr if value.data_type == DataType::Float64 => expr,
        expr => cast(expr, DataType::Float64),
    };
    Kernel::new("float_key", SqlType::Float, [expr]).converts(Conversion::Other).batch(ordered_floats)
}

fn ordered_floats(batch: &Batch) -> Result<ArrayRef> {
    Ok(Arc::new(batch.column::<f64>(0)?.unary::<_, Float64Type>(ordered)))
}

/// The `TIMESTAMP_LTZ` by which a `TIMESTAMP_TZ` is compared, sorted and grouped.
fn instant(timestamp_tz: Expr) -> Expr {
    Kernel::new("instant", SqlType::TimestampLtz, [timestamp_tz]).converts(Conversion::Other).map(instant_of)
}

#[expect(clippy::unnecessary_wraps, reason = "it is the body of a kernel")]
fn instant_of(value: Zoned) -> RowResult<i64> {
    Ok(value.instant)
}

/// The BINARY by which a VARIANT, an ARRAY or an OBJECT is compared, sorted and grouped.
fn sort_key(value: Expr) -> Expr {
    let kernel = Kernel::new("sort_key", SqlType::Binary, [value]).converts(Conversion::Other);
    kernel.map(|json: &str| Ok(variant::sort_key(json)))
}
