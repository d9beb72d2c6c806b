//! Turns the text of a column's default into an expression.
//!
//! A default sees the built-in functions only. It then means the same to every process that opens the table,
//! and no `DROP FUNCTION` can break it.

use std::sync::{Arc, LazyLock};

use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::Expr;

use super::Planner;
use crate::builtin::Typed;
use crate::cast::{Mode, cast};
use crate::dialect;
use crate::statement::Column;
use crate::types::Settings;

static STOCK_STATE: LazyLock<SessionState> =
    LazyLock::new(|| SessionStateBuilder::new().with_default_features().build());

/// The default of `column`, cast to the column's type.
pub async fn plan_default(column: &Column, settings: &Settings) -> Result<Option<Expr>> {
    let Some(text) = &column.default else { return Ok(None) };
    let planned = plan(text, column, settings).await;
    planned.map(Some).map_err(|error| {
        error.context(format!(
            "the default of column {} must be a {} made of constants and built-in functions",
            column.name, column.sql_type
        ))
    })
}

async fn plan(text: &str, column: &Column, settings: &Settings) -> Result<Expr> {
    let planner = Planner::new(STOCK_STATE.clone(), settings.clone(), Arc::default());
    let no_columns = DFSchema::empty();
    let expr = planner.plan_expr(dialect::parse_expr(text)?, &no_columns).await?;
    let needs_rows = |expr: &Expr| {
        Ok(matches!(
            expr,
            Expr::AggregateFunction(_)
                | Expr::WindowFunction(_)
                | Expr::ScalarSubquery(_)
                | Expr::InSubquery(_)
                | Expr::Exists(_)
        ))
    };
    if expr.exists(needs_rows)? {
        return plan_err!("{text} holds a subquery or an aggregate");
    }
    cast(Typed::of(expr, &no_columns)?, &column.sql_type, Mode::Implicit, settings)
}
