//! The files of one pending commit, and which entry wrote which of their rows.
//!
//! A task borrows a file writer for each batch, so a commit has at most one for each core, however many chunks it holds.
//! At the end the writers pool the rows of small partitions, each of which then makes one file.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use datafusion::arrow::array::RecordBatch;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use datafusion_pipes_table::{FileWriter, PortableFile, Table, WrittenFile};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::context::blocking;
use crate::error::Result;

/// A chunk's number in its commit.
pub(super) type EntryId = usize;

/// Consecutive rows of a file that one entry wrote.
type Runs = Vec<(EntryId, usize)>;

/// The open files of one commit, as the task of one entry writes to them.
#[derive(Clone, Default)]
pub(crate) struct Stage {
    entry: EntryId,
    rows: Arc<Staging>,
    rejected: Arc<Staging>,
}

impl Stage {
    pub(crate) fn for_entry(&self, entry: EntryId) -> Self {
        Self { entry, ..self.clone() }
    }

    /// Blocks while `batch` is encoded.
    pub(crate) fn write_rows(
        &self,
        table: &Table,
        batch: &RecordBatch,
        pool: &Arc<dyn MemoryPool>,
    ) -> Result<()> {
        self.rows.write(self.entry, table, batch, pool)
    }

    /// The same for rows of the error table.
    pub(crate) fn write_rejected(
        &self,
        errors: &Table,
        batch: &RecordBatch,
        pool: &Arc<dyn MemoryPool>,
    ) -> Result<()> {
        self.rejected.write(self.entry, errors, batch, pool)
    }

    /// Closes the files of the rows and those of the rejected records. No task may still be writing.
    pub(super) async fn finish(&self) -> Result<(StagedFiles, StagedFiles)> {
        let (rows, rejected) = futures::join!(self.rows.finish(), self.rejected.finish());
        Ok((rows?, rejected?))
    }
}

#[derive(Default)]
struct Staging {
    idle: Mutex<Vec<Writer>>,
}

struct Writer {
    table: Table,
    files: FileWriter,
    memory: MemoryReservation,
    /// The thread whose core is likely to have the writer's dictionaries and open pages in cache.
    last_user: ThreadId,
}

impl Staging {
    fn write(
        &self,
        entry: EntryId,
        table: &Table,
        batch: &RecordBatch,
        pool: &Arc<dyn MemoryPool>,
    ) -> Result<()> {
        let user = thread::current().id();
        let mut writer = self.borrow(table, user).unwrap_or_else(|| Writer {
            table: table.clone(),
            files: table.writer(),
            memory: MemoryConsumer::new("PipeWriter").register(pool),
            last_user: user,
        });
        writer.last_user = user;
        writer.files.write_from(entry, batch)?;
        if writer.memory.try_resize(writer.files.memory_size()).is_err() {
            writer.files.flush()?;
            writer.memory.resize(writer.files.memory_size());
        }
        self.idle.lock().push(writer);
        Ok(())
    }

    fn borrow(&self, table: &Table, user: ThreadId) -> Option<Writer> {
        let mut idle = self.idle.lock();
        let fitting = idle.iter().enumerate().filter(|(_, writer)| writer.files.writes_like(table));
        let (position, _) = fitting.max_by_key(|(_, writer)| writer.last_user == user)?;
        Some(idle.swap_remove(position))
    }

    async fn finish(&self) -> Result<StagedFiles> {
        let mut writers = std::mem::take(&mut *self.idle.lock());
        if let Some((last, others)) = writers.split_last_mut() {
            for other in others {
                last.files.adopt_small_partitions(&mut other.files);
                for writer in [&*other, &*last] {
                    writer.memory.resize(writer.files.memory_size());
                }
            }
        }
        let closing = writers.into_iter().map(|Writer { table, files, memory, .. }| {
            blocking(move || {
                let _memory = memory;
                let staged = |file: WrittenFile| StagedFile {
                    table: table.clone(),
                    runs: file.origins().to_vec(),
                    file,
                };
                Ok(files.finish()?.into_iter().map(staged).collect::<Vec<_>>())
            })
        });
        Ok(StagedFiles(futures::future::try_join_all(closing).await?.into_iter().flatten().collect()))
    }
}

/// Complete files that no commit names yet.
#[derive(Default)]
pub(super) struct StagedFiles(Vec<StagedFile>);

struct StagedFile {
    table: Table,
    file: WrittenFile,
    runs: Runs,
}

/// A staged file on its way to another process.
#[derive(Serialize, Deserialize)]
pub(super) struct RemoteFile {
    file: PortableFile,
    runs: Runs,
}

impl StagedFiles {
    pub(super) fn into_remote(self) -> Result<Vec<RemoteFile>> {
        let remote = |StagedFile { file, runs, .. }| Ok(RemoteFile { file: file.to_portable()?, runs });
        self.0.into_iter().map(remote).collect()
    }

    /// Adds files of `table` from another process, whose entries are numbered from `first_entry` here.
    pub(super) async fn receive(
        &mut self,
        table: &Table,
        files: Vec<RemoteFile>,
        first_entry: EntryId,
    ) -> Result<()> {
        for RemoteFile { file, runs } in files {
            let runs = runs.into_iter().map(|(entry, rows)| (first_entry + entry, rows)).collect();
            self.0.push(StagedFile { table: table.clone(), file: table.receive(file).await?, runs });
        }
        Ok(())
    }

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
