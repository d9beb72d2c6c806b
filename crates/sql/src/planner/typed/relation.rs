//! Plans `VALUES`, set operations and the source of an `INSERT`, each with our casts, and `FLATTEN`.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::utils::{take_function_args, transpose};
use datafusion::common::{Column, DFSchema, DataFusionError, Result, ScalarValue, not_impl_err, plan_err};
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Union, Values, cast, lit};
use datafusion::sql::sqlparser::ast::{self, SetOperator, SetQuantifier, TableFactor};

use super::{Hooks, typed};
use crate::cast::{Typed, unify};
use crate::compare::is_opaque;
use crate::planner::detour::{Relation, Target};
use crate::planner::nodes::{has_subquery, schema_of};
use crate::types::{Settings, SqlType, holds_json};

impl RelationPlanner for Hooks {
    fn plan_relation(
        &self,
        factor: TableFactor,
        sql: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let Some(relation) = self.detours.relation(&factor) else {
            return Ok(RelationPlanning::Original(Box::new(factor)));
        };
        let settings = &self.context.settings;
        let plan = match relation.clone() {
            Relation::Values(rows) => values(rows, sql, settings)?,
            Relation::SetOperation { op, quantifier, inputs } => {
                let inputs = inputs.into_iter().map(|input| sql.plan(input)).collect::<Result<_>>()?;
                set_operation(op, quantifier, inputs, settings)?
            }
            Relation::Flatten { left, call } => {
                let left = left.map(|left| sql.plan(left)).transpose()?;
                call.plan(left, sql, settings)?
            }
            Relation::InsertValues { rows, targets } => insert_values(rows, &targets, sql, settings)?,
            Relation::InsertQuery { query, targets } => {
                let query = sql.plan(query)?;
                let values = columns(&query);
                check_width(values.len(), &targets)?;
                let assigned =
                    values.into_iter().zip(&targets).map(|(value, target)| assign(value, target, settings));
                project(query, assigned.collect::<Result<_>>()?, &numbered(targets.len()))?
            }
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None))))
    }
}

fn values(
    rows: Vec<Vec<ast::Expr>>,
    sql: &mut dyn RelationPlannerContext,
    settings: &Settings,
) -> Result<LogicalPlan> {
    let rows = rows.into_iter().map(|row| row.into_iter().map(|value| constant(value, sql)).collect());
    values_plan(unify_columns(rows.collect::<Result<_>>()?, "the rows of VALUES", settings)?)
}

/// Each value is cast straight to its column, so the rows need not agree with each other.
fn insert_values(
    rows: Vec<Vec<ast::Expr>>,
    targets: &[Target],
    sql: &mut dyn RelationPlannerContext,
    settings: &Settings,
) -> Result<LogicalPlan> {
    let mut assign_value = |value, target: &Target| {
        let value = match value {
            ast::Expr::Identifier(word)
                if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("default") =>
            {
                typed(target.default.clone().unwrap_or(lit(ScalarValue::Null)), &DFSchema::empty())?
            }
            value => constant(value, sql)?,
        };
        assign(value, target, settings)
    };
    let rows = rows.into_iter().map(|row| {
        check_width(row.len(), targets)?;
        row.into_iter().zip(targets).map(|(value, target)| assign_value(value, target)).collect()
    });
    values_plan(rows.collect::<Result<_>>()?)
}

fn constant(value: ast::Expr, sql: &mut dyn RelationPlannerContext) -> Result<Typed> {
    typed(sql.sql_to_expr(value, &DFSchema::empty())?, &DFSchema::empty())
}

/// Rows whose columns each have one type, as a plan.
fn values_plan(rows: Vec<Vec<Typed>>) -> Result<LogicalPlan> {
    let first = rows.first().map(Vec::as_slice).unwrap_or_default();
    let names = numbered(first.len());
    let schema =
        Arc::new(schema_of(names.iter().cloned().zip(first.iter().map(|value| value.data_type.clone())))?);
    // DataFusion computes `Values` while it plans, before any subquery has run.
    let (queried, constant): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.iter().any(|value| has_subquery(&value.expr)));
    let queried =
        queried.into_iter().map(|row| project(LogicalPlanBuilder::empty(true).build()?, row, &names));
    let mut parts = queried.collect::<Result<Vec<_>>>()?;
    if parts.is_empty() || !constant.is_empty() {
        let values =
            constant.into_iter().map(|row| row.into_iter().map(|value| value.expr).collect()).collect();
        parts.insert(0, LogicalPlan::Values(Values { schema, values }));
    }
    if parts.len() == 1 {
        return Ok(parts.remove(0));
    }
    Union::try_new_with_loose_types(parts.into_iter().map(Arc::new).collect()).map(LogicalPlan::Union)
}

fn check_width(width: usize, targets: &[Target]) -> Result<()> {
    if width == targets.len() {
        return Ok(());
    }
    let names: Vec<_> = targets.iter().map(|target| target.name.as_str()).collect();
    plan_err!("INSERT needs {} values in each row, for {}, and has {width}", names.len(), names.join(", "))
}

