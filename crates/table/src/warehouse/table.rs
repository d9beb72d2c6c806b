//! One immutable version of a table, and what can be told from its metadata alone.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, SchemaRef};
use iceberg::spec::{
    FormatVersion, ManifestFile, Operation, PrimitiveType, SnapshotRef, TableMetadata, TableMetadataBuilder,
};
use uuid::Uuid;

use crate::catalog::DEFAULT_NAMESPACE;
use crate::metadata::cache::Cache;
use crate::metadata::columns::{Columns, field_id};
use crate::metadata::file::Metadata;
use crate::metadata::ledger::{self, Ledger};
use crate::metadata::manifests::Manifests;
use crate::metadata::sorted_positions::SortedPositions;
use crate::metadata::{folders, summary};
use crate::storage::Storage;
use crate::{Error, Result, TableName, Warehouse};

/// An error table is named by this and the UUID of its owner.
const ERRORS_PREFIX: &str = "$errors-";

/// How other programs read a table.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// Through the catalog.
    #[default]
    Iceberg,
    /// As the `*.parquet` files of a folder.
    Parquet {
        /// The folder, as a path or a URL.
        location: String,
    },
}

/// What to do when a new table's name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfExists {
    /// Fail with [`Error::TableExists`].
    Fail,
    /// Start afresh. The old table's rows, positions and rejected records are deleted at once, unless a draft
    /// is [rebuilt from it](crate::Commit::read).
    Replace,
}

/// One version of a table. It never changes, and is cheap to clone.
#[derive(Clone)]
pub struct Table {
    pub(crate) warehouse: Warehouse,
    pub(crate) version: Arc<Version>,
}

pub(crate) struct Version {
    pub(super) name: TableName,
    /// The location of the metadata file.
    pub(crate) location: String,
    metadata: Metadata,
    ledger: Ledger,
    columns: Columns,
    format: Format,
    properties: HashMap<String, String>,
    /// The ledger's segments, once they are read. A lookup must not read one again if it is too large to cache.
    pub(crate) segments: Vec<OnceLock<Arc<SortedPositions>>>,
    /// For a table that its first commit will create.
    pub(crate) draft: Option<IfExists>,
}

impl Version {
    pub(crate) fn new(name: TableName, location: String, metadata: Metadata) -> Result<Self> {
        let ledger = Ledger::parse(&name, metadata.properties())?;
        let columns = Columns::new(Arc::clone(metadata.current_schema()))?;
        let format = ledger.folder.clone().map_or(Format::Iceberg, |location| Format::Parquet { location });
        let properties = metadata.properties().iter().filter(|(key, _)| !key.starts_with(ledger::PREFIX));
        let properties = properties.map(|(key, value)| (key.clone(), value.clone())).collect();
        let segments = vec![OnceLock::new(); ledger.segments.len()];
        Ok(Self { name, location, metadata, ledger, columns, format, properties, segments, draft: None })
    }

    /// Takes over the segments that an earlier version has read.
    pub(super) fn hold_segments(&self, cache: &Cache) {
        for (segment, held) in self.ledger.segments.iter().zip(&self.segments) {
            if let Some(positions) = cache.get(&segment.location) {
                held.get_or_init(|| positions);
            }
        }
    }

    /// About how much memory it takes, with its segments.
    pub(super) fn bytes(&self) -> usize {
        let metadata = &self.metadata;
        let fields: usize = metadata.schemas_iter().map(|schema| schema.as_struct().fields().len()).sum();
        let text: usize = metadata.properties().iter().map(|(key, value)| key.len() + value.len() + 64).sum();
        let positions: usize = self.ledger.segments.iter().map(|segment| segment.entries).sum();
        let parts = [
            (1, 4096),
            (fields, 1024),
            (text, 2),
            (metadata.snapshots().len(), 2560),
            (metadata.metadata_log().len(), 256),
            (positions, 96),
        ];
        parts.into_iter().map(|(count, each)| count.saturating_mul(each)).fold(0, usize::saturating_add)
    }

    pub(crate) fn into_draft(self, if_exists: IfExists) -> Self {
        Self { draft: Some(if_exists), ..self }
    }
}

impl Table {
    /// Its name.
    pub fn name(&self) -> &TableName {
        &self.version.name
    }

    /// Its identity: a table that replaces it under the same name has another.
    pub fn uuid(&self) -> Uuid {
        self.metadata().uuid()
    }

    /// How other programs read it.
    pub fn format(&self) -> &Format {
        &self.version.format
    }

    /// Its columns, without metadata: strings are `Utf8View`, bytes `Binary`, and instants are in `+00:00`.
    pub fn schema(&self) -> SchemaRef {
        Arc::clone(&self.columns().plain)
    }

    /// The id that a column keeps for life, and that no later column gets. `column` must be an index into the schema.
    pub fn field_id(&self, column: usize) -> i32 {
        self.columns().iceberg.as_struct().fields()[column].id
    }

    /// The id of a struct's first field. `column` must be an index into the schema.
    pub fn first_member_id(&self, column: usize) -> Option<i32> {
        let DataType::Struct(members) = self.columns().stored.field(column).data_type() else { return None };
        field_id(members.first()?)
    }

