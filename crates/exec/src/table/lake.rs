//! The warehouse as a DataFusion catalog.
//!
//! A table is loaded each time its name is looked up, so a query sees every process's commits and DDL.
//! DataFusion asks for lists of names without waiting, so those come from the last [`Lake::refresh`].
//!
//! The host's session owns a [`Lake`], which therefore never refers to that session.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use datafusion::catalog::{CatalogProvider, Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion_pipes_sql::types::Settings;
use datafusion_pipes_table::{PinnedSnapshot, Table, TableName, Warehouse};
use parking_lot::{RwLock, RwLockReadGuard};

use super::catalog::RunStatement;
use super::lookup::{Found, Relations, is_view};
use super::{SqlTable, external, namesake};

/// The name of the warehouse's database, unless the host gives it another.
pub const DEFAULT_CATALOG: &str = "lake";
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
    pub(super) database: Option<String>,
    pub(super) shared: Arc<Shared>,
    relations: Arc<dyn Relations>,
    /// The tables that are read as they once were.
    pins: Arc<Vec<PinnedSnapshot>>,
    /// Only a statement has it.
    pub(super) found: Option<Arc<Found>>,
    /// The views whose queries are being planned, outermost first.
    within: Vec<TableName>,
    pub(super) settings: Settings,
}

#[derive(Debug, Default)]
pub(super) struct Shared {
    name: String,
    names: RwLock<BTreeMap<String, Vec<String>>>,
    changes: AtomicU64,
    is_shut_down: AtomicBool,
    pub(super) run_statement: OnceLock<RunStatement>,
}

impl Lake {
    /// The catalog for the host's own SQL, which calls it `name`.
    pub fn new(warehouse: Warehouse, name: &str, relations: Arc<dyn Relations>) -> Self {
        Self {
            warehouse,
            database: None,
            shared: Arc::new(Shared { name: name.to_owned(), ..Shared::default() }),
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

    pub(super) fn names(&self) -> Option<RwLockReadGuard<'_, BTreeMap<String, Vec<String>>>> {
        self.database.is_none().then(|| self.shared.names.read())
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

    /// What SQL calls the warehouse's own database.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// Whether `catalog` is a database of this installation's.
    pub fn owns(&self, catalog: &dyn CatalogProvider) -> bool {
        catalog.downcast_ref::<Self>().is_some_and(|other| Arc::ptr_eq(&self.shared, &other.shared))
    }

    /// Lets another installation take its names.
    pub fn shut_down(&self) {
        self.shared.is_shut_down.store(true, Ordering::Release);
    }

    /// Whether [`Self::shut_down`] has been called.
    pub fn is_shut_down(&self) -> bool {
        self.shared.is_shut_down.load(Ordering::Acquire)
    }

    /// Marks `state` as that of the statement whose catalog this is.
    pub fn mark(&self, state: &mut SessionState) {
        if let Some(found) = &self.found {
            state.config_mut().set_extension(Arc::clone(found));
        }
    }

    /// Notes that the plan of the statement that `state` belongs to goes to the caller, who may keep it as a view.
    pub fn hand_over(state: &SessionState) {
        state.config().get_extension::<Found>().inspect(|found| found.hand_over());
    }

    /// The catalog in which a provider that this one gave must look itself up again, if it is scanned in `session`.
    pub fn for_rescan(&self, session: &dyn Session) -> Option<Self> {
        self.found
            .as_ref()
            .is_none_or(|found| found.is_left_by(session))
            .then(|| Self { found: None, ..self.clone() })
    }

    pub(super) async fn look_up(&self, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>> {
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
        *self.shared.names.write() = names;
        Ok(())
    }

    /// A number that grows with each `INSERT` through this catalog, and each [`Lake::note_change`].
    pub fn changes(&self) -> u64 {
        self.shared.changes.load(Ordering::Acquire)
    }

    /// Records that this process changed something in the warehouse.
    pub fn note_change(&self) {
        self.shared.changes.fetch_add(1, Ordering::Release);
    }
}
