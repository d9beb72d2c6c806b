//! Gathers the chunks of all a table's writers into pending commits, and commits one at a time.
//!
//! A pending commit opens with its first chunk, and the committer's task ends with its last commit. So an idle
//! table has no task and makes no commit.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion_pipes_table::{Advance, Commit, Expect, InputId, Outcome, Table};
use futures::future::{BoxFuture, join_all, try_join_all};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::metrics::CommitTimer;
use super::pending::PendingCommit;
use super::{ChunkEnd, ChunkOutput, InputWriter, Listeners, Stage, WriterError};
use crate::error::{Error, ErrorKind, Result};

/// How many chunks may wait for a commit. While commits hang, further chunks wait to be accepted.
const MAX_UNCOMMITTED: usize = 1 << 16;
/// How many bytes of input may gather behind a commit that is failing. Further chunks wait to be accepted.
const MAX_BACKLOG_BYTES: usize = 16 << 20;

/// All the committers of one process.
#[derive(Default)]
pub(crate) struct Committers {
    /// By table, or under a key of its own if it is not shared. Each lives while it has a user or a pending commit.
    by_key: Mutex<HashMap<Uuid, Weak<Committer>>>,
    is_shut_down: AtomicBool,
    pub(super) listeners: Listeners,
}

impl Committers {
    pub(crate) fn new(listeners: Listeners) -> Self {
        Self { listeners, ..Self::default() }
    }

    /// The committer under `key`, which is made if there is none. A pending commit stays open for `interval`.
    pub(crate) fn get(self: &Arc<Self>, key: Uuid, table: &Table, interval: Duration) -> Arc<Committer> {
        let mut by_key = self.by_key.lock();
        if let Some(committer) = by_key.get(&key).and_then(Weak::upgrade) {
            return committer;
        }
        by_key.retain(|_, committer| committer.strong_count() > 0);
        let committer = Arc::new(Committer {
            all: Arc::clone(self),
            interval,
            table: Mutex::new(table.clone()),
            queue: Mutex::default(),
            room: Semaphore::new(MAX_UNCOMMITTED),
            due_changed: Notify::new(),
            progress: Notify::new(),
            is_running: watch::Sender::new(false),
        });
        by_key.insert(key, Arc::downgrade(&committer));
        committer
    }

    /// Makes due every pending commit that a timer would.
    pub(crate) fn hasten(&self) {
        let committers: Vec<_> = self.by_key.lock().values().filter_map(Weak::upgrade).collect();
        committers
            .iter()
            .filter(|it| it.interval < Duration::MAX)
            .for_each(|committer| committer.commit_now());
    }

    /// Commits what was accepted, and refuses anything more.
    pub(crate) async fn shutdown(&self) -> Result<()> {
        self.is_shut_down.store(true, Ordering::SeqCst);
        let committers: Vec<_> = self.by_key.lock().values().filter_map(Weak::upgrade).collect();
        join_all(committers.iter().map(|committer| committer.drain())).await.into_iter().collect()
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

pub(crate) struct Committer {
    all: Arc<Committers>,
    interval: Duration,
    /// The latest version seen.
    table: Mutex<Table>,
    queue: Mutex<Queue>,
    /// One permit for each accepted chunk, given back when its commit ends.
    room: Semaphore,
    due_changed: Notify,
    /// Signalled when a commit begins or ends.
    progress: Notify,
    is_running: watch::Sender<bool>,
}

#[derive(Default)]
struct Queue {
    /// The commit that chunks join, and when it is due. Without a time it waits for a flush.
    pending: Option<(PendingCommit, Option<Instant>)>,
    /// The size of the pending commit's input.
    pending_bytes: usize,
    /// The one writer of each input. Two would both start from the stored position.
    writers: HashMap<InputId, Weak<InputWriter>>,
    last_failure: Option<Error>,
}

/// The work of turning a chunk's records into staged rows.
pub(crate) struct Task {
    pub(crate) records: usize,
    pub(crate) bytes: usize,
    /// Is given where to write, and how many records of the input come before the chunk.
    pub(crate) start: Box<dyn FnOnce(Stage, u64) -> SpawnedTask<Result<ChunkOutput>> + Send>,
}

impl Committer {
    /// The table as it is now, after carrying out any publication that a crash left undone.
    pub(crate) fn current_table(&self) -> BoxFuture<'_, Result<Table>> {
        Box::pin(async move {
            let known = self.table.lock().clone();
            let table = known.reload().await?.filter(|table| table.uuid() == known.uuid());
            let table = table.ok_or_else(|| replaced(&known))?;
            table.publish().await?;
            Ok(table)
        })
    }

    /// How long the table wants rows to gather for a commit.
    pub(crate) fn pause(&self) -> Duration {
        self.table.lock().commit_pause()
    }

    /// Fails if what the last commit has to publish cannot be.
    pub(crate) fn check_is_published(&self) -> BoxFuture<'_, Result<()>> {
        let table = self.table.lock().clone();
        Box::pin(async move { Ok(table.check_is_published().await?) })
    }