/// `value` in the type of the column that it is written to.
pub(in crate::planner) fn assign(value: Typed, target: &Target, settings: &Settings) -> Result<Typed> {
    let value = match SqlType::of(&target.data_type) {
        // A host's own struct or list is filled by Arrow's rules.
        _ if target.data_type.is_nested()
            && !is_opaque(&target.data_type)
            && !holds_json(&value.data_type) =>
        {
            value
        }
        Some(sql_type) => value.coerce(&sql_type, settings).map_err(|error| match error {
            DataFusionError::Plan(cause) => DataFusionError::Plan(format!("column {}: {cause}", target.name)),
            other => other,
        })?,
        None => value,
    };
    let expr = if value.data_type == target.data_type {
        value.expr
    } else {
        cast(value.expr, target.data_type.clone())
    };
    Ok(Typed::new(expr, target.data_type.clone()))
}

fn set_operation(
    op: SetOperator,
    quantifier: SetQuantifier,
    inputs: Vec<LogicalPlan>,
    settings: &Settings,
) -> Result<LogicalPlan> {
    use SetQuantifier::{All, AllByName, ByName, DistinctByName};
    let by_name = matches!(quantifier, ByName | AllByName | DistinctByName);
    let mut names: Vec<String> = Vec::new();
    for input in inputs.iter().take(if by_name { inputs.len() } else { 1 }) {
        for field in input.schema().fields() {
            match names.contains(field.name()) {
                false => names.push(field.name().clone()),
                true if by_name => {}
                true => names.push(format!("{}_{}", field.name(), names.len() + 1)),
            }
        }
    }
    let selected =
        inputs.iter().map(|input| if by_name { columns_named(input, &names) } else { Ok(columns(input)) });
    let selected =
        unify_columns(selected.collect::<Result<_>>()?, &format!("the queries of {op}"), settings)?;
    let inputs = inputs.into_iter().zip(selected).map(|(input, values)| project(input, values, &names));
    let inputs = inputs.collect::<Result<Vec<_>>>()?;

    let keeps_repeats = matches!(quantifier, All | AllByName);
    if op == SetOperator::Union {
        let union = Union::try_new_with_loose_types(inputs.into_iter().map(Arc::new).collect())?;
        let union = LogicalPlanBuilder::from(LogicalPlan::Union(union));
        return if keeps_repeats { union } else { union.distinct()? }.build();
    }
    if keeps_repeats {
        return not_impl_err!("{op} ALL is not supported");
    }
    let [left, right] = take_function_args("a set operation", inputs)?;
    match op {
        SetOperator::Intersect => LogicalPlanBuilder::intersect(left, right, false),
        _ => LogicalPlanBuilder::except(left, right, false),
    }
}

/// Casts each column of `rows` to one type.
fn unify_columns(rows: Vec<Vec<Typed>>, what: &str, settings: &Settings) -> Result<Vec<Vec<Typed>>> {
    let width = rows.first().map_or(0, Vec::len);
    if let Some(other) = rows.iter().find(|row| row.len() != width) {
        return plan_err!("{what} must have the same number of columns, not {width} and {}", other.len());
    }
    // Transposing would lose rows that have no columns.
    if width == 0 {
        return Ok(rows);
    }
    let columns = transpose(rows).into_iter().map(|column| {
        let is_uniform = column.windows(2).all(|pair| pair[0].data_type == pair[1].data_type);
        if is_uniform { Ok(column) } else { unify(column, settings) }
    });
    Ok(transpose(columns.collect::<Result<_>>()?))
}

pub(in crate::planner) fn columns(plan: &LogicalPlan) -> Vec<Typed> {
    let column = |(table, field): (_, &Arc<Field>)| {
        Typed::new(Expr::Column(Column::from((table, field))), field.data_type().clone())
    };
    plan.schema().iter().map(column).collect()
}

/// The columns of `plan` with these names, and NULL for each that it lacks.
fn columns_named(plan: &LogicalPlan, names: &[String]) -> Result<Vec<Typed>> {
    let schema = plan.schema();
    let column = |name: &String| {
        if !schema.has_column_with_unqualified_name(name) {
            return Ok(Typed::new(lit(ScalarValue::Null), DataType::Null));
        }
        typed(Expr::Column(Column::from(schema.qualified_field_with_unqualified_name(name)?)), schema)
    };
    names.iter().map(column).collect()
}

pub(in crate::planner) fn project(
    input: LogicalPlan,
    values: Vec<Typed>,
    names: &[String],
) -> Result<LogicalPlan> {
    let aliased = values.into_iter().zip(names).map(|(value, name)| value.expr.alias(name));
    LogicalPlanBuilder::from(input).project(aliased)?.build()
}

fn numbered(width: usize) -> Vec<String> {
    (1..=width).map(|position| format!("column{position}")).collect()
}
