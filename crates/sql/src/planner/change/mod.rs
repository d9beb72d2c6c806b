//! Plans `UPDATE`, `DELETE` and `MERGE` as one query, which says what happens to each row.
//!
//! DataFusion's own statements are not used: they hand a table whatever filters survive optimization, and `WHERE
//! false` or a subquery leaves none. A statement's expressions are planned as the items of a `SELECT`, so that they
//! mean what they do in a query. They are then put under the clause that they belong to, where they are computed
//! only for the rows that take it.

mod clauses;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{Result, TableReference, internal_err, plan_err};
use datafusion::logical_expr::LogicalPlan;
use datafusion::sql::sqlparser::ast::{
    self, Join, JoinConstraint, JoinOperator, SelectItem, SetExpr, TableFactor, TableWithJoins,
};
use futures::future::BoxFuture;

use self::clauses::items;
use super::detour::Target;
use super::{LOCATION, Planner};
use crate::builtin::Typed;
use crate::dialect::{self, build};
use crate::statement::{RowChange, Rows};

/// A reserved name, so that a subquery on the table itself finds it without the location.
const TARGET: &str = "$target";

/// What a clause does to a row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant is the keyword that selects it")]
pub enum Action {
    Delete,
    Update,
    Insert,
}

/// The query behind a [`RowChange`].
#[derive(Debug, Clone)]
pub struct ChangePlan {
    /// Gives the [`LOCATION`], the number of the clause that applies or NULL, and then a value for each of
    /// the table's columns. A row of the table comes once for each of its matches.
    pub plan: LogicalPlan,
    /// By the number of the clause.
    pub actions: Vec<Action>,
    /// The columns that any clause updates, in order. An update has no value for the others.
    pub updated: Vec<usize>,
    /// Whether no row can have several matches.
    pub matches_once: bool,
}

struct Change<'a> {
    planner: Planner,
    statement: &'a RowChange,
    columns: Vec<Target>,
    /// The other names to which some of `columns` answer.
    spellings: Vec<String>,
}

impl Planner {
    /// Plans `statement` on `target`, whose last column is the [`LOCATION`].
    pub fn plan_change<'a>(
        &'a self,
        statement: &'a RowChange,
        target: Arc<dyn TableProvider>,
    ) -> BoxFuture<'a, Result<ChangePlan>> {
        Box::pin(async move {
            let schema = target.schema();
            let own = schema.fields().iter().take(schema.fields().len() - 1);
            let columns =
                own.map(|field| Target::new(field, target.get_column_default(field.name()))).collect();
            let spellings = super::Spellings::of(target.as_ref(), self.state());
            let planner = self.with_table(vec![TableReference::bare(TARGET)], target);
            Change { planner, statement, columns, spellings }.plan().await
        })
    }
}

impl Change<'_> {
    async fn plan(&self) -> Result<ChangePlan> {
        let RowChange { matched, unmatched, .. } = self.statement;
        let (from, condition) = self.joined()?;
        let written =
            matched.iter().flat_map(|clause| items(clause.condition.as_ref(), clause.values.as_ref()));
        let (rows, mut planned) = self.select(written.collect(), from, condition).await?;
        let mut clauses = Vec::new();
        for clause in matched {
            let action = if clause.values.is_some() { Action::Update } else { Action::Delete };
            let (conditional, values) = (clause.condition.is_some(), clause.values.as_ref());
            clauses.push(self.clause(action, conditional, values, &mut planned).await?);
        }
        if let Some(source) = self.source().filter(|_| !unmatched.is_empty()) {
            // A row that matches nothing has only the source's columns, so a bare name is never ambiguous.
            let written =
                unmatched.iter().flat_map(|clause| items(clause.condition.as_ref(), Some(&clause.values)));
            let (_, mut planned) = self.select(written.collect(), vec![source], None).await?;
            for clause in unmatched {
                let (conditional, values) = (clause.condition.is_some(), Some(&clause.values));
                clauses.push(self.clause(Action::Insert, conditional, values, &mut planned).await?);
            }
        }
        self.assemble(rows, &clauses)
    }

    /// The `FROM` and the `WHERE` of the statement's rows.
    fn joined(&self) -> Result<(Vec<TableWithJoins>, Option<ast::Expr>)> {
        let mut target =
            dialect::parser(dialect::tokenize(&format!("\"{TARGET}\""))?).parse_table_factor()?;
        if let TableFactor::Table { alias, .. } = &mut target {
            *alias = Some(build::alias(&self.statement.alias, Vec::new()));
        }
        Ok(match &self.statement.rows {
            Rows::Where { others, condition } => {
                let target = build::unjoined(target);
                ([target].into_iter().chain(others.iter().cloned()).collect(), condition.clone())
            }
            Rows::Merge { source, condition } => {
                let on = JoinConstraint::On(condition.clone());
                let inserts = !self.statement.unmatched.is_empty();
                let join_operator =
                    if inserts { JoinOperator::LeftOuter(on) } else { JoinOperator::Inner(on) };
                let joins = vec![Join { relation: target, global: false, join_operator }];
                (vec![TableWithJoins { relation: named(source), joins }], None)
            }
        })
    }

    fn source(&self) -> Option<TableWithJoins> {
        let Rows::Merge { source, .. } = &self.statement.rows else { return None };
        Some(build::unjoined(named(source)))
    }

    /// Plans a `SELECT`, and takes it apart into its rows and its items.
    async fn select(
        &self,
        items: Vec<ast::Expr>,
        from: Vec<TableWithJoins>,
        condition: Option<ast::Expr>,
    ) -> Result<(Arc<LogicalPlan>, std::vec::IntoIter<Typed>)> {
        let mut query = build::select_all(from[0].relation.clone())?;
        let SetExpr::Select(select) = query.body.as_mut() else { return internal_err!("expected a SELECT") };
        // A `SELECT` needs an item, and a statement may have none.
        let items = items.into_iter().chain([build::null()]).enumerate();
        let item =
            |(index, expr)| SelectItem::ExprWithAlias { expr, alias: build::quoted(format!("#{index}")) };
        (select.projection, select.from, select.selection) = (items.map(item).collect(), from, condition);
        let LogicalPlan::Projection(projection) = self.planner.plan_query(*query).await? else {
            return internal_err!("expected a projection");
        };
        // The items of a `FROM` are joins or aliases. A projection here restores the values of groups.
        let mut below = projection.input.as_ref();
        if let LogicalPlan::Projection(restored) = below {
            below = &restored.input;
        }
        if matches!(below, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_)) {
            return plan_err!(
                "{} cannot hold an aggregate or a window function; compute it in a subquery",
                self.statement.verb()
            );
        }
        let items =
            projection.expr.into_iter().map(|item| Typed::of(item.unalias(), projection.input.schema()));
        let items = items.collect::<Result<Vec<_>>>()?;
        Ok((projection.input, items.into_iter()))
    }
}

/// Gives a subquery an alias if it has none, so that its columns can be told from the table's.
fn named(source: &TableFactor) -> TableFactor {
    let mut source = source.clone();
    if let TableFactor::Derived { alias: alias @ None, .. } = &mut source {
        *alias = Some(build::alias("source", Vec::new()));
    }
    source
}
