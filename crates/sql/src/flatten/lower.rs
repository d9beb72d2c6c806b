//! Turns each [`FlattenNode`] into stock nodes: a function that lists the rows, and `Unnest`.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use datafusion::arrow::array::{ArrayRef, Int64Array, ListArray, StringViewArray, StructArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType, Result, UnnestOptions, exec_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, Join, LogicalPlan, LogicalPlanBuilder, ident, lit};
use datafusion::optimizer::AnalyzerRule;
use datafusion_pipes_json::{FlattenOptions, Wanted, flatten};

use super::{COLUMNS, FlattenNode, JOIN_REFUSAL, describe};
use crate::kernel::Kernel;
use crate::types::{SqlType, field};
use crate::variant::{json_text, wrap};

/// Lets `state` run plans that hold a [`FlattenNode`]. Those for which `streams` holds are left to the operators.
pub(crate) fn add_analyzer_rule(state: &mut SessionState, streams: fn(&LogicalPlan) -> bool) {
    let rule = LowerFlatten { streams };
    if !state.analyzer().rules.iter().any(|known| known.name() == rule.name()) {
        state.add_analyzer_rule(Arc::new(rule));
    }
}

#[derive(Debug)]
struct LowerFlatten {
    streams: fn(&LogicalPlan) -> bool,
}

impl AnalyzerRule for LowerFlatten {
    fn name(&self) -> &'static str {
        "lower_flatten"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        if names_used_around_flatten(&plan)?.is_none() {
            return Ok(plan);
        }
        let plan = plan.transform_down_with_subqueries(lateral)?.data;
        let used = names_used_around_flatten(&plan)?.unwrap_or_default();
        plan.transform_down_with_subqueries(|node| {
            Ok(match FlattenNode::of(&node).filter(|_| !(self.streams)(&node)) {
                Some(flatten) => Transformed::yes(lower(flatten.clone(), &used)?),
                None => Transformed::no(node),
            })
        })
        .data()
    }
}

/// The names of all the columns that `plan` reads or returns, if it has a `FLATTEN`.
fn names_used_around_flatten(plan: &LogicalPlan) -> Result<Option<HashSet<String>>> {
    let mut found = false;
    let mut names: HashSet<_> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
    plan.apply_with_subqueries(|node| {
        found |= FlattenNode::of(node).is_some();
        node.apply_expressions(|expr| {
            expr.apply(|expr| {
                if let Expr::Column(column) | Expr::OuterReferenceColumn(_, column) = expr {
                    names.insert(column.name.clone());
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(found.then_some(names))
}

/// In the host's SQL, `FLATTEN` is planned over one empty row, and joined as a subquery that may be correlated.
fn lateral(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let LogicalPlan::Join(Join { left, right, on, filter, join_type, .. }) = &node else {
        return Ok(Transformed::no(node));
    };
    let (is_correlated, joined) = match right.as_ref() {
        LogicalPlan::Subquery(subquery) => (true, subquery.subquery.as_ref()),
        other => (false, other),
    };
    let alone =
        FlattenNode::of(joined).filter(|flatten| matches!(flatten.input, LogicalPlan::EmptyRelation(_)));
    let is_plain = on.is_empty() && filter.as_ref().is_none_or(|filter| *filter == lit(true));
    let FlattenNode { expr, options, columns, .. } = match (alone, join_type) {
        (Some(flatten), JoinType::Inner) if on.is_empty() => flatten,
        (Some(flatten), JoinType::Left) if is_plain => flatten,
        (Some(_), _) if is_correlated => return plan_err!("{JOIN_REFUSAL}"),
        _ => return Ok(Transformed::no(node)),
    };
    let expr = expr.clone().transform_up(|expr| match expr {
        Expr::OuterReferenceColumn(_, column) if left.schema().has_column(&column) => {
            Ok(Transformed::yes(Expr::Column(column)))
        }
        other => Ok(Transformed::no(other)),
    });
    let flatten =
        FlattenNode::try_new(left.as_ref().clone(), expr?.data, options.clone(), Arc::clone(columns))?;
    Ok(Transformed::yes(match filter.clone().filter(|_| !is_plain) {
        _ if *join_type == JoinType::Left => flatten.left_joined()?,
        Some(condition) => LogicalPlanBuilder::from(flatten.into_plan()).filter(condition)?.build()?,
        None => flatten.into_plan(),
    }))
}

fn lower(node: FlattenNode, used: &HashSet<String>) -> Result<LogicalPlan> {
    const ROWS: &str = "#flatten";
    let is_used = |position: usize| used.contains(node.columns.field(position).name());
    let wanted = Wanted { key: is_used(1), path: is_used(2), this: is_used(5) };
    let kept: Vec<_> = node.input.schema().columns().into_iter().map(Expr::Column).collect();
    let added = COLUMNS.iter().zip(node.columns.iter()).map(|((name, _), (table, field))| {
        ident(format!("{ROWS}.{name}")).alias_qualified(table.cloned(), field.name())
    });
    let rows = list_rows(node.expr, node.options, wanted).alias(ROWS);
    let skip_empty = UnnestOptions::new().with_preserve_nulls(false);
    LogicalPlanBuilder::from(node.input)
        .project(kept.iter().cloned().chain([rows]))?
        .unnest_column_with_options(Column::from_name(ROWS), skip_empty)?
        .unnest_column(Column::from_name(ROWS))?
        .project(kept.into_iter().chain(added))?
        .build()
}

/// For each value, the list of its rows, each a struct of the six columns.
fn list_rows(value: Expr, options: FlattenOptions, wanted: Wanted) -> Expr {
    let fields: Fields = COLUMNS.iter().map(|(name, sql_type)| field(*name, sql_type.arrow_type())).collect();
    let row = Arc::new(Field::new_list_field(DataType::Struct(fields.clone()), true));
    let next_seq = AtomicI64::new(1);
    let kernel = Kernel::new("flatten", DataType::List(Arc::clone(&row)), [value]).with(describe(&options));
    // Volatile because of SEQ, which tells apart even the rows that flatten one constant.
    kernel.volatile().batch(move |batch| {
        let rows = flatten(&json_text(&batch.broadcast(0)?)?, &options, wanted);
        i32::try_from(rows.parents.len())
            .map_err(|_| exec_datafusion_err!("FLATTEN gives too many rows at once"))?;
        let mut lengths = vec![0; batch.rows];
        for &parent in &rows.parents {
            lengths[parent as usize] += 1;
        }
        let first_seq = next_seq.fetch_add(batch.rows as i64, Ordering::Relaxed);
        let seq = rows.parents.iter().map(|&parent| first_seq + i64::from(parent));
        let or_nulls =
            |column: Option<_>| column.unwrap_or_else(|| StringViewArray::new_null(rows.parents.len()));
        let columns: Vec<ArrayRef> = vec![
            Arc::new(seq.collect::<Int64Array>()),
            Arc::new(or_nulls(rows.key)),
            Arc::new(or_nulls(rows.path)),
            Arc::new(rows.index),
            wrap(rows.value, &SqlType::Variant),
            wrap(or_nulls(rows.this), &SqlType::Variant),
        ];
        let rows = Arc::new(StructArray::try_new(fields.clone(), columns, None)?);
        Ok(Arc::new(ListArray::try_new(Arc::clone(&row), OffsetBuffer::from_lengths(lengths), rows, None)?))
    })
}
