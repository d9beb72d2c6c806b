//! An expression together with its type: what casts and built-ins take as arguments.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_err};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::physical_expr::create_physical_expr;

use super::{Mode, cast};
use crate::types::{Settings, SqlType, holds_json};

/// An expression and its type.
#[derive(Debug, Clone)]
pub struct Typed {
    /// The expression.
    pub expr: Expr,
    /// The type of its values.
    pub data_type: DataType,
}

impl Typed {
    /// An expression whose type is known.
    pub fn new(expr: Expr, data_type: impl Into<DataType>) -> Self {
        Self { expr, data_type: data_type.into() }
    }

    /// An expression over the columns of `schema`.
    pub fn of(expr: Expr, schema: &DFSchema) -> Result<Self> {
        Ok(Self { data_type: expr.get_type(schema)?, expr })
    }

    /// The type in the dialect. An untyped NULL has none.
    pub fn sql_type(&self) -> Option<SqlType> {
        SqlType::of(&self.data_type)
    }

    /// The digits before and after the point of an INT or a NUMBER. An integer literal has only its own.
    pub fn digits(&self) -> Option<(i32, i32)> {
        match self.expr {
            Expr::Literal(ScalarValue::Int64(Some(value)), _) => {
                Some((value.unsigned_abs().checked_ilog10().unwrap_or(0) as i32 + 1, 0))
            }
            _ => self.sql_type()?.digits(),
        }
    }

    /// The same value as `target`, converted as an argument is.
    pub fn coerce(self, target: &SqlType, settings: &Settings) -> Result<Self> {
        Ok(Self::new(cast(self, target, Mode::Implicit, settings)?, target))
    }

    /// The same value as `target`, converted as `::` does.
    pub(crate) fn cast(self, target: &SqlType, settings: &Settings) -> Result<Self> {
        Ok(Self::new(cast(self, target, Mode::Explicit, settings)?, target))
    }

    /// The value, if it is the same for every row and can be computed now without an error.
    pub fn constant(&self) -> Option<ScalarValue> {
        if let Expr::Literal(value, _) = &self.expr {
            return Some(value.clone());
        }
        if self.expr.any_column_refs() || self.expr.is_volatile() {
            return None;
        }
        let schema = DFSchema::empty();
        let expr = create_physical_expr(&self.expr, &schema, &ExecutionProps::new()).ok()?;
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let batch = RecordBatch::try_new_with_options(Arc::clone(schema.inner()), vec![], &one_row).ok()?;
        ScalarValue::try_from_array(&expr.evaluate(&batch).ok()?.into_array(1).ok()?, 0).ok()
    }

    /// The [`constant`](Self::constant), if it is text and not NULL.
    pub(crate) fn constant_text(&self) -> Option<String> {
        self.constant()?.try_as_str().flatten().map(str::to_owned)
    }
}

/// A VARIANT, an ARRAY or an OBJECT as it is, and a host's list or struct as a VARIANT.
pub(crate) fn as_json(value: Typed, what: &str, settings: &Settings) -> Result<Typed> {
    match value.sql_type() {
        _ if holds_json(&value.data_type) => Ok(value),
        None | Some(SqlType::List(_) | SqlType::Array | SqlType::Object) => {
            value.cast(&SqlType::Variant, settings)
        }
        Some(other) => {
            plan_err!(
                "{what} must be a VARIANT, an OBJECT or an ARRAY, not {other}; read text with PARSE_JSON"
            )
        }
    }
}
