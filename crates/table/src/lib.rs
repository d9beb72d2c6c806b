//! Internal to datafusion-pipes: Iceberg and Parquet tables with fenced commits.
//!
//! A [`Warehouse`] holds tables, and a [`Table`] is one immutable version of one. Rows are written to files by
//! a [`FileWriter`] and become visible through [`Table::commit`], together with the [`Position`]s in the inputs
//! that they came from. `docs/formats.md` describes everything that is stored. This crate knows no SQL.

mod alter;
mod cache;
mod catalog;
mod columns;
mod commit;
mod document;
mod entries;
mod error;
mod health;
mod history;
mod ledger;
mod literal;
mod manifests;
mod partition;
mod portable;
mod position;
mod publish;
mod read;
mod rejected;
mod row_id;
mod staging;
mod storage;
mod stored;
mod table;
mod timeout;
mod upkeep;
mod warehouse;
mod write;

pub use alter::Alteration;
pub use catalog::{RestOptions, Reveal, SignIn};
pub use commit::{Commit, Outcome, Remove};
pub use document::{Document, DocumentWrite};
pub use error::{BoxError, Error, Result};
pub use health::{Failure, Health};
pub use history::{Difference, Gap, History, Point};
pub use iceberg::spec::Transform;
pub use partition::{Partition, PartitionBy};
pub use portable::{PinnedSnapshot, PortableFile};
pub use position::{Advance, Expect, InputId, Position};
pub use read::{Comparison, Condition, Inserted, Pruning, Scan, Split, StoredFile, Tally};
pub use rejected::rejected_schema;
pub use row_id::ROW_ID_TYPE;
pub use storage::Stores;
#[cfg(feature = "cloud")]
pub use storage::cloud::cloud_store;
pub use table::{Format, Table, TableName};
pub use upkeep::{
    Compacted, Compaction, Effort, FOLLOWER_PREFIX, Pin, Pins, Swept, UpkeepSettings, made_on_ms, ms_ago,
};
pub use warehouse::{Database, IfExists, TableSpec, Warehouse, WarehouseOptions};
pub use write::{FileWriter, WrittenFile};
