//! A snapshot's summary: Iceberg's counts, and our own entries.

use std::collections::{BTreeMap, HashMap};

use iceberg::spec::{
    DataContentType, DataFile, ManifestContentType, ManifestFile, Operation, Snapshot, Summary,
};

use crate::storage::name_of;

/// The last snapshot that changed rows, or empty. Every snapshot of ours has it.
const DATA_VERSION: &str = "pipes.data-version";
/// The name of the manifest that lists the files of newly inserted rows, and no others. It lies beside the snapshot's
/// list. For any partition spec but the first, a dot and the spec's id follow.
const INSERTED_MANIFEST: &str = "pipes.inserted-manifest";
/// The id that we gave a snapshot, which iceberg's own append then made under another.
const PROPOSED_ID: &str = "pipes.proposed-id";
const ADDED_FILES: &str = "added-data-files";
const ADDED_RECORDS: &str = "added-records";
const DELETED_FILES: &str = "deleted-data-files";
const TOTAL_FILES: &str = "total-data-files";
const TOTAL_RECORDS: &str = "total-records";
const TOTAL_SIZE: &str = "total-files-size";
/// Totals that only other engines raise.
const DELETE_TOTALS: [&str; 3] = [TOTAL_DELETE_FILES, TOTAL_POSITIONS, TOTAL_KEYS];
const TOTAL_DELETE_FILES: &str = "total-delete-files";
const TOTAL_POSITIONS: &str = "total-position-deletes";
const TOTAL_KEYS: &str = "total-equality-deletes";

/// What a snapshot does to the data files.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) added: Vec<DataFile>,
    pub(crate) removed: Vec<DataFile>,
    /// Delete files that leave with the last data files that they applied to.
    pub(crate) spent_deletes: Vec<DataFile>,
    /// By spec id.
    pub(crate) inserted_manifests: BTreeMap<i32, String>,
    pub(crate) only_compacts: bool,
}

impl Changes {
    /// Whether the row counts fit a compaction. It may add fewer rows than it removes if delete files hid some.
    pub(crate) fn keeps_its_rows(&self, some_were_hidden: bool) -> bool {
        let (added, removed) = (rows(&self.added), rows(&self.removed));
        self.inserted_manifests.is_empty() && (added == removed || some_were_hidden && added < removed)
    }

    pub(crate) fn summary(
        &self,
        parent: Option<&Snapshot>,
        parent_data_version: Option<i64>,
        snapshot_id: i64,
        manifests: &[ManifestFile],
        notes: &BTreeMap<String, String>,
    ) -> Summary {
        let mut entries: HashMap<_, _> = notes.clone().into_iter().collect();
        for (key, count) in self.counts(parent, manifests) {
            match count {
                Some(count) => entries.insert(key.to_owned(), count.to_string()),
                None => entries.remove(key),
            };
        }
        let is_unchanged = self.only_compacts || self.added.is_empty() && self.removed.is_empty();
        let data_version = if is_unchanged { parent_data_version } else { Some(snapshot_id) };
        entries.insert(DATA_VERSION.to_owned(), data_version.map(|id| id.to_string()).unwrap_or_default());
        entries.retain(|key, _| !key.starts_with(INSERTED_MANIFEST));
        for (&spec_id, location) in &self.inserted_manifests {
            let key = if spec_id == 0 {
                INSERTED_MANIFEST.to_owned()
            } else {
                format!("{INSERTED_MANIFEST}.{spec_id}")
            };
            entries.insert(key, name_of(location).to_owned());
        }

        let operation = match (self.added.is_empty(), self.removed.is_empty()) {
            _ if self.only_compacts => Operation::Replace,
            (_, true) => Operation::Append,
            (true, false) => Operation::Delete,
            (false, false) => Operation::Overwrite,
        };
        Summary { operation, additional_properties: entries }
    }

