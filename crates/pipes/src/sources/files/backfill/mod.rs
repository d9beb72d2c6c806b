//! A load whose reading and writing are done elsewhere, as tasks that anything may carry to a [`Worker`](crate::backfill::Worker).
//!
//! A task is some small files, or a section of a large one. It plans the pipe again from its SQL text, against the
//! dimension snapshots of the backfill's start, and replies with the data files that it wrote. Only the client
//! commits, and only one reply to each task, with the same positions as a load on one machine.

mod message;
mod pass;
mod worker;

use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use datafusion::error::DataFusionError;
use datafusion_pipes_exec::table::SqlTable;
use datafusion_pipes_source::{Input, Listing, Wanted};
use datafusion_pipes_table::PinnedSnapshot;
use futures::future::BoxFuture;
use uuid::Uuid;

pub(crate) use self::message::Setup;
use self::message::{Failure, Reply, Task, decode, encode};
use self::pass::Pass;
pub(crate) use self::worker::TaskRunners;
use super::load::{LoadOwner, report};
use super::{Load, LoadReport, OnError};
use crate::context::definitions::{PipeDefinition, PortablePipe};
use crate::context::{Backoff, Context};
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::{RunningPipe, Runtime, dimensions_of};
use crate::sources::{Owner, RunOptions, SourceContext, SourceError};

/// The name by which users turn on a line for each task and commit.
const LOG_TARGET: &str = "datafusion_pipes::load";

/// A smaller task would cost more to schedule than to run, and a larger one would hold up the commits behind it.
const MIN_TASK_BYTES: u64 = 32 << 20;
const MAX_TASK_BYTES: u64 = 512 << 20;
/// How often a task is sent again after a retryable failure.
const RETRIES: usize = 4;
const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_mins(1) };

/// Has some [`Worker`](crate::backfill::Worker) run a task at least once, and gives one of its replies.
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
        let (runtime, context) = (&load.runtime, &*load.runtime.context);
        let Listing { inputs, hidden } = load.inputs().await?;
        check_can_spread(&load, &inputs)?;
        let name = context.pipe_name(&load.pipe).await?;
        let running = runtime.pipe(&name);
        let _turn = running.take_turn().await;

        let pipe = context.pipe(&name).await?;
        let in_pipe = |error: Error| error.context(pipe.title());
        let target = pipe.target_in(context).await.map_err(in_pipe)?;
        // Only the workers read records, and they know which names the pipe wants.
        let mut source = load.source(inputs, &pipe, Wanted::default())?;
        let total_bytes = source.progress.total_bytes.unwrap_or_default();
        let tasks = spread.tasks.max(1);
        let fair_share = (total_bytes / tasks as u64).clamp(MIN_TASK_BYTES, MAX_TASK_BYTES);
        let setup = Setup {
            id: Uuid::new_v4(),
            warehouse: context.warehouse.location().to_owned(),
            catalog: context.lake.name().to_owned(),
            pipe: PortablePipe::new(&pipe, &context.functions().await?),
            target: target.table().uuid(),
            dimensions: pin_dimensions(context, &pipe, &target).await.map_err(in_pipe)?,
            limits: context.limits(),
            file_format: load.file_format(&pipe),
            if_changed: load.if_changed,
            task_bytes: spread.task_bytes.unwrap_or(fair_share).max(1),
        };

        let check = Check { runtime: Arc::clone(runtime), pipe: Arc::new(pipe) };
        let (definition, options) = ((&*check.pipe, target.table()), RunOptions::default());
        let mut context = SourceContext::new(runtime, &running, definition, &source, check.clone(), options);
        load.follow_renames(&mut source, &mut context).await?;
        let backfill = Backfill { check, setup, dispatch: spread.dispatch, tasks };
        while !source.is_done() {
            Box::pin(Pass::plan(&backfill, &mut source, &mut context).await?.run()).await?;
        }
        Ok(report(source, hidden, &backfill.check.pipe, &target))
    })
}

struct Backfill {
    check: Check,
    setup: Setup,
    dispatch: Dispatch,
    tasks: usize,
}

/// Checks a backfill's pipe without binding it, since the client has no use for its lookup indexes.
#[derive(Clone)]
struct Check {
    runtime: Arc<Runtime>,
    /// As it was at the start.
    pipe: Arc<PipeDefinition>,
}

impl Check {
    async fn may_commit(&self) -> Result<()> {
        self.runtime.committers.check_running()?;
        let pipe = self.runtime.context.pipe(&self.pipe.name).await?;
        LoadOwner(self.pipe.id).check_pipe(&pipe)?;
        pipe.check_not_paused()
    }
}

impl Owner for Check {
    fn check_definition<'a>(&'a self, _: &'a RunningPipe) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(async { Ok(self.may_commit().await?) })
    }
}

impl Backfill {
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
            .retry(BACKOFF.builder().with_max_times(RETRIES))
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
    context: &Context,
    pipe: &PipeDefinition,
    target: &SqlTable,
) -> Result<Vec<PinnedSnapshot>> {
    let mut pins = Vec::new();
    for dimension in dimensions_of(context, pipe, target).await? {
        let Some(stored) = dimension.provider.downcast_ref::<SqlTable>() else {
            return Err(Error::invalid_input(format!(
                "executors cannot read {}, which is not a stored table; copy it into one",
                dimension.name
            )));
        };
        pins.push(stored.table().pin());
    }
    Ok(pins)
}
