//! Reads several files at once, with bounded memory.
//!
//! Files are read in *groups*: a run of small local files, or any other file alone. Each stays a few batches of events
//! ahead of the consumer, and keeps its thread while it waits: taking a new one for each batch leaves cores idle.
//!
//! A file's first event is handed out only after every earlier file has given a chunk or ended. So a consumer that
//! stops at a file which fails on opening, or on its first chunk, has seen nothing of any later one.

use std::collections::{HashSet, VecDeque};
use std::future::poll_fn;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::task::Poll;

use datafusion_pipes_source::{Account, Input, Reader};
use datafusion_pipes_streaming::pipe::OpenFile;
use tokio::sync::{Semaphore, mpsc};

use super::part::{FileChunk, OpenOptions, Part, Start};
use crate::error::{Error, Result};
use crate::runtime::Chunk;

/// A group of small files holds at most this many, and this many stored bytes.
const GROUP_FILES: usize = 64;
const GROUP_BYTES: u64 = 1 << 20;
/// A batch of events ends once its chunks have this many bytes.
const BATCH_BYTES: usize = 512 << 10;
/// With only one, workers wait for the reader when a pipe does little with each byte.
const BATCHES_AHEAD: usize = 2;
/// Reading a small object is mostly waiting, so at least this many are read at once.
const SMALL_OBJECTS_AT_ONCE: usize = 16;

/// The threads that all readers together may hold beyond one each. The workers need some of the runtime's 512 too.
static SPARE_THREADS: Semaphore = Semaphore::const_new(128);

/// What happened to a part. Each gives `Opened`, chunks and `Ended` in that order, unless `Failed` ends it sooner.
pub(super) enum Event {
    Opened(Start),
    /// With how much of the input has been read, as it is stored.
    Chunk(Chunk, u64),
    Ended(End),
    Failed(Error),
}

pub(super) struct End {
    pub(super) bytes_read: u64,
    pub(super) account: Account,
    /// Whether only a head or a section was read.
    pub(super) has_stopped_early: bool,
}

/// Events, each with the id of its part.
type Batch = VecDeque<(usize, Event)>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    /// The chunks of different files may alternate.
    Interleaved,
    /// A file's events all come before the next file's. Later files are still read ahead.
    Strict,
}

pub(super) struct FileReader {
    options: OpenOptions,
    order: Order,
    cores: usize,
    waiting: VecDeque<Part>,
    /// In order of their parts.
    groups: Vec<Group>,
    ready: Batch,
    skipped: HashSet<usize>,
}

struct Group {
    ids: RangeInclusive<usize>,
    /// It reads an input that can be read only once, so no other is read meanwhile.
    is_exclusive: bool,
    /// Whether its last file has given a chunk.
    has_begun_all: bool,
    /// Dropping it ends the thread.
    batches: mpsc::Receiver<Batch>,
}

impl FileReader {
    pub(super) fn new(parts: Vec<Part>, options: OpenOptions, order: Order, cores: usize) -> Self {
        let (groups, ready, skipped) = Default::default();
        Self { options, order, cores, waiting: parts.into(), groups, ready, skipped }
    }

    /// The next event and the id of its part, or `None` once every part has ended.
    pub(super) async fn next(&mut self) -> Result<Option<(usize, Event)>> {
        loop {
            match self.ready.pop_front() {
                Some((id, _)) if self.skipped.contains(&id) => continue,
                Some(event) => return Ok(Some(event)),
                None => self.start_groups(),
            }
            if self.groups.is_empty() {
                return Ok(None);
            }
            let (at, batch) = poll_fn(|waker| self.poll_groups(waker)).await;
            self.ready = batch.ok_or_else(|| Error::stopped("the reader is gone"))?;
            match self.ready.back().filter(|(id, _)| id == self.groups[at].ids.end()) {
                Some((_, Event::Ended(_) | Event::Failed(_))) => drop(self.groups.remove(at)),
                Some(_) => self.groups[at].has_begun_all = true,
                None => {}
            }
        }
    }

    /// Gives no more events of the part that gave the last one.
    pub(super) fn skip(&mut self, id: usize) {
        self.skipped.insert(id);
        self.groups.retain(|group| group.ids != (id..=id));
    }

    /// Gives no more events of the part that gave the last one, or of any later part. Earlier ones go on.
    pub(super) fn stop_at(&mut self, id: usize) {
        self.waiting.clear();
        self.ready.clear();
        self.groups.retain(|group| *group.ids.end() < id);
    }

