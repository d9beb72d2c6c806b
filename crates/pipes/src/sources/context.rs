//! What a source works with during one run: it reads positions here, opens its inputs, and submits their chunks.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::datatypes::SchemaRef;
use datafusion_pipes_source::Skipped;
use datafusion_pipes_sql::statement::SourceColumn;
use datafusion_pipes_table::Table;
use futures::future::{self, BoxFuture};

use super::{Connected, PipeId, Positions, SourceError, UnfinishedFile};
use crate::commit::{InputProperties, InputWriter, Summary};
use crate::context::definitions::PipeDefinition;
use crate::error::{Error, Result};
use crate::runtime::{BoundPipe, Chunk, CommitPolicy, RunningPipe, Runtime, Submitter};

/// How soon a change that another process makes to a pipeline is seen, unless the commit interval is shorter.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_secs(1);
const HEALTH_INTERVAL: Duration = Duration::from_mins(1);

/// When a run is over, if nothing stops it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Until {
    Stopped,
    /// All that the source held at the start is submitted.
    #[default]
    CaughtUp,
}

#[derive(Default)]
pub(crate) struct RunOptions {
    pub(crate) until: Until,
    /// Without one, the run shares the commits of its table.
    pub(crate) policy: Option<CommitPolicy>,
    /// If given, the run stops before the first bad record, with an error that ends in this advice.
    pub(crate) stop_at_bad_record: Option<String>,
}

/// What a source is run for: a channel, a load or a pipeline.
pub(crate) trait Owner: Send + Sync {
    /// Fails if `pipe` is not the one that the run began with. It is asked for every chunk.
    fn check_pipe(&self, _pipe: &PipeDefinition) -> Result<()> {
        Ok(())
    }

    /// Reads the stored definition, and fails if the run must not go on under it.
    fn check_definition<'a>(&'a self, pipe: &'a RunningPipe) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(async { Ok(self.check_pipe(&pipe.checked().await?.definition)?) })
    }

    /// Shows a problem that does not end the run, or that there is none.
    fn report_health<'a>(&'a self, _problem: Option<&'a Error>) -> BoxFuture<'a, ()> {
        Box::pin(future::ready(()))
    }
}

/// What a [`Source`](super::Source) gives its records to, during one attempt to run it.
pub struct SourceContext {
    pub(crate) pipe: PipeId,
    pub(crate) until: Until,
    checkpoint_interval: Duration,
    /// On how many cores the source may read.
    pub(crate) cores: usize,
    /// The source's columns, as the plan has them.
    pub(crate) columns: Vec<SourceColumn>,
    /// The inputs that the source found to end in the middle of a record.
    pub(crate) unfinished: Vec<UnfinishedFile>,
    /// The rows that it passed over.
    pub(crate) skipped: Skipped,
    /// An input that a worker cannot decode does not end the run, and waits for [`Self::close_undecodable`].
    pub(crate) outlives_undecodable: bool,
    properties: &'static InputProperties,
    stop_at_bad_record: Option<String>,
    owner: Box<dyn Owner>,
    submitter: Submitter,
    writers: HashMap<Arc<str>, Arc<InputWriter>>,
    /// What the writers that are no longer open committed.
    closed: Summary,
    definition_checked: Instant,
    /// When the status was last seen to show no problem. Another process may have left one there since.
    seen_healthy: Option<Instant>,
}

impl SourceContext {
    /// A run of `source` through `pipe`, which has `definition` and fills `table`.
    pub(crate) fn new(
        runtime: &Arc<Runtime>,
        pipe: &Arc<RunningPipe>,
        (definition, table): (&PipeDefinition, &Table),
        source: &dyn Connected,
        owner: impl Owner + 'static,
        RunOptions { until, mut policy, stop_at_bad_record }: RunOptions,
    ) -> Self {
        let properties = source.properties();
        let checkpoint_interval = policy.map_or(runtime.context.commit_interval, |policy| policy.interval);
        if properties.commits_only_on_flush {
            policy = Some(CommitPolicy {
                interval: Duration::MAX,
                parallelism: policy.and_then(|own| own.parallelism),
            });
        }
        Self {
            pipe: definition.into(),
            until,
            checkpoint_interval,
            cores: policy.and_then(|own| own.parallelism).unwrap_or(usize::MAX).min(runtime.cores()),
            columns: definition.reads.iter().flat_map(|reads| reads.source.columns.clone()).collect(),
            unfinished: Vec::new(),
            skipped: Skipped::default(),
            outlives_undecodable: false,
            properties,
            stop_at_bad_record,
            owner: Box::new(owner),
            submitter: Submitter::new(runtime, pipe, table, policy),
            writers: HashMap::new(),
            closed: Summary::default(),
            definition_checked: Instant::now(),
            seen_healthy: None,
        }
    }

