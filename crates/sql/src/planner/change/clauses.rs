//! Gives each clause a value for the columns that it writes, and each row the values of its clause.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{
    Column, DFSchema, Result, ScalarValue, TableReference, internal_err, plan_datafusion_err, plan_err,
};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ident, lit};
use datafusion::sql::sqlparser::ast;

use super::{Action, Change, ChangePlan, LOCATION};
use crate::builtin::Typed;
use crate::dialect::build;
use crate::functions::case;
use crate::planner::typed::assign;
use crate::statement::{Rows, Values};
use crate::types::SqlType;

const CLAUSE: &str = "$clause";

pub(super) struct PlannedClause {
    action: Action,
    condition: Expr,
    /// By column.
    values: Vec<Option<Typed>>,
}

/// The expressions of a clause, in order.
pub(super) fn items(condition: Option<&ast::Expr>, values: Option<&Values>) -> Vec<ast::Expr> {
    let values: Vec<_> = match values {
        Some(Values::Named(values)) => values.iter().filter_map(|(_, value)| value.as_ref()).collect(),
        Some(Values::InOrder(values)) => values.iter().flatten().collect(),
        Some(Values::ByName) | None => Vec::new(),
    };
    condition.into_iter().chain(values).cloned().collect()
}

impl Change<'_> {
    /// Takes from `planned` what [`items`] listed for a clause.
    pub(super) async fn clause(
        &self,
        action: Action,
        is_conditional: bool,
        values: Option<&Values>,
        planned: &mut std::vec::IntoIter<Typed>,
    ) -> Result<PlannedClause> {
        let settings = self.planner.settings();
        let condition = match is_conditional.then(|| planned.next()).flatten() {
            Some(condition) => condition.coerce(&SqlType::Boolean, settings)?.expr,
            None => lit(true),
        };
        let mut take = |written: &Option<ast::Expr>| written.as_ref().and_then(|_| planned.next());
        let given: Vec<(String, Option<Typed>)> = match values {
            None => Vec::new(),
            Some(Values::Named(values)) => {
                values.iter().map(|(name, value)| (name.clone(), take(value))).collect()
            }
            Some(Values::InOrder(values)) if values.len() == self.columns.len() => {
                self.names().map(str::to_owned).zip(values.iter().map(take)).collect()
            }
            Some(Values::InOrder(values)) => {
                let (needed, names) = (self.columns.len(), self.names().collect::<Vec<_>>().join(", "));
                return plan_err!("INSERT needs {needed} values, for {names}, and has {}", values.len());
            }
            Some(Values::ByName) => self.source_columns().await?,
        };
        let mut values = vec![None; self.columns.len()];
        for (name, value) in given {
            let name = if self.spellings.contains(&name) { name.to_ascii_lowercase() } else { name };
            let index = self.names().position(|known| known == name);
            let index = index.ok_or_else(|| {
                plan_datafusion_err!("table {} has no column {name}", self.statement.target)
            })?;
            if values[index].replace(self.assigned(value, index)?).is_some() {
                return plan_err!("column {name} is given two values; keep one");
            }
        }
        if action == Action::Insert {
            for (index, value) in values.iter_mut().enumerate().filter(|(_, value)| value.is_none()) {
                *value = Some(self.assigned(None, index)?);
            }
        }
        Ok(PlannedClause { action, condition, values })
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    /// `value`, or else the default, in the type of the column at `index`.
    fn assigned(&self, value: Option<Typed>, index: usize) -> Result<Typed> {
        let column = &self.columns[index];
        let default =
            || Typed::of(column.default.clone().unwrap_or(lit(ScalarValue::Null)), &DFSchema::empty());
        assign(value.map_or_else(default, Ok)?, column, self.planner.settings())
    }

    /// What `ALL BY NAME` stands for.
    async fn source_columns(&self) -> Result<Vec<(String, Option<Typed>)>> {
        let Some(source) = self.source() else { return internal_err!("ALL BY NAME outside MERGE") };
        let plan = self.planner.plan_query(*build::select_all(source.relation)?).await?;
        let schema = plan.schema();
        if let Some(name) = self.names().find(|name| !schema.has_column_with_unqualified_name(name)) {
            return plan_err!(
                "ALL BY NAME needs every column of the table in the source, which lacks {name}"
            );
        }
        let value =
            |column: Column| Ok((column.name.clone(), Some(Typed::of(Expr::Column(column), schema)?)));
        // What a stream adds to its rows may be left out.
        let is_written = |column: &Column| {
            !column.name.starts_with("metadata$") || self.names().any(|name| name == column.name)
        };
        schema.columns().into_iter().filter(is_written).map(value).collect()
    }

    pub(super) fn assemble(&self, rows: Arc<LogicalPlan>, clauses: &[PlannedClause]) -> Result<ChangePlan> {
        let settings = self.planner.settings();
        let own =
            |name: &str| Expr::Column(Column::new(Some(TableReference::bare(&*self.statement.alias)), name));
        let number = |index: usize| Typed::new(lit(index as i64), DataType::Int64);
        let first_that_applies = |inserts: bool| {
            let numbered = clauses.iter().enumerate();
            let of_kind = numbered.filter(|(_, clause)| (clause.action == Action::Insert) == inserts);
            let branches: Vec<_> =
                of_kind.map(|(index, clause)| (clause.condition.clone(), number(index))).collect();
            let none = branches.is_empty();
            let expr = if none { lit(ScalarValue::Int64(None)) } else { case(branches, None, settings)? };
            Result::<_>::Ok(Typed::new(expr, DataType::Int64))
        };
        let is_new = own(LOCATION).is_null();
        let chosen =
            case(vec![(is_new, first_that_applies(true)?)], Some(first_that_applies(false)?), settings)?;
        let columns = rows.schema().columns().into_iter().map(Expr::Column);
        let chosen = LogicalPlanBuilder::from(rows).project(columns.chain([chosen.alias(CLAUSE)]))?;

        let clause_number = ident(CLAUSE);
        let mut items = vec![own(LOCATION), clause_number.clone()];
        let mut updated = Vec::new();
        for (index, column) in self.columns.iter().enumerate() {
            let sets =
                |clause: &PlannedClause| clause.action == Action::Update && clause.values[index].is_some();
            let is_updated = clauses.iter().any(sets);
            updated.extend(is_updated.then_some(index));
            let branches = clauses.iter().enumerate().filter_map(|(position, clause)| {
                let keeps = is_updated && clause.action == Action::Update;
                let kept = keeps.then(|| Typed::new(own(&column.name), column.data_type.clone()));
                let value = clause.values[index].clone().or(kept)?;
                Some((clause_number.clone().eq(number(position).expr), value))
            });
            let branches: Vec<_> = branches.collect();
            let value =
                if branches.is_empty() { lit(ScalarValue::Null) } else { case(branches, None, settings)? };
            items.push(value.alias(format!("#{index}")));
        }
        let actions = clauses.iter().map(|clause| clause.action).collect();
        let matches_once = matches!(&self.statement.rows, Rows::Where { others, .. } if others.is_empty());
        Ok(ChangePlan { plan: chosen.project(items)?.build()?, actions, updated, matches_once })
    }
}
