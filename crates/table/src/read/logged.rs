//! Reads what a snapshot did to a table's files: from its manifests, or once it has expired from the change log.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;
use iceberg::spec::{ManifestContentType, ManifestFile, ManifestStatus, Snapshot};
use serde::de::DeserializeOwned;

use crate::metadata::change_log::{
    Change, Effect, Extent, Identity, Index, LoggedFile, Segment, VERSION, identity,
};
use crate::metadata::manifests::has_live_files;
use crate::metadata::summary;
use crate::stored::parse_versioned;
use crate::{Error, Point, Result, Table};

type Files = BTreeMap<Identity, LoggedFile>;

/// About what one of those takes in memory.
const FILE_BYTES: usize = 512;

impl Table {
    /// Empty if no follower needs an expired snapshot.
    pub(crate) async fn change_log(&self) -> Result<Arc<Index>> {
        match &self.ledger().change_log {
            Some(location) => self.read_logged(location).await,
            None => Ok(Arc::default()),
        }
    }

    pub(crate) async fn log_segment(&self, extent: &Extent) -> Result<Arc<Segment>> {
        self.read_logged(&extent.location).await
    }

    async fn read_logged<T: DeserializeOwned + Send + Sync + 'static>(
        &self,
        location: &str,
    ) -> Result<Arc<T>> {
        let cache = &self.warehouse.shared.cache;
        if let Some(known) = cache.get(location) {
            return Ok(known);
        }
        let file = self.storage().read(location).await?;
        let json = zstd::decode_all(&*file).map_err(|error| Error::damaged(location, error))?;
        Ok(cache.insert(location, parse_versioned(location, &json, VERSION)?, 2 * json.len()))
    }

    /// The files at a point whose snapshot has expired. It starts from the last such answer, so that a stream which
    /// catches up in portions reads the log about once.
    pub(super) async fn logged_files_at(&self, point: Point) -> Result<Option<Vec<LoggedFile>>> {
        let Some((mut history, end)) = self.way_back_to(point).await? else { return Ok(None) };
        let (cache, key) = (&self.warehouse.shared.cache, format!("{}#files", self.uuid()));
        let (known, mut files) = match cache.get::<(Point, Files)>(&key) {
            Some(last) if self.way_back_to(last.0).await?.is_some() => Arc::unwrap_or_clone(last),
            _ => (Point::after(end), self.files_only_in(&self.manifests_of(Some(end)).await?, &[]).await?),
        };
        let is_ahead = known.is_before(point);
        let (from, to) = if is_ahead { (known, point) } else { (point, known) };
        history.narrow(from, to);
        let (mut came, mut went, mut changes) = (Files::new(), Files::new(), history.changes());
        while let Some(Change { inserted, rewritten, removed, .. }) = changes.try_next().await? {
            let named = |file: LoggedFile| (file.identity(), file);
            went.extend(removed.into_iter().map(named).filter(|(name, _)| came.remove(name).is_none()));
            came.extend(inserted.into_iter().chain(rewritten).map(named));
        }
        let (there, absent) = if is_ahead { (came, went) } else { (went, came) };
        files.retain(|name, _| !absent.contains_key(name));
        files.extend(there);
        let (all, bytes) = (files.values().cloned().collect(), files.len() * FILE_BYTES);
        cache.remove(&key);
        cache.insert(&key, (point, files), bytes);
        Ok(Some(all))
    }

    /// A retained snapshot's change, with the files that it inserted.
    pub(crate) async fn with_inserted(&self, snapshot: &Snapshot) -> Result<Change> {
        let (mut change, id, mut contents) = (Change::of(snapshot), snapshot.snapshot_id(), Vec::new());
        let is_ours = summary::is_ours(snapshot);
        if is_ours {
            for (spec_id, manifest) in summary::inserted_manifests(snapshot) {
                contents
                    .push((spec_id, self.manifests().load(&manifest, id, snapshot.sequence_number()).await?));
            }
        } else if matches!(change.effect, Effect::Append | Effect::Change) {
            let mut added = self.manifests_of(Some(snapshot)).await?;
            added.retain(|manifest| {
                manifest.added_snapshot_id == id && manifest.content == ManifestContentType::Data
            });
            let entries: Vec<_> = self.manifests().contents(&added).try_collect().await?;
            contents.extend(added.iter().map(|manifest| manifest.partition_spec_id).zip(entries));
        }
        for (spec_id, manifest) in contents {
            for entry in
                manifest.iter().filter(|it| it.status == ManifestStatus::Added && it.snapshot_id == Some(id))
            {
                change.inserted.push(LoggedFile::of(entry, spec_id)?);
            }
        }
        if !is_ours && change.effect == Effect::Change && !change.inserted.is_empty() {
            (change.effect, change.inserted) = (Effect::Overwrite, Vec::new());
        }
        Ok(change)
    }

    /// The same with all its files. If its parent has expired, they are what it inserted and no more.
    pub(crate) async fn with_all_files(&self, snapshot: &Snapshot) -> Result<Change> {
        let mut change = self.with_inserted(snapshot).await?;
        let only_inserts = summary::is_ours(snapshot)
            && matches!(change.effect, Effect::Nothing | Effect::Append)
            && summary::added(snapshot).0 == change.inserted.len() as u64;
        if only_inserts || !self.retains_parent_of(snapshot) {
            return Ok(change);
        }
        // Not every engine lists the files that it removes, so the two snapshots are compared.
        let parent = snapshot.parent_snapshot_id().and_then(|id| self.metadata().snapshot_by_id(id));
        let (before, after) =
            (self.manifests_of(parent.map(AsRef::as_ref)).await?, self.manifests_of(Some(snapshot)).await?);
        let (mut removed, mut added) =
            (self.files_only_in(&before, &after).await?, self.files_only_in(&after, &before).await?);
        added.retain(|file, _| removed.remove(file).is_none());
        for file in &change.inserted {
            added.remove(&file.identity());
        }
        (change.rewritten, change.removed) = (added.into_values().collect(), removed.into_values().collect());
        Ok(change)
    }

    /// True also of the first snapshot.
    pub(crate) fn retains_parent_of(&self, snapshot: &Snapshot) -> bool {
        let parent = snapshot.parent_snapshot_id();
        parent.map_or(snapshot.sequence_number() <= 1, |id| self.metadata().snapshot_by_id(id).is_some())
    }

    /// Those that list a live file.
    pub(super) async fn manifests_of(&self, snapshot: Option<&Snapshot>) -> Result<Vec<ManifestFile>> {
        let all = self.manifests().list(snapshot, self.metadata().format_version()).await?;
        Ok(all.iter().filter(|manifest| has_live_files(manifest)).cloned().collect())
    }

    /// The live files of those `manifests` that are not among `others`.
    async fn files_only_in(&self, manifests: &[ManifestFile], others: &[ManifestFile]) -> Result<Files> {
        let others: HashSet<_> = others.iter().map(|manifest| &manifest.manifest_path).collect();
        let own: Vec<_> =
            manifests.iter().filter(|it| !others.contains(&it.manifest_path)).cloned().collect();
        let (mut files, mut all) = (BTreeMap::new(), self.manifests().contents(&own));
        for manifest in &own {
            for entry in all.try_next().await?.unwrap_or_default().iter().filter(|entry| entry.is_alive()) {
                files.insert(identity(&entry.data_file), LoggedFile::of(entry, manifest.partition_spec_id)?);
            }
        }
        Ok(files)
    }
}
