//! Plans what a stream is on, and notices when that is no longer what it was created on.

use std::collections::BTreeSet;

use datafusion::catalog::CatalogProvider;
use datafusion::common::TableReference;
use datafusion::datasource::provider_as_source;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion_pipes_exec::stream::StreamSource;
use datafusion_pipes_exec::table::{Lake, SqlTable};
use datafusion_pipes_sql::udf::FunctionDefinition;

use crate::context::ObjectName;
use crate::context::definitions::{Definitions, Followed, FollowedFunction, PlainView, StreamDefinition};
use crate::context::relations::{plan_view, view_planner};
use crate::{Error, ErrorKind, Result};

/// Plans the table or the view called `name`.
pub(crate) async fn plan(
    host: SessionState,
    lake: &Lake,
    definitions: &Definitions,
    name: &ObjectName,
) -> Result<StreamSource> {
    if let Some(view) = definitions.plain_views.get(name) {
        return Ok(StreamSource::try_new(plan_view(host, lake, definitions, &view.written).await?)?);
    }
    let missing = || Error::not_found("table", name);
    let schema = lake.in_database(name.database.as_deref()).schema(&name.schema);
    let table = schema.ok_or_else(missing)?.table(&name.name).await?.ok_or_else(missing)?;
    let scan =
        LogicalPlanBuilder::scan(TableReference::bare(name.name.as_str()), provider_as_source(table), None)?;
    Ok(StreamSource::try_new(scan.build()?)?)
}

/// Plans the source of an existing stream, or says why the stream is stale.
pub(crate) async fn plan_again(
    host: SessionState,
    lake: &Lake,
    definitions: &Definitions,
    stream: &StreamDefinition,
) -> Result<StreamSource> {
    for Followed { name, id } in &stream.tables {
        match lake.warehouse().load_table(&name.table_name()).await? {
            Some(table) if table.uuid() == *id => {}
            Some(_) => return Err(stream.stale(format!("table {name} was replaced"))),
            None => return Err(stream.stale(format!("table {name} was dropped"))),
        }
    }
    for Followed { name, id } in &stream.views {
        match definitions.plain_views.get(name) {
            Some(view) if view.id == *id => {}
            Some(_) => return Err(redefined(stream, &format!("view {name} was replaced"))),
            None => return Err(stream.stale(format!("view {name} was dropped"))),
        }
    }
    let functions =
        functions_of(&host, lake, definitions, &stream.views).map_err(|error| stream.stale(error))?;
    if let Some(changed) = stream.functions.symmetric_difference(&functions).next() {
        return Err(redefined(
            stream,
            &format!("function {} was replaced, dropped or added", changed.signature),
        ));
    }
    match plan(host, lake, definitions, &stream.source).await {
        Ok(source) if tables_of(&source) == stream.tables => Ok(source),
        Ok(_) => Err(stream.stale("its view reads other tables now")),
        Err(error) if error.kind() == ErrorKind::InvalidInput => {
            Err(error.context(format!("stream {} cannot be read until its source is mended", stream.name)))
        }
        Err(error) => Err(error),
    }
}

fn redefined(stream: &StreamDefinition, reason: &str) -> Error {
    let keep = "or keep its offset by creating it with AT (STREAM => its own name)";
    Error::invalid_input(format!("{}, {keep}", stream.stale(reason)))
}

/// The functions that `views` may call. Refuses one that would hide a table from the plan.
pub(crate) fn functions_of(
    host: &SessionState,
    lake: &Lake,
    definitions: &Definitions,
    views: &[Followed],
) -> Result<BTreeSet<FollowedFunction>> {
    let mut found = BTreeSet::new();
    for PlainView { written, .. } in views.iter().filter_map(|view| definitions.plain_views.get(&view.name)) {
        let planner = view_planner(host.clone(), lake, definitions, written)?;
        for function in planner.functions_called_by(&written.query.tree)? {
            let signature = function.signature();
            if function.memoizable && planner.reads_tables(&function)? {
                return Err(Error::invalid_input(format!(
                    "view {} calls the MEMOIZABLE function {signature}, which reads a table whose changes a stream \
                     would miss; join that table in the view instead",
                    written.name
                )));
            }
            let sql = FunctionDefinition { comment: None, ..function.as_ref().clone() }.to_string();
            found.insert(FollowedFunction { signature, sql });
        }
    }
    Ok(found)
}

/// In order of name.
pub(crate) fn tables_of(source: &StreamSource) -> Vec<Followed> {
    let tables = source.tables().iter().map(SqlTable::table);
    let mut tables: Vec<_> =
        tables.map(|table| Followed { name: table.name().into(), id: table.uuid() }).collect();
    tables.sort();
    tables
}

/// The view called `name`, if there is one, and the views inside it.
pub(crate) fn views_of(definitions: &Definitions, name: &ObjectName) -> Result<Vec<Followed>> {
    let mut found = BTreeSet::new();
    let mut unvisited: Vec<_> = definitions.plain_views.get(name).into_iter().collect();
    while let Some(PlainView { id, written }) = unvisited.pop() {
        if found.insert(Followed { name: written.name.clone(), id: *id }) {
            unvisited.extend(definitions.plain_views_named_by(written)?);
        }
    }
    Ok(found.into_iter().collect())
}
