//! Runs a pipeline in the foreground until it has caught up.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::attempt::{Attempt, BACKOFF};
use super::health::Event;
use super::{Pipeline, Runners};
use crate::commit::{KEPT_EXAMPLES, RejectedRecord, Summary};
use crate::error::{ErrorKind, Result};
use crate::sources::{SkippedRows, SourceContext, SourceError, UnfinishedFile, Until};

/// The caller is waiting, so a retryable error is retried only this often.
const RETRIES: usize = 2;

/// What one call of [`Pipes::drain`](crate::Pipes::drain) committed.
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
    /// The rows of CSV files that were no records.
    pub skipped_rows: SkippedRows,
    /// The columns that are NULL in every row that was added.
    pub unfilled_columns: Vec<String>,
}

impl DrainReport {
    /// Adds the result of one attempt, which meant to fill these `columns`.
    pub(super) fn add(&mut self, context: SourceContext, columns: Vec<(usize, String)>) {
        let summary = context.summary();
        let unfilled = summary.unfilled(columns);
        let Summary { counts, first_rejected, .. } = summary;
        match (self.rows_inserted, counts.rows) {
            (0, _) => self.unfilled_columns = unfilled,
            (_, 1..) => self.unfilled_columns.retain(|column| unfilled.contains(column)),
            _ => {}
        }
        self.skipped_rows.add(context.skipped);
        self.records += counts.records;
        self.rows_inserted += counts.rows;
        self.records_filtered += counts.filtered;
        self.records_rejected += counts.rejected;
        self.tombstones += counts.tombstones;
        self.first_rejected.extend(first_rejected);
        self.first_rejected.truncate(KEPT_EXAMPLES);
        self.unfinished = context.unfinished;
    }
}

impl Runners {
    pub(crate) fn drain<'a>(self: &'a Arc<Self>, name: &'a str) -> BoxFuture<'a, Result<DrainReport>> {
        Box::pin(async move {
            let context = &self.runtime.context;
            let name = context.resolve_text(name)?;
            let (mut report, mut delays) = (DrainReport::default(), BACKOFF.delays().take(RETRIES));
            loop {
                let pipeline = Pipeline::find(&context.definitions().await?.streaming, &name)?;
                if context.table(&pipeline.sink()?.table).await?.is_none() {
                    pipeline.prepare(context).await?;
                }
                let attempt = Attempt { runners: Arc::clone(self), pipeline: Arc::new(pipeline) };
                match attempt.run(Until::CaughtUp, &CancellationToken::new(), &mut report).await {
                    Ok(()) => {
                        attempt.record(Event::Recovered).await;
                        if attempt.pipeline.definition.failure.is_some() {
                            attempt.set_failure(None).await?;
                        }
                        return Ok(report);
                    }
                    Err(SourceError::Fenced) => {}
                    Err(SourceError::Fatal(error)) => return Err(error),
                    Err(SourceError::Retryable(error)) => match (error.kind(), delays.next()) {
                        (ErrorKind::InvalidInput | ErrorKind::NotFound, _) | (_, None) => {
                            attempt.record(Event::GaveUp(&error)).await;
                            return Err(error);
                        }
                        (_, Some(delay)) => tokio::time::sleep(delay).await,
                    },
                }
            }
        })
    }
}
