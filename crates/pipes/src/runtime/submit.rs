//! Has chunks accepted for a commit, each under the binding that its pipe has at that moment.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use datafusion_pipes_table::Table;
use tokio::sync::{Semaphore, SemaphorePermit};
use uuid::Uuid;

use super::run::Piece;
use super::{BoundPipe, Chunk, Mode, Run, RunningPipe, Runtime};
use crate::commit::{ChunkEnd, Committer, InputWriter, Task};
use crate::context::blocking;
use crate::error::{Error, Result};

/// How a source with a committer of its own commits.
#[derive(Clone, Copy)]
pub(crate) struct CommitPolicy {
    /// How long a pending commit stays open.
    pub(crate) interval: Duration,
    /// How many chunks may run at once, if not as many as there are workers.
    pub(crate) parallelism: Option<usize>,
}

/// The way from one pipe to one table. If a call of it fails or is cancelled, its chunk was not accepted.
pub(crate) struct Submitter {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) pipe: Arc<RunningPipe>,
    pub(crate) committer: Arc<Committer>,
    /// One permit for each running chunk.
    pub(super) parallelism: Arc<Semaphore>,
}

impl Submitter {
    /// Without a `policy`, it uses the committer that the table's writers share.
    pub(crate) fn new(
        runtime: &Arc<Runtime>,
        pipe: &Arc<RunningPipe>,
        table: &Table,
        policy: Option<CommitPolicy>,
    ) -> Self {
        let committer = match policy {
            Some(policy) => runtime.committers.get(Uuid::new_v4(), table, policy.interval),
            None => runtime.committer(table),
        };
        let permits = policy.and_then(|policy| policy.parallelism).unwrap_or(Semaphore::MAX_PERMITS);
        let parallelism = Arc::new(Semaphore::new(permits));
        Self { runtime: Arc::clone(runtime), pipe: Arc::clone(pipe), committer, parallelism }
    }

    /// Moves a position past no record.
    pub(crate) async fn advance(&self, writer: &Arc<InputWriter>, end: ChunkEnd) -> Result<()> {
        self.committer.accept(self.committer.reserve().await?, writer, end, None)
    }

    /// Accepts a writer's next chunk, after waiting for room.
    pub(crate) async fn submit(
        &self,
        writer: &Arc<InputWriter>,
        bound: Arc<BoundPipe>,
        chunk: Chunk,
    ) -> Result<()> {
        self.accept(writer, self.run_of(writer, bound, chunk)?, None).await
    }

    /// Runs the pipe first, and accepts only what comes before the first bad record. If there is one, it returns
    /// an error about it that ends in `advice`.
    pub(crate) async fn submit_until_bad(
        &self,
        writer: &Arc<InputWriter>,
        bound: Arc<BoundPipe>,
        chunk: Chunk,
        advice: &str,
    ) -> Result<Option<Error>> {
        let (mut run, mut first_bad) = (self.run_of(writer, bound, chunk)?, None);
        loop {
            let whole = 0..run.chunk.len();
            let piece = run.execute(whole.clone(), &Mode::UntilBad).await?;
            let first = run
                .rejected(whole, &piece.report.rejections)
                .first()
                .map(|it| (it.line, it.to_error(advice)));
            let Some((line, bad)) = first else {
                return self
                    .accept(writer, run, Some(piece).filter(Piece::has_all_rows))
                    .await
                    .map(|()| first_bad);
            };
            let chunk = Arc::clone(&run.chunk);
            let earlier = blocking(move || chunk.origin.as_ref().map_or(Ok(None), |it| it.cut_before(line)));
            let Some(earlier) = earlier.await? else { return Ok(Some(bad)) };
            (run.chunk, first_bad) = (Arc::new(earlier), Some(bad));
        }
    }

    pub(super) fn run_of(&self, writer: &InputWriter, bound: Arc<BoundPipe>, chunk: Chunk) -> Result<Run> {
        Run::new(&self.pipe, bound, chunk, Arc::clone(&writer.name), writer.records_before())
    }

    /// Waits for room in the commit for a chunk that will run under `bound`.
    pub(super) async fn reserve(
        &self,
        writer: &InputWriter,
        bound: &BoundPipe,
    ) -> Result<SemaphorePermit<'_>> {
        let room = self.committer.reserve().await?;
        self.committer.check_commits_to(bound.table())?;
        writer.metrics.get_or_init(|| self.runtime.metrics.of(&bound.definition));
        Ok(room)
    }

    async fn accept(&self, writer: &Arc<InputWriter>, run: Run, ran: Option<Piece>) -> Result<()> {
        let room = self.reserve(writer, &run.bound).await?;
        let (records, bytes, end) = (run.chunk.len(), run.chunk.byte_len(), run.chunk.end.clone());
        let admission =
            self.runtime.workers.admit(run.bound.definition.id, &run.chunk, &self.parallelism).await?;
        let properties = writer.properties;
        // Calls for one writer may overlap, so the records get their numbers only when they are accepted.
        let start = move |stage, records_before| {
            SpawnedTask::spawn(Run { records_before, ..run }.write(ran, stage, properties, admission))
        };
        self.committer.accept(room, writer, end, Some(Task { records, bytes, start: Box::new(start) }))
    }
}