    /// Whether the caller waits for the source to catch up, as [`Pipes::drain`](crate::Pipes::drain) does. The source
    /// must then return once it has given what it held at the start.
    pub fn is_draining(&self) -> bool {
        self.until == Until::CaughtUp
    }

    /// How often the run commits now.
    pub(crate) fn commit_interval(&self) -> Duration {
        self.checkpoint_interval.max(self.submitter.committer.pause())
    }

    /// Fails if rows that have landed are not yet where other programs look for them.
    pub(crate) async fn check_is_published(&self) -> Result<()> {
        self.submitter.committer.check_is_published().await
    }

    /// The positions in `schema` of the columns that the pipe reads of typed rows.
    pub(crate) async fn columns_read(&self, schema: &SchemaRef) -> Result<Vec<usize>> {
        Ok(self.binding().await?.plan.columns_read(schema)?)
    }

    /// Whether the run stops at a bad record, so that it must submit its inputs one after another.
    pub(crate) fn stops_at_bad_record(&self) -> bool {
        self.stop_at_bad_record.is_some()
    }

    /// The target table as it is now, to read positions from.
    ///
    /// The definition is read after the table. `DROP` removes the definition before the positions, so an input whose
    /// position it removed never passes for a new one.
    pub(crate) async fn table(&mut self) -> Result<Table, SourceError> {
        let table = self.submitter.committer.current_table().await;
        self.definition_checked = Instant::now();
        match (table, self.owner.check_definition(&self.submitter.pipe).await) {
            (Ok(table), checked) => checked.map(|()| table),
            (Err(_), Err(SourceError::Fenced)) => Err(SourceError::Fenced),
            (Err(error), _) => Err(error.into()),
        }
    }

    /// The positions of all the source's inputs, as they are now.
    pub(crate) async fn positions(&mut self) -> Result<Positions, SourceError> {
        Ok(Positions::read(self.table().await?, self.pipe.clone(), self.properties).await?)
    }

    /// A writer at the position that `input` has in `table`, which must be no older than the input's last commit.
    /// It has no effect until it is [opened](Self::open).
    pub(crate) async fn resume(&self, table: &Table, input: &str) -> Result<InputWriter> {
        InputWriter::resume(table, self.pipe.id, self.properties, input).await
    }

    /// Makes `writer` the writer of its input.
    pub(crate) fn open(&mut self, writer: InputWriter) -> Arc<InputWriter> {
        let writer = self.submitter.committer.register(writer);
        if let Some(earlier) = self.writers.insert(Arc::clone(&writer.name), Arc::clone(&writer)) {
            self.closed.add(&earlier.summary());
        }
        writer
    }

    pub(super) fn writer(&self, input: &str) -> Option<Arc<InputWriter>> {
        self.writers.get(input).cloned()
    }

    pub(crate) fn is_open(&self, input: &str) -> bool {
        self.writers.contains_key(input)
    }

    /// Closes the writers that have nothing more to commit, and that the source no longer holds.
    pub(super) fn close_dropped(&mut self) {
        self.close_if(|writer| Arc::strong_count(writer) == 1 && writer.is_settled());
    }

    /// Closes the writers that have nothing more to commit. The source must be done with them.
    pub(crate) fn close_settled(&mut self) {
        self.close_if(|writer| writer.is_settled());
    }

    fn close_if(&mut self, is_done: impl Fn(&Arc<InputWriter>) -> bool) {
        for (_, writer) in self.writers.extract_if(|_, writer| is_done(writer)) {
            self.closed.add(&writer.summary());
        }
    }

    /// Closes the writers of the inputs that a worker could not decode, and gives each input with its error.
    pub(crate) fn close_undecodable(&mut self) -> Vec<(Arc<str>, Error)> {
        let failed = self.writers.extract_if(|_, writer| writer.check().is_err_and(|it| it.is_undecodable()));
        let close = |(input, writer): (Arc<str>, Arc<InputWriter>)| {
            self.closed.add(&writer.summary());
            Some((input, writer.check().err()?))
        };
        failed.filter_map(close).collect()
    }

