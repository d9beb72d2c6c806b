//! Finds each part of the host's plan that streams, and puts it behind a table provider.
//!
//! It runs after every analyzer rule, so those see the plan as it was written, and before every optimizer rule, since
//! DataFusion's would move expressions to where a failure no longer belongs to one record.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{Transformed, TreeNodeRecursion};
use datafusion::common::{Result, TableReference};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, Projection, TableType};
use datafusion::optimizer::{OptimizerConfig, OptimizerRule};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use super::exec::StreamingQueryExec;
use super::source;
use crate::pipe::PLAN_STREAMS;
use crate::pipe::stateless::{PIPE, source_of};

#[derive(Debug)]
pub(super) struct PlanStreams;

impl OptimizerRule for PlanStreams {
    fn name(&self) -> &str {
        PLAN_STREAMS
    }

    fn rewrite(&self, plan: LogicalPlan, config: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        // PREPARE optimizes with no session, and before the analyzer. EXECUTE brings the plan here again.
        if config.function_registry().is_none() || !reads_source(&plan)? {
            return Ok(Transformed::no(plan));
        }
        plan.apply_with_subqueries(|node| {
            if node.inputs().into_iter().any(is_endless) {
                PIPE.check(node, is_endless)?;
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        plan.transform_down_with_subqueries(|node| {
            match source_of(&node).filter(|scan| source::of(scan).is_some()) {
                Some(scan) => {
                    let name = scan.table_name.clone();
                    Ok(Transformed::new(behind_provider(node, name)?, true, TreeNodeRecursion::Jump))
                }
                None => Ok(Transformed::no(node)),
            }
        })
    }
}

fn is_source(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::TableScan(scan) if source::of(scan).is_some())
}

fn reads_source(plan: &LogicalPlan) -> Result<bool> {
    let stop =
        |node: &_| Ok(if is_source(node) { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue });
    Ok(plan.apply_with_subqueries(stop)? == TreeNodeRecursion::Stop)
}

/// What follows a LIMIT has an end, and is DataFusion's to run.
fn is_endless(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Limit(limit) if limit.fetch.is_some() => false,
        _ => is_source(plan) || plan.inputs().into_iter().any(is_endless),
    }
}

/// A scan, under the source's `name`, that has the columns of `plan`.
fn behind_provider(plan: LogicalPlan, name: TableReference) -> Result<LogicalPlan> {
    let columns = Arc::clone(plan.schema());
    let is_unique = columns.fields().iter().map(|field| field.name()).all_unique();
    let fields = columns.fields().iter().enumerate().map(|(at, field)| {
        field.as_ref().clone().with_name(if is_unique { field.name().clone() } else { format!("#{at}") })
    });
    let schema = Arc::new(Schema::new_with_metadata(fields.collect_vec(), columns.metadata().clone()));
    let scan =
        LogicalPlanBuilder::scan(name, provider_as_source(Arc::new(StreamingQuery { plan, schema })), None)?;
    let restored = scan.schema().columns().into_iter().zip(columns.iter()).map(|(column, (table, field))| {
        if column.relation.as_ref() == table && is_unique {
            Expr::Column(column)
        } else {
            Expr::Column(column).alias_qualified(table.cloned(), field.name())
        }
    });
    Projection::try_new(restored.collect(), Arc::new(scan.build()?)).map(LogicalPlan::Projection)
}

/// The rows of a plan that streams.
#[derive(Debug)]
struct StreamingQuery {
    plan: LogicalPlan,
    schema: SchemaRef,
}

#[async_trait]
impl TableProvider for StreamingQuery {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(wanted) =
            projection.filter(|wanted| !wanted.iter().copied().eq(0..self.schema.fields().len()))
        else {
            return StreamingQueryExec::plan(self.schema(), self.plan.clone(), state);
        };
        let columns = self.plan.schema().columns();
        let selected = wanted.iter().map(|&at| Expr::Column(columns[at].clone())).collect();
        let plan = LogicalPlan::Projection(Projection::try_new(selected, Arc::new(self.plan.clone()))?);
        StreamingQueryExec::plan(Arc::new(self.schema.project(wanted)?), plan, state)
    }
}
