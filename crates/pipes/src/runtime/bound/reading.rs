//! The versions of the tables that a binding has read: its dimensions, and those behind its MEMOIZABLE functions.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use datafusion::common::TableReference;
use datafusion::sql::parser::Statement;
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast;
use datafusion_pipes_exec::table::SqlTable;
use datafusion_pipes_sql::statement::CopySource;
use datafusion_pipes_table::Table;

use crate::context::definitions::PipeDefinition;
use crate::context::relations::view_planner;
use crate::context::{Context, ObjectName};
use crate::error::Result;

/// A table of the host's cannot tell us that it changed, so its name is looked up again this often.
const HOST_TABLE_LIFETIME: Duration = Duration::from_mins(1);

/// The version of a table that was last read.
#[derive(Clone)]
pub(super) enum Reading {
    Stored(Table),
    Host(Instant),
}

impl Reading {
    /// A reading, made now, of a stored table or else of anything that has no version.
    pub(super) fn of(stored: Option<Table>) -> Self {
        stored.map_or_else(|| Self::Host(Instant::now()), Self::Stored)
    }

    pub(super) async fn is_current(&self, context: &Context) -> Result<bool> {
        let now = match self {
            Self::Stored(table) => context.warehouse.load_table(table.name()).await?,
            Self::Host(_) => None,
        };
        Ok(self.still_holds(now.as_ref()))
    }

    /// `now` is the stored table that has the same name, if there is one.
    pub(super) fn still_holds(&self, now: Option<&Table>) -> bool {
        match (self, now) {
            (Self::Stored(read), Some(now)) => {
                has_same_columns(read, now) && read.data_version() == now.data_version()
            }
            (Self::Host(read_at), None) => read_at.elapsed() < HOST_TABLE_LIFETIME,
            _ => false,
        }
    }
}

pub(super) fn has_same_columns(a: &Table, b: &Table) -> bool {
    a.uuid() == b.uuid() && a.schema_id() == b.schema_id()
}

/// The current versions of the tables that the functions of `pipe` read, directly or through views of either kind.
pub(super) async fn read_by_functions(context: &Context, pipe: &PipeDefinition) -> Result<Vec<Reading>> {
    let CopySource::Query(query) = &pipe.copy.source else { return Ok(Vec::new()) };
    let planner = context.planner_for(pipe).await?;
    let mut names = planner.tables_of_functions(query)?;
    if names.is_empty() {
        return Ok(Vec::new());
    }
    let definitions = context.definitions().await?;
    let (mut readings, mut seen) = (Vec::new(), HashSet::new());
    while let Some(name) = names.pop() {
        if !seen.insert(name.clone()) {
            continue;
        }
        let defined = ObjectName::resolve(
            &TableReference::from(name.clone()),
            context.lake.name(),
            &pipe.default_schema,
        )
        .ok();
        if let Some(view) = defined.as_ref().and_then(|name| definitions.plain_views.get(name)) {
            let (view, host) = (&view.written, context.host.state());
            let planner = view_planner(host, &context.lake, &definitions, view)?;
            names.extend(planner.tables_of_functions(&view.query.tree)?);
            let query = Statement::Statement(Box::new(ast::Statement::Query(view.query.tree.clone())));
            let (tables, _) = resolve_table_references(&query, true)?;
            names.extend(
                tables.into_iter().map(|table| table.resolve(context.lake.name(), &view.default_schema)),
            );
        } else if let Some(view) = defined.as_ref().and_then(|name| definitions.views.get(name)) {
            readings.push(Reading::of(context.warehouse.load_table(&view.base.name.table_name()).await?));
        } else if let Ok(schema) = planner.state().schema_for_ref(name.clone())
            // A name that is no table is one that WITH defines, or is left for planning to refuse.
            && let Some(table) = schema.table(&name.table).await?
        {
            readings.push(Reading::of(table.downcast_ref::<SqlTable>().map(|it| it.table().clone())));
        }
    }
    Ok(readings)
}
