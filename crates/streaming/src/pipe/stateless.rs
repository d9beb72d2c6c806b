//! Refuses a plan that cannot stream, in the same words for a pipe, a pipeline and a query of the host's.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DataFusionError, JoinType, Result, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{Join, LogicalPlan, TableScan};
use datafusion_pipes_sql::flatten::FlattenNode;

/// What streams, as its refusals name it.
#[derive(Clone, Copy)]
pub(crate) struct Subject {
    noun: &'static str,
    /// Where its rows go.
    table: &'static str,
}

pub(crate) const PIPE: Subject = Subject { noun: "pipe", table: "the target" };
pub(super) const PIPELINE: Subject = Subject { noun: "pipeline", table: "the sink's table" };

/// Why a query may read only one source, and only once.
pub const TWO_STREAMS: &str = "a join or union of two streams is not allowed, since a pipeline sees one record at \
    a time; land each in a table, then join the tables in a query, or aggregate one in a materialized view";

impl Subject {
    /// Refuses a `clause` that a materialized view can have.
    pub(super) fn no_aggregate(self, clause: &str) -> DataFusionError {
        let table = self.table;
        self.refusal(
            clause,
            &format!("land the rows, and aggregate them in a materialized view over {table}"),
        )
    }

    /// Refuses a `clause` that only a later query can have.
    pub(super) fn not_before_landing(self, clause: &str) -> DataFusionError {
        self.refusal(clause, &format!("remove it, and apply it when you query {}", self.table))
    }

    fn refusal(self, clause: &str, remedy: &str) -> DataFusionError {
        plan_datafusion_err!(
            "{clause} is not allowed, since a {} sees one record at a time; {remedy}",
            self.noun
        )
    }

    /// Refuses `node`, which reads a stream, if it would need all of it. `is_endless` tells which inputs stream.
    pub(crate) fn check(self, node: &LogicalPlan, is_endless: impl Fn(&LogicalPlan) -> bool) -> Result<()> {
        match node {
            LogicalPlan::Aggregate(all) if all.group_expr.is_empty() => {
                Err(self.no_aggregate("an aggregate"))
            }
            LogicalPlan::Aggregate(_) => Err(self.no_aggregate("GROUP BY")),
            LogicalPlan::Distinct(_) => Err(self.not_before_landing("DISTINCT")),
            LogicalPlan::Window(_) => Err(self.not_before_landing("a window function")),
            LogicalPlan::Sort(_) => Err(self.not_before_landing("ORDER BY")),
            LogicalPlan::RecursiveQuery(_) => Err(self.not_before_landing("a recursive query")),
            LogicalPlan::Join(join) => check_join(join, is_endless(&join.left), is_endless(&join.right)),
            _ => Ok(()),
        }
    }

    /// Refuses all that the operators cannot run in a plan that must run in them whole.
    pub(super) fn check_all(self, plan: &LogicalPlan, is_source: fn(&TableScan) -> bool) -> Result<()> {
        let reads_source = |plan: &LogicalPlan| {
            plan.exists(|node| Ok(matches!(node, LogicalPlan::TableScan(scan) if is_source(scan))))
                .unwrap_or(false)
        };
        plan.apply(|node| match node {
            LogicalPlan::Limit(_) => Err(self.not_before_landing("LIMIT")),
            LogicalPlan::Union(_) => {
                Err(self.refusal("UNION", "write a pipeline for each part, into the same sink"))
            }
            LogicalPlan::Unnest(_) => plan_err!("UNNEST is not supported here; use LATERAL FLATTEN"),
            _ => self.check(node, reads_source).map(|()| TreeNodeRecursion::Continue),
        })?;
        if reads_source(plan) {
            Ok(())
        } else {
            plan_err!("the query's rows do not come from its source; select FROM the source")
        }
    }
}

fn check_join(join: &Join, left_streams: bool, right_streams: bool) -> Result<()> {
    match (left_streams, right_streams) {
        (true, true) => plan_err!("{TWO_STREAMS}"),
        (false, _) => {
            plan_err!("the source must come first in FROM, and the tables that it looks up after it")
        }
        _ if matches!(join.join_type, JoinType::Left | JoinType::Inner) => Ok(()),
        _ => plan_err!(
            "the join to {} must be a LEFT OUTER JOIN or an inner one, since a stream looks a table up with JOIN or \
             LEFT JOIN, and has no other kind of join",
            join.right.schema().iter().find_map(|(table, _)| table).map_or("a table", |table| table.table())
        ),
    }
}

/// The source that `plan` reads, if the operators can run all of the plan: it only selects, filters, flattens and joins.
pub(crate) fn source_of(plan: &LogicalPlan) -> Option<&TableScan> {
    match plan {
        LogicalPlan::TableScan(scan) => Some(scan),
        LogicalPlan::Projection(_)
        | LogicalPlan::Filter(_)
        | LogicalPlan::SubqueryAlias(_)
        | LogicalPlan::Join(_) => source_of(plan.inputs().first()?),
        _ => source_of(&FlattenNode::of(plan)?.input),
    }
}
