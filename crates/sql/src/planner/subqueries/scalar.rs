//! Says with scalar subqueries what DataFusion would refuse, or would answer wrongly with a join.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, exec_err, internal_datafusion_err};
use datafusion::functions_aggregate::expr_fn::{count, max, min};
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator, Subquery, binary_expr, lit};

use super::correlation::is_correlated;
use super::one_row::OneRow;
use super::{aggregated, as_answer, has_unknown, item, or_unknown, rows};
use crate::builtin::Typed;
use crate::compare::comparable;
use crate::kernel::Kernel;
use crate::planner::nodes::{contains, negated_if};
use crate::types::Settings;

pub(super) fn rewrite(expr: Expr, schema: &DFSchema, settings: &Settings) -> Result<Expr> {
    let rewritten = match &expr {
        Expr::ScalarSubquery(subquery)
            if is_correlated(&subquery.subquery) && as_answer(&subquery.subquery).is_none() =>
        {
            Some(one_row(subquery)?.map_or_else(|| single_value(subquery), |(_, value)| Ok(value))?)
        }
        Expr::Exists(Exists { subquery, negated }) => {
            one_row(subquery)?.map(|(exists, _)| negated_if(*negated, exists))
        }
        Expr::InSubquery(InSubquery { expr: value, subquery, negated }) => one_row(subquery)?
            .map(|(exists, other)| negated_if(*negated, exists.and(value.as_ref().clone().eq(other)))),
        Expr::SetComparison(test) => set_comparison(test, schema, settings)?,
        _ => None,
    };
    Ok(rewritten.unwrap_or(expr))
}

/// DataFusion takes a subquery on a column that is never NULL to be never NULL itself, though it may have no row.
pub(super) fn allow_null(node: LogicalPlan) -> Result<LogicalPlan> {
    let names = NamePreserver::new(&node);
    let widen = |expr: Expr| {
        let Expr::ScalarSubquery(Subquery { subquery: plan, .. }) = &expr else {
            return Ok(Transformed::no(expr));
        };
        let column = Arc::clone(&plan.schema().fields()[0]);
        if column.is_nullable() || always_has_row(plan) || is_correlated(plan) {
            return Ok(Transformed::no(expr));
        }
        let kernel = Kernel::new("#nullable", column.data_type().clone(), [expr]);
        Ok(Transformed::yes(kernel.batch(|batch| batch.broadcast(0))))
    };
    if !node.expressions().iter().any(|expr| contains(expr, |part| matches!(part, Expr::ScalarSubquery(_)))) {
        return Ok(node);
    }
    let widened = node.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(expr.transform_up(widen)?.update_data(|expr| name.restore(expr)))
    })?;
    if widened.transformed { widened.data.recompute_schema() } else { Ok(widened.data) }
}

fn always_has_row(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => always_has_row(&projection.input),
        LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.is_empty(),
        LogicalPlan::EmptyRelation(empty) => empty.produce_one_row,
        _ => false,
    }
}

/// Whether a correlated subquery has its row, and the value in it, if it can have no more than one.
fn one_row(subquery: &Subquery) -> Result<Option<(Expr, Expr)>> {
    if !is_correlated(&subquery.subquery) {
        return Ok(None);
    }
    let row = OneRow::of(&subquery.subquery)?;
    row.map(|row| Ok((row.exists.clone().unwrap_or(lit(true)), row.value()?))).transpose()
}

/// A lookup as two aggregates: its value, and a count that must not exceed one.
fn single_value(subquery: &Subquery) -> Result<Expr> {
    let value = aggregated(rows(subquery)?, first_value(item(), Vec::new()))?;
    let matches = aggregated(rows(subquery)?, count(lit(1_i64)))?;
    let data_type = subquery.subquery.schema().field(0).data_type().clone();
    Ok(Kernel::new("#single", data_type, [value, matches]).batch(|batch| {
        if batch.args[1].as_primitive::<Int64Type>().iter().flatten().any(|matches| matches > 1) {
            return exec_err!(
                "a subquery that stands for one value gave several rows; narrow or aggregate it"
            );
        }
        batch.broadcast(0)
    }))
}

/// `value op ANY (rows)` holds if it does for the least or the greatest of them. `ALL` is the opposite of an `ANY`.
fn set_comparison(test: &SetComparison, schema: &DFSchema, settings: &Settings) -> Result<Option<Expr>> {
    let SetComparison { expr: value, subquery, op, quantifier } = test;
    let is_all = *quantifier == SetQuantifier::All;
    let op = if is_all { op.negate() } else { Some(*op) };
    let op = op.ok_or_else(|| internal_datafusion_err!("{} is no comparison", test.op))?;
    let value = Typed::of(value.as_ref().clone(), schema)?;
    let item_type = subquery.subquery.schema().field(0).data_type().clone();
    let any = if let Some((exists, other)) = one_row(subquery)? {
        let (value, other) = comparable(value, Typed::new(other, item_type), settings)?;
        exists.and(binary_expr(value, op, other))
    } else if op == Operator::Eq {
        let (value, key) = comparable(value, Typed::new(item(), item_type), settings)?;
        let keys = Arc::new(rows(subquery)?.project([key.alias("#item")])?.build()?);
        let keys = Subquery { subquery: keys, ..subquery.clone() };
        return Ok(Some(Expr::InSubquery(InSubquery::new(Box::new(value), keys, is_all))));
    } else if !is_correlated(&subquery.subquery) {
        let (value, key) = comparable(value, Typed::new(item(), item_type), settings)?;
        let holds_for = |extreme: fn(Expr) -> Expr| {
            let bound = aggregated(rows(subquery)?, extreme(key.clone()))?;
            Result::<_>::Ok(binary_expr(value.clone(), op, bound))
        };
        let found = match op {
            Operator::Lt | Operator::LtEq => holds_for(max)?,
            Operator::Gt | Operator::GtEq => holds_for(min)?,
            _ => holds_for(min)?.or(holds_for(max)?),
        };
        or_unknown(found, has_unknown(value, subquery)?)
    } else {
        return Ok(None);
    };
    Ok(Some(negated_if(is_all, any)))
}
