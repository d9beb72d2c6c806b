//! The options of [`Pipes`], and how its services are put together.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::prelude::SessionContext;
use datafusion_pipes_exec::table::DEFAULT_CATALOG;
use datafusion_pipes_table::WarehouseOptions;
use object_store::ObjectStore;
use object_store::memory::InMemory;

use super::{Pipes, install};
use crate::commit::{CommitListener, Listeners};
use crate::context::{IN_MEMORY, Options};
use crate::followers::commits::Subscriptions;
use crate::followers::upkeep::Upkeep;
use crate::pipeline::Runners;
use crate::runtime::Runtime;
use crate::sources::{self, HostConnectors, Source};
use crate::{Error, Result};

const DEFAULT_COMMIT_INTERVAL: Duration = Duration::from_secs(1);

/// The options of [`Pipes`], before it is installed.
#[derive(Clone)]
#[must_use]
pub struct PipesBuilder {
    pub(super) warehouse: String,
    /// Its store, if it is in memory.
    pub(super) memory: Option<Arc<dyn ObjectStore>>,
    pub(super) catalog_name: String,
    pub(super) commit_interval: Duration,
    pub(super) opening: WarehouseOptions,
    pub(super) databases: BTreeMap<String, Arc<dyn iceberg::Catalog>>,
    pub(super) connectors: HostConnectors,
}

impl Pipes {
    /// Starts on the warehouse at a folder or an object-store URL. It is created if need be.
    pub fn builder(warehouse: impl Into<String>) -> PipesBuilder {
        PipesBuilder {
            warehouse: warehouse.into(),
            commit_interval: DEFAULT_COMMIT_INTERVAL,
            opening: WarehouseOptions::default(),
            databases: BTreeMap::new(),
            memory: None,
            catalog_name: DEFAULT_CATALOG.to_owned(),
            connectors: HostConnectors::default(),
        }
    }

    /// Starts on a new warehouse in memory, as for a unit test. Clones of the builder open the same one.
    pub fn in_memory() -> PipesBuilder {
        PipesBuilder { memory: Some(Arc::new(InMemory::new())), ..Self::builder(IN_MEMORY) }
    }
}

impl PipesBuilder {
    /// Sets how long appended rows wait for their commit when nobody flushes. The default is one second.
    pub fn commit_interval(self, commit_interval: Duration) -> Self {
        Self { commit_interval, ..self }
    }

    /// Keeps the warehouse's catalog in PostgreSQL, at a URL like `postgresql://user:password@host/database`, so that
    /// several machines can share it. This needs the `postgres` feature. The URL is neither stored nor printed.
    pub fn catalog(mut self, url: impl Into<String>) -> Self {
        self.opening.catalog = Some(url.into());
        self
    }

    /// Sets what SQL calls the warehouse, in place of `lake`. Two with different names can share a session.
    ///
    /// The name is not stored, so a definition that spells it out works only under the same one.
    pub fn catalog_name(self, name: impl Into<String>) -> Self {
        Self { catalog_name: name.into(), ..self }
    }

    /// Lets `CREATE SOURCE ... WITH (connector = 'name')` define a [`Source`] of the application's own.
    ///
    /// `factory` makes one from the statement's options, and should not connect to anything yet. An option that it
    /// does not ask for is refused.
    pub fn connector<S: Source + 'static>(
        mut self,
        name: impl Into<String>,
        factory: impl Fn(&mut Options) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        let factory = move |options: &mut Options| Ok(Box::new(factory(options)?) as _);
        self.connectors.0.insert(name.into().to_ascii_lowercase(), Arc::new(factory));
        self
    }

    /// Makes the tables of `catalog` those of the database `name`, as in `name.schema.table`.
    ///
    /// They can be created, dropped, read and appended to, exactly once. Their rows and columns cannot be changed.
    pub fn database(mut self, name: impl Into<String>, catalog: Arc<dyn iceberg::Catalog>) -> Self {
        self.databases.insert(name.into(), catalog);
        self
    }

    /// Sets how long a catalog or an object store may take over one request. The default is 30 seconds.
    ///
    /// A commit that has been sent is retried for four times as long before its failure is reported.
    pub fn request_timeout(mut self, request_timeout: Duration) -> Self {
        self.opening.request_timeout = request_timeout;
        self
    }

    /// Opens the warehouse and installs it on `ctx`, whose object stores, functions and memory pool it uses.
    ///
    /// `ctx` gains its catalog, any other databases, and all that [`register_all`](crate::register_all) adds.
    /// Its existing SQL means what it did before. A session that already has a catalog of that name is refused.
    pub async fn install(self, ctx: &SessionContext) -> Result<Pipes> {
        if self.commit_interval.is_zero() {
            return Err(Error::invalid_input("the commit interval must be longer than zero"));
        }
        if self.opening.request_timeout.is_zero() {
            return Err(Error::invalid_input("the request timeout must be longer than zero"));
        }
        if self.catalog_name.is_empty() {
            return Err(Error::invalid_input("the catalog's name must not be empty"));
        }
        if let Some(name) = self.connectors.0.keys().find(|name| sources::is_built_in(name)) {
            return Err(Error::invalid_input(format!(
                "there is already a connector called {name}; choose another name"
            )));
        }
        let (context, views) = install::install(ctx, &self).await?;
        let context = Arc::new(context);
        let upkeep = Arc::new(Upkeep::new(Arc::clone(&context)));
        let subscriptions = Arc::new(Subscriptions::new());
        let listeners: [Arc<dyn CommitListener>; _] =
            [context.clone(), views.clone(), upkeep.clone(), subscriptions.clone()];
        let listeners = Listeners::attach(&context.warehouse, listeners.into());
        let runtime = Arc::new(Runtime::new(Arc::clone(&context), listeners));
        let runners = Arc::new(Runners::new(Arc::clone(&runtime)));
        let pipes = Pipes { context, runtime, views, upkeep, runners, subscriptions };
        pipes.context.lake.drop_with(pipes.statement_runner());
        Ok(pipes)
    }
}

// It does not print the warehouse's location, as a URL may hold credentials.
impl fmt::Debug for PipesBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PipesBuilder").field("commit_interval", &self.commit_interval).finish_non_exhaustive()
    }
}
