//! Lifts the conditions on the outer row to the top of a subquery, and refuses those that cannot go there.
//!
//! DataFusion lifts them itself, but also through steps where that changes the answer, and it confuses columns of
//! one name on the way. So it is given one shape only: a filter, over a plan that knows nothing of the outer row.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Column, DFSchema, JoinType, Result, plan_err};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, Distinct, Expr, FetchType, Join, Limit, LogicalPlan, Operator, SkipType,
    SubqueryAlias, ident, lit,
};

use super::needs_rewriting;
use crate::planner::nodes::{columns, contains, filter, map_columns, project, subquery_plan};

/// The conditions that were taken out of one subquery. They read its rows through added columns, the *links*.
pub(super) struct Correlation {
    /// How the names of the links begin.
    prefix: String,
    links: usize,
    conditions: Vec<Expr>,
    /// How many conditions are no equality, so that the rows of several groups may meet them.
    inequalities: usize,
}

impl Correlation {
    /// Takes the conditions out of `plan`, and returns what is left, with the links among its columns.
    pub(super) fn take(plan: &LogicalPlan) -> Result<(Self, LogicalPlan)> {
        // A subquery is larger than any inside it, so their links never share a name.
        let mut size = 0;
        plan.apply_with_subqueries(|_| {
            size += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        let mut correlation =
            Self { prefix: format!("#link{size}_"), links: 0, conditions: Vec::new(), inequalities: 0 };
        let rest = correlation.lift(plan)?;
        Ok((correlation, rest))
    }

    /// The `items` of `rest`, and its links.
    pub(super) fn select(&self, items: Vec<Expr>, rest: LogicalPlan) -> Result<LogicalPlan> {
        let links = self.links_of(&rest).map(|link| match link.relation {
            Some(_) => Expr::Column(link.clone()).alias(link.name),
            None => Expr::Column(link),
        });
        project(items.into_iter().chain(links).collect(), rest)
    }

    fn links_of<'a>(&'a self, plan: &LogicalPlan) -> impl Iterator<Item = Column> + use<'a> {
        plan.schema().columns().into_iter().filter(|column| column.name.starts_with(&self.prefix))
    }

    /// All of them, over the links of [`Self::select`].
    pub(super) fn condition(&self) -> Option<Expr> {
        conjunction(self.conditions.iter().cloned())
    }

    /// Fails unless the rows that match one outer row form one group of the links.
    pub(super) fn require_equalities(&self) -> Result<()> {
        if self.inequalities == 0 { Ok(()) } else { refuse_inequality() }
    }