    /// Fails unless `table` is a version of this committer's table.
    pub(crate) fn check_commits_to(&self, table: &Table) -> Result<()> {
        let own = self.table.lock();
        if own.uuid() == table.uuid() { Ok(()) } else { Err(replaced(&own)) }
    }

    /// Makes `writer` the writer of its input, and fences the previous one.
    pub(crate) fn register(&self, writer: InputWriter) -> Arc<InputWriter> {
        let writer = Arc::new(writer);
        let writers = &mut self.queue.lock().writers;
        if writers.len() == writers.capacity() {
            writers.retain(|_, writer| writer.strong_count() > 0);
        }
        let previous = writers.insert(writer.input.clone(), Arc::downgrade(&writer));
        if let Some(previous) = previous.as_ref().and_then(Weak::upgrade) {
            previous.report(WriterError::Fenced);
        }
        writer
    }

    /// Whether no later writer of this process has taken over the input.
    pub(crate) fn is_registered(&self, writer: &Arc<InputWriter>) -> bool {
        let queue = self.queue.lock();
        queue.writers.get(&writer.input).is_some_and(|current| current.as_ptr() == Arc::as_ptr(writer))
    }

    /// Waits until there is room for one more chunk. Dropping the permit gives the room back.
    pub(crate) async fn reserve(&self) -> Result<SemaphorePermit<'_>> {
        if self.room.available_permits() == 0 {
            self.commit_now();
        }
        loop {
            let progress = self.progress.notified();
            if self.queue.lock().pending_bytes < MAX_BACKLOG_BYTES
                || self.table.lock().health().failure.is_none()
            {
                return self.room.acquire().await.map_err(Error::stopped);
            }
            progress.await;
        }
    }

    /// Counts input that has joined a chunk since that was accepted.
    pub(crate) fn add_backlog(&self, bytes: usize) {
        let mut queue = self.queue.lock();
        if queue.pending.is_some() {
            queue.pending_bytes += bytes;
        }
    }

    /// Adds a writer's next chunk to the pending commit, and starts its task. After an error nothing was accepted.
    pub(crate) fn accept(
        self: &Arc<Self>,
        room: SemaphorePermit,
        writer: &Arc<InputWriter>,
        end: ChunkEnd,
        task: Option<Task>,
    ) -> Result<()> {
        let mut queue = self.queue.lock();
        // Under the lock, so that a shutdown either refuses this chunk or waits for it.
        self.all.check_running()?;
        let records_before = writer.records_before();
        writer.accept(task.as_ref())?;
        room.forget();
        queue.pending_bytes += task.as_ref().map_or(0, |task| task.bytes);
        let due = || Instant::now().checked_add(self.interval.max(self.pause()));
        let (pending, _) = queue.pending.get_or_insert_with(|| (PendingCommit::default(), due()));
        let task = task.map(|task| (task.start)(pending.next_stage(), records_before));
        pending.push(Arc::clone(writer), end, task);
        if !self.is_running.send_replace(true) {
            drop(queue);
            // Detached: what was accepted must commit even if every handle is dropped.
            tokio::spawn(CommitTask { committer: Arc::clone(self), committing: Some(Vec::new()) }.run());
        }
        Ok(())
    }

    /// Makes the pending commit due, without waiting for it.
    pub(crate) fn commit_now(&self) {
        if let Some((_, due)) = &mut self.queue.lock().pending {
            *due = Some(Instant::now());
            self.due_changed.notify_one();
        }
    }

    /// Commits everything accepted, and waits for the committer's task to end.
    pub(crate) async fn drain(&self) -> Result<()> {
        self.queue.lock().last_failure = None;
        self.commit_now();
        self.is_running.subscribe().wait_for(|is_running| !is_running).await.map_err(Error::stopped)?;
        self.queue.lock().last_failure.take().map_or(Ok(()), Err)?;
        self.check_is_published().await
    }

    /// Commits what was accepted, and then removes the positions under `prefix` that `is_meant` picks. That fences
    /// their writers. Returns whether there were any.
    pub(crate) async fn remove_positions(
        &self,
        prefix: &str,
        is_meant: impl Fn(&InputId) -> bool,
    ) -> Result<bool> {
        self.flush().await?;
        loop {
            let table = self.current_table().await?;
            let stored = table.positions(prefix).await?.into_iter().filter(|(input, _)| is_meant(input));
            let advances: Vec<_> = stored
                .map(|(input, at)| Advance { input, from: Expect::of(Some(&at)), to: None, finished: true })
                .collect();
            if advances.is_empty() {
                return Ok(false);
            }
            if !matches!(table.commit(&Commit { advances, ..Commit::default() }).await?, Outcome::Fenced(_)) {
                return Ok(true);
            }
        }
    }

    /// Commits now, and waits for everything accepted so far. It fails if that commit is delayed.
    ///
    /// An input's failure goes to that input's writer, and does not fail the flush.
    async fn flush(&self) -> Result<()> {
        self.commit_now();
        let writers: Vec<_> = self.queue.lock().writers.values().filter_map(Weak::upgrade).collect();
        let flushing = writers.iter().map(|writer| async move {
            let settled = writer.settled().await;
            if writer.check().is_ok() { settled } else { Ok(()) }
        });
        try_join_all(flushing).await.map(drop)
    }

    /// Waits until a commit has left some accepted chunk out, and gives the reason.
    pub(crate) async fn failed(&self) -> Error {
        loop {
            let progress = self.progress.notified();
            if let Some(error) = self.queue.lock().last_failure.clone() {
                return error;
            }
            progress.await;
        }
    }

    /// `writers` has that of each chunk.
    async fn commit(&self, pending: PendingCommit, writers: &[Arc<InputWriter>]) {
        let timer = CommitTimer::start(writers);
        let table = self.table.lock().clone();
        // In a task of its own, so that even a panic leaves no writer waiting.
        let committing = SpawnedTask::spawn(pending.commit(Arc::clone(&self.all), table));
        match committing.await.map_err(Error::stopped).flatten() {
            Ok(mut outcome) => {
                if let Some(table) = outcome.table.take() {
                    timer.stop();
                    let notice = table.pace_notice(self.interval);
                    let earlier = std::mem::replace(&mut *self.table.lock(), table);
                    if let Some(notice) = notice.filter(|_| earlier.commit_pause() <= self.interval) {
                        tracing::warn!("{notice}");
                    }
                }
                if let Some(failure) = outcome.failure.take() {
                    self.queue.lock().last_failure = Some(failure);
                }
                outcome.confirm_writers();
            }
            Err(error) => {
                tracing::warn!(table = %self.table.lock().name().name, %error, "a commit failed");
                for writer in writers {
                    writer.report(WriterError::Failed(&error));
                }
                self.queue.lock().last_failure = Some(error);
            }
        }
        self.room.add_permits(writers.len());
        self.progress.notify_waiters();
    }

    async fn next_due(&self) -> Option<PendingCommit> {
        loop {
            let due = {
                let mut queue = self.queue.lock();
                match queue.pending {
                    None => {
                        self.is_running.send_replace(false);
                        return None;
                    }
                    Some((_, Some(due))) if due <= Instant::now() => {
                        queue.pending_bytes = 0;
                        self.progress.notify_waiters();
                        return queue.pending.take().map(|(pending, _)| pending);
                    }
                    Some((_, due)) => due,
                }
            };
            match due {
                Some(due) => _ = timeout_at(due, self.due_changed.notified()).await,
                None => self.due_changed.notified().await,
            }
        }
    }
}

