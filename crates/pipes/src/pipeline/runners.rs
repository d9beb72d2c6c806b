//! Keeps a runner going for each started pipeline, in a process that has asked to run them.
//!
//! A runner has one version of its pipeline. When that changes, the runner commits and ends before the next begins.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use futures::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::attempt::{LONGEST_PAUSE, pauses};
use super::health::Health;
use super::intake::Until;
use super::{DrainReport, Fault, Pipeline};
use crate::Pipes;
use crate::engine::Engine;
use crate::error::Result;

/// How soon a change that another process makes is seen, unless the commit interval is shorter.
pub(super) const WATCH_INTERVAL: Duration = Duration::from_secs(1);
/// Keeps two processes that race for the same files from spinning.
const OVERTAKEN_PAUSE: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Runners {
    /// `None` in a process that runs no pipelines.
    running: Mutex<Option<Vec<Runner>>>,
    shut_down: CancellationToken,
    pub(super) unstored_health: parking_lot::Mutex<HashMap<Uuid, Health>>,
}

struct Runner {
    pipeline: Pipeline,
    stop: CancellationToken,
    task: SpawnedTask<()>,
}

impl Pipes {
    /// Runs the warehouse's started pipelines in the background, until [`shutdown`](Self::shutdown).
    ///
    /// It follows `START`, `STOP` and the other statements, whichever process runs them. Without this call they only
    /// record what is wanted.
    pub async fn run_pipelines(&self) -> Result<()> {
        let engine = &self.engine;
        engine.ingest.check_running()?;
        let mut running = engine.runners.running.lock().await;
        if running.is_none() {
            *running = Some(Vec::new());
            tokio::spawn(watch(Arc::clone(engine)));
        }
        drop(running);
        engine.runners.follow_definitions(engine).await
    }
}

impl Runners {
    /// When this returns, the runners that are no longer wanted have committed and ended.
    pub(crate) fn follow_definitions<'a>(&'a self, engine: &'a Arc<Engine>) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            let mut running = self.running.lock().await;
            let Some(running) = running.as_mut().filter(|_| !self.shut_down.is_cancelled()) else {
                return Ok(());
            };
            let definitions = engine.definitions().await?;
            let streaming = &definitions.streaming;
            for runner in running.iter().filter(|runner| !runner.pipeline.is_in(streaming)) {
                runner.stop.cancel();
            }
            remove_stopped(running).await;
            for wanted in streaming.pipelines().filter(|pipeline| pipeline.should_run()) {
                if running.iter().all(|runner| runner.pipeline.definition.id != wanted.id) {
                    let (pipeline, stop) =
                        (Pipeline::new(streaming, wanted.clone())?, self.shut_down.child_token());
                    let task = SpawnedTask::spawn(run(Arc::clone(engine), pipeline.clone(), stop.clone()));
                    running.push(Runner { pipeline, stop, task });
                }
            }
            Ok(())
        })
    }

    pub(crate) async fn shutdown(&self) {
        self.shut_down.cancel();
        if let Some(running) = self.running.lock().await.as_mut() {
            remove_stopped(running).await;
        }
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

async fn watch(engine: Arc<Engine>) {
    let Runners { shut_down, .. } = &engine.runners;
    while shut_down.run_until_cancelled(sleep(engine.commit_interval.min(WATCH_INTERVAL))).await.is_some() {
        if let Err(error) = engine.runners.follow_definitions(&engine).await {
            tracing::warn!(%error, "the pipelines' definitions could not be read");
        }
    }
}

async fn run(engine: Arc<Engine>, pipeline: Pipeline, stop: CancellationToken) {
    // Even after a panic the runner is known to have ended, and is replaced if it is still wanted.
    let _ended = stop.clone().drop_guard();
    let mut backoff = pauses();
    while !stop.is_cancelled() {
        let began = Instant::now();
        let outcome = pipeline.attempt(&engine, Until::Stopped, &stop, &mut DrainReport::default()).await;
        if began.elapsed() > 2 * LONGEST_PAUSE {
            backoff = pauses();
        }
        let pause = match outcome {
            Ok(()) | Err(Fault::Lasting(_)) => return,
            Err(Fault::Overtaken) => OVERTAKEN_PAUSE,
            Err(Fault::Passing(_)) => backoff.next().unwrap_or(LONGEST_PAUSE),
        };
        stop.run_until_cancelled(sleep(pause)).await;
    }
}
