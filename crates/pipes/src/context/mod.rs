//! The warehouse, the host's session, the settings and the definitions, which every other layer works with.
//!
//! A [`Context`] holds the host's session. That session holds only our catalog and never the context, so dropping
//! both frees both. Our statements are planned on a private copy of the session's state, taken anew each time:
//! they see whatever the host has registered since, and change nothing in it.

mod catalogs;
mod default_pipe;
pub(crate) mod definitions;
mod names;
mod options;
pub(crate) mod relations;
mod secret;
mod session;
pub(crate) mod sign_in;
mod stores;
mod tasks;

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::CatalogProvider;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion_pipes_exec::spill::with_spilling;
use datafusion_pipes_exec::table::{HIDDEN_KEYS, Lake, SPELLINGS, SqlTable, namesake};
use datafusion_pipes_exec::view::is_view;
use datafusion_pipes_sql::cancel::{Cancellation, cancellable};
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_sql::types::Settings;
use datafusion_pipes_streaming::pipe::DataSourcePlanner;
pub(crate) use datafusion_pipes_streaming::pipe::Limits;
use datafusion_pipes_table::{Database, Stores, Warehouse};
use parking_lot::RwLock;

use self::catalogs::Catalogs;
use self::definitions::{DefinitionStore, Definitions, Functions, PipeDefinition};
pub(crate) use self::names::{ObjectName, Schema};
pub use self::options::Options;
pub(crate) use self::options::{BadData, Tuning};
pub(crate) use self::session::{PARAMETERS, Session};
pub(crate) use self::stores::{HostStores, IN_MEMORY};
pub(crate) use self::tasks::{Backoff, blocking, now_micros};
use crate::{Error, Result};

pub(crate) struct Context {
    pub(crate) warehouse: Warehouse,
    /// The names of the catalogs that the application gave.
    pub(crate) given_databases: BTreeSet<String>,
    /// The application's connectors, whose type only the layer of sources knows.
    pub(crate) connectors: Arc<dyn Any + Send + Sync>,
    pub(crate) commit_interval: Duration,
    /// The host's object stores.
    pub(crate) stores: Arc<dyn Stores>,
    pub(crate) host: SessionContext,
    pub(crate) lake: Lake,
    pub(crate) session: RwLock<Session>,
    pub(crate) definition_store: Arc<DefinitionStore>,
}

impl Context {
    /// The same warehouse, with a session of its own that starts as a copy of this one.
    pub(crate) fn new_session(&self, cancellation: Cancellation) -> Self {
        let mut state = self.host.state();
        state.config_mut().options_mut().extensions.insert(cancellation);
        Self {
            warehouse: self.warehouse.clone(),
            given_databases: self.given_databases.clone(),
            connectors: Arc::clone(&self.connectors),
            commit_interval: self.commit_interval,
            stores: Arc::clone(&self.stores),
            host: SessionContext::new_with_state(state),
            lake: self.lake.clone(),
            session: RwLock::new(Session { is_main: false, ..self.session.read().clone() }),
            definition_store: Arc::clone(&self.definition_store),
        }
    }

    /// Lists the tables anew after a statement that has taken effect, and which a failure must therefore not fail.
    pub(crate) async fn refresh_names(&self) {
        if let Err(error) = self.lake.refresh().await {
            tracing::warn!(%error, "the statement took effect, but the list of tables could not be read again");
        }
    }

    pub(crate) fn settings(&self) -> Settings {
        self.session.read().settings.clone()
    }

    pub(crate) fn limits(&self) -> Limits {
        self.session.read().limits
    }

    pub(crate) fn temporary_functions(&self) -> Functions {
        self.session.read().temporary_functions.clone()
    }

    /// The schema in which unqualified names are looked up.
    pub(crate) fn current_schema(&self) -> String {
        self.session.read().schema.clone()
    }

    /// A number that grows with every DDL statement, `SET` and commit made through this context.
    pub(crate) fn changes(&self) -> u64 {
        self.lake.changes()
    }

    pub(crate) fn note_change(&self) {
        self.lake.note_change();
    }

    /// The definitions as they are now, whichever process wrote them.
    pub(crate) async fn definitions(&self) -> Result<Arc<Definitions>> {
        self.definition_store.read().await
    }

    /// Changes the definitions atomically. `change` runs again if another writer got in first.
    pub(crate) async fn update_definitions<T>(
        &self,
        change: impl FnMut(&mut Definitions) -> Result<T>,
    ) -> Result<T> {
        let outcome = self.definition_store.update(change).await;
        self.note_change();
        outcome
    }

    /// Learns of the databases that any process has created, and shows them to the host's own SQL.
    pub(crate) async fn find_databases(&self) {
        // A statement that needs the definitions will report this itself.
        if let Err(error) = self.definitions().await {
            tracing::warn!(%error, "the list of databases could not be read");
        }
        for name in self.warehouse.databases() {
            if self
                .host
                .catalog(&name)
                .is_none_or(|catalog| is_left_over(catalog.as_ref()) && !self.lake.is_shut_down())
            {
                self.host.register_catalog(&name, Arc::new(self.lake.in_database(Some(&name))));
            }
        }
    }

    pub(crate) fn has_database(&self, name: &str) -> bool {
        name == self.lake.name() || self.warehouse.databases().iter().any(|database| database == name)
    }

    pub(crate) fn is_hosts_catalog(&self, name: &str) -> bool {
        self.host
            .catalog(name)
            .is_some_and(|catalog| !self.lake.owns(catalog.as_ref()) && !is_left_over(catalog.as_ref()))
    }

