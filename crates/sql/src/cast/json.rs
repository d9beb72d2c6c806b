//! Casts to VARIANT, ARRAY and OBJECT. Text is wrapped as a string, never parsed.

use datafusion::logical_expr::Expr;
use datafusion_pipes_json::Value;

use super::scalar::wrong_kind;
use super::{Cast, failure};
use crate::kernel::shortened;
use crate::render::{Style, encode_json};
use crate::types::SqlType;
use crate::variant::wrap;

pub(super) fn to_json(cast: Cast, value: Expr) -> Option<Expr> {
    match (cast.source, cast.target) {
        (_, SqlType::Variant) | (SqlType::List(_), SqlType::Array) => Some(encode(cast, value)),
        (SqlType::Variant, SqlType::Object) => {
            Some(cast.kernel([value]).write(|out: &mut String, json: &str| {
                match Value::of(json) {
                    Value::Null => return Ok(None),
                    Value::Object(_) => out.push_str(json),
                    other => return Err(failure(shortened(json), &SqlType::Object, wrong_kind(&other))),
                }
                Ok(Some(()))
            }))
        }
        (_, SqlType::Object) => None,
        (source, _) => {
            let json = if source.is_json() {
                value
            } else {
                encode(Cast { target: &SqlType::Variant, ..cast }, value)
            };
            Some(cast.kernel([json]).write(|out: &mut String, json: &str| {
                match json {
                    "null" => return None,
                    array if array.starts_with('[') => out.push_str(array),
                    single => out.extend(["[", single, "]"]),
                }
                Some(())
            }))
        }
    }
}

/// Any Arrow value as JSON, marked as the target.
pub(super) fn encode(cast: Cast, value: Expr) -> Expr {
    let (target, style) = (cast.target.clone(), Style::Variant(cast.settings.time_zone));
    cast.zoned_kernel([value]).batch(move |batch| Ok(wrap(encode_json(&batch.args[0], style)?, &target)))
}
