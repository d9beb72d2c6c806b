//! What a stream needs of the history of its tables.

use datafusion_pipes_table::{Pin, Table};

use super::claim::OffsetStore;
use super::offset::{Record, State};
use crate::Result;
use crate::context::Context;
use crate::context::definitions::StreamDefinition;

/// What `stream` needs of `table`.
///
/// No consumer moves a stream that has no changes to give, so commits that change no row would gather in the change
/// log. Once there are as many of those as the table `keeps` anyway, the offset is moved past them here.
pub(crate) async fn pin(
    context: &Context,
    stream: &StreamDefinition,
    table: &Table,
    keeps: usize,
) -> Result<Pin> {
    // A crash can leave a registration in a table that the stream no longer follows.
    if stream.tables.iter().all(|followed| followed.id != table.uuid()) {
        return Ok(Pin::Nothing);
    }
    if let Some(record) = Record::load(&context.warehouse, stream).await?
        && record.state.claim.is_none()
        && let Some(&point) = record.state.offset.tables.get(&table.uuid())
        && let Ok(unread) = table.history(point, table.point()?).await?
        && let (later, skipped) = unread.last_unchanged().await?
        && skipped >= keeps.max(1)
    {
        let mut offset = record.state.offset.clone();
        offset.tables.insert(table.uuid(), later);
        record.replace(State { offset, ..record.state.clone() }).await?;
    }
    let offset = OffsetStore { warehouse: &context.warehouse, stream }.offset().await?;
    let point = offset.and_then(|offset| offset.tables.get(&table.uuid()).copied());
    Ok(point.map_or(Pin::Nothing, |point| Pin::From(point.snapshot_id())))
}
