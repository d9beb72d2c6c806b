//! Scans the changes that `crate::stream` has planned. It is here because an `INSERT` must recognise such a scan.

mod exec;
mod net;
mod sieve;

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Union, lit};

pub use self::exec::StreamScanExec;
pub(super) use self::exec::check_reads_no_stream;

/// The rows of one reading of a stream.
#[derive(Debug)]
pub struct Changes {
    pub(crate) schema: SchemaRef,
    /// Plans of the source's columns and a row id. No id occurs twice on one side.
    pub(crate) before: Vec<LogicalPlan>,
    pub(crate) after: Vec<LogicalPlan>,
    /// Whether so many rows may be on both sides that reading them twice costs less than sorting them.
    pub(crate) may_have_many_copies: bool,
}

impl Changes {
    /// Whether a row can be on both sides.
    fn needs_netting(&self) -> bool {
        !self.before.is_empty() && !self.after.is_empty()
    }

    /// The source's `columns`, perhaps the row id, and whether the row is from after, for both sides, if there are any.
    fn both_sides(&self, columns: &[usize], with_id: bool) -> Result<Option<LogicalPlan>> {
        let sides =
            (self.before.iter().map(|rows| (rows, false))).chain(self.after.iter().map(|rows| (rows, true)));
        let branch = |(rows, is_after): (&LogicalPlan, bool)| {
            let values = columns.iter().map(|&index| column_at(rows, index));
            let all = values.chain(with_id.then(|| row_id(rows))).chain([lit(is_after)]).enumerate();
            project(rows.clone(), all.map(|(index, value)| value.alias(format!("#{index}"))))
        };
        union(sides.map(branch).collect::<Result<_>>()?)
    }
}

pub(crate) fn column_at(plan: &LogicalPlan, index: usize) -> Expr {
    Expr::Column(plan.schema().qualified_field(index).into())
}

/// The last column, which is where a tracked plan has its row id.
pub(crate) fn row_id(tracked: &LogicalPlan) -> Expr {
    column_at(tracked, tracked.schema().fields().len() - 1)
}

pub(crate) fn project(input: LogicalPlan, columns: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    LogicalPlanBuilder::from(input).project(columns)?.build()
}

/// The rows of all `plans`, whose columns must have distinct names.
pub(crate) fn union(mut plans: Vec<LogicalPlan>) -> Result<Option<LogicalPlan>> {
    if plans.len() < 2 {
        return Ok(plans.pop());
    }
    Ok(Some(LogicalPlan::Union(Union::try_new_with_loose_types(plans.into_iter().map(Arc::new).collect())?)))
}
