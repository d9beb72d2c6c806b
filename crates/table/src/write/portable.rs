//! What one process tells another about a table: a file that it has written, or the snapshot that it is to read.
//!
//! Neither is ever stored, and neither holds a table's properties, among which another engine may keep secrets.

use std::sync::Arc;

use iceberg::spec::{MAIN_BRANCH, TableMetadata};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::description;
use crate::metadata::file::{Metadata, snapshot_json};
use crate::metadata::literal::PartitionValue;
use crate::metadata::metrics::Metrics;
use crate::warehouse::Version;
use crate::{Error, Result, Table, TableName, WrittenFile};

/// A [`WrittenFile`] on its way to the process that will commit it.
#[derive(Debug, Serialize, Deserialize)]
pub struct PortableFile {
    table: Uuid,
    schema_id: i32,
    spec_id: i32,
    begun_ms: i64,
    path: String,
    rows: u64,
    size: u64,
    partition: Vec<Option<PartitionValue>>,
    split_offsets: Option<Vec<i64>>,
    metrics: Metrics,
}

/// A table's rows as of one moment. They can be read while their files last, even once the snapshot has expired.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PinnedSnapshot {
    database: Option<String>,
    namespace: String,
    name: String,
    table: Uuid,
    /// Its id and its entry in the table's metadata, unless the table had no snapshot.
    snapshot: Option<(i64, Value)>,
}

impl WrittenFile {
    /// What [`Table::receive`] needs to commit it from another process.
    pub fn to_portable(&self) -> Result<PortableFile> {
        let file = &self.data_file;
        Ok(PortableFile {
            table: self.table.uuid(),
            schema_id: self.table.schema_id(),
            spec_id: self.table.spec_id(),
            begun_ms: self.begun_ms,
            path: self.path().to_owned(),
            rows: self.rows(),
            size: self.size(),
            partition: PartitionValue::all_of(file.partition())?,
            split_offsets: file.split_offsets().map(<[i64]>::to_vec),
            metrics: self.metrics.as_ref().clone(),
        })
    }
}

impl Table {
    /// Takes a file that another process wrote for this table, in any version that has its current partitioning.
    pub async fn receive(&self, file: PortableFile) -> Result<WrittenFile> {
        // A file is rebuilt with its version's columns, so that must not be older than the writer's.
        let is_like_ours = (file.schema_id, file.spec_id) == (self.schema_id(), self.spec_id());
        let version = if is_like_ours { Some(self.clone()) } else { self.latest().await? };
        let version =
            version.filter(|version| version.uuid() == file.table).ok_or_else(|| self.replaced())?;
        if file.spec_id != version.spec_id() {
            return Err(self.conflict("its partitioning changed while a file was being written"));
        }
        let mut described = description(&file.path, file.rows, file.size);
        described.partition_spec_id(file.spec_id).partition(PartitionValue::partition(file.partition));
        described.split_offsets(file.split_offsets);
        WrittenFile::new(version, &described, file.metrics, file.begun_ms)
    }

    /// The rows of this version, for [`as_of`](Self::as_of).
    pub fn pin(&self) -> PinnedSnapshot {
        let (metadata, TableName { database, namespace, name }) = (self.metadata(), self.name().clone());
        let snapshot = metadata
            .current_snapshot()
            .map(|it| (it.snapshot_id(), snapshot_json(it, metadata.format_version())));
        PinnedSnapshot { database, namespace, name, table: self.uuid(), snapshot }
    }

    /// This version's columns, with the rows that the table had at `pin`. It is only for reading.
    pub fn as_of(&self, pin: &PinnedSnapshot) -> Result<Self> {
        if pin.table != self.uuid() {
            return Err(self.replaced());
        }
        let id = pin.snapshot.as_ref().map(|(id, _)| *id);
        if id == self.snapshot_id() {
            return Ok(self.clone());
        }
        let damaged = |error| Error::damaged(&self.version.location, error);
        let mut metadata = serde_json::to_value(&**self.metadata()).map_err(damaged)?;
        metadata["current-snapshot-id"] = json!(id);
        metadata["snapshots"] = pin.snapshot.iter().map(|(_, snapshot)| snapshot.clone()).collect();
        metadata["snapshot-log"] = json!([]);
        metadata["refs"] = id
            .map_or_else(|| json!({}), |id| json!({ MAIN_BRANCH: { "snapshot-id": id, "type": "branch" } }));
        let mut metadata =
            Metadata::from(serde_json::from_value::<TableMetadata>(metadata).map_err(damaged)?);
        metadata.stand_ins.clone_from(&self.metadata().stand_ins);
        let version = Version::new(self.name().clone(), self.version.location.clone(), metadata)?;
        Ok(Self { warehouse: self.warehouse.clone(), version: Arc::new(version) })
    }
}

impl PinnedSnapshot {
    /// Whether its table had this name.
    pub fn is_of(&self, table: &TableName) -> bool {
        (&self.database, &self.namespace, &self.name) == (&table.database, &table.namespace, &table.name)
    }
}
