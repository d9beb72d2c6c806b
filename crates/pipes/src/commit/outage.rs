//! Carries a round of channels through an outage of its catalog.
//!
//! A load or a pipeline can read its input again, but a channel's records may exist nowhere else. So their commit is
//! repeated for as long as one of the channels lives. That is safe even after an unknown outcome, because the commit
//! moves their positions, and so can land only once.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use datafusion_pipes_table::{Commit, Error as TableError, Outcome, Table};
use futures::future::BoxFuture;

use super::lane::Lane;
use super::progress::InputKind;
use crate::engine::Engine;
use crate::error::{Error, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// After an error the outcome may be unknown, so the files must stay.
pub(super) fn commit<'a>(
    engine: &'a Engine,
    table: &'a Table,
    commit: &'a Commit,
    lanes: Vec<&'a Arc<Lane>>,
) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(async move {
        let pauses = ExponentialBuilder::new().with_min_delay(FIRST_PAUSE).with_max_delay(LONGEST_PAUSE);
        let mut pauses = pauses.without_max_times().with_jitter().build();
        let mut doubt: Option<Error> = None;
        loop {
            let failure = match (table.commit(commit).await, &doubt) {
                (Ok(Outcome::Fenced(_)), Some(doubt)) => match version_with(table, commit).await {
                    Ok(latest) => return latest.map(Outcome::Committed).ok_or_else(|| doubt.clone()),
                    Err(failure) => failure,
                },
                (Ok(Outcome::Replaced), Some(doubt)) => return Err(doubt.clone()),
                (Ok(outcome), _) => return Ok(outcome),
                (Err(failure), _) => failure,
            };
            let is_unknown = matches!(failure, TableError::UnknownOutcome(..));
            let may_pass =
                is_unknown || matches!(failure, TableError::Storage(..) | TableError::Conflict(..));
            let failure = Error::from(failure);
            if is_unknown {
                doubt = Some(failure.clone());
            }
            let is_waiting = |lane: &&&Arc<Lane>| lane.kind == InputKind::Channel && lane.check().is_ok();
            let channels: Vec<_> = lanes.iter().filter(is_waiting).collect();
            if !may_pass || channels.is_empty() || engine.ingest.check_running().is_err() {
                return Err(doubt.unwrap_or(failure));
            }
            tracing::warn!(table = %table.name(), error = %failure, "a commit failed, and will be tried again");
            let cause = table.health().failure.map_or_else(|| failure.to_string(), |failure| failure.message);
            for channel in channels {
                channel.delay(&cause);
            }
            tokio::time::sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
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
