//! Finds the one type that several values can all be cast to.

use datafusion::common::{Result, ScalarValue, plan_datafusion_err};
use datafusion::logical_expr::lit;

use super::Typed;
use crate::format::numeral::Numeral;
use crate::types::{Settings, SqlType, type_name};

/// Casts `values` to one common type, as the branches of a CASE need. An untyped NULL takes any type.
pub fn unify(values: Vec<Typed>, settings: &Settings) -> Result<Vec<Typed>> {
    let typed: Vec<&Typed> = values.iter().filter(|value| !value.data_type.is_null()).collect();
    let Some(first) = typed.first() else { return Ok(values) };
    // A host's intervals, structs and maps stay what they are when nothing else is among them.
    if typed.iter().all(|value| value.data_type == first.data_type)
        && matches!(first.sql_type(), None | Some(SqlType::Object))
    {
        let null = Typed::new(lit(ScalarValue::try_from(&first.data_type)?), first.data_type.clone());
        let or_null = |value: Typed| if value.data_type.is_null() { null.clone() } else { value };
        return Ok(values.into_iter().map(or_null).collect());
    }
    let target = common_type(&typed)?;
    values.into_iter().map(|value| value.cast(&target, settings)).collect()
}

fn common_type(values: &[&Typed]) -> Result<SqlType> {
    let types: Vec<_> = values.iter().map(|value| value.sql_type()).collect();
    let has_number = types.iter().flatten().any(SqlType::is_numeric);
    let has_decimal = types.iter().any(|sql_type| matches!(sql_type, Some(SqlType::Number { .. })));
    let mut types = values.iter().zip(types).map(|(value, sql_type)| match sql_type {
        Some(SqlType::Varchar(_)) if has_number => Some(text_as_number(value)),
        Some(SqlType::Integer) if has_decimal => value.digits().map(|(whole, _)| SqlType::number(whole, 0)),
        other => other,
    });
    let first = types.next().flatten();
    first.and_then(|first| types.try_fold(first, |left, right| common(&left, &right?))).ok_or_else(|| {
        let mut names: Vec<_> = values.iter().map(|value| type_name(&value.data_type)).collect();
        names.dedup();
        plan_datafusion_err!("{} have no common type; cast them to one", names.join(" and "))
    })
}

fn common(left: &SqlType, right: &SqlType) -> Option<SqlType> {
    use SqlType::{
        Array, Boolean, Date, Float, List, Object, TimestampLtz, TimestampNtz, TimestampTz, Varchar, Variant,
    };
    const BY_DETAIL: [SqlType; 4] = [TimestampTz, TimestampLtz, TimestampNtz, Date];
    if let (Some(a), Some(b), true) = (left.digits(), right.digits(), left != right) {
        return Some(SqlType::number(a.0.max(b.0), a.1.max(b.1)));
    }
    Some(match (left, right) {
        _ if left == right => left.clone(),
        (List(a), List(b)) => List(Box::new(common(a, b)?)),
        (List(_), Array) | (Array, List(_)) => Array,
        (Boolean | Array | Object, Variant) => left.clone(),
        (Variant, other) | (other, Variant) if other.is_temporal() || matches!(other, Varchar(_)) => {
            other.clone()
        }
        (Variant, _) | (_, Variant) | (Array, Object) | (Object, Array) => Variant,
        (Varchar(_), other) | (other, Varchar(_)) if other.is_temporal() || *other == Boolean => {
            other.clone()
        }
        (Boolean, other) | (other, Boolean) if other.is_numeric() => Boolean,
        _ if left.is_numeric() && right.is_numeric() => Float,
        _ if BY_DETAIL.contains(left) && BY_DETAIL.contains(right) => {
            BY_DETAIL.into_iter().find(|detailed| detailed == left || detailed == right)?
        }
        _ => return None,
    })
}

/// The type that `text` takes beside a number: just what it needs if it is constant, else `NUMBER(18,5)`.
pub fn text_as_number(text: &Typed) -> SqlType {
    let constant = text.constant_text();
    match constant.as_deref().map(str::trim_ascii).map(|text| (text, Numeral::parse(text))) {
        Some((text, _)) if text.parse::<i64>().is_ok() => SqlType::Integer,
        Some((_, Some(exact))) if exact.is_exact() => {
            SqlType::number(exact.whole.len().max(1) as i32, exact.fraction.len() as i32)
        }
        Some((text, _)) if fast_float2::parse::<f64, _>(text).is_ok() => SqlType::Float,
        _ => SqlType::number(13, 5),
    }
}
