//! Counts what each pipe and pipeline has done in this process, for monitoring.
//!
//! Unlike the counts in a table's positions, these only grow, and reading them touches no table.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{Counts, Lane};
use crate::Pipes;
use crate::definitions::PipeDefinition;
use crate::engine::{Engine, ObjectName};
use crate::error::{ErrorKind, Result};

/// What a pipe or a pipeline has committed in this process, and what is waiting to be.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct PipeFigures {
    /// As SQL would write it.
    pub name: String,
    /// Whether it is a pipeline, which may have the same name as a pipe.
    pub is_pipeline: bool,
    /// Records read, whatever became of them.
    pub records: u64,
    /// The size of their JSON text.
    pub bytes: u64,
    /// Rows added to the table.
    pub rows_inserted: u64,
    /// Records that gave no row.
    pub records_filtered: u64,
    /// Records set aside as bad.
    pub records_rejected: u64,
    /// Lookups that found no row, by dimension.
    pub lookup_misses: BTreeMap<String, u64>,
    /// Commits that it had a part in.
    pub commits: u64,
    /// How long those took in all, each from when it was due.
    pub commit_time: Duration,
    /// How long ago the last one ended.
    pub commit_age: Option<Duration>,
    /// How long the oldest chunk that is accepted has been waiting for its commit.
    pub lag: Duration,
}

/// By name, and by whether that is a pipeline's.
#[derive(Default)]
pub(crate) struct Meters(Mutex<BTreeMap<(ObjectName, bool), Arc<Meter>>>);

#[derive(Default)]
pub(super) struct Meter(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    totals: PipeFigures,
    last_commit: Option<Instant>,
    /// When each waiting chunk was accepted, by its ticket.
    waiting: BTreeMap<u64, Instant>,
    tickets: u64,
}

/// A chunk that counts towards the lag until this is dropped.
pub(super) struct Waiting {
    meter: Arc<Meter>,
    ticket: u64,
    pub(super) bytes: usize,
}

/// Times one commit for each pipe that has a part in it.
pub(super) struct CommitTimer {
    meters: Vec<Arc<Meter>>,
    began: Instant,
}

impl Pipes {
    /// The figures of each pipe and pipeline that still exists, and has had records from this process.
    ///
    /// It waits no longer than `patience` to learn which have been dropped.
    pub fn pipe_figures(&self, patience: Duration) -> BoxFuture<'_, Vec<PipeFigures>> {
        Box::pin(async move {
            let meters = &self.engine.ingest.meters;
            // The figures matter most while the warehouse fails or is silent.
            _ = timeout(patience, meters.forget_dropped(&self.engine)).await;
            let read = |((name, is_pipeline), meter): (&(ObjectName, bool), &Arc<Meter>)| PipeFigures {
                name: name.to_string(),
                is_pipeline: *is_pipeline,
                ..meter.read()
            };
            meters.0.lock().iter().map(read).collect()
        })
    }
}

impl Meters {
    pub(super) fn of(&self, pipe: &PipeDefinition) -> Arc<Meter> {
        Arc::clone(self.0.lock().entry((pipe.name.clone(), pipe.reads.is_some())).or_default())
    }

    async fn forget_dropped(&self, engine: &Engine) -> Result<()> {
        // Before the definitions, so that a pipe which is newer than those is not taken for a dropped one.
        let metered: Vec<_> = self.0.lock().keys().cloned().collect();
        let definitions = engine.definitions().await?;
        for (name, is_pipeline) in metered {
            let is_dropped = if is_pipeline {
                definitions.streaming.pipeline(&name).is_none()
            } else {
                let found = engine.find_pipe(&definitions, &name).await;
                found.is_err_and(|error| error.kind() == ErrorKind::NotFound)
            };
            if is_dropped {
                self.0.lock().remove(&(name, is_pipeline));
            }
        }
        Ok(())
    }
}

impl Meter {
    pub(super) fn accept(self: &Arc<Self>, bytes: usize) -> Waiting {
        let tally = &mut *self.0.lock();
        tally.tickets += 1;
        tally.waiting.insert(tally.tickets, Instant::now());
        Waiting { meter: Arc::clone(self), ticket: tally.tickets, bytes }
    }

    /// Adds what a commit took one lane's counts `from` and `to`.
    pub(super) fn add_committed(&self, from: &Counts, to: &Counts, bytes: usize) {
        let totals = &mut self.0.lock().totals;
        totals.records += to.records - from.records;
        totals.bytes += bytes as u64;
        totals.rows_inserted += to.rows - from.rows;
        totals.records_filtered += to.filtered - from.filtered;
        totals.records_rejected += to.rejected - from.rejected;
        for (dimension, lookups) in &to.lookups {
            let earlier = from.lookups.get(dimension).map_or(0, |lookups| lookups.misses);
            *totals.lookup_misses.entry(dimension.clone()).or_default() += lookups.misses - earlier;
        }
    }

    fn read(&self) -> PipeFigures {
        let tally = self.0.lock();
        PipeFigures {
            commit_age: tally.last_commit.as_ref().map(Instant::elapsed),
            lag: tally.waiting.values().next().map(Instant::elapsed).unwrap_or_default(),
            ..tally.totals.clone()
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.meter.0.lock().waiting.remove(&self.ticket);
    }
}

impl CommitTimer {
    pub(super) fn start(lanes: &[Arc<Lane>]) -> Self {
        let meters = lanes.iter().filter_map(|lane| lane.meter.get());
        let distinct: HashMap<_, _> = meters.map(|meter| (Arc::as_ptr(meter), meter)).collect();
        Self { meters: distinct.into_values().cloned().collect(), began: Instant::now() }
    }

    /// The commit has landed.
    pub(super) fn stop(self) {
        for meter in self.meters {
            let mut tally = meter.0.lock();
            tally.totals.commits += 1;
            tally.totals.commit_time += self.began.elapsed();
            tally.last_commit = Some(Instant::now());
        }
    }
}
