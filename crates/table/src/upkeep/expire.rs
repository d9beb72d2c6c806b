//! Takes old snapshots out of the metadata. Their files stay until a sweep finds that nothing needs them.

use std::collections::HashSet;
use std::time::Duration;

use futures::future::BoxFuture;
use iceberg::spec::{FormatVersion, MAIN_BRANCH, SnapshotRef, SnapshotReference, SnapshotRetention};
use parking_lot::Mutex;

use super::settings::ICEBERG_SNAPSHOT_RETENTION;
use super::{Effort, Pins, UpkeepSettings, ms_ago};
use crate::commit::{Kind, Proposal};
use crate::metadata::ledger;
use crate::{Point, Result, Table};

/// Routine expiry waits until it can remove this fraction of the least to keep, to be worth a commit.
const SLACK_DIVISOR: usize = 4;
/// Or this fraction of all the snapshots, if that is more.
const SHARE_DIVISOR: usize = 10;
/// In another catalog each commit of upkeep adds a snapshot, so with less slack it would never come to rest.
const SLACK_IN_ANOTHER_CATALOG: usize = 8;

impl Table {
    /// Whether this version has more history than it needs for itself.
    pub fn has_spare_history(&self, settings: &UpkeepSettings, effort: Effort) -> bool {
        let fewest = self.fewest_to_expire(settings, effort);
        effort == Effort::Thorough && self.ledger().change_log.is_some()
            || self.metadata().snapshots().len() >= settings.min_snapshots.saturating_add(fewest)
                && !self.unwanted_snapshots(settings).is_ok_and(|unwanted| unwanted.len() < fewest)
    }

    /// Expires the snapshots that no setting, tag or branch keeps, and says how many those were. What a follower
    /// still needs of them goes to the change log.
    pub fn expire_snapshots<'a>(
        &'a self,
        settings: &'a UpkeepSettings,
        pins: &'a Pins,
        effort: Effort,
    ) -> BoxFuture<'a, Result<usize>> {
        Box::pin(async move {
            loop {
                if let Some(count) = self.still_there().await?.try_to_expire(settings, pins, effort).await? {
                    return Ok(count);
                }
            }
        })
    }

    /// `None` if the table has changed meanwhile in a way that calls for another plan.
    async fn try_to_expire(
        &self,
        settings: &UpkeepSettings,
        pins: &Pins,
        effort: Effort,
    ) -> Result<Option<usize>> {
        self.check_owns_its_files()?;
        self.check_not_rolled_back()?;
        if self.metadata().format_version() == FormatVersion::V1 {
            return Err(
                self.unsupported("is in Iceberg format version 1; clean it with the engine that made it")
            );
        }
        let unwanted = self.unwanted_snapshots(settings)?;
        let oldest_kept = self.ancestors().take_while(|it| !unwanted.contains(&it.snapshot_id())).last();
        let is_due = effort == Effort::Thorough || unwanted.len() >= self.fewest_to_expire(settings, effort);
        let Some(end) = oldest_kept.filter(|_| is_due).map(|it| Point::after(it)) else { return Ok(Some(0)) };
        let demands = self.demands(pins, settings, end).await?;
        let log = self.next_log(demands.keep_from, end, effort).await?;
        if unwanted.is_empty() && !log.differs {
            return Ok(Some(0));
        }

        let count = Mutex::new(None);
        let propose = |base: &Self| {
            let is_as_planned = base.ledger().change_log == self.ledger().change_log
                && base.followers().all(|(_, name)| self.properties().contains_key(name))
                && base.ancestors().any(|snapshot| Point::after(snapshot) == end);
            *count.lock() = None;
            if !is_as_planned {
                return Ok(None);
            }
            base.check_owns_its_files()?;
            let ids: Vec<_> = base.unwanted_snapshots(settings)?.intersection(&unwanted).copied().collect();
            *count.lock() = Some(ids.len());
            if ids.is_empty() && !log.differs {
                return Ok(None);
            }
            let mut proposal = Proposal::on(base);
            proposal.metadata = ids.iter().fold(proposal.metadata.remove_snapshots(&ids), |metadata, &id| {
                metadata.remove_statistics(id).remove_partition_statistics(id)
            });
            log.propose(base, &mut proposal)?;
            if demands.lapses.len() + base.ledger().lapses.len() > 0 {
                proposal.edits.set(ledger::LAPSES, &demands.lapses)?;
            }
            Ok(Some(proposal))
        };
        self.amend(Kind::Upkeep, propose).await?.ok_or_else(|| self.replaced())?;
        Ok(count.into_inner())
    }

    /// Those that Iceberg's rules of retention let go. A tag or a branch itself never expires here.
    fn unwanted_snapshots(&self, settings: &UpkeepSettings) -> Result<HashSet<i64>> {
        let (mut wanted, mut on_a_branch) = (HashSet::new(), HashSet::new());
        for (name, SnapshotReference { snapshot_id, retention }) in self.metadata().references()? {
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
            let most = if name == MAIN_BRANCH && age.is_none() { settings.max_snapshots } else { usize::MAX };
            for (index, snapshot) in self.ancestors_of(Some(snapshot_id)).enumerate() {
                on_a_branch.insert(snapshot.snapshot_id());
                if index < count.unwrap_or(settings.min_snapshots)
                    || index < most && snapshot.timestamp_ms() > young
                {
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
        Ok(self.metadata().snapshots().filter(is_unwanted).map(|snapshot| snapshot.snapshot_id()).collect())
    }

    fn fewest_to_expire(&self, settings: &UpkeepSettings, effort: Effort) -> usize {
        let least = if self.name().database.is_some() { SLACK_IN_ANOTHER_CATALOG } else { 1 };
        match effort {
            Effort::Routine => {
                let share = self.metadata().snapshots().len() / SHARE_DIVISOR;
                (settings.min_snapshots / SLACK_DIVISOR).max(share).max(least)
            }
            Effort::Thorough => 1,
        }
    }
}
