//! The embedded catalog's database: a SQLite file.
//!
//! The journal is SQLite's default, not a write-ahead log: the one file is then always the whole catalog, and reading
//! it needs no permission to write.

use std::io;
use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Executor, SqliteConnection};
use tokio::sync::Mutex;

use super::{Driver, IN_NAMESPACE, setup};
use crate::catalog::Swap;
use crate::stored::check_version;
use crate::{Error, Result};

/// Kept as SQLite's `user_version`.
const VERSION: u32 = 1;
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
const SQLITE_BUSY: u32 = 5;
const SQLITE_IOERR: u32 = 10;
const SQLITE_FULL: u32 = 13;

pub(crate) struct Sqlite {
    path: String,
    connection: Mutex<SqliteConnection>,
}

impl Sqlite {
    /// Opens the file, writing to it only if it is new.
    pub(crate) async fn open(file: &Path) -> Result<Self> {
        let path = file.display().to_string();
        let failed = |error| failure(&path, error);
        let options = SqliteConnectOptions::new()
            .filename(file)
            .create_if_missing(true)
            .busy_timeout(BUSY_TIMEOUT)
            // Deleting the journal is the moment of commit, and only this level syncs that.
            .synchronous(SqliteSynchronous::Extra)
            .disable_statement_logging();
        let mut connection = options.connect().await.map_err(failed)?;
        let versions: Vec<u32> =
            sqlx::query_scalar("PRAGMA user_version").fetch_all(&mut connection).await.map_err(failed)?;
        match versions.first() {
            None | Some(0) => {
                let setup = format!("BEGIN IMMEDIATE; {}; PRAGMA user_version = {VERSION}; COMMIT", setup());
                connection.execute(setup.as_str()).await.map_err(failed)?;
            }
            Some(&version) => check_version(&path, version, VERSION)?,
        }
        Ok(Self { path, connection: Mutex::new(connection) })
    }
}

#[async_trait]
impl Driver for Sqlite {
    async fn select(&self, sql: &str, parameters: &[&str]) -> Result<Vec<String>> {
        let query =
            parameters.iter().fold(sqlx::query_scalar(sql), |query, &parameter| query.bind(parameter));
        query.fetch_all(&mut *self.connection.lock().await).await.map_err(|error| failure(&self.path, error))
    }

    async fn change(&self, sql: &str, parameters: &[&str]) -> Result<Swap> {
        let query = parameters.iter().fold(sqlx::query(sql), |query, &parameter| query.bind(parameter));
        match query.execute(&mut *self.connection.lock().await).await {
            Ok(done) => Ok(if done.rows_affected() > 0 { Swap::Done } else { Swap::Refused }),
            Err(error) => match primary_code(&error) {
                Some(SQLITE_BUSY) => Err(Error::retryable(&self.path, error)),
                Some(SQLITE_IOERR) | None => Ok(Swap::Unanswered(failure(&self.path, error))),
                Some(_) => Err(failure(&self.path, error)),
            },
        }
    }

    fn renaming(&self) -> String {
        format!(
            "UPDATE OR REPLACE iceberg_tables SET table_name = $3, metadata_location = $5
             WHERE {IN_NAMESPACE} AND table_name = $2 AND $4 = coalesce(
                 (SELECT metadata_location FROM iceberg_tables WHERE {IN_NAMESPACE} AND table_name = $3), '')"
        )
    }
}

fn failure(path: &str, error: sqlx::Error) -> Error {
    match primary_code(&error) {
        Some(SQLITE_FULL) => Error::storage(path, io::Error::from(io::ErrorKind::StorageFull)),
        _ => Error::storage(path, error),
    }
}

fn primary_code(error: &sqlx::Error) -> Option<u32> {
    let extended: u32 = error.as_database_error()?.code()?.parse().ok()?;
    Some(extended & 0xff)
}
