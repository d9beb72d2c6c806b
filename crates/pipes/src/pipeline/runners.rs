//! Keeps a runner going for each started pipeline, in a process that has asked to run them.
//!
//! A runner has one version of its pipeline. When that changes, the runner commits and ends before the next begins.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::attempt::{Attempt, BACKOFF};
use super::health::{Event, HealthStore};
use super::{DrainReport, Pipeline};
use crate::error::{ErrorKind, Result};
use crate::runtime::{Runtime, Scheduler};
use crate::sources::{CHECK_INTERVAL, SourceError, Until};

/// Keeps two processes that race for the same files from spinning.
const FENCED_DELAY: Duration = Duration::from_millis(50);

/// Runs the pipelines of one process, and knows their status.
pub(crate) struct Runners {
    pub(crate) runtime: Arc<Runtime>,
    pub(super) health: HealthStore,
    /// `None` in a process that runs no pipelines in the background. They run on the runtime that started them, and
    /// not on that of a statement, which may be busy with queries.
    running: Mutex<Option<(Home, Vec<Runner>)>>,
    /// Its one job looks for changes that other processes have made to the definitions.
    scheduler: Scheduler<()>,
    shut_down: CancellationToken,
}

/// The runtime that the pipelines run on.
struct Home {
    handle: Handle,
    /// Keeps them running until the shutdown, even if every handle is dropped. It also ends with the runtime.
    keeper: JoinHandle<()>,
}

struct Runner {
    pipeline: Arc<Pipeline>,
    stop: CancellationToken,
    task: SpawnedTask<()>,
}

impl Runners {
    pub(crate) fn new(runtime: Arc<Runtime>) -> Self {
        let (health, scheduler) = (HealthStore::new(&runtime.context), Scheduler::new(1));
        Self { runtime, health, running: Mutex::default(), scheduler, shut_down: CancellationToken::new() }
    }

    /// Runs the started pipelines from now on.
    pub(crate) async fn start(self: &Arc<Self>) -> Result<()> {
        self.runtime.committers.check_running()?;
        let mut running = self.running.lock().await;
        if running.as_ref().is_none_or(|(home, _)| home.keeper.is_finished()) {
            let runners = Arc::clone(self);
            let keeper = tokio::spawn(async move { runners.shut_down.cancelled().await });
            *running = Some((Home { handle: Handle::current(), keeper }, Vec::new()));
            self.schedule_check();
        }
        drop(running);
        self.follow_definitions().await
    }

    /// When this returns, the runners that are no longer wanted have committed and ended.
    pub(crate) fn follow_definitions(self: &Arc<Self>) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let mut running = self.running.lock().await;
            let Some((home, running)) = running.as_mut().filter(|_| !self.shut_down.is_cancelled()) else {
                return Ok(());
            };
            let definitions = self.runtime.context.definitions().await?;
            let streaming = &definitions.streaming;
            for runner in running.iter().filter(|runner| !runner.pipeline.is_in(streaming)) {
                runner.stop.cancel();
            }
            remove_stopped(running).await;
            for wanted in streaming.pipelines().filter(|pipeline| pipeline.should_run()) {
                if running.iter().all(|runner| runner.pipeline.definition.id != wanted.id) {
                    let pipeline = Arc::new(Pipeline::new(streaming, wanted.clone())?);
                    let attempt = Attempt { runners: Arc::clone(self), pipeline: Arc::clone(&pipeline) };
                    let stop = self.shut_down.child_token();
                    let _home = home.handle.enter();
                    let task = SpawnedTask::spawn(run(attempt, stop.clone()));
                    running.push(Runner { pipeline, stop, task });
                }
            }
            Ok(())
        })
    }

    /// Stores where a pipeline that has never run will start, if that depends on the moment.
    pub(crate) async fn store_start(&self, pipeline: &Pipeline) -> Result<()> {
        let (source, stored) = match pipeline.positions(&self.runtime.context).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            found => found?,
        };
        let storing = async { stored.commit(source.start_positions(&stored).await?).await };
        if let Err(SourceError::Retryable(error) | SourceError::Fatal(error)) = storing.await {
            // Its runner tries again.
            self.health.record(pipeline, Event::Retrying(&error)).await;
        }
        Ok(())
    }

    pub(crate) async fn shutdown(&self) {
        self.shut_down.cancel();
        if let Some((_, running)) = self.running.lock().await.as_mut() {
            remove_stopped(running).await;
        }
        self.scheduler.shutdown(|()| false).await;
    }

    fn schedule_check(self: &Arc<Self>) {
        let runners = Arc::downgrade(self);
        self.scheduler.add((), self.runtime.context.commit_interval.min(CHECK_INTERVAL), async move {
            let Some(runners) = runners.upgrade().filter(|runners| !runners.shut_down.is_cancelled()) else {
                return;
            };
            if let Err(error) = runners.follow_definitions().await {
                tracing::warn!(%error, "the pipelines' definitions could not be read");
            }
            runners.schedule_check();
        });
    }
}

/// A runner stays listed until it has ended, so that it still commits if this is cancelled.
async fn remove_stopped(running: &mut Vec<Runner>) {
    while let Some(index) = running.iter().position(|runner| runner.stop.is_cancelled()) {
        if let Err(error) = (&mut running[index].task).await {
            tracing::warn!(%error, "a pipeline's runner stopped unexpectedly");
        }
        running.swap_remove(index);
    }
}

/// The restart policy.
async fn run(attempt: Attempt, stop: CancellationToken) {
    // Even after a panic the runner is known to have ended, and is replaced if it is still wanted.
    let _ended = stop.clone().drop_guard();
    let mut delays = BACKOFF.delays();
    while !stop.is_cancelled() {
        let began = Instant::now();
        let outcome = attempt.run(Until::Stopped, &stop, &mut DrainReport::default()).await;
        if began.elapsed() > 2 * BACKOFF.longest {
            delays = BACKOFF.delays();
        }
        let delay = match outcome {
            Ok(()) | Err(SourceError::Fatal(_)) => return,
            Err(SourceError::Fenced) => FENCED_DELAY,
            Err(SourceError::Retryable(_)) => delays.next().unwrap_or(BACKOFF.longest),
        };
        stop.run_until_cancelled(tokio::time::sleep(delay)).await;
    }
}
