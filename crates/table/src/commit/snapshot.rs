//! Makes the snapshot of a commit: its manifests, their list, and its summary.
//!
//! Newly inserted files get a manifest of their own, which the summary names. Older manifests are merged by size
//! class, so the list stays short and an entry is rewritten only a few times in its life. Removed files get
//! manifests of their own too, which the next snapshot leaves behind.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use futures::TryStreamExt;
use iceberg::spec::{DataFile, ManifestContentType, ManifestEntry, ManifestFile, ManifestStatus, Snapshot};

use super::manifests::{MANIFEST_BYTES, MANIFEST_FILES, Series, SnapshotFiles};
use crate::metadata::entries::{self, Entry};
use crate::metadata::manifests::has_live_files;
use crate::metadata::metrics::Metrics;
use crate::metadata::summary::Changes;
use crate::stored::to_json;
use crate::{Commit, Error, Remove, Result, Table, WrittenFile};

/// This many manifests of one size class become one of the next.
const MERGE_WIDTH: u32 = 16;
const MERGES: &str = "commit.manifest-merge.enabled";

pub(super) struct Produced {
    pub(super) snapshot: Snapshot,
    /// The manifests and the list, still to be written.
    pub(super) files: Vec<(String, Bytes)>,
    /// The paths of the data files that leave the table.
    pub(super) removed: Vec<String>,
}

pub(super) async fn produce(base: &Table, commit: &Commit) -> Result<Produced> {
    base.check_is_not_encrypted()?;
    let mut producer = Producer { base, files: SnapshotFiles::new(base), changes: Changes::default() };
    let carried =
        base.current_manifests().await?.iter().filter(|manifest| has_live_files(manifest)).cloned().collect();
    let mut hides_rows = false;
    let mut manifests = match &commit.remove {
        // The host's catalog makes manifests of its own, so merged ones would go unused.
        Remove::Nothing if base.only_appends() => carried,
        Remove::Nothing => producer.merge(carried).await?,
        Remove::All => producer.remove(carried, |_| true).await?,
        Remove::Files(paths) | Remove::Compacted(paths) => {
            let paths: HashSet<&str> = paths.iter().map(String::as_str).collect();
            hides_rows = check_deletes(base, commit, &paths).await?;
            let manifests = producer.remove(carried, |file| paths.contains(file.file_path())).await?;
            if producer.changes.removed.len() < paths.len() {
                return Err(base.conflict("a file to remove has left it already"));
            }
            manifests
        }
    };
    manifests.extend(producer.add(&commit.rewritten).await?);
    let inserted = producer.add(&commit.files).await?;
    producer.changes.inserted_manifests = inserted
        .iter()
        .map(|manifest| (manifest.partition_spec_id, manifest.manifest_path.clone()))
        .collect();
    manifests.extend(inserted);
    producer.changes.only_compacts = matches!(commit.remove, Remove::Compacted(_));
    if producer.changes.only_compacts && !producer.changes.keeps_its_rows(hides_rows) {
        return Err(Error::Invalid(format!("a compaction of table {} adds or drops rows", base.name())));
    }

    let Producer { files, changes, .. } = producer;
    let parent = base.metadata().current_snapshot().map(AsRef::as_ref);
    let summary =
        changes.summary(parent, base.data_version(), files.snapshot_id, &manifests, &commit.summary);
    let (snapshot, files) = files.finish(manifests, summary).await?;
    let removed = changes.removed.iter().map(|file| file.file_path().to_owned()).collect();
    Ok(Produced { snapshot, files, removed })
}

/// Whether delete files apply to any of the files at `paths`. One that came after their rows were read is a
/// conflict: the copies would bring its rows back.
async fn check_deletes(base: &Table, commit: &Commit, paths: &HashSet<&str>) -> Result<bool> {
    if base.current_manifests().await?.iter().all(|manifest| manifest.content == ManifestContentType::Data) {
        return Ok(false);
    }
    let versions = commit.read.iter().chain(commit.rewritten.iter().map(|file| &file.table));
    let read_at = versions.map(|version| version.metadata().last_sequence_number()).min().unwrap_or(i64::MAX);
    let files = base.files().await?;
    let deletes: Vec<_> =
        files.iter().filter(|file| paths.contains(file.path())).flat_map(|file| &file.deletes).collect();
    if deletes.iter().any(|delete| delete.entry.file_sequence_number > Some(read_at)) {
        return Err(base.conflict("another engine deleted some of its rows first"));
    }
    Ok(!deletes.is_empty())
}

struct Producer<'a> {
    base: &'a Table,
    files: SnapshotFiles<'a>,
    changes: Changes,
}

#[derive(Default)]
struct TakenOut {
    untouched: Vec<ManifestFile>,
    rewritten: Vec<ManifestFile>,
    removed: Vec<DataFile>,
}

