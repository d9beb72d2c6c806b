//! The chunks that land in one commit.
//!
//! A round's files mix the rows of many lanes. When one of those cannot commit, because a chunk of it
//! failed or because it was fenced, the files are rebuilt without its rows and the others still land.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion_pipes_table::{Commit, InputId, Outcome, Table};

use super::committer::replaced;
use super::job::Landed;
use super::lane::{Committed, Lane, Mark};
use super::outage;
use super::staging::{EntryId, Stage, StagedFiles, Staging};
use super::workers::stopped;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};

/// The key, in a snapshot's summary, of the dimension snapshots that its rows were enriched from.
const DIMENSIONS_KEY: &str = "pipes.dimensions";

#[derive(Default)]
pub(super) struct Round {
    /// In the order accepted. An entry's place here is its id.
    entries: Vec<Entry<Option<SpawnedTask<Result<Landed>>>>>,
    rows: Arc<Staging>,
    rejected: Arc<Staging>,
}

pub(super) struct Entry<T> {
    pub(super) id: EntryId,
    pub(super) lane: Arc<Lane>,
    pub(super) mark: Mark,
    pub(super) result: T,
}

/// A round whose jobs have ended and whose files are complete.
#[derive(Default)]
pub(super) struct WrittenRound {
    pub(super) entries: Vec<Entry<Landed>>,
    pub(super) rows: StagedFiles,
    pub(super) rejected: StagedFiles,
}

/// What became of a round.
#[derive(Default)]
pub(super) struct RoundOutcome {
    /// The table after the commit, if there was anything to commit.
    pub(super) table: Option<Table>,
    /// Why some accepted chunk did not land.
    pub(super) failure: Option<Error>,
    confirmed: Vec<(Arc<Lane>, Committed)>,
}

impl RoundOutcome {
    pub(super) fn tell_lanes(self) {
        for (lane, committed) in self.confirmed {
            lane.confirm(committed);
        }
    }
}

impl Round {
    /// Where the next entry's job writes.
    pub(super) fn next_stage(&self) -> Stage {
        Stage {
            entry: self.entries.len(),
            rows: Arc::clone(&self.rows),
            rejected: Arc::clone(&self.rejected),
        }
    }

    pub(super) fn push(&mut self, lane: Arc<Lane>, mark: Mark, job: Option<SpawnedTask<Result<Landed>>>) {
        self.entries.push(Entry { id: self.entries.len(), lane, mark, result: job });
    }

    /// The lane of each entry.
    pub(super) fn lanes(&self) -> Vec<Arc<Lane>> {
        self.entries.iter().map(|entry| Arc::clone(&entry.lane)).collect()
    }

    /// An error means that every lane of the round must start again from its stored position.
    pub(super) async fn commit(self, engine: Arc<Engine>, table: Table) -> Result<RoundOutcome> {
        let (mut entries, mut failure) = (Vec::new(), None);
        for Entry { id, lane, mark, result: job } in self.entries {
            let result = match job {
                Some(job) => job.await.map_err(stopped).flatten(),
                None => Ok(Landed::default()),
            };
            match result {
                Ok(result) => entries.push(Entry { id, lane, mark, result }),
                Err(error) => {
                    lane.fail(&error);
                    failure = Some(error);
                }
            }
        }
        fail_unfinished(&entries);
        let (rows, rejected) = futures::join!(self.rows.finish(), self.rejected.finish());
        let outcome =
            WrittenRound { entries, rows: rows?, rejected: rejected? }.commit(&engine, table).await?;
        Ok(RoundOutcome { failure: outcome.failure.or(failure), ..outcome })
    }
}

