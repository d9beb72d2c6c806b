//! What can go wrong, sorted by what the caller should do about it.

use std::io;

use crate::TableName;

const DISK_IS_FULL: &str = "the disk is full; everything committed is safe, so free some space and try again";

/// The cause of a failure in a store or a catalog.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The result of an operation on a warehouse.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failed operation. Unless it is [`Error::UnknownOutcome`], a failed commit landed nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request can never succeed as it stands.
    #[error("{0}")]
    Invalid(String),
    /// The name is taken.
    #[error("table {0} already exists")]
    TableExists(TableName),
    /// A column to add is there already.
    #[error("table {0} already has a column named {1}")]
    ColumnExists(TableName, String),
    /// The namespace has not been created.
    #[error("schema {0} does not exist; create it first")]
    NoNamespace(String),
    /// No database has this name.
    #[error("the warehouse has no database {0}; SHOW DATABASES lists those that it has")]
    NoDatabase(String),
    /// The table is no longer the one that was loaded.
    #[error("table {0} was dropped or replaced meanwhile")]
    Replaced(TableName),
    /// Other writers came first; the work has to be done again on the table's current version.
    #[error("table {0} could not be changed, because {1}; try again")]
    Conflict(TableName, String),
    /// The files were begun before the cleaner's cutoff; their rows have to be written again.
    #[error(
        "table {0} was cleaned while these rows were being written, so they did not land; write them again"
    )]
    Expired(TableName),
    /// The commit may have landed, or may still land. Do not send it again, and do not discard its files.
    #[error(
        "it is unknown whether a change to table {0} landed ({1}); look at the table before repeating it"
    )]
    UnknownOutcome(TableName, String),
    /// The commit has landed, but what it makes visible outside the table has not.
    #[error(
        "the rows of table {0} are committed, but are not yet in its folder or its error table ({1}); do not write \
         them again: once that is mended, the next write publishes them"
    )]
    Unpublished(TableName, String),
    /// Another engine undid commits whose positions the table still holds.
    #[error(
        "table {table} was rolled back past snapshot {snapshot_id}, so it lacks rows that its inputs count as \
         loaded; make that snapshot current again, replace the table, or accept the loss by removing the table \
         property {property}"
    )]
    RolledBack {
        /// The table.
        table: TableName,
        /// The last snapshot that moved a position.
        snapshot_id: i64,
        /// The table property that records that snapshot.
        property: &'static str,
    },
    /// Something was stored by a later release.
    #[error(
        "{what} has format version {found}, and this release reads up to version {supported}; \
         upgrade datafusion-pipes"
    )]
    NewerVersion {
        /// What was being read.
        what: String,
        /// Its version.
        found: u32,
        /// The latest version that this release knows.
        supported: u32,
    },
    /// Another engine gave the table a feature that this release lacks.
    #[error("table {0} {1}")]
    Unsupported(TableName, String),
    /// Something stored cannot be understood.
    #[error("{0} is damaged: {1}")]
    Damaged(String, #[source] BoxError),
    /// A file is not there.
    #[error("{0} does not exist")]
    Missing(String),
    /// A store or the catalog failed, at the location given. Trying again may help.
    #[error("cannot access {0}: {1}")]
    Storage(String, #[source] BoxError),
    /// Iceberg refused a schema or a change of metadata.
    #[error(transparent)]
    Iceberg(#[from] iceberg::Error),
    /// Rows could not be encoded or decoded.
    #[error(transparent)]
    Parquet(#[from] parquet::errors::ParquetError),
    /// Rows could not be converted.
    #[error(transparent)]
    Arrow(#[from] arrow::error::ArrowError),
}

impl Error {
    /// A failure to reach `location`; also what [`Stores`](crate::Stores) reports for a URL that it does not serve.
    pub fn storage(location: impl Into<String>, cause: impl Into<BoxError>) -> Self {
        let cause = cause.into();
        let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
        if matches!(kind, Some(io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)) {
            return Self::Storage(location.into(), DISK_IS_FULL.into());
        }
        Self::Storage(location.into(), cause)
    }

    /// A storage error that is worth retrying: an outage or a timeout.
    pub(crate) fn retryable(location: impl Into<String>, cause: impl Into<BoxError>) -> Self {
        Self::Storage(location.into(), Box::new(Retryable(cause.into())))
    }

    pub(crate) fn is_retryable(&self) -> bool {
        matches!(self, Self::Storage(_, cause) if cause.is::<Retryable>())
    }

    pub(crate) fn damaged(what: impl Into<String>, cause: impl Into<BoxError>) -> Self {
        Self::Damaged(what.into(), cause.into())
    }
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Retryable(BoxError);
