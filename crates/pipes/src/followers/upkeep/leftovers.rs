//! Removes the internal tables and the registrations that a crash left without a definition.
//!
//! A stream or a view that is still being made looks just the same. So the definitions first get a cutoff, which
//! refuses it from then on, and only what they then lack is removed. They say nothing about what belongs to another
//! warehouse that shares the catalog, which is left alone.

use std::time::Duration;

use datafusion_pipes_table::{Alteration, Table, TableName, made_on_ms, ms_ago};
use uuid::Uuid;

use crate::Result;
use crate::context::Context;
use crate::context::definitions::{Definitions, HEALTH_PREFIX, OFFSET_PREFIX, STATES_PREFIX};

/// Removes the followers of `table` that were begun over `retention` ago and never defined, and the unused
/// internal tables of its schema.
pub(crate) async fn remove(context: &Context, table: &Table, retention: Duration) -> Result<()> {
    let internal = context.warehouse.internal_tables(&table.name().namespace).await?;
    // Read after the listing, as a pipeline is defined before it has a table.
    let definitions = context.definitions().await?;
    let is_old = |id, retention| made_on_ms(id).is_none_or(|made_on| made_on < ms_ago(retention));
    let registered = table.followers().map(|(id, _)| id).filter(|_| !table.is_of_another_warehouse());
    let mut unused: Vec<_> =
        registered.filter(|&id| !definitions.has_follower(id) && is_old(id, retention)).collect();
    for name in &internal {
        context.warehouse.abandon_if_old_draft(name).await?;
        if let Some(id) = id_in(name, &[HEALTH_PREFIX]) {
            if definitions.streaming.pipelines().all(|pipeline| pipeline.id != id)
                && load_own(context, name).await?.is_some()
            {
                context.warehouse.drop_table(name).await?;
            }
        } else if let Some(id) = follower_in(name).filter(|&id| !definitions.has_follower(id))
            && let Some(state) = load_own(context, name).await?
            && is_old(id, state.upkeep_settings()?.file_retention)
        {
            unused.push(id);
        }
    }
    if unused.is_empty() {
        return Ok(());
    }

    let fence = |definitions: &mut Definitions| {
        let undefined: Vec<_> = unused.iter().copied().filter(|&id| !definitions.has_follower(id)).collect();
        for &id in &undefined {
            definitions.refuse_followers_up_to(id);
        }
        Ok(undefined)
    };
    let unused = context.update_definitions(fence).await?;
    for name in internal.iter().filter(|name| follower_in(name).is_some_and(|id| unused.contains(&id))) {
        context.warehouse.drop_table(name).await?;
    }
    let registrations = table.followers().filter(|(id, _)| unused.contains(id));
    let remove_properties: Vec<_> = registrations.map(|(_, property)| property.to_owned()).collect();
    if !remove_properties.is_empty() {
        table.alter(Alteration { remove_properties, ..Alteration::default() }).await?;
    }
    Ok(())
}

async fn load_own(context: &Context, name: &TableName) -> Result<Option<Table>> {
    Ok(context.warehouse.load_table(name).await?.filter(|table| !table.is_of_another_warehouse()))
}

fn follower_in(table: &TableName) -> Option<Uuid> {
    id_in(table, &[STATES_PREFIX, OFFSET_PREFIX])
}

fn id_in(table: &TableName, prefixes: &[&str]) -> Option<Uuid> {
    prefixes.iter().find_map(|prefix| table.name.strip_prefix(prefix)?.parse().ok())
}