impl Producer<'_> {
    /// A manifest for each spec by which some of `files` are partitioned.
    async fn add(&mut self, files: &[WrittenFile]) -> Result<Vec<ManifestFile>> {
        let mut by_spec: BTreeMap<i32, Vec<Entry>> = BTreeMap::new();
        for file in files {
            let bare = ManifestEntry {
                status: ManifestStatus::Added,
                snapshot_id: Some(self.files.snapshot_id),
                sequence_number: Some(self.files.sequence_number),
                file_sequence_number: Some(self.files.sequence_number),
                data_file: file.data_file.as_ref().clone(),
            };
            self.changes.added.push(bare.data_file.clone());
            let entry = Entry { bare, metrics: file.metrics.as_ref().clone() };
            by_spec.entry(file.table.spec_id()).or_default().push(entry);
        }
        let mut manifests = Vec::new();
        for (spec_id, entries) in by_spec {
            manifests.push(self.files.manifest(spec_id, entries).await?);
        }
        Ok(manifests)
    }

    /// Takes out some data files, and the delete files that then apply to nothing. Merges the other manifests.
    async fn remove(
        &mut self,
        manifests: Vec<ManifestFile>,
        is_removed: impl Fn(&DataFile) -> bool,
    ) -> Result<Vec<ManifestFile>> {
        let (data, deletes) =
            manifests.into_iter().partition(|file| file.content == ManifestContentType::Data);
        let data = self.take_out(data, |entry| is_removed(&entry.data_file)).await?;

        let left = data.untouched.iter().chain(&data.rewritten).filter(|manifest| has_live_files(manifest));
        let oldest = left.map(|manifest| manifest.min_sequence_number).min().unwrap_or(i64::MAX);
        let gone: HashSet<&str> = data.removed.iter().map(DataFile::file_path).collect();
        let is_spent = |entry: &Entry| {
            entry.sequence_number < Some(oldest)
                || entry.only_target().is_some_and(|path| gone.contains(path.as_str()))
        };
        let deletes = self.take_out(deletes, is_spent).await?;

        (self.changes.removed, self.changes.spent_deletes) = (data.removed, deletes.removed);
        Ok([self.merge(data.untouched).await?, data.rewritten, deletes.untouched, deletes.rewritten].concat())
    }

    /// Rewrites those of some manifests of one kind that hold a file to remove, or values of one that has left.
    async fn take_out(
        &mut self,
        manifests: Vec<ManifestFile>,
        is_removed: impl Fn(&Entry) -> bool,
    ) -> Result<TakenOut> {
        let mut result = TakenOut::default();
        let (mut kept, mut deleted) = (Series::default(), Series::default());
        let mut all = self.base.manifests().contents(&manifests);
        for manifest in &manifests {
            let Some(contents) = all.try_next().await? else { break };
            if !contents
                .iter()
                .any(|entry| entry.is_alive() && is_removed(entry) || entry.shows_removed_values())
            {
                result.untouched.push(manifest.clone());
                continue;
            }
            for entry in existing(manifest, &contents) {
                let mut entry = entry?;
                let leaves = is_removed(&entry);
                if leaves {
                    entry.bare.status = ManifestStatus::Deleted;
                    entry.bare.snapshot_id = Some(self.files.snapshot_id);
                    entry.metrics = Metrics::default();
                    result.removed.push(entry.data_file.clone());
                }
                let series = if leaves { &mut deleted } else { &mut kept };
                self.files.append(series, manifest.partition_spec_id, entry).await?;
            }
        }
        result.rewritten = [self.files.end(kept).await?, self.files.end(deleted).await?].concat();
        Ok(result)
    }

    async fn merge(&mut self, manifests: Vec<ManifestFile>) -> Result<Vec<ManifestFile>> {
        let may_merge = self.base.setting(MERGES)? != Some(false) && self.base.check_takes_files().is_ok();
        if !may_merge || manifests.len() < MERGE_WIDTH as usize {
            return Ok(manifests);
        }
        let spec_id = self.base.metadata().default_partition_spec_id();
        // Each manifest starts with the schema.
        let half_full = MANIFEST_BYTES / 2 + to_json(self.base.metadata().current_schema())?.len();
        let mut result = Vec::new();
        let mut classes: BTreeMap<u32, Vec<ManifestFile>> = BTreeMap::new();
        for manifest in manifests {
            let files = manifest
                .added_files_count
                .unwrap_or(0)
                .saturating_add(manifest.existing_files_count.unwrap_or(0));
            if manifest.content == ManifestContentType::Data
                && manifest.partition_spec_id == spec_id
                && files as usize <= MANIFEST_FILES / 2
                && manifest.manifest_length <= half_full as i64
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
                let (mut merged, mut all) = (Series::default(), self.base.manifests().contents(&class));
                for manifest in &class {
                    let Some(contents) = all.try_next().await? else { break };
                    for entry in existing(manifest, &contents) {
                        self.files.append(&mut merged, spec_id, entry?).await?;
                    }
                }
                result.extend(self.files.end(merged).await?);
            }
        }
        Ok(result)
    }
}

/// The live entries of a manifest, as a later snapshot carries them over.
fn existing(manifest: &ManifestFile, contents: &[Entry]) -> impl Iterator<Item = Result<Entry>> {
    let (mut next_row_id, spec_id) = (manifest.first_row_id, manifest.partition_spec_id);
    contents.iter().filter(|entry| entry.is_alive()).cloned().map(move |mut entry| {
        entry.bare.status = ManifestStatus::Existing;
        // In format version 3 a file inherits its row ids from its place in the manifest that it leaves.
        if let (Some(next), None) = (&mut next_row_id, entry.data_file.first_row_id()) {
            let first = Some(*next as i64);
            entry.bare.data_file =
                entries::changed(&entry.data_file, spec_id, |file| file.first_row_id(first))?;
            *next += entry.record_count();
        }
        Ok(entry)
    })
}
