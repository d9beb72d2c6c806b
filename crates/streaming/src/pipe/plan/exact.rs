//! Rejects a value that its column would change. In a table that evolves, nobody may have chosen the column's type.

use std::sync::Arc;

use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::compute::nullif;
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, lit};
use datafusion_pipes_json::Value;
use datafusion_pipes_sql::format::auto::{parse_epoch, parse_timestamp};
use datafusion_pipes_sql::format::numeral::Numeral;
use datafusion_pipes_sql::kernel::{Kernel, RowErrors, quoted, shortened};
use datafusion_pipes_sql::time::DAY;
use datafusion_pipes_sql::types::{SqlType, holds_json};

use super::outline::OutlineBuilder;
use super::slots::Producer;
use crate::pipe::evolution::fits_float;
use datafusion_pipes_sql::statement::Column;

impl OutlineBuilder<'_> {
    /// `converted`, which in a table that evolves fails where it differs from the `member` that it was cast from.
    pub(super) fn exactly(&self, converted: Expr, member: Expr, column: &Column) -> Result<Expr> {
        let (slots, target) = (&self.outline.slots, &column.sql_type);
        let Some(&read) = slots.read_by(&converted).first().filter(|_| self.target.evolves) else {
            return Ok(converted);
        };
        let source = SqlType::of(&slots[read].data_type).unwrap_or(SqlType::Variant);
        let original = match source {
            _ if !may_change(&source, target) => return Ok(converted),
            _ if matches!(slots[read].producer, Producer::Respelled(..)) => slots.expr(read),
            // Bytes are read as text, but are hexadecimal in JSON.
            SqlType::Binary => self.call("to_varchar", vec![slots.expr(read), lit("UTF-8")])?,
            _ => member,
        };
        let (is_json, target) = (holds_json(&slots.type_of(&original)?), target.clone());
        let kernel = Kernel::new("exactly", slots.type_of(&converted)?, [converted, original]).with(&target);
        Ok(kernel.batch(move |batch| {
            let changed = BooleanArray::from_unary(&batch.column::<&str>(1)?, |text| {
                match if is_json { Value::of(text) } else { Value::String(text.into()) } {
                    // In CSV every number is text, and its zeros may be padding.
                    Value::String(code) if is_json && target.is_numeric() && has_leading_zero(&code) => true,
                    value => changes(value, &target),
                }
            });
            if changed.true_count() == 0 {
                return Ok(Arc::clone(&batch.args[0]));
            }
            let texts = batch.column::<&str>(1)?;
            let rows = changed.iter().enumerate().filter(|(_, changed)| *changed == Some(true));
            let failures = rows.map(|(row, _)| {
                let value = if is_json { shortened(texts.value(row)) } else { quoted(texts.value(row)) };
                let reason = format!(
                    "{value} would change as {target}, and a table that evolves keeps values exactly; \
                     declare the column with a wider type, or cast the value in a pipe"
                );
                (row, reason)
            });
            RowErrors::check(nullif(&batch.args[0], &changed)?, failures.collect())
        }))
    }
}

fn may_change(source: &SqlType, target: &SqlType) -> bool {
    let is_text = matches!(source, SqlType::Varchar(_));
    match target {
        _ if source == target => false,
        SqlType::Varchar(_) => *source == SqlType::Variant,
        SqlType::TimestampNtz => is_text || *source == SqlType::Variant,
        SqlType::Boolean => !is_text && *source != SqlType::Variant,
        _ if let Some(((_, from), (_, to))) = source.digits().zip(target.digits()) => from > to,
        _ => target.is_numeric() || matches!(target, SqlType::Date | SqlType::Array | SqlType::List(_)),
    }
}

fn has_leading_zero(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..])
}

fn has_time_of_day(text: &str) -> bool {
    let micros = parse_timestamp(text).map(|it| i128::from(it.wall)).or_else(|| parse_epoch(text));
    micros.is_some_and(|micros| micros % i128::from(DAY) != 0)
}

/// Whether it has an offset other than UTC's. A sign after the date is a quick way to rule most text out.
fn has_offset(text: &str) -> bool {
    text.bytes().skip(10).any(|byte| matches!(byte, b'+' | b'-'))
        && parse_timestamp(text).and_then(|it| it.offset).is_some_and(|offset| offset != 0)
}

fn changes(value: Value, target: &SqlType) -> bool {
    let has_digits_beyond = |text: &str, scale: i32| {
        Numeral::parse(text.trim_ascii()).is_some_and(|number| {
            let (digits, point) = number.significant();
            digits.skip((point + i64::from(scale)).max(0) as usize).any(|digit| digit != 0)
        })
    };
    let number = |text: &str| match target.digits() {
        _ if text.len() < 16 && text.bytes().all(|byte| byte.is_ascii_digit()) => false,
        Some((_, scale)) => has_digits_beyond(text, scale),
        None => !fits_float(text),
    };
    match (value, target) {
        (Value::Array(mut items), SqlType::List(element)) => {
            items.any(|item| changes(Value::of(item), element))
        }
        (Value::Null | Value::Array(_), _) => false,
        (_, SqlType::Array | SqlType::List(_)) => true,
        (Value::Bool(_), _) => target.is_numeric(),
        (Value::Number(digits), SqlType::Boolean) => !matches!(digits, "0" | "1"),
        (Value::Number(digits), SqlType::Varchar(_)) => {
            Numeral::parse(digits).is_some_and(|it| !it.is_exact()) && !fits_float(digits)
        }
        (Value::Number(digits), SqlType::Date) => has_time_of_day(digits),
        (Value::Number(digits), _) => target.is_numeric() && number(digits),
        (Value::String(text), SqlType::Date) => has_time_of_day(&text),
        (Value::String(text), SqlType::TimestampNtz) => has_offset(&text),
        (Value::String(text), _) => target.is_numeric() && number(&text),
        (Value::Object(_), _) => false,
    }
}
