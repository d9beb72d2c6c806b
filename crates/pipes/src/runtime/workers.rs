//! Shares the cores and the memory among the pipes.
//!
//! Each pipe has its own bound on chunks in flight, and each busy pipe an equal share of the cores, but at least one
//! thread. So a pipe whose chunks never end holds up no other.

use std::collections::{HashMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use uuid::Uuid;

use super::Chunk;
use super::chunk::{PIECE_BYTES, PIECE_RECORDS};
use crate::error::{Error, Result};

/// The columns made from a chunk take about this much beside its own bytes.
const MEMORY_PER_INPUT_BYTE: usize = 2;
/// And each record this much, if it is rejected.
const MEMORY_PER_RECORD: usize = 256;

/// One chunk waits behind each running one, so that no core waits for the reader.
const CHUNKS_PER_CORE: u32 = 2;
/// A chunk takes one permit for each so many bytes, up to [`PERMITS_PER_CHUNK`]. Small chunks end so quickly that
/// a core needs more of them waiting.
const BYTES_PER_PERMIT: usize = 32 << 10;
const PERMITS_PER_CHUNK: u32 = 8;
/// How many large chunks, each of another pipe, may run although the pool is full.
const OVERDRAFT_CHUNKS: u32 = 8;

pub(super) struct Workers {
    pub(super) cores: usize,
    /// Of the pipes that have a task waiting or running.
    queues: Arc<Mutex<HashMap<Uuid, Queue>>>,
    in_flight: Mutex<HashMap<Uuid, Arc<Semaphore>>>,
    max_in_flight: u32,
    overdraft: Arc<Semaphore>,
    pub(super) pool: Arc<dyn MemoryPool>,
}

type Task = Box<dyn FnOnce() + Send>;

/// A thread takes one task after another. Handing each to a new one would leave its core idle meanwhile,
/// and spread the work over the caches and heaps of many threads.
#[derive(Default)]
struct Queue {
    tasks: VecDeque<Task>,
    threads: usize,
}

/// A chunk's place in flight, and its memory. Dropping it gives both back.
pub(super) struct Admission {
    _memory: MemoryReservation,
    _overdraft: Option<OwnedSemaphorePermit>,
    _place: OwnedSemaphorePermit,
    _running: OwnedSemaphorePermit,
}

impl Workers {
    pub(super) fn new(cores: usize, pool: Arc<dyn MemoryPool>) -> Self {
        let cores = cores.clamp(1, 1024);
        Self {
            cores,
            queues: Arc::default(),
            in_flight: Mutex::default(),
            max_in_flight: cores as u32 * CHUNKS_PER_CORE * PERMITS_PER_CHUNK,
            overdraft: Arc::new(Semaphore::new((OVERDRAFT_CHUNKS * PERMITS_PER_CHUNK) as usize)),
            pool,
        }
    }

    /// Waits until a chunk of `pipe` may start, and has a permit of its source's `parallelism`.
    ///
    /// When the pool is full the chunk waits to be the only one of its pipe, and then overdraws the pool.
    /// Ingestion slows down under pressure, but a query that holds all the memory cannot stop it.
    pub(super) async fn admit(
        &self,
        pipe: Uuid,
        chunk: &Chunk,
        parallelism: &Arc<Semaphore>,
    ) -> Result<Admission> {
        let running = acquire(parallelism, 1).await?;
        let (bytes, in_flight) = (chunk.byte_len(), self.in_flight_of(pipe));
        let permits = bytes.div_ceil(BYTES_PER_PERMIT).clamp(1, PERMITS_PER_CHUNK as usize) as u32;
        let needed = bytes
            + bytes.min(self.cores * PIECE_BYTES) * MEMORY_PER_INPUT_BYTE
            + chunk.len().min(self.cores * PIECE_RECORDS) * MEMORY_PER_RECORD;
        let memory = MemoryConsumer::new("PipeChunk").register(&self.pool);
        let (mut place, mut overdraft) = (acquire(&in_flight, permits).await?, None);
        if memory.try_grow(needed).is_err() {
            drop(place);
            place = acquire(&in_flight, self.max_in_flight).await?;
            overdraft = Some(acquire(&self.overdraft, permits).await?);
            memory.grow(needed);
        }
        Ok(Admission { _memory: memory, _overdraft: overdraft, _place: place, _running: running })
    }

    fn in_flight_of(&self, pipe: Uuid) -> Arc<Semaphore> {
        let mut all = self.in_flight.lock();
        if all.len() == all.capacity() {
            all.retain(|_, permits| Arc::strong_count(permits) > 1);
        }
        Arc::clone(all.entry(pipe).or_insert_with(|| Arc::new(Semaphore::new(self.max_in_flight as usize))))
    }

    /// Runs `work` when one of the threads of `pipe` is free.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        pipe: Uuid,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = oneshot::channel();
        self.enqueue(pipe, Box::new(move || _ = sender.send(work())));
        result.await.map_err(|_| Error::stopped("it panicked, or its runtime was shut down"))?
    }

    fn enqueue(&self, pipe: Uuid, task: Task) {
        let mut queues = self.queues.lock();
        let share = self.cores.div_ceil(queues.len() + usize::from(!queues.contains_key(&pipe)));
        let queue = queues.entry(pipe).or_default();
        queue.tasks.push_back(task);
        if queue.threads < share {
            queue.threads += 1;
            drop(queues);
            let thread = Thread { queues: Arc::clone(&self.queues), pipe, has_started: false };
            let cores = self.cores;
            tokio::task::spawn_blocking(move || thread.run(cores));
        }
    }
}

/// One of a queue's threads. A runtime that is shutting down may drop it before it starts.
struct Thread {
    queues: Arc<Mutex<HashMap<Uuid, Queue>>>,
    pipe: Uuid,
    has_started: bool,
}

impl Thread {
    fn run(mut self, cores: usize) {
        self.has_started = true;
        while let Some(task) = next_task(&self.queues, self.pipe, cores) {
            _ = catch_unwind(AssertUnwindSafe(task));
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // A share of no cores ends the thread, and the last one fails the waiting tasks.
        if !self.has_started {
            next_task(&self.queues, self.pipe, 0);
        }
    }
}

/// A thread that gets no task must end, because it is no longer counted.
fn next_task(queues: &Mutex<HashMap<Uuid, Queue>>, pipe: Uuid, cores: usize) -> Option<Task> {
    let mut queues = queues.lock();
    let share = cores.div_ceil(queues.len());
    let queue = queues.get_mut(&pipe)?;
    let task = if queue.threads <= share { queue.tasks.pop_front() } else { None };
    queue.threads -= usize::from(task.is_none());
    if queue.threads == 0 {
        queues.remove(&pipe);
    }
    task
}

async fn acquire(semaphore: &Arc<Semaphore>, permits: u32) -> Result<OwnedSemaphorePermit> {
    Arc::clone(semaphore).acquire_many_owned(permits).await.map_err(Error::stopped)
}
