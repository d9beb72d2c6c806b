//! `FLATTEN` in the host's SQL, among its table functions, and on its `DataFrame`s.

use std::sync::Arc;

use datafusion::catalog::{TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::Result;
use datafusion::dataframe::DataFrame;
use datafusion::datasource::ViewTable;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::TableFactor;

use crate::flatten::{FlattenCall, flatten};
use crate::types::Settings;

/// Adds `FLATTEN` to `DataFrame`.
pub trait DataFrameExt {
    /// Repeats each row for each element or member of a VARIANT, as `CROSS JOIN LATERAL FLATTEN(arguments) alias` does.
    ///
    /// The arguments are `input` and then, as far as they are needed, the constants `path`, `outer`, `recursive` and
    /// `mode`. The added columns are `seq`, `key`, `path`, `index`, `value` and `this`, under `alias`.
    fn flatten(self, alias: &str, arguments: impl IntoIterator<Item = Expr>) -> Result<DataFrame>;
}

impl DataFrameExt for DataFrame {
    fn flatten(self, alias: &str, arguments: impl IntoIterator<Item = Expr>) -> Result<DataFrame> {
        let (state, plan) = self.into_parts();
        let plan = flatten(
            plan,
            alias,
            arguments.into_iter().collect(),
            &Settings::of_host(state.config_options()),
        )?;
        Ok(Self::new(state, plan))
    }
}

/// DataFusion gives a table function only constants by position, so SQL reaches it as a relation planner.
#[derive(Debug)]
pub(super) struct Flatten;

impl Flatten {
    pub(super) const NAME: &str = "flatten";
}

impl TableFunctionImpl for Flatten {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let (one_row, settings) =
            (LogicalPlanBuilder::empty(true).build()?, Settings::of_host(call.session().config_options()));
        Ok(Arc::new(ViewTable::new(flatten(one_row, Self::NAME, call.exprs().to_vec(), &settings)?, None)))
    }
}

impl RelationPlanner for Flatten {
    fn plan_relation(
        &self,
        factor: TableFactor,
        sql: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        Ok(match FlattenCall::of(&factor)? {
            Some(call) => {
                let plan = call.plan(None, sql, &Settings::default())?;
                RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None)))
            }
            None => RelationPlanning::Original(Box::new(factor)),
        })
    }
}
