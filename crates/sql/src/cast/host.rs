//! Brings a host's Arrow types to the one that holds their type in the dialect.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::{DataType, TimestampMicrosecondType, TimestampNanosecondType};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{self, Expr, lit};

use super::{Cast, Mode, Typed, failure, json, list};
use crate::kernel::{Batch, Conversion, Kernel, RowErrors, shortened};
use crate::render;
use crate::types::{Settings, SqlType, element_type};

/// `value`, which counts as `sql_type`, in exactly the Arrow type of `sql_type`.
pub(super) fn normalize(value: Typed, sql_type: &SqlType, settings: &Settings) -> Result<Expr> {
    let wanted = sql_type.arrow_type();
    if value.data_type == wanted {
        return Ok(value.expr);
    }
    if let Expr::Literal(ScalarValue::Utf8(text), _) = value.expr {
        return Ok(lit(ScalarValue::Utf8View(text)));
    }
    let cast = Cast { source: sql_type, target: sql_type, mode: Mode::Explicit, settings };
    Ok(match (sql_type, &value.data_type) {
        (SqlType::Variant | SqlType::Array | SqlType::Object, _) => json::encode(cast, value.expr),
        (SqlType::List(element), lists) if let Some(from) = element_type(lists) => {
            let lists = logical_expr::cast(value.expr, DataType::new_list(from.clone(), true));
            list::cast_elements(cast, Typed::new(lists, from.clone()), element)?
        }
        (SqlType::Boolean | SqlType::Integer | SqlType::Float | SqlType::Varchar(_) | SqlType::Binary, _)
        | (_, DataType::UInt64) => logical_expr::cast(value.expr, wanted),
        _ => {
            let sql_type = sql_type.clone();
            Kernel::new("convert", wanted, [value.expr])
                .converts(Conversion::Other)
                .batch(move |batch| convert(batch, &sql_type))
        }
    })
}

/// Arrow's own cast, with the values that overflow as failing rows.
fn convert(batch: &Batch, sql_type: &SqlType) -> Result<ArrayRef> {
    let original = &batch.args[0];
    let converted = match original.as_primitive_opt::<TimestampNanosecondType>() {
        // Arrow cuts towards 1970, which would move an earlier time forward.
        Some(nanos) => {
            let micros = nanos.unary::<_, TimestampMicrosecondType>(|nanos| nanos.div_euclid(1000));
            compute::cast(&micros.with_timezone_opt(nanos.timezone()), batch.returns)?
        }
        None => compute::cast(original, batch.returns)?,
    };
    let mut failures = Vec::new();
    if converted.null_count() > original.logical_null_count() {
        for (row, value) in render::to_text(original)?.iter().enumerate() {
            let lost = value.filter(|_| converted.is_null(row));
            failures
                .extend(lost.map(|value| (row, failure(shortened(value), sql_type, "it is out of range"))));
        }
    }
    RowErrors::check(converted, failures)
}

/// A value of a type that the dialect lacks, such as an interval, as text.
pub(super) fn to_text(value: Expr) -> Typed {
    let kernel = Kernel::new("to_text", SqlType::TEXT, [value]);
    Typed::new(kernel.batch(|batch| Ok(Arc::new(render::to_text(&batch.args[0])?))), SqlType::TEXT)
}
