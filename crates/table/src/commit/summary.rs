//! A snapshot's summary: Iceberg's counts, and our own two entries.

use std::collections::{BTreeMap, HashMap};

use iceberg::spec::{DataFile, ManifestContentType, ManifestFile, Operation, Snapshot, Summary};

use crate::Table;

/// The last snapshot that changed rows, or empty. Every snapshot of ours has it.
const DATA_VERSION: &str = "pipes.data-version";
/// The manifest that lists the files of newly inserted rows, and no others.
const INSERTED_MANIFEST: &str = "pipes.inserted-manifest";
const TOTAL_RECORDS: &str = "total-records";
const TOTAL_SIZE: &str = "total-files-size";
/// Totals that only other engines change.
const DELETE_TOTALS: [&str; 3] = ["total-delete-files", "total-position-deletes", "total-equality-deletes"];

/// What a snapshot does to the data files.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) added: Vec<DataFile>,
    pub(super) removed: Vec<DataFile>,
    pub(super) inserted_manifest: Option<String>,
    pub(super) only_compacts: bool,
}

impl Changes {
    pub(super) fn keeps_its_rows(&self) -> bool {
        self.inserted_manifest.is_none() && rows(&self.added) == rows(&self.removed)
    }

    pub(super) fn summary(
        &self,
        base: &Table,
        snapshot_id: i64,
        manifests: &[ManifestFile],
        notes: &BTreeMap<String, String>,
    ) -> Summary {
        let mut entries: HashMap<_, _> = notes.clone().into_iter().collect();
        for (key, count) in self.counts(base, manifests) {
            match count {
                Some(count) => entries.insert(key.to_owned(), count.to_string()),
                None => entries.remove(key),
            };
        }
        let is_unchanged = self.only_compacts || self.added.is_empty() && self.removed.is_empty();
        let data_version = if is_unchanged { base.data_version() } else { Some(snapshot_id) };
        entries.insert(DATA_VERSION.to_owned(), data_version.map(|id| id.to_string()).unwrap_or_default());
        entries.remove(INSERTED_MANIFEST);
        entries
            .extend(self.inserted_manifest.clone().map(|location| (INSERTED_MANIFEST.to_owned(), location)));

        let operation = match (self.added.is_empty(), self.removed.is_empty()) {
            _ if self.only_compacts => Operation::Replace,
            (_, true) => Operation::Append,
            (true, false) => Operation::Delete,
            (false, false) => Operation::Overwrite,
        };
        Summary { operation, additional_properties: entries }
    }

    /// A total is left out when the parent, written by another engine, leaves it unknown.
    fn counts(&self, base: &Table, manifests: &[ManifestFile]) -> Vec<(&'static str, Option<u64>)> {
        let size = |files: &[DataFile]| files.iter().map(DataFile::file_size_in_bytes).sum::<u64>();
        let before = |key| base.metadata().current_snapshot().map_or(Some(0), |parent| number(parent, key));
        let data = || manifests.iter().filter(|manifest| manifest.content == ManifestContentType::Data);
        let changes = [
            ("added-data-files", self.added.len() as u64),
            ("added-records", rows(&self.added)),
            ("added-files-size", size(&self.added)),
            ("deleted-data-files", self.removed.len() as u64),
            ("deleted-records", rows(&self.removed)),
            ("removed-files-size", size(&self.removed)),
        ];
        let mut counts = changes.map(|(key, count)| (key, (count > 0).then_some(count))).to_vec();
        counts.extend([
            (
                "total-data-files",
                data()
                    .map(|file| Some(u64::from(file.added_files_count? + file.existing_files_count?)))
                    .sum(),
            ),
            (
                TOTAL_RECORDS,
                data().map(|file| Some(file.added_rows_count? + file.existing_rows_count?)).sum(),
            ),
            (
                TOTAL_SIZE,
                before(TOTAL_SIZE)
                    .and_then(|total| (total + size(&self.added)).checked_sub(size(&self.removed))),
            ),
        ]);
        counts.extend(DELETE_TOTALS.map(|key| (key, before(key))));
        counts
    }
}

fn rows(files: &[DataFile]) -> u64 {
    files.iter().map(DataFile::record_count).sum()
}

pub(crate) fn is_ours(snapshot: &Snapshot) -> bool {
    entry(snapshot, DATA_VERSION).is_some()
}

pub(crate) fn data_version(snapshot: &Snapshot) -> Option<i64> {
    entry(snapshot, DATA_VERSION)?.parse().ok()
}

pub(crate) fn inserted_manifest(snapshot: &Snapshot) -> Option<&str> {
    entry(snapshot, INSERTED_MANIFEST)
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
