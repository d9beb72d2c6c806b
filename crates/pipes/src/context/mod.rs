//! What every statement, channel and load of one [`Pipes`](crate::Pipes) shares.
//!
//! The engine holds the host's session, and that session holds only our catalog, never the engine, so dropping
//! both frees both. Our statements are planned on a private copy of the session's state, taken anew each time:
//! they see whatever the host has registered since, and change nothing in it.

mod catalogs;
mod names;
mod session;
mod stores;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion_pipes_exec::pipe::StreamingSourcePlanner;
use datafusion_pipes_exec::table::{CATALOG, ErrorTablePlanner, Lake, SPELLINGS, SqlTable, namesake};
use datafusion_pipes_exec::view::is_view;
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_sql::types::Settings;
use datafusion_pipes_table::{Database, Stores, Warehouse};
use futures::future::BoxFuture;
use parking_lot::RwLock;

use self::catalogs::Catalogs;
pub(crate) use self::names::{ObjectName, Schema, unless_lake};
pub(crate) use self::session::{Limits, PARAMETERS, Session};
use self::stores::HostStores;
use crate::definitions::{DefinitionStore, Definitions, Functions, PipeDefinition};
use crate::ingest::{Ingest, Workers};
use crate::pipeline::Runners;
use crate::relations::DefinedRelations;
use crate::upkeep::Upkeep;
use crate::views::{Views, check_not_view};
use crate::{Error, PipesBuilder, Result};

pub(crate) struct Engine {
    pub(crate) warehouse: Warehouse,
    /// The names of the catalogs that the application gave.
    pub(crate) given_databases: BTreeSet<String>,
    pub(crate) commit_interval: Duration,
    pub(crate) ingest: Ingest,
    pub(crate) runners: Runners,
    pub(crate) views: Arc<Views>,
    pub(crate) upkeep: Upkeep,
    /// The host's object stores.
    pub(crate) stores: Arc<dyn Stores>,
    pub(crate) host: SessionContext,
    pub(crate) lake: Lake,
    pub(crate) session: RwLock<Session>,
    definitions: DefinitionStore,
}

impl Engine {
    pub(crate) async fn install(host: &SessionContext, options: &PipesBuilder) -> Result<Self> {
        let PipesBuilder { warehouse: location, commit_interval, opening, databases, .. } = options;
        let commit_interval = *commit_interval;
        check_names_are_free(host, databases.keys())?;
        let stores: Arc<dyn Stores> = Arc::new(HostStores::new(host.runtime_env()));
        let warehouse = Warehouse::open_with(location, Arc::clone(&stores), opening).await?;
        for (name, catalog) in databases {
            warehouse.attach(name, Arc::clone(catalog));
        }
        let views = Arc::new(Views::new(&warehouse, host, commit_interval));
        let relations = Arc::new(DefinedRelations::new(&warehouse, host));
        let engine = Self {
            lake: Lake::new(warehouse.clone(), Arc::clone(&views) as _, relations),
            views,
            definitions: DefinitionStore::new(&warehouse),
            warehouse,
            given_databases: databases.keys().cloned().collect(),
            commit_interval,
            ingest: Ingest::new(Workers::new(
                host.copied_config().target_partitions(),
                Arc::clone(&host.runtime_env().memory_pool),
            )),
            runners: Runners::default(),
            upkeep: Upkeep::default(),
            stores,
            host: host.clone(),
            session: RwLock::default(),
        };
        engine.lake.refresh().await?;

        // The host is touched last, so that a failure leaves it as it was. Another install may have won meanwhile.
        check_names_are_free(host, databases.keys())?;
        datafusion_pipes_sql::install(host)?;
        host.register_catalog(CATALOG, Arc::new(engine.lake.clone()));
        if host.table_function(ErrorTablePlanner::NAME).is_err() {
            host.register_relation_planner(Arc::new(ErrorTablePlanner::new(engine.warehouse.clone())))?;
        }
        engine.find_databases().await;
        Ok(engine)
    }

