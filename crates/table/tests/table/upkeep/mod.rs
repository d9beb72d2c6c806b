//! Compacting, expiring and sweeping, and all that they must spare.

mod change_log;
mod compacting;
mod expiring;
mod sweeping;

use std::time::Duration;

use datafusion_pipes_table::{Alteration, Effort, Pins, Result, Swept, Table};

/// Carries out every compaction that is due. Returns the table, and how many rows were rewritten.
async fn compact(table: &Table, effort: Effort) -> Result<(Table, u64)> {
    let (mut latest, mut rows) = (table.clone(), 0);
    for compaction in table.plan_compaction(&table.upkeep_settings()?, effort).await? {
        let (table, compacted) = table.compact(&compaction).await?;
        (latest, rows) = (table, rows + compacted.rows);
    }
    Ok((latest, rows))
}

/// Expires all that may be, and returns how many snapshots that is.
async fn expire(table: &Table, pins: &Pins) -> Result<usize> {
    let settings = table.upkeep_settings()?.retaining(Duration::ZERO);
    table.expire_snapshots(&settings, pins, Effort::Thorough).await
}

/// Leaves nothing that the current version does not need.
pub(crate) async fn vacuum(table: &Table) -> Result<Swept> {
    expire(table, &Pins::new()).await?;
    tick().await;
    table.sweep(Duration::ZERO).await
}

/// Lets the clock move on, as ages count whole milliseconds.
pub(crate) async fn tick() {
    tokio::time::sleep(Duration::from_millis(2)).await;
}

pub(crate) async fn set(table: &Table, key: &str, value: &str) -> Table {
    let set_properties = [(key.to_owned(), value.to_owned())].into();
    table.alter(Alteration { set_properties, ..Alteration::default() }).await.unwrap()
}
