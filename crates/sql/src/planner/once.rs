//! Runs an expression as a function of its inputs, so that a volatile input is evaluated once.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DataFusionError, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Volatility};

use super::nodes::{schema_of, subquery_plan};
use super::typed::typed;
use crate::builtin::Typed;
use crate::kernel::{Kernel, RowErrors};
use crate::variant;

/// What `plan` makes of `value`, as a function that takes `value` once. `None` if `plan` does not repeat it.
pub(crate) fn share(
    name: &str,
    value: &Typed,
    plan: impl FnOnce(Typed) -> Result<Expr>,
    schema: &DFSchema,
    state: &SessionState,
) -> Result<Option<Expr>> {
    let input = |position: usize| Column::from_name(format!("#input{position}"));
    let shared = input(0);
    let body = plan(Typed::new(Expr::Column(shared.clone()), value.data_type.clone()))?;
    if body.column_refs_counts().get(&shared).is_none_or(|&uses| uses < 2) {
        return Ok(None);
    }
    // The rest of the body stays inside, so that a branch that is not taken is still not evaluated.
    let mut values = vec![value.clone()];
    let body = body.transform_down(|expr| {
        if !comes_from_plan(&expr) || expr.column_refs().contains(&shared) {
            return Ok(Transformed::no(expr));
        }
        values.push(typed(expr, schema)?);
        Ok(Transformed::new(Expr::Column(input(values.len() - 1)), true, TreeNodeRecursion::Jump))
    })?;
    let types = values.iter().map(|value| value.data_type.clone());
    let inputs = schema_of((0..values.len()).map(|position| input(position).name).zip(types))?;
    call(name, Typed::of(body.data, &inputs)?, &inputs, &values, state)
}

/// Whether the plan around an expression has to supply this part of it.
fn comes_from_plan(expr: &Expr) -> bool {
    match expr {
        Expr::Column(_)
        | Expr::OuterReferenceColumn(..)
        | Expr::Placeholder(_)
        | Expr::AggregateFunction(_)
        | Expr::WindowFunction(_)
        | Expr::Unnest(_) => true,
        Expr::ScalarFunction(call) => {
            call.func.signature().volatility == Volatility::Stable
                || matches!(variant::as_path(expr), Some((Expr::Column(_), _)))
        }
        other => subquery_plan(other).is_some(),
    }
}

/// A function that evaluates `body` over `values`, which are the columns of `schema`.
///
/// `None` if inlining repeats no volatile value, or if the body cannot run outside a plan.
pub(super) fn call(
    name: &str,
    body: Typed,
    schema: &DFSchema,
    values: &[Typed],
    state: &SessionState,
) -> Result<Option<Expr>> {
    let mut uses = vec![0; values.len()];
    let mut needs_plan = false;
    body.expr.apply(|expr| {
        match expr {
            Expr::Column(column) => uses[schema.index_of_column(column)?] += 1,
            // The clock is read by the optimizer, or by a pipe, which would not find it in here.
            Expr::ScalarFunction(call) => {
                needs_plan |= call.func.signature().volatility == Volatility::Stable;
            }
            other => needs_plan |= subquery_plan(other).is_some(),
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    if needs_plan || !values.iter().zip(uses).any(|(value, uses)| uses > 1 && value.expr.is_volatile()) {
        return Ok(None);
    }
    let text = body.expr.to_string();
    let program = state.create_physical_expr(body.expr, schema)?;
    let schema = Arc::clone(schema.inner());
    let types: Vec<_> = schema.fields().iter().map(|field| field.data_type().to_string()).collect();
    let kernel = Kernel::new(name, body.data_type, values.iter().map(|value| value.expr.clone()));
    Ok(Some(kernel.with(types.join(", ")).with(text).volatile().batch(move |batch| {
        let columns = (0..batch.args.len()).map(|index| batch.broadcast(index)).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.rows));
        let result =
            program.evaluate(&RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?);
        // The rows that an inner kernel marks are not necessarily this function's rows.
        result.and_then(|result| result.into_array(batch.rows)).map_err(|error| {
            match RowErrors::find(&error) {
                Some(rows) => DataFusionError::Execution(rows.to_string()),
                None => error,
            }
        })
    })))
}
