//! Absorbs, merges and publishes behind the commits, which never wait for it.
//!
//! One task works in passes over the views that are due, and ends when none is. Commits that come during a pass or
//! the pause after it share the next one. A failure loses nothing, since reads do not depend on this work.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use datafusion::common::runtime::SpawnedTask;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use uuid::Uuid;

use super::Views;
use crate::{ErrorKind, Result};

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(10);
const CONCURRENT_VIEWS: usize = 4;

pub(super) struct Background {
    pause: Duration,
    queue: Mutex<Queue>,
    /// Held during a pass.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Queue {
    /// By the id of the view.
    due: HashMap<Uuid, Instant>,
    task: Option<SpawnedTask<()>>,
    is_shut_down: bool,
}

impl Background {
    pub(super) fn new(commit_interval: Duration) -> Self {
        Self {
            pause: commit_interval.min(LONGEST_PAUSE),
            queue: Mutex::default(),
            turn: tokio::sync::Mutex::default(),
        }
    }
}

impl Views {
    /// Has these views looked after soon.
    pub(super) fn schedule(self: &Arc<Self>, views: impl IntoIterator<Item = Uuid>) {
        let mut queue = self.background.queue.lock();
        if queue.is_shut_down {
            return;
        }
        queue.due.extend(views.into_iter().map(|id| (id, Instant::now())));
        if queue.task.is_none() && !queue.due.is_empty() {
            queue.task = Some(SpawnedTask::spawn(work(Arc::downgrade(self), self.background.pause)));
        }
    }

    /// Makes a last pass, and ends the task.
    pub(crate) async fn shutdown(&self) {
        let _turn = self.background.turn.lock().await;
        let (due, task) = {
            let mut queue = self.background.queue.lock();
            queue.is_shut_down = true;
            (queue.due.drain().map(|(id, _)| id).collect(), queue.task.take())
        };
        drop(task);
        self.pass(due).await;
    }

    async fn pass(&self, views: Vec<Uuid>) {
        let tend = async |id| {
            let delay = self.tend(id).await.unwrap_or_else(|error| {
                tracing::warn!(%error, "a materialized view could not be brought up to date");
                // The next insert tries again anyway; only what may pass by itself is worth a timer.
                matches!(error.kind(), ErrorKind::Retry | ErrorKind::Other).then_some(RETRY_DELAY)
            });
            if let Some(delay) = delay {
                self.background.queue.lock().due.entry(id).or_insert(Instant::now() + delay);
            }
        };
        stream::iter(views).for_each_concurrent(CONCURRENT_VIEWS, tend).await;
    }

    /// Does what is due for one view, and says when to come back if something was put off.
    async fn tend(&self, id: Uuid) -> Result<Option<Duration>> {
        let definitions = self.definitions.read().await?;
        let Some(definition) = definitions.views().find(|view| view.id == id) else { return Ok(None) };
        let view = self.plan(definition.clone()).await?;
        let standing = view.absorb().await?;
        view.merge_files(&standing.states).await?;
        match view.publication_delay(&standing).await? {
            Some(Duration::ZERO) => view.publish(&standing, &self.definitions).await.map(|()| None),
            later => Ok(later),
        }
    }
}

/// Holds the views only during a pass, so that dropping their session ends the task.
async fn work(views: Weak<Views>, pause: Duration) {
    while let Some(views) = views.upgrade() {
        let turn = views.background.turn.lock().await;
        let due = {
            let mut queue = views.background.queue.lock();
            if queue.due.is_empty() {
                queue.task = None;
                return;
            }
            let now = Instant::now();
            queue.due.extract_if(|_, due| *due <= now).map(|(id, _)| id).collect()
        };
        views.pass(due).await;
        drop(turn);
        drop(views);
        tokio::time::sleep(pause).await;
    }
}
