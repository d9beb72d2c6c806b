//! Restates a change for a catalog that takes updates, where only the branch `main` can be compared and swapped.

use bytes::Bytes;
use iceberg::TableUpdate;
use iceberg::spec::{MAIN_BRANCH, TableMetadataBuildResult, TableMetadataBuilder};

use super::snapshot;
use crate::{Commit, Result, Table};

/// The updates that lead from `base` to `next`, and that move `main` even if `next` does not.
///
/// A change of properties alone gets an empty snapshot, whose list joins `files`. Without one, it could not fence a
/// commit that rests on the properties as they were.
pub(super) async fn moving_main(
    base: &Table,
    next: TableMetadataBuildResult,
    files: &mut Vec<(String, Bytes)>,
) -> Result<Vec<TableUpdate>> {
    let TableMetadataBuildResult { metadata, changes: mut updates, .. } = next;
    // Not every catalog lets a schema that it has be added again.
    let schema_id = metadata.current_schema_id();
    if base.metadata().schema_by_id(schema_id).is_some() {
        updates.retain(|update| !matches!(update, TableUpdate::AddSchema { .. }));
        for update in &mut updates {
            if *update == (TableUpdate::SetCurrentSchema { schema_id: TableMetadataBuilder::LAST_ADDED }) {
                *update = TableUpdate::SetCurrentSchema { schema_id };
            }
        }
    }
    if metadata.current_snapshot_id() == base.snapshot_id() {
        let empty = snapshot::produce(base, &Commit::default()).await?;
        files.extend(empty.files);
        updates.extend(
            metadata.into_builder(None).set_branch_snapshot(empty.snapshot, MAIN_BRANCH)?.build()?.changes,
        );
    }
    Ok(updates)
}
