//! Puts each correlated subquery into the shape that DataFusion joins rightly.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, JoinType, Result, internal_err, plan_err};
use datafusion::logical_expr::expr_rewriter::strip_outer_reference;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, Join, LogicalPlan, Projection, ident, lit};

use super::correlation::{Correlation, check_reach, is_correlated, keeps_first_row, refuse};
use super::one_row::OneRow;
use super::{ANSWER, ITEM, as_answer};
use crate::planner::nodes::{columns, filter, first_column, project};

/// Reshapes the correlated subqueries of an expression over `schema`.
pub(super) fn expression(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    expr.transform_up(|mut expr| {
        let (subquery, reshape): (_, fn(&LogicalPlan) -> Result<LogicalPlan>) = match &mut expr {
            Expr::ScalarSubquery(subquery) => (subquery, answer),
            Expr::Exists(test) => (&mut test.subquery, any_rows),
            Expr::InSubquery(test) => (&mut test.subquery, values),
            Expr::SetComparison(test) => (&mut test.subquery, values),
            _ => return Ok(Transformed::no(expr)),
        };
        if is_correlated(&subquery.subquery) {
            check_reach(&subquery.subquery, schema)?;
            subquery.subquery = Arc::new(reshape(&subquery.subquery)?);
        }
        subquery.outer_ref_columns = subquery.subquery.all_out_ref_exprs();
        Ok(Transformed::yes(expr))
    })
    .data()
}

fn answer(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let Some(Aggregate { input, aggr_expr, .. }) = as_answer(plan) else {
        return internal_err!("a correlated subquery that gives a value should be an aggregate by now");
    };
    if aggr_expr.iter().any(Expr::contains_outer) {
        return refuse("inside an aggregate");
    }
    let (correlation, rest) = Correlation::take(input)?;
    correlation.require_equalities()?;
    let rows = filter(correlation.condition(), correlation.select(columns(input.schema()), rest)?)?;
    let row = Aggregate::try_new(Arc::new(rows), Vec::new(), aggr_expr.clone())?;
    project(vec![first_column(&row.schema).alias(ANSWER)], LogicalPlan::Aggregate(row))
}

/// The query of an `EXISTS`.
fn any_rows(plan: &LogicalPlan) -> Result<LogicalPlan> {
    let (correlation, rest) = Correlation::take(without_presentation(plan))?;
    filter(correlation.condition(), correlation.select(vec![lit(true).alias(ITEM)], rest)?)
}

/// `plan` less the steps at its top that cannot change whether it has a row.
pub(super) fn without_presentation(mut plan: &LogicalPlan) -> &LogicalPlan {
    loop {
        plan = match plan {
            LogicalPlan::Projection(projection) => &projection.input,
            LogicalPlan::Distinct(Distinct::All(input)) => input,
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => &sort.input,
            LogicalPlan::Limit(limit) if keeps_first_row(limit) => &limit.input,
            _ => return plan,
        };
    }
}

/// The query of an `IN`, an `ANY` or an `ALL`.
fn values(plan: &LogicalPlan) -> Result<LogicalPlan> {
    const VALUE: &str = "#value";
    let (correlation, rest) = Correlation::take(plan)?;
    let value = first_column(plan.schema()).alias(VALUE);
    let rows = filter(correlation.condition(), correlation.select(vec![value], rest)?)?;
    project(vec![ident(VALUE).alias(ITEM)], rows)
}

/// The correlated query of a `LATERAL`, if `plan` is one. The host's form of a `FLATTEN` is lowered elsewhere.
pub(super) fn lateral_query(plan: &LogicalPlan) -> Option<&LogicalPlan> {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => lateral_query(&alias.input),
        LogicalPlan::Subquery(lateral) => Some(lateral.subquery.as_ref())
            .filter(|query| is_correlated(query) && !matches!(query, LogicalPlan::Extension(_))),
        // A list of column names after the alias.
        LogicalPlan::Projection(Projection { expr: items, input, .. })
            if items.iter().cloned().map(Expr::unalias).eq(columns(input.schema())) =>
        {
            lateral_query(input)
        }
        _ => None,
    }
}

/// A join with a `LATERAL` query, as plain steps that have the same columns. It may leave subqueries in them.
pub(super) fn lateral(mut join: Join, query: &LogicalPlan) -> Result<LogicalPlan> {
    if !matches!(join.join_type, JoinType::Inner | JoinType::Left) || !join.on.is_empty() {
        return plan_err!("a LATERAL subquery can follow only a comma, or an inner or a left join with ON");
    }
    check_reach(query, join.left.schema())?;
    let named = |values: Vec<Expr>| -> Vec<Expr> {
        let names = values.into_iter().zip(join.right.schema().iter());
        names.map(|(value, (table, field))| value.alias_qualified(table.cloned(), field.name())).collect()
    };
    if let Some(OneRow { exists, values }) = OneRow::of(query)? {
        let on = join.filter.clone().filter(|on| *on != lit(true));
        if join.join_type == JoinType::Left && (exists.is_some() || on.is_some()) {
            return refuse("in a LEFT JOIN LATERAL that aggregates and has a condition");
        }
        let items = [columns(join.left.schema()), named(values)].concat();
        return filter(on, project(items, filter(exists, join.left.as_ref().clone())?)?);
    }
    let (correlation, rest) = Correlation::take(query)?;
    let (right, items) = (correlation.select(named(columns(query.schema())), rest)?, columns(&join.schema));
    join.right = Arc::new(right);
    let condition = correlation.condition().map(strip_outer_reference);
    join.filter = conjunction(join.filter.take().into_iter().chain(condition));
    project(items, LogicalPlan::Join(join).recompute_schema()?)
}
