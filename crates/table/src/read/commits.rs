//! Describes the commits between two versions of a table, for those who subscribe to them.

use std::time::{Duration, SystemTime};

use iceberg::spec::SnapshotRef;

use crate::metadata::summary;
use crate::warehouse::Table;

/// How much earlier than its parent a snapshot may be dated, as Iceberg allows.
const CLOCK_SKEW_MS: i64 = 60_000;

/// A commit that changed a table's rows.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableCommit {
    /// The id of its snapshot.
    pub snapshot_id: i64,
    /// When it was made, by its writer's clock.
    pub committed_on: SystemTime,
    /// The rows in the files that it added. After `UPDATE`, `DELETE` or `MERGE` that includes the rows that were copied.
    pub rows_added: u64,
    /// How many rows the table had after it; `None` if another engine made it, and did not say.
    pub row_count: Option<u64>,
}

impl Table {
    /// The commits after the version `earlier`, oldest first, as far as their snapshots are kept.
    pub fn commits_since(&self, earlier: &Self) -> Vec<TableCommit> {
        let known = earlier.metadata().current_snapshot();
        // The time ends the search if another engine has rolled the table back.
        let is_later = |snapshot: &&SnapshotRef| {
            known.is_none_or(|known| {
                snapshot.snapshot_id() != known.snapshot_id()
                    && snapshot.timestamp_ms() >= known.timestamp_ms().saturating_sub(CLOCK_SKEW_MS)
                    && snapshot.sequence_number() >= known.sequence_number()
            })
        };
        let changes =
            self.ancestors().take_while(is_later).filter(|snapshot| summary::may_change_rows(snapshot));
        let described = changes.map(|snapshot| TableCommit {
            snapshot_id: snapshot.snapshot_id(),
            committed_on: SystemTime::UNIX_EPOCH
                + Duration::from_millis(snapshot.timestamp_ms().max(0) as u64),
            rows_added: summary::added(snapshot).1,
            row_count: summary::row_count(snapshot),
        });
        let mut commits: Vec<_> = described.collect();
        commits.reverse();
        commits
    }
}
