//! A planned view, and how far its states have come.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
    MemorySchemaProvider, SchemaProvider,
};
use datafusion::common::TableReference;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion_pipes_exec::table::{Column, SqlTable, StandIn, table_spec};
use datafusion_pipes_exec::view::ViewPlan;
use datafusion_pipes_sql::planner::Planner;
use datafusion_pipes_sql::statement::{CreateTable, OnExisting, Storage};
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_table::{
    Advance, Commit, Error as TableError, Expect, InputId, Position, Table, TableSpec, Warehouse, WrittenFile,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::sources::{BaseRows, Which, scan};
use crate::context::definitions::ViewDefinition;
use crate::{Error, ErrorKind, Result};

/// The property of a table of states that holds [`LAYOUT`].
pub(super) const LAYOUT_PROPERTY: &str = "pipes.view.layout";
/// The version of everything that a view stores: its states, their encodings, and its positions.
const LAYOUT: u32 = 1;
/// The one input of a table of states, and of a published table.
const INPUT: &str = "view";
pub(super) const READS_A_TABLE: &str =
    "a view's functions may read no table, since their answer for earlier rows could change";

#[derive(Debug)]
pub(super) struct View {
    pub(super) definition: Arc<ViewDefinition>,
    pub(super) plan: ViewPlan,
    pub(super) warehouse: Warehouse,
    planner: Planner,
}

/// The stored states, and a version of the base that is no older than they are.
pub(super) struct ViewVersion {
    pub(super) states: SqlTable,
    pub(super) absorbed: ViewPosition<Absorbed>,
    pub(super) base: SqlTable,
}

/// What a table of states has taken in.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Absorbed {
    /// It holds the states of every insert up to this snapshot of the base.
    pub(super) base_snapshot: Option<i64>,
    /// How many states were ever added to it.
    pub(super) states_added: u64,
}

/// A stored position, with its state decoded.
pub(super) struct ViewPosition<State> {
    pub(super) position: Position,
    pub(super) state: State,
}

impl<State: DeserializeOwned> ViewPosition<State> {
    pub(super) async fn of(table: &Table) -> Result<Option<Self>> {
        // Upkeep reads this without the rest, and would expire snapshots by a position that it misunderstood.
        known_layout(table, &format!("table {}", table.name()))?;
        let Some(position) = table.position(&InputId(INPUT.to_owned())).await? else { return Ok(None) };
        let state = State::deserialize(&*position.state).map_err(|error| {
            Error::caused_by(ErrorKind::Other, error).context(format!("the position of {}", table.name()))
        })?;
        Ok(Some(Self { position, state }))
    }
}

impl ViewVersion {
    pub(super) fn is_behind(&self) -> bool {
        self.base.table().snapshot_id() != self.absorbed.state.base_snapshot
    }
}

impl View {
    /// Plans the query in a copy of the host's session where its base, as it was, is the only table.
    pub(super) async fn plan(
        definition: ViewDefinition,
        mut state: SessionState,
        warehouse: Warehouse,
        catalog: &str,
    ) -> Result<Self> {
        let ViewDefinition { written, base, functions, .. } = &definition;
        // Another engine's table answers to its name in lower case too.
        let spellings = |name: &str| BTreeSet::from([name.to_owned(), name.to_ascii_lowercase()]);
        let (tables, schemas) = (Arc::new(MemorySchemaProvider::new()), MemoryCatalogProvider::new());
        for name in spellings(&base.name.name) {
            // The view's own scan is replaced before it runs, so only a MEMOIZABLE function can meet this refusal.
            let stand_in = StandIn { schema: definition.base_schema(), refusal: READS_A_TABLE.to_owned() };
            tables.register_table(name, Arc::new(stand_in))?;
        }
        for name in spellings(&base.name.schema) {
            schemas.register_schema(&name, Arc::clone(&tables) as _)?;
        }
        let catalogs = MemoryCatalogProviderList::new();
        catalogs
            .register_catalog(base.name.database.as_deref().unwrap_or(catalog).to_owned(), Arc::new(schemas));
        state.register_catalog_list(Arc::new(catalogs));
        crate::context::resolve_names_in(&mut state, catalog, &written.default_schema);
        // The rule fails on a struct that is built and then taken apart, and no scan of ours gains from it.
        state.config_mut().options_mut().optimizer.enable_leaf_expression_pushdown = false;

        let planner = Planner::new(state, written.settings.clone(), Arc::new(functions.for_planner()));
        let query = planner.plan_query(written.query.tree.as_ref().clone()).await?;
        let plan = ViewPlan::try_new(query, written.columns.as_deref(), &planner)?;
        Ok(Self { definition: Arc::new(definition), plan, warehouse, planner })
    }

    /// Loads the states and the base, or says why the view is stale.
    pub(super) async fn version(&self) -> Result<ViewVersion> {
        let mut version = self.load_version().await?;
        // Between the two loads another process may have absorbed more, and upkeep expired it.
        while !version.base.table().has_snapshots_from(version.absorbed.state.base_snapshot) {
            let earlier = std::mem::replace(&mut version, self.load_version().await?);
            if earlier.absorbed.position == version.absorbed.position {
                break;
            }
        }
        Ok(version)
    }

