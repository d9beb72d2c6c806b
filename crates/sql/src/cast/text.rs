//! Casts to VARCHAR. Text that is too long is an error, never cut.

use std::fmt::Write;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, StringViewArray};
use datafusion::arrow::compute::nullif;
use datafusion::common::Result;
use datafusion::logical_expr::{self, Expr};
use datafusion_pipes_json::unquote;

use super::{Cast, failure, json};
use crate::format::binary::BinaryFormat;
use crate::format::datetime::{Precision, write_default};
use crate::format::numeral::write_float;
use crate::kernel::{Batch, Input, RowErrors, quoted};
use crate::time::Clock;
use crate::types::{Decimal, SqlType, Zoned};
use crate::variant;

pub(super) fn to_text(cast: Cast, value: Expr, limit: Option<u32>) -> Expr {
    let text = print(Cast { target: &SqlType::TEXT, ..cast }, value);
    match limit {
        Some(limit) => cast.kernel([text]).batch(move |batch| check_length(batch, limit)),
        None => text,
    }
}

fn print(cast: Cast, value: Expr) -> Expr {
    match cast.source {
        SqlType::Varchar(_) => value,
        SqlType::Boolean | SqlType::Integer => logical_expr::cast(value, SqlType::TEXT.arrow_type()),
        SqlType::Number { .. } => {
            cast.kernel([value]).write(|out: &mut String, number: Decimal| _ = write!(out, "{number}"))
        }
        SqlType::Float => cast.kernel([value]).write(write_float),
        SqlType::Binary => cast
            .kernel([value])
            .write(|out: &mut String, bytes: &[u8]| Ok(BinaryFormat::Hex.write(out, bytes)?)),
        SqlType::Variant | SqlType::Array | SqlType::Object => cast.kernel([value]).batch(print_variant),
        SqlType::List(_) => {
            let array = json::encode(Cast { target: &SqlType::Array, ..cast }, value);
            cast.kernel([array]).batch(print_variant)
        }
        temporal => {
            let mut clock = Clock::new(temporal, cast.settings.time_zone);
            cast.zoned_kernel([value]).write(move |out: &mut String, value: Zoned| {
                write_default(out, clock.read(value)?, clock.sql_type(), Precision::Usual);
                Ok(())
            })
        }
    }
}

fn print_variant(batch: &Batch) -> Result<ArrayRef> {
    let json = batch.column::<&str>(0)?;
    if prints_as_written(&json) {
        return Ok(Arc::new(unquote(&json)));
    }
    batch.collect_text(|out, row| variant::write_text(out, <&str>::get(&json, row)?))
}

/// Whether every value is a string, a word or a plain integer, so that no text needs to be copied.
fn prints_as_written(json: &StringViewArray) -> bool {
    let is_plain_integer = |text: &str| text.len() <= 38 && text.bytes().all(|byte| byte.is_ascii_digit());
    // A view holds its value's first bytes after the length, so a string is known without reading it.
    json.views().iter().enumerate().all(|(row, view)| {
        matches!((view >> 32) as u8, b'"' | b'n' | b't' | b'f')
            || json.is_null(row)
            || is_plain_integer(json.value(row))
    })
}

fn check_length(batch: &Batch, limit: u32) -> Result<ArrayRef> {
    let texts = batch.column::<&str>(0)?;
    let most = limit as usize;
    let too_long = BooleanArray::from_unary(&texts, |text| text.len() > most && text.chars().count() > most);
    let failures =
        too_long.iter().enumerate().filter(|(_, too_long)| *too_long == Some(true)).map(|(row, _)| {
            let text = texts.value(row);
            let reason =
                format!("it has {} characters; to cut it, write LEFT(x, {limit})", text.chars().count());
            (row, failure(quoted(text), &SqlType::Varchar(Some(limit)), reason))
        });
    RowErrors::check(nullif(&texts, &too_long)?, failures.collect())
}
