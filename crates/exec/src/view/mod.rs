//! Splits the query of a materialized view into steps that can be taken at different times.
//!
//! Rows of the base table become *states*, states merge into fewer states, and states give the results. However
//! the rows are divided and the states merged, the results are those of the query over all the rows. A state is
//! a row of plain SQL values. Without aggregation it is simply a row of the results.

mod layout;
mod shape;

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_sql::types::Settings;

use self::layout::{Layout, conform, storable_type};
pub use self::shape::base_of;
use crate::table::Column;
pub use crate::table::lookup::{VIEW_MARK, is_view};

/// A query, ready to be kept up to date.
#[derive(Debug)]
pub struct ViewPlan {
    query: LogicalPlan,
    columns: Vec<Column>,
    /// `None` without aggregation.
    layout: Option<Layout>,
    settings: Settings,
}

impl ViewPlan {
    /// Splits a query that `planner` planned, or says why it cannot be kept. `names` rename its columns.
    pub fn try_new(query: LogicalPlan, names: Option<&[String]>, planner: &Planner) -> Result<Self> {
        base_of(&query)?;
        let (state, settings) = (planner.state(), planner.settings().clone());
        let query = state.analyzer().execute_and_check(query, state.config_options(), |_, _| {})?;
        let fields = query.schema().fields();
        if let Some(names) = names.filter(|names| names.len() != fields.len()) {
            return plan_err!("{} columns are named, but the query gives {}", names.len(), fields.len());
        }
        let columns = fields.iter().enumerate().map(|(index, field)| {
            let name = names.map_or(field.name(), |names| &names[index]);
            Ok(Column::new(name, storable_type(field.data_type(), &format!("column {name}"))?))
        });
        let columns = columns.collect::<Result<Vec<_>>>()?;
        crate::table::check_distinct(&columns)?;
        Ok(Self { layout: Layout::of(&query, &settings)?, query, columns, settings })
    }

    /// The columns of the results.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The columns of the states.
    pub fn state_columns(&self) -> Vec<Column> {
        self.layout.as_ref().map_or_else(|| self.columns.clone(), Layout::columns)
    }

    /// Whether new rows can change earlier results, and not only add to them.
    pub fn aggregates(&self) -> bool {
        self.layout.is_some()
    }

    /// The states of `rows`, which have the columns of the base table.
    pub fn states_of(&self, rows: &Arc<dyn TableProvider>) -> Result<LogicalPlan> {
        let states = match &self.layout {
            Some(layout) => layout.states()?,
            None => self.named(self.query.clone())?,
        };
        let bound = states.transform_up(|mut node| {
            if let LogicalPlan::TableScan(scan) = &mut node {
                scan.source = provider_as_source(Arc::clone(rows));
            }
            Ok(Transformed::yes(node))
        });
        bound.data()
    }

    /// As few states as mean the same as `states`.
    pub fn merge(&self, states: LogicalPlan) -> Result<LogicalPlan> {
        match &self.layout {
            Some(layout) => layout.merge(states),
            None => Ok(states),
        }
    }

    /// The results that `states` stand for.
    pub fn results(&self, states: LogicalPlan) -> Result<LogicalPlan> {
        let Some(layout) = &self.layout else { return Ok(states) };
        let aggregated = layout.finish(states)?;
        let query = self.query.clone().transform_up(|node| match node {
            LogicalPlan::Aggregate(_) => Ok(Transformed::yes(aggregated.clone())),
            node => node.recompute_schema().map(Transformed::yes),
        });
        self.named(query.data()?)
    }

    /// The query's columns under the view's names, in exactly the Arrow types of their SQL types.
    fn named(&self, query: LogicalPlan) -> Result<LogicalPlan> {
        let values = query.schema().columns().into_iter().map(Expr::Column).zip(&self.columns);
        let values = values.map(|(value, column)| conform(value, query.schema(), column, &self.settings));
        let values = values.collect::<Result<Vec<_>>>()?;
        LogicalPlanBuilder::from(query).project(values)?.build()
    }
}
