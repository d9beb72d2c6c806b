//! Writes a view's finished results to the table under its name, for other engines.
//!
//! Without aggregation that appends the new rows. With it, the whole table is rewritten, so a large view waits until
//! enough has changed to pay for that, or until a minute has passed.

use std::time::Duration;

use chrono::Utc;
use datafusion::logical_expr::LogicalPlan;
use datafusion_pipes_exec::table::SqlTable;
use datafusion_pipes_exec::view::{VIEW_MARK, is_view};
use datafusion_pipes_table::{Commit, Error as TableError, IfExists, Inserted, Remove, Table, TableSpec};
use serde::{Deserialize, Serialize};

use super::sources::{every_column, scan, scan_splits};
use super::view::{View, ViewPosition, ViewVersion, try_commit};
use crate::context::definitions::DefinitionStore;
use crate::{Error, ErrorKind, Result};

/// Finishing this many states costs about as much as the commit itself.
const FEW_STATES: u64 = 10_000;
/// How many stored states each new one pays for.
const STATES_PER_NEW_STATE: u64 = 8;
const LONGEST_DELAY: Duration = Duration::from_mins(1);

/// Which states a published table shows.
#[derive(Serialize, Deserialize)]
struct Published {
    states_snapshot: Option<i64>,
    states_added: u64,
    on_ms: i64,
}

impl View {
    /// Takes the view's name in the catalog of tables, unless a view has it already.
    pub(super) async fn claim_name(&self) -> Result<()> {
        let name = self.definition.name().table_name();
        match self.warehouse.create_table(&name, self.published_spec()?, IfExists::Fail).await {
            Err(TableError::TableExists(_)) => self.published_table().await.map(drop),
            created => Ok(created.map(drop)?),
        }
    }

    /// How much longer publishing should wait; `None` if there is nothing to publish.
    pub(super) async fn publication_delay(&self, version: &ViewVersion) -> Result<Option<Duration>> {
        let stored = ViewPosition::<Published>::of(&self.published_table().await?).await?;
        let Some(last) = self.own(stored.as_ref()) else {
            return Ok(Some(Duration::ZERO));
        };
        let new = version.absorbed.state.states_added.saturating_sub(last.states_added);
        let stored = version.states.table().row_count().unwrap_or(0);
        if new == 0 {
            return Ok(None);
        }
        if !self.plan.aggregates() || stored <= FEW_STATES.max(new.saturating_mul(STATES_PER_NEW_STATE)) {
            return Ok(Some(Duration::ZERO));
        }
        let waited = Duration::from_millis(Utc::now().timestamp_millis().abs_diff(last.on_ms));
        Ok(Some(LONGEST_DELAY.saturating_sub(waited)))
    }

    /// Makes the published table show the states of `version`, or later ones.
    pub(super) async fn publish(&self, version: &ViewVersion, definitions: &DefinitionStore) -> Result<()> {
        let (states, states_added) = (&version.states, version.absorbed.state.states_added);
        loop {
            let mut table = SqlTable::new(self.published_table().await?)?;
            let mut stored = ViewPosition::<Published>::of(table.table()).await?;
            // Read after the position, so that whatever replaces the view later also fences this commit.
            let current = definitions.read().await?.views.get(self.definition.name()).map(|view| view.id);
            if current != Some(self.definition.id) {
                return Ok(());
            }
            if table.columns() != self.plan.columns() {
                let replaced = self
                    .warehouse
                    .create_table(table.table().name(), self.published_spec()?, IfExists::Replace)
                    .await?;
                (table, stored) = (SqlTable::new(replaced)?, None);
            }
            let last = self.own(stored.as_ref());
            if last.is_some_and(|last| last.states_added >= states_added) {
                return Ok(());
            }

            let (rows, remove) = self.changes_since(last, states).await?;
            let files = self.write(self.compile(&rows).await?, &table).await?;
            let published = Published {
                states_snapshot: states.table().snapshot_id(),
                states_added,
                on_ms: Utc::now().timestamp_millis(),
            };
            let advances = vec![self.advance(stored.as_ref().map(|stored| &stored.position), &published)?];
            if try_commit(table.table(), Commit { files, advances, remove, ..Commit::default() }).await? {
                return Ok(());
            }
        }
    }

    /// The rows to add to the published table, and those to take out.
    async fn changes_since(
        &self,
        last: Option<&Published>,
        states: &SqlTable,
    ) -> Result<(LogicalPlan, Remove)> {
        if let Some(last) = last.filter(|_| !self.plan.aggregates())
            && let Inserted::Rows(splits) =
                states.table().inserted_since(last.states_snapshot, &every_column(states)).await?
        {
            return Ok((scan_splits(states, splits)?, Remove::Nothing));
        }
        Ok((self.plan.results(scan(states.clone())?)?, Remove::All))
    }

    /// What `stored` says, unless it speaks of a view that this one replaced.
    fn own<'a>(&self, stored: Option<&'a ViewPosition<Published>>) -> Option<&'a Published> {
        stored.filter(|stored| stored.position.epoch == self.definition.id).map(|stored| &stored.state)
    }

    async fn published_table(&self) -> Result<Table> {
        let name = self.definition.name();
        match self.warehouse.load_table(&name.table_name()).await? {
            Some(table) if is_view(&table) => Ok(table),
            Some(_) => Err(super::lifecycle::taken_by_table(name)),
            None => Err(Error::new(
                ErrorKind::NotFound,
                format!(
                    "the table of materialized view {name} was dropped; ALTER MATERIALIZED VIEW {name} REFRESH restores it"
                ),
            )),
        }
    }

    fn published_spec(&self) -> Result<TableSpec> {
        self.table_spec(self.plan.columns().to_vec(), VIEW_MARK)
    }
}
