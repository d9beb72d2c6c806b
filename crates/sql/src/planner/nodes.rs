//! Makes and inspects DataFusion's plans and expressions.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, ExprSchema, Result};
use datafusion::logical_expr::{Expr, Filter, LogicalPlan, Projection};

pub(super) fn columns(schema: &DFSchema) -> Vec<Expr> {
    schema.columns().into_iter().map(Expr::Column).collect()
}

pub(super) fn first_column(schema: &DFSchema) -> Expr {
    Expr::Column(Column::from(schema.qualified_field(0)))
}

/// Nullable columns of these names and types.
pub(crate) fn schema_of(columns: impl Iterator<Item = (String, DataType)>) -> Result<DFSchema> {
    let fields: Vec<_> = columns.map(|(name, data_type)| Field::new(name, data_type, true)).collect();
    DFSchema::try_from(Schema::new(fields))
}

pub(super) fn project(items: Vec<Expr>, input: LogicalPlan) -> Result<LogicalPlan> {
    Projection::try_new(items, Arc::new(input)).map(LogicalPlan::Projection)
}

pub(super) fn filter(condition: Option<Expr>, input: LogicalPlan) -> Result<LogicalPlan> {
    match condition {
        Some(condition) => Filter::try_new(condition, Arc::new(input)).map(LogicalPlan::Filter),
        None => Ok(input),
    }
}

pub(super) fn negated_if(negated: bool, test: Expr) -> Expr {
    if negated { !test } else { test }
}

/// Whether any part of `expr` passes `test`.
pub(super) fn contains(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(false)
}

/// `expr` with each column replaced by what `replace` makes of it.
pub(super) fn map_columns(expr: Expr, mut replace: impl FnMut(Column) -> Result<Expr>) -> Result<Expr> {
    expr.transform_up(|expr| match expr {
        Expr::Column(column) => replace(column).map(Transformed::yes),
        other => Ok(Transformed::no(other)),
    })
    .data()
}

/// `expr` as a subquery refers to it.
pub(super) fn as_outer(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    map_columns(expr, |column| {
        Ok(Expr::OuterReferenceColumn(Arc::clone(schema.field_from_column(&column)?), column))
    })
}

/// The plan of `expr`, if that is a subquery or a test of one.
pub(super) fn subquery_plan(expr: &Expr) -> Option<&LogicalPlan> {
    match expr {
        Expr::ScalarSubquery(query) => Some(&query.subquery),
        Expr::Exists(test) => Some(&test.subquery.subquery),
        Expr::InSubquery(test) => Some(&test.subquery.subquery),
        Expr::SetComparison(test) => Some(&test.subquery.subquery),
        _ => None,
    }
}

pub(super) fn has_subquery(expr: &Expr) -> bool {
    contains(expr, |part| subquery_plan(part).is_some())
}
