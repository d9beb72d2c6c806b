//! Encodes the manifests and the manifest list of a new snapshot.
//!
//! Encoding happens in memory, so that all the files of a commit can be written and synced side by side.

use std::collections::BTreeMap;
use std::mem;

use bytes::Bytes;
use chrono::Utc;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, FormatVersion, ManifestFile, ManifestListWriter, ManifestStatus, ManifestWriterBuilder,
    Snapshot, Summary,
};
use uuid::Uuid;

use crate::metadata::entries::{self, Entry};
use crate::metadata::folders;
use crate::{Error, Result, Table};

/// A rewritten manifest ends at this many files, or at this many bytes of their column metrics.
pub(super) const MANIFEST_FILES: usize = 4096;
pub(super) const MANIFEST_BYTES: usize = 2 << 20;
/// Past this, rewritten manifests are written at once.
const HELD_BYTES: usize = 8 << 20;

/// Encodes the manifests of one new snapshot, and then their list.
pub(super) struct SnapshotFiles<'a> {
    base: &'a Table,
    pub(super) snapshot_id: i64,
    pub(super) sequence_number: i64,
    memory: FileIO,
    files: Vec<(String, Bytes)>,
}

/// Manifests that are filled one after another, so that only one for each partition spec is held unencoded.
#[derive(Default)]
pub(super) struct Series {
    open: BTreeMap<i32, Open>,
    ended: Vec<ManifestFile>,
}

#[derive(Default)]
struct Open {
    entries: Vec<Entry>,
    metrics_bytes: usize,
}

impl<'a> SnapshotFiles<'a> {
    pub(super) fn new(base: &'a Table) -> Self {
        let (high, low) = Uuid::new_v4().as_u64_pair();
        Self {
            base,
            snapshot_id: ((high ^ low) >> 1) as i64,
            sequence_number: base.metadata().next_sequence_number(),
            memory: FileIO::new_with_memory(),
            files: Vec::new(),
        }
    }

    /// A manifest of entries that have their snapshot id and sequence numbers: all of data files, or none.
    pub(super) async fn manifest(&mut self, spec_id: i32, entries: Vec<Entry>) -> Result<ManifestFile> {
        self.base.check_takes_files()?;
        let metadata = self.base.metadata();
        let mark = self.base.file_mark().unwrap_or(0);
        let location = format!("{}/{}-m{mark}.avro", folders::metadata(metadata), Uuid::now_v7());
        let spec = self.base.spec(spec_id)?;
        let ((schema, types), output) = (self.base.schema_for(spec)?, self.memory.new_output(&location)?);
        let writer =
            ManifestWriterBuilder::new(output, Some(self.snapshot_id), schema, entries::spelled(spec)?);
        let lists_data = entries.iter().all(|entry| entry.content_type() == DataContentType::Data);
        let mut writer = match (metadata.format_version(), lists_data) {
            (FormatVersion::V1, _) => writer.build_v1(),
            (FormatVersion::V2, true) => writer.build_v2_data(),
            (FormatVersion::V2, false) => writer.build_v2_deletes(),
            (FormatVersion::V3, true) => writer.build_v3_data(),
            (FormatVersion::V3, false) => writer.build_v3_deletes(),
        };
        for entry in &entries {
            let file = entries::promoted(entry.data_file.clone(), spec_id, &types)?;
            let sequence_number = entry.sequence_number.unwrap_or_default();
            match entry.status {
                ManifestStatus::Added => writer.add_file(file, sequence_number)?,
                ManifestStatus::Deleted => {
                    writer.add_delete_file(file, sequence_number, entry.file_sequence_number)?;
                }
                ManifestStatus::Existing => {
                    let added_by = entry.snapshot_id.unwrap_or_default();
                    writer.add_existing_file(file, added_by, sequence_number, entry.file_sequence_number)?;
                }
            }
        }
        let mut manifest = writer.write_manifest_file().await?;
        manifest.sequence_number = self.sequence_number;
        if !entries.iter().any(|entry| entry.is_alive()) {
            manifest.min_sequence_number = self.sequence_number;
        }
        let avro = entries::with_metrics(&self.take(&location).await?, &entries)
            .map_err(|error| Error::damaged(&location, error))?;
        manifest.manifest_length = avro.len() as i64;
        self.base.manifests().remember(&location, entries);
        self.files.push((location, avro.into()));
        Ok(manifest)
    }

