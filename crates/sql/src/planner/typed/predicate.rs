//! Conditions, and the expressions that compare one value with several.
//!
//! Each comparison may want the value in another type. Where they all agree, DataFusion's own
//! node is kept, for its hash sets and lookup tables.

use std::sync::Arc;

use datafusion::common::{DFSchema, Result, ScalarValue, internal_err, plan_err};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, Operator, binary_expr, lit};

use super::{builtin, typed};
use crate::cast::{Typed, unify};
use crate::compare::{comparable, compare};
use crate::dialect::limits::MAX_EXPANDED_DEPTH;
use crate::functions;
use crate::planner::detour::Like;
use crate::planner::nodes::{first_column, negated_if};
use crate::types::{Settings, SqlType};

pub(super) fn condition(value: Typed, settings: &Settings) -> Result<Expr> {
    Ok(value.coerce(&SqlType::Boolean, settings)?.expr)
}

/// The condition of a WHERE, a HAVING or an ON.
///
/// The optimizer takes a conjunction apart and rebuilds it as a chain, so a long one is hidden from it.
pub(super) fn filter(value: Typed, settings: &Settings) -> Result<Expr> {
    fn conjuncts(expr: &Expr, negated: bool) -> usize {
        match expr {
            Expr::Not(inner) => conjuncts(inner, !negated),
            Expr::BinaryExpr(pair) if pair.op == if negated { Operator::Or } else { Operator::And } => {
                conjuncts(&pair.left, negated) + conjuncts(&pair.right, negated)
            }
            _ => 1,
        }
    }

    let condition = condition(value, settings)?;
    Ok(if conjuncts(&condition, false) > MAX_EXPANDED_DEPTH { condition.is_true() } else { condition })
}

pub(crate) fn between(
    value: Typed,
    [low, high]: [Typed; 2],
    negated: bool,
    settings: &Settings,
) -> Result<Expr> {
    let above = compare(value.clone(), Operator::GtEq, low, settings)?;
    Ok(negated_if(negated, above.and(compare(value, Operator::LtEq, high, settings)?)))
}

pub(crate) fn in_list(value: &Typed, list: Vec<Typed>, negated: bool, settings: &Settings) -> Result<Expr> {
    let mut groups: Vec<(Expr, Vec<Expr>)> = Vec::new();
    for item in list {
        let (value, item) = comparable(value.clone(), item, settings)?;
        match groups.iter_mut().find(|(other, _)| *other == value) {
            Some((_, items)) => items.push(item),
            None => groups.push((value, vec![item])),
        }
    }
    let tests = groups.into_iter().map(|(value, items)| value.in_list(items, negated)).collect();
    connect(tests, if negated { Operator::And } else { Operator::Or })
}

pub(crate) fn in_subquery(test: Expr, schema: &DFSchema, settings: &Settings) -> Result<Expr> {
    let Expr::InSubquery(mut test) = test else { return internal_err!("expected IN with a subquery") };
    let rows = Arc::clone(&test.subquery.subquery);
    let column = first_column(rows.schema());
    let (value, item) =
        comparable(typed(*test.expr, schema)?, typed(column.clone(), rows.schema())?, settings)?;
    test.expr = Box::new(value);
    if item != column {
        test.subquery.subquery =
            Arc::new(LogicalPlanBuilder::from(rows).project([item.alias("#item")])?.build()?);
    }
    Ok(Expr::InSubquery(test))
}

pub(super) fn case(mut operands: Vec<Typed>, has_subject: bool, settings: &Settings) -> Result<Expr> {
    let subject = has_subject.then(|| operands.remove(0));
    let otherwise = operands.pop();
    let mut operands = operands.into_iter();
    let (whens, results): (Vec<_>, Vec<_>) =
        std::iter::from_fn(|| operands.next().zip(operands.next())).unzip();
    let conditions: Vec<_> = if let Some(subject) = subject {
        let pairs = whens.into_iter().map(|when| comparable(subject.clone(), when, settings));
        let (mut subjects, whens): (Vec<_>, Vec<_>) = pairs.collect::<Result<_>>()?;
        if subjects.windows(2).all(|pair| pair[0] == pair[1]) {
            let results = unify(results.into_iter().chain(otherwise).collect(), settings)?;
            return Ok(functions::build_case(subjects.pop(), whens, results));
        }
        subjects.into_iter().zip(whens).map(|(subject, when)| subject.eq(when)).collect()
    } else {
        whens.into_iter().map(|when| condition(when, settings)).collect::<Result<_>>()?
    };
    functions::case(conditions.into_iter().zip(results).collect(), otherwise, settings)
}

pub(super) fn like(value: &Typed, patterns: Vec<Typed>, like: &Like, settings: &Settings) -> Result<Expr> {
    let escape =
        like.escape.clone().map(|escape| Typed::new(lit(ScalarValue::Utf8View(Some(escape))), SqlType::TEXT));
    let test = |pattern| {
        let args = [value.clone(), pattern].into_iter().chain(escape.clone()).collect();
        Ok(negated_if(like.negated, builtin(like.function, args, settings)?))
    };
    connect(patterns.into_iter().map(test).collect::<Result<_>>()?, like.connective)
}

/// Joins `tests` with `AND` or `OR`, in a balanced tree.
fn connect(mut tests: Vec<Expr>, op: Operator) -> Result<Expr> {
    match tests.len() {
        0 => plan_err!("the list is empty; give at least one value"),
        1 => Ok(tests.swap_remove(0)),
        length => {
            let right = tests.split_off(length / 2);
            Ok(binary_expr(connect(tests, op)?, op, connect(right, op)?))
        }
    }
}
