//! Plans the detours, and the binary operators, now that their operands have types.

pub(crate) mod aggregate;
pub(crate) mod predicate;
mod relation;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::utils::take_function_args;
use datafusion::common::{
    Column, DFSchema, ExprSchema, Result, ScalarValue, internal_err, plan_datafusion_err, plan_err,
};
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, lit};
use datafusion::sql::sqlparser::ast::BinaryOperator;
use parking_lot::Mutex;

pub(super) use self::relation::{assign, columns, project};
use super::context::{Context, Frame};
use super::detour::{self, Detours, Operation, Slot};
use super::nodes::map_columns;
use super::{LOCATION, aliases, call, once};
use crate::builtin::{Call, Typed};
use crate::cast::{self, as_json};
use crate::compare::compare;
use crate::dialect::limits::{MAX_EXPANDED_DEPTH, MAX_EXPANDED_SIZE};
use crate::functions::{self, arithmetic, negate};
use crate::types::{Settings, SqlType};

/// Our `ExprPlanner` and `RelationPlanner`, for one rewritten tree.
#[derive(Debug)]
pub(super) struct Hooks {
    context: Arc<Context>,
    frame: Frame,
    detours: Detours,
    aliases: Mutex<HashMap<Slot, Expr>>,
    sources: Mutex<HashMap<Slot, DFSchema>>,
}

impl ExprPlanner for Hooks {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let planned = if let Some(operation) = self.detours.operation(&expr.op) {
            self.plan_name(operation, detour::operands(expr)?, schema)?
        } else if let Some(op) = operator(&expr.op) {
            binary(typed(expr.left, schema)?, op, typed(expr.right, schema)?, &self.context.settings)?
        } else {
            return Ok(PlannerResult::Original(expr));
        };
        check_size(&planned, 0, &mut 0)?;
        Ok(PlannerResult::Planned(planned))
    }
}

impl Hooks {
    pub(super) fn new(context: Arc<Context>, frame: Frame, detours: Detours) -> Self {
        Self { context, frame, detours, aliases: Mutex::default(), sources: Mutex::default() }
    }

    /// Plans the operations whose operand may have no type, and passes on the others.
    fn plan_name(&self, operation: &Operation, mut operands: Vec<Expr>, schema: &DFSchema) -> Result<Expr> {
        let mut last = || operands.pop().unwrap_or_default();
        let settings = &self.context.settings;
        Ok(match *operation {
            Operation::Parameter { index, in_subquery } => {
                let parameter = &self.frame.parameters[index];
                if in_subquery { parameter.outer_value.clone() } else { parameter.value.clone() }
            }
            Operation::DefineAlias(slot) => {
                let meaning = last();
                self.aliases.lock().insert(slot, meaning.clone());
                meaning
            }
            Operation::ColumnOrAlias(slot) => match last() {
                Expr::Column(column) if !schema.has_column_with_unqualified_name(&column.name) => {
                    match self.aliases.lock().get(&slot).cloned() {
                        Some(meaning) if meaning.is_volatile() => {
                            aliases::mention(&column.name, typed(meaning, schema)?)
                        }
                        meaning => meaning.unwrap_or(Expr::Column(column)),
                    }
                }
                real => real,
            },
            Operation::LateAlias(slot) => match (last(), self.aliases.lock().get(&slot).cloned()) {
                (Expr::Column(column), Some(meaning))
                    if column.relation.is_none() && meaning.is_volatile() =>
                {
                    aliases::mention(&column.name, typed(meaning, schema)?)
                }
                (other, _) => other,
            },
            Operation::NoteSource(slot) => {
                self.sources.lock().insert(slot, schema.clone());
                last()
            }
            Operation::Position { position, qualified, source } => {
                let name = match last() {
                    Expr::Column(name) => name,
                    // A subquery's own columns come before an outer one that is named `$n`.
                    Expr::OuterReferenceColumn(_, outer) if !qualified && !schema.fields().is_empty() => {
                        Column::from_name(outer.name)
                    }
                    outer => return Ok(outer),
                };
                let sources = self.sources.lock();
                column_at(name, position, source.and_then(|slot| sources.get(&slot)).unwrap_or(schema))?
            }
            Operation::OfColumns(builtin, ref name, ref table) => {
                (builtin.plan)(Call { name, args: names_and_values(table.as_deref(), schema)?, settings })?
            }
            Operation::Condition => predicate::filter(typed(last(), schema)?, settings)?,
            Operation::InSubquery => predicate::in_subquery(last(), schema, settings)?,
            Operation::Aggregate => aggregate::plan(last(), schema, settings)?,
            _ => {
                let operands = operands.into_iter().map(|operand| typed(operand, schema));
                self.plan_once(operation, operands.collect::<Result<_>>()?, schema)?
            }
        })
    }