    /// Whether a column of 16 bytes holds UUIDs.
    pub fn holds_uuids(&self, column: usize) -> bool {
        let field = self.columns().iceberg.field_by_id(self.field_id(column));
        field.is_some_and(|field| field.field_type.as_primitive_type() == Some(&PrimitiveType::Uuid))
    }

    /// The names that a column had before another engine renamed it, unless other columns have them now.
    pub fn former_names(&self, column: usize) -> impl Iterator<Item = &str> {
        let id = self.field_id(column);
        let names = self.metadata().schemas_iter().filter_map(move |schema| schema.name_by_field_id(id));
        names.filter(|name| self.columns().iceberg.field_id_by_name(name).is_none())
    }

    /// What Iceberg's schema says a row gets if it leaves a column out, in the JSON of its specification.
    pub fn write_default(&self, column: usize) -> Option<serde_json::Value> {
        let field = self.columns().iceberg.field_by_id(self.field_id(column))?;
        field.write_default.clone()?.try_into_json(&field.field_type).ok()
    }

    /// The columns that Iceberg's schema says identify a row, if it names any.
    pub fn identifier_columns(&self) -> Option<Vec<usize>> {
        let ids = self.columns().iceberg.identifier_field_ids();
        let mut columns: Vec<_> = ids.map(|id| self.columns().index_of(id)).collect::<Option<_>>()?;
        columns.sort_unstable();
        (!columns.is_empty()).then_some(columns)
    }

    /// Changes when the columns do.
    pub fn schema_id(&self) -> i32 {
        self.metadata().current_schema_id()
    }

    /// Its properties, less those that commits keep for themselves.
    pub fn properties(&self) -> &HashMap<String, String> {
        &self.version.properties
    }

    /// The current snapshot; `None` before the first commit.
    pub fn snapshot_id(&self) -> Option<i64> {
        self.metadata().current_snapshot_id()
    }

    /// The number of the latest snapshot, counted from 1.
    pub fn sequence_number(&self) -> i64 {
        self.metadata().last_sequence_number()
    }

    /// The summary of the current snapshot, which includes [`Commit::summary`](crate::Commit::summary).
    pub fn summary(&self) -> Option<&HashMap<String, String>> {
        Some(&self.metadata().current_snapshot()?.summary().additional_properties)
    }

    /// How many rows it has; `None` if another engine committed last and did not say.
    pub fn row_count(&self) -> Option<u64> {
        self.metadata().current_snapshot().map_or(Some(0), |snapshot| summary::row_count(snapshot))
    }

    /// The last snapshot that changed rows; `None` while none has.
    pub fn data_version(&self) -> Option<i64> {
        let mut version = None;
        for snapshot in self.ancestors() {
            if summary::is_ours(snapshot) {
                return summary::data_version(snapshot);
            }
            version = Some(snapshot.snapshot_id());
            if snapshot.summary().operation != Operation::Replace {
                break;
            }
        }
        version
    }

    /// The latest version under this name, which has another [`uuid`](Self::uuid) if the table was replaced;
    /// `None` if it was dropped. Costs one look at the catalog when nothing has changed.
    pub async fn reload(&self) -> Result<Option<Self>> {
        self.warehouse.load_table(self.name()).await
    }

    /// Whether this warehouse created it, and not another engine or the warehouse of which this is a copy.
    pub(crate) fn is_ours(&self) -> bool {
        self.ledger().created_in.as_deref() == Some(self.warehouse.location())
    }

    /// Whether another warehouse created it: one that shares the catalog, or of which this is a copy.
    pub fn is_of_another_warehouse(&self) -> bool {
        self.ledger().created_in.is_some() && !self.is_ours()
    }

    /// Fails if its files are in another warehouse, which may need any of them and would sweep up new ones.
    pub(crate) fn check_is_no_copy(&self) -> Result<()> {
        let holds_it =
            |original: &&String| self.metadata().location().starts_with(&format!("{original}/tables/"));
        match self.ledger().created_in.as_ref().filter(holds_it) {
            Some(original) if !self.is_ours() => Err(self.unsupported(&format!(
                "keeps its files in the warehouse {original}; change or clean it from there"
            ))),
            _ => Ok(()),
        }
    }

    /// Another database's catalog is shared with the original, so a change through it is seen there too.
    pub(crate) fn check_may_write(&self) -> Result<()> {
        if self.name().database.is_none() { self.check_is_no_copy() } else { Ok(()) }
    }

    /// Whether it is the error table of another.
    pub fn holds_errors(&self) -> bool {
        self.name().name.starts_with(ERRORS_PREFIX)
    }

    pub(crate) fn errors_name(&self) -> TableName {
        errors_name(self.name(), self.errors_id())
    }

    /// The UUID in the name of its error table.
    pub(crate) fn errors_id(&self) -> Uuid {
        self.ledger().errors_of.unwrap_or(self.uuid())
    }

