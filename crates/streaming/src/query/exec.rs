//! Runs a pipe's operators on each chunk of a streaming source, several chunks at a time.
//!
//! It has one partition, so its rows keep the order of their records. The chunks run on blocking threads, as a pipe's
//! do, and none of those ever waits for the consumer.

use std::fmt::{self, Formatter};
use std::sync::Arc;
use std::time::SystemTime;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{FieldRef, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DataFusionError, Result, exec_err, internal_err, not_impl_err};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::metrics::{
    BaselineMetrics, Count, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_pipes_source::Refused;
use futures::future::try_join_all;
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use super::chunks::Chunk;
use super::source::{self, StreamingSource};
use crate::pipe::row_expr::{batch_of, unpack};
use crate::pipe::stateless::source_of;
use crate::pipe::{
    ChunkInput, ChunkRun, Limits, PipePlan, RefreshedIndex, RejectedRecord, stream_properties,
};

/// Enough that no core waits for the reader, or for a slow chunk whose rows must come first.
const CHUNKS_AHEAD_PER_CORE: usize = 4;
/// A chunk that has made this many values goes on only when they have been taken.
const VALUES_AHEAD: usize = 2 << 20;

#[derive(Debug, Clone)]
pub(super) struct StreamingQueryExec {
    /// That of the source's table.
    name: Arc<str>,
    source: StreamingSource,
    plan: Arc<PipePlan>,
    /// The plan's operators, as the host's physical optimizer has left them.
    operators: Arc<dyn ExecutionPlan>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl StreamingQueryExec {
    /// Plans `query`, which reads a streaming source, to give the columns of `schema`.
    pub(super) fn plan(
        schema: SchemaRef,
        query: LogicalPlan,
        state: &dyn Session,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(state) = state.as_any().downcast_ref::<SessionState>() else {
            return not_impl_err!("a StreamingSource can be read only in a SessionState");
        };
        let scanned =
            source_of(&query).and_then(|scan| Some((scan.table_name.to_string().into(), source::of(scan)?)));
        let Some((name, source)) = scanned else { return internal_err!("a streaming query has no source") };
        let plan = Arc::new(PipePlan::of_query(query, source.typed.as_ref(), state.clone())?);
        let (operators, properties) = (Arc::clone(plan.root()), stream_properties(schema));
        Ok(Arc::new(Self {
            name,
            source,
            plan,
            operators,
            properties,
            metrics: ExecutionPlanMetricsSet::new(),
        }))
    }
}

impl DisplayAs for StreamingQueryExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        write!(f, "StreamingQueryExec: source={}", self.name)
    }
}

impl ExecutionPlan for StreamingQueryExec {
    fn name(&self) -> &'static str {
        "StreamingQueryExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.operators]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn with_new_children(
        self: Arc<Self>,
        children: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let [operators] = take_function_args(self.name(), children)?;
        Ok(Arc::new(Self { operators, metrics: ExecutionPlanMetricsSet::new(), ..Self::clone(&self) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (exec, limits) = (self.clone(), Limits::of(self.plan.state().config_options()));
        let baseline = BaselineMetrics::new(&self.metrics, partition);
        let rejected = MetricBuilder::new(&self.metrics).counter("rejected_records", partition);
        let start = async move {
            let load =
                |dimension| RefreshedIndex::load(dimension, exec.plan.state(), limits.max_dimension_bytes);
            let indexes = try_join_all(exec.plan.dimensions().iter().map(load)).await?;
            // Only now, so that a dimension which cannot be read does not use the stream up.
            let chunks = exec.source.take(&exec.name, limits)?;
            let execution = Arc::new(Execution { exec, indexes, baseline, rejected });
            Result::Ok(execution.rows(chunks, context.session_config().target_partitions()))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), start.try_flatten_stream())))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}

/// What the chunks of one execution share.
struct Execution {
    exec: StreamingQueryExec,
    indexes: Vec<RefreshedIndex>,
    baseline: BaselineMetrics,
    rejected: Count,
}

/// A chunk whose run has begun.
struct Running {
    run: Arc<ChunkRun>,
    batches: Box<dyn Iterator<Item = Result<RecordBatch>> + Send>,
    lines: Vec<u64>,
    refused: Vec<Refused>,
}

/// What a chunk gave in one turn on a thread.
#[derive(Default)]
struct Turn {
    batches: Vec<RecordBatch>,
    /// With their bytes. They come with the chunk's last turn.
    rejected: Vec<(RejectedRecord, Vec<u8>)>,
    rest: Option<Running>,
}

