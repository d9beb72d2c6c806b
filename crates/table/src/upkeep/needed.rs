//! The files that a table's metadata leads to.
//!
//! They are known by a hash of their name alone. Engines spell one location in several ways, a change log may name
//! millions, and a mistake must keep a file.

use std::collections::HashSet;

use futures::{StreamExt, TryStreamExt, stream};

use crate::metadata::change_log::Change;
use crate::metadata::publication::Publication;
use crate::storage::{CONCURRENCY, name_of};
use crate::{Result, Table};

#[derive(Clone, Default)]
pub(super) struct Needed {
    names: HashSet<u64>,
    /// The locations of the lists, manifests and log segments that have been followed.
    followed: HashSet<String>,
}

impl Needed {
    pub(super) fn contains(&self, location: &str) -> bool {
        self.names.contains(&hash(location))
    }

    /// Adds what a version needs, for any of its snapshots. A file that cannot be read is an error.
    pub(super) async fn add(&mut self, table: &Table) -> Result<()> {
        table.check_not_rolled_back()?;
        let metadata = table.metadata();
        self.add_pending(table);
        self.insert(&table.version.location);
        metadata.metadata_log().iter().for_each(|entry| self.insert(&entry.metadata_file));
        table.ledger().segments.iter().for_each(|segment| self.insert(&segment.location));
        metadata.statistics_iter().for_each(|file| self.insert(&file.statistics_path));
        metadata.partition_statistics_iter().for_each(|file| self.insert(&file.statistics_path));
        table.ledger().change_log.iter().for_each(|index| self.insert(index));
        for extent in &table.change_log().await?.segments {
            if self.is_new(&extent.location) {
                let segment = table.log_segment(extent).await?;
                segment.changes.iter().flat_map(Change::files).for_each(|file| self.insert(&file.path));
            }
        }

        let mut reads = Vec::new();
        for snapshot in metadata.snapshots() {
            if self.is_new(snapshot.manifest_list()) {
                reads.push(table.manifests().list(Some(snapshot), metadata.format_version()));
            }
        }
        let (mut lists, mut manifests) = (stream::iter(reads).buffer_unordered(CONCURRENCY), Vec::new());
        while let Some(list) = lists.try_next().await? {
            manifests.extend(list.iter().filter(|manifest| self.is_new(&manifest.manifest_path)).cloned());
        }
        let mut all = table.manifests().contents(&manifests);
        while let Some(contents) = all.try_next().await? {
            let live = contents.iter().filter(|entry| entry.is_alive());
            live.for_each(|entry| self.insert(entry.file_path()));
        }
        Ok(())
    }

    /// Adds the files that a version has yet to publish, some of which lie in its error table.
    pub(super) fn add_pending(&mut self, table: &Table) {
        for publication in table.ledger().pending.values() {
            match publication {
                Publication::Files { added, removed } => {
                    added.iter().chain(removed).for_each(|file| self.insert(file));
                }
                Publication::Rejected { files } => files.iter().for_each(|file| self.insert(&file.location)),
                Publication::Purge { .. } | Publication::Remains { .. } => {}
            }
        }
    }

    fn is_new(&mut self, location: &str) -> bool {
        let is_new = !self.followed.contains(location);
        if is_new {
            self.followed.insert(location.to_owned());
            self.insert(location);
        }
        is_new
    }

    fn insert(&mut self, location: &str) {
        self.names.insert(hash(location));
    }
}

fn hash(location: &str) -> u64 {
    twox_hash::XxHash3_64::oneshot(name_of(location).as_bytes())
}
