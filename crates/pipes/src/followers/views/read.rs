//! Reads a view: its stored states and those of the rows not yet absorbed, merged and finished.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::plan_err;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::{TryStreamExt, future, stream};

use super::Views;
use super::sources::scan;
use super::view::{View, ViewVersion, schema_of};
use crate::context::definitions::ViewDefinition;
use crate::{Error, ErrorKind, Result};

/// A view as a table. A host may keep it for good, so each scan starts from the latest definition.
#[derive(Debug)]
pub(super) struct ViewProvider {
    pub(super) views: Arc<Views>,
    pub(super) view: Arc<View>,
}

impl ViewProvider {
    /// A view's states are deleted as soon as it is rebuilt, which is no reason to call it stale.
    async fn version(&self) -> Result<(Arc<View>, ViewVersion)> {
        let mut view = self.latest().await?;
        loop {
            match view.version().await {
                Ok(version) => return Ok((view, version)),
                Err(error) => {
                    let failed = std::mem::replace(&mut view, self.latest().await?);
                    if failed.definition.id == view.definition.id {
                        return Err(error);
                    }
                }
            }
        }
    }

    async fn latest(&self) -> Result<Arc<View>> {
        let name = self.view.definition.name();
        let latest = match self.views.definition(name).await? {
            Some(definition) if definition.id == self.view.definition.id => {
                return Ok(Arc::clone(&self.view));
            }
            Some(definition) => self.views.plan(definition).await?,
            None => return Err(Error::not_found("materialized view", name)),
        };
        if latest.plan.columns() != self.view.plan.columns() {
            return Err(Error::invalid_input(format!(
                "the columns of materialized view {name} changed after this query was planned; plan it again"
            )));
        }
        Ok(Arc::new(latest))
    }
}

#[async_trait]
impl TableProvider for ViewProvider {
    fn schema(&self) -> SchemaRef {
        schema_of(self.view.plan.columns().iter().map(|column| (&column.name, &column.sql_type)))
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        _state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let (view, version) = self.version().await?;
        let mut results = LogicalPlanBuilder::from(view.plan.results(view.all_states(&version).await?)?);
        if let Some(projection) = projection {
            results = results.select(projection.iter().copied())?;
        }
        // Whoever wrote these rows may not look after views, and the next read should not pay for them again.
        if version.is_behind() {
            self.views.schedule(view.definition.id, Duration::ZERO);
        }
        Ok(view.compile(&results.build()?).await?)
    }

    async fn insert_into(
        &self,
        _state: &dyn Session,
        _input: Arc<dyn ExecutionPlan>,
        _operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let definition = &self.view.definition;
        plan_err!(
            "{} is a materialized view; insert into its table {}",
            definition.name(),
            definition.base.name
        )
    }
}

impl View {
    async fn all_states(&self, version: &ViewVersion) -> Result<LogicalPlan> {
        // Planned even when there are no new rows, since that finds a column that the base has lost.
        let new = self.pending(version).await?;
        let stored = scan(version.states.clone())?;
        if !version.is_behind() {
            return Ok(stored);
        }
        let new = scan(StreamingTable::try_new(Arc::clone(&new.schema), vec![Arc::new(new)])?)?;
        Ok(LogicalPlanBuilder::from(stored).union(new)?.build()?)
    }

    /// Computes the states that are not yet stored, and so finds a row on which the view fails.
    pub(super) async fn count_new_states(&self, version: &ViewVersion) -> Result<usize> {
        let states = self.pending(version).await?.execute(self.task_context());
        let count = states.try_fold(0, |count, batch| future::ok(count + batch.num_rows())).await?;
        // Without GROUP BY, even no rows have a state.
        Ok(if version.is_behind() { count } else { 0 })
    }

    async fn pending(&self, version: &ViewVersion) -> Result<Pending> {
        Ok(Pending {
            view: Arc::clone(&self.definition),
            schema: version.states.schema(),
            plan: self.new_states(version).await?,
        })
    }
}

/// The states that are not yet stored. Every column is computed, so that a row fails here as it will when absorbed.
#[derive(Debug)]
struct Pending {
    view: Arc<ViewDefinition>,
    schema: SchemaRef,
    plan: Arc<dyn ExecutionPlan>,
}

impl PartitionStream for Pending {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (view, schema) = (Arc::clone(&self.view), Arc::clone(&self.schema));
        let states = stream::iter([execute_stream(Arc::clone(&self.plan), context)])
            .try_flatten()
            .and_then(move |batch| future::ready(batch.with_schema(Arc::clone(&schema)).map_err(Into::into)))
            .map_err(move |error| match Error::from(error) {
                error if error.kind() == ErrorKind::InvalidInput => view.failed(error).into(),
                error => error.into(),
            });
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), states))
    }
}
