//! Runs the background jobs of a service, each when it is due.
//!
//! Its task starts with the first job and ends when none is left, so an idle service has no task. A job should hold
//! its service only weakly, so that dropping the service ends the task.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

/// Keeps a time within what an `Instant` holds.
const LONGEST_DELAY: Duration = Duration::from_hours(24);

type Job = BoxFuture<'static, ()>;

/// At most one job waits under each key `K`, and jobs of one key never overlap.
pub(crate) struct Scheduler<K> {
    state: Arc<Mutex<State<K>>>,
    changed: Arc<Notify>,
}

struct State<K> {
    concurrency: usize,
    waiting: HashMap<K, (Instant, Job)>,
    paused_until: HashMap<K, Instant>,
    task: Option<SpawnedTask<()>>,
    /// When the shutdown began, and which keys can still be paused.
    shutdown: Option<(Instant, KeyFilter<K>)>,
}

type KeyFilter<K> = fn(&K) -> bool;

impl<K: Copy + Ord + Hash + Send + 'static> Scheduler<K> {
    /// A scheduler that runs up to `concurrency` jobs at once.
    pub(crate) fn new(concurrency: usize) -> Self {
        let (waiting, paused_until) = Default::default();
        let state = State { concurrency, waiting, paused_until, task: None, shutdown: None };
        Self { state: Arc::new(Mutex::new(state)), changed: Arc::default() }
    }

    /// Runs `job` after `delay`. If it replaces a waiting job that is due sooner, it runs at that one's time.
    pub(crate) fn add(&self, key: K, delay: Duration, job: impl Future<Output = ()> + Send + 'static) {
        let mut state = self.state.lock();
        let due = state.waiting.get(&key).map_or(after(delay), |(due, _)| after(delay).min(*due));
        state.waiting.insert(key, (due, Box::pin(job)));
        if state.shutdown.is_none() {
            self.start(&mut state);
        }
        self.changed.notify_one();
    }

    /// Starts the task, unless it runs. One that was dropped with its runtime has let go of `changed`.
    fn start(&self, state: &mut State<K>) {
        if state.task.is_none() || Arc::strong_count(&self.changed) == 1 {
            state.task =
                Some(SpawnedTask::spawn(work(Arc::downgrade(&self.state), Arc::clone(&self.changed))));
        }
    }

    /// Keeps the jobs of `key` from starting for a while, even if they are due.
    pub(crate) fn pause(&self, key: K, duration: Duration) {
        let paused_until = &mut self.state.lock().paused_until;
        paused_until.retain(|_, until| *until > Instant::now());
        paused_until.insert(key, after(duration));
    }

    /// Makes every waiting job due.
    pub(crate) fn make_all_due(&self) {
        self.state.lock().waiting.values_mut().for_each(|(due, _)| *due = Instant::now());
    }

    /// How long ago the shutdown began, if it has.
    pub(crate) fn since_shutdown(&self) -> Option<Duration> {
        self.state.lock().shutdown.map(|(began, _)| began.elapsed())
    }

    /// Runs jobs until none is due, and then ends the task for good. Pauses hold only for keys that `stay_paused`.
    pub(crate) async fn shutdown(&self, stay_paused: KeyFilter<K>) {
        let task = {
            let mut state = self.state.lock();
            if state.task.is_some() {
                self.start(&mut state);
            }
            state.shutdown.get_or_insert((Instant::now(), stay_paused));
            state.task.take()
        };
        self.changed.notify_one();
        if let Some(task) = task {
            _ = task.await;
        }
    }
}

impl<K: Copy + Ord + Hash> State<K> {
    /// Takes the jobs that have been due longest and may join `running`, and says when the next one is due.
    ///
    /// It gives `None` to end the task.
    fn take_due(&mut self, running: &HashSet<K>) -> Option<(Vec<(K, Job)>, Instant)> {
        let start = |key: &K, due: Instant| match self.paused_until.get(key) {
            Some(until) if self.shutdown.is_none_or(|(_, stays_paused)| stays_paused(key)) => due.max(*until),
            _ => due,
        };
        let idle = self.waiting.iter().filter(|(key, _)| !running.contains(key));
        let mut starts: Vec<_> = idle.map(|(key, (due, _))| (start(key, *due), *key)).collect();
        starts.sort_unstable();
        starts.truncate(self.concurrency - running.len());
        let now = Instant::now();
        let (due, later) = starts.split_at(starts.partition_point(|(start, _)| *start <= now));
        if running.is_empty() && due.is_empty() && (later.is_empty() || self.shutdown.is_some()) {
            self.task = None;
            return None;
        }
        let jobs = due.iter().filter_map(|(_, key)| Some((*key, self.waiting.remove(key)?.1))).collect();
        Some((jobs, later.first().map_or(after(LONGEST_DELAY), |(start, _)| *start)))
    }
}

async fn work<K: Copy + Ord + Hash>(state: Weak<Mutex<State<K>>>, changed: Arc<Notify>) {
    let (mut jobs, mut running) = (FuturesUnordered::new(), HashSet::new());
    while let Some((due, next)) = state.upgrade().and_then(|state| state.lock().take_due(&running)) {
        for (key, job) in due {
            running.insert(key);
            jobs.push(job.map(move |()| key));
        }
        tokio::select! {
            Some(key) = jobs.next() => running.retain(|other| *other != key),
            () = changed.notified() => {}
            () = sleep_until(next) => {}
        }
    }
}

fn after(delay: Duration) -> Instant {
    Instant::now() + delay.min(LONGEST_DELAY)
}