impl Execution {
    fn rows(
        self: Arc<Self>,
        chunks: impl Stream<Item = Result<Chunk>>,
        cores: usize,
    ) -> impl Stream<Item = Result<RecordBatch>> {
        // One more than the cores, so that none is idle while a thread is woken.
        let (starter, threads, mut records) = (Arc::clone(&self), Arc::new(Semaphore::new(cores + 1)), 0);
        let start = move |chunk: Result<Chunk>| {
            let (this, threads, before) = (Arc::clone(&starter), Arc::clone(&threads), records);
            records += chunk.as_ref().map_or(0, |chunk| chunk.data.len() as u64);
            joined(SpawnedTask::spawn(async move {
                let _thread = threads.acquire().await;
                joined(SpawnedTask::spawn_blocking(move || this.turn(this.start(chunk?, before)?))).await
            }))
        };
        let deliver = move |first: Turn| Arc::clone(&self).deliver(first);
        chunks.map(start).buffered(CHUNKS_AHEAD_PER_CORE * cores.max(1)).map_ok(deliver).try_flatten()
    }

    /// The rows of a chunk, from its first turn on.
    fn deliver(self: Arc<Self>, first: Turn) -> impl Stream<Item = Result<RecordBatch>> {
        let next = move |mut turn: Turn| {
            let this = Arc::clone(&self);
            async move {
                if turn.batches.is_empty()
                    && let Some(rest) = turn.rest.take()
                {
                    let runner = Arc::clone(&this);
                    turn = joined(SpawnedTask::spawn_blocking(move || runner.turn(rest))).await?;
                }
                for (record, bytes) in turn.rejected.drain(..) {
                    this.reject(record, &bytes)?;
                }
                Ok((!turn.batches.is_empty()).then(|| (turn.batches.remove(0), turn)))
            }
        };
        stream::try_unfold(first, next)
    }

    fn reject(&self, record: RejectedRecord, bytes: &[u8]) -> Result<()> {
        self.rejected.add(1);
        match &self.exec.source.on_rejected {
            Some(handler) => handler(record, bytes),
            None => {
                exec_err!("{record}; to set bad records aside and go on, use StreamingSource::on_rejected")
            }
        }
    }

    fn start(&self, Chunk { data, lines, refused }: Chunk, records_before: u64) -> Result<Running> {
        if !self.indexes.iter().all(RefreshedIndex::is_running) {
            return exec_err!("a dimension is no longer read: its scan panicked, or its runtime has ended");
        }
        let run = Arc::new(ChunkRun::new(ChunkInput {
            data,
            metadata: Vec::new(),
            source_name: Arc::clone(&self.exec.name),
            file: None,
            records_before,
            scan_time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64,
            indexes: self.indexes.iter().map(RefreshedIndex::current).collect::<Result<_>>()?,
        }));
        let batches = Box::new(run.execute(&self.exec.operators, self.exec.plan.state())?);
        Ok(Running { run, batches, lines, refused })
    }

    fn turn(&self, mut running: Running) -> Result<Turn> {
        let (mut turn, mut values) = (Turn::default(), 0);
        let stops_at_bad_record = self.exec.source.on_rejected.is_none();
        while let Some(batch) = running.batches.next().transpose()? {
            if stops_at_bad_record && (running.run.has_rejections() || !running.refused.is_empty()) {
                break;
            }
            values += batch.num_rows() * batch.num_columns().max(1);
            turn.batches.extend((batch.num_rows() > 0).then(|| self.output(&batch)).transpose()?);
            if values >= VALUES_AHEAD {
                return Ok(Turn { rest: Some(running), ..turn });
            }
        }
        Ok(Turn { rejected: self.rejected_in(running)?, ..turn })
    }

    /// `batch` in the query's own schema, in which repeated text is no dictionary.
    fn output(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (_timer, schema) = (self.baseline.elapsed_compute().timer(), self.exec.schema());
        let column = |(values, field): (&ArrayRef, &FieldRef)| match field.data_type() {
            same if same == values.data_type() => Ok(Arc::clone(values)),
            other => Ok(cast(&unpack(values)?, other)?),
        };
        let columns = batch.columns().iter().zip(schema.fields()).map(column).collect::<Result<_>>()?;
        self.baseline.record_output(batch.num_rows());
        self.baseline.output_batches().add(1);
        batch_of(&schema, columns, batch.num_rows())
    }

    /// In the order of the input.
    fn rejected_in(
        &self,
        Running { run, lines, refused, .. }: Running,
    ) -> Result<Vec<(RejectedRecord, Vec<u8>)>> {
        let (rejections, name, mut all) = (run.take_report().rejections, &self.exec.name, Vec::new());
        for (rejection, bytes) in
            rejections.iter().zip(self.exec.plan.rejected_records(&run.input.data, &rejections))
        {
            let number = run.input.records_before + u64::from(rejection.record) + 1;
            let (line, failure) =
                (lines.get(rejection.record as usize).unwrap_or(&number), &rejection.failure);
            all.push((RejectedRecord::new(name, *line, failure.place.as_deref(), &failure.reason), bytes?));
        }
        all.extend(
            refused.into_iter().map(|it| (RejectedRecord::new(name, it.line, None, &it.reason), it.bytes)),
        );
        all.sort_by_key(|(record, _)| record.line);
        Ok(all)
    }
}

async fn joined(task: SpawnedTask<Result<Turn>>) -> Result<Turn> {
    task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?
}