impl WrittenRound {
    pub(super) async fn commit(self, engine: &Arc<Engine>, table: Table) -> Result<RoundOutcome> {
        let Self { mut entries, mut rows, mut rejected } = self;
        let mut outcome = RoundOutcome::default();
        check_nothing_is_missing(&entries, &rows, &rejected)?;

        loop {
            entries.retain(|entry| entry.lane.check().map_err(|error| outcome.failure = Some(error)).is_ok());
            let ids: HashSet<EntryId> = entries.iter().map(|entry| entry.id).collect();
            rows.retain(&ids).await?;
            rejected.retain(&ids).await?;
            if entries.is_empty() {
                return Ok(outcome);
            }

            let lanes = next_states(&entries);
            let commit = Commit {
                files: rows.files(),
                rejected: rejected.files(),
                advances: lanes.iter().map(|(lane, next)| lane.advance(next)).collect::<Result<_>>()?,
                summary: summary(&entries),
                ..Commit::default()
            };
            // A pipeline that reads a stream has its committer to itself, and commits each portion alone.
            let consumption = entries.iter().find_map(|entry| match &entry.mark {
                Mark::Changes(consumption) => Some(consumption),
                _ => None,
            });
            let committed = match consumption {
                Some(consumption) => consumption.commit(engine, &table, &commit).await?,
                None => {
                    outage::commit(engine, &table, &commit, lanes.iter().map(|(lane, _)| lane).collect())
                        .await?
                }
            };
            match committed {
                Outcome::Committed(table) => {
                    return Ok(RoundOutcome { table: Some(table), confirmed: lanes, ..outcome });
                }
                Outcome::Fenced(inputs) => {
                    lanes
                        .iter()
                        .filter(|(lane, _)| consumption.is_some() || inputs.contains(&lane.input))
                        .for_each(|(lane, _)| lane.fence());
                }
                Outcome::Replaced => lanes.iter().for_each(|(lane, _)| lane.fail(&replaced(&table))),
            }
        }
    }
}

/// Kills each lane that has stopped at no place where it could resume.
fn fail_unfinished(entries: &[Entry<Landed>]) {
    let last: HashMap<_, _> = entries.iter().map(|entry| (Arc::as_ptr(&entry.lane), entry)).collect();
    for Entry { lane, .. } in last.values().filter(|entry| matches!(entry.mark, Mark::Part)) {
        lane.abandon();
    }
}

/// A file whose write failed is abandoned, and with it the rows that earlier jobs had put there.
fn check_nothing_is_missing(
    entries: &[Entry<Landed>],
    rows: &StagedFiles,
    rejected: &StagedFiles,
) -> Result<()> {
    let (rows, rejected) = (rows.rows_by_entry(), rejected.rows_by_entry());
    let is_whole = |entry: &Entry<Landed>| {
        rows.get(&entry.id).copied().unwrap_or(0) == entry.result.counts.rows
            && rejected.get(&entry.id).copied().unwrap_or(0) == entry.result.logged
    };
    if entries.iter().all(is_whole) {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Retry, "a data file could not be written, so its commit was abandoned"))
}

/// Each lane as it will be once its entries are committed.
fn next_states(entries: &[Entry<Landed>]) -> Vec<(Arc<Lane>, Committed)> {
    let mut lanes: HashMap<&InputId, (Arc<Lane>, Committed)> = HashMap::new();
    for Entry { lane, mark, result, .. } in entries {
        lanes
            .entry(&lane.input)
            .or_insert_with(|| (Arc::clone(lane), lane.committed()))
            .1
            .absorb(mark, result);
    }
    lanes.into_values().collect()
}

fn summary(entries: &[Entry<Landed>]) -> BTreeMap<String, String> {
    let mut dimensions: BTreeMap<&str, BTreeSet<i64>> = BTreeMap::new();
    for (name, snapshot) in entries.iter().flat_map(|entry| &entry.result.dimension_snapshots) {
        dimensions.entry(name).or_default().insert(*snapshot);
    }
    let described = (!dimensions.is_empty())
        .then(|| (DIMENSIONS_KEY.to_owned(), serde_json::json!(dimensions).to_string()));
    described.into_iter().collect()
}
