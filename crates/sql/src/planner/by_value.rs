//! Makes sorts, groups, `DISTINCT` and `USING` joins go by the [`key`] of each value.
//!
//! No node's schema changes. A group shows the first of its equal values.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, JoinConstraint, Result, not_impl_err, plan_err};
use datafusion::functions_aggregate::first_last::first_value;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, ExprSchemable, LogicalPlan, SubqueryAlias};

use super::nodes::{columns, project};
use super::{aliases, subqueries, volatile};
use crate::builtin::Typed;
use crate::compare::{comparable, is_opaque, key};
use crate::dialect::limits::MAX_PLAN_DEPTH;
use crate::types::{Settings, type_name};

pub(super) fn rewrite(plan: LogicalPlan, settings: &Settings) -> Result<LogicalPlan> {
    check_depth(&plan, 0)?;
    let mut table_functions = 0;
    let rewrite = |node| {
        let node = subqueries::tell_apart(node, &mut table_functions)?;
        let node = subqueries::rewrite(aliases::compute_once(node)?, settings)?;
        rewrite_node(node, settings).map(Transformed::yes)
    };
    let plan = plan.transform_up_with_subqueries(rewrite)?.data;
    plan.transform_up_with_subqueries(volatile::anchor_condition).data()
}

/// Rewrites only the nodes of the host's plan that compare one of our types.
pub(crate) fn rewrite_opaque(plan: LogicalPlan, settings: &Settings) -> Result<LogicalPlan> {
    let rewrite = |node: LogicalPlan| {
        let Some(schema) = node.inputs().first().map(|input| input.schema()) else {
            return Ok(Transformed::no(node));
        };
        let holds_ours = |key: &Expr| key.get_type(schema).is_ok_and(|data_type| is_opaque(&data_type));
        let compares_ours = match &node {
            LogicalPlan::Sort(sort) => sort.expr.iter().any(|sort| holds_ours(&sort.expr)),
            LogicalPlan::Distinct(Distinct::On(distinct)) => distinct
                .on_expr
                .iter()
                .chain(distinct.sort_expr.iter().flatten().map(|it| &it.expr))
                .any(holds_ours),
            LogicalPlan::Distinct(Distinct::All(_)) => {
                schema.fields().iter().any(|it| is_opaque(it.data_type()))
            }
            LogicalPlan::Aggregate(aggregate) => aggregate.group_expr.iter().any(holds_ours),
            LogicalPlan::Join(join) => join.on.iter().any(|(left, _)| holds_ours(left)),
            _ => false,
        };
        if compares_ours {
            rewrite_node(node, settings).map(Transformed::yes)
        } else {
            Ok(Transformed::no(node))
        }
    };
    plan.transform_up_with_subqueries(rewrite).data()
}

/// Rewrites the subqueries of an expression that is part of no plan.
pub(super) fn rewrite_subqueries(expr: Expr, settings: &Settings) -> Result<Expr> {
    expr.transform_up(|mut expr| {
        let subquery = match &mut expr {
            Expr::ScalarSubquery(subquery) => subquery,
            Expr::InSubquery(test) => &mut test.subquery,
            Expr::Exists(test) => &mut test.subquery,
            _ => return Ok(Transformed::no(expr)),
        };
        subquery.subquery = Arc::new(rewrite(subquery.subquery.as_ref().clone(), settings)?);
        Ok(Transformed::yes(expr))
    })
    .data()
}

/// DataFusion polls a plan's operators by recursion, on whatever stack the caller has.
fn check_depth(plan: &LogicalPlan, depth: usize) -> Result<TreeNodeRecursion> {
    if depth > MAX_PLAN_DEPTH {
        return plan_err!(
            "the query is more than {MAX_PLAN_DEPTH} steps deep; store a part of it in a table"
        );
    }
    let operators = match plan {
        LogicalPlan::SubqueryAlias(_) => 0,
        LogicalPlan::Join(_)
        | LogicalPlan::Aggregate(_)
        | LogicalPlan::Distinct(_)
        | LogicalPlan::Window(_) => 2,
        LogicalPlan::Extension(_) => 3,
        // The optimizer's work doubles with each level of subqueries.
        LogicalPlan::Subquery(_) => 8,
        _ => 1,
    };
    plan.apply_subqueries(|subquery| check_depth(subquery, depth + operators))?;
    plan.apply_children(|input| check_depth(input, depth + operators))
}

