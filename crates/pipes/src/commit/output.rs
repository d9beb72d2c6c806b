//! What running a pipe on a chunk reports to the commit: its counts, and examples of its rejected records.

use datafusion::arrow::array::{Array, ArrayRef, AsArray};
use serde::{Deserialize, Serialize};

use super::{Counts, RejectedRecord, SourcePosition};

/// How many rejected records a report shows.
pub(crate) const KEPT_EXAMPLES: usize = 10;

/// What a task wrote for one chunk, or for consecutive chunks of one input.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ChunkOutput {
    pub(crate) summary: Summary,
    /// How many of the rejected records were written for the error table.
    pub(crate) logged: u64,
    /// The column and the kind of error of the last rejected record, and nothing of its content.
    pub(crate) last_rejection: Option<String>,
    /// The token of the append that held that record, if the chunk was gathered from several.
    pub(crate) last_rejection_token: Option<String>,
    pub(crate) dimension_snapshots: Vec<(String, i64)>,
    /// Where such a chunk ends, which was not known when it was accepted.
    pub(crate) position: Option<SourcePosition>,
}

impl ChunkOutput {
    /// Adds the output of the input's next chunk.
    pub(crate) fn add(&mut self, next: Self) {
        self.summary.add(&next.summary);
        self.logged += next.logged;
        if next.last_rejection.is_some() {
            (self.last_rejection, self.last_rejection_token) =
                (next.last_rejection, next.last_rejection_token);
        }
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
    pub(crate) filled: Filled,
}

/// The positions of the target's columns in which some row has a value, as bits.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Filled(Vec<u64>);

impl Filled {
    pub(crate) fn of(columns: &[ArrayRef]) -> Self {
        let has_value = |column: &ArrayRef| {
            let values = column.as_any_dictionary_opt().map_or(column, |it| it.values());
            column.null_count() < column.len() && values.null_count() < values.len()
        };
        let word =
            |group: &[ArrayRef]| group.iter().rfold(0, |bits, it| bits << 1 | u64::from(has_value(it)));
        Self(columns.chunks(64).map(word).collect())
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(own, other)| *own |= other);
    }
}

impl Summary {
    pub(crate) fn add(&mut self, later: &Self) {
        self.counts += &later.counts;
        self.filled.add(&later.filled);
        let room = KEPT_EXAMPLES.saturating_sub(self.first_rejected.len());
        self.first_rejected.extend(later.first_rejected.iter().take(room).cloned());
    }

    /// The names of those `columns`, each given with its position, that have no value although there are rows.
    pub(crate) fn unfilled(&self, columns: Vec<(usize, String)>) -> Vec<String> {
        let is_unfilled =
            |at: usize| self.filled.0.get(at / 64).is_some_and(|bits| bits >> (at % 64) & 1 == 0);
        columns.into_iter().filter_map(|(at, name)| is_unfilled(at).then_some(name)).collect()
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
        let record = |(source, line, column, reason): (String, _, Option<String>, String)| {
            RejectedRecord::new(&source, line, column.as_deref(), &reason)
        };
        Ok(Vec::deserialize(from)?.into_iter().map(record).collect())
    }
}
