//! Gathers the chunks of all a table's lanes into rounds, and commits one round at a time.
//!
//! A round opens with its first chunk and the committer's task ends with its last round, so an idle
//! table has no task and makes no commit.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion_pipes_table::{InputId, Table};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{Instant, timeout_at};

use super::job::{Job, Work};
use super::lane::{Lane, Mark};
use super::meter::CommitTimer;
use super::round::Round;
use super::workers::{Admission, stopped};
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};

/// How many submissions may wait for a commit. While commits hang, more wait to be accepted.
const MAX_UNCOMMITTED: usize = 1 << 16;
/// How many bytes of input may gather behind a commit that is failing. More wait to be accepted.
const MAX_BACKLOG_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// How long a round stays open.
    pub(crate) interval: Duration,
    /// How many of its chunks may run at once, if not as many as there are workers.
    pub(crate) parallelism: Option<usize>,
}

pub(crate) struct Committer {
    pub(super) engine: Arc<Engine>,
    interval: Duration,
    /// One permit for each running job.
    turns: Arc<Semaphore>,
    /// The latest version seen.
    table: Mutex<Table>,
    queue: Mutex<Queue>,
    /// One permit for each submission, given back when its round ends.
    room: Semaphore,
    hurry: Notify,
    /// Signalled when a round begins or ends its commit.
    progress: Notify,
    is_running: watch::Sender<bool>,
}

#[derive(Default)]
struct Queue {
    /// The round that chunks join, and when it is to be committed. `None` is never.
    open: Option<(Round, Option<Instant>)>,
    /// The size of the open round's input.
    open_bytes: usize,
    /// The one lane that may write each input. Two would both start from the stored position.
    lanes: HashMap<InputId, Weak<Lane>>,
    last_failure: Option<Error>,
}

impl Committer {
    pub(super) fn new(engine: Arc<Engine>, table: Table, pace: Pace) -> Self {
        Self {
            engine,
            interval: pace.interval,
            turns: Arc::new(Semaphore::new(pace.parallelism.unwrap_or(Semaphore::MAX_PERMITS))),
            table: Mutex::new(table),
            queue: Mutex::default(),
            room: Semaphore::new(MAX_UNCOMMITTED),
            hurry: Notify::new(),
            progress: Notify::new(),
            is_running: watch::Sender::new(false),
        }
    }