fn rewrite_node(mut node: LogicalPlan, settings: &Settings) -> Result<LogicalPlan> {
    match &mut node {
        // DataFusion would prune columns that only the recursion reads. It leaves alone a query with a derived table.
        LogicalPlan::RecursiveQuery(query) => {
            let derived = SubqueryAlias::try_new(Arc::clone(&query.static_term), "#first")?;
            let items = columns(&derived.schema).into_iter().zip(query.static_term.schema().iter());
            let items = items
                .map(|(item, (table, field))| item.alias_qualified(table.cloned(), field.name()))
                .collect();
            query.static_term = Arc::new(project(items, LogicalPlan::SubqueryAlias(derived))?);
        }
        LogicalPlan::Sort(sort) => {
            use_keys(sort.expr.iter_mut().map(|sort| &mut sort.expr), sort.input.schema())?;
        }
        LogicalPlan::Distinct(Distinct::On(distinct)) => {
            let sorts = distinct.sort_expr.iter_mut().flatten().map(|sort| &mut sort.expr);
            use_keys(distinct.on_expr.iter_mut().chain(sorts), distinct.input.schema())?;
        }
        LogicalPlan::Distinct(Distinct::All(input)) => {
            if let Some(grouped) = group_by_keys(input, &columns(input.schema()), &[], input.schema())? {
                return Ok(grouped);
            }
        }
        LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, schema, .. }) => {
            if let Some(grouped) = group_by_keys(input, group_expr, aggr_expr, schema)? {
                return Ok(grouped);
            }
        }
        LogicalPlan::Join(join) => {
            for pair in &mut join.on {
                let left = Typed::of(pair.0.clone(), join.left.schema())?;
                let keys = comparable(left, Typed::of(pair.1.clone(), join.right.schema())?, settings)?;
                if keys != *pair {
                    // USING wants bare columns, and has already done its work of merging their names.
                    join.join_constraint = JoinConstraint::On;
                    *pair = keys;
                }
            }
        }
        _ => {}
    }
    Ok(node)
}

fn use_keys<'a>(exprs: impl Iterator<Item = &'a mut Expr>, schema: &DFSchema) -> Result<()> {
    for expr in exprs {
        *expr = key(Typed::of(std::mem::take(expr), schema)?).expr;
    }
    Ok(())
}

/// An aggregation with the columns of `schema`, or `None` if every group is its own key.
fn group_by_keys(
    input: &Arc<LogicalPlan>,
    groups: &[Expr],
    aggregates: &[Expr],
    schema: &DFSchema,
) -> Result<Option<LogicalPlan>> {
    let values = grouping_set_to_exprlist(groups)?.into_iter();
    let values = values.map(|group| Typed::of(group.clone().unalias(), input.schema()));
    let values = values.collect::<Result<Vec<_>>>()?;
    if matches!(groups, [Expr::GroupingSet(_)]) {
        let Some(opaque) = values.iter().find(|value| is_opaque(&value.data_type)) else { return Ok(None) };
        let name = type_name(&opaque.data_type);
        return not_impl_err!("ROLLUP, CUBE and GROUPING SETS cannot group a {name}; cast it");
    }
    let keys: Vec<_> = values.iter().cloned().map(key).collect();
    if values.iter().zip(&keys).all(|(value, key)| value.expr == key.expr) {
        return Ok(None);
    }

    let mut all_aggregates = aggregates.to_vec();
    let mut shown = Vec::new();
    for (index, (value, key)) in values.into_iter().zip(&keys).enumerate() {
        if value.data_type == key.data_type {
            shown.push(index);
        } else {
            shown.push(keys.len() + all_aggregates.len());
            all_aggregates.push(first_value(value.expr, Vec::new()).alias(format!("#value{index}")));
        }
    }
    shown.extend(keys.len()..keys.len() + aggregates.len());
    let keys = keys.into_iter().enumerate().map(|(index, key)| key.expr.alias(format!("#key{index}")));
    let grouped = Aggregate::try_new(Arc::clone(input), keys.collect(), all_aggregates)?;
    let columns = grouped.schema.columns();
    let restored = shown.into_iter().zip(schema.iter()).map(|(index, (table, field))| {
        Expr::Column(columns[index].clone()).alias_qualified(table.cloned(), field.name())
    });
    project(restored.collect(), LogicalPlan::Aggregate(grouped)).map(Some)
}
