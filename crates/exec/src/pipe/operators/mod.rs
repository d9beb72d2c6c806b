//! The operators of a pipe.
//!
//! They keep no state between chunks, so one plan runs on many chunks at once. None reorders rows,
//! and none puts the rows of one record in two batches, which lets the last one drop a record whole.

mod compute;
mod filter;
mod flatten;
mod land;
mod lookup;
mod respell;
mod source;

use std::fmt::{self, Debug, Formatter};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};

pub(super) use self::compute::{Computation, Compute};
pub(super) use self::filter::Filter;
pub(super) use self::flatten::{Flatten, FlattenColumn};
pub(super) use self::land::{ElementColumns, Land};
pub(super) use self::lookup::LookupJoin;
pub(super) use self::respell::{Respell, Respelled};
pub(super) use self::source::{Reads, SourceColumn, StreamingSourceExec};
use super::run::ChunkRun;

/// The row logic of an operator with one input.
pub(super) trait Operator: Debug + Send + Sync {
    fn name(&self) -> &'static str;

    /// Cuts a batch into the pieces that `apply` gets, one at a time.
    fn cut(&self, batch: RecordBatch, _run: &ChunkRun) -> Result<Vec<RecordBatch>> {
        Ok(vec![batch])
    }

    /// The columns of the output, for a batch that has rows. `kept` are those of its columns that are passed on.
    fn apply(&self, batch: &RecordBatch, kept: Vec<ArrayRef>, run: &ChunkRun) -> Result<Vec<ArrayRef>>;
}

/// Makes an [`Operator`] a node of a DataFusion plan.
#[derive(Debug, Clone)]
pub(super) struct OperatorExec {
    operator: Arc<dyn Operator>,
    /// What follows its name in EXPLAIN.
    description: Arc<str>,
    /// The input columns that are passed on: the origins first or, in the last operator, the target's.
    kept: Arc<[usize]>,
    input: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
    /// Registered once: a plan that runs for weeks must not gain a set of counters with every chunk.
    baseline: Arc<BaselineMetrics>,
}

impl OperatorExec {
    pub(super) fn new(
        operator: Arc<dyn Operator>,
        description: Arc<str>,
        kept: Arc<[usize]>,
        input: Arc<dyn ExecutionPlan>,
        schema: SchemaRef,
    ) -> Self {
        let metrics = ExecutionPlanMetricsSet::new();
        let baseline = Arc::new(BaselineMetrics::new(&metrics, 0));
        Self { operator, description, kept, input, properties: chunk_properties(schema), metrics, baseline }
    }

    fn apply(&self, batch: &RecordBatch, run: &ChunkRun) -> Result<RecordBatch> {
        let _timer = self.baseline.elapsed_compute().timer();
        let kept = self.kept.iter().map(|&position| Arc::clone(batch.column(position))).collect();
        let output = RecordBatch::try_new(self.schema(), self.operator.apply(batch, kept, run)?)?;
        self.baseline.record_output(output.num_rows());
        Ok(output)
    }
}

impl DisplayAs for OperatorExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}: {}", self.operator.name(), self.description)
    }
}

impl ExecutionPlan for OperatorExec {
    fn name(&self) -> &str {
        self.operator.name()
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
        let Self { operator, description, kept, .. } = Self::clone(&self);
        Ok(Arc::new(Self::new(operator, description, kept, Arc::clone(input), self.schema())))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let run = ChunkRun::of(&context)?;
        let (operator, cutting_run, this) = (Arc::clone(&self.operator), Arc::clone(&run), self.clone());
        let batches = self
            .input
            .execute(partition, context)?
            .map(move |batch| -> Result<_> {
                let pieces = operator.cut(batch?, &cutting_run)?;
                Ok(stream::iter(pieces.into_iter().filter(|piece| piece.num_rows() > 0).map(Result::Ok)))
            })
            .try_flatten()
            .map(move |piece: Result<RecordBatch>| this.apply(&piece?, &run));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

/// One execution covers one chunk, so it is bounded and has a single partition.
fn chunk_properties(schema: SchemaRef) -> Arc<PlanProperties> {
    Arc::new(PlanProperties::new(
        EquivalenceProperties::new(schema),
        Partitioning::UnknownPartitioning(1),
        EmissionType::Incremental,
        Boundedness::Bounded,
    ))
}
