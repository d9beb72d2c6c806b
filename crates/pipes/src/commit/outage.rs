//! Retries a commit through an outage of its catalog.
//!
//! Most inputs can be read again after a failed commit, but the records of some exist nowhere else. Their commit is
//! retried for as long as one of their writers lives. That is safe even after an unknown outcome, because the commit
//! moves their positions, and so can land only once.

use std::time::Duration;

use datafusion_pipes_table::{Commit, Error as TableError, Outcome, Table};
use futures::future::BoxFuture;

use super::{Committers, InputWriter, WriterError};
use crate::context::Backoff;
use crate::error::{Error, Result};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(5) };

/// After an error the outcome may be unknown, so the files must stay.
pub(super) fn commit<'a>(
    committers: &'a Committers,
    table: &'a Table,
    commit: &'a Commit,
    writers: &'a [&InputWriter],
) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(async move {
        let mut delays = BACKOFF.delays();
        // The error of an earlier attempt that may have landed.
        let mut unknown: Option<Error> = None;
        loop {
            let failure = match (table.commit(commit).await, &unknown) {
                (Ok(Outcome::Fenced(_)), Some(unknown)) => match version_with(table, commit).await {
                    Ok(latest) => {
                        let latest = latest.ok_or_else(|| unknown.clone())?;
                        committers.listeners.notify(&latest);
                        return Ok(Outcome::Committed(latest));
                    }
                    Err(failure) => failure,
                },
                (Ok(Outcome::Replaced), Some(unknown)) => return Err(unknown.clone()),
                (Ok(outcome), _) => return Ok(outcome),
                (Err(failure), _) => failure,
            };
            let is_unknown = matches!(failure, TableError::UnknownOutcome(..));
            let is_retryable =
                is_unknown || matches!(failure, TableError::Storage(..) | TableError::Conflict(..));
            let failure = Error::from(failure);
            if is_unknown {
                unknown = Some(failure.clone());
            }
            let mut waiting = writers.to_vec();
            waiting.retain(|writer| writer.properties.retries_through_outage && writer.check().is_ok());
            if !is_retryable || waiting.is_empty() || committers.check_running().is_err() {
                return Err(unknown.unwrap_or(failure));
            }
            tracing::warn!(table = %table.name(), error = %failure, "a commit failed, and will be tried again");
            let cause = table.health().failure.map_or_else(|| failure.to_string(), |failure| failure.message);
            for writer in waiting {
                writer.report(WriterError::Delayed(&cause));
            }
            tokio::time::sleep(delays.next().unwrap_or(BACKOFF.longest)).await;
        }
    })
}

/// The latest version, if it shows that `commit` has landed. Only this writer can have stored such a position.
async fn version_with(table: &Table, commit: &Commit) -> Result<Option<Table>, TableError> {
    let Some(latest) = table.reload().await?.filter(|latest| latest.uuid() == table.uuid()) else {
        return Ok(None);
    };
    for advance in &commit.advances {
        if latest.position(&advance.input).await? == advance.to {
            latest.publish().await?;
            return Ok(Some(latest));
        }
    }
    Ok(None)
}
