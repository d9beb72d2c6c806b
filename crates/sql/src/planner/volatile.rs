//! Keeps a condition on a volatile column above the projection that computes the column.
//!
//! DataFusion's physical optimizer would move the condition below, with its own copy of the expression. It
//! leaves a condition in place only if the condition itself is volatile.

use std::collections::HashSet;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result};
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan};

use super::nodes::map_columns;
use crate::kernel::Kernel;

/// Makes a filter read each volatile column through a volatile function. Any other node is left alone.
pub(super) fn anchor_condition(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Filter(mut filter) = node else { return Ok(Transformed::no(node)) };
    let volatile = volatile_columns(&filter.input);
    filter.predicate = map_columns(std::mem::take(&mut filter.predicate), |column| {
        if !volatile.contains(&column) {
            return Ok(Expr::Column(column));
        }
        let value = Expr::Column(column);
        let kernel = Kernel::new("#anchor", value.get_type(filter.input.schema())?, [value]);
        Ok(kernel.volatile().batch(|batch| batch.broadcast(0)))
    })?;
    Ok(Transformed::yes(LogicalPlan::Filter(filter)))
}

/// The columns of `plan` that a projection in it computes from a volatile expression.
fn volatile_columns(plan: &LogicalPlan) -> HashSet<Column> {
    let mut found = HashSet::new();
    for input in plan.inputs() {
        let below = volatile_columns(input);
        let is_volatile: Vec<_> = match plan {
            LogicalPlan::Projection(projection) => (projection.expr.iter())
                .map(|expr| {
                    expr.is_volatile() || expr.column_refs().into_iter().any(|column| below.contains(column))
                })
                .collect(),
            LogicalPlan::SubqueryAlias(_) | LogicalPlan::Union(_) => {
                input.schema().columns().iter().map(|column| below.contains(column)).collect()
            }
            _ => {
                found.extend(below);
                continue;
            }
        };
        let columns = plan.schema().columns().into_iter().zip(is_volatile);
        found.extend(columns.filter_map(|(column, is_volatile)| is_volatile.then_some(column)));
    }
    found
}
