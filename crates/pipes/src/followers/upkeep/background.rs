//! Runs upkeep behind the commits, which never wait for it.
//!
//! One task does one job at a time, which bounds its memory and leaves the other cores to ingestion. It ends when
//! every table that this process changed is tidy. A failure loses nothing, and the next commit brings another try.

use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion_pipes_table::{Effort, Table, UpkeepSettings};
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use super::schedule::{Job, Schedule};
use super::{compact, expire, leftovers, may_compact, with_errors};
use crate::engine::Engine;
use crate::{ErrorKind, Result};

const RETRY_DELAY: Duration = Duration::from_secs(30);
/// Looking at a table with very many files is dear, so it is followed by a rest of so many times as long.
const REST_PER_LOOK: u32 = 4;
/// With no retention each sweep refuses the rows being written, which need time to land between two.
const SHORTEST_SWEEP_REST: Duration = Duration::from_secs(5);
const LONGEST_SWEEP_REST: Duration = Duration::from_mins(5);
/// A shutdown begins jobs for this long.
const LAST_CALL: Duration = Duration::from_secs(5);
/// And it cuts the last one short after this long.
const LONGEST_SHUTDOWN: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Upkeep {
    state: Mutex<State>,
    changed: Arc<Notify>,
}

#[derive(Default)]
struct State {
    schedule: Schedule,
    task: Option<SpawnedTask<()>>,
    shut_down_at: Option<Instant>,
}

impl Upkeep {
    /// From now on the engine looks after each table that it changes.
    pub(crate) fn start(engine: &Arc<Engine>) {
        let weak = Arc::downgrade(engine);
        engine.warehouse.observe(move |table| {
            if let Some(engine) = weak.upgrade() {
                engine.upkeep.note_change(&weak, table);
            }
        });
    }

    /// Does what is due, so that a process which ends soon after its commits leaves tidy tables too.
    pub(crate) async fn shutdown(&self) {
        let task = {
            let mut state = self.state.lock();
            state.shut_down_at.get_or_insert_with(Instant::now);
            state.task.take()
        };
        self.changed.notify_one();
        if let Some(task) = task {
            _ = timeout(LONGEST_SHUTDOWN, task).await;
        }
    }

    fn note_change(&self, engine: &Weak<Engine>, table: &Table) {
        let settings = match table.upkeep_settings() {
            Ok(settings) if settings.enabled_for_errors && !table.holds_errors() => settings,
            Ok(_) => return,
            Err(error) => return tracing::warn!(%error, "a table gets no upkeep"),
        };
        let mut state = self.state.lock();
        state.schedule.note_change(table, &settings);
        if state.task.is_none() && state.shut_down_at.is_none() {
            state.task =
                Some(SpawnedTask::spawn(work(Weak::clone(engine), Arc::clone(&self.changed)).boxed()));
        }
        self.changed.notify_one();
    }

    /// The next job, or when to look again. `None` ends the task.
    fn next(&self) -> Option<Result<(Table, Job), Instant>> {
        let mut state = self.state.lock();
        if let Some(shut_down_at) = state.shut_down_at {
            state.schedule.hurry();
            return state.schedule.take().ok().filter(|_| shut_down_at.elapsed() < LAST_CALL).map(Ok);
        }
        match state.schedule.take() {
            Ok(job) => Some(Ok(job)),
            Err(Some(later)) => Some(Err(later)),
            Err(None) => {
                state.task = None;
                None
            }
        }
    }

    fn add(&self, table: &Table, job: Job, delay: Duration) {
        self.state.lock().schedule.add(table, job, delay);
    }

    fn rest(&self, table: &Table, job: Job, pause: Duration) {
        self.state.lock().schedule.rest(table, job, pause);
    }
}

/// Holds the engine only during a job, so that dropping it ends the task.
async fn work(engine: Weak<Engine>, changed: Arc<Notify>) {
    while let Some(engine) = engine.upgrade() {
        match engine.upkeep.next() {
            None => return,
            Some(Err(later)) => {
                drop(engine);
                _ = timeout_at(later, changed.notified()).await;
            }
            Some(Ok((table, job))) => {
                if let Err(error) = run(&engine, &table, job).await {
                    tracing::warn!(%error, table = %table.name(), "upkeep could not finish");
                    if error.kind() == ErrorKind::Retry {
                        engine.upkeep.add(&table, job, RETRY_DELAY);
                    }
                }
            }
        }
    }
}

async fn run(engine: &Engine, table: &Table, job: Job) -> Result<()> {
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
    let tidied = tidy(engine, owner, kept, &settings).await;
    if job == Job::Sweep {
        sweep(engine, owner, &owners).await?;
    }
    tidied
}

/// Makes one compaction of each table, so that no table keeps the others waiting for long.
async fn tidy(engine: &Engine, owner: &Table, tables: &[Table], settings: &UpkeepSettings) -> Result<()> {
    let mut compacted = Ok(());
    for table in tables {
        if may_compact(table) {
            compacted = compacted.and(compact_once(engine, owner, table, settings).await);
        }
        expire(engine, table, settings, Effort::Routine).await?;
    }
    compacted
}

async fn compact_once(
    engine: &Engine,
    owner: &Table,
    table: &Table,
    settings: &UpkeepSettings,
) -> Result<()> {
    let began = Instant::now();
    let plan = table.plan_compaction(settings, Effort::Routine).await?;
    if table.uuid() == owner.uuid() {
        engine.upkeep.rest(owner, Job::Tidy, began.elapsed() * REST_PER_LOOK);
    }
    if let Some(first) = plan.first() {
        compact(engine, table, first).await?;
    }
    if plan.len() > 1 {
        engine.upkeep.add(owner, Job::Tidy, Duration::ZERO);
    }
    Ok(())
}

async fn sweep(engine: &Engine, table: &Table, settings: &UpkeepSettings) -> Result<()> {
    let interval = Table::sweep_interval(settings.file_retention);
    engine.upkeep.rest(table, Job::Sweep, interval.clamp(SHORTEST_SWEEP_REST, LONGEST_SWEEP_REST));
    let swept = if settings.enabled {
        leftovers::remove(engine, table, settings.file_retention).await?;
        table.sweep(settings.file_retention).await?
    } else {
        table.sweep_errors(settings.file_retention).await?
    };
    if swept.files_waiting > 0 {
        engine.upkeep.add(table, Job::Sweep, interval);
    }
    Ok(())
}
