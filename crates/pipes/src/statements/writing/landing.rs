//! The one commit of every statement that writes rows, and running the statement again when it loses a race.

use std::time::{Duration, Instant};

use datafusion::logical_expr::LogicalPlan;
use datafusion_pipes_table::{Commit, Error as TableError, Outcome, Remove, Table};

use crate::commit::CommitHook;
use crate::context::{Backoff, Context, ObjectName};
use crate::followers::streams::StreamTable;
use crate::{Error, ErrorKind, Result};

/// A statement gives up once it has lost this many races, over at least this long.
const ATTEMPTS: u32 = 10;
const TIMEOUT: Duration = Duration::from_mins(1);
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(10), longest: Duration::from_millis(50) };

/// How one run of a statement ended.
#[must_use]
pub(crate) enum Attempt<T> {
    Done(T),
    /// Another statement came first. Nothing landed, and this one has to be planned and run anew.
    Again,
}

impl<T> Attempt<T> {
    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Attempt<U> {
        match self {
            Self::Done(value) => Attempt::Done(change(value)),
            Self::Again => Attempt::Again,
        }
    }
}

/// Runs a statement until it is done.
pub(crate) async fn until_done<T, F>(attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<Attempt<T>>>,
{
    until_done_or("run it again", attempt).await
}

/// The same, with a `remedy` of its own for when it gives up.
pub(super) async fn until_done_or<T, F>(remedy: &str, attempt: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<Attempt<T>>>,
{
    let (started, mut attempts, mut delays) = (Instant::now(), 0, BACKOFF.delays());
    while attempts < ATTEMPTS || started.elapsed() < TIMEOUT {
        if let Attempt::Done(value) = attempt().await? {
            return Ok(value);
        }
        attempts += 1;
        tokio::time::sleep(delays.next().unwrap_or(BACKOFF.longest)).await;
    }
    Err(Error::new(
        ErrorKind::Retry,
        format!(
            "other statements came first {attempts} times in a row, so this one changed nothing; {remedy}"
        ),
    ))
}

/// Commits what a statement wrote to `table` from the rows of `source`. Files that cannot land are deleted.
pub(super) async fn land(
    context: &Context,
    source: Option<&LogicalPlan>,
    table: &Table,
    commit: Commit,
) -> Result<Attempt<()>> {
    let consumption = StreamTable::consumed_by(&context.warehouse, source)?;
    let refusal = match consumption.commit(table, &commit).await {
        Ok(Outcome::Committed(table)) => {
            return Ok(Attempt::Done(Box::pin(table.check_is_published()).await?));
        }
        // The files may be the table's by now.
        Err(error @ TableError::UnknownOutcome(..)) => {
            context.note_change();
            return Err(error.into());
        }
        Err(TableError::Conflict(..)) if commit.remove != Remove::Nothing => {
            table.hold_compaction().await.map(|()| Attempt::Again).map_err(Error::from)
        }
        Ok(Outcome::Fenced(_)) | Err(TableError::Conflict(..) | TableError::Expired(_)) => Ok(Attempt::Again),
        Ok(Outcome::Replaced) => Err(Error::invalid_input(format!(
            "table {} was dropped or replaced during the statement, which changed nothing",
            ObjectName::from(table.name())
        ))),
        Err(error) => Err(error.into()),
    };
    table.discard([commit.files, commit.rewritten].concat()).await;
    refusal
}
