//! A commit whose files are written by other processes.
//!
//! Files that never arrive, or that arrive from a second attempt at the same task, are named by no commit. A sweep
//! deletes them.

use std::sync::Arc;

use datafusion_pipes_table::Table;
use serde::{Deserialize, Serialize};

use super::pending::{Entry, PreparedCommit};
use super::staging::RemoteFile;
use super::{ChunkEnd, ChunkOutput, Committers, InputWriter, Stage};
use crate::error::Result;

/// All that a task in another process wrote.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct TaskOutput {
    /// Each is a run of consecutive chunks of one input.
    pub(crate) entries: Vec<ChunkOutput>,
    rows: Vec<RemoteFile>,
    rejected: Vec<RemoteFile>,
}

impl TaskOutput {
    /// Closes the files of `stage`, and adds them.
    pub(crate) async fn add_files(&mut self, stage: &Stage) -> Result<()> {
        let (rows, rejected) = stage.finish().await?;
        self.rows.extend(rows.into_remote()?);
        self.rejected.extend(rejected.into_remote()?);
        Ok(())
    }
}

/// Task outputs that are to land together.
#[derive(Default)]
pub(crate) struct RemoteCommit {
    prepared: PreparedCommit,
    entries: usize,
}

impl RemoteCommit {
    /// Adds an output for `table`. `ends` has the writer of each entry and where it ends, unless it had no chunk.
    ///
    /// A writer's entries must be added in the order of its input, with none left out.
    pub(crate) async fn add(
        &mut self,
        table: &Table,
        TaskOutput { entries, rows, rejected }: TaskOutput,
        ends: Vec<Option<(Arc<InputWriter>, ChunkEnd)>>,
    ) -> Result<()> {
        let first = self.entries;
        self.entries += entries.len();
        self.prepared.rows.receive(table, rows, first).await?;
        if !rejected.is_empty() {
            self.prepared.rejected.receive(&table.errors_or_create().await?, rejected, first).await?;
        }
        for ((id, output), end) in (first..).zip(entries).zip(ends) {
            self.prepared.entries.extend(end.map(|(writer, end)| Entry { id, writer, end, output }));
        }
        Ok(())
    }

    /// Commits, and returns the table afterwards. A writer whose entries could not land has failed by then.
    pub(crate) async fn commit(self, committers: &Committers, table: Table) -> Result<Table> {
        let mut outcome = self.prepared.commit(committers, table.clone()).await?;
        let committed = outcome.table.take();
        outcome.confirm_writers();
        Ok(committed.unwrap_or(table))
    }
}
