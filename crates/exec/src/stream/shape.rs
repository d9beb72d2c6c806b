//! Refuses the queries in which a row of the result is not the work of one row from each of some tables.

use std::fmt::Display;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{JoinType, Result, plan_datafusion_err, plan_err};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion_pipes_sql::flatten::FlattenNode;

use crate::table::SqlTable;

/// What a query that can have a stream is made of.
#[derive(Debug, Default)]
pub(super) struct Shape {
    pub(super) tables: Vec<SqlTable>,
    pub(super) joins: bool,
    pub(super) has_constant_rows: bool,
    /// The same row may give another result each time.
    pub(super) is_volatile: bool,
}

impl Shape {
    pub(super) fn of(query: &LogicalPlan) -> Result<Self> {
        let mut shape = Self::default();
        query.apply(|node| shape.add(node).map(|()| TreeNodeRecursion::Continue))?;
        if shape.tables.is_empty() {
            return plan_err!("its view reads no table, so it never changes");
        }
        Ok(shape)
    }

    fn add(&mut self, node: &LogicalPlan) -> Result<()> {
        node.apply_subqueries(|_| refuse("a subquery outside FROM"))?;
        self.is_volatile |= node.expressions().iter().any(Expr::is_volatile);
        match node {
            LogicalPlan::TableScan(scan) => {
                let table = stored_table(scan)?;
                if self.tables.iter().all(|known| known.table().uuid() != table.table().uuid()) {
                    self.tables.push(table);
                }
            }
            LogicalPlan::Join(join) => match join.join_type {
                JoinType::Inner => self.joins = true,
                JoinType::Left | JoinType::Right | JoinType::Full => return refuse("an outer join"),
                _ => return refuse("INTERSECT, EXCEPT, or a semi or anti join"),
            },
            LogicalPlan::EmptyRelation(_) | LogicalPlan::Values(_) => self.has_constant_rows = true,
            LogicalPlan::Projection(_)
            | LogicalPlan::Filter(_)
            | LogicalPlan::SubqueryAlias(_)
            | LogicalPlan::Union(_) => {}
            LogicalPlan::Aggregate(_) => return refuse("GROUP BY or an aggregate"),
            LogicalPlan::Distinct(_) => return refuse("DISTINCT or UNION without ALL"),
            LogicalPlan::Window(_) => return refuse("a window function or QUALIFY"),
            LogicalPlan::Sort(_) => return refuse("ORDER BY"),
            LogicalPlan::Limit(_) => return refuse("LIMIT"),
            LogicalPlan::Subquery(_) => return refuse("a correlated subquery"),
            LogicalPlan::RecursiveQuery(_) => return refuse("WITH RECURSIVE"),
            _ if FlattenNode::of(node).is_some() => return refuse("FLATTEN"),
            _ => return refuse(node.display()),
        }
        Ok(())
    }
}

pub(super) fn stored_table(scan: &TableScan) -> Result<SqlTable> {
    source_as_provider(&scan.source)?.downcast_ref::<SqlTable>().cloned().ok_or_else(|| {
        plan_datafusion_err!(
            "it would read {}, and a stream can follow only tables of the warehouse: \
             no materialized view, stream, external table or table function",
            scan.table_name
        )
    })
}

fn refuse<T>(what: impl Display) -> Result<T> {
    plan_err!(
        "change tracking is not supported on queries with {what}; a stream's view may project, filter, \
         inner-join and UNION ALL, so do the rest in the statement that reads the stream"
    )
}
