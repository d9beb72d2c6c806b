//! The embedded catalog: a SQLite file with the tables of PyIceberg's `SqlCatalog`.
//!
//! Every change is one statement, and so one transaction. The journal is SQLite's default, not a write-ahead
//! log: the one file is then always the whole catalog, and reading it needs no permission to write.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::sqlite::{SqliteConnectOptions, SqliteSynchronous};
use sqlx::{ConnectOptions, Executor, SqliteConnection};
use tokio::sync::Mutex;

use super::{Catalog, DEFAULT_NAMESPACE, Swap};
use crate::error::check_version;
use crate::{Error, Result, TableName};

/// Kept as SQLite's `user_version`.
const VERSION: u32 = 1;
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
const SQLITE_BUSY: u32 = 5;
const SQLITE_IOERR: u32 = 10;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL,
        table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL,
        metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000),
        iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL,
        namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL,
        property_value VARCHAR(1000) NOT NULL,
        PRIMARY KEY (catalog_name, namespace, property_key));";

/// As for PyIceberg, a namespace exists when it has a property or a table.
const NAMESPACES: &str = "
    SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = 'lake'
    UNION SELECT table_namespace FROM iceberg_tables WHERE catalog_name = 'lake'";
const IN_NAMESPACE: &str = "catalog_name = 'lake' AND table_namespace = ?1";
const IS_TABLE: &str = "coalesce(iceberg_type, 'TABLE') = 'TABLE' AND metadata_location IS NOT NULL";

pub(crate) struct SqliteCatalog {
    path: String,
    connection: Mutex<SqliteConnection>,
}

impl SqliteCatalog {
    /// Opens the file, writing to it only if it is new.
    pub(crate) async fn open(file: &Path) -> Result<Self> {
        let path = file.display().to_string();
        let failed = |error| Error::storage(&path, error);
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
                let setup = format!(
                    "BEGIN IMMEDIATE; {TABLES}
                     INSERT OR IGNORE INTO iceberg_namespace_properties
                         VALUES ('lake', '{DEFAULT_NAMESPACE}', 'exists', 'true');
                     PRAGMA user_version = {VERSION}; COMMIT"
                );
                connection.execute(setup.as_str()).await.map_err(failed)?;
            }
            Some(&version) => check_version(&path, version, VERSION)?,
        }
        Ok(Self { path, connection: Mutex::new(connection) })
    }

    async fn select(&self, sql: &str, parameters: &[&str]) -> Result<Vec<String>> {
        let query =
            parameters.iter().fold(sqlx::query_scalar(sql), |query, &parameter| query.bind(parameter));
        query.fetch_all(&mut *self.connection.lock().await).await.map_err(|error| self.failed(error))
    }

    /// Returns whether a row changed.
    async fn change(&self, sql: &str, parameters: &[&str]) -> sqlx::Result<bool> {
        let query = parameters.iter().fold(sqlx::query(sql), |query, &parameter| query.bind(parameter));
        Ok(query.execute(&mut *self.connection.lock().await).await?.rows_affected() > 0)
    }

    async fn send_swap(&self, sql: &str, parameters: &[&str]) -> Result<Swap> {
        match self.change(sql, parameters).await {
            Ok(true) => Ok(Swap::Done),
            Ok(false) => Ok(Swap::Refused),
            Err(error) => match primary_code(&error) {
                Some(SQLITE_BUSY) => Ok(Swap::Refused),
                Some(SQLITE_IOERR) | None => Ok(Swap::Unanswered(self.failed(error))),
                Some(_) => Err(self.failed(error)),
            },
        }
    }

    fn failed(&self, error: sqlx::Error) -> Error {
        Error::storage(&self.path, error)
    }
}

#[async_trait]
impl Catalog for SqliteCatalog {
    async fn namespaces(&self) -> Result<Vec<String>> {
        self.select(&format!("{NAMESPACES} ORDER BY 1"), &[]).await
    }

    async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        let sql = format!(
            "INSERT INTO iceberg_namespace_properties SELECT 'lake', ?1, 'exists', 'true' WHERE ?1 NOT IN ({NAMESPACES})"
        );
        self.change(&sql, &[namespace]).await.map_err(|error| self.failed(error))
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<bool> {
        let sql = format!(
            "DELETE FROM iceberg_namespace_properties WHERE catalog_name = 'lake' AND namespace = ?1
             AND NOT EXISTS (SELECT 1 FROM iceberg_tables WHERE {IN_NAMESPACE})"
        );
        self.change(&sql, &[namespace]).await.map_err(|error| self.failed(error))
    }

    async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        let sql =
            format!("SELECT table_name FROM iceberg_tables WHERE {IN_NAMESPACE} AND {IS_TABLE} ORDER BY 1");
        self.select(&sql, &[namespace]).await
    }

    async fn locate(&self, table: &TableName) -> Result<Option<String>> {
        let sql = format!(
            "SELECT metadata_location FROM iceberg_tables WHERE {IN_NAMESPACE} AND table_name = ?2 AND {IS_TABLE}"
        );
        Ok(self.select(&sql, &[&table.namespace, &table.name]).await?.pop())
    }

    async fn swap(&self, table: &TableName, from: Option<&str>, to: Option<&str>) -> Result<Swap> {
        let unchanged = format!("{IN_NAMESPACE} AND table_name = ?2 AND metadata_location = ?3");
        let sql = match (from, to) {
            (None, None) => return Ok(Swap::Done),
            (None, Some(_)) => format!(
                "INSERT OR IGNORE INTO iceberg_tables SELECT 'lake', ?1, ?2, ?3, NULL, 'TABLE' WHERE ?1 IN ({NAMESPACES})"
            ),
            (Some(_), Some(_)) => format!(
                "UPDATE iceberg_tables SET metadata_location = ?4, previous_metadata_location = ?3 WHERE {unchanged}"
            ),
            (Some(_), None) => format!("DELETE FROM iceberg_tables WHERE {unchanged}"),
        };
        let parameters: Vec<&str> =
            [&*table.namespace, &*table.name].into_iter().chain(from).chain(to).collect();
        self.send_swap(&sql, &parameters).await
    }

    async fn rename(&self, entry: &TableName, name: &str, from: Option<&str>, to: &str) -> Result<Swap> {
        let sql = format!(
            "UPDATE OR REPLACE iceberg_tables SET table_name = ?3, metadata_location = ?5
             WHERE {IN_NAMESPACE} AND table_name = ?2 AND ?4 = coalesce(
                 (SELECT metadata_location FROM iceberg_tables WHERE {IN_NAMESPACE} AND table_name = ?3), '')"
        );
        self.send_swap(&sql, &[&entry.namespace, &entry.name, name, from.unwrap_or_default(), to]).await
    }
}

fn primary_code(error: &sqlx::Error) -> Option<u32> {
    let extended: u32 = error.as_database_error()?.code()?.parse().ok()?;
    Some(extended & 0xff)
}
