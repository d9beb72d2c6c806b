//! What the casts out of text and out of a VARIANT share, and the casts to BOOLEAN and BINARY.
//!
//! Text casts exactly as a JSON string does, so one parser for each target serves both.

use std::borrow::Cow;

use datafusion::logical_expr::Expr;
use datafusion_pipes_json::Value;

use super::{Cast, failure};
use crate::format::binary::BinaryFormat;
use crate::kernel::{Cached, Kernel, Output, RowResult, Viewed, quoted, shortened};
use crate::types::{Decimal, SqlType};

/// Why a value has no cast.
pub(super) type Reason = Cow<'static, str>;

/// Casts text or a VARIANT, and gives `None` for any other source.
///
/// `fast` sees the text, or the JSON text, and may decline. `parse` then sees every value but JSON null.
pub(super) fn parsed<O: Output>(
    cast: Cast,
    kernel: Kernel,
    mut fast: impl FnMut(Viewed) -> Option<O> + Clone + Send + Sync + 'static,
    mut parse: impl FnMut(Value) -> Result<O, Reason> + Clone + Send + Sync + 'static,
) -> Option<Expr> {
    let is_json = match cast.source {
        SqlType::Varchar(_) => false,
        SqlType::Variant => true,
        _ => return None,
    };
    let target = cast.target.clone();
    // `is_json` follows from the argument's type, so the kernel need not declare it.
    Some(kernel.map(move |viewed: Viewed| match fast(viewed) {
        Some(value) => Ok(Some(value)),
        None => parse_slowly(viewed.text(), is_json, &target, &mut parse),
    }))
}

#[inline(never)]
fn parse_slowly<O>(
    text: &str,
    is_json: bool,
    target: &SqlType,
    parse: impl FnOnce(Value) -> Result<O, Reason>,
) -> RowResult<Option<O>> {
    match if is_json { Value::of(text) } else { Value::String(text.into()) } {
        Value::Null => Ok(None),
        value => parse(value)
            .map(Some)
            .map_err(|reason| failure(if is_json { shortened(text) } else { quoted(text) }, target, reason)),
    }
}

/// The reason for a value whose kind has no such cast.
pub(super) fn wrong_kind(value: &Value) -> Reason {
    Cow::Borrowed(match value {
        Value::Null => "it is null",
        Value::Bool(_) => "it is a boolean",
        Value::Number(_) => "it is a number",
        Value::String(_) => "it is a string",
        Value::Array(_) => "it is an array",
        Value::Object(_) => "it is an object",
    })
}

pub(super) fn to_boolean(cast: Cast, value: Expr) -> Option<Expr> {
    let kernel = cast.kernel([value]);
    match cast.source {
        SqlType::Integer | SqlType::Number { .. } => {
            Some(kernel.map(|number: Decimal| Ok(number.unscaled != 0)))
        }
        SqlType::Float => Some(kernel.map(|number: f64| Ok(number != 0.0))),
        _ => parsed(cast, kernel, plain_boolean, parse_boolean),
    }
}

/// Takes no branch on the value, which cannot be predicted.
#[inline]
fn plain_boolean(viewed: Viewed) -> Option<bool> {
    let (word, length) = viewed.word()?;
    let is_true = word == u64::from_le_bytes(*b"true\0\0\0\0");
    let expected =
        std::hint::select_unpredictable(is_true, (word, 4), (u64::from_le_bytes(*b"false\0\0\0"), 5));
    ((word, length) == expected).then_some(is_true)
}

fn parse_boolean(value: Value) -> Result<bool, Reason> {
    let is_among =
        |text: &str, words: [&str; 6]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim_ascii()));
    match value {
        Value::Bool(value) => Ok(value),
        Value::String(text) if is_among(&text, ["true", "t", "yes", "y", "on", "1"]) => Ok(true),
        Value::String(text) if is_among(&text, ["false", "f", "no", "n", "off", "0"]) => Ok(false),
        Value::String(_) => Err("it is not one of true, t, yes, y, on, 1, false, f, no, n, off, 0".into()),
        Value::Number(_) => Err("it is a JSON number; write x::NUMBER::BOOLEAN".into()),
        other => Err(wrong_kind(&other)),
    }
}

pub(super) fn to_binary(cast: Cast, value: Expr) -> Option<Expr> {
    let parse = |value: Value| match value {
        Value::String(text) => Ok(BinaryFormat::Hex.parse(&text)?),
        other => Err(wrong_kind(&other)),
    };
    parsed(cast, cast.kernel([value]), |_| None, parse)
}

/// Reads `text` in the encoding that `model` names.
pub(crate) fn with_binary_format(cast: Cast, text: Expr, model: Expr) -> Expr {
    let mut formats = Cached::<BinaryFormat>::default();
    cast.kernel([text, model]).map(move |text: &str, model: &str| {
        formats.get(model)?.parse(text).map_err(|reason| failure(quoted(text), &SqlType::Binary, reason))
    })
}
