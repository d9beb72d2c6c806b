//! What a name in `FROM` can stand for besides a stored table, and the rule that all of them share one namespace.

use std::fmt;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use datafusion_pipes_exec::table::Lake;
use datafusion_pipes_exec::view::is_view;
use datafusion_pipes_sql::planner::{Planner, rename_columns};

use super::definitions::{Definitions, WrittenView};
use super::{Context, ObjectName, private_state};
use crate::{Error, Result};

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
    Ok(Planner::new(state, view.settings.clone(), Arc::new(definitions.functions.for_planner())))
}

/// The tables that `plan` scans, also in its subqueries.
pub(crate) fn scanned_by(plan: &LogicalPlan) -> Result<Vec<Arc<dyn TableProvider>>> {
    let mut scanned = Vec::new();
    plan.apply_with_subqueries(|node| {
        if let LogicalPlan::TableScan(scan) = node {
            scanned.extend(source_as_provider(&scan.source).ok());
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(scanned)
}

/// The kinds of object that cannot share a name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Table,
    View,
    MaterializedView,
    Stream,
}

impl Kind {
    /// What messages call it.
    pub(crate) fn noun(self) -> &'static str {
        match self {
            Self::Table => "table",
            Self::View => "view",
            Self::MaterializedView => "materialized view",
            Self::Stream => "stream",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.noun())
    }
}

/// The kind of the object called `name`, if there is one.
pub(crate) async fn kind_of(context: &Context, name: &ObjectName) -> Result<Option<Kind>> {
    if let Some(table) = context.warehouse.load_table(&name.table_name()).await? {
        return Ok(Some(if is_view(&table) { Kind::MaterializedView } else { Kind::Table }));
    }
    let definitions = context.definitions().await?;
    let view = definitions.plain_views.contains_key(name).then_some(Kind::View);
    Ok(view.or(definitions.streams.contains_key(name).then_some(Kind::Stream)))
}

/// Fails if `name` belongs to an object whose rows no statement can change.
pub(crate) async fn check_writable(context: &Context, name: &ObjectName) -> Result<()> {
    let (kind, remedy) = match kind_of(context, name).await? {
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
pub(crate) async fn check_kind(context: &Context, name: &ObjectName, wanted: Kind) -> Result<()> {
    match kind_of(context, name).await? {
        Some(kind) if kind != wanted => Err(Error::invalid_input(format!(
            "{name} is a {kind}, not a {wanted}; use another name, or remove it with DROP {}",
            kind.to_string().to_uppercase()
        ))),
        _ => Ok(()),
    }
}