    /// The next batch of the earliest group that has one and may hand it out.
    fn poll_groups(&mut self, waker: &mut std::task::Context) -> Poll<(usize, Option<Batch>)> {
        for (at, group) in self.groups.iter_mut().enumerate() {
            if let Poll::Ready(batch) = group.batches.poll_recv(waker) {
                return Poll::Ready((at, batch));
            }
            if self.order == Order::Strict || !group.has_begun_all {
                break;
            }
        }
        Poll::Pending
    }

    fn start_groups(&mut self) {
        while let Some(next) = self.waiting.front()
            && self.groups.len() < self.groups_at_once(&next.input)
            && !self.groups.first().is_some_and(|group| group.is_exclusive)
            && let spare = SPARE_THREADS.try_acquire()
            && (spare.is_ok() || self.groups.is_empty())
        {
            let (mut bytes, is_exclusive) = (0, !next.input.is_repeatable());
            let small = self.waiting.iter().take(GROUP_FILES).take_while(|Part { input, .. }| {
                bytes = input.size().unwrap_or(u64::MAX).saturating_add(bytes);
                input.is_local() && bytes <= GROUP_BYTES
            });
            let count = small.count().max(1);
            let ids = next.id..=self.waiting[count - 1].id;
            let mut reader = GroupReader {
                parts: self.waiting.drain(..count).collect(),
                open: None,
                options: self.options.clone(),
            };
            let (sender, batches) = mpsc::channel(BATCHES_AHEAD);
            tokio::task::spawn_blocking(move || {
                let _spare = spare;
                while !reader.parts.is_empty() && sender.blocking_send(reader.next_batch()).is_ok() {}
            });
            self.groups.push(Group { ids, is_exclusive, has_begun_all: false, batches });
        }
    }

    /// How many groups may be open, counting the one that would read `input`.
    fn groups_at_once(&self, input: &Input) -> usize {
        match input.size() {
            // What is read of it ahead of its turn would be lost if an earlier file failed.
            None => 1,
            Some(_) if input.is_local() => self.cores,
            Some(size) if size <= GROUP_BYTES => self.cores.max(SMALL_OBJECTS_AT_ONCE),
            // One is decoded while another waits for its store.
            Some(_) => self.cores * 2,
        }
    }
}

/// Reads the parts of one group, one after another.
struct GroupReader {
    parts: VecDeque<Part>,
    /// The reader of the first of `parts`, once that is open, and what its chunks share.
    open: Option<(Reader, Option<Arc<OpenFile>>)>,
    options: OpenOptions,
}

impl GroupReader {
    /// Blocks. A batch never ends with [`Event::Opened`].
    fn next_batch(&mut self) -> Batch {
        let (mut batch, mut bytes) = (Batch::new(), 0);
        while bytes < BATCH_BYTES
            && let Some(part) = self.parts.front()
        {
            let event = match &mut self.open {
                None => part.open(&self.options).map_or_else(Event::Failed, |(reader, start)| {
                    self.open = Some((reader, None));
                    Event::Opened(start)
                }),
                Some((reader, file)) => match reader.next_chunk() {
                    Ok(Some(read)) => {
                        let file =
                            Arc::clone(file.get_or_insert_with(|| part.open_file(&read, &self.options)));
                        Event::Chunk(
                            FileChunk { read, input: part.input.clone(), file }.into(),
                            reader.bytes_read(),
                        )
                    }
                    Ok(None) => Event::Ended(End {
                        bytes_read: reader.bytes_read(),
                        account: reader.account(),
                        has_stopped_early: reader.has_stopped_early(),
                    }),
                    Err(error) => Event::Failed(error.into()),
                },
            };
            let id = part.id;
            match &event {
                Event::Opened(_) => {}
                // A slow stream's chunk must not wait for the next, and refused records are not in a chunk's size.
                Event::Chunk(chunk, _) if !part.input.is_repeatable() || !chunk.refused.is_empty() => {
                    bytes = BATCH_BYTES;
                }
                Event::Chunk(chunk, _) => bytes += chunk.byte_len(),
                Event::Ended(_) | Event::Failed(_) => drop((self.parts.pop_front(), self.open.take())),
            }
            batch.push_back((id, event));
        }
        batch
    }
}
