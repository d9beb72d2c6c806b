//! The warehouse as a DataFusion catalog.
//!
//! A table is loaded each time its name is looked up, so a query sees every process's commits and DDL.
//! DataFusion asks for lists of names without waiting, so those come from the last [`Lake::refresh`].
//!
//! The host's session owns a [`Lake`], which therefore never refers to that session.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use datafusion::catalog::{CatalogProvider, SchemaProvider, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion_pipes_sql::types::Settings;
use datafusion_pipes_table::{PinnedSnapshot, Table, TableName, Warehouse};
use parking_lot::{RwLock, RwLockReadGuard};

use super::lookup::{Found, Relations, is_view};
use super::{SqlTable, external, namesake};

/// The name of the warehouse's database.
pub const CATALOG: &str = "lake";
/// The schema that always exists.
pub const DEFAULT_SCHEMA: &str = "public";
/// How the names of the warehouse's internal tables begin. SQL cannot reach them.
pub const RESERVED_PREFIX: char = '$';

/// How many views may lie between a query and a table.
const MAX_VIEW_DEPTH: usize = 20;

/// The `lake` catalog, or another database of the warehouse. Clones share their lists and their count of changes.
#[derive(Debug, Clone)]
pub struct Lake {
    warehouse: Warehouse,
    /// `None` is `lake`.
    database: Option<String>,
    names: Arc<RwLock<BTreeMap<String, Vec<String>>>>,
    changes: Arc<AtomicU64>,
    relations: Arc<dyn Relations>,
    /// The tables that are read as they once were.
    pins: Arc<Vec<PinnedSnapshot>>,
    /// Only a statement has it.
    found: Option<Arc<Found>>,
    /// The views whose queries are being planned, outermost first.
    within: Vec<TableName>,
    pub(super) settings: Settings,
}

impl Lake {
    /// The catalog for the host's own SQL.
    pub fn new(warehouse: Warehouse, relations: Arc<dyn Relations>) -> Self {
        Self {
            warehouse,
            database: None,
            names: Arc::default(),
            changes: Arc::default(),
            relations,
            pins: Arc::default(),
            found: None,
            within: Vec::new(),
            settings: Settings::default(),
        }
    }

    /// The same catalog, in which the tables of `pins` have the rows that they had then.
    pub fn pinned(self, pins: Vec<PinnedSnapshot>) -> Self {
        Self { pins: Arc::new(pins), ..self }
    }

    /// The catalog for one of our statements: defaults follow `settings`, and tables stay as they were looked up.
    pub fn for_statement(&self, settings: &Settings) -> Self {
        // A default that strict mode would refuse must not make its table unreadable.
        Self {
            settings: Settings { strict: false, ..*settings },
            found: Some(Arc::default()),
            ..self.clone()
        }
    }

    /// The same for another database; `None` is `lake`. Only `lake` lists its names, since listing another's would
    /// cost requests before every statement.
    pub fn in_database(&self, database: Option<&str>) -> Self {
        Self { database: database.map(str::to_owned), ..self.clone() }
    }

    fn names(&self) -> Option<RwLockReadGuard<'_, BTreeMap<String, Vec<String>>>> {
        self.database.is_none().then(|| self.names.read())
    }

    /// The catalog for the query of `view`.
    pub fn inside(&self, view: TableName) -> Result<Self> {
        if self.within.len() == MAX_VIEW_DEPTH {
            return plan_err!(
                "views are nested more than {MAX_VIEW_DEPTH} deep; store one of them in a table"
            );
        }
        let mut inner = self.clone();
        inner.within.push(view);
        Ok(inner)
    }

    /// Where its tables are.
    pub fn warehouse(&self) -> &Warehouse {
        &self.warehouse
    }

    /// Whether it serves the host's own SQL, which may keep a provider for good.
    pub fn is_hosts(&self) -> bool {
        self.found.is_none()
    }

    async fn look_up(&self, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.warehouse.load_table(name).await.map_err(external)? {
            Some(table) if is_view(&table) => self.relations.materialized_view(name).await,
            Some(table) => self.provider(table).await.map(Some),
            None if self.within.contains(name) => {
                plan_err!("it would read itself, through view {}", name.name)
            }
            None => match self.relations.provider(self, name).await? {
                None if let Some(table) = namesake(&self.warehouse, name).await? => {
                    self.provider(table).await.map(Some)
                }
                relation => Ok(relation),
            },
        }
    }

    async fn provider(&self, table: Table) -> Result<Arc<dyn TableProvider>> {
        let table = match self.pins.iter().find(|pin| pin.is_of(table.name())) {
            Some(pin) => table.as_of(pin).map_err(external)?,
            None => table,
        };
        Ok(Arc::new(SqlTable::new(table)?.bind(self).await?))
    }

    /// Lists the schemas and their tables anew.
    pub async fn refresh(&self) -> Result<()> {
        let mut names = BTreeMap::new();
        for schema in self.warehouse.namespaces().await.map_err(external)? {
            let tables = self.warehouse.tables(&schema).await.map_err(external)?;
            names.insert(schema, tables);
        }
        *self.names.write() = names;
        Ok(())
    }

    /// A number that grows with each `INSERT` through this catalog, and each [`Lake::note_change`].
    pub fn changes(&self) -> u64 {
        self.changes.load(Ordering::Acquire)
    }

    /// Records that this process changed something in the warehouse.
    pub fn note_change(&self) {
        self.changes.fetch_add(1, Ordering::Release);
    }
}

impl CatalogProvider for Lake {
    fn schema_names(&self) -> Vec<String> {
        self.names().map(|names| names.keys().cloned().collect()).unwrap_or_default()
    }

    /// Any name is a schema, since another process may just have created it.
    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(Arc::new(LakeSchema { lake: self.clone(), name: name.to_owned() }))
    }
}

#[derive(Debug)]
struct LakeSchema {
    lake: Lake,
    name: String,
}

#[async_trait]
impl SchemaProvider for LakeSchema {
    fn table_names(&self) -> Vec<String> {
        self.lake.names().and_then(|names| names.get(&self.name).cloned()).unwrap_or_default()
    }

    fn table_exist(&self, name: &str) -> bool {
        self.table_names().iter().any(|table| table == name)
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if name.starts_with(RESERVED_PREFIX) {
            return Ok(None);
        }
        let name = TableName { database: self.lake.database.clone(), ..TableName::new(&self.name, name) };
        let Some(found) = &self.lake.found else { return self.lake.look_up(&name).await };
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
        plan_err!("{CATALOG} holds only stored tables; create {name} with CREATE TABLE through Pipes::sql")
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        plan_err!("{CATALOG} holds only stored tables; drop {name} with DROP TABLE through Pipes::sql")
    }
}
