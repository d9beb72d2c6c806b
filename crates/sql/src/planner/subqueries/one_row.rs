//! Takes apart an aggregate without `GROUP BY`, which has a row even where nothing matches. A join would have none.
//!
//! Each aggregate becomes a subquery of its own, and the outer query computes the rest.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result};
use datafusion::functions_aggregate::average::avg_udaf;
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::{Distinct, EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder, when};

use super::correlation::{has_correlated_subquery, is_correlated, keeps_first_row, refuse};
use super::{aggregated, has_rows};

/// The only row of a query, as expressions of the outer query.
pub(super) struct OneRow {
    /// False where `HAVING` drops it, and never NULL.
    pub(super) exists: Option<Expr>,
    pub(super) values: Vec<Expr>,
}

impl OneRow {
    pub(super) fn of(plan: &LogicalPlan) -> Result<Option<Self>> {
        let input = match plan {
            LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => {
                let values = aggregate.aggr_expr.iter().map(|call| over_matches(call, &aggregate.input));
                return Ok(Some(Self { exists: None, values: values.collect::<Result<_>>()? }));
            }
            LogicalPlan::EmptyRelation(empty)
                if empty.produce_one_row && empty.schema.fields().is_empty() =>
            {
                return Ok(Some(Self { exists: None, values: Vec::new() }));
            }
            LogicalPlan::Projection(projection) => &projection.input,
            LogicalPlan::Filter(filter) => &filter.input,
            LogicalPlan::SubqueryAlias(alias) => &alias.input,
            LogicalPlan::Distinct(Distinct::All(input)) => input,
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => &sort.input,
            LogicalPlan::Limit(limit) if keeps_first_row(limit) => &limit.input,
            _ => return Ok(None),
        };
        let Some(mut row) = Self::of(input)? else { return Ok(None) };
        if let LogicalPlan::Projection(projection) = plan {
            let values = projection.expr.iter().map(|item| row.outside(item, input.schema()));
            row.values = values.collect::<Result<_>>()?;
        } else if let LogicalPlan::Filter(filter) = plan {
            let holds = row.outside(&filter.predicate, input.schema())?.is_true();
            row.exists = Some(row.exists.take().into_iter().fold(holds, |holds, earlier| earlier.and(holds)));
        }
        Ok(Some(row))
    }

    /// Its first value, or NULL if it does not exist.
    pub(super) fn value(mut self) -> Result<Expr> {
        let value = self.values.swap_remove(0);
        match self.exists {
            Some(exists) => when(exists, value).end(),
            None => Ok(value),
        }
    }

    /// `expr`, which reads this row under the names of `schema`, as the outer query computes it.
    fn outside(&self, expr: &Expr, schema: &DFSchema) -> Result<Expr> {
        if has_correlated_subquery(expr) {
            return refuse("and also pass an aggregate to another subquery");
        }
        let moved = expr.clone().unalias().transform_up(|expr| {
            Ok(Transformed::yes(match expr {
                Expr::Column(column) => self.values[schema.index_of_column(&column)?].clone(),
                Expr::OuterReferenceColumn(_, column) => Expr::Column(column),
                other => other,
            }))
        });
        moved.data()
    }
}

fn over_matches(call: &Expr, input: &Arc<LogicalPlan>) -> Result<Expr> {
    let matches = || LogicalPlanBuilder::from(Arc::clone(input));
    let call = call.clone().unalias();
    let value = aggregated(matches(), call.clone())?;
    // DataFusion knows the value of these over no rows. It takes that of any other aggregate for NULL.
    let known = [count_udaf(), min_udaf(), max_udaf(), sum_udaf(), avg_udaf()];
    let is_known = matches!(&call, Expr::AggregateFunction(call) if known.contains(&call.func));
    if is_known || !is_correlated(input) {
        return Ok(value);
    }
    let nothing = EmptyRelation { produce_one_row: false, schema: Arc::clone(input.schema()) };
    when(has_rows(matches())?, value).otherwise(aggregated(LogicalPlan::EmptyRelation(nothing).into(), call)?)
}