    /// A total is left out when the parent, written by another engine, leaves it unknown.
    fn counts(
        &self,
        parent: Option<&Snapshot>,
        manifests: &[ManifestFile],
    ) -> Vec<(&'static str, Option<u64>)> {
        let size = |files: &[DataFile]| files.iter().map(DataFile::file_size_in_bytes).sum::<u64>();
        let before = |key| parent.map_or(Some(0), |parent| number(parent, key));
        let listing = |content| manifests.iter().filter(move |manifest| manifest.content == content);
        let files = |content| -> Option<u64> {
            listing(content)
                .map(|file| Some(u64::from(file.added_files_count? + file.existing_files_count?)))
                .sum()
        };
        let left = |key, content| {
            let spent = self.spent_deletes.iter().filter(|file| file.content_type() == content);
            before(key)?.checked_sub(spent.map(DataFile::record_count).sum())
        };
        let removed_size = size(&self.removed) + size(&self.spent_deletes);
        let total_size =
            before(TOTAL_SIZE).and_then(|total| (total + size(&self.added)).checked_sub(removed_size));
        let live_rows = |file: &ManifestFile| Some(file.added_rows_count? + file.existing_rows_count?);
        let changes = [
            (ADDED_FILES, self.added.len() as u64),
            (ADDED_RECORDS, rows(&self.added)),
            ("added-files-size", size(&self.added)),
            (DELETED_FILES, self.removed.len() as u64),
            ("deleted-records", rows(&self.removed)),
            ("removed-delete-files", self.spent_deletes.len() as u64),
            ("removed-files-size", removed_size),
        ];
        let mut counts = changes.map(|(key, count)| (key, (count > 0).then_some(count))).to_vec();
        counts.extend([
            (TOTAL_FILES, files(ManifestContentType::Data)),
            (TOTAL_RECORDS, listing(ManifestContentType::Data).map(live_rows).sum()),
            (TOTAL_SIZE, total_size),
            (TOTAL_DELETE_FILES, files(ManifestContentType::Deletes)),
            (TOTAL_POSITIONS, left(TOTAL_POSITIONS, DataContentType::PositionDeletes)),
            (TOTAL_KEYS, left(TOTAL_KEYS, DataContentType::EqualityDeletes)),
        ]);
        counts
    }
}

fn rows(files: &[DataFile]) -> u64 {
    files.iter().map(DataFile::record_count).sum()
}

/// The entries for an append that iceberg makes in place of `snapshot`, and that we then read as another engine's.
pub(crate) fn restated(snapshot: &Snapshot) -> HashMap<String, String> {
    let mut entries = snapshot.summary().additional_properties.clone();
    entries.retain(|key, _| key != DATA_VERSION && !key.starts_with(INSERTED_MANIFEST));
    entries.insert(PROPOSED_ID.to_owned(), snapshot.snapshot_id().to_string());
    entries
}

/// Whether this is the snapshot that a commit of ours knew by `id`.
pub(crate) fn goes_by(snapshot: &Snapshot, id: i64) -> bool {
    snapshot.snapshot_id() == id
        || entry(snapshot, PROPOSED_ID).is_some_and(|proposed| proposed.parse() == Ok(id))
}

pub(crate) fn is_ours(snapshot: &Snapshot) -> bool {
    entry(snapshot, DATA_VERSION).is_some()
}

pub(crate) fn data_version(snapshot: &Snapshot) -> Option<i64> {
    entry(snapshot, DATA_VERSION)?.parse().ok()
}

/// False only for a snapshot of ours that compacted, or moved positions alone.
pub(crate) fn may_change_rows(snapshot: &Snapshot) -> bool {
    !is_ours(snapshot) || data_version(snapshot) == Some(snapshot.snapshot_id())
}

/// False if it is known to have kept them all, as when another engine only rewrites manifests.
pub(crate) fn may_remove_files(snapshot: &Snapshot) -> bool {
    // Writers that keep totals leave out a count of none.
    number(snapshot, DELETED_FILES).map_or(entry(snapshot, TOTAL_FILES).is_none(), |count| count > 0)
}

/// The manifests of a snapshot's newly inserted files, by spec id.
pub(crate) fn inserted_manifests(snapshot: &Snapshot) -> BTreeMap<i32, String> {
    let spec_id = |key: &str| match key.strip_prefix(INSERTED_MANIFEST)? {
        "" => Some(0),
        rest => rest.strip_prefix('.')?.parse().ok(),
    };
    let entries = snapshot.summary().additional_properties.iter();
    let folder = snapshot.manifest_list().trim_end_matches(|character| character != '/');
    // Version 1 has the whole location.
    entries.filter_map(|(key, name)| Some((spec_id(key)?, format!("{folder}{}", name_of(name))))).collect()
}

/// How many data files it adds, and how many rows those have.
pub(crate) fn added(snapshot: &Snapshot) -> (u64, u64) {
    (number(snapshot, ADDED_FILES).unwrap_or(0), number(snapshot, ADDED_RECORDS).unwrap_or(0))
}

/// Unknown when delete files hide some of the rows that the total counts.
pub(crate) fn row_count(snapshot: &Snapshot) -> Option<u64> {
    let has_deletes = DELETE_TOTALS.iter().any(|key| number(snapshot, key).is_some_and(|total| total > 0));
    number(snapshot, TOTAL_RECORDS).filter(|_| !has_deletes)
}

fn number(snapshot: &Snapshot, key: &str) -> Option<u64> {
    entry(snapshot, key)?.parse().ok()
}

fn entry<'a>(snapshot: &'a Snapshot, key: &str) -> Option<&'a str> {
    snapshot.summary().additional_properties.get(key).map(String::as_str)
}