    /// Views come after the writers, so that they absorb the last commits, and upkeep after all of them.
    pub(crate) fn shutdown(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            self.runners.shutdown().await;
            let committed = self.ingest.shutdown().await;
            self.views.shutdown().await;
            self.upkeep.shutdown().await;
            committed
        })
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

    /// A number that grows with every DDL statement, `SET` and commit made through this engine.
    pub(crate) fn changes(&self) -> u64 {
        self.lake.changes()
    }

    pub(crate) fn note_change(&self) {
        self.lake.note_change();
    }

    /// The definitions as they are now, whichever process wrote them.
    pub(crate) async fn definitions(&self) -> Result<Arc<Definitions>> {
        self.definitions.read().await
    }

    /// Changes the definitions atomically. `change` runs again if another writer got in first.
    pub(crate) async fn update_definitions<T>(
        &self,
        change: impl FnMut(&mut Definitions) -> Result<T>,
    ) -> Result<T> {
        let outcome = self.definitions.update(change).await;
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
            if self.host.catalog(&name).is_none() {
                self.host.register_catalog(&name, Arc::new(self.lake.in_database(Some(&name))));
            }
        }
    }

    pub(crate) fn has_database(&self, name: &str) -> bool {
        name == CATALOG || self.warehouse.databases().iter().any(|database| database == name)
    }

    pub(crate) fn is_hosts_catalog(&self, name: &str) -> bool {
        self.host.catalog(name).is_some_and(|catalog| !catalog.is::<Lake>())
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
                "database {database} holds only tables; create {} in {CATALOG}, from where it can use them",
                name.name
            ))),
        }
    }

    /// The newest version of a stored table. A materialized view is refused.
    pub(crate) async fn table(&self, name: &ObjectName) -> Result<Option<SqlTable>> {
        let table = self.table_or_view(name).await?;
        table.iter().try_for_each(|table| check_not_view(table.table()))?;
        Ok(table)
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
        self.planner_in(&self.current_schema(), self.settings()).await
    }

    /// A planner under the schema and settings with which `pipe` was created.
    pub(crate) async fn planner_for(&self, pipe: &PipeDefinition) -> Result<Planner> {
        self.planner_in(&pipe.default_schema, pipe.settings.clone()).await
    }

    pub(crate) async fn planner_in(&self, schema: &str, settings: Settings) -> Result<Planner> {
        let functions = Arc::new(self.functions().await?.for_planner());
        let mut state = self.state_in(schema, &settings);
        state.register_relation_planner(Arc::new(StreamingSourcePlanner))?;
        Ok(Planner::new(state, settings, functions))
    }

    /// The stored functions and the temporary ones.
    pub(crate) async fn functions(&self) -> Result<Functions> {
        let stored = self.definitions().await?;
        Ok(self.session.read().temporary_functions.over(stored.functions()))
    }

    /// A copy of the host's state in which names resolve as they do in our statements.
    pub(crate) fn state_in(&self, schema: &str, settings: &Settings) -> SessionState {
        private_state(self.host.state(), self.lake.for_statement(settings), schema)
    }
}

/// Turns a copy of the host's state into one that finds tables in `lake`, with `schema` current.
pub(crate) fn private_state(mut state: SessionState, lake: Lake, schema: &str) -> SessionState {
    state.register_catalog_list(Arc::new(Catalogs::new(&state, lake, schema)));
    state.config_mut().set_extension(Arc::new(SPELLINGS));
    resolve_names_in(&mut state, schema);
    state
}

/// Makes unqualified names mean what they do in our statements while `schema` is current.
pub(crate) fn resolve_names_in(state: &mut SessionState, schema: &str) {
    let options = state.config_mut().options_mut();
    CATALOG.clone_into(&mut options.catalog.default_catalog);
    schema.clone_into(&mut options.catalog.default_schema);
    options.catalog.create_default_catalog_and_schema = false;
    options.catalog.information_schema = true;
    options.sql_parser.enable_ident_normalization = true;
}

fn check_names_are_free<'a>(
    host: &SessionContext,
    mut databases: impl Iterator<Item = &'a String>,
) -> Result<()> {
    match host.catalog(CATALOG) {
        None => match databases.find(|name| *name == CATALOG || host.catalog(name).is_some()) {
            None => Ok(()),
            Some(name) => Err(Error::invalid_input(format!(
                "the name {name} is taken by a catalog of this session; give the database another"
            ))),
        },
        Some(catalog) if catalog.is::<Lake>() => Err(Error::invalid_input(
            "pipes are already installed on this session; clone that Pipes, or install on another SessionContext",
        )),
        Some(_) => Err(Error::invalid_input(format!(
            "this session already has a catalog called {CATALOG}, the name that the warehouse takes; rename that catalog"
        ))),
    }
}
