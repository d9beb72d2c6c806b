//! The index of one dimension of a binding.

use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion_pipes_exec::table::SqlTable;
use datafusion_pipes_streaming::pipe::{Dimension, LookupIndex, PipePlan, RefreshedIndex};
use datafusion_pipes_table::Table;

use super::BoundPipe;
use super::reading::Reading;
use crate::context::Limits;
use crate::error::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(in crate::runtime) struct LoadedIndex {
    index: Index,
    /// The dimension's snapshot that it holds, if that is a stored table and has one.
    pub(in crate::runtime) snapshot: Option<i64>,
    pub(super) read: Reading,
}

#[derive(Clone)]
enum Index {
    /// Of one version, so a change to the table takes a new binding.
    Stored(Arc<LookupIndex>),
    Host(Arc<RefreshedIndex>),
}

impl LoadedIndex {
    /// Takes over the index of `earlier`, if that will do.
    pub(super) async fn load(
        dimension: &Dimension,
        plan: &PipePlan,
        limits: Limits,
        earlier: Option<&BoundPipe>,
    ) -> Result<Self> {
        let table = dimension.provider.downcast_ref::<SqlTable>().map(SqlTable::table);
        let known =
            earlier.and_then(|bound| bound.dimensions().find(|(known, _)| known.has_layout_of(dimension)));
        let (read, max_bytes) = (Reading::of(table.cloned()), limits.max_dimension_bytes);
        let index = match (known.map(|(_, loaded)| (&loaded.index, loaded)), table) {
            (Some((Index::Stored(_), loaded)), Some(_)) if loaded.read.still_holds(table) => {
                return Ok(loaded.clone());
            }
            (Some((Index::Host(index), loaded)), None)
                if index.is_running() && earlier.is_some_and(|it| it.limits == limits) =>
            {
                index.follow(dimension);
                return Ok(Self { read, ..loaded.clone() });
            }
            (_, Some(_)) => {
                Index::Stored(Arc::new(LookupIndex::load(dimension, plan.state(), max_bytes).await?))
            }
            (_, None) => Index::Host(Arc::new(
                RefreshedIndex::load(dimension, plan.state(), max_bytes).await.map_err(unreadable)?,
            )),
        };
        let loaded = Self { index, snapshot: table.and_then(Table::snapshot_id), read };
        if !loaded.current()?.faults().is_empty() {
            tracing::warn!(
                dimension = dimension.name,
                "a dimension has a key that is repeated or cannot be cast; SYSTEM$PIPE_STATUS names it"
            );
        }
        Ok(loaded)
    }

    pub(super) fn current(&self) -> Result<Arc<LookupIndex>> {
        match &self.index {
            Index::Stored(index) => Ok(Arc::clone(index)),
            Index::Host(index) => {
                index.current().map_err(|error| Error::from(error).with_kind(ErrorKind::Retry))
            }
        }
    }

    /// Whether what keeps it fresh, if it needs that, still runs.
    pub(super) fn is_running(&self) -> bool {
        !matches!(&self.index, Index::Host(index) if !index.is_running())
    }
}

/// A table of the host's may fail for any reason, and only a refusal of the plan is the caller's to correct.
fn unreadable(error: DataFusionError) -> Error {
    let is_refusal = matches!(error.find_root(), DataFusionError::Plan(_));
    let error = Error::from(error);
    if is_refusal { error } else { error.with_kind(ErrorKind::Retry) }
}
