//! Paths, operators, comparisons and casts of our types in the host's expressions.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err};
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Between, BinaryExpr, Case, Cast, Expr, ExprSchemable, Operator, TryCast};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::function::HostFunction;
use crate::cast::{Mode, cast};
use crate::compare::{compare, is_opaque};
use crate::planner::typed::{aggregate, binary, operator, predicate, typed};
use crate::types::{Settings, SqlType, holds_json};
use crate::variant;

/// The VARIANT at `path` inside `value`, as `value:path` is in SQL. A path reads like `readings[0].tag`.
pub fn variant_path(value: Expr, path: &str) -> Result<Expr> {
    let steps = path.parse().map_err(|cause| plan_datafusion_err!("{cause}; use GET for a computed step"))?;
    Ok(variant::path(value, steps))
}

#[derive(Debug)]
pub(super) struct Expressions;

impl ExprPlanner for Expressions {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_json = |side: &Expr| side.get_type(schema).is_ok_and(|data_type| holds_json(&data_type));
        let planned = match (&expr.op, operator(&expr.op), &expr.right) {
            (BinaryOperator::Custom(op), _, Expr::Literal(ScalarValue::Utf8(Some(path)), _))
                if op == ":" && is_json(&expr.left) =>
            {
                variant_path(expr.left, path)?
            }
            (_, Some(op), _) if is_ours(&expr.left, schema) || is_ours(&expr.right, schema) => {
                // A parameter has its type only once it is bound, and the analyzer runs after that.
                if has_parameter(&expr.left)? || has_parameter(&expr.right)? {
                    HostFunction::udf(op.to_string(), Some(op)).call(vec![expr.left, expr.right])
                } else {
                    binary(typed(expr.left, schema)?, op, typed(expr.right, schema)?, &Settings::default())?
                }
            }
            _ => return Ok(PlannerResult::Original(expr)),
        };
        Ok(PlannerResult::Planned(planned))
    }
}

fn is_ours(value: &Expr, schema: &DFSchema) -> bool {
    value.get_type(schema).is_ok_and(|data_type| is_opaque(&data_type))
}

fn has_parameter(expr: &Expr) -> Result<bool> {
    expr.exists(|part| Ok(matches!(part, Expr::Placeholder(_))))
}

impl FunctionRewrite for Expressions {
    fn name(&self) -> &'static str {
        "datafusion_pipes"
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, config: &ConfigOptions) -> Result<Transformed<Expr>> {
        let settings = || Settings::of_host(config);
        let rewritten = match &expr {
            Expr::ScalarFunction(call) => match call.func.inner().downcast_ref::<HostFunction>() {
                // A view may be analyzed before its parameters are bound.
                Some(function) if !has_parameter(&expr)? => {
                    Some(function.expand(&call.args, schema, &settings())?)
                }
                _ => None,
            },
            Expr::Cast(Cast { expr, field }) if is_ours(expr, schema) => {
                our_cast(expr, field.data_type(), Mode::Explicit, schema, &settings())?
            }
            Expr::TryCast(TryCast { expr, field }) if is_ours(expr, schema) => {
                our_cast(expr, field.data_type(), Mode::Try, schema, &settings())?
            }
            Expr::AggregateFunction(_) | Expr::WindowFunction(_) => {
                aggregate::by_value(&expr, schema, &settings())?
            }
            _ if compares_ours(&expr, schema) && !has_parameter(&expr)? => {
                Some(our_comparison(expr.clone(), schema, &settings())?)
            }
            _ => None,
        };
        Ok(rewritten.map_or(Transformed::no(expr), Transformed::yes))
    }
}

/// Whether `expr` is a comparison of one of our types that DataFusion has planned without asking us.
fn compares_ours(expr: &Expr, schema: &DFSchema) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let operands: Vec<&Expr> = match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom,
            right,
        }) => vec![left, right],
        Expr::Between(Between { expr, low, high, .. }) => vec![expr, low, high],
        Expr::InList(InList { expr, list, .. }) => list.iter().chain([&**expr]).collect(),
        Expr::InSubquery(test) => vec![&test.expr],
        Expr::Case(Case { expr: Some(subject), .. }) => vec![subject],
        _ => return false,
    };
    operands.into_iter().any(|operand| is_ours(operand, schema))
}

fn our_comparison(expr: Expr, schema: &DFSchema, settings: &Settings) -> Result<Expr> {
    let of = |operand: Expr| typed(operand, schema);
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => compare(of(*left)?, op, of(*right)?, settings),
        Expr::Between(Between { expr, negated, low, high }) => {
            predicate::between(of(*expr)?, [of(*low)?, of(*high)?], negated, settings)
        }
        Expr::InList(InList { expr, list, negated }) => predicate::in_list(
            &of(*expr)?,
            list.into_iter().map(of).collect::<Result<_>>()?,
            negated,
            settings,
        ),
        Expr::Case(Case { expr: Some(subject), mut when_then_expr, else_expr }) => {
            for (when, _) in &mut when_then_expr {
                **when = compare(of(*subject.clone())?, Operator::Eq, of(std::mem::take(when))?, settings)?;
            }
            Ok(Expr::Case(Case { expr: None, when_then_expr, else_expr }))
        }
        in_subquery => predicate::in_subquery(in_subquery, schema, settings),
    }
}

/// Our cast from a VARIANT or a `TIMESTAMP_TZ` to a scalar, and then Arrow's to the very type asked for.
fn our_cast(
    value: &Expr,
    target: &DataType,
    mode: Mode,
    schema: &DFSchema,
    settings: &Settings,
) -> Result<Option<Expr>> {
    let Some(sql_type) = SqlType::of(target).filter(|_| !target.is_nested()) else { return Ok(None) };
    let value = Box::new(cast(typed(value.clone(), schema)?, &sql_type, mode, settings)?);
    Ok(Some(match mode {
        Mode::Try => Expr::TryCast(TryCast::new(value, target.clone())),
        _ => Expr::Cast(Cast::new(value, target.clone())),
    }))
}
