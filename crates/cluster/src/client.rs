//! Carries a backfill's tasks to a Ballista scheduler.
//!
//! Ballista hands out a job's results only once all of it has run, so each task is a job of its own. The client can
//! then commit while others run, and a lost executor costs only the tasks that it held.

use std::convert::Infallible;
use std::num::{NonZeroU64, NonZeroUsize};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ballista_core::config::BALLISTA_CLIENT_IO_RETRIES_TIMES;
use ballista_core::execution_plans::execute_physical_plan;
use ballista_core::extension::SessionConfigExt;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DataFusionError, Result, exec_datafusion_err};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::prelude::SessionConfig;
use datafusion_pipes::backfill::{self, Dispatch, Spread, Worker};
use datafusion_pipes::{Load, LoadReport};
use datafusion_proto::protobuf::PhysicalPlanNode;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use crate::PipesCodec;
use crate::task::PipeTaskExec;

const DEFAULT_TASKS: usize = 32;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const NUDGE_INTERVAL: Duration = Duration::from_secs(5);

/// A Ballista cluster whose scheduler and executors have a [`PipesCodec`].
#[derive(Debug, Clone)]
pub struct Cluster {
    scheduler: String,
    tasks: usize,
    task_bytes: Option<u64>,
}

/// One backfill's session at the scheduler.
struct Session {
    scheduler: String,
    id: String,
    config: SessionConfig,
    codec: PipesCodec,
    has_run_a_job: AtomicBool,
}

impl Cluster {
    /// The cluster whose scheduler is at `host:port`.
    pub fn new(scheduler: impl Into<String>) -> Self {
        Self { scheduler: scheduler.into(), tasks: DEFAULT_TASKS, task_bytes: None }
    }

    /// Sets how many tasks are at the scheduler at once. The default of 32 keeps about 16 cores busy.
    pub fn tasks(self, tasks: NonZeroUsize) -> Self {
        Self { tasks: tasks.get(), ..self }
    }

    /// Sets about how many stored bytes of input make a task.
    ///
    /// By default the input is divided by the number of [tasks](Self::tasks), within 32 MiB and 512 MiB.
    pub fn task_bytes(self, task_bytes: NonZeroU64) -> Self {
        Self { task_bytes: Some(task_bytes.get()), ..self }
    }

    /// Does what [`Load::run`] does, with the reading and writing on the executors and the commits here.
    ///
    /// They must reach the files and the warehouse under the same names. It waits while there is no executor.
    /// Streams, [`OnError::Abort`](datafusion_pipes::OnError) and lookups in the host's own tables are refused.
    pub async fn run(&self, load: Load) -> datafusion_pipes::Result<LoadReport> {
        let session = Arc::new(Session::connect(&self.scheduler).await?);
        let dispatch: Dispatch = {
            let session = Arc::clone(&session);
            Arc::new(move |task| {
                Box::pin(
                    Arc::clone(&session).run(Arc::new(PipeTaskExec::new(task.into(), Worker::default()))),
                )
            })
        };
        tokio::select! {
            report = backfill::run(load, Spread { dispatch, tasks: self.tasks, task_bytes: self.task_bytes }) => report,
            never = session.keep_nudging() => match never {},
        }
    }
}

impl Session {
    /// Finds a wrong address at once, where a task would take it for an outage.
    async fn connect(scheduler: &str) -> Result<Self> {
        if scheduler.contains(['/', '@']) {
            return Err(exec_datafusion_err!("give the scheduler's address as HOST:PORT"));
        }
        let connected = timeout(CONNECT_TIMEOUT, TcpStream::connect(scheduler)).await;
        connected.map_err(std::io::Error::from).flatten().map_err(|error| {
            exec_datafusion_err!(
                "cannot reach a scheduler at {scheduler}: {error}; start it, or correct its HOST:PORT"
            )
        })?;
        // Waiting for a dead executor to hand over a reply is slower than sending the task again.
        let config = SessionConfig::new_with_ballista().set_usize(BALLISTA_CLIENT_IO_RETRIES_TIMES, 1);
        Ok(Self {
            scheduler: scheduler.to_owned(),
            id: Uuid::new_v4().to_string(),
            config: config.with_ballista_job_name("dfpipe load"),
            codec: PipesCodec::default(),
            has_run_a_job: AtomicBool::new(false),
        })
    }

    async fn run(self: Arc<Self>, plan: Arc<dyn ExecutionPlan>) -> Result<Vec<u8>> {
        let Self { scheduler, id, config, codec, has_run_a_job } = &*self;
        let (url, options) = (format!("http://{scheduler}"), config.ballista_config());
        let failed = |error: DataFusionError| {
            exec_datafusion_err!("the cluster at {scheduler} could not run a task: {}", error.message())
        };
        let output =
            execute_physical_plan::<PhysicalPlanNode>(url, &options, plan, codec, id.clone(), config.clone());
        let output = output.await.map_err(failed)?;
        has_run_a_job.store(true, Ordering::Relaxed);
        PipeTaskExec::reply(output).await.map_err(failed)
    }

    /// The scheduler takes back a lost executor's tasks, but offers them to others only when something else happens.
    /// Near the end of a backfill nothing would, but for these empty jobs.
    async fn keep_nudging(self: &Arc<Self>) -> Infallible {
        let mut has_warned = false;
        sleep(NUDGE_INTERVAL).await;
        loop {
            let nudge = Box::pin(Arc::clone(self).run(Arc::new(EmptyExec::new(Arc::new(Schema::empty())))));
            _ = tokio::join!(timeout(NUDGE_INTERVAL, nudge), sleep(NUDGE_INTERVAL));
            if !has_warned && !self.has_run_a_job.load(Ordering::Relaxed) {
                tracing::warn!(
                    "no task has ended yet; the executors of {} are busy, or it has none",
                    self.scheduler
                );
                has_warned = true;
            }
        }
    }
}
