//! The next version of a table, as a change describes it.

use std::time::Duration;

use bytes::Bytes;
use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, Snapshot, TableMetadataBuildResult, TableMetadataBuilder};

use super::snapshot;
use crate::metadata::ledger::Edits;
use crate::{Commit, Outcome, Result, Table};

/// The iceberg crate refuses metadata that is dated a minute before the last.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(30);

pub(crate) struct Proposal {
    pub(crate) metadata: TableMetadataBuilder,
    pub(crate) edits: Edits,
    /// The new head of `main`.
    pub(crate) snapshot: Option<Snapshot>,
    /// New files that it refers to, under names that no other attempt uses.
    pub(crate) files: Vec<(String, Bytes)>,
}

/// What a change makes of a table's latest version.
pub(crate) enum Step {
    Swap(Box<Proposal>),
    Stop(Outcome),
}

impl From<Proposal> for Step {
    fn from(proposal: Proposal) -> Self {
        Self::Swap(Box::new(proposal))
    }
}

impl Proposal {
    pub(crate) fn on(base: &Table) -> Self {
        Self { metadata: base.next_metadata(), edits: Edits::default(), snapshot: None, files: Vec::new() }
    }

    /// Adds an empty snapshot where a change cannot do without one.
    ///
    /// Another catalog compares only `main`, so without one the change could not fence a commit that rests on the
    /// properties as they were. And after a writer whose clock is ahead, only a snapshot can be dated as late as that.
    pub(super) async fn move_main_if_needed(&mut self, base: &Table) -> Result<()> {
        let ahead_ms =
            base.metadata().last_updated_ms().saturating_sub(chrono::Utc::now().timestamp_millis());
        let is_needed = base.name().database.is_some() || ahead_ms > CLOCK_TOLERANCE.as_millis() as i64;
        if is_needed && self.snapshot.is_none() {
            let empty = Box::pin(snapshot::produce(base, &Commit::default())).await?;
            self.files.extend(empty.files);
            self.snapshot = Some(empty.snapshot);
        }
        Ok(())
    }

    /// The next metadata, and the files to write for it.
    pub(super) fn build(self) -> Result<(TableMetadataBuildResult, Vec<(String, Bytes)>)> {
        let mut metadata = self.edits.apply(self.metadata)?;
        if let Some(snapshot) = self.snapshot {
            metadata = metadata.set_branch_snapshot(snapshot, MAIN_BRANCH)?;
        }
        Ok((metadata.build()?, self.files))
    }
}

/// The updates that lead from `base` to `next`, for a catalog that writes the metadata itself.
pub(super) fn updates(base: &Table, next: TableMetadataBuildResult) -> Vec<TableUpdate> {
    let (schema_id, mut updates) = (next.metadata.current_schema_id(), next.changes);
    // Not every catalog lets a schema that it has be added again.
    if base.metadata().schema_by_id(schema_id).is_some() {
        updates.retain(|update| !matches!(update, TableUpdate::AddSchema { .. }));
        for update in &mut updates {
            if *update == (TableUpdate::SetCurrentSchema { schema_id: TableMetadataBuilder::LAST_ADDED }) {
                *update = TableUpdate::SetCurrentSchema { schema_id };
            }
        }
    }
    updates
}
