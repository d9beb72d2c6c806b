//! Sends through a detour each expression whose meaning depends on the types of its operands.
//!
//! Plain binary operators need none, as `SqlToRel` offers those to our hook anyway.

use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::Operator;
use datafusion::sql::sqlparser::ast::{
    CastKind, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArguments, JsonPathElem, UnaryOperator,
};

use super::{Router, build};
use crate::cast::Mode;
use crate::dialect::limits::MAX_EXPRESSION_DEPTH;
use crate::dialect::{normalize, simple_name};
use crate::functions;
use crate::planner::detour::{Like, Operation};
use crate::types::SqlType;

impl Router<'_> {
    /// Routes one expression, whose operands are already routed.
    pub(super) fn route_expr(&mut self, mut expr: Expr) -> Result<Expr> {
        let function = if matches!(expr, Expr::ILike { .. }) { "ilike" } else { "like" };
        let (operation, operands) = match expr {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => return Ok(self.route_name(expr)),
            Expr::Function(call) => return self.route_call(call),
            Expr::Cast { kind, expr, data_type, array: false, format: None } => {
                let tries = matches!(kind, CastKind::TryCast | CastKind::SafeCast);
                let mode = if tries { Mode::Try } else { Mode::Explicit };
                (Operation::Cast(SqlType::from_ast(&data_type)?, mode), vec![*expr])
            }
            Expr::JsonAccess { path, .. } if path.path.len() > MAX_EXPRESSION_DEPTH => {
                return plan_err!("a path has at most {MAX_EXPRESSION_DEPTH} steps");
            }
            Expr::JsonAccess { value, path } => {
                let steps = path.path.into_iter().map(|step| match step {
                    JsonPathElem::Dot { key, .. } => build::text(key),
                    JsonPathElem::Bracket { key } | JsonPathElem::ColonBracket { key } => key,
                });
                (Operation::Path, [*value].into_iter().chain(steps).collect())
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, expr } => (Operation::Negate, vec![*expr]),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => (Operation::Not, vec![*expr]),
            Expr::IsDistinctFrom(left, right) => {
                (Operation::Compare(Operator::IsDistinctFrom), vec![*left, *right])
            }
            Expr::IsNotDistinctFrom(left, right) => {
                (Operation::Compare(Operator::IsNotDistinctFrom), vec![*left, *right])
            }
            Expr::Between { expr, negated, low, high } => {
                (Operation::Between { negated }, vec![*expr, *low, *high])
            }
            Expr::InList { expr, list, negated } => {
                (Operation::InList { negated }, [*expr].into_iter().chain(list).collect())
            }
            Expr::IsTrue(ref mut value)
            | Expr::IsNotTrue(ref mut value)
            | Expr::IsFalse(ref mut value)
            | Expr::IsNotFalse(ref mut value) => {
                let as_boolean = Operation::Cast(SqlType::Boolean, Mode::Implicit);
                **value = self.detours.expr(as_boolean, [build::take(value)]);
                return Ok(expr);
            }
            Expr::InSubquery { .. } => (Operation::InSubquery, vec![expr]),
            Expr::Like { negated, any, expr, pattern, escape_char }
            | Expr::ILike { negated, any, expr, pattern, escape_char } => {
                let (connective, patterns) = like_patterns(*pattern, any)?;
                let escape =
                    escape_char.map(|escape| escape.clone().into_string().unwrap_or(escape.to_string()));
                let like = Like { negated, function, escape, connective };
                (Operation::Like(like), [*expr].into_iter().chain(patterns).collect())
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let operation = Operation::Case { has_subject: operand.is_some() };
                let branches = conditions.into_iter().flat_map(|branch| [branch.condition, branch.result]);
                let otherwise = else_result.map_or_else(build::null, |otherwise| *otherwise);
                let subject = operand.map(|subject| *subject);
                (operation, subject.into_iter().chain(branches).chain([otherwise]).collect())
            }
            other => return Ok(other),
        };
        Ok(self.detours.expr(operation, operands))
    }

    /// Looks among our built-ins, then the user's functions, and leaves the rest to DataFusion.
    fn route_call(&mut self, call: Function) -> Result<Expr> {
        let state = &self.context.state;
        let name = simple_name(&call.name).unwrap_or_default();
        if call.over.is_some() {
            return Ok(self.detours.expr(Operation::Aggregate, [Expr::Function(call)]));
        }
        if let Some(builtin) = functions::find(&name) {
            if name.starts_with("object_construct")
                && let FunctionArguments::List(list) = &call.args
                && let [FunctionArg::Unnamed(argument)] = list.args.as_slice()
            {
                let of = |table| Operation::OfColumns(builtin, name.clone(), table);
                match argument {
                    FunctionArgExpr::Wildcard => return Ok(self.detours.expr(of(None), [build::null()])),
                    FunctionArgExpr::QualifiedWildcard(table) if table.0.len() == 1 => {
                        return Ok(self.detours.expr(of(simple_name(table)), [build::null()]));
                    }
                    _ => {}
                }
            }
            let (names, operands) = scalar_arguments(call)?;
            if names.iter().any(Option::is_some) {
                return plan_err!("{} takes its arguments by position, not by name", name.to_uppercase());
            }
            return Ok(self.detours.expr(Operation::Builtin(builtin, name), operands));
        }
        let overloads = self.context.functions.named(&call.name, state);
        Ok(if !overloads.is_empty() {
            let (names, operands) = scalar_arguments(call)?;
            self.detours.expr(Operation::UserFunction { overloads, names }, operands)
        } else if state.aggregate_functions().contains_key(&name) {
            self.detours.expr(Operation::Aggregate, [Expr::Function(call)])
        } else {
            Expr::Function(call)
        })
    }
}

/// The name, if any, and the value of each argument of a scalar function.
fn scalar_arguments(call: Function) -> Result<(Vec<Option<String>>, Vec<Expr>)> {
    let Function { name, args, filter, null_treatment, within_group, .. } = call;
    let FunctionArguments::List(list) = args else { return Ok(Default::default()) };
    let is_plain = list.duplicate_treatment.is_none() && list.clauses.is_empty() && within_group.is_empty();
    if !is_plain || filter.is_some() || null_treatment.is_some() {
        return plan_err!(
            "{name} is a scalar function, so it takes no DISTINCT, FILTER, ORDER BY or NULLS clause"
        );
    }
    let arguments = list.args.into_iter().map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => Ok((None, value)),
        FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. } => {
            Ok((Some(normalize(&name)), value))
        }
        other => plan_err!("{name} cannot take {other} as an argument; list the values"),
    });
    arguments.collect()
}

/// The patterns of `LIKE p`, `LIKE ANY (p, q)` or `LIKE ALL (p, q)`, and what joins their answers.
fn like_patterns(pattern: Expr, any: bool) -> Result<(Operator, Vec<Expr>)> {
    Ok(match pattern {
        Expr::Tuple(patterns) if any => (Operator::Or, patterns),
        Expr::Function(all) if simple_name(&all.name).as_deref() == Some("all") => {
            (Operator::And, scalar_arguments(all)?.1)
        }
        pattern => (Operator::Or, vec![pattern]),
    })
}
