//! Bounds how many chunks are in flight, how many run at once, and how much memory they hold.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryPool, MemoryReservation};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::error::{Error, Result};

/// A chunk needs its own bytes, and about twice as much again for the columns made from them.
const MEMORY_PER_INPUT_BYTE: usize = 3;

/// One chunk waits behind each running one, so that no core waits for the reader.
const CHUNKS_PER_CORE: u32 = 2;
/// A chunk takes one permit for each so many bytes, up to [`PERMITS_PER_CHUNK`]. Small chunks end so quickly that
/// a core needs more of them waiting.
const BYTES_PER_PERMIT: usize = 32 << 10;
const PERMITS_PER_CHUNK: u32 = 8;

pub(super) struct Workers {
    pub(super) cores: usize,
    queue: Arc<Mutex<Queue>>,
    in_flight: Arc<Semaphore>,
    max_in_flight: u32,
    pub(super) pool: Arc<dyn MemoryPool>,
}

/// A thread takes one task after another. Handing each to a new one would leave its core idle meanwhile,
/// and spread the work over the caches and heaps of many threads.
#[derive(Default)]
struct Queue {
    tasks: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
}

/// A chunk's place in flight, and its memory. Dropping it gives both back.
pub(super) struct Admission {
    _memory: MemoryReservation,
    _place: OwnedSemaphorePermit,
    _running: OwnedSemaphorePermit,
}

impl Workers {
    pub(super) fn new(cores: usize, pool: Arc<dyn MemoryPool>) -> Self {
        let cores = cores.clamp(1, 1024);
        let max_in_flight = cores as u32 * CHUNKS_PER_CORE * PERMITS_PER_CHUNK;
        Self {
            cores,
            queue: Arc::default(),
            in_flight: Arc::new(Semaphore::new(max_in_flight as usize)),
            max_in_flight,
            pool,
        }
    }

    /// Waits until a chunk of `bytes` may start, and has a permit of its source's `parallelism`.
    ///
    /// When the pool is full the chunk waits to be the only one, and then goes ahead regardless.
    /// Ingestion slows down under pressure, but it cannot deadlock.
    pub(super) async fn admit(&self, bytes: usize, parallelism: &Arc<Semaphore>) -> Result<Admission> {
        let running = acquire(parallelism, 1).await?;
        let permits = bytes.div_ceil(BYTES_PER_PERMIT).clamp(1, PERMITS_PER_CHUNK as usize) as u32;
        let bytes = bytes.saturating_mul(MEMORY_PER_INPUT_BYTE);
        let memory = MemoryConsumer::new("PipeChunk").register(&self.pool);
        let mut place = acquire(&self.in_flight, permits).await?;
        if memory.try_grow(bytes).is_err() {
            drop(place);
            place = acquire(&self.in_flight, self.max_in_flight).await?;
            memory.grow(bytes);
        }
        Ok(Admission { _memory: memory, _place: place, _running: running })
    }

    /// Runs `work` when a core is free.
    pub(super) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (sender, result) = oneshot::channel();
        self.enqueue(Box::new(move || _ = sender.send(work())));
        result.await.map_err(|_| Error::stopped("it panicked"))?
    }

    fn enqueue(&self, task: Box<dyn FnOnce() + Send>) {
        let mut queue = self.queue.lock();
        queue.tasks.push_back(task);
        if queue.threads < self.cores {
            queue.threads += 1;
            let queue = Arc::clone(&self.queue);
            tokio::task::spawn_blocking(move || {
                while let Some(task) = next_task(&queue) {
                    _ = catch_unwind(AssertUnwindSafe(task));
                }
            });
        }
    }
}

/// A thread that gets no task must end, because it is no longer counted.
fn next_task(queue: &Mutex<Queue>) -> Option<Box<dyn FnOnce() + Send>> {
    let mut queue = queue.lock();
    let task = queue.tasks.pop_front();
    queue.threads -= usize::from(task.is_none());
    task
}

async fn acquire(semaphore: &Arc<Semaphore>, permits: u32) -> Result<OwnedSemaphorePermit> {
    Arc::clone(semaphore).acquire_many_owned(permits).await.map_err(Error::stopped)
}
