//! Puts a step of our own, from batches to batches, into a logical plan.
//!
//! A view runs on the host's query planner, which knows no node of ours, so the step poses as a table. That also
//! keeps the optimizer from moving expressions into it or out of it.

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, internal_err};
use datafusion::datasource::provider_as_source;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, TableType};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet, Time};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, Partitioning, PlanProperties,
};
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};

/// A step that treats each partition of its input by itself.
pub(super) trait Stage: Debug + Send + Sync {
    fn name(&self) -> &'static str;

    fn schema(&self) -> SchemaRef;

    fn run(self: Arc<Self>, input: SendableRecordBatchStream) -> BoxStream<'static, Result<RecordBatch>>;
}

/// The plan that runs `stage` on `input`.
pub(super) fn plan(stage: impl Stage + 'static, input: LogicalPlan) -> Result<LogicalPlan> {
    let table = StageTable { stage: Arc::new(stage), input };
    LogicalPlanBuilder::scan("stage", provider_as_source(Arc::new(table)), None)?.build()
}

#[derive(Debug)]
struct StageTable {
    stage: Arc<dyn Stage>,
    input: LogicalPlan,
}

#[async_trait]
impl TableProvider for StageTable {
    fn schema(&self) -> SchemaRef {
        self.stage.schema()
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
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema().fields().len()).collect());
        let input = state.create_physical_plan(&self.input).await?;
        StageExec::try_new(Arc::clone(&self.stage), projection.into(), input)
    }
}

#[derive(Debug)]
struct StageExec {
    stage: Arc<dyn Stage>,
    projection: Arc<[usize]>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl StageExec {
    fn try_new(
        stage: Arc<dyn Stage>,
        projection: Arc<[usize]>,
        input: Arc<dyn ExecutionPlan>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(stage.schema().project(&projection)?)),
            Partitioning::UnknownPartitioning(input.output_partitioning().partition_count()),
            input.pipeline_behavior(),
            input.boundedness(),
        );
        Ok(Arc::new(Self {
            stage,
            projection,
            input,
            properties: Arc::new(properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }))
    }
}

impl DisplayAs for StageExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.stage.name())
    }
}

impl ExecutionPlan for StageExec {
    fn name(&self) -> &str {
        self.stage.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = children.as_slice() else { return internal_err!("{} takes one input", self.name()) };
        Self::try_new(Arc::clone(&self.stage), Arc::clone(&self.projection), Arc::clone(input))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let projection = Arc::clone(&self.projection);
        let metrics = BaselineMetrics::new(&self.metrics, partition);
        let (own, waiting) = (metrics.elapsed_compute().clone(), Time::new());
        let input = timed(self.input.execute(partition, context)?, waiting.clone());
        let mut batches =
            Arc::clone(&self.stage).run(Box::pin(RecordBatchStreamAdapter::new(self.input.schema(), input)));
        // The stage's own time is that of a poll, less what its input took of it.
        let projected = stream::poll_fn(move |cx| {
            let (began, waited) = (Instant::now(), waiting.value());
            let polled =
                batches.poll_next_unpin(cx).map(|it| it.map(|batch| Ok(batch?.project(&projection)?)));
            own.add_duration(
                began.elapsed().saturating_sub(Duration::from_nanos((waiting.value() - waited) as u64)),
            );
            metrics.record_poll(polled)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), projected)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

fn timed(mut batches: SendableRecordBatchStream, time: Time) -> impl Stream<Item = Result<RecordBatch>> {
    stream::poll_fn(move |cx| {
        let _timer = time.timer();
        batches.poll_next_unpin(cx)
    })
}
