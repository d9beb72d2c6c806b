//! Internal to datafusion-pipes: Iceberg and Parquet tables with fenced commits.
//!
//! A [`Warehouse`] holds tables, and a [`Table`] is one immutable version of one. Rows are written to files by
//! a [`FileWriter`] and become visible through [`Table::commit`], together with the [`Position`]s in the inputs
//! that they came from. `docs/formats.md` describes everything that is stored. This crate knows no SQL.

mod catalog;
mod commit;
mod error;
mod metadata;
mod name;
mod partition;
mod read;
mod storage;
mod stored;
mod upkeep;
mod warehouse;
mod write;

pub use catalog::RestOptions;
pub use commit::{Alteration, Commit, Outcome, PositionIndex, Remove, TableSpec, rejected_schema};
pub use datafusion_pipes_auth::{OAuthClient, Reveal, SignIn};
pub use error::{BoxError, Error, Result};
pub use iceberg::spec::Transform;
pub use metadata::cache::CacheMemory;
pub use metadata::change_log::Point;
pub use metadata::position::{Advance, Expect, InputId, Position};
pub use metadata::row_id::ROW_ID_TYPE;
pub use name::TableName;
pub use partition::{Partition, PartitionBy};
pub use read::{
    ColumnSummary, Comparison, Condition, Difference, Gap, History, Inserted, Pruning, Scan, Split,
    StoredFile, TableCommit, Tally,
};
#[cfg(feature = "cloud")]
pub use storage::cloud::cloud_store;
pub use storage::{Document, DocumentWrite, Failure, Stores};
pub use upkeep::{
    Compacted, Compaction, Effort, FOLLOWER_PREFIX, Pin, Pins, Swept, UpkeepSettings, made_on_ms, ms_ago,
};
pub use warehouse::{Database, Format, Health, IfExists, Table, Warehouse, WarehouseOptions};
pub use write::{FileWriter, PinnedSnapshot, PortableFile, WrittenFile};
