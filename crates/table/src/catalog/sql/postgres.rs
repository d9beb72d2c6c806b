//! The database of a catalog that several machines share: PostgreSQL. No message holds the URL's password.
//!
//! A connection is used again only after it has answered, so one that broke or fell silent is never waited on twice.

use async_trait::async_trait;
use parking_lot::Mutex;
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::{ConnectOptions, Executor, PgConnection, Row};
use tokio::sync::Semaphore;
use url::Url;

use super::{Driver, IN_NAMESPACE, setup};
use crate::catalog::{DEFAULT_NAMESPACE, Swap};
use crate::storage::timeout::Timeout;
use crate::{Error, Result};

const CONNECTIONS: usize = 4;
/// The classes of SQLSTATE for a lost connection, a rolled-back transaction, a lack of resources and a shutdown.
const RETRYABLE_CLASSES: [&str; 4] = ["08", "40", "53", "57"];

pub(crate) struct Postgres {
    /// The server and the database, for messages.
    address: String,
    options: PgConnectOptions,
    timeout: Timeout,
    idle: Mutex<Vec<PgConnection>>,
    turns: Semaphore,
}

impl Postgres {
    /// Connects, and creates the catalog's tables if need be.
    pub(crate) async fn open(url: &str, timeout: Timeout) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "postgres" | "postgresql"));
        // An `@` further on means that a password held a delimiter, and that part of it would pass for the address.
        let url = url.filter(|url| !url.path().contains('@') && url.fragment().is_none());
        let options = url.and_then(|url| PgConnectOptions::from_url(&url).ok()).ok_or_else(|| {
            Error::Invalid(
                "the catalog's URL must have the form postgresql://user:password@host:port/database, with any \
                 punctuation in the password percent-encoded"
                    .to_owned(),
            )
        })?;
        let (host, port) = (options.get_host(), options.get_port());
        let database = Self {
            address: format!("postgresql://{host}:{port}/{}", options.get_database().unwrap_or_default()),
            // A pooler refuses settings that it does not know.
            options: options.extra_float_digits(None).disable_statement_logging(),
            timeout,
            idle: Mutex::default(),
            turns: Semaphore::new(CONNECTIONS),
        };
        if !database.is_set_up().await? {
            // Several statements in one message are one transaction. Two that create a table at once would collide.
            let setup = format!("SELECT pg_advisory_xact_lock(hashtext('iceberg_tables')); {}", setup());
            let setting_up = async {
                let done = database.connection().await?.execute(setup.as_str()).await;
                done.map_err(|error| database.failure(error))
            };
            timeout.once(&database.address, setting_up).await?;
        }
        Ok(database)
    }

    /// Asked first, so that a user who may not create tables can open a catalog that has them.
    async fn is_set_up(&self) -> Result<bool> {
        let table = "SELECT '' WHERE to_regclass('iceberg_namespace_properties') IS NOT NULL";
        let namespace = "SELECT namespace FROM iceberg_namespace_properties WHERE catalog_name = 'lake' AND namespace = $1";
        Ok(!self.select(table, &[]).await?.is_empty()
            && !self.select(namespace, &[DEFAULT_NAMESPACE]).await?.is_empty())
    }

    async fn connection(&self) -> Result<PgConnection> {
        let idle = self.idle.lock().pop();
        match idle {
            Some(connection) => Ok(connection),
            None => self.options.connect().await.map_err(|error| self.failure(error)),
        }
    }

    async fn run(&self, sql: &str, parameters: &[&str]) -> Result<Vec<PgRow>> {
        let _turn = self.turns.acquire().await;
        let mut connection = self.connection().await?;
        let rows =
            connection.fetch_all(with_parameters(sql, parameters).as_str()).await.map_err(|error| {
                // After a restart of the server the others are broken too.
                self.idle.lock().clear();
                self.failure(error)
            })?;
        self.idle.lock().push(connection);
        Ok(rows)
    }

    fn failure(&self, error: sqlx::Error) -> Error {
        let state = error.as_database_error().and_then(sqlx::error::DatabaseError::code);
        if state.is_none_or(|state| RETRYABLE_CLASSES.iter().any(|class| state.starts_with(class))) {
            Error::retryable(&self.address, error)
        } else {
            Error::storage(&self.address, error)
        }
    }
}

/// The statement as one message. Behind a pooler, preparing it and running it could reach different connections.
///
/// The parameters are in hexadecimal, which no setting of the server can make anything but text.
fn with_parameters(sql: &str, parameters: &[&str]) -> String {
    (1..).zip(parameters).fold(sql.to_owned(), |sql, (number, text): (u8, _)| {
        let literal = format!("convert_from(decode('{}', 'hex'), 'UTF8')", hex::encode(text));
        sql.replace(&format!("${number}"), &literal)
    })
}

#[async_trait]
impl Driver for Postgres {
    async fn select(&self, sql: &str, parameters: &[&str]) -> Result<Vec<String>> {
        let rows = self.timeout.repeated(&self.address, || self.run(sql, parameters)).await?;
        rows.iter().map(|row| row.try_get(0).map_err(|error| Error::damaged(&self.address, error))).collect()
    }

    async fn change(&self, sql: &str, parameters: &[&str]) -> Result<Swap> {
        match self.timeout.once(&self.address, self.run(&format!("{sql} RETURNING 1"), parameters)).await {
            Ok(changed) => Ok(if changed.is_empty() { Swap::Refused } else { Swap::Done }),
            Err(error) if error.is_retryable() => Ok(Swap::Unanswered(error)),
            Err(error) => Err(error),
        }
    }

    /// Both rows are locked before either changes, and a row that changed meanwhile is then checked again.
    fn renaming(&self) -> String {
        format!(
            "WITH entry AS (SELECT 1 FROM iceberg_tables WHERE {IN_NAMESPACE} AND table_name = $2 FOR UPDATE),
             replaced AS (
                 UPDATE iceberg_tables SET metadata_location = $5, previous_metadata_location = NULL
                 WHERE {IN_NAMESPACE} AND table_name = $3 AND metadata_location = $4 AND EXISTS (SELECT 1 FROM entry)
                 RETURNING 1),
             created AS (
                 INSERT INTO iceberg_tables SELECT 'lake', $1, $3, $5, NULL, 'TABLE' FROM entry WHERE $4 = ''
                 ON CONFLICT DO NOTHING RETURNING 1)
             DELETE FROM iceberg_tables WHERE {IN_NAMESPACE} AND table_name = $2
             AND EXISTS (SELECT 1 FROM replaced UNION ALL SELECT 1 FROM created)"
        )
    }
}
