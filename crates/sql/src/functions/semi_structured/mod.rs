//! Functions of VARIANT, ARRAY and OBJECT. They work on JSON text and copy the values they keep as they are.

pub(super) mod array;
pub(super) mod json;
mod lenient;
pub(super) mod object;

use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use crate::builtin::{Call, Typed};
use crate::types::SqlType;

/// An argument of any type, as the VARIANT that stores it in an array or an object.
fn element(call: &Call, index: usize) -> Result<Expr> {
    Ok(call.typed(index)?.cast(&SqlType::Variant, call.settings)?.expr)
}

fn elements(call: &Call, first: usize) -> Result<Vec<Expr>> {
    (first..call.args.len()).map(|index| element(call, index)).collect()
}

/// An argument that should be a VARIANT. Text is refused, as it may be meant as JSON or as a string.
fn variant(call: &Call, index: usize) -> Result<Expr> {
    let value = call.typed(index)?;
    let refuse = |found: &SqlType, remedy| {
        Err(call.error(format!("argument {} must be a VARIANT, not {found}; {remedy}", index + 1)))
    };
    match &value.sql_type() {
        Some(json) if json.is_json() => Ok(value.expr),
        Some(text @ SqlType::Varchar(_)) => {
            refuse(text, "read it with PARSE_JSON, or wrap it with ::VARIANT")
        }
        Some(other) if other.is_temporal() || *other == SqlType::Binary => {
            refuse(other, "wrap it with ::VARIANT")
        }
        _ => element(call, index),
    }
}

/// An argument that should be an ARRAY or an OBJECT, as `target` says, or a VARIANT that is cast to one.
fn container(call: &Call, index: usize, target: &SqlType) -> Result<Expr> {
    match call.typed(index)?.sql_type() {
        Some(found) if found == *target => Ok(call.typed(index)?.expr),
        None | Some(SqlType::Variant | SqlType::List(_)) => {
            Ok(Typed::new(element(call, index)?, SqlType::Variant).cast(target, call.settings)?.expr)
        }
        Some(found) => Err(call.error(format!("argument {} must be an {target}, not {found}", index + 1))),
    }
}
