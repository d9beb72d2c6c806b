//! What expired snapshots did to a table's files, kept outside its metadata for the streams and views that need it.
//!
//! The log is an index and the immutable segments that it names. It ends at a snapshot that the metadata still has.

use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, ManifestEntry, ManifestStatus, Operation,
    Snapshot,
};
use serde::{Deserialize, Serialize};

use super::entries::Entry;
use super::literal::PartitionValue;
use super::summary;
use crate::{Error, Result};

pub(crate) const VERSION: u32 = 1;

/// A place in a table's history: just after a snapshot, or before the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Point {
    pub(crate) snapshot_id: Option<i64>,
    pub(crate) sequence_number: i64,
}

impl Point {
    pub(crate) const BEGINNING: Self = Self { snapshot_id: None, sequence_number: 0 };

    pub(crate) fn after(snapshot: &Snapshot) -> Self {
        Self { snapshot_id: Some(snapshot.snapshot_id()), sequence_number: snapshot.sequence_number() }
    }

    /// Its number is at least that of the parent. Some engines clear the parent of the oldest snapshot that they leave.
    pub(crate) fn before(snapshot: &Snapshot) -> Self {
        Self {
            snapshot_id: snapshot.parent_snapshot_id(),
            sequence_number: (snapshot.sequence_number() - 1).max(0),
        }
    }

    /// Whether it is just after this snapshot; with `None`, before the first.
    pub(crate) fn follows(self, snapshot_id: Option<i64>) -> bool {
        self.snapshot_id == snapshot_id && (snapshot_id.is_some() || self.sequence_number == 0)
    }

    /// The snapshot that it follows.
    pub fn snapshot_id(self) -> Option<i64> {
        self.snapshot_id
    }

    /// Whether it is earlier than another point of the same table.
    pub fn is_before(self, other: Self) -> bool {
        self.sequence_number < other.sequence_number
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Index {
    pub(crate) version: u32,
    /// Oldest first, and without a gap.
    pub(crate) segments: Vec<Extent>,
    /// The table's files can be told only from this sequence number on, since another engine expired what came before.
    pub(crate) files_from: i64,
}

/// Where a segment is, and what it spans.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub(crate) location: String,
    pub(crate) start: Point,
    pub(crate) end: Point,
    /// Its changes and their files.
    pub(crate) entries: usize,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) version: u32,
    pub(crate) changes: Vec<Change>,
}

/// What one snapshot did.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Change {
    pub(crate) point: Point,
    pub(crate) timestamp_ms: i64,
    pub(crate) effect: Effect,
    /// In the data files that it added.
    pub(crate) rows: u64,
    /// Files of new rows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) inserted: Vec<LoggedFile>,
    /// The other files that it added, delete files too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) rewritten: Vec<LoggedFile>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) removed: Vec<LoggedFile>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Effect {
    /// It moved positions, or rewrote manifests.
    Nothing,
    Append,
    Compaction,
    /// Another engine's compaction, which gives rows new ids.
    Renumbering,
    /// It may have removed rows.
    Change,
    /// The same by another engine, whose new rows cannot be told from copied ones.
    Overwrite,
}

impl Effect {
    pub(crate) fn may_change_rows(self) -> bool {
        !matches!(self, Self::Nothing | Self::Compaction)
    }
}

impl Change {
    /// As much as the metadata tells: no file, and so no [`Effect::Overwrite`].
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        let effect = match snapshot.summary().operation {
            Operation::Replace if summary::is_ours(snapshot) => Effect::Compaction,
            Operation::Replace if summary::may_remove_files(snapshot) => Effect::Renumbering,
            Operation::Replace => Effect::Nothing,
            _ if !summary::may_change_rows(snapshot) => Effect::Nothing,
            Operation::Append => Effect::Append,
            Operation::Overwrite | Operation::Delete => Effect::Change,
        };
        let (point, timestamp_ms, (_, rows)) =
            (Point::after(snapshot), snapshot.timestamp_ms(), summary::added(snapshot));
        Self {
            point,
            timestamp_ms,
            effect,
            rows,
            inserted: Vec::new(),
            rewritten: Vec::new(),
            removed: Vec::new(),
        }
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &LoggedFile> {
        self.inserted.iter().chain(&self.rewritten).chain(&self.removed)
    }

    pub(crate) fn entries(&self) -> usize {
        1 + self.files().count()
    }
}

/// As much of a manifest's entry as it takes to read the file.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LoggedFile {
    pub(crate) path: String,
    pub(crate) rows: u64,
    size: u64,
    sequence_number: Option<i64>,
    pub(crate) spec_id: i32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) partition: Vec<Option<PartitionValue>>,
    /// Left out for a Parquet data file of one row group.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    more: Option<Box<More>>,
}

#[derive(Clone, Serialize, Deserialize)]
struct More {
    /// As Iceberg numbers it.
    content: i32,
    format: String,
    split_offsets: Option<Vec<i64>>,
    equality_ids: Option<Vec<i32>>,
    /// The one data file that it deletes from.
    target: Option<String>,
    content_offset: Option<i64>,
    content_size: Option<i64>,
}

/// One Puffin file holds many deletion vectors, so a path is not enough.
pub(crate) type Identity = (String, Option<i64>);

pub(crate) fn identity(file: &DataFile) -> Identity {
    (file.file_path().to_owned(), file.content_offset())
}

impl LoggedFile {
    pub(crate) fn of(entry: &Entry, spec_id: i32) -> Result<Self> {
        let file = &entry.data_file;
        let is_plain = file.content_type() == DataContentType::Data
            && file.file_format() == DataFileFormat::Parquet
            && file.split_offsets().is_none_or(|offsets| offsets.len() <= 1);
        let more = || More {
            content: file.content_type() as i32,
            format: file.file_format().to_string(),
            split_offsets: file.split_offsets().map(<[i64]>::to_vec),
            equality_ids: file.equality_ids(),
            target: entry.only_target(),
            content_offset: file.content_offset(),
            content_size: file.content_size_in_bytes(),
        };
        Ok(Self {
            path: file.file_path().to_owned(),
            rows: file.record_count(),
            size: file.file_size_in_bytes(),
            sequence_number: entry.sequence_number,
            spec_id,
            partition: PartitionValue::all_of(file.partition())?,
            more: (!is_plain).then(|| Box::new(more())),
        })
    }

    pub(crate) fn identity(&self) -> Identity {
        (self.path.clone(), self.more.as_ref().and_then(|more| more.content_offset))
    }

    pub(crate) fn into_entry(self) -> Result<Entry> {
        let mut file = DataFileBuilder::default();
        file.content(DataContentType::Data).file_format(DataFileFormat::Parquet);
        file.file_path(self.path).record_count(self.rows).file_size_in_bytes(self.size);
        file.partition_spec_id(self.spec_id).partition(PartitionValue::partition(self.partition));
        if let Some(more) = self.more {
            file.content(more.content.try_into()?).file_format(more.format.parse()?);
            file.split_offsets(more.split_offsets)
                .equality_ids(more.equality_ids)
                .referenced_data_file(more.target);
            file.content_offset(more.content_offset).content_size_in_bytes(more.content_size);
        }
        let bare = ManifestEntry {
            status: ManifestStatus::Existing,
            snapshot_id: None,
            sequence_number: self.sequence_number,
            file_sequence_number: self.sequence_number,
            data_file: file.build().map_err(|error| Error::Invalid(error.to_string()))?,
        };
        Ok(Entry { bare, metrics: <_>::default() })
    }
}
