//! What a name in `FROM` can stand for besides a stored table, and the rule that all of them share one namespace.

use std::fmt;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::datasource::ViewTable;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion_pipes_exec::table::{Lake, Relations};
use datafusion_pipes_exec::view::is_view;
use datafusion_pipes_sql::planner::{Planner, rename_columns};
use datafusion_pipes_table::{TableName, Warehouse};
use parking_lot::RwLock;

use crate::definitions::{DefinitionStore, Definitions, WrittenView};
use crate::engine::{Engine, ObjectName, private_state};
use crate::streams::StreamTable;
use crate::{Error, ErrorKind, Result};

/// The relations that the definitions hold. The host's session owns this through its catalog.
pub(crate) struct DefinedRelations {
    definitions: DefinitionStore,
    host: Weak<RwLock<SessionState>>,
}

impl DefinedRelations {
    pub(crate) fn new(warehouse: &Warehouse, host: &SessionContext) -> Self {
        Self { definitions: DefinitionStore::new(warehouse), host: host.state_weak_ref() }
    }

    fn host(&self) -> Result<SessionState> {
        let host = self.host.upgrade().map(|host| host.read().clone());
        host.ok_or_else(|| Error::new(ErrorKind::Other, "the session of these pipes has ended"))
    }
}

#[async_trait]
impl Relations for DefinedRelations {
    async fn provider(
        &self,
        lake: &Lake,
        name: &TableName,
    ) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        let (definitions, name) = (self.definitions.read().await?, ObjectName::from(name));
        if let Some(view) = definitions.plain_view(&name) {
            let plan = plan_view(self.host()?, lake, &definitions, &view.written).await?;
            return Ok(Some(Arc::new(ViewTable::new(plan, Some(view.written.query.text.clone())))));
        }
        if let Some(stream) = definitions.stream(&name) {
            let table = Box::pin(StreamTable::open(self.host()?, lake, &definitions, stream)).await?;
            return Ok(Some(Arc::new(table)));
        }
        Ok(None)
    }
}

impl fmt::Debug for DefinedRelations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DefinedRelations").finish_non_exhaustive()
    }
}

/// The query of a view over the tables that `lake` finds, with any other views in it expanded.
pub(crate) async fn plan_view(
    host: SessionState,
    lake: &Lake,
    definitions: &Definitions,
    view: &WrittenView,
) -> Result<LogicalPlan> {
    let planned = async {
        let planner = view_planner(host, lake, definitions, view)?;
        rename_columns(planner.plan_query(view.query.tree.as_ref().clone()).await?, view.columns.as_deref())
    };
    planned.await.map_err(|error| Error::from(error).context(format!("view {}", view.name)))
}

/// A planner in which names mean what they do in the query of `view`.
pub(crate) fn view_planner(
    host: SessionState,
    lake: &Lake,
    definitions: &Definitions,
    view: &WrittenView,
) -> datafusion::error::Result<Planner> {
    let state = private_state(host, lake.inside(view.name.table_name())?, &view.default_schema);
    Ok(Planner::new(state, view.settings.clone(), Arc::new(definitions.functions().for_planner())))
}

/// The kinds of object that cannot share a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Table,
    View,
    MaterializedView,
    Stream,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Table => "table",
            Self::View => "view",
            Self::MaterializedView => "materialized view",
            Self::Stream => "stream",
        })
    }
}

/// What has `name`, if anything does.
pub(crate) async fn kind_of(engine: &Engine, name: &ObjectName) -> Result<Option<Kind>> {
    if let Some(table) = engine.warehouse.load_table(&name.table_name()).await? {
        return Ok(Some(if is_view(&table) { Kind::MaterializedView } else { Kind::Table }));
    }
    let definitions = engine.definitions().await?;
    Ok(definitions.plain_view(name).map(|_| Kind::View).or(definitions.stream(name).map(|_| Kind::Stream)))
}

/// Fails if `name` belongs to an object whose rows no statement can change.
pub(crate) async fn check_writable(engine: &Engine, name: &ObjectName) -> Result<()> {
    let (kind, remedy) = match kind_of(engine, name).await? {
        None | Some(Kind::Table) => return Ok(()),
        Some(kind @ Kind::Stream) => (
            kind,
            format!(
                "to skip its changes, consume it with INSERT INTO a_table SELECT ... FROM {name} WHERE false"
            ),
        ),
        Some(kind) => (kind, "change the rows of a table that it reads".to_owned()),
    };
    Err(Error::invalid_input(format!("{name} is a {kind}, not a table; {remedy}")))
}

/// Fails if `name` belongs to an object of another kind than the one that a statement works on.
pub(crate) async fn check_kind(engine: &Engine, name: &ObjectName, wanted: Kind) -> Result<()> {
    match kind_of(engine, name).await? {
        Some(kind) if kind != wanted => Err(Error::invalid_input(format!(
            "{name} is a {kind}, not a {wanted}; use another name, or remove it with DROP {}",
            kind.to_string().to_uppercase()
        ))),
        _ => Ok(()),
    }
}