    /// The name of a new data file, without an ending. It begins with a UUID that tells the time.
    pub(crate) fn new_file_stem(&self) -> String {
        let id = Uuid::now_v7();
        self.file_mark().map_or_else(|| id.to_string(), |mark| format!("{id}-m{mark}"))
    }

    /// What tells its files from others in its folder. Another engine may give two tables one folder, as when a
    /// table is renamed and its old name is used again. It is a number, since some stores take only the names that
    /// Iceberg's Java library makes.
    pub(crate) fn file_mark(&self) -> Option<u64> {
        let is_alone = self.has_own_folder() && folders::chosen(self.metadata()).next().is_none();
        (!is_alone).then(|| self.mark())
    }

    pub(crate) fn mark(&self) -> u64 {
        self.uuid().as_u64_pair().1
    }

    /// Whether no other table has its location.
    pub(crate) fn has_own_folder(&self) -> bool {
        self.name().database.is_none() && self.ledger().created_in.is_some()
    }

    /// The latest version of this very table; `None` if it was dropped or replaced.
    pub async fn latest(&self) -> Result<Option<Self>> {
        Ok(self.reload().await?.filter(|table| table.uuid() == self.uuid()))
    }

    /// Whether the table is known to have changed since this version.
    pub(crate) async fn is_outdated(&self) -> bool {
        matches!(self.latest().await, Ok(Some(latest)) if latest.version.location != self.version.location)
    }

    /// The current snapshot, then its parent, as far as they are retained.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = &SnapshotRef> {
        self.ancestors_of(self.snapshot_id())
    }

    pub(crate) fn ancestors_of(&self, snapshot_id: Option<i64>) -> impl Iterator<Item = &SnapshotRef> {
        let metadata = self.metadata();
        let first = snapshot_id.and_then(|id| metadata.snapshot_by_id(id));
        let parent = |child: &&SnapshotRef| metadata.snapshot_by_id(child.parent_snapshot_id()?);
        std::iter::successors(first, parent).take(metadata.snapshots().len())
    }

    /// Fails if the last snapshot that moved a position is provably not an ancestor of the current one.
    pub(crate) fn check_not_rolled_back(&self) -> Result<()> {
        let Some(moved) = self.ledger().last_move else { return Ok(()) };
        if self.metadata().format_version() == FormatVersion::V1 {
            // Its snapshots are not numbered, so only one that is retained proves anything.
            let is_ancestor = self.ancestors().any(|snapshot| snapshot.snapshot_id() == moved.snapshot_id);
            if is_ancestor || self.metadata().snapshot_by_id(moved.snapshot_id).is_none() {
                return Ok(());
            }
        }
        let mut parent_id = None;
        for snapshot in self.ancestors() {
            if summary::goes_by(snapshot, moved.snapshot_id) {
                return Ok(());
            }
            parent_id =
                snapshot.parent_snapshot_id().filter(|_| snapshot.sequence_number() > moved.sequence_number);
            if parent_id.is_none() {
                break;
            }
        }
        // Expiry cuts the chain short, and some engines then clear the parent of the oldest snapshot left.
        let is_expired = self.metadata().snapshot_by_id(moved.snapshot_id).is_none()
            && self.ancestors().last().is_some_and(|oldest| oldest.sequence_number() > moved.sequence_number);
        if is_expired || parent_id.is_some() {
            return Ok(());
        }
        Err(Error::RolledBack {
            table: self.name().clone(),
            snapshot_id: moved.snapshot_id,
            property: ledger::LAST_MOVE,
        })
    }

    pub(crate) fn unsupported(&self, what: &str) -> Error {
        Error::Unsupported(self.name().clone(), what.to_owned())
    }

    pub(crate) fn conflict(&self, why: &str) -> Error {
        Error::Conflict(self.name().clone(), why.to_owned())
    }

    pub(crate) fn replaced(&self) -> Error {
        Error::Replaced(self.name().clone())
    }

    pub(crate) fn next_metadata(&self) -> TableMetadataBuilder {
        TableMetadata::clone(self.metadata()).into_builder(Some(self.version.location.clone()))
    }

    pub(crate) fn metadata(&self) -> &Metadata {
        &self.version.metadata
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        &self.version.ledger
    }

    pub(crate) fn columns(&self) -> &Columns {
        &self.version.columns
    }

    pub(crate) fn manifests(&self) -> &Manifests {
        &self.warehouse.shared.manifests
    }

    pub(crate) async fn current_manifests(&self) -> Result<Arc<Vec<ManifestFile>>> {
        let metadata = self.metadata();
        self.manifests().list(metadata.current_snapshot().map(AsRef::as_ref), metadata.format_version()).await
    }

    pub(crate) fn storage(&self) -> &Storage {
        &self.warehouse.shared.storage
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Table").field("name", self.name()).field("snapshot_id", &self.snapshot_id()).finish()
    }
}

/// The name of the error table of `owner`. Another catalog's table keeps its rejected records in the warehouse.
pub(super) fn errors_name(owner: &TableName, id: Uuid) -> TableName {
    let namespace = if owner.database.is_some() { DEFAULT_NAMESPACE } else { &owner.namespace };
    TableName::new(namespace, format!("{ERRORS_PREFIX}{id}"))
}
