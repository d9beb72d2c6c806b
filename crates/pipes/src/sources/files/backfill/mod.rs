//! A load whose reading and writing are done elsewhere, as tasks that anything may carry to a [`Worker`].
//!
//! A task is some small files, or a section of a large one. It plans the pipe again from its SQL text, against the
//! dimension snapshots of the backfill's start, and replies with the data files that it wrote. Only the client
//! commits, and only one reply to each task, with the same positions as a load on one machine.

mod message;
mod pass;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use datafusion::error::DataFusionError;
use datafusion_pipes_exec::table::SqlTable;
use datafusion_pipes_source::Input;
use datafusion_pipes_table::PinnedSnapshot;
use futures::future::BoxFuture;
use uuid::Uuid;

use self::message::{Failure, Reply, Setup, Task, decode, encode};
use self::pass::Pass;
pub use self::worker::{Configure, Worker};
use super::file::{File, report};
use super::run::check_same_pipe;
use super::{Load, LoadProgress, LoadReport, OnError};
use crate::definitions::{PipeDefinition, PortablePipe};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};
use crate::ingest::dimensions_of;

/// A smaller task would cost more to schedule than to run, and a larger one would hold up the commits behind it.
const MIN_TASK_BYTES: u64 = 32 << 20;
const MAX_TASK_BYTES: u64 = 512 << 20;
/// How often a task is sent again after a failure that may pass. The pauses double, from a second.
const RETRIES: usize = 4;

/// Has some [`Worker`] run a task at least once, and gives one of its replies.
pub type Dispatch =
    Arc<dyn Fn(Vec<u8>) -> BoxFuture<'static, Result<Vec<u8>, DataFusionError>> + Send + Sync>;

/// How a load is spread over workers.
pub struct Spread {
    /// What carries the tasks.
    pub dispatch: Dispatch,
    /// How many may be out at once.
    pub tasks: usize,
    /// About how much input makes one. By default it follows from the size of all of it.
    pub task_bytes: Option<u64>,
}

/// Runs `load` on workers, and returns once it is committed.
pub fn run(load: Load, spread: Spread) -> BoxFuture<'static, Result<LoadReport>> {
    Box::pin(async move {
        let engine = &load.engine;
        let inputs = load.inputs().await?;
        check_can_spread(&load, &inputs)?;
        let name = engine.pipe_name(&load.pipe).await?;
        let running = engine.ingest.pipe(&name);
        let _turn = running.start_loading().await;

        let pipe = engine.find_pipe(&*engine.definitions().await?, &name).await?;
        let in_pipe = |error: Error| error.context(pipe.title());
        let target = pipe.target_in(engine).await.map_err(in_pipe)?;
        let total_bytes: u64 = inputs.iter().filter_map(Input::size).sum();
        let tasks = spread.tasks.max(1);
        let fair_share = (total_bytes / tasks as u64).clamp(MIN_TASK_BYTES, MAX_TASK_BYTES);
        let setup = Setup {
            id: Uuid::new_v4(),
            warehouse: engine.warehouse.location().to_owned(),
            pipe: PortablePipe::new(&pipe, &engine.functions().await?),
            target: target.table().uuid(),
            dimensions: pin_dimensions(engine, &pipe, &target).await.map_err(in_pipe)?,
            limits: engine.limits(),
            force: load.force,
            task_bytes: spread.task_bytes.unwrap_or(fair_share).max(1),
        };

        let error_table = pipe.error_table_name(&target);
        let backfill = Backfill { load: &load, pipe, setup, dispatch: spread.dispatch, tasks };
        let committer = engine.committer(target.table());
        let mut files: Vec<File> = inputs.into_iter().map(File::new).collect();
        let mut progress = LoadProgress { bytes_read: 0, total_bytes: Some(total_bytes) };
        while files.iter().any(|file| !file.is_done) {
            let table = committer.current_table().await?;
            // After the table: DROP PIPE removes the definition first, so positions that it removed never pass for new.
            backfill.check_may_commit().await?;
            let pass = Pass::plan(&backfill, &mut files, &mut progress, table).await?;
            Box::pin(pass.run()).await?;
        }
        Ok(report(files, error_table))
    })
}

struct Backfill<'a> {
    load: &'a Load,
    /// As it was at the start.
    pipe: PipeDefinition,
    setup: Setup,
    dispatch: Dispatch,
    tasks: usize,
}

impl Backfill<'_> {
    async fn check_may_commit(&self) -> Result<()> {
        let engine = &self.load.engine;
        engine.ingest.check_running()?;
        let pipe = engine.find_pipe(&*engine.definitions().await?, &self.pipe.name).await?;
        check_same_pipe(&pipe, self.pipe.id)?;
        pipe.check_not_paused()
    }

    fn send(&self, task: &Task) -> impl Future<Output = Result<Reply>> + use<> {
        let (dispatch, task) = (Arc::clone(&self.dispatch), encode(&(&self.setup, task)));
        let attempt = move || {
            let reply = dispatch(task.clone());
            async {
                let lost = |error| Error::new(ErrorKind::Retry, Error::from(error).to_string());
                decode::<Result<Reply, Failure>>(&reply.await.map_err(lost)?)?.map_err(Error::from)
            }
        };
        attempt
            .retry(ExponentialBuilder::new().with_max_times(RETRIES))
            .when(|error: &Error| error.kind() == ErrorKind::Retry)
            .notify(
                |error: &Error, _: Duration| tracing::warn!(%error, "a task failed, and will be sent again"),
            )
    }
}

fn check_can_spread(load: &Load, inputs: &[Input]) -> Result<()> {
    if load.on_error != OnError::Continue {
        return Err(Error::invalid_input(
            "a cluster reads a file's parts in any order, so it cannot stop at a bad record; load on one machine",
        ));
    }
    match inputs.iter().find(|input| !input.is_repeatable()) {
        None => Ok(()),
        Some(stream) => Err(Error::invalid_input(format!(
            "executors cannot read the stream {}; save it to shared storage, or load it on one machine",
            stream.name()
        ))),
    }
}

async fn pin_dimensions(
    engine: &Engine,
    pipe: &PipeDefinition,
    target: &SqlTable,
) -> Result<Vec<PinnedSnapshot>> {
    let mut pins = Vec::new();
    for dimension in dimensions_of(engine, pipe, target).await? {
        let Some(stored) = dimension.provider.downcast_ref::<SqlTable>() else {
            return Err(Error::invalid_input(format!(
                "executors cannot read {}, which is not a stored table; copy it into one",
                dimension.name
            )));
        };
        pins.push(stored.table().pin()?);
    }
    Ok(pins)
}
