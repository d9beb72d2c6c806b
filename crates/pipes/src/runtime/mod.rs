//! Takes chunks of records from channels, files and pipelines to a committed table, exactly once.
//!
//! Each input is a `Lane`. It submits chunks to its table's `Committer`, which numbers them into the open
//! *round* and starts a `Job` for each. Jobs run on all cores and write into the round's shared files.
//! When a round is due, the committer waits for its jobs and commits the files together with every lane's
//! new position. Chunks join rounds in order and rounds commit in order, so what is committed of an input is
//! always an unbroken prefix.
//!
//! A commit of channels outlasts an outage. A lane that meets any other failure is dead: nothing more of it commits,
//! and its owner starts again from the stored position.

mod batch;
mod bound;
mod channel;
mod channels;
mod chunks;
mod committer;
mod default_pipe;
mod detached;
mod job;
mod lane;
mod meter;
mod outage;
mod progress;
mod records;
mod rejected;
mod round;
mod running;
mod staging;
mod status;
mod until_bad;
mod workers;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use datafusion_pipes_table::Table;
use parking_lot::Mutex;
use uuid::Uuid;

pub(crate) use self::batch::Batch;
pub(crate) use self::bound::{BoundPipe, dimensions_of};
pub use self::channel::{Channel, ChannelStatus, Receipt};
pub(crate) use self::chunks::Chunks;
pub(crate) use self::committer::{Committer, Pace};
pub(crate) use self::detached::{Arrivals, Detached, Shipment};
pub(crate) use self::job::Work;
pub(crate) use self::lane::{Lane, Mark};
pub(crate) use self::meter::Meters;
pub use self::meter::PipeFigures;
#[cfg(feature = "kafka")]
pub(crate) use self::progress::Gap;
pub(crate) use self::progress::{Counts, InputKind, Progress, Totals, stored_inputs};
pub use self::records::Records;
pub use self::rejected::RejectedRecord;
pub(crate) use self::rejected::{KEPT_EXAMPLES, Rejected, gather as gather_rejected};
pub(crate) use self::running::RunningPipe;
pub(crate) use self::status::pipe_status;
pub(crate) use self::workers::{Workers, blocking, stopped};
use crate::engine::{Engine, ObjectName};
use crate::error::{Error, ErrorKind, Result};

/// Everything that one engine is ingesting.
pub(crate) struct Ingest {
    pub(crate) workers: Workers,
    meters: Meters,
    pipes: Mutex<HashMap<ObjectName, Arc<RunningPipe>>>,
    /// By table, or under a key of its own if it is not shared. Each lives as long as one of its lanes or rounds.
    committers: Mutex<HashMap<Uuid, Weak<Committer>>>,
    is_shut_down: AtomicBool,
}

impl Ingest {
    pub(crate) fn new(workers: Workers) -> Self {
        Self {
            workers,
            meters: Meters::default(),
            pipes: Mutex::default(),
            committers: Mutex::default(),
            is_shut_down: AtomicBool::new(false),
        }
    }

    pub(crate) fn pipe(&self, name: &ObjectName) -> Arc<RunningPipe> {
        let mut pipes = self.pipes.lock();
        // Names may come from a network, and most of those may be of no pipe.
        if pipes.len() == pipes.capacity() {
            pipes.retain(|_, pipe| Arc::strong_count(pipe) > 1 || !pipe.is_unbound());
        }
        Arc::clone(pipes.entry(name.clone()).or_insert_with(|| Arc::new(RunningPipe::new(name.clone()))))
    }

    /// Commits what was accepted, refuses anything more, and frees the lookup indexes.
    pub(crate) async fn shutdown(&self) -> Result<()> {
        self.is_shut_down.store(true, Ordering::SeqCst);
        let committers: Vec<_> = self.committers.lock().values().filter_map(Weak::upgrade).collect();
        let results = futures::future::join_all(committers.iter().map(|committer| committer.drain())).await;
        let pipes = std::mem::take(&mut *self.pipes.lock());
        for pipe in pipes.values() {
            pipe.unbind().await;
        }
        results.into_iter().collect()
    }

    pub(crate) fn check_running(&self) -> Result<()> {
        if self.is_shut_down.load(Ordering::SeqCst) {
            return Err(Error::new(
                ErrorKind::Other,
                "these pipes have been shut down, and accept no more records",
            ));
        }
        Ok(())
    }
}

impl Engine {
    /// Runs after each commit of a round, before its lanes hear of it.
    fn committed(&self, table: &Table) {
        self.lake.note_insert(table);
    }

    /// The committer that all of a table's channels and loads share.
    pub(crate) fn committer(self: &Arc<Self>, table: &Table) -> Arc<Committer> {
        self.committer_for(table.uuid(), table, Pace { interval: self.commit_interval, parallelism: None })
    }

    /// A committer for one writer alone.
    pub(crate) fn own_committer(self: &Arc<Self>, table: &Table, pace: Pace) -> Arc<Committer> {
        self.committer_for(Uuid::new_v4(), table, pace)
    }

    fn committer_for(self: &Arc<Self>, key: Uuid, table: &Table, pace: Pace) -> Arc<Committer> {
        let mut committers = self.ingest.committers.lock();
        if let Some(committer) = committers.get(&key).and_then(Weak::upgrade) {
            return committer;
        }
        committers.retain(|_, committer| committer.strong_count() > 0);
        let committer = Arc::new(Committer::new(Arc::clone(self), table.clone(), pace));
        committers.insert(key, Arc::downgrade(&committer));
        committer
    }
}

pub(crate) fn now_micros() -> i64 {
    chrono::Utc::now().timestamp_micros()
}