    /// Plans `operation` so that it evaluates a volatile operand once, however often it reads the value.
    fn plan_once(&self, operation: &Operation, mut operands: Vec<Typed>, schema: &DFSchema) -> Result<Expr> {
        let name = match operation {
            Operation::Builtin(_, name) => name.as_str(),
            Operation::Between { .. } => "between",
            Operation::InList { .. } => "in",
            Operation::Like(like) => like.function,
            Operation::Case { has_subject: true } => "case",
            _ => return self.plan_value(operation, operands, schema),
        };
        // Only a first operand is sure to be needed, so a later one becomes the first of an inner call.
        if name == "coalesce" {
            for position in (1..operands.len().saturating_sub(1)).rev() {
                if operands[position].expr.is_volatile() {
                    let inner = self.plan_once(operation, operands.split_off(position), schema)?;
                    check_size(&inner, 0, &mut 0)?;
                    operands.push(typed(inner, schema)?);
                }
            }
        }
        if let Some(first) = operands.first().filter(|first| first.expr.is_volatile()) {
            let plan = |first| self.plan_value(operation, [&[first], &operands[1..]].concat(), schema);
            if let Some(call) = once::share(name, first, plan, schema, &self.context.state)? {
                return Ok(call);
            }
        }
        self.plan_value(operation, operands, schema)
    }

    fn plan_value(&self, operation: &Operation, mut operands: Vec<Typed>, schema: &DFSchema) -> Result<Expr> {
        let settings = &self.context.settings;
        match operation {
            Operation::Builtin(builtin, name) => {
                return (builtin.plan)(Call { name, args: operands, settings });
            }
            Operation::UserFunction { overloads, names } => {
                let site = call::CallSite { context: &self.context, frame: &self.frame, schema };
                return site.call(overloads, names, &operands);
            }
            Operation::Case { has_subject } => return predicate::case(operands, *has_subject, settings),
            _ if operands.is_empty() => return internal_err!("{operation:?} has no operand"),
            _ => {}
        }
        let value = operands.remove(0);
        match operation {
            Operation::Cast(target, mode) => cast::cast(value, target, *mode, settings),
            Operation::Path => {
                let end =
                    operands.into_iter().try_fold(value, |value, subscript| step(value, subscript, settings));
                Ok(end?.expr)
            }
            Operation::Negate => negate(value, settings),
            Operation::Not => Ok(!predicate::condition(value, settings)?),
            Operation::Compare(op) => {
                let [other] = take_function_args("comparison", operands)?;
                compare(value, *op, other, settings)
            }
            Operation::Between { negated } => {
                predicate::between(value, take_function_args("BETWEEN", operands)?, *negated, settings)
            }
            Operation::InList { negated } => predicate::in_list(&value, operands, *negated, settings),
            Operation::Like(like) => predicate::like(&value, operands, like, settings),
            _ => internal_err!("{operation:?} takes no typed operands"),
        }
    }
}

/// An operand with its type. Text constants take the Arrow type of our VARCHAR.
pub(crate) fn typed(expr: Expr, schema: &DFSchema) -> Result<Typed> {
    match expr.unalias() {
        Expr::Literal(ScalarValue::Utf8(text), _) => {
            Ok(Typed::new(lit(ScalarValue::Utf8View(text)), SqlType::TEXT))
        }
        expr => match expr.get_type(schema) {
            Ok(data_type) => Ok(Typed::new(expr, data_type)),
            Err(_) => Ok(Typed::new(expr.clone(), with_first_of_namesakes(expr, schema)?.get_type(schema)?)),
        },
    }
}

/// Takes the first of the columns that a name could mean.
///
/// Whether the name is ambiguous, or merged by USING, is known only when its whole clause is planned.
pub(crate) fn with_first_of_namesakes(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    map_columns(expr, |column| {
        if schema.field_from_column(&column).is_err()
            && column.relation.is_none()
            && let Some(first) = schema.columns_with_unqualified_name(&column.name).into_iter().next()
        {
            return Ok(Expr::Column(first));
        }
        Ok(Expr::Column(column))
    })
}

