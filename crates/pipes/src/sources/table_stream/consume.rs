//! Consumes streams together with a commit to another table.
//!
//! Several streams move together, because one commit of the target decides for all their claims.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::execution::SessionState;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_pipes_exec::stream::StreamScanExec;
use datafusion_pipes_table::{
    Commit, Error as TableError, Outcome, Result as TableResult, Table, TableName, Warehouse,
};
use futures::future::BoxFuture;

use super::claim::{ClaimOutcome, Claimed, INPUT_PREFIX, OffsetStore};
use super::stream::Range;
use super::{Offset, Stream};
use crate::commit::CommitHook;
use crate::context::Context;
use crate::{Error, Result};

/// The changes of a stream from its offset up to `to`, which are the same for every scan of one statement.
#[derive(Debug)]
pub(crate) struct Reading {
    pub(crate) stream: Stream,
    pub(super) to: Offset,
    pub(super) range: Range,
}

impl Reading {
    /// All the changes that `stream` has.
    pub(crate) async fn all(stream: Stream) -> Result<Self> {
        let to = stream.next_offset(&stream.offset, None).await?;
        let range = stream.range(&stream.offset, &to).await?;
        Ok(Self { stream, to, range })
    }

    /// The name of a table whose rows got new ids within these changes.
    pub(super) fn compacted(&self) -> Option<String> {
        let changes = self.range.tables.values().find(|changes| changes.files.ids_changed)?;
        Some(changes.table.table().name().to_string())
    }

    pub(crate) fn scan(
        &self,
        projection: Option<&Vec<usize>>,
        state: SessionState,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let row_id = self.stream.schema().fields().len() - 1;
        if projection.is_none_or(|columns| columns.contains(&row_id))
            && let Some(table) = self.compacted()
        {
            return Err(Error::invalid_input(format!(
                "another engine compacted table {table}, which gave its rows new ids, so METADATA$ROW_ID of stream {} \
                 would not match the ids that it gave before; leave that column out, or {}",
                self.stream.definition.name,
                self.stream.definition.start_afresh()
            )));
        }
        let changes = self.stream.source.changes(&self.range.tables, self.range.wanted)?;
        let name = self.stream.definition.name.to_string();
        Ok(Arc::new(StreamScanExec::try_new(name, changes, projection, state)?))
    }
}

/// The readings that one commit consumes.
pub(crate) struct Consumption {
    warehouse: Warehouse,
    /// In order of id, so that two consumers claim the same streams in the same order.
    readings: Vec<Arc<Reading>>,
}

impl CommitHook for Consumption {
    fn commit<'a>(&'a self, table: &'a Table, commit: &'a Commit) -> BoxFuture<'a, TableResult<Outcome>> {
        Box::pin(self.claim_and_commit(table, commit))
    }
}

impl Consumption {
    pub(crate) fn new(warehouse: &Warehouse, readings: impl IntoIterator<Item = Arc<Reading>>) -> Self {
        let by_id: BTreeMap<_, _> =
            readings.into_iter().map(|reading| (reading.stream.definition.id, reading)).collect();
        Self { warehouse: warehouse.clone(), readings: by_id.into_values().collect() }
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
    async fn claim_and_commit(&self, target: &Table, commit: &Commit) -> TableResult<Outcome> {
        let mut claims = Vec::new();
        let outcome = match self.claim(target, &mut claims).await {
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
        let result = match &outcome {
            Ok(Outcome::Committed(_)) => ClaimOutcome::Landed,
            Err(TableError::UnknownOutcome(..)) => return outcome,
            _ => ClaimOutcome::GivenUp,
        };
        for claimed in claims {
            claimed.settle(result).await;
        }
        outcome
    }

    /// Whether every range could be claimed.
    async fn claim(&self, target: &Table, claims: &mut Vec<Claimed>) -> TableResult<bool> {
        for Reading { stream, to, .. } in self.readings.iter().map(Arc::as_ref) {
            if stream.offset != *to {
                let store = OffsetStore { warehouse: &self.warehouse, stream: &stream.definition };
                let Some(claimed) = store.claim(&stream.offset, to, target).await? else { return Ok(false) };
                claims.push(claimed);
            }
        }
        Ok(true)
    }
}

/// Settles the streams that were consumed into a table which is about to go, and the evidence with it.
///
/// A failure does not stand in the way, so that a table that cannot be read can still be dropped.
pub(crate) async fn settle_into(context: &Context, table: &TableName) {
    let settled = async {
        let Some(table) = context.warehouse.load_table(table).await? else { return Ok(()) };
        let inputs = table.positions(INPUT_PREFIX).await?;
        for stream in context.definitions().await?.streams.values() {
            if inputs.iter().any(|(input, _)| input.0.ends_with(&stream.id.to_string())) {
                OffsetStore { warehouse: &context.warehouse, stream }.settled().await?;
            }
        }
        Ok::<_, Error>(())
    };
    if let Err(error) = settled.await {
        tracing::warn!(%error, %table, "a stream may give the changes again that it last gave to this table");
    }
}
