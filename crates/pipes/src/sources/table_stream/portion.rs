//! Consumes a stream a portion at a time, for a pipeline.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::execution::SendableRecordBatchStream;
use datafusion_pipes_table::StoredFile;

use super::{Consumption, Reading, Stream};
use crate::Result;
use crate::context::{Context, ObjectName};

/// How many `METADATA$` columns follow the source's.
const METADATA_COLUMNS: usize = 3;

/// The next changes of a stream.
pub(super) struct Portion {
    pub(super) rows: SendableRecordBatchStream,
    /// The commit that lands them must go through this.
    pub(super) consumption: Consumption,
    /// Whether the stream had nothing after them.
    pub(super) is_last: bool,
}

impl Stream {
    pub(super) fn source_columns(&self) -> Vec<FieldRef> {
        let schema = self.schema();
        schema.fields()[..schema.fields().len().saturating_sub(METADATA_COLUMNS)].to_vec()
    }

    /// Whether its source reads `table`.
    pub(super) fn follows(&self, table: &ObjectName) -> bool {
        self.source.tables().iter().any(|followed| *followed.table().name() == table.table_name())
    }

    /// Whole commits of about `rows` rows together, in some of the source's `columns`, unless there are no changes.
    /// They are scanned on `cores` cores, in no particular order.
    pub(super) async fn next_portion(
        self,
        context: &Context,
        columns: &[usize],
        rows: u64,
        cores: usize,
    ) -> Result<Option<Portion>> {
        if !self.has_data(&self.offset).await? {
            return Ok(None);
        }
        let to = self.next_offset(&self.offset, Some(rows)).await?;
        let (is_last, range) = (!self.has_data(&to).await?, self.range(&self.offset, &to).await?);
        let mut state = context.host.state();
        state.config_mut().options_mut().execution.target_partitions = cores;
        let (task, columns) = (state.task_ctx(), columns.to_vec());
        let reading = Reading { stream: self, to, range };
        let rows = reading.scan(Some(&columns), state)?.execute(0, task)?;
        let consumption = Consumption::new(&context.warehouse, [Arc::new(reading)]);
        Ok(Some(Portion { rows, consumption, is_last }))
    }

    /// How many rows have been inserted into its tables and not consumed, with the initial rows if those are due.
    pub(super) async fn backlog(&self) -> Result<u64> {
        let mut from = self.offset.clone();
        let has_initial_rows = std::mem::take(&mut from.initial_rows);
        let mut files = Vec::new();
        for changes in self.range(&from, &self.next_offset(&from, None).await?).await?.tables.into_values() {
            if has_initial_rows {
                files.extend(changes.table.table().files_at(changes.from).await?);
            }
            files.extend(changes.files.added);
        }
        Ok(files.iter().map(StoredFile::rows).sum())
    }
}
