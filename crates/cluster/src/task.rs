//! The one plan node that travels: a backfill's task, whose output is the task's reply.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BinaryArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PlanProperties};
use datafusion_pipes::backfill::Worker;
use futures::{TryStreamExt, stream};

/// A reply is cut into batches of this size, since each must fit one gRPC message.
const BATCH_BYTES: usize = 1 << 20;

/// The task stays opaque until it runs: Ballista takes an executor that cannot decode a plan for dead.
pub(crate) struct PipeTaskExec {
    pub(crate) task: Arc<[u8]>,
    worker: Worker,
    properties: Arc<PlanProperties>,
}

impl PipeTaskExec {
    pub(crate) fn new(task: Arc<[u8]>, worker: Worker) -> Self {
        let schema = Schema::new(vec![Field::new("reply", DataType::Binary, false)]);
        let properties = PlanProperties::new(
            EquivalenceProperties::new(Arc::new(schema)),
            Partitioning::UnknownPartitioning(1),
            EmissionType::Final,
            Boundedness::Bounded,
        );
        Self { task, worker, properties: Arc::new(properties) }
    }

    /// Puts the reply together again from the node's output.
    pub(crate) async fn reply(mut output: SendableRecordBatchStream) -> Result<Vec<u8>> {
        let mut reply = Vec::new();
        while let Some(batch) = output.try_next().await? {
            let parts = batch.columns().iter().filter_map(|column| column.as_binary_opt::<i32>());
            reply.extend(parts.flatten().flatten().flatten());
        }
        Ok(reply)
    }
}

impl ExecutionPlan for PipeTaskExec {
    fn name(&self) -> &'static str {
        "PipeTaskExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let (task, worker, schema) = (Arc::clone(&self.task), self.worker.clone(), self.schema());
        let batches = async move {
            // In a task of its own, since Ballista would never report a panic, and the client would wait for good.
            let running = SpawnedTask::spawn(async move { worker.run(&task, &context).await });
            let reply = running.await.map_err(|error| exec_datafusion_err!("a task stopped: {error}"))?;
            let batch = |part: &[u8]| {
                Ok(RecordBatch::try_new(Arc::clone(&schema), vec![Arc::new(BinaryArray::from(vec![part]))])?)
            };
            Result::<_>::Ok(stream::iter(reply.chunks(BATCH_BYTES).map(batch).collect::<Vec<Result<_>>>()))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::once(batches).try_flatten())))
    }
}

// Ballista logs plans, so neither of these shows the task's SQL or its files.
impl DisplayAs for PipeTaskExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for PipeTaskExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(self.name()).finish_non_exhaustive()
    }
}
