//! The chunks that land in one commit.
//!
//! A commit's files mix the rows of many writers. When one of those cannot commit, because a chunk of it failed or
//! because it was fenced, the files are rebuilt without its rows and the others still land.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion_pipes_table::{Commit, InputId, Outcome, Result as TableResult, Table};
use futures::future::BoxFuture;

use super::staging::{EntryId, StagedFiles};
use super::writer::Committed;
use super::{ChunkOutput, Committers, InputWriter, SourcePosition, Stage, WriterError, outage, replaced};
use crate::error::{Error, ErrorKind, Result};

/// The key, in a snapshot's summary, of the dimension snapshots that its rows were enriched from.
const DIMENSIONS_KEY: &str = "pipes.dimensions";

/// Where an input stands once a chunk is committed.
#[derive(Clone, Default)]
pub(crate) struct ChunkEnd {
    /// The fields of the position that change. `None` if the input cannot resume here: the chunk then commits only
    /// together with a later one that has a position.
    pub(crate) position: Option<SourcePosition>,
    pub(crate) hook: Option<Arc<dyn CommitHook>>,
}

impl From<SourcePosition> for ChunkEnd {
    fn from(position: SourcePosition) -> Self {
        Self { position: Some(position), hook: None }
    }
}

/// Makes a commit on behalf of a source whose progress is also kept outside the target table.
///
/// A commit has at most one hook, so such a source needs a committer of its own, and must flush after each hook.
pub(crate) trait CommitHook: Send + Sync {
    /// Lands `commit` and moves the source's own progress, or does neither. [`Outcome::Fenced`] fences every writer.
    fn commit<'a>(&'a self, table: &'a Table, commit: &'a Commit) -> BoxFuture<'a, TableResult<Outcome>>;
}

#[derive(Default)]
pub(super) struct PendingCommit {
    /// In the order accepted. An entry's index is its id.
    entries: Vec<Entry<Option<SpawnedTask<Result<ChunkOutput>>>>>,
    stage: Stage,
}

/// One chunk of a commit.
pub(super) struct Entry<T> {
    pub(super) id: EntryId,
    pub(super) writer: Arc<InputWriter>,
    pub(super) end: ChunkEnd,
    pub(super) output: T,
}

/// A pending commit whose tasks have ended and whose files are complete.
#[derive(Default)]
pub(super) struct PreparedCommit {
    pub(super) entries: Vec<Entry<ChunkOutput>>,
    pub(super) rows: StagedFiles,
    pub(super) rejected: StagedFiles,
}

#[derive(Default)]
pub(super) struct CommitOutcome {
    /// The table after the commit, if there was anything to commit.
    pub(super) table: Option<Table>,
    /// Why some accepted chunk did not land.
    pub(super) failure: Option<Error>,
    landed: Vec<(Arc<InputWriter>, Committed)>,
    /// The writers that fail at a chunk which could not be decoded, once their earlier chunks have landed.
    undecodable: Vec<(Arc<InputWriter>, Error)>,
}

impl CommitOutcome {
    pub(super) fn confirm_writers(self) {
        for (writer, committed) in self.landed {
            writer.confirm(committed);
        }
        for (writer, error) in self.undecodable {
            writer.report(WriterError::Failed(&error));
        }
    }
}

impl PendingCommit {
    /// Where the next entry's task writes.
    pub(super) fn next_stage(&self) -> Stage {
        self.stage.for_entry(self.entries.len())
    }

    pub(super) fn push(
        &mut self,
        writer: Arc<InputWriter>,
        end: ChunkEnd,
        task: Option<SpawnedTask<Result<ChunkOutput>>>,
    ) {
        self.entries.push(Entry { id: self.entries.len(), writer, end, output: task });
    }

    /// The writer of each entry.
    pub(super) fn writers(&self) -> Vec<Arc<InputWriter>> {
        self.entries.iter().map(|entry| Arc::clone(&entry.writer)).collect()
    }

    /// An error means that every writer in the commit must start again from its stored position.
    pub(super) async fn commit(self, committers: Arc<Committers>, table: Table) -> Result<CommitOutcome> {
        let (mut entries, mut failure, mut undecodable) = (Vec::new(), None, HashMap::new());
        for Entry { id, writer, end, output: task } in self.entries {
            let output = match task {
                Some(task) => task.await.map_err(Error::stopped).flatten(),
                None => Ok(ChunkOutput::default()),
            };
            match output {
                _ if undecodable.contains_key(&Arc::as_ptr(&writer).addr()) => {}
                Ok(mut output) => {
                    let end = output.position.take().map_or(end, ChunkEnd::from);
                    entries.push(Entry { id, writer, end, output });
                }
                Err(error) if error.is_undecodable() => {
                    failure.get_or_insert_with(|| error.clone());
                    undecodable.insert(Arc::as_ptr(&writer).addr(), (writer, error));
                }
                Err(error) => {
                    writer.report(WriterError::Failed(&error));
                    failure = Some(error);
                }
            }
        }
        fail_writers_without_position(&entries);
        let (rows, rejected) = self.stage.finish().await?;
        let outcome = PreparedCommit { entries, rows, rejected }.commit(&committers, table).await?;
        let undecodable = undecodable.into_values().collect();
        Ok(CommitOutcome { failure: outcome.failure.or(failure), undecodable, ..outcome })
    }
}

