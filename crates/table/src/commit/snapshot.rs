//! Makes the snapshot of a commit: its manifests, their list, and its summary.
//!
//! Newly inserted files get a manifest of their own, which the summary names. Older manifests are merged by size
//! class, so the list stays short and an entry is rewritten only a few times in its life.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use chrono::Utc;
use iceberg::spec::{DataFile, ManifestContentType, ManifestEntry, ManifestFile, ManifestStatus, Snapshot};

use super::summary::Changes;
use super::with_rows;
use crate::manifests::{SnapshotFiles, has_live_files};
use crate::{Commit, Error, Remove, Result, Table, WrittenFile};

/// This many manifests of one size class become one of the next.
const MERGE_WIDTH: u32 = 16;
/// A manifest with this many files is left alone.
const FULL_MANIFEST: u32 = MERGE_WIDTH.pow(3);

pub(super) struct Produced {
    pub(super) snapshot: Snapshot,
    /// The manifests and the list, still to be written.
    pub(super) files: Vec<(String, Bytes)>,
    /// The paths of the data files that leave the table.
    pub(super) removed: Vec<String>,
}

pub(super) async fn produce(base: &Table, commit: &Commit) -> Result<Produced> {
    let mut producer = Producer { base, files: SnapshotFiles::new(base), changes: Changes::default() };
    let carried =
        base.current_manifests().await?.iter().filter(|manifest| has_live_files(manifest)).cloned().collect();
    let mut manifests = match &commit.remove {
        Remove::Nothing => producer.merge(carried).await?,
        Remove::All => producer.remove(carried, |_| true).await?,
        Remove::Files(paths) | Remove::Compacted(paths) => {
            let paths: HashSet<&str> = paths.iter().map(String::as_str).collect();
            let manifests = producer.remove(carried, |file| paths.contains(file.file_path())).await?;
            if producer.changes.removed.len() < paths.len() {
                return Err(Error::Conflict(
                    base.name().clone(),
                    "a file to remove has left it already".to_owned(),
                ));
            }
            manifests
        }
    };
    manifests.extend(producer.add(&commit.rewritten).await?);
    let inserted = producer.add(&commit.files).await?;
    producer.changes.inserted_manifest = inserted.as_ref().map(|manifest| manifest.manifest_path.clone());
    manifests.extend(inserted);
    producer.changes.only_compacts = matches!(commit.remove, Remove::Compacted(_));
    if producer.changes.only_compacts && !producer.changes.keeps_its_rows() {
        return Err(Error::Invalid(format!("a compaction of table {} adds or drops rows", base.name())));
    }

    let Producer { files, changes, .. } = producer;
    let snapshot = Snapshot::builder()
        .with_snapshot_id(files.snapshot_id)
        .with_parent_snapshot_id(base.snapshot_id())
        .with_sequence_number(files.sequence_number)
        // Iceberg refuses a snapshot from before the last one, as a clock that was set back would give.
        .with_timestamp_ms(Utc::now().timestamp_millis().max(base.metadata().last_updated_ms()))
        .with_schema_id(base.schema_id())
        .with_summary(changes.summary(base, files.snapshot_id, &manifests, &commit.summary));
    let (list, files) = files.finish(manifests).await?;
    let removed = changes.removed.iter().map(|file| file.file_path().to_owned()).collect();
    Ok(Produced { snapshot: snapshot.with_manifest_list(list).build(), files, removed })
}

struct Producer<'a> {
    base: &'a Table,
    files: SnapshotFiles<'a>,
    changes: Changes,
}

impl Producer<'_> {
    async fn add(&mut self, files: &[WrittenFile]) -> Result<Option<ManifestFile>> {
        let added = |file: &WrittenFile| ManifestEntry {
            status: ManifestStatus::Added,
            snapshot_id: Some(self.files.snapshot_id),
            sequence_number: Some(self.files.sequence_number),
            file_sequence_number: Some(self.files.sequence_number),
            data_file: file.data_file.as_ref().clone(),
        };
        let entries: Vec<_> = with_rows(files).map(added).collect();
        if entries.is_empty() {
            return Ok(None);
        }
        self.changes.added.extend(entries.iter().map(|entry| entry.data_file.clone()));
        self.files.manifest(self.base.metadata().default_partition_spec_id(), entries).await.map(Some)
    }

    /// Rewrites the manifests that hold a file to remove, and merges the others.
    async fn remove(
        &mut self,
        manifests: Vec<ManifestFile>,
        is_removed: impl Fn(&DataFile) -> bool,
    ) -> Result<Vec<ManifestFile>> {
        if manifests.iter().any(|manifest| manifest.content == ManifestContentType::Deletes) {
            return Err(self.base.unsupported(crate::read::HAS_DELETE_FILES));
        }
        let mut untouched = Vec::new();
        let mut touched: BTreeMap<i32, Vec<ManifestEntry>> = BTreeMap::new();
        let contents = self.base.manifests().read_all(&manifests).await?;
        for (manifest, entries) in manifests.into_iter().zip(contents) {
            if entries.iter().any(|entry| entry.is_alive() && is_removed(&entry.data_file)) {
                touched.entry(manifest.partition_spec_id).or_default().extend(existing(&entries));
            } else {
                untouched.push(manifest);
            }
        }
        let mut manifests = self.merge(untouched).await?;
        for (spec_id, mut entries) in touched {
            for entry in entries.iter_mut().filter(|entry| is_removed(&entry.data_file)) {
                entry.status = ManifestStatus::Deleted;
                entry.snapshot_id = Some(self.files.snapshot_id);
                self.changes.removed.push(entry.data_file.clone());
            }
            manifests.push(self.files.manifest(spec_id, entries).await?);
        }
        Ok(manifests)
    }

    async fn merge(&mut self, manifests: Vec<ManifestFile>) -> Result<Vec<ManifestFile>> {
        let spec_id = self.base.metadata().default_partition_spec_id();
        let mut result = Vec::new();
        let mut classes: BTreeMap<u32, Vec<ManifestFile>> = BTreeMap::new();
        for manifest in manifests {
            let files = manifest
                .added_files_count
                .unwrap_or(0)
                .saturating_add(manifest.existing_files_count.unwrap_or(0));
            if manifest.content == ManifestContentType::Data
                && manifest.partition_spec_id == spec_id
                && files < FULL_MANIFEST
            {
                classes.entry(files.max(1).ilog(MERGE_WIDTH)).or_default().push(manifest);
            } else {
                result.push(manifest);
            }
        }
        for class in classes.into_values().rev() {
            if class.len() < MERGE_WIDTH as usize {
                result.extend(class);
            } else {
                let contents = self.base.manifests().read_all(&class).await?;
                let entries = contents.iter().flat_map(|entries| existing(entries)).collect();
                result.push(self.files.manifest(spec_id, entries).await?);
            }
        }
        Ok(result)
    }
}

/// The live entries, as a later snapshot carries them over.
fn existing(entries: &[ManifestEntry]) -> impl Iterator<Item = ManifestEntry> {
    entries
        .iter()
        .filter(|entry| entry.is_alive())
        .map(|entry| ManifestEntry { status: ManifestStatus::Existing, ..entry.clone() })
}
