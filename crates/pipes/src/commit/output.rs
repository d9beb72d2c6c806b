//! What running a pipe on a chunk reports to the commit: its counts, and examples of its rejected records.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::Counts;

/// How many rejected records a report shows.
pub(crate) const KEPT_EXAMPLES: usize = 10;

/// Where a rejected record was, and what was wrong with it. Its bytes are in `ERROR_TABLE(t)`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RejectedRecord {
    /// The file, the channel, the stream, or `topic/partition`.
    pub source: String,
    /// The line of the file on which it starts, or its number in the channel, from 1; or its offset.
    pub line: u64,
    /// The target column, or the clause of the pipe, in which it failed.
    pub column: Option<String>,
    /// What was wrong.
    pub reason: String,
}

impl RejectedRecord {
    pub(crate) fn message(&self) -> String {
        self.column
            .as_ref()
            .map_or_else(|| self.reason.clone(), |column| format!("{column}: {}", self.reason))
    }
}

impl Display for RejectedRecord {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}:{}: {}", self.source, self.line, self.message())
    }
}

/// What a task wrote for one chunk, or for consecutive chunks of one input.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ChunkOutput {
    pub(crate) summary: Summary,
    /// How many of the rejected records were written for the error table.
    pub(crate) logged: u64,
    /// The error of the last rejected record.
    pub(crate) last_rejection: Option<String>,
    pub(crate) dimension_snapshots: Vec<(String, i64)>,
}

impl ChunkOutput {
    /// Adds the output of the input's next chunk.
    pub(crate) fn add(&mut self, next: Self) {
        self.summary.add(&next.summary);
        self.logged += next.logged;
        self.last_rejection = next.last_rejection.or(self.last_rejection.take());
        for snapshot in next.dimension_snapshots {
            if !self.dimension_snapshots.contains(&snapshot) {
                self.dimension_snapshots.push(snapshot);
            }
        }
    }
}

/// What became of some records, with the first few that were rejected.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(crate) counts: Counts,
    #[serde(with = "as_tuples")]
    pub(crate) first_rejected: Vec<RejectedRecord>,
}

impl Summary {
    pub(crate) fn add(&mut self, later: &Self) {
        self.counts += &later.counts;
        let room = KEPT_EXAMPLES.saturating_sub(self.first_rejected.len());
        self.first_rejected.extend(later.first_rejected.iter().take(room).cloned());
    }
}

/// [`RejectedRecord`] is public, so it does not implement serde's traits: that would promise a format.
mod as_tuples {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::RejectedRecord;

    pub(super) fn serialize<S: Serializer>(records: &[RejectedRecord], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(
            records.iter().map(|record| (&record.source, record.line, &record.column, &record.reason)),
        )
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<RejectedRecord>, D::Error> {
        let record = |(source, line, column, reason)| RejectedRecord { source, line, column, reason };
        Ok(Vec::deserialize(from)?.into_iter().map(record).collect())
    }
}
