//! Sorts changes by the location of their row, and steps through the result.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Int64Type, SchemaRef};
use datafusion::common::Result;
use datafusion::execution::memory_pool::{GreedyMemoryPool, MemoryLimit};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::channel::mpsc::{self, Receiver, Sender};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

/// What a sort holds before it spills, when the session's memory pool has no limit to tell it.
const DEFAULT_SORT_BYTES: usize = 1 << 30;
/// The location, and whether the row stays. So of several changes to one row, a delete comes first.
const KEYS: usize = 2;

/// Where to send changes, and where they come out in order once the sender is dropped.
pub(super) fn sorter(schema: SchemaRef, context: &Arc<TaskContext>) -> Result<(Sender<RecordBatch>, Sorted)> {
    let (sender, receiver) = mpsc::channel(1);
    let key = |index: usize| {
        PhysicalSortExpr::new_default(Arc::new(Column::new(schema.field(index).name(), index)))
    };
    let order = LexOrdering::from([key(0), key(1)]);
    let changes = Received { schema: Arc::clone(&schema), receiver: Mutex::new(Some(receiver)) };
    let input =
        StreamingTableExec::try_new(Arc::clone(&schema), vec![Arc::new(changes)], None, [], false, None)?;
    let batches = SortExec::new(order, Arc::new(input)).execute(0, bounded(context)?)?;
    Ok((sender, Sorted { batches: batches.fuse(), batch: RecordBatch::new_empty(schema), row: 0 }))
}

fn bounded(context: &Arc<TaskContext>) -> Result<Arc<TaskContext>> {
    let runtime = context.runtime_env();
    if !matches!(runtime.memory_pool.memory_limit(), MemoryLimit::Infinite)
        || !runtime.disk_manager.tmp_files_enabled()
    {
        return Ok(Arc::clone(context));
    }
    let pool = Arc::new(GreedyMemoryPool::new(DEFAULT_SORT_BYTES));
    let runtime = RuntimeEnvBuilder::from_runtime_env(&runtime).with_memory_pool(pool).build_arc()?;
    Ok(Arc::new(
        TaskContext::default().with_session_config(context.session_config().clone()).with_runtime(runtime),
    ))
}

#[derive(Debug)]
struct Received {
    schema: SchemaRef,
    receiver: Mutex<Option<Receiver<RecordBatch>>>,
}

impl PartitionStream for Received {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let receiver = self.receiver.lock().take();
        Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.schema),
            stream::iter(receiver).flatten().map(Ok),
        ))
    }
}

/// The sorted changes, at one of them.
pub(super) struct Sorted {
    batches: stream::Fuse<SendableRecordBatchStream>,
    batch: RecordBatch,
    row: usize,
}

/// One change.
#[derive(Clone, Copy)]
pub(super) struct Change {
    pub(super) location: i64,
    pub(super) stays: bool,
    /// In [`Sorted::values`].
    pub(super) row: usize,
}

impl Sorted {
    /// Reads on if the batch is used up. Returns whether it moved to another.
    pub(super) async fn fill(&mut self) -> Result<bool> {
        let mut moved = false;
        while self.row == self.batch.num_rows() {
            let Some(batch) = self.batches.try_next().await? else { break };
            (self.batch, self.row, moved) = (batch, 0, true);
        }
        Ok(moved)
    }

    /// After [`Self::fill`], `None` means that there are no more.
    pub(super) fn peek(&self) -> Option<Change> {
        let location = *self.batch.column(0).as_primitive::<Int64Type>().values().get(self.row)?;
        let stays = self.batch.column(1).as_boolean().value(self.row);
        Some(Change { location, stays, row: self.row })
    }

    pub(super) fn advance(&mut self) {
        self.row += 1;
    }

    /// The updated columns of the current batch.
    pub(super) fn values(&self) -> &[ArrayRef] {
        &self.batch.columns()[KEYS..]
    }
}
