//! Reads manifests and manifest lists, through a cache that outlives table versions.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{FormatVersion, ManifestEntry, ManifestFile, ManifestList, Snapshot};

use super::cache::Cache;
use super::entries;
use crate::storage::{CONCURRENCY, Storage};
use crate::{Error, Result};

const CACHED_ENTRIES: usize = 32 * 1024;
const CACHED_LIST_ENTRIES: usize = 4 * 1024;

/// The entries of a manifest, with what they inherit from the manifest list filled in.
pub(crate) type Entries = Arc<Vec<ManifestEntry>>;

pub(crate) struct Manifests {
    storage: Storage,
    pub(crate) lists: Cache<Vec<ManifestFile>>,
    pub(crate) entries: Cache<Vec<ManifestEntry>>,
}

impl Manifests {
    pub(crate) fn new(storage: Storage) -> Self {
        Self { storage, lists: Cache::new(CACHED_LIST_ENTRIES), entries: Cache::new(CACHED_ENTRIES) }
    }

    /// The manifests of a snapshot; of no snapshot, none.
    pub(crate) async fn list(
        &self,
        snapshot: Option<&Snapshot>,
        version: FormatVersion,
    ) -> Result<Arc<Vec<ManifestFile>>> {
        let Some(location) = snapshot.map(Snapshot::manifest_list) else { return Ok(Arc::default()) };
        if let Some(cached) = self.lists.get(location) {
            return Ok(cached);
        }
        let list = ManifestList::parse_with_version(&self.storage.read(location).await?, version)
            .map_err(|error| Error::damaged(location, error))?;
        Ok(self.lists.insert(location, list.entries().to_vec(), list.entries().len()))
    }

    /// The entries of a manifest that the snapshot with this id and sequence number added.
    pub(crate) async fn read(
        &self,
        location: &str,
        snapshot_id: i64,
        sequence_number: i64,
    ) -> Result<Entries> {
        if let Some(cached) = self.entries.get(location) {
            return Ok(cached);
        }
        let manifest = entries::parse(&self.storage.read(location).await?)
            .map_err(|error| Error::damaged(location, error))?;
        let inherit = |entry| {
            let mut entry: ManifestEntry = Arc::unwrap_or_clone(entry);
            entry.snapshot_id.get_or_insert(snapshot_id);
            entry.sequence_number.get_or_insert(sequence_number);
            entry.file_sequence_number.get_or_insert(sequence_number);
            entry
        };
        let entries: Vec<_> = manifest.into_parts().0.into_iter().map(inherit).collect();
        let weight = entries.len();
        Ok(self.entries.insert(location, entries, weight))
    }

    /// The entries of each manifest, in the order given.
    pub(crate) async fn read_all(&self, manifests: &[ManifestFile]) -> Result<Vec<Entries>> {
        let reads: Vec<_> = manifests
            .iter()
            .map(|file| self.read(&file.manifest_path, file.added_snapshot_id, file.sequence_number))
            .collect();
        stream::iter(reads).buffered(CONCURRENCY).try_collect().await
    }
}

pub(crate) fn has_live_files(manifest: &ManifestFile) -> bool {
    manifest.has_added_files() || manifest.has_existing_files()
}