    pub(crate) fn database_of(&self, schema: &Schema) -> Result<Database<'_>> {
        Ok(self.warehouse.database(schema.database.as_deref())?)
    }

    pub(crate) async fn has_schema(&self, schema: &Schema) -> Result<bool> {
        Ok(self.database_of(schema)?.has_namespace(&schema.name).await?)
    }

    pub(crate) async fn require_schema(&self, schema: &Schema) -> Result<()> {
        if self.has_schema(schema).await? { Ok(()) } else { Err(Error::not_found("schema", schema)) }
    }

    /// Fails unless something other than a table can be defined under `name`.
    pub(crate) async fn require_definable(&self, name: &ObjectName) -> Result<()> {
        self.require_schema(&name.parent()).await?;
        match &name.database {
            None => Ok(()),
            Some(database) => Err(Error::invalid_input(format!(
                "database {database} holds only tables; create {} in {}, from where it can use them",
                name.name,
                self.lake.name()
            ))),
        }
    }

    /// The newest version of a stored table. A materialized view is refused.
    pub(crate) async fn table(&self, name: &ObjectName) -> Result<Option<SqlTable>> {
        let table = self.table_or_view(name).await?;
        match table.as_ref().map(SqlTable::table).filter(|table| is_view(table)) {
            Some(view) => Err(Error::invalid_input(format!(
                "{} is a materialized view, not a table; only ALTER and DROP MATERIALIZED VIEW change it",
                ObjectName::from(view.name())
            ))),
            None => Ok(table),
        }
    }

    /// As [`Self::table`], for a table that must exist.
    pub(crate) async fn require_table(&self, name: &ObjectName) -> Result<SqlTable> {
        self.table(name).await?.ok_or_else(|| Error::not_found("table", name))
    }

    /// The stored tables of a schema, without the materialized views.
    pub(crate) async fn tables_in(&self, schema: &Schema) -> Result<Vec<SqlTable>> {
        let mut tables = Vec::new();
        for name in self.database_of(schema)?.tables(&schema.name).await? {
            let table = self.table_or_view(&schema.object(name)).await?;
            tables.extend(table.filter(|table| !is_view(table.table())));
        }
        Ok(tables)
    }

    /// A stored table, or the one that holds the published results of a view.
    pub(crate) async fn table_or_view(&self, name: &ObjectName) -> Result<Option<SqlTable>> {
        let table = match self.warehouse.load_table(&name.table_name()).await? {
            None => namesake(&self.warehouse, &name.table_name()).await?,
            exact => exact,
        };
        Ok(table.map(SqlTable::new).transpose()?)
    }

    /// A planner for one statement, under the session's schema and settings.
    pub(crate) async fn planner(&self) -> Result<Planner> {
        let settings = self.settings();
        self.planner_on(cancellable(self.state_in(&self.current_schema(), &settings)), settings).await
    }

    /// A planner under the schema and settings with which `pipe` was created.
    pub(crate) async fn planner_for(&self, pipe: &PipeDefinition) -> Result<Planner> {
        self.planner_in(&pipe.default_schema, pipe.settings.clone()).await
    }

    pub(crate) async fn planner_in(&self, schema: &str, settings: Settings) -> Result<Planner> {
        self.planner_on(self.state_in(schema, &settings), settings).await
    }

    async fn planner_on(&self, mut state: SessionState, settings: Settings) -> Result<Planner> {
        let functions = Arc::new(self.functions().await?.for_planner());
        state.register_relation_planner(Arc::new(DataSourcePlanner))?;
        Ok(Planner::new(with_spilling(state), settings, functions))
    }

    /// The stored functions and the temporary ones.
    pub(crate) async fn functions(&self) -> Result<Functions> {
        let stored = self.definitions().await?;
        Ok(self.session.read().temporary_functions.over(&stored.functions))
    }

    /// A copy of the host's state in which names resolve as they do in our statements.
    pub(crate) fn state_in(&self, schema: &str, settings: &Settings) -> SessionState {
        let mut state = private_state(self.host.state(), self.lake.for_statement(settings), schema);
        state.config_mut().options_mut().extensions.insert(self.limits());
        state
    }
}

/// Turns a copy of the host's state into one that finds tables in `lake`, with `schema` current.
pub(crate) fn private_state(mut state: SessionState, lake: Lake, schema: &str) -> SessionState {
    lake.mark(&mut state);
    state.config_mut().set_extension(Arc::new(SPELLINGS));
    state.config_mut().set_extension(Arc::new(HIDDEN_KEYS));
    let catalog = lake.name().to_owned();
    state.register_catalog_list(Arc::new(Catalogs::new(&state, lake, schema)));
    resolve_names_in(&mut state, &catalog, schema);
    state
}

/// Makes unqualified names mean what they do in our statements while `schema` is current.
pub(crate) fn resolve_names_in(state: &mut SessionState, catalog: &str, schema: &str) {
    let options = state.config_mut().options_mut();
    catalog.clone_into(&mut options.catalog.default_catalog);
    schema.clone_into(&mut options.catalog.default_schema);
    options.catalog.create_default_catalog_and_schema = false;
    options.catalog.information_schema = true;
    options.sql_parser.enable_ident_normalization = true;
}

/// Whether `catalog` is a database of pipes that have been shut down, so that its name is free.
pub(crate) fn is_left_over(catalog: &dyn CatalogProvider) -> bool {
    catalog.downcast_ref().is_some_and(Lake::is_shut_down)
}
