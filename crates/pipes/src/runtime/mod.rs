//! Runs pipes on chunks of records, on all cores, and hands the results to the commit.
//!
//! A [`RunningPipe`] keeps a pipe bound to its tables. A [`Submitter`] has chunks accepted under that binding, and
//! each then goes through the one run-and-evolve loop, in [`Run`]. This layer knows no source and no format.

mod bound;
mod chunk;
mod detached;
mod gather;
mod metrics;
mod rejected;
mod run;
mod running;
mod scheduler;
mod status;
mod submit;
mod workers;
mod write;

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use datafusion_pipes_table::Table;
use parking_lot::Mutex;
use uuid::Uuid;

pub(crate) use self::bound::{BoundPipe, dimensions_of};
pub(crate) use self::chunk::{Chunk, Origin};
pub(crate) use self::detached::DetachedTask;
pub(crate) use self::gather::Gatherer;
use self::metrics::Metrics;
pub(crate) use self::rejected::Rejected;
pub(crate) use self::run::{Mode, Run};
pub(crate) use self::running::RunningPipe;
pub(crate) use self::scheduler::Scheduler;
pub(crate) use self::status::pipe_status;
pub(crate) use self::submit::{CommitPolicy, Submitter};
use self::workers::Workers;
use crate::commit::{Committer, Committers, Listeners};
use crate::context::definitions::PipeDefinition;
use crate::context::{Context, ObjectName};
use crate::error::Result;

/// The running pipes of one process, with the workers and the committers that they share.
pub(crate) struct Runtime {
    pub(crate) context: Arc<Context>,
    pub(crate) committers: Arc<Committers>,
    workers: Arc<Workers>,
    metrics: Metrics,
    pipes: Mutex<HashMap<ObjectName, Arc<RunningPipe>>>,
    /// Those of the pipelines that are running.
    private_pipes: Mutex<HashMap<Uuid, Weak<RunningPipe>>>,
}

impl Runtime {
    pub(crate) fn new(context: Arc<Context>, listeners: Listeners) -> Self {
        let (cores, pool) = (context.host.copied_config().target_partitions(), context.host.runtime_env());
        Self {
            workers: Arc::new(Workers::new(cores, Arc::clone(&pool.memory_pool))),
            committers: Arc::new(Committers::new(listeners)),
            metrics: Metrics::default(),
            pipes: Mutex::default(),
            private_pipes: Mutex::default(),
            context,
        }
    }

    /// How many chunks can run at once.
    pub(crate) fn cores(&self) -> usize {
        self.workers.cores
    }

    /// The running pipe that follows the definition called `name`.
    pub(crate) fn pipe(&self, name: &ObjectName) -> Arc<RunningPipe> {
        let mut pipes = self.pipes.lock();
        // Names may come from a network, and most of those may be of no pipe.
        if pipes.len() == pipes.capacity() {
            pipes.retain(|_, pipe| Arc::strong_count(pipe) > 1 || !pipe.is_unbound());
        }
        Arc::clone(pipes.entry(name.clone()).or_insert_with(|| RunningPipe::new(self, name.clone(), None)))
    }

    /// A running pipe that keeps `definition`, and follows only the tables and functions that it names.
    pub(crate) fn private_pipe(&self, definition: PipeDefinition) -> Arc<RunningPipe> {
        let (id, pipe) = (definition.id, RunningPipe::new(self, definition.name.clone(), Some(definition)));
        let mut all = self.private_pipes.lock();
        all.retain(|_, pipe| pipe.strong_count() > 0);
        all.insert(id, Arc::downgrade(&pipe));
        pipe
    }

    /// The latest [private pipe](Self::private_pipe) whose definition has `id`, while it is in use.
    pub(crate) fn running_pipeline(&self, id: Uuid) -> Option<Arc<RunningPipe>> {
        self.private_pipes.lock().get(&id)?.upgrade()
    }

    /// The committer that a table's writers share, unless they have a [`CommitPolicy`] of their own.
    pub(crate) fn committer(&self, table: &Table) -> Arc<Committer> {
        self.committers.get(table.uuid(), table, self.context.commit_interval)
    }

    /// Commits what was accepted, refuses anything more, and frees the lookup indexes.
    pub(crate) async fn shutdown(&self) -> Result<()> {
        let committed = self.committers.shutdown().await;
        let pipes = std::mem::take(&mut *self.pipes.lock());
        for pipe in pipes.values() {
            pipe.unbind().await;
        }
        committed.and(self.metrics.check_nothing_is_lost())
    }
}
