//! Builds, replaces and drops views.
//!
//! The write of the definitions decides. All that a new view needs is made before it, and all that an old one had is
//! removed after it, so a crash leaves one whole view or the other, and at worst something for upkeep to remove.

use chrono::Utc;
use datafusion_pipes_exec::table::{RESERVED_PREFIX, SqlTable};
use datafusion_pipes_exec::view::{base_of, is_view};
use datafusion_pipes_table::{Alteration, FOLLOWER_PREFIX, Table};
use uuid::Uuid;

use super::stand_in::READS_A_TABLE;
use super::view::View;
use crate::definitions::{Base, BaseColumn, ViewDefinition, WrittenView};
use crate::engine::{Engine, ObjectName};
use crate::{Error, ErrorKind, Result};

/// The property by which a table knows that a view follows it.
fn registration(view: Uuid) -> String {
    format!("{FOLLOWER_PREFIX}view.{view}")
}

/// The ids of the views that follow `table`.
pub(super) fn followers(table: &Table) -> impl Iterator<Item = Uuid> {
    table.followers().filter(|(id, property)| *property == registration(*id)).map(|(id, _)| id)
}

/// Refuses to treat the published results of a view as a table.
pub(crate) fn check_not_view(table: &Table) -> Result<()> {
    if is_view(table) {
        return Err(Error::invalid_input(format!(
            "{} is a materialized view, not a table; only ALTER and DROP MATERIALIZED VIEW change it",
            ObjectName::from(table.name())
        )));
    }
    Ok(())
}

pub(super) fn taken_by_table(name: &ObjectName) -> Error {
    Error::invalid_input(format!("there is a table {name}; drop it, or give the view another name"))
}

/// Builds a view from the rows that its table has, and stores it.
///
/// `may_store` sees the view that has the name, if any, and decides. It is asked before and after the building.
pub(crate) async fn store(
    engine: &Engine,
    written: WrittenView,
    may_store: impl Fn(Option<&ViewDefinition>) -> Result<bool>,
) -> Result<()> {
    let name = written.name.clone();
    if !may_store(engine.definitions().await?.view(&name))? {
        return Ok(());
    }
    if engine.warehouse.load_table(&name.table_name()).await?.is_some_and(|table| !is_view(&table)) {
        return Err(taken_by_table(&name));
    }
    let (definition, base) = define(engine, written).await?;
    // Planned again with the base alone, where a MEMOIZABLE function finds no other table.
    let view = engine.views.plan(definition.clone()).await.map_err(|error| {
        if error.to_string().ends_with("not found") { error.context(READS_A_TABLE) } else { error }
    })?;
    if let Err(error) = build(&view, &base).await {
        discard(engine, &definition).await;
        return Err(error.context(format!("materialized view {name}")));
    }

    let stored = engine.update_definitions(|definitions| {
        definitions.check_follower_is_in_time(definition.id)?;
        Ok(may_store(definitions.view(&name))?.then(|| definitions.put_view(definition.clone())))
    });
    let replaced = match stored.await {
        Ok(Some(replaced)) => replaced,
        // After any other failure the definition may have been written.
        Err(error) if !matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) => {
            return Err(error);
        }
        refused => {
            discard(engine, &definition).await;
            // The view was dropped while it was being rebuilt, and building claimed its name again.
            if engine.definitions().await?.view(&name).is_none() {
                release_name(engine, &name).await?;
            }
            return refused.map(drop);
        }
    };
    if let Some(replaced) = replaced {
        discard(engine, &replaced).await;
    }
    if let Err(error) = engine.views.publish(definition.clone()).await {
        tracing::warn!(%error, "a materialized view was built, but is not yet published");
        engine.views.schedule([definition.id]);
    }
    Ok(())
}

/// Drops the view called `name`. Returns false if there was none.
pub(crate) async fn remove(engine: &Engine, name: &ObjectName) -> Result<bool> {
    let removed = engine.update_definitions(|definitions| Ok(definitions.remove_view(name))).await?;
    if let Some(removed) = &removed {
        discard(engine, removed).await;
    }
    // Also without a definition, to finish a statement that a crash cut short.
    Ok(release_name(engine, name).await? || removed.is_some())
}

/// Drops the published results that have `name`. Returns false if there were none.
async fn release_name(engine: &Engine, name: &ObjectName) -> Result<bool> {
    let name = name.table_name();
    let published = engine.warehouse.load_table(&name).await?.is_some_and(|table| is_view(&table));
    Ok(published && engine.warehouse.drop_table(&name).await?)
}

/// Binds a view to its table and its functions as they are now.
async fn define(engine: &Engine, written: WrittenView) -> Result<(ViewDefinition, Table)> {
    let planner = engine.planner_in(&written.default_schema, written.settings.clone()).await?;
    let provider = base_of(&planner.plan_query(written.query.tree.as_ref().clone()).await?)?;
    let reads_a_view = !engine.definitions().await?.plain_views_named_by(&written)?.is_empty();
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
    let definition = ViewDefinition {
        id: Uuid::now_v7(),
        base: Base { name: table.name().into(), uuid: table.uuid(), columns: columns.collect() },
        functions: engine.functions().await?.mentioned_in(&written.query.text),
        written,
        built_on: Utc::now(),
    };
    Ok((definition, table.clone()))
}

/// Registers through a commit of the base, so that every later commit there knows of the view.
async fn build(view: &View, base: &Table) -> Result<()> {
    let definition = &view.definition;
    let follower = (registration(definition.id), definition.states_name().to_string());
    let base = base.alter(Alteration { set_properties: [follower].into(), ..Alteration::default() }).await?;
    view.fill(&SqlTable::new(base)?).await?;
    view.claim_name().await
}

/// Removes the states and the registration of a view that is not defined. Failing to only wastes space.
async fn discard(engine: &Engine, view: &ViewDefinition) {
    let discarded = async {
        engine.warehouse.drop_table(&view.states_name()).await?;
        if let Some(base) = engine.warehouse.load_table(&view.base.name.table_name()).await?
            && followers(&base).any(|id| id == view.id)
        {
            let remove_properties = vec![registration(view.id)];
            base.alter(Alteration { remove_properties, ..Alteration::default() }).await?;
        }
        Ok::<_, Error>(())
    };
    if let Err(error) = discarded.await {
        tracing::warn!(%error, view = %view.name(), "the states of a materialized view were left behind");
    }
}
