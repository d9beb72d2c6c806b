//! Runs a pipe on chunks whose files another process commits.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use tokio::sync::Semaphore;

use super::{Chunk, Run, RunningPipe};
use crate::commit::{ChunkOutput, InputProperties, Stage, TaskOutput};
use crate::error::{Error, Result};

/// After this much input the files are closed and new ones begun, so that none grows without bound.
const BYTES_PER_FILE: usize = 1 << 30;

/// Produces a [`TaskOutput`]. Each of its entries is a run of consecutive chunks of one input.
pub(crate) struct DetachedTask {
    pipe: Arc<RunningPipe>,
    properties: &'static InputProperties,
    parallelism: Arc<Semaphore>,
    stage: Stage,
    /// The chunks that write into the open files, each with its entry.
    running: Vec<(usize, SpawnedTask<Result<ChunkOutput>>)>,
    /// The size of their input.
    open_bytes: usize,
    output: TaskOutput,
    undecodable: BTreeMap<usize, Error>,
}

impl DetachedTask {
    pub(crate) fn new(pipe: Arc<RunningPipe>, properties: &'static InputProperties, entries: usize) -> Self {
        let mut output = TaskOutput::default();
        output.entries.resize_with(entries, ChunkOutput::default);
        let parallelism = Arc::new(Semaphore::new(Semaphore::MAX_PERMITS));
        Self {
            pipe,
            properties,
            parallelism,
            stage: Stage::default(),
            running: Vec::new(),
            open_bytes: 0,
            output,
            undecodable: BTreeMap::new(),
        }
    }

    /// Starts the pipe on the next chunk of an entry, after waiting for room.
    pub(crate) async fn submit(
        &mut self,
        entry: usize,
        input: Arc<str>,
        records_before: u64,
        chunk: Chunk,
    ) -> Result<()> {
        if self.open_bytes >= BYTES_PER_FILE {
            self.close_files().await?;
        }
        self.open_bytes += chunk.byte_len();
        let (pipe, bound) = (Arc::clone(&self.pipe), self.pipe.accepting().await?);
        let admission = pipe.workers.admit(bound.definition.id, &chunk, &self.parallelism).await?;
        let run = Run::new(&pipe, bound, chunk, input, records_before)?;
        let writing = run.write(None, self.stage.for_entry(entry), self.properties, admission);
        self.running.push((entry, SpawnedTask::spawn(writing)));
        Ok(())
    }

    /// Waits for the chunks, and makes their files durable. It also gives the entries that could not be decoded whole.
    pub(crate) async fn finish(mut self) -> Result<(TaskOutput, BTreeMap<usize, Error>)> {
        self.close_files().await?;
        Ok((self.output, self.undecodable))
    }

    async fn close_files(&mut self) -> Result<()> {
        for (entry, task) in mem::take(&mut self.running) {
            match task.await.map_err(Error::stopped)? {
                Err(error) if error.is_undecodable() => _ = self.undecodable.entry(entry).or_insert(error),
                output => self.output.entries[entry].add(output?),
            }
        }
        self.open_bytes = 0;
        self.output.add_files(&self.stage).await
    }
}
