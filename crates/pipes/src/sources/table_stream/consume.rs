//! Consumes the streams that a writing statement reads.
//!
//! They are found in the plan as it was written, since a stream is consumed whole even if a condition keeps none of
//! its rows. Several streams move together, because one commit of the target decides for all their claims.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::LogicalPlan;
use datafusion_pipes_table::{Commit, Error as TableError, Outcome, Result as TableResult, Table, TableName};

use super::claim::{Claimed, Fate, INPUT_PREFIX, Keeper};
use super::provider::{Reading, StreamTable};
use crate::engine::Engine;
use crate::{Error, Result};

/// The readings of streams that one statement made.
#[derive(Default)]
pub(crate) struct Consumption {
    /// In order of id, so that two statements claim the same streams in the same order.
    pub(super) readings: Vec<Arc<Reading>>,
}

impl Consumption {
    /// What a statement consumes by writing the rows of the unoptimized `plan`.
    pub(crate) fn of(plan: &LogicalPlan) -> Result<Self> {
        let mut readings = BTreeMap::new();
        plan.apply_with_subqueries(|node| {
            if let LogicalPlan::TableScan(scan) = node
                && let Ok(provider) = source_as_provider(&scan.source)
                && let Some(table) = provider.downcast_ref::<StreamTable>()
            {
                readings.insert(table.reading.stream.definition.id, Arc::clone(&table.reading));
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        Ok(Self { readings: readings.into_values().collect() })
    }

    /// Refuses a statement that writes where no commit of ours records what it took.
    pub(crate) fn check_is_empty(&self) -> Result<()> {
        let Some(reading) = self.readings.first() else { return Ok(()) };
        Err(Error::invalid_input(format!(
            "this statement could not consume stream {} exactly once; write straight to a table of the warehouse, \
             which for plain files is one created WITH (format = 'parquet', location = '...')",
            reading.stream.definition.name
        )))
    }

    /// Commits to `target` and moves every stream, or does neither. It is fenced if another consumer came first.
    pub(crate) async fn commit(
        &self,
        engine: &Engine,
        target: &Table,
        commit: &Commit,
    ) -> TableResult<Outcome> {
        let mut claims = Vec::new();
        let outcome = match self.claim(engine, target, &mut claims).await {
            Ok(true) => {
                let mut commit = commit.clone();
                commit.advances.extend(claims.iter().map(|claimed| claimed.advance.clone()));
                target.commit(&commit).await
            }
            Ok(false) => Ok(Outcome::Fenced(Vec::new())),
            // Whatever became of the claim, the target has not been touched.
            Err(TableError::UnknownOutcome(table, why)) => Err(TableError::storage(table.to_string(), why)),
            Err(error) => Err(error),
        };
        let fate = match &outcome {
            Ok(Outcome::Committed(_)) => Fate::Landed,
            Err(TableError::UnknownOutcome(..)) => return outcome,
            _ => Fate::GivenUp,
        };
        for claimed in claims {
            claimed.settle(fate).await;
        }
        outcome
    }

    /// Whether every range could be claimed.
    async fn claim(&self, engine: &Engine, target: &Table, claims: &mut Vec<Claimed>) -> TableResult<bool> {
        for Reading { stream, to, .. } in self.readings.iter().map(Arc::as_ref) {
            if stream.offset != *to {
                let keeper = Keeper { warehouse: &engine.warehouse, stream: &stream.definition };
                let Some(claimed) = keeper.claim(&stream.offset, to, target).await? else { return Ok(false) };
                claims.push(claimed);
            }
        }
        Ok(true)
    }
}

/// Settles the streams that were consumed into a table which is about to go, and the evidence with it.
///
/// A failure does not stand in the way, so that a table that cannot be read can still be dropped.
pub(crate) async fn settle_into(engine: &Engine, table: &TableName) {
    let settled = async {
        let Some(table) = engine.warehouse.load_table(table).await? else { return Ok(()) };
        let inputs = table.positions(INPUT_PREFIX).await?;
        for stream in engine.definitions().await?.streams() {
            if inputs.iter().any(|(input, _)| input.0.ends_with(&stream.id.to_string())) {
                Keeper { warehouse: &engine.warehouse, stream }.settled().await?;
            }
        }
        Ok::<_, Error>(())
    };
    if let Err(error) = settled.await {
        tracing::warn!(%error, %table, "a stream may give the changes again that it last gave to this table");
    }
}