impl PreparedCommit {
    pub(super) async fn commit(self, committers: &Committers, table: Table) -> Result<CommitOutcome> {
        let Self { mut entries, mut rows, mut rejected } = self;
        let mut outcome = CommitOutcome::default();
        check_nothing_is_missing(&entries, &rows, &rejected)?;

        loop {
            entries.retain(|Entry { writer, .. }| {
                let Err(error) = writer.check() else { return true };
                // A load reads a fenced file again, and may have finished by now, so no row of it is missing.
                if !(writer.is_fenced() && writer.properties.is_finite) {
                    outcome.failure = Some(error);
                }
                false
            });
            let ids: HashSet<EntryId> = entries.iter().map(|entry| entry.id).collect();
            rows.retain(&ids).await?;
            rejected.retain(&ids).await?;
            if entries.is_empty() {
                return Ok(outcome);
            }

            let next = next_states(&entries);
            let commit = Commit {
                files: rows.files(),
                rejected: rejected.files(),
                advances: next.iter().map(|(writer, next)| writer.advance(next)).collect::<Result<_>>()?,
                summary: snapshot_summary(&entries),
                ..Commit::default()
            };
            let mut writers: Vec<&InputWriter> = next.iter().map(|(writer, _)| &**writer).collect();
            let hook = entries.iter().find_map(|entry| entry.end.hook.as_ref());
            let committed = match hook {
                Some(hook) => hook.commit(&table, &commit).await?,
                None => outage::commit(committers, &table, &commit, &writers).await?,
            };
            let error = match committed {
                Outcome::Committed(table) => {
                    return Ok(CommitOutcome { table: Some(table), landed: next, ..outcome });
                }
                Outcome::Fenced(inputs) => {
                    let inputs: HashSet<_> = inputs.iter().collect();
                    writers.retain(|writer| hook.is_some() || inputs.contains(&writer.input));
                    WriterError::Fenced
                }
                Outcome::Replaced => WriterError::Failed(&replaced(&table)),
            };
            for writer in writers {
                writer.report(error);
            }
        }
    }
}

/// Fails each writer whose last chunk ends where its input could not resume.
fn fail_writers_without_position(entries: &[Entry<ChunkOutput>]) {
    let last: HashMap<_, _> = entries.iter().map(|entry| (Arc::as_ptr(&entry.writer), entry)).collect();
    for Entry { writer, .. } in last.values().filter(|entry| entry.end.position.is_none()) {
        let message = format!("the changes of {} were read only in part", writer.name);
        writer.report(WriterError::Failed(&Error::new(ErrorKind::Retry, message)));
    }
}

/// A file whose write failed is abandoned, and with it the rows that earlier tasks had put there.
fn check_nothing_is_missing(
    entries: &[Entry<ChunkOutput>],
    rows: &StagedFiles,
    rejected: &StagedFiles,
) -> Result<()> {
    let (rows, rejected) = (rows.rows_by_entry(), rejected.rows_by_entry());
    let is_whole = |Entry { id, output, .. }: &Entry<ChunkOutput>| {
        rows.get(id).copied().unwrap_or(0) == output.summary.counts.rows
            && rejected.get(id).copied().unwrap_or(0) == output.logged
    };
    if entries.iter().all(is_whole) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Retry, "a data file could not be written, so its commit was abandoned"))
}

/// Each writer as it will be once its entries are committed.
fn next_states(entries: &[Entry<ChunkOutput>]) -> Vec<(Arc<InputWriter>, Committed)> {
    let mut writers: HashMap<&InputId, (Arc<InputWriter>, Committed)> = HashMap::new();
    for Entry { writer, end, output, .. } in entries {
        let (_, next) =
            writers.entry(&writer.input).or_insert_with(|| (Arc::clone(writer), writer.committed()));
        next.add(end.position.as_ref(), output);
    }
    writers.into_values().collect()
}

fn snapshot_summary(entries: &[Entry<ChunkOutput>]) -> BTreeMap<String, String> {
    let mut dimensions: BTreeMap<&str, BTreeSet<i64>> = BTreeMap::new();
    for (name, snapshot) in entries.iter().flat_map(|entry| &entry.output.dimension_snapshots) {
        dimensions.entry(name).or_default().insert(*snapshot);
    }
    let described = (!dimensions.is_empty())
        .then(|| (DIMENSIONS_KEY.to_owned(), serde_json::json!(dimensions).to_string()));
    described.into_iter().collect()
}
