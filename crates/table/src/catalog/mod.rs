//! Where each table's current metadata file is recorded, and the compare-and-swap that every change comes down to.

mod backoff;
mod hosts;
mod in_document;
mod managed;
#[cfg(feature = "rest")]
mod rest;
mod rest_options;
mod sql;

use async_trait::async_trait;

pub(crate) use self::backoff::{Backoff, CONTENDED};
pub(crate) use self::hosts::HostsCatalog;
pub(crate) use self::in_document::DocumentCatalog;
pub(crate) use self::managed::{Base, Loaded, Managed, Sent};
#[cfg(feature = "rest")]
pub(crate) use self::rest::RestCatalog;
pub use self::rest_options::RestOptions;
#[cfg(feature = "postgres")]
pub(crate) use self::sql::Postgres;
pub(crate) use self::sql::Sqlite;
use crate::{Error, Result, TableName};

/// The namespace that a new catalog starts with.
pub(crate) const DEFAULT_NAMESPACE: &str = "public";

/// How a swap ended, when it did not plainly fail.
pub(crate) enum Swap {
    Done,
    /// The catalog held something else. That may be this very swap, if a client below repeated the request.
    Refused,
    /// No reply came. The swap may have happened, or may still happen.
    Unanswered(Error),
}

impl Swap {
    /// Whether it happened, for a caller with no way to settle a doubt.
    fn answer(self) -> Result<bool> {
        match self {
            Self::Done => Ok(true),
            Self::Refused => Ok(false),
            Self::Unanswered(error) => Err(error),
        }
    }
}

/// What every catalog has.
#[async_trait]
pub(crate) trait Namespaces: Send + Sync {
    /// Sorted.
    async fn namespaces(&self) -> Result<Vec<String>>;

    async fn has_namespace(&self, namespace: &str) -> Result<bool> {
        Ok(self.namespaces().await?.iter().any(|other| other == namespace))
    }

    /// Returns whether it is new.
    async fn create_namespace(&self, namespace: &str) -> Result<bool>;

    /// Drops a namespace if it exists and holds no table. Returns whether it did.
    async fn drop_namespace(&self, namespace: &str) -> Result<bool>;

    /// Sorted, and with the internal tables.
    async fn tables(&self, namespace: &str) -> Result<Vec<String>>;
}

/// The warehouse's own catalog, which points at metadata files that we write.
#[async_trait]
pub(crate) trait Catalog: Namespaces {
    /// The location of a table's current metadata.
    async fn locate(&self, table: &TableName) -> Result<Option<String>>;

    /// Points a name at `to` if it still points at `from` and its namespace exists. `None` is no table.
    ///
    /// After an `Err` the swap has not happened and never will.
    async fn swap(&self, table: &TableName, from: Option<&str>, to: Option<&str>) -> Result<Swap>;

    /// The same for the table called `name` beside `entry`, if `entry` exists. It is removed in the same change.
    async fn rename(&self, entry: &TableName, name: &str, from: Option<&str>, to: &str) -> Result<Swap>;
}