    async fn load_version(&self) -> Result<ViewVersion> {
        let definition = &self.definition;
        let missing = || definition.stale("its stored states are missing");
        let states = self.warehouse.load_table(&definition.states_name()).await?.ok_or_else(missing)?;
        let layout = known_layout(&states, &format!("materialized view {}", definition.name()))?;
        let states = SqlTable::new(states)?;
        if layout != Some(LAYOUT) || states.columns() != self.plan.state_columns() {
            return Err(definition.stale("another release of datafusion-pipes laid out its states"));
        }
        let absorbed = ViewPosition::<Absorbed>::of(states.table()).await?.ok_or_else(missing)?;

        let name = &definition.base.name;
        let base = match self.warehouse.load_table(&name.table_name()).await? {
            Some(base) if base.uuid() == definition.base.uuid => SqlTable::new(base)?,
            Some(_) => return Err(definition.stale(format!("table {name} was replaced"))),
            None => return Err(definition.stale(format!("table {name} was dropped"))),
        };
        Ok(ViewVersion { states, absorbed, base })
    }

    /// The rows that are not yet absorbed. Compiling a plan over them fails if the view is stale.
    pub(super) fn new_rows(&self, version: &ViewVersion) -> Result<LogicalPlan> {
        self.rows_of(&version.base, Which::InsertedSince(version.absorbed.state.base_snapshot))
    }

    pub(super) fn rows_of(&self, base: &SqlTable, which: Which) -> Result<LogicalPlan> {
        Ok(scan(BaseRows { view: Arc::clone(&self.definition), base: base.clone(), which })?)
    }

    /// Fails if the base has lost a column that the view reads, or cannot tell its new rows.
    pub(super) async fn check_readable(&self, version: &ViewVersion) -> Result<()> {
        self.compile(&self.plan.failed_rows(self.new_rows(version)?)?).await.map(drop)
    }

    pub(super) async fn compile(&self, plan: &LogicalPlan) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.planner.state().create_physical_plan(plan).await?)
    }

    pub(super) fn task_context(&self) -> Arc<TaskContext> {
        self.planner.state().task_ctx()
    }

    /// Writes the rows of `plan` to files of `table`.
    pub(super) async fn write(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        table: &SqlTable,
    ) -> Result<Vec<WrittenFile>> {
        let context = self.task_context();
        Ok(table.write_files(execute_stream(plan, Arc::clone(&context))?, &context).await?)
    }

    /// Moves a table's position on from `from`, and fences whoever else tries to.
    pub(super) fn advance(&self, from: Option<&Position>, state: &impl Serialize) -> Result<Advance> {
        let state = serde_json::to_value(state).map_err(|error| Error::caused_by(ErrorKind::Other, error))?;
        let offset = from.map_or(0, |from| from.offset.saturating_add(1));
        Ok(Advance {
            input: InputId(INPUT.to_owned()),
            from: Expect::of(from),
            to: Some(Position { epoch: self.definition.id, offset, state: state.into() }),
            finished: false,
        })
    }

    /// What to store for a table of `columns` that bears one more property.
    pub(super) fn table_spec(&self, columns: Vec<Column>, property: &str) -> Result<TableSpec> {
        let mut spec = table_spec(&CreateTable {
            name: TableReference::bare(self.definition.name().name.as_str()),
            on_existing: OnExisting::Fail,
            columns,
            key: None,
            options: Vec::new(),
            storage: Storage::Iceberg,
            partition_by: Vec::new(),
        })?;
        spec.properties.insert(property.to_owned(), LAYOUT.to_string());
        Ok(spec)
    }
}

impl ViewDefinition {
    pub(super) fn base_schema(&self) -> SchemaRef {
        schema_of(self.base.columns.iter().map(|column| (&column.name, &column.sql_type)))
    }

    pub(super) fn stale(&self, reason: impl Display) -> Error {
        let name = self.name();
        Error::invalid_input(format!(
            "materialized view {name} is stale, because {reason}; rebuild it with ALTER MATERIALIZED VIEW {name} REFRESH"
        ))
    }
}

/// The layout of a table of states. A later one is refused, since rebuilding it would undo a later release's work.
fn known_layout(table: &Table, what: &str) -> Result<Option<u32>> {
    match table.properties().get(LAYOUT_PROPERTY).and_then(|layout| layout.parse::<u32>().ok()) {
        Some(found) if found > LAYOUT => {
            Err(TableError::NewerVersion { what: what.to_owned(), found, supported: LAYOUT }.into())
        }
        layout => Ok(layout),
    }
}

pub(super) fn schema_of<'a>(columns: impl Iterator<Item = (&'a String, &'a SqlType)>) -> SchemaRef {
    let fields = columns.map(|(name, sql_type)| Field::new(name, sql_type.arrow_type(), true));
    Arc::new(Schema::new(fields.collect::<Vec<_>>()))
}

/// Whether `commit` landed. It does not if another process did the same work first, or dropped the view.
pub(super) async fn try_commit(table: &Table, commit: Commit) -> Result<bool> {
    let outcome = match table.commit(&commit).await {
        Ok(outcome) => Ok(outcome.committed().is_some()),
        Err(TableError::Conflict(..)) => Ok(false),
        Err(error) => Err(error),
    };
    if !matches!(outcome, Ok(true) | Err(TableError::UnknownOutcome(..))) {
        table.discard([commit.files, commit.rewritten, commit.rejected].concat()).await;
    }
    Ok(outcome?)
}
