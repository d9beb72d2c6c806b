//! The operators of a pipe.
//!
//! They keep no state between chunks, so one plan runs on many chunks at once. None reorders rows.
//! The rows of one record stay in one batch, which lets the last one drop a record whole, unless `slices` splits it.

mod compute;
mod filter;
mod flatten;
mod land;
mod lookup;
mod respell;
mod slices;
mod source;

use std::fmt::{self, Debug, Formatter};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::{Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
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
use self::slices::{Output, is_copied_by_take};
pub(super) use self::source::{Reads, SourceColumn, StreamingSourceExec};
use super::run::ChunkRun;

/// The row logic of an operator with one input.
pub(super) trait Operator: Debug + Send + Sync {
    fn name(&self) -> &'static str;

    /// Cuts a batch into the pieces that `apply` gets, one at a time.
    fn cut(&self, batch: RecordBatch, _run: &ChunkRun) -> Result<Vec<RecordBatch>> {
        Ok(vec![batch])
    }

    /// The rows that a piece turns into, for an operator that has this in place of `apply`.
    fn expand(&self, _batch: &RecordBatch, _run: &ChunkRun) -> Result<Option<Expansion>> {
        Ok(None)
    }

    /// The columns of the output, for a batch that has rows. `kept` are those of its columns that are passed on.
    fn apply(&self, _batch: &RecordBatch, _kept: Vec<ArrayRef>, _run: &ChunkRun) -> Result<Vec<ArrayRef>> {
        internal_err!("{} only expands", self.name())
    }

    /// How many values it makes for each row of `batch`.
    fn cells(&self, _batch: &RecordBatch) -> usize {
        0
    }
}

/// The rows that a batch turns into.
pub(super) struct Expansion {
    /// The input row of each.
    parents: UInt32Array,
    /// Makes the operator's own columns for some of the rows.
    columns: Box<dyn Fn(Range<usize>) -> Result<Vec<ArrayRef>> + Send>,
}

/// Makes an [`Operator`] a node of a DataFusion plan.
#[derive(Debug, Clone)]
pub(super) struct OperatorExec {
    operator: Arc<dyn Operator>,
    /// What follows its name in EXPLAIN.
    description: Arc<str>,
    /// The input columns that are passed on: the origins first or, in the last operator, the target's.
    kept: Arc<[usize]>,
    /// The input columns whose values it may copy, and that can be far larger than the chunk because they repeat.
    copied: Arc<[usize]>,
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
        (kept, copied): (Arc<[usize]>, Arc<[usize]>),
        input: Arc<dyn ExecutionPlan>,
        schema: SchemaRef,
    ) -> Self {
        let metrics = ExecutionPlanMetricsSet::new();
        let baseline = Arc::new(BaselineMetrics::new(&metrics, 0));
        Self {
            operator,
            description,
            kept,
            copied,
            input,
            properties: stream_properties(schema),
            metrics,
            baseline,
        }
    }

    fn batches(
        self,
        batch: RecordBatch,
        run: Arc<ChunkRun>,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send> {
        let expansion = {
            let _timer = self.baseline.elapsed_compute().timer();
            self.operator.expand(&batch, &run)?
        };
        let column = |&position: &usize| Arc::clone(batch.column(position));
        let (cells, copied) = if expansion.is_some() {
            let copied = self.kept.iter().map(column).filter(|kept| is_copied_by_take(kept.data_type()));
            (self.schema().fields().len(), copied.collect())
        } else {
            (self.operator.cells(&batch), self.copied.iter().map(column).collect())
        };
        let (origins, parents) = (column(&0), expansion.as_ref().map(|it| it.parents.clone()));
        let making_run = Arc::clone(&run);
        let make = move |rows| self.make(&batch, expansion.as_ref(), rows, &making_run);
        Ok(Output { origins, parents, cells, copied, make }.batches(run))
    }

    fn make(
        &self,
        batch: &RecordBatch,
        expansion: Option<&Expansion>,
        rows: Range<usize>,
        run: &ChunkRun,
    ) -> Result<RecordBatch> {
        let _timer = self.baseline.elapsed_compute().timer();
        let kept = |batch: &RecordBatch| self.kept.iter().map(|&at| Arc::clone(batch.column(at))).collect();
        let columns = match expansion {
            Some(Expansion { parents, columns }) => {
                let parents = parents.slice(rows.start, rows.len());
                let repeated = self.kept.iter().map(|&at| flatten::repeat(batch.column(at), &parents));
                repeated.chain(columns(rows)?.into_iter().map(Ok)).collect::<Result<_>>()?
            }
            None if rows.len() == batch.num_rows() => self.operator.apply(batch, kept(batch), run)?,
            None => {
                let slice = batch.slice(rows.start, rows.len());
                self.operator.apply(&slice, kept(&slice), run)?
            }
        };
        let output = RecordBatch::try_new(self.schema(), columns)?;
        self.baseline.record_output(output.num_rows());
        self.baseline.output_batches().add(1);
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

    /// Its chunks run on all cores already.
    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [input] = children.as_slice() else { return internal_err!("{} takes one input", self.name()) };
        let Self { operator, description, kept, copied, .. } = Self::clone(&self);
        Ok(Arc::new(Self::new(operator, description, (kept, copied), Arc::clone(input), self.schema())))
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
            .map(move |piece: Result<RecordBatch>| {
                this.clone().batches(piece?, Arc::clone(&run)).map(stream::iter)
            })
            .try_flatten();
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

/// A stream has no end, and its rows come in the order of its records.
///
/// An operator is given one chunk at a time, so it needs no wrapper to make it yield.
pub(crate) fn stream_properties(schema: SchemaRef) -> Arc<PlanProperties> {
    let properties = PlanProperties::new(
        EquivalenceProperties::new(schema),
        Partitioning::UnknownPartitioning(1),
        EmissionType::Incremental,
        Boundedness::Unbounded { requires_infinite_memory: false },
    );
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}
