//! Takes old snapshots out of the metadata. Their files stay until a sweep finds that nothing needs them.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::BoxFuture;
use iceberg::spec::{FormatVersion, MAIN_BRANCH, SnapshotRef, SnapshotReference, SnapshotRetention};
use serde::Deserialize;

use super::settings::ICEBERG_SNAPSHOT_RETENTION;
use super::{Effort, Pins, UpkeepSettings, ms_ago};
use crate::commit::Proposal;
use crate::metadata::ledger;
use crate::stored::to_json;
use crate::{Error, Result, Table};

/// Routine expiry waits until it can remove this fraction of the snapshots to keep, to be worth a commit.
const SLACK_DIVISOR: usize = 4;
/// In another catalog each commit of upkeep adds a snapshot, so with less slack it would never come to rest.
const SLACK_IN_ANOTHER_CATALOG: usize = 8;

impl Table {
    /// Whether this version has more snapshots than it needs for itself.
    pub fn has_spare_snapshots(&self, settings: &UpkeepSettings, effort: Effort) -> bool {
        self.metadata().snapshots().len()
            >= settings.min_snapshots.saturating_add(self.fewest_to_expire(settings, effort))
    }

    /// Expires the snapshots that no setting, tag, branch or follower keeps, and says how many those were.
    pub fn expire_snapshots<'a>(
        &'a self,
        settings: &'a UpkeepSettings,
        pins: &'a Pins,
        effort: Effort,
    ) -> BoxFuture<'a, Result<usize>> {
        Box::pin(async move {
            let count = AtomicUsize::new(0);
            let propose = |base: &Self| {
                let (proposal, expired) = base.propose_expiry(settings, pins, effort)?.unzip();
                count.store(expired.unwrap_or(0), Ordering::Relaxed);
                Ok(proposal)
            };
            self.amend(propose).await?.ok_or_else(|| self.replaced())?;
            Ok(count.into_inner())
        })
    }

    fn propose_expiry(
        &self,
        settings: &UpkeepSettings,
        pins: &Pins,
        effort: Effort,
    ) -> Result<Option<(Proposal, usize)>> {
        self.check_owns_its_files()?;
        if self.metadata().format_version() == FormatVersion::V1 {
            return Err(
                self.unsupported("is in Iceberg format version 1; clean it with the engine that made it")
            );
        }
        let (demands, mut expired) = (self.demands(pins, settings), self.unwanted_snapshots(settings)?);
        expired.retain(|snapshot| snapshot.sequence_number() < demands.keep_from);
        if expired.len() < self.fewest_to_expire(settings, effort) {
            return Ok(None);
        }

        let ids: Vec<_> = expired.iter().map(|snapshot| snapshot.snapshot_id()).collect();
        let mut proposal = Proposal::on(self);
        proposal.metadata = ids.iter().fold(proposal.metadata.remove_snapshots(&ids), |metadata, &id| {
            metadata.remove_statistics(id).remove_partition_statistics(id)
        });
        let latest = expired.iter().map(|snapshot| snapshot.sequence_number()).max().unwrap_or(0);
        let lapses = demands.lapses_after(latest);
        if lapses.len() + self.ledger().lapses.len() > 0 {
            proposal.edits.set(ledger::LAPSES, &lapses)?;
        }
        Ok(Some((proposal, ids.len())))
    }

    /// Those that Iceberg's rules of retention let go. A tag or a branch itself never expires here.
    fn unwanted_snapshots(&self, settings: &UpkeepSettings) -> Result<Vec<&SnapshotRef>> {
        let (mut wanted, mut on_a_branch) = (HashSet::new(), HashSet::new());
        for (name, SnapshotReference { snapshot_id, retention }) in self.references()? {
            wanted.insert(snapshot_id);
            let SnapshotRetention::Branch { min_snapshots_to_keep, max_snapshot_age_ms, .. } = retention
            else {
                continue;
            };
            let count = min_snapshots_to_keep.and_then(|count| count.try_into().ok());
            let default_age = match name.as_str() {
                MAIN_BRANCH => settings.snapshot_retention,
                _ => settings.snapshot_retention.max(ICEBERG_SNAPSHOT_RETENTION),
            };
            let age = max_snapshot_age_ms.and_then(|age| age.try_into().ok()).map(Duration::from_millis);
            let young = ms_ago(age.unwrap_or(default_age));
            for (index, snapshot) in self.ancestors_of(Some(snapshot_id)).enumerate() {
                on_a_branch.insert(snapshot.snapshot_id());
                if index < count.unwrap_or(settings.min_snapshots) || snapshot.timestamp_ms() > young {
                    wanted.insert(snapshot.snapshot_id());
                }
            }
        }
        // Another engine may have staged a snapshot that is on no branch, to publish it later.
        let abandoned = ms_ago(settings.snapshot_retention.max(ICEBERG_SNAPSHOT_RETENTION));
        let is_unwanted = |snapshot: &&SnapshotRef| {
            let id = snapshot.snapshot_id();
            !wanted.contains(&id) && (on_a_branch.contains(&id) || snapshot.timestamp_ms() < abandoned)
        };
        Ok(self.metadata().snapshots().filter(is_unwanted).collect())
    }

    /// The tags and branches, which the Iceberg crate lists only in the metadata's JSON.
    fn references(&self) -> Result<HashMap<String, SnapshotReference>> {
        #[derive(Deserialize)]
        struct Metadata {
            refs: HashMap<String, SnapshotReference>,
        }
        let parsed = serde_json::from_str::<Metadata>(&to_json(self.metadata())?);
        Ok(parsed.map_err(|error| Error::damaged(format!("table {}", self.name()), error))?.refs)
    }

    fn fewest_to_expire(&self, settings: &UpkeepSettings, effort: Effort) -> usize {
        let least = if self.name().database.is_some() { SLACK_IN_ANOTHER_CATALOG } else { 1 };
        match effort {
            Effort::Routine => (settings.min_snapshots / SLACK_DIVISOR).max(least),
            Effort::Thorough => 1,
        }
    }
}