    /// Accepts a writer's next chunk, after waiting for room. If this is cancelled, nothing was accepted.
    pub(crate) async fn submit(&self, writer: &Arc<InputWriter>, chunk: Chunk) -> Result<(), SourceError> {
        let submitted = match &self.stop_at_bad_record {
            _ if chunk.is_empty() => self.submitter.advance(writer, chunk.end).await,
            None => self.submitter.submit(writer, self.binding().await?, chunk).await,
            Some(advice) => {
                match self.submitter.submit_until_bad(writer, self.binding().await?, chunk, advice).await {
                    Ok(Some(bad)) => return Err(SourceError::Fatal(bad)),
                    submitted => submitted.map(drop),
                }
            }
        };
        submitted.map_err(|error| error_of(writer, error))
    }

    /// Starts a commit of everything accepted, without waiting for it.
    pub(crate) fn commit_now(&self) {
        self.submitter.committer.commit_now();
    }

    /// Commits everything accepted, and waits until the committer is idle.
    pub(crate) async fn flush(&self) -> Result<(), SourceError> {
        let committed = self.submitter.committer.drain().await;
        self.check_writers()?;
        committed.or_else(|error| if self.ends_run(&error) { Err(error.into()) } else { Ok(()) })
    }

    /// Fails if a commit has, or if the definition has changed. A source calls this often, also while it is idle.
    pub(crate) async fn check(&mut self) -> Result<(), SourceError> {
        self.check_writers()?;
        let runtime = &self.submitter.runtime;
        runtime.committers.check_running()?;
        if self.definition_checked.elapsed() >= runtime.context.commit_interval.min(CHECK_INTERVAL) {
            self.table().await?;
        }
        Ok(())
    }

    /// As [`Self::check`] and [`Self::report_healthy`], for a source that may call this for every record.
    pub(super) async fn check_now_and_then(&mut self) -> Result<(), SourceError> {
        if self.definition_checked.elapsed() >= CHECK_INTERVAL {
            Box::pin(self.check()).await?;
            self.close_dropped();
            self.report_healthy().await;
        }
        Ok(())
    }

    /// Sleeps, and ends early with any error that [`Self::check`] finds.
    pub(crate) async fn sleep(&mut self, duration: Duration) -> Result<(), SourceError> {
        let started = Instant::now();
        while let Some(left) = duration.checked_sub(started.elapsed()) {
            tokio::time::sleep(left.min(CHECK_INTERVAL)).await;
            self.check().await?;
        }
        Ok(())
    }

    /// Says in the status that the source can be read. While its first commit is pending this does nothing, since
    /// the sink may be what is failing.
    pub(crate) async fn report_healthy(&mut self) {
        let is_sink_working = || {
            self.closed.counts.records > 0
                || self.writers.values().all(|writer| writer.is_settled())
                || self.writers.values().any(|writer| writer.summary().counts.records > 0)
        };
        if self.seen_healthy.is_none_or(|seen| seen.elapsed() >= HEALTH_INTERVAL) && is_sink_working() {
            self.owner.report_health(None).await;
            self.seen_healthy = Some(Instant::now());
        }
    }

    /// Shows in the status a problem that does not end the run.
    pub(crate) async fn report_problem(&mut self, error: &Error) {
        self.owner.report_health(Some(error)).await;
        self.seen_healthy = None;
    }

    /// What the run has committed.
    pub(crate) fn summary(&self) -> Summary {
        let mut summary = self.closed.clone();
        self.writers.values().for_each(|writer| summary.add(&writer.summary()));
        summary
    }

    /// The binding under which to accept a chunk. This and [`Self::submitter`] are the two steps of
    /// [`Self::submit`], for a source that puts a timeout on the second alone.
    pub(super) async fn binding(&self) -> Result<Arc<BoundPipe>> {
        self.submitter.runtime.committers.check_running()?;
        let bound = self.submitter.pipe.accepting().await?;
        self.owner.check_pipe(&bound.definition)?;
        Ok(bound)
    }

    pub(super) fn submitter(&self) -> &Submitter {
        &self.submitter
    }

    fn ends_run(&self, error: &Error) -> bool {
        !(self.outlives_undecodable && error.is_undecodable())
    }

    fn check_writers(&self) -> Result<(), SourceError> {
        self.writers.values().try_for_each(|writer| match writer.check() {
            Err(error) if self.ends_run(&error) => Err(error_of(writer, error)),
            _ => Ok(()),
        })
    }
}

impl fmt::Debug for SourceContext {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SourceContext").field("pipeline", &self.pipe.name.name).finish_non_exhaustive()
    }
}

pub(super) fn error_of(writer: &InputWriter, error: Error) -> SourceError {
    if writer.is_fenced() { SourceError::Fenced } else { SourceError::Retryable(error) }
}
