//! A [`Lake`] behind DataFusion's catalog traits, which do not wait and do not say what a call is for.
//!
//! DataFusion asks the catalog anew for a schema at each step of a statement. So what was last asked of one
//! [`LakeSchema`] tells a listing from a query, and `DROP TABLE` from `CREATE OR REPLACE TABLE`.

use std::fmt::{self, Debug, Formatter};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::common::{Result, TableReference, exec_datafusion_err, plan_err};
use datafusion::logical_expr::TableType;
use datafusion_pipes_table::TableName;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, RuntimeFlavor};

use super::{Lake, RESERVED_PREFIX};

/// How long the host's SQL waits to learn whether another process has created a schema.
const LISTING_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs one statement in our dialect.
pub struct RunStatement(pub Box<dyn Fn(String) -> BoxFuture<'static, Result<()>> + Send + Sync>);

impl Debug for RunStatement {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str("RunStatement")
    }
}

impl Lake {
    /// Gives it the means to carry out the host's `DROP TABLE` and `DROP VIEW`.
    pub fn drop_with(&self, run: RunStatement) {
        _ = self.shared.run_statement.set(run);
    }

    /// Whether the host's SQL may take `schema` to exist. Only `lake` knows its schemas without asking.
    fn may_have(&self, schema: &str) -> bool {
        let is_listed =
            || self.names().is_none_or(|names| names.keys().any(|it| it.eq_ignore_ascii_case(schema)));
        let refresh = |lake: Self| wait_for(async move { lake.refresh().await }, LISTING_TIMEOUT);
        is_listed() || refresh(self.clone()).is_err() || is_listed()
    }
}

impl CatalogProvider for Lake {
    fn schema_names(&self) -> Vec<String> {
        self.names().map(|names| names.keys().cloned().collect()).unwrap_or_default()
    }

    /// To our statements any name is a schema, since they look for themselves.
    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        let schema = LakeSchema { lake: self.clone(), name: name.to_owned(), last: Mutex::default() };
        (self.found.is_some() || self.may_have(name)).then(|| Arc::new(schema) as _)
    }

    fn register_schema(
        &self,
        name: &str,
        _: Arc<dyn SchemaProvider>,
    ) -> Result<Option<Arc<dyn SchemaProvider>>> {
        plan_err!(
            "{} holds only stored schemas; create {name} with CREATE SCHEMA through Pipes::sql",
            self.name()
        )
    }

    fn deregister_schema(&self, name: &str, _cascade: bool) -> Result<Option<Arc<dyn SchemaProvider>>> {
        plan_err!(
            "{} holds only stored schemas; drop {name} with DROP SCHEMA through Pipes::sql",
            self.name()
        )
    }
}

#[derive(Debug)]
struct LakeSchema {
    lake: Lake,
    name: String,
    last: Mutex<Asked>,
}

/// What the host last asked of a schema.
#[derive(Debug, Default, Clone)]
enum Asked {
    #[default]
    Nothing,
    /// Its names, to describe each table in `information_schema`.
    Listing,
    /// The same, and a table could not be read.
    FailedListing,
    Table(String, Arc<dyn TableProvider>),
}

impl LakeSchema {
    async fn hosts_table(&self, name: TableName) -> Result<Option<Arc<dyn TableProvider>>> {
        let last = self.last.lock().clone();
        let found = match last {
            Asked::FailedListing if self.table_exist(&name.name) => return Ok(None),
            _ => self.lake.look_up(&name).await,
        };
        match (found, last) {
            // A listing covers the host's own tables too, which must not depend on the warehouse.
            (Err(error), Asked::Listing) => {
                tracing::warn!(%error, schema = self.name, "a listing leaves out the tables of a schema");
                *self.last.lock() = Asked::FailedListing;
                Ok(None)
            }
            (Ok(Some(table)), Asked::Nothing | Asked::Table(..)) => {
                *self.last.lock() = Asked::Table(name.name, Arc::clone(&table));
                Ok(Some(table))
            }
            (found, _) => found,
        }
    }
}

#[async_trait]
impl SchemaProvider for LakeSchema {
    fn table_names(&self) -> Vec<String> {
        *self.last.lock() = Asked::Listing;
        self.lake.names().and_then(|names| names.get(&self.name).cloned()).unwrap_or_default()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.lake
            .names()
            .is_some_and(|names| names.get(&self.name).is_some_and(|all| all.iter().any(|it| it == name)))
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if name.starts_with(RESERVED_PREFIX) {
            return Ok(None);
        }
        let name = TableName { database: self.lake.database.clone(), ..TableName::new(&self.name, name) };
        let Some(found) = &self.lake.found else { return self.hosts_table(name).await };
        match found.get(&name) {
            None => Ok(self.lake.look_up(&name).await?.inspect(|provider| found.insert(name, provider))),
            known => Ok(known),
        }
    }

    fn register_table(
        &self,
        name: String,
        _table: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        plan_err!(
            "{} holds only stored tables; create {name} with CREATE TABLE through Pipes::sql",
            self.lake.name()
        )
    }

    /// `DROP TABLE IF EXISTS` reports success whatever this returns, so a refusal would go unseen.
    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let (last, lake) = (std::mem::take(&mut *self.last.lock()), &self.lake);
        let (table, RunStatement(run)) = match (last, lake.shared.run_statement.get()) {
            (Asked::Table(asked, table), Some(run)) if asked == name => (table, run),
            _ => return plan_err!("{} holds only stored tables; drop {name} with DROP TABLE", lake.name()),
        };
        let kind = if table.table_type() == TableType::View { "VIEW" } else { "TABLE" };
        let name =
            TableReference::full(lake.database.as_deref().unwrap_or(lake.name()), self.name.as_str(), name);
        wait_for(run(format!("DROP {kind} {}", name.to_quoted_string())), lake.warehouse().request_timeout())
            .inspect_err(|error| tracing::error!(%error, %name, "the host's DROP failed"))?;
        Ok(Some(table))
    }
}

/// Blocks until `work` is done. A runtime that has only the calling thread could not run it meanwhile.
///
/// The caller keeps its own time, since all the threads that drive the runtime's timers may be waiting here.
fn wait_for(work: impl Future<Output = Result<()>> + Send + 'static, timeout: Duration) -> Result<()> {
    let (done, outcome) = mpsc::channel();
    let work = async move { _ = tokio::time::timeout(timeout, work).await.map(|ended| done.send(ended)) };
    let host = Handle::try_current().ok().filter(|host| {
        host.runtime_flavor() == RuntimeFlavor::MultiThread && host.metrics().num_workers() > 1
    });
    // A task spawned from the calling thread would wait for that thread.
    thread::Builder::new().spawn(move || match host {
        Some(host) => drop(host.spawn(work)),
        None => _ = Builder::new_current_thread().enable_all().build().map(|own| own.block_on(work)),
    })?;
    outcome
        .recv_timeout(timeout)
        .map_err(|_| exec_datafusion_err!("the warehouse did not answer within {timeout:?}"))?
}
