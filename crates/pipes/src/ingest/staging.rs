//! The files of one round, and which entry wrote which of their rows.
//!
//! A job borrows an open file for each batch, so a round has at most one file for each core however
//! many chunks it holds.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion_pipes_table::{FileWriter, Table, WrittenFile};
use parking_lot::Mutex;

use super::workers::{Workers, blocking};
use crate::error::Result;

/// A submission's number in its round.
pub(super) type EntryId = usize;

/// Consecutive rows of a file that one entry wrote.
type Runs = Vec<(EntryId, usize)>;

/// Where one entry's job writes.
#[derive(Clone)]
pub(super) struct Stage {
    pub(super) entry: EntryId,
    pub(super) rows: Arc<Staging>,
    pub(super) rejected: Arc<Staging>,
}

#[derive(Default)]
pub(super) struct Staging {
    idle: Mutex<Vec<OpenFile>>,
}

struct OpenFile {
    table: Table,
    writer: FileWriter,
    runs: Runs,
    memory: MemoryReservation,
}

impl Staging {
    /// Blocks while `batch` is encoded.
    pub(super) fn write(
        &self,
        entry: EntryId,
        table: &Table,
        batch: &RecordBatch,
        workers: &Workers,
    ) -> Result<()> {
        let mut file = self.borrow(table).unwrap_or_else(|| OpenFile {
            table: table.clone(),
            writer: table.writer(),
            runs: Vec::new(),
            memory: workers.reservation("PipeWriter"),
        });
        file.writer.write(batch)?;
        file.runs.push((entry, batch.num_rows()));
        if file.memory.try_resize(file.writer.memory_size()).is_err() {
            file.writer.flush()?;
            file.memory.resize(file.writer.memory_size());
        }
        self.idle.lock().push(file);
        Ok(())
    }

    fn borrow(&self, table: &Table) -> Option<OpenFile> {
        let mut idle = self.idle.lock();
        let fits = |file: &OpenFile| {
            file.table.uuid() == table.uuid() && file.table.schema_id() == table.schema_id()
        };
        let position = idle.iter().rposition(fits)?;
        Some(idle.swap_remove(position))
    }

    /// Closes the files, once no job is writing.
    pub(super) async fn finish(&self) -> Result<StagedFiles> {
        let open = std::mem::take(&mut *self.idle.lock());
        let closing = open.into_iter().map(|OpenFile { table, writer, runs, memory }| {
            blocking(move || {
                let _memory = memory;
                Ok(StagedFile { table, file: writer.finish()?, runs })
            })
        });
        futures::future::try_join_all(closing).await.map(StagedFiles)
    }
}

/// Complete files that no commit names yet.
pub(super) struct StagedFiles(Vec<StagedFile>);

struct StagedFile {
    table: Table,
    file: WrittenFile,
    runs: Runs,
}

impl StagedFiles {
    pub(super) fn files(&self) -> Vec<WrittenFile> {
        self.0.iter().map(|staged| staged.file.clone()).collect()
    }

    pub(super) fn rows_by_entry(&self) -> HashMap<EntryId, u64> {
        let mut rows = HashMap::new();
        for &(entry, count) in self.0.iter().flat_map(|staged| &staged.runs) {
            *rows.entry(entry).or_default() += count as u64;
        }
        rows
    }

    /// Leaves only the rows that `entries` wrote.
    pub(super) async fn retain(&mut self, entries: &HashSet<EntryId>) -> Result<()> {
        for StagedFile { table, file, mut runs } in std::mem::take(&mut self.0) {
            let kept = rows_of(&runs, entries);
            if kept.len() == runs.len() {
                self.0.push(StagedFile { table, file, runs });
                continue;
            }
            let rebuilt = if kept.is_empty() { None } else { table.rebuild(&file, &kept).await? };
            table.discard(vec![file]).await;
            runs.retain(|(entry, _)| entries.contains(entry));
            self.0.extend(rebuilt.map(|file| StagedFile { table, file, runs }));
        }
        Ok(())
    }
}

fn rows_of(runs: &Runs, entries: &HashSet<EntryId>) -> Vec<Range<usize>> {
    let mut end = 0;
    let ranges = runs.iter().filter_map(|(entry, rows)| {
        end += rows;
        entries.contains(entry).then_some(end - rows..end)
    });
    ranges.collect()
}
