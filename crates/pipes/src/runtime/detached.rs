//! A round in two halves: one process runs its jobs and writes its files, and another commits them.
//!
//! Files that never arrive, or arrive from a second attempt at the same work, are named by no commit. A sweep
//! deletes them.

use std::mem;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion_pipes_source::Chunk;
use datafusion_pipes_table::Table;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use super::job::{Job, Landed, Work};
use super::round::{Entry, WrittenRound};
use super::staging::{EntryId, ShippedFile, Stage, Staging};
use super::{Batch, Lane, Mark, RunningPipe, stopped};
use crate::engine::Engine;
use crate::error::Result;

/// After this much input the files are closed and new ones begun, so that none grows without bound.
const BYTES_PER_FILE: usize = 1 << 30;

/// The half that writes. Each of its entries is a run of consecutive chunks of one input.
pub(crate) struct Detached {
    engine: Arc<Engine>,
    pipe: Arc<RunningPipe>,
    turns: Arc<Semaphore>,
    rows: Arc<Staging>,
    rejected: Arc<Staging>,
    /// The jobs that write into the open files, and the size of their input.
    jobs: Vec<(EntryId, SpawnedTask<Result<Landed>>)>,
    open_bytes: usize,
    shipment: Shipment,
}

/// All that a [`Detached`] wrote.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Shipment {
    entries: Vec<Landed>,
    rows: Vec<ShippedFile>,
    rejected: Vec<ShippedFile>,
}

impl Detached {
    pub(crate) fn new(engine: Arc<Engine>, pipe: Arc<RunningPipe>, entries: usize) -> Self {
        let entries = std::iter::repeat_with(Landed::default).take(entries).collect();
        Self {
            engine,
            pipe,
            turns: Arc::new(Semaphore::new(Semaphore::MAX_PERMITS)),
            rows: Arc::default(),
            rejected: Arc::default(),
            jobs: Vec::new(),
            open_bytes: 0,
            shipment: Shipment { entries, ..Shipment::default() },
        }
    }

    /// Starts the pipe on the next chunk of an entry, after waiting for room.
    pub(crate) async fn submit(
        &mut self,
        entry: EntryId,
        source: &Arc<str>,
        records_before: u64,
        chunk: Chunk,
    ) -> Result<()> {
        if self.open_bytes >= BYTES_PER_FILE {
            self.close_files().await?;
        }
        let (batch, mark) = Batch::read(chunk);
        let bytes = batch.records().byte_len();
        let bound = self.pipe.accepting(&self.engine).await?;
        let admission = self.engine.ingest.workers.admit(bytes, &self.turns).await?;
        let stage = Stage { entry, rows: Arc::clone(&self.rows), rejected: Arc::clone(&self.rejected) };
        let (engine, source) = (Arc::clone(&self.engine), Arc::clone(source));
        let job = Job { engine, source, mark, records_before, stage };
        let work = Work { pipe: Arc::clone(&self.pipe), bound, batch, ran: None };
        self.jobs.push((entry, SpawnedTask::spawn(job.run(work, admission))));
        self.open_bytes += bytes;
        Ok(())
    }

    /// Waits for the jobs, and makes their files durable.
    pub(crate) async fn finish(mut self) -> Result<Shipment> {
        self.close_files().await?;
        Ok(self.shipment)
    }

    async fn close_files(&mut self) -> Result<()> {
        for (entry, job) in mem::take(&mut self.jobs) {
            self.shipment.entries[entry].absorb(job.await.map_err(stopped)??);
        }
        let (rows, rejected) = futures::try_join!(self.rows.finish(), self.rejected.finish())?;
        self.shipment.rows.extend(rows.ship()?);
        self.shipment.rejected.extend(rejected.ship()?);
        self.open_bytes = 0;
        Ok(())
    }
}

/// The half that commits: shipments that are to land together.
#[derive(Default)]
pub(crate) struct Arrivals {
    round: WrittenRound,
    entries: usize,
}

impl Arrivals {
    /// Adds a shipment for `table`. `ends` has the lane of each entry and where it ends, unless it had no chunk.
    ///
    /// A lane's entries must be added in the order of its input, with none left out.
    pub(crate) async fn add(
        &mut self,
        table: &Table,
        shipment: Shipment,
        ends: Vec<Option<(Arc<Lane>, Mark)>>,
    ) -> Result<()> {
        let Shipment { entries, rows, rejected } = shipment;
        let first = self.entries;
        self.entries += entries.len();
        self.round.rows.receive(table, rows, first).await?;
        if !rejected.is_empty() {
            self.round.rejected.receive(&table.errors_or_create().await?, rejected, first).await?;
        }
        for ((id, result), end) in (first..).zip(entries).zip(ends) {
            self.round.entries.extend(end.map(|(lane, mark)| Entry { id, lane, mark, result }));
        }
        Ok(())
    }

    /// Commits as any round does, and gives the table afterwards. A lane that could not land is dead then.
    pub(crate) async fn commit(self, engine: &Arc<Engine>, table: Table) -> Result<Table> {
        let mut outcome = self.round.commit(engine, table.clone()).await?;
        let committed = outcome.table.take().inspect(|table| engine.committed(table));
        outcome.tell_lanes();
        Ok(committed.unwrap_or(table))
    }
}