/// Makes a committer's commits. If it is dropped with its runtime, it fails the writers that would wait for ever.
struct CommitTask {
    committer: Arc<Committer>,
    /// The writers of the commit that it is making. `None` once it has ended.
    committing: Option<Vec<Arc<InputWriter>>>,
}

impl CommitTask {
    async fn run(mut self) {
        while let Some(pending) = self.committer.next_due().await {
            let writers = self.committing.insert(pending.writers());
            self.committer.commit(pending, writers).await;
            writers.clear();
        }
        self.committing = None;
    }
}

impl Drop for CommitTask {
    fn drop(&mut self) {
        let (Some(mut writers), committer) = (self.committing.take(), &self.committer) else { return };
        let error =
            Error::new(ErrorKind::Other, "the Tokio runtime on which it was to commit has been shut down");
        let mut queue = committer.queue.lock();
        let pending = queue.pending.take();
        writers.extend(pending.iter().flat_map(|(pending, _)| pending.writers()));
        for writer in &writers {
            writer.report(WriterError::Failed(&error));
        }
        (queue.pending_bytes, queue.last_failure) = (0, Some(error));
        committer.is_running.send_replace(false);
        drop(queue);
        committer.room.add_permits(writers.len());
        committer.progress.notify_waiters();
    }
}

/// The error of a writer whose table is gone.
pub(crate) fn replaced(table: &Table) -> Error {
    let message = format!(
        "the table {} was dropped or replaced, or is no longer the pipe's target, and positions go with their table; \
         open the channel or start the load again",
        table.name().name
    );
    Error::new(ErrorKind::ReopenChannel, message)
}