    /// Adds an entry to the open manifest of its spec in `series`, and ends that manifest if it is full.
    pub(super) async fn append(&mut self, series: &mut Series, spec_id: i32, entry: Entry) -> Result<()> {
        let open = series.open.entry(spec_id).or_default();
        open.metrics_bytes += entry.metrics.bytes();
        open.entries.push(entry);
        if open.entries.len() < MANIFEST_FILES && open.metrics_bytes < MANIFEST_BYTES {
            return Ok(());
        }
        series.ended.push(self.manifest(spec_id, mem::take(open).entries).await?);
        if self.files.iter().map(|(_, avro)| avro.len()).sum::<usize>() > HELD_BYTES {
            self.base.check_may_write()?;
            self.base.storage().write_all(&self.files).await?;
            for (_, avro) in &mut self.files {
                *avro = Bytes::new();
            }
        }
        Ok(())
    }

    /// All the manifests of `series`.
    pub(super) async fn end(&mut self, Series { open, mut ended }: Series) -> Result<Vec<ManifestFile>> {
        for (spec_id, Open { entries, .. }) in open {
            if !entries.is_empty() {
                ended.push(self.manifest(spec_id, entries).await?);
            }
        }
        Ok(ended)
    }

    /// Encodes the list. Returns the snapshot, and its list and new manifests, which are still to be written.
    pub(super) async fn finish(
        mut self,
        manifests: Vec<ManifestFile>,
        summary: Summary,
    ) -> Result<(Snapshot, Vec<(String, Bytes)>)> {
        let metadata = self.base.metadata();
        let mark = self.base.file_mark().unwrap_or(0);
        let (id, parent, first_row_id) = (self.snapshot_id, self.base.snapshot_id(), metadata.next_row_id());
        let location = format!("{}/snap-{id}-{mark}-{}.avro", folders::metadata(metadata), Uuid::now_v7());
        let output = self.memory.new_output(&location)?.writer().await?;
        let mut writer = match metadata.format_version() {
            FormatVersion::V1 => ManifestListWriter::v1(output, id, parent),
            FormatVersion::V2 => ManifestListWriter::v2(output, id, parent, self.sequence_number),
            FormatVersion::V3 => {
                ManifestListWriter::v3(output, id, parent, self.sequence_number, Some(first_row_id))
            }
        };
        writer.add_manifests(manifests.iter().cloned())?;
        // In format version 3, the first of Iceberg's own row ids that the list gives out, and their number.
        let row_range = writer.next_row_id().map(|next| (first_row_id, next - first_row_id));
        writer.close().await?;
        // Otherwise the writer has numbered the manifests' rows, in its own copy.
        if row_range.is_none() {
            self.base.manifests().remember_list(&location, manifests);
        }
        self.files.push((location.clone(), self.take(&location).await?));
        let snapshot = Snapshot::builder()
            .with_snapshot_id(id)
            .with_parent_snapshot_id(parent)
            .with_sequence_number(self.sequence_number)
            // Iceberg refuses a snapshot from before the last one, as a clock that was set back would give.
            .with_timestamp_ms(Utc::now().timestamp_millis().max(metadata.last_updated_ms()))
            .with_schema_id(self.base.schema_id())
            .with_summary(summary)
            .with_manifest_list(location);
        let snapshot = match row_range {
            Some((first, count)) => snapshot.with_row_range(first, count).build(),
            None => snapshot.build(),
        };
        Ok((snapshot, self.files))
    }

    async fn take(&self, location: &str) -> Result<Bytes> {
        let bytes = self.memory.new_input(location)?.read().await?;
        self.memory.delete(location).await?;
        Ok(bytes)
    }
}