/// The operators to which we give a meaning of our own.
pub(crate) fn operator(op: &BinaryOperator) -> Option<Operator> {
    Some(match op {
        BinaryOperator::Plus => Operator::Plus,
        BinaryOperator::Minus => Operator::Minus,
        BinaryOperator::Multiply => Operator::Multiply,
        BinaryOperator::Divide => Operator::Divide,
        BinaryOperator::Modulo => Operator::Modulo,
        BinaryOperator::StringConcat => Operator::StringConcat,
        BinaryOperator::Eq => Operator::Eq,
        BinaryOperator::NotEq => Operator::NotEq,
        BinaryOperator::Lt => Operator::Lt,
        BinaryOperator::LtEq => Operator::LtEq,
        BinaryOperator::Gt => Operator::Gt,
        BinaryOperator::GtEq => Operator::GtEq,
        BinaryOperator::And => Operator::And,
        BinaryOperator::Or => Operator::Or,
        _ => return None,
    })
}

/// `left op right` for any result of [`operator`].
pub(crate) fn binary(left: Typed, op: Operator, right: Typed, settings: &Settings) -> Result<Expr> {
    match op {
        Operator::And | Operator::Or => {
            Ok(binary_expr(predicate::condition(left, settings)?, op, predicate::condition(right, settings)?))
        }
        Operator::StringConcat => builtin("concat", vec![left, right], settings),
        _ if op.is_numerical_operators() => arithmetic(left, op, right, settings),
        _ => compare(left, op, right, settings),
    }
}

/// A call of the built-in function `name`.
pub(crate) fn builtin(name: &str, args: Vec<Typed>, settings: &Settings) -> Result<Expr> {
    let builtin = functions::find(name).ok_or_else(|| plan_datafusion_err!("there is no function {name}"))?;
    (builtin.plan)(Call { name, args, settings })
}

/// One step of a path. `GET` adds constant steps up to one [`crate::variant::path()`].
fn step(value: Typed, subscript: Typed, settings: &Settings) -> Result<Typed> {
    let value = as_json(value, "the start of a path", settings)?;
    Ok(Typed::new(builtin("get", vec![value, subscript], settings)?, SqlType::Variant))
}

/// The name and then the value of each column of `table`, or of all tables.
fn names_and_values(table: Option<&str>, schema: &DFSchema) -> Result<Vec<Typed>> {
    let mut columns = schema.columns();
    columns.retain(|column| {
        column.name != LOCATION
            && table.is_none_or(|table| column.relation.as_ref().is_some_and(|own| own.table() == table))
    });
    if let (Some(table), []) = (table, columns.as_slice()) {
        return plan_err!("{table}.* names no table of this query");
    }
    let pairs = columns.into_iter().flat_map(|column| [lit(&column.name), Expr::Column(column)]);
    pairs.map(|value| typed(value, schema)).collect()
}

/// The column called `name`, which has the form `$n`, or else the n-th of that table or of all.
fn column_at(name: Column, position: usize, schema: &DFSchema) -> Result<Expr> {
    let is_in_table = |column: &Column| match (&name.relation, &column.relation) {
        (Some(wanted), Some(table)) => wanted.resolved_eq(table),
        (wanted, _) => wanted.is_none(),
    };
    let columns: Vec<_> = schema.columns().into_iter().filter(is_in_table).collect();
    if columns.iter().any(|column| column.name == name.name)
        || (columns.is_empty() && name.relation.is_some())
    {
        return Ok(Expr::Column(name));
    }
    let Some(column) = position.checked_sub(1).and_then(|index| columns.get(index)) else {
        return plan_err!(
            "there is no column {name}: positions start at $1, and the source has {}",
            columns.len()
        );
    };
    Ok(Expr::Column(column.clone()))
}

/// Aliases and SQL functions can double an expression at each use.
fn check_size(expr: &Expr, depth: usize, size: &mut usize) -> Result<TreeNodeRecursion> {
    *size += 1;
    if depth > MAX_EXPANDED_DEPTH || *size > MAX_EXPANDED_SIZE {
        return plan_err!(
            "an expression is too large: with its aliases and SQL functions expanded it may be \
             {MAX_EXPANDED_DEPTH} levels deep and have {MAX_EXPANDED_SIZE} parts; compute some of it in a subquery"
        );
    }
    expr.apply_children(|child| check_size(child, depth + 1, size))
}