    fn lift(&mut self, plan: &LogicalPlan) -> Result<LogicalPlan> {
        if !is_correlated(plan) {
            return Ok(plan.clone());
        }
        match plan {
            LogicalPlan::Filter(filter) => {
                let input = self.lift(&filter.input)?;
                self.filter(filter.predicate.clone(), input)
            }
            LogicalPlan::Join(join) => self.join(join.clone()),
            _ if plan.contains_outer_reference() => refuse("outside WHERE, HAVING and an inner join's ON"),
            LogicalPlan::Projection(projection) => {
                let input = self.lift(&projection.input)?;
                self.select(projection.expr.clone(), input)
            }
            LogicalPlan::SubqueryAlias(alias) => {
                let input = Arc::new(self.lift(&alias.input)?);
                SubqueryAlias::try_new(input, alias.alias.clone()).map(LogicalPlan::SubqueryAlias)
            }
            LogicalPlan::Sort(sort) if sort.fetch.is_none() => self.lift(&sort.input),
            LogicalPlan::Distinct(Distinct::All(input)) => {
                Ok(LogicalPlan::Distinct(Distinct::All(self.lift_for_grouping(input)?)))
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Limit(_) | LogicalPlan::Sort(_) => refuse("under LIMIT or OFFSET"),
            LogicalPlan::Union(_) => refuse("under UNION"),
            LogicalPlan::Window(_) => refuse("under a window function or QUALIFY"),
            LogicalPlan::Distinct(_) => refuse("under DISTINCT ON"),
            _ => refuse("under FLATTEN or WITH RECURSIVE"),
        }
    }

    fn lift_for_grouping(&mut self, plan: &LogicalPlan) -> Result<Arc<LogicalPlan>> {
        let before = self.inequalities;
        let lifted = self.lift(plan)?;
        if self.inequalities == before { Ok(Arc::new(lifted)) } else { refuse_inequality() }
    }

    fn aggregate(&mut self, aggregate: &Aggregate) -> Result<LogicalPlan> {
        let Aggregate { input, group_expr, aggr_expr, .. } = aggregate;
        // These have a row even where nothing matches, which no group of the links would stand for.
        if matches!(group_expr[..], [] | [Expr::GroupingSet(_)]) {
            return refuse("under ROLLUP, or under an aggregate that is joined, grouped or limited in turn");
        }
        let input = self.lift_for_grouping(input)?;
        let groups = group_expr.iter().cloned().chain(self.links_of(&input).map(Expr::Column)).collect();
        Aggregate::try_new(input, groups, aggr_expr.clone()).map(LogicalPlan::Aggregate)
    }

    fn join(&mut self, mut join: Join) -> Result<LogicalPlan> {
        let is_on_correlated = join.filter.as_ref().is_some_and(Expr::contains_outer);
        let is_liftable = match join.join_type {
            JoinType::Inner => true,
            JoinType::Left | JoinType::LeftSemi | JoinType::LeftAnti => {
                !is_on_correlated && !is_correlated(&join.right)
            }
            JoinType::Right => !is_on_correlated && !is_correlated(&join.left),
            _ => false,
        };
        if !is_liftable {
            return refuse("in the ON or the optional side of an outer join, or after INTERSECT or EXCEPT");
        }
        let on = join.filter.take_if(|_| is_on_correlated);
        (join.left, join.right) = (Arc::new(self.lift(&join.left)?), Arc::new(self.lift(&join.right)?));
        let joined = LogicalPlan::Join(join).recompute_schema()?;
        match on {
            Some(on) => self.filter(on, joined),
            None => Ok(joined),
        }
    }

    fn filter(&mut self, predicate: Expr, input: LogicalPlan) -> Result<LogicalPlan> {
        let (outer, own): (Vec<_>, Vec<_>) =
            split_conjunction_owned(predicate).into_iter().partition(Expr::contains_outer);
        let mut items = columns(input.schema());
        for condition in outer {
            let condition = self.link(condition, &mut items)?;
            self.conditions.push(condition);
        }
        project(items, filter(conjunction(own), input)?)
    }

    /// `condition` over links, which it adds to `items`.
    fn link(&mut self, condition: Expr, items: &mut Vec<Expr>) -> Result<Expr> {
        if needs_rewriting(&condition) {
            return refuse("in a condition that holds another subquery");
        }
        let mut link = |value: Expr| {
            let name = format!("{}{}", self.prefix, self.links);
            self.links += 1;
            items.push(value.alias(&name));
            ident(name)
        };
        if !condition.any_column_refs() {
            return Ok(link(lit(true)).eq(condition));
        }
        if let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = &condition {
            for (own, outer) in [(left, right), (right, left)] {
                if !own.contains_outer() && !outer.any_column_refs() {
                    return Ok(link(own.as_ref().clone()).eq(outer.as_ref().clone()));
                }
            }
        }
        let linked = map_columns(condition, |column| Ok(link(Expr::Column(column))));
        self.inequalities += 1;
        linked
    }
}

pub(super) fn is_correlated(plan: &LogicalPlan) -> bool {
    !plan.all_out_ref_exprs().is_empty()
}

pub(super) fn has_correlated_subquery(expr: &Expr) -> bool {
    contains(expr, |part| subquery_plan(part).is_some_and(is_correlated))
}

/// Fails if `plan` refers to a query further out than the one whose rows have `schema`.
pub(super) fn check_reach(plan: &LogicalPlan, schema: &DFSchema) -> Result<()> {
    for outer in plan.all_out_ref_exprs() {
        if let Expr::OuterReferenceColumn(_, column) = outer
            && !schema.has_column(&column)
        {
            return plan_err!(
                "a subquery can refer only to the rows of the query directly around it, which lack {column}; \
                 use a join"
            );
        }
    }
    Ok(())
}

pub(super) fn keeps_first_row(limit: &Limit) -> bool {
    matches!(limit.get_skip_type(), Ok(SkipType::Literal(0)))
        && matches!(limit.get_fetch_type(), Ok(FetchType::Literal(None | Some(1..))))
}

pub(super) fn refuse<T>(place: &str) -> Result<T> {
    plan_err!("a subquery cannot refer to the outer query {place}; use a join")
}

pub(super) fn refuse_inequality<T>() -> Result<T> {
    plan_err!(
        "a subquery that gives a value, groups or aggregates can be tied to the outer query only by equalities; \
         use a join, or EXISTS in WHERE"
    )
}
