//! Sends `VALUES`, set operations, `FLATTEN` and the source of an `INSERT` through a detour.

use std::mem;

use datafusion::common::{Result, plan_err};
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::{
    Expr, FunctionArguments, Insert, Join, JoinConstraint, JoinOperator, SetExpr, SetOperator, TableFactor,
    TableObject, TableWithJoins, Value, Values,
};

use super::{Router, build, walk};
use crate::dialect::simple_name;
use crate::flatten::{FlattenCall, JOIN_REFUSAL};
use crate::planner::detour::{Relation, Target};

impl Router<'_> {
    /// Routes the body of a query, whose `SELECT`s are already routed.
    pub(super) fn route_body(&mut self, body: &mut Box<SetExpr>, is_recursive: bool) -> Result<()> {
        let relation = match body.as_mut() {
            SetExpr::Values(values) => Relation::Values(take_rows(values)),
            SetExpr::SetOperation { left, right, .. } if is_recursive => {
                return self.route_body(left, false).and_then(|()| self.route_body(right, false));
            }
            &mut SetExpr::SetOperation { op, set_quantifier: quantifier, .. } => {
                let mut inputs = Vec::new();
                let mut rest = mem::replace(body, empty_body());
                // A chain of one kind of UNION becomes one flat node.
                while let SetExpr::SetOperation { left, op: next, set_quantifier, right } = rest.as_mut()
                    && (inputs.is_empty()
                        || (op, *next, *set_quantifier) == (SetOperator::Union, op, quantifier))
                {
                    inputs.push(self.route_input(mem::replace(right, empty_body()))?);
                    rest = mem::replace(left, empty_body());
                }
                inputs.push(self.route_input(rest)?);
                inputs.reverse();
                Relation::SetOperation { op, quantifier, inputs }
            }
            _ => return Ok(()),
        };
        *body = build::select_all(self.detours.table(relation))?.body;
        Ok(())
    }

    fn route_input(&mut self, mut body: Box<SetExpr>) -> Result<TableFactor> {
        self.route_body(&mut body, false)?;
        Ok(build::derived(build::query(body)?))
    }

    /// Gives each `FLATTEN` all that stands to its left, which `SqlToRel` would keep from it.
    pub(super) fn route_from(&mut self, from: &mut Vec<TableWithJoins>) -> Result<()> {
        for TableWithJoins { relation, joins } in mem::take(from) {
            match FlattenCall::of(&relation)? {
                Some(call) => self.route_flatten(call, from),
                None => from.push(build::unjoined(relation)),
            }
            for mut join in joins {
                if let Some(mut call) = FlattenCall::of(&join.relation)? {
                    call.is_left_joined = is_left_join(&mut join.join_operator)?;
                    self.route_flatten(call, from);
                } else if let Some(left) = from.last_mut() {
                    if let Some(JoinConstraint::On(condition)) = constraint(&mut join.join_operator) {
                        self.route_condition(condition);
                    }
                    left.joins.push(join);
                }
            }
        }
        Ok(())
    }

    fn route_flatten(&mut self, call: FlattenCall, from: &mut Vec<TableWithJoins>) {
        let left = cross_join(mem::take(from));
        from.push(build::unjoined(self.detours.table(Relation::Flatten { left, call })));
    }

    pub(super) fn route_table(&mut self, factor: &mut TableFactor) -> Result<()> {
        match factor {
            TableFactor::NestedJoin { table_with_joins, .. } => {
                let mut from = vec![table_with_joins.as_ref().clone()];
                self.route_from(&mut from)?;
                **table_with_joins = from.swap_remove(0);
            }
            // DataFusion calls its table functions only without the `TABLE(...)`.
            TableFactor::TableFunction { expr: Expr::Function(call), alias } => {
                let known = self.context.state.table_functions();
                if let FunctionArguments::List(list) = &mut call.args
                    && simple_name(&call.name).is_some_and(|name| known.contains_key(&name))
                {
                    *factor =
                        build::table_function(call.name.clone(), mem::take(&mut list.args), alias.take());
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Routes an `INSERT`, none of which is routed yet. An unknown name is left for DataFusion to report.
    pub(super) fn route_insert(&mut self, insert: &mut Insert) -> Result<()> {
        let Some(targets) = self.targets(insert) else { return Ok(()) };
        let Some(mut source) = insert.source.take() else { return Ok(()) };
        let is_bare = source.with.is_none() && source.order_by.is_none() && source.limit_clause.is_none();
        let relation = if let (SetExpr::Values(values), true) = (source.body.as_mut(), is_bare) {
            walk(values, self)?;
            Relation::InsertValues { rows: take_rows(values), targets }
        } else {
            walk(&mut source, self)?;
            Relation::InsertQuery { query: build::derived(source), targets }
        };
        insert.source = Some(build::select_all(self.detours.table(relation))?);
        Ok(())
    }

    fn targets(&self, insert: &Insert) -> Option<Vec<Target>> {
        let TableObject::TableName(name) = &insert.table else { return None };
        let table = self.context.table(object_name_to_table_reference(name.clone(), true).ok()?)?;
        let schema = table.schema();
        let mut names = insert.columns.iter().map(simple_name).collect::<Option<Vec<_>>>()?;
        if names.is_empty() {
            names.extend(schema.fields().iter().map(|field| field.name().clone()));
        }
        let target = |name: String| {
            Some(Target::new(schema.field_with_name(&name).ok()?, table.get_column_default(&name)))
        };
        names.into_iter().map(target).collect()
    }
}

fn take_rows(values: &mut Values) -> Vec<Vec<Expr>> {
    mem::take(&mut values.rows).into_iter().map(|row| row.content).collect()
}

fn empty_body() -> Box<SetExpr> {
    Box::new(SetExpr::Values(Values { explicit_row: false, value_keyword: false, rows: Vec::new() }))
}

/// The items of a `FROM` clause as one table.
fn cross_join(from: Vec<TableWithJoins>) -> Option<TableFactor> {
    let nest = |item: TableWithJoins| {
        if item.joins.is_empty() {
            item.relation
        } else {
            TableFactor::NestedJoin { table_with_joins: Box::new(item), alias: None }
        }
    };
    let mut items = from.into_iter();
    let mut first = items.next()?;
    first.joins.extend(items.map(|item| Join {
        relation: nest(item),
        global: false,
        join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
    }));
    Some(nest(first))
}

fn constraint(join: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::{CrossJoin, FullOuter, Inner, Join, Left, LeftOuter, Right, RightOuter};
    match join {
        Join(on) | Inner(on) | CrossJoin(on) | Left(on) | LeftOuter(on) | Right(on) | RightOuter(on)
        | FullOuter(on) => Some(on),
        _ => None,
    }
}

/// Refuses a join to `FLATTEN` that is neither an inner nor a left one, or that has a condition.
fn is_left_join(join: &mut JoinOperator) -> Result<bool> {
    use JoinOperator::{CrossJoin, Inner, Join, Left, LeftOuter};
    let is_left = matches!(join, Left(_) | LeftOuter(_));
    let is_known = is_left || matches!(join, Join(_) | Inner(_) | CrossJoin(_));
    match constraint(join) {
        Some(JoinConstraint::None) if is_known => Ok(is_left),
        Some(JoinConstraint::On(Expr::Value(on))) if is_known && on.value == Value::Boolean(true) => {
            Ok(is_left)
        }
        _ => plan_err!("{JOIN_REFUSAL}"),
    }
}
