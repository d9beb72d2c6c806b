//! Writes a statement's rows off the async threads, within the memory pool.

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use datafusion::common::{DataFusionError, Result, internal_datafusion_err};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion_pipes_table::{FileWriter, WrittenFile};

use super::{SqlTable, external};

/// Dropped unfinished, it removes its files.
pub(super) struct RowWriter {
    /// `None` after a failure.
    writer: Option<FileWriter>,
    memory: MemoryReservation,
}

impl RowWriter {
    pub(super) fn new(table: &SqlTable, writer: FileWriter, context: &TaskContext) -> Self {
        let memory =
            MemoryConsumer::new(format!("writer of {}", table.name())).register(context.memory_pool());
        Self { writer: Some(writer), memory }
    }

    /// Ends the row groups early when the memory pool runs short.
    pub(super) async fn write(&mut self, stored: RecordBatch) -> Result<()> {
        let mut writer = self.take()?;
        writer = blocking(move || writer.write(&stored).map(|()| writer)).await?;
        if self.memory.try_resize(writer.memory_size()).is_err() {
            writer = blocking(move || writer.flush().map(|()| writer)).await?;
            self.memory.resize(writer.memory_size());
        }
        self.writer = Some(writer);
        Ok(())
    }

    pub(super) async fn finish(mut self) -> Result<Vec<WrittenFile>> {
        let writer = self.take()?;
        blocking(move || writer.finish()).await
    }

    fn take(&mut self) -> Result<FileWriter> {
        self.writer.take().ok_or_else(|| internal_datafusion_err!("a writer was used after it failed"))
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> datafusion_pipes_table::Result<T> + Send + 'static,
) -> Result<T> {
    let done = SpawnedTask::spawn_blocking(work).join_unwind().await;
    done.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?.map_err(external)
}