    /// The table as it is now, with whatever a crash left unpublished carried out.
    pub(crate) fn current_table(&self) -> BoxFuture<'_, Result<Table>> {
        Box::pin(async move {
            let known = self.table.lock().clone();
            let table = known
                .reload()
                .await?
                .filter(|table| table.uuid() == known.uuid())
                .ok_or_else(|| replaced(&known))?;
            table.publish().await?;
            Ok(table)
        })
    }

    /// Makes `lane` the writer of its input, and fences the one before it.
    pub(crate) fn enlist(&self, lane: Lane) -> Arc<Lane> {
        let lane = Arc::new(lane);
        let lanes = &mut self.queue.lock().lanes;
        if lanes.len() == lanes.capacity() {
            lanes.retain(|_, lane| lane.strong_count() > 0);
        }
        if let Some(previous) =
            lanes.insert(lane.input.clone(), Arc::downgrade(&lane)).as_ref().and_then(Weak::upgrade)
        {
            previous.fence();
        }
        lane
    }

    /// Whether no later lane of this process has taken over the input.
    pub(super) fn is_enlisted(&self, lane: &Arc<Lane>) -> bool {
        self.queue
            .lock()
            .lanes
            .get(&lane.input)
            .is_some_and(|enlisted| enlisted.as_ptr() == Arc::as_ptr(lane))
    }

    /// Accepts a lane's next submission, after waiting for room. If this is cancelled, nothing was accepted.
    pub(crate) async fn submit(
        self: &Arc<Self>,
        lane: &Arc<Lane>,
        mark: Mark,
        work: Option<Work>,
    ) -> Result<()> {
        if self.room.available_permits() == 0 {
            self.hurry();
        }
        self.backlog_eased().await;
        let place = self.room.acquire().await.map_err(stopped)?;
        let work = match work {
            Some(work) if work.bound.table().uuid() != self.table.lock().uuid() => {
                return Err(replaced(&self.table.lock()));
            }
            Some(work) => {
                let bytes = work.batch.records().byte_len();
                Some((self.engine.ingest.workers.admit(bytes, &self.turns).await?, work))
            }
            None => None,
        };
        self.accept(lane, mark, work)?;
        place.forget();
        Ok(())
    }

    async fn backlog_eased(&self) {
        loop {
            let progress = self.progress.notified();
            if self.queue.lock().open_bytes < MAX_BACKLOG_BYTES
                || self.table.lock().health().failure.is_none()
            {
                return;
            }
            progress.await;
        }
    }

    fn accept(self: &Arc<Self>, lane: &Arc<Lane>, mark: Mark, work: Option<(Admission, Work)>) -> Result<()> {
        let mut queue = self.queue.lock();
        // Under the lock, so that a shutdown either refuses this or waits for it.
        self.engine.ingest.check_running()?;
        let records_before = lane.numbered();
        lane.accept(&self.engine.ingest.meters, work.as_ref().map(|(_, work)| work))?;
        queue.open_bytes += work.as_ref().map_or(0, |(_, work)| work.batch.records().byte_len());
        let (round, _) =
            queue.open.get_or_insert_with(|| (Round::default(), Instant::now().checked_add(self.interval)));
        let job = work.map(|(admission, work)| {
            let (engine, source) = (Arc::clone(&self.engine), Arc::clone(&lane.name));
            let job = Job { engine, source, mark: mark.clone(), records_before, stage: round.next_stage() };
            SpawnedTask::spawn(job.run(work, admission))
        });
        round.push(Arc::clone(lane), mark, job);
        if !self.is_running.send_replace(true) {
            // Detached: what was accepted must commit even if every handle is dropped.
            tokio::spawn(Arc::clone(self).commit_rounds());
        }
        Ok(())
    }

    /// Commits the open round without waiting for its interval to pass.
    pub(crate) fn hurry(&self) {
        if let Some((_, due)) = &mut self.queue.lock().open {
            *due = Some(Instant::now());
            self.hurry.notify_one();
        }
    }

    /// Commits now, and waits for everything accepted so far. It fails if that commit is put off.
    ///
    /// The death of a lane is for its owner to hear.
    pub(crate) async fn flush(&self) -> Result<()> {
        self.hurry();
        let lanes: Vec<_> = self.queue.lock().lanes.values().filter_map(Weak::upgrade).collect();
        let flushing = lanes.iter().map(|lane| async move {
            let settled = lane.settled().await;
            if lane.check().is_ok() { settled } else { Ok(()) }
        });
        futures::future::try_join_all(flushing).await.map(drop)
    }

    /// Commits everything accepted, and waits for the task to end.
    pub(crate) async fn drain(&self) -> Result<()> {
        self.queue.lock().last_failure = None;
        self.hurry();
        self.is_running.subscribe().wait_for(|is_running| !is_running).await.map_err(stopped)?;
        self.queue.lock().last_failure.take().map_or(Ok(()), Err)
    }

    async fn commit_rounds(self: Arc<Self>) {
        while let Some(round) = self.next_due_round().await {
            let lanes = round.lanes();
            let submissions = lanes.len();
            let timer = CommitTimer::start(&lanes);
            let table = self.table.lock().clone();
            // In a task of its own, so that even a panic leaves no lane waiting.
            match SpawnedTask::spawn(round.commit(Arc::clone(&self.engine), table))
                .await
                .map_err(stopped)
                .flatten()
            {
                Ok(mut outcome) => {
                    if let Some(table) = outcome.table.take() {
                        timer.stop();
                        self.engine.committed(&table);
                        *self.table.lock() = table;
                    }
                    if let Some(failure) = outcome.failure.take() {
                        self.queue.lock().last_failure = Some(failure);
                    }
                    outcome.tell_lanes();
                }
                Err(error) => {
                    tracing::warn!(table = %self.table.lock().name().name, %error, "a commit failed");
                    self.queue.lock().last_failure = Some(error.clone());
                    for lane in lanes {
                        lane.fail(&error);
                    }
                }
            }
            self.room.add_permits(submissions);
            self.progress.notify_waiters();
        }
    }

    async fn next_due_round(&self) -> Option<Round> {
        loop {
            let due = {
                let mut queue = self.queue.lock();
                match queue.open {
                    None => {
                        self.is_running.send_replace(false);
                        return None;
                    }
                    Some((_, Some(due))) if due <= Instant::now() => {
                        queue.open_bytes = 0;
                        self.progress.notify_waiters();
                        return queue.open.take().map(|(round, _)| round);
                    }
                    Some((_, due)) => due,
                }
            };
            match due {
                Some(due) => _ = timeout_at(due, self.hurry.notified()).await,
                None => self.hurry.notified().await,
            }
        }
    }
}

pub(super) fn replaced(table: &Table) -> Error {
    let message = format!(
        "the table {} was dropped or replaced, or is no longer the pipe's target, and positions go with their table; \
         open the channel or start the load again",
        table.name().name
    );
    Error::new(ErrorKind::ReopenChannel, message)
}
