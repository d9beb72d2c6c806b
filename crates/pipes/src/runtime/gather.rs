//! Gathers an input's small appends into one chunk, since running a pipe costs far more than one record does.
//!
//! The first append is accepted as a chunk whose task waits a moment. Later ones join that chunk, and so are accepted
//! for the same commit. Nothing is held where a flush or a shutdown would not find it.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::buffer::Buffer;
use datafusion::common::runtime::SpawnedTask;
use datafusion_pipes_json::Records;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use super::{BoundPipe, Chunk, Run, Submitter};
use crate::commit::{ChunkEnd, ChunkOutput, InputWriter, SourcePosition, Task};
use crate::error::Result;

/// How long a chunk takes further appends. An append starts one only if the input's last chunk began about as recently.
const LINGER: Duration = Duration::from_millis(5);
/// A larger append is a chunk by itself.
const SMALL_BYTES: usize = 16 << 10;
const CHUNK_BYTES: usize = 256 << 10;

/// The offset tokens of the appends in a chunk.
#[derive(Default)]
pub(crate) struct Tokens {
    text: String,
    /// For each append, how many records and how much of `text` there are up to its end.
    ends: Vec<(u32, u32)>,
}

impl Tokens {
    /// That of the append which held `record`.
    pub(super) fn of(&self, record: u64) -> Option<&str> {
        self.get(self.ends.partition_point(|(records, _)| u64::from(*records) <= record))
    }

    fn get(&self, append: usize) -> Option<&str> {
        let start = append.checked_sub(1).map_or(0, |before| self.ends[before].1);
        self.text.get(start as usize..self.ends.get(append)?.1 as usize)
    }
}

#[derive(Default)]
struct Appends {
    text: Vec<u8>,
    spans: Vec<Range<u32>>,
    tokens: Tokens,
}

impl Appends {
    fn push(&mut self, records: &Records, token: &str) {
        let (start, Tokens { text: tokens, ends }) = (self.text.len(), &mut self.tokens);
        let span = |record| {
            (start + records.offset(record)) as u32
                ..(start + records.offset(record) + records.get(record).len()) as u32
        };
        self.spans.extend((0..records.len()).map(span));
        self.text.extend_from_slice(records.buffer());
        // A damaged record must not seem to go on into the next.
        self.text.push(b'\n');
        tokens.push_str(token);
        ends.push((self.spans.len() as u32, tokens.len() as u32));
    }

    fn into_chunk(self) -> Chunk {
        let last = self.tokens.get(self.tokens.ends.len().saturating_sub(1)).map(str::to_owned);
        let data = Records::new(Buffer::from_vec(self.text), self.spans).into();
        Chunk { data, tokens: self.tokens, ..Chunk::empty(SourcePosition::at(last)) }
    }
}

/// What the caller and the chunk's task share.
struct Shared {
    /// Until the task takes them.
    appends: Mutex<Option<Appends>>,
    closed: Notify,
}

/// A chunk that may still take appends.
struct OpenChunk {
    shared: Arc<Shared>,
    bound: Arc<BoundPipe>,
    /// Its number among the writer's chunks.
    number: u64,
    /// Those of the appends after its first, which the committer has yet to count.
    joined_bytes: usize,
    /// Ends when it has its place among the running chunks.
    admitted: oneshot::Receiver<()>,
}

/// Gathers the appends of one input.
#[derive(Default)]
pub(crate) struct Gatherer {
    open: Option<OpenChunk>,
    last_chunk: Option<Instant>,
}

impl Gatherer {
    /// Accepts `records` as a part of a gathered chunk. If it returns false, they must be submitted by themselves.
    pub(crate) async fn accept(
        &mut self,
        submitter: &Submitter,
        writer: &Arc<InputWriter>,
        bound: &Arc<BoundPipe>,
        (records, token): (&Records, &str),
    ) -> Result<bool> {
        let is_small = records.byte_len() < SMALL_BYTES;
        if is_small && self.open.as_mut().is_some_and(|open| open.join(writer, bound, records, token)) {
            return Ok(true);
        }
        let is_busy = self.last_chunk.is_some_and(|at| at.elapsed() < 2 * LINGER);
        self.close();
        // So an input has at most one chunk that no worker has made room for.
        if let Some(open) = &mut self.open {
            _ = (&mut open.admitted).await;
            submitter.committer.add_backlog(open.joined_bytes);
            self.open = None;
        }
        if is_small && is_busy {
            self.open = Some(Box::pin(submitter.open_chunk(writer, bound, records, token)).await?);
        }
        self.last_chunk = Some(Instant::now());
        Ok(self.open.is_some())
    }

    /// Lets the open chunk run now.
    pub(crate) fn close(&self) {
        self.open.iter().for_each(|open| open.shared.closed.notify_one());
    }
}

impl OpenChunk {
    fn join(&mut self, writer: &InputWriter, bound: &Arc<BoundPipe>, records: &Records, token: &str) -> bool {
        let mut appends = self.shared.appends.lock();
        let has_room = |it: &&mut Appends| it.text.len() + it.tokens.text.len() < CHUNK_BYTES;
        let Some(appends) = appends.as_mut().filter(has_room).filter(|_| Arc::ptr_eq(bound, &self.bound))
        else {
            return false;
        };
        let joins = writer.extend(self.number, records.len(), records.byte_len());
        if joins {
            appends.push(records, token);
            self.joined_bytes += records.byte_len();
        }
        joins
    }
}

impl Submitter {
    async fn open_chunk(
        &self,
        writer: &Arc<InputWriter>,
        bound: &Arc<BoundPipe>,
        records: &Records,
        token: &str,
    ) -> Result<OpenChunk> {
        let room = self.reserve(writer, bound).await?;
        let mut appends = Appends::default();
        appends.push(records, token);
        let shared = Arc::new(Shared { appends: Mutex::new(Some(appends)), closed: Notify::new() });
        let (run, properties) =
            (self.run_of(writer, Arc::clone(bound), Chunk::default())?, writer.properties);
        let (gathered, parallelism, (admit, admitted)) =
            (Arc::clone(&shared), Arc::clone(&self.parallelism), oneshot::channel());
        let start = move |stage, records_before| {
            SpawnedTask::spawn(async move {
                _ = tokio::time::timeout(LINGER, gathered.closed.notified()).await;
                let chunk = Arc::new(gathered.appends.lock().take().unwrap_or_default().into_chunk());
                let admission = run.pipe.workers.admit(run.bound.definition.id, &chunk, &parallelism).await?;
                drop(admit);
                let position = chunk.end.position.clone();
                let output =
                    Run { chunk, records_before, ..run }.write(None, stage, properties, admission).await?;
                Ok(ChunkOutput { position, ..output })
            })
        };
        let task = Task { records: records.len(), bytes: records.byte_len(), start: Box::new(start) };
        self.committer.accept(room, writer, ChunkEnd::default(), Some(task))?;
        Ok(OpenChunk {
            shared,
            bound: Arc::clone(bound),
            number: writer.accepted(),
            joined_bytes: 0,
            admitted,
        })
    }
}
