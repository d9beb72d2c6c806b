//! Turns a query's filters into the condition by which a scan prunes.
//!
//! What cannot be translated says nothing. The filters are applied to the rows in any case.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::expr::InList;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, TableProviderFilterPushDown};
use datafusion_pipes_sql::compare::value_of_key;
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_table::{Comparison, Condition};

use super::{SqlTable, encoding};

impl SqlTable {
    /// What follows from all of `filters` for the stored columns.
    pub(super) fn condition(&self, filters: &[Expr]) -> Condition {
        Condition::all(filters.iter().map(|filter| self.implied_by(filter)))
    }

    /// Which of `filters` a scan wants to hear of.
    pub(super) fn pushdown(&self, filters: &[&Expr]) -> Vec<TableProviderFilterPushDown> {
        let support = |filter: &&Expr| {
            if self.implied_by(filter).is_trivial() {
                TableProviderFilterPushDown::Unsupported
            } else {
                TableProviderFilterPushDown::Inexact
            }
        };
        filters.iter().map(support).collect()
    }

    fn implied_by(&self, filter: &Expr) -> Condition {
        let is = |value: &Expr, flag: bool| self.comparison(value, Comparison::Eq, &ScalarValue::from(flag));
        let condition = match filter {
            Expr::BinaryExpr(BinaryExpr { op: op @ (Operator::And | Operator::Or), .. }) => {
                let operands = operands(filter, *op).into_iter().map(|operand| self.implied_by(operand));
                Some(if *op == Operator::And { Condition::all(operands) } else { Condition::any(operands) })
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => {
                let test = |value, op, constant: &Expr| {
                    self.comparison(value, comparison(op)?, constant.as_literal()?)
                };
                test(left, *op, right).or_else(|| test(right, op.swap()?, left))
            }
            Expr::InList(InList { expr, list, negated }) => {
                let comparison = if *negated { Comparison::NotEq } else { Comparison::Eq };
                let test = |item: &Expr| self.comparison(expr, comparison, item.as_literal()?);
                let tests = list.iter().map(|item| test(item).unwrap_or_default());
                Some(if *negated { Condition::all(tests) } else { Condition::any(tests) })
            }
            Expr::IsNull(value) => self.flat_field(value).map(Condition::is_null),
            Expr::IsNotNull(value) => self.flat_field(value).map(Condition::is_not_null),
            Expr::IsTrue(inner) => Some(self.implied_by(inner)),
            Expr::Column(_) => is(filter, true),
            Expr::Not(inner) | Expr::IsFalse(inner) => is(inner, false),
            _ => None,
        };
        condition.unwrap_or_default()
    }

    fn comparison(&self, value: &Expr, comparison: Comparison, constant: &ScalarValue) -> Option<Condition> {
        let keyed = value_of_key(value);
        let index = self.position(keyed.unwrap_or(value))?;
        let sql_type = &self.columns()[index].sql_type;
        let (field_id, sql_type, stored) = match (sql_type, self.table.schema().field(index).data_type()) {
            (SqlType::TimestampTz, DataType::Struct(members)) if keyed.is_some() => (
                self.table.first_member_id(index)?,
                &SqlType::TimestampLtz,
                members.first()?.data_type().clone(),
            ),
            // The host's SQL orders floats by their bits, unlike ours and unlike the statistics.
            (SqlType::Float, _) if keyed.is_none() && comparison != Comparison::Eq => return None,
            (_, stored) => (self.table.field_id(index), sql_type, stored.clone()),
        };
        Some(Condition::compare(field_id, comparison, as_stored(constant, sql_type, &stored)?))
    }

    fn position(&self, value: &Expr) -> Option<usize> {
        self.column_index(&value.try_as_col()?.name)
    }

    /// The id of the column that `value` is, unless that is stored in parts.
    fn flat_field(&self, value: &Expr) -> Option<i32> {
        let index = self.position(value)?;
        (!self.table.schema().field(index).data_type().is_nested()).then(|| self.table.field_id(index))
    }
}

/// A constant of `sql_type` in a stored type, if every comparison with it gives the same answer there.
fn as_stored(constant: &ScalarValue, sql_type: &SqlType, stored: &DataType) -> Option<ArrayRef> {
    let keeps_order =
        *stored == sql_type.arrow_type() || matches!(stored, DataType::Int32 | DataType::Float32);
    if !keeps_order || constant.data_type() != sql_type.arrow_type() {
        return None;
    }
    let constant = constant.to_array().ok()?;
    let converted = encoding::convert(Arc::clone(&constant), stored).ok()?;
    let restored = encoding::convert(Arc::clone(&converted), constant.data_type()).ok()?;
    (*restored == *constant).then_some(converted)
}

fn comparison(op: Operator) -> Option<Comparison> {
    Some(match op {
        Operator::Eq => Comparison::Eq,
        Operator::NotEq => Comparison::NotEq,
        Operator::Lt => Comparison::Lt,
        Operator::LtEq => Comparison::LtEq,
        Operator::Gt => Comparison::Gt,
        Operator::GtEq => Comparison::GtEq,
        _ => return None,
    })
}

/// What a chain of `op` joins. It may be far longer than the stack is deep.
fn operands(chain: &Expr, op: Operator) -> Vec<&Expr> {
    let (mut pending, mut operands) = (vec![chain], Vec::new());
    while let Some(next) = pending.pop() {
        match next {
            Expr::BinaryExpr(pair) if pair.op == op => pending.extend([&*pair.right, &*pair.left]),
            operand => operands.push(operand),
        }
    }
    operands
}
