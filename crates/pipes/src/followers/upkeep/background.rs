//! Runs upkeep behind the commits, which never wait for it.
//!
//! It does one job at a time, which bounds its memory and leaves the other cores to ingestion. A failure loses
//! nothing, and the next commit brings another try.
//!
//! A table's own metadata says when work is due. So a process that lives for one commit does its share, and of
//! several processes that write one table, mostly one does each piece.

use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes_table::{Effort, Table, UpkeepSettings};
use futures::future::BoxFuture;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::{expire, leftovers, may_compact, with_errors};
use crate::commit::CommitListener;
use crate::context::Context;
use crate::runtime::Scheduler;
use crate::{ErrorKind, Result};

/// The process that commits a snapshot whose number is a multiple of this tidies the table at once.
const SNAPSHOTS_PER_TIDY: i64 = 8;
/// After any other change it waits this long, and a process that ends sooner leaves the work to the next.
const TIDY_DELAY: Duration = Duration::from_secs(10);
const RETRY_DELAY: Duration = Duration::from_secs(30);
/// Planning the compaction of very many files is slow, so it is followed by a pause of this many times its duration.
const PAUSE_PER_PLANNING: u32 = 4;
/// With no retention each sweep refuses the rows being written, which need time to land between two sweeps.
const SHORTEST_SWEEP_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_SWEEP_PAUSE: Duration = Duration::from_mins(5);
/// How long a shutdown goes on starting jobs, and when it cancels the last one.
const SHUTDOWN_STARTS_JOBS_FOR: Duration = Duration::from_secs(5);
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Job {
    /// Compacts files and expires snapshots.
    Tidy,
    /// Deletes the files that nothing needs.
    Sweep,
}

/// Looks after each table that this process changes.
pub(crate) struct Upkeep {
    context: Arc<Context>,
    /// By the UUID of the table.
    scheduler: Scheduler<(Uuid, Job)>,
}

impl CommitListener for Upkeep {
    fn committed(self: Arc<Self>, table: &Table) {
        let settings = match table.upkeep_settings() {
            Ok(settings) if settings.enabled_for_errors && !table.holds_errors() => settings,
            Ok(_) => return,
            Err(error) => return tracing::warn!(%error, "a table gets no upkeep"),
        };
        let number = table.sequence_number();
        let is_its_turn = number > 0 && number % SNAPSHOTS_PER_TIDY == 0;
        self.schedule(table, Job::Tidy, if is_its_turn { Duration::ZERO } else { TIDY_DELAY });
        self.schedule(table, Job::Sweep, table.time_to_sweep(settings.file_retention));
    }
}

impl Upkeep {
    pub(crate) fn new(context: Arc<Context>) -> Self {
        Self { context, scheduler: Scheduler::new(1) }
    }

    /// Does what is due, so that a process which ends soon after its commits leaves tidy tables too.
    pub(crate) async fn shutdown(&self) {
        _ = timeout(SHUTDOWN_TIMEOUT, self.scheduler.shutdown(|(_, job)| *job == Job::Sweep)).await;
    }

    fn schedule(self: &Arc<Self>, table: &Table, job: Job, delay: Duration) {
        let (upkeep, table) = (Arc::downgrade(self), table.clone());
        self.scheduler.add((table.uuid(), job), delay, async move {
            if let Some(upkeep) = upkeep.upgrade() {
                upkeep.run_job(table, job).await;
            }
        });
    }

    fn run_job(self: Arc<Self>, table: Table, job: Job) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            if self.scheduler.since_shutdown().is_none_or(|time| time < SHUTDOWN_STARTS_JOBS_FOR)
                && let Err(error) = self.run(&table, job).await
            {
                tracing::warn!(%error, table = %table.name(), "upkeep could not finish");
                if error.kind() == ErrorKind::Retry {
                    self.schedule(&table, job, RETRY_DELAY);
                }
            }
        })
    }

    async fn run(self: &Arc<Self>, table: &Table, job: Job) -> Result<()> {
        let tables = with_errors(table).await?;
        let Some((owner, errors)) = tables.split_first() else { return Ok(()) };
        let owners = owner.upkeep_settings()?;
        let (kept, settings) = match errors {
            [table] if !owners.enabled && owners.enabled_for_errors => (errors, table.upkeep_settings()?),
            _ => (&*tables, owners),
        };
        if !settings.enabled {
            return Ok(());
        }
        let tidied = self.tidy(owner, kept, &settings).await;
        if job == Job::Sweep {
            self.sweep(owner, &owners).await?;
        }
        tidied
    }

    /// Makes one compaction of each table, so that no table keeps the others waiting for long.
    async fn tidy(
        self: &Arc<Self>,
        owner: &Table,
        tables: &[Table],
        settings: &UpkeepSettings,
    ) -> Result<()> {
        let mut compacted = Ok(());
        for table in tables {
            if may_compact(table) {
                compacted = compacted.and(self.compact_once(owner, table, settings).await);
            }
            expire(&self.context, table, settings, Effort::Routine).await?;
        }
        compacted
    }

    async fn compact_once(
        self: &Arc<Self>,
        owner: &Table,
        table: &Table,
        settings: &UpkeepSettings,
    ) -> Result<()> {
        let began = Instant::now();
        let plan = table.plan_compaction(settings, Effort::Routine).await?;
        if table.uuid() == owner.uuid() {
            self.scheduler.pause((owner.uuid(), Job::Tidy), began.elapsed() * PAUSE_PER_PLANNING);
        }
        if let Some(first) = plan.first() {
            table.compact(first).await?;
        }
        if plan.len() > 1 {
            self.schedule(owner, Job::Tidy, Duration::ZERO);
        }
        Ok(())
    }

    async fn sweep(self: &Arc<Self>, table: &Table, settings: &UpkeepSettings) -> Result<()> {
        let interval = Table::sweep_interval(settings.file_retention);
        self.scheduler
            .pause((table.uuid(), Job::Sweep), interval.clamp(SHORTEST_SWEEP_PAUSE, LONGEST_SWEEP_PAUSE));
        let swept = if settings.enabled {
            leftovers::remove(&self.context, table, settings.file_retention).await?;
            table.sweep(settings.file_retention).await?
        } else {
            table.sweep_errors(settings.file_retention).await?
        };
        if swept.files_waiting > 0 {
            self.schedule(table, Job::Sweep, interval);
        }
        Ok(())
    }
}
