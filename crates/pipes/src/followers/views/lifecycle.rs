//! Builds, replaces and drops views.
//!
//! The write of the definitions decides. All that a new view needs is made before it, and all that an old one had is
//! removed after it, so a crash leaves one whole view or the other, and at worst something for upkeep to remove.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use datafusion_pipes_exec::table::{RESERVED_PREFIX, SqlTable};
use datafusion_pipes_exec::view::{base_of, is_view};
use datafusion_pipes_table::Error as TableError;
use uuid::Uuid;

use super::Views;
use super::view::{READS_A_TABLE, View};
use crate::context::definitions::{Base, BaseColumn, ViewDefinition, WrittenView};
use crate::context::{Context, ObjectName};
use crate::followers::Registration;
use crate::{Error, ErrorKind, Result};

pub(super) fn taken_by_table(name: &ObjectName) -> Error {
    Error::invalid_input(format!("there is a table {name}; drop it, or give the view another name"))
}

/// Builds a view from the rows that its table has, and stores it.
///
/// `may_store` sees the view that has the name, if any, and decides. It is asked before and after the building.
pub(crate) async fn store(
    context: &Context,
    views: &Arc<Views>,
    written: WrittenView,
    may_store: impl Fn(Option<&ViewDefinition>) -> Result<bool>,
) -> Result<()> {
    let name = written.name.clone();
    if !may_store(context.definitions().await?.views.get(&name))? {
        return Ok(());
    }
    if context.warehouse.load_table(&name.table_name()).await?.is_some_and(|table| !is_view(&table)) {
        return Err(taken_by_table(&name));
    }
    let definition = define(context, written).await?;
    // Planned again with the base alone, where a MEMOIZABLE function finds no other table.
    let view = match views.plan(definition.clone()).await {
        Err(error)
            if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound)
                && may_read_another_table(context, &definition.written).await? =>
        {
            return Err(Error::invalid_input(format!("materialized view {name}: {READS_A_TABLE}")));
        }
        planned => planned?,
    };
    if let Err(error) = Box::pin(build(&view)).await {
        Registration::of_view(&definition).discard(&context.warehouse).await;
        return Err(error.context(format!("materialized view {name}")));
    }

    let stored = context.update_definitions(|definitions| {
        definitions.check_follower_is_in_time(definition.id)?;
        Ok(may_store(definitions.views.get(&name))?
            .then(|| definitions.views.insert(name.clone(), definition.clone())))
    });
    let replaced = match stored.await {
        Ok(Some(replaced)) => replaced,
        // After any other failure the definition may have been written.
        Err(error) if !matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) => {
            return Err(error);
        }
        refused => {
            Registration::of_view(&definition).discard(&context.warehouse).await;
            // The view was dropped while it was being rebuilt, and building claimed its name again.
            if !context.definitions().await?.views.contains_key(&name) {
                release_name(context, &name).await?;
            }
            return refused.map(drop);
        }
    };
    if let Some(replaced) = replaced {
        Registration::of_view(&replaced).discard(&context.warehouse).await;
    }
    if let Err(error) = Box::pin(views.publish(definition.clone())).await {
        tracing::warn!(%error, "a materialized view was built, but is not yet published");
        views.schedule(definition.id, Duration::ZERO);
    }
    Ok(())
}

/// Drops the view called `name`. Returns false if there was none.
pub(crate) async fn remove(context: &Context, name: &ObjectName) -> Result<bool> {
    let removed = context.update_definitions(|definitions| Ok(definitions.views.remove(name))).await?;
    if let Some(removed) = &removed {
        Registration::of_view(removed).discard(&context.warehouse).await;
    }
    // Also without a definition, to finish a statement that a crash cut short.
    Ok(release_name(context, name).await? || removed.is_some())
}

/// Drops the published results that have `name`. Returns false if there were none.
async fn release_name(context: &Context, name: &ObjectName) -> Result<bool> {
    let name = name.table_name();
    let published = context.warehouse.load_table(&name).await?.is_some_and(|table| is_view(&table));
    Ok(published && context.warehouse.drop_table(&name).await?)
}

/// Binds a view to its table and its functions as they are now.
async fn define(context: &Context, written: WrittenView) -> Result<ViewDefinition> {
    let planner = context.planner_in(&written.default_schema, written.settings.clone()).await?;
    let provider = base_of(&planner.plan_query(written.query.tree.as_ref().clone()).await?)?;
    let reads_a_view = !context.definitions().await?.plain_views_named_by(&written)?.is_empty();
    let Some(base) = provider
        .downcast_ref::<SqlTable>()
        .filter(|base| !reads_a_view && !base.table().name().name.starts_with(RESERVED_PREFIX))
    else {
        return Err(Error::invalid_input(
            "a materialized view must read a table of the warehouse, not a view, an external table or a table function",
        ));
    };
    let table = base.table();
    let columns = base.columns().iter().enumerate().map(|(index, column)| BaseColumn {
        name: column.name.clone(),
        field_id: table.field_id(index),
        sql_type: column.sql_type.clone(),
    });
    Ok(ViewDefinition {
        id: Uuid::now_v7(),
        base: Base { name: table.name().into(), uuid: table.uuid(), columns: columns.collect() },
        functions: context.functions().await?.mentioned_in(&written.query.text),
        written,
        built_on: Utc::now(),
    })
}

/// Registers the view, stores the states of the rows that its base has then, and takes its name.
async fn build(view: &View) -> Result<()> {
    let base = Registration::of_view(&view.definition).register(&view.warehouse).await?.pop();
    let base = base.ok_or_else(|| TableError::Replaced(view.definition.base.name.table_name()))?;
    view.fill(&SqlTable::new(base)?).await?;
    view.claim_name().await
}

/// Whether the view's query may call a MEMOIZABLE function that reads a table.
async fn may_read_another_table(context: &Context, view: &WrittenView) -> Result<bool> {
    let planner = context.planner_in(&view.default_schema, view.settings.clone()).await?;
    let called = planner.functions_called_by(&view.query.tree)?;
    Ok(called.iter().any(|function| function.memoizable && planner.reads_tables(function).unwrap_or(false)))
}
