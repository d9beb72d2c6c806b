//! Runs a pipeline in the foreground until it has caught up.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::attempt::pauses;
use super::health::{self, Event};
use super::intake::Until;
use super::{Fault, Pipeline};
use crate::engine::{Engine, ObjectName};
use crate::error::{ErrorKind, Result};
use crate::ingest::{KEPT_EXAMPLES, Lane};
use crate::{Pipes, RejectedRecord, UnfinishedFile};

/// Someone is waiting, so a passing fault is not waited out for long.
const RETRIES: usize = 2;

/// What one call of [`Pipes::drain`] committed.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DrainReport {
    /// Records read, whatever became of them.
    pub records: u64,
    /// Rows added to the table.
    pub rows_inserted: u64,
    /// Records that gave no row, because of WHERE, an inner join or an empty FLATTEN.
    pub records_filtered: u64,
    /// Records set aside as bad.
    pub records_rejected: u64,
    /// Messages that had no value.
    pub tombstones: u64,
    /// The first few of the rejected records.
    pub first_rejected: Vec<RejectedRecord>,
    /// What to select from to see all of them, unless they are not kept: `ERROR_TABLE(t)`.
    pub error_table: Option<String>,
    /// Files that end in the middle of a record. A later run takes that record, once it is complete.
    pub unfinished: Vec<UnfinishedFile>,
}

impl DrainReport {
    pub(super) fn add(&mut self, lane: &Lane) {
        let committed = lane.committed();
        self.records += committed.counts.records;
        self.rows_inserted += committed.counts.rows;
        self.records_filtered += committed.counts.filtered;
        self.records_rejected += committed.counts.rejected;
        self.tombstones += committed.counts.tombstones;
        self.first_rejected.extend(committed.first_rejected);
        self.first_rejected.truncate(KEPT_EXAMPLES);
    }
}

impl Pipes {
    /// Runs a pipeline, started or not, until all that its source holds now is committed.
    ///
    /// Other processes may run it meanwhile. If this fails, what came before the failure is committed.
    pub async fn drain(&self, pipeline: &str) -> Result<DrainReport> {
        let name = self.engine.resolve_text(pipeline)?;
        drain(&self.engine, &name).await
    }
}

fn drain<'a>(engine: &'a Arc<Engine>, name: &'a ObjectName) -> BoxFuture<'a, Result<DrainReport>> {
    Box::pin(async move {
        let (mut report, mut pauses) = (DrainReport::default(), pauses().take(RETRIES));
        loop {
            let pipeline = Pipeline::find(&engine.definitions().await?.streaming, name)?;
            if engine.table(&pipeline.sink()?.table).await?.is_none() {
                pipeline.prepare(engine).await?;
            }
            match pipeline.attempt(engine, Until::CaughtUp, &CancellationToken::new(), &mut report).await {
                Ok(()) => {
                    health::record(engine, &pipeline, Event::Recovered).await;
                    if pipeline.definition.failure.is_some() {
                        pipeline.set_failure(engine, None).await?;
                    }
                    return Ok(report);
                }
                Err(Fault::Overtaken) => {}
                Err(Fault::Lasting(error)) => return Err(error),
                Err(Fault::Passing(error)) => match (error.kind(), pauses.next()) {
                    (ErrorKind::InvalidInput | ErrorKind::NotFound, _) | (_, None) => {
                        health::record(engine, &pipeline, Event::GaveUp(&error)).await;
                        return Err(error);
                    }
                    (_, Some(pause)) => tokio::time::sleep(pause).await,
                },
            }
        }
    })
}
