//! A catalog of someone else's, which writes each table's metadata itself from the updates that it is sent.
//!
//! Such a catalog cannot compare a property. What it compares and swaps is the snapshot of the branch `main`, so every
//! change of ours moves that branch.

use async_trait::async_trait;
use bytes::Bytes;
use iceberg::spec::TableMetadata;
use iceberg::{NamespaceIdent, TableIdent, TableUpdate};

use super::{Namespaces, Swap};
use crate::metadata::file::Metadata;
use crate::storage::Storage;
use crate::{Error, Result, TableName};

/// One version of a table, as its catalog gives it.
pub(crate) struct Loaded {
    /// The location of the metadata file. A table that is created again may use it again.
    pub(crate) location: String,
    pub(crate) metadata: Metadata,
}

/// The version of a table that an update was made from.
pub(crate) struct Base<'a> {
    pub(crate) name: &'a TableName,
    /// The location of its metadata file.
    #[cfg_attr(not(feature = "rest"), expect(dead_code))]
    pub(crate) location: &'a str,
    pub(crate) metadata: &'a TableMetadata,
    pub(crate) storage: &'a Storage,
    /// The folder of the table's position segments.
    pub(crate) segment_folder: String,
}

/// How a change ended, when it did not plainly fail.
pub(crate) enum Sent<T> {
    Landed(T),
    Setback(Swap),
}

impl<T> Sent<T> {
    /// Reads the reply. Once a change has landed no failure may be reported, so one here leaves it unanswered.
    pub(crate) fn read<U>(self, read: impl FnOnce(T) -> Result<U>) -> Sent<U> {
        match self {
            Self::Landed(reply) => {
                read(reply).map_or_else(|error| Sent::Setback(Swap::Unanswered(error)), Sent::Landed)
            }
            Self::Setback(setback) => Sent::Setback(setback),
        }
    }

    pub(super) fn into_swap(self) -> Swap {
        match self {
            Self::Landed(_) => Swap::Done,
            Self::Setback(setback) => setback,
        }
    }
}

#[async_trait]
pub(crate) trait Managed: Namespaces {
    async fn load(&self, table: &TableName) -> Result<Option<Loaded>>;

    /// Creates a table like `metadata`, with an identity and a location of the catalog's choice.
    async fn create(&self, table: &TableName, metadata: &TableMetadata) -> Result<Swap>;

    /// Removes a name, whatever table has it. The catalog decides what becomes of the files.
    async fn remove(&self, table: &TableName) -> Result<Swap>;

    /// Stores `files` and applies `updates`, if the table still has the identity and the snapshot of `base`.
    ///
    /// After an `Err` that has not happened and never will.
    async fn update(
        &self,
        base: &Base<'_>,
        updates: Vec<TableUpdate>,
        files: &[(String, Bytes)],
    ) -> Result<Sent<Loaded>>;

    /// Whether it takes only new rows, changes of properties and the expiry of snapshots.
    fn only_appends(&self) -> bool {
        false
    }
}

/// Dots separate the levels of a nested namespace.
pub(super) fn levels(namespace: &str) -> Result<NamespaceIdent> {
    if namespace.split('.').any(str::is_empty) {
        return Err(Error::Invalid(format!(
            "'{namespace}' cannot name a schema of this database, where dots separate the names of nested schemas"
        )));
    }
    Ok(NamespaceIdent::from_strs(namespace.split('.'))?)
}

pub(super) fn identifier(table: &TableName) -> Result<TableIdent> {
    Ok(TableIdent::new(levels(&table.namespace)?, table.name.clone()))
}

pub(super) fn sorted(names: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut names: Vec<_> = names.into_iter().collect();
    names.sort();
    names
}
