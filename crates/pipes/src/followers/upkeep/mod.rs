//! Keeps tables small, behind their commits and on demand.
//!
//! The table crate has the steps. This module knows what a table alone cannot: where its streams and views stand,
//! which internal tables are still in use, and when to run.

mod background;
pub(crate) mod leftovers;

use datafusion_pipes_table::{Effort, Pin, Pins, Table, UpkeepSettings};
use uuid::Uuid;

pub(crate) use self::background::Upkeep;
use super::views;
use crate::Result;
use crate::context::Context;
use crate::context::definitions::STATES_PREFIX;
use crate::sources::table_stream;

/// Expires the snapshots of a table that its settings do not keep, and logs what its followers need of them.
pub(crate) async fn expire(
    context: &Context,
    table: &Table,
    settings: &UpkeepSettings,
    effort: Effort,
) -> Result<usize> {
    if !table.has_spare_history(settings, effort) {
        return Ok(0);
    }
    let mut pins = Pins::new();
    for (id, _) in table.followers() {
        // One that is not defined may be about to be, and so keeps everything.
        let Some(mut pin) = pin_of(context, id, table, settings).await? else { continue };
        if let Pin::From(Some(snapshot_id)) = pin
            && table.has_lost(id, snapshot_id).await?
            && pin_of(context, id, table, settings).await? == Some(pin)
        {
            pin = Pin::Nothing;
        }
        pins.insert(id, pin);
    }
    Ok(table.expire_snapshots(settings, &pins, effort).await?)
}

async fn pin_of(
    context: &Context,
    follower: Uuid,
    table: &Table,
    settings: &UpkeepSettings,
) -> Result<Option<Pin>> {
    let definitions = context.definitions().await?;
    if let Some(view) = definitions.views.values().find(|view| view.id == follower) {
        return views::pin(&context.warehouse, view).await.map(Some);
    }
    let Some(stream) = definitions.streams.values().find(|stream| stream.id == follower) else {
        return Ok(None);
    };
    table_stream::pin(context, stream, table, settings.min_snapshots).await.map(Some)
}

/// The latest version of a table and, if it has one, of its error table, which is kept by the same settings.
/// Whatever a crash left unpublished is carried out.
pub(crate) async fn with_errors(table: &Table) -> Result<Vec<Table>> {
    let Some(table) = table.latest().await? else { return Ok(Vec::new()) };
    let errors = table.errors().await?;
    Ok([table].into_iter().chain(errors).collect())
}

/// Whether compacting `table` is upkeep's job. A view merges its own states, which combines their groups too.
pub(crate) fn may_compact(table: &Table) -> bool {
    !table.name().name.starts_with(STATES_PREFIX)
}
