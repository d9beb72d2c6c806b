//! Tells the host of a table's commits: this process's at once, and any other's within the commit interval.

use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes_exec::table::Lake;
use datafusion_pipes_table::{Table, TableCommit};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::broadcast;
use uuid::Uuid;

use crate::commit::CommitListener;
use crate::context::{Context, ObjectName};
use crate::{Error, ErrorKind, Result};

/// A subscriber that falls further behind than this looks at its table anyway.
const BUFFERED_SIGNALS: usize = 64;

/// Wakes the subscribers of the table that has changed or, given none, all of them.
pub(crate) struct Subscriptions(broadcast::Sender<Option<Uuid>>);

impl CommitListener for Subscriptions {
    fn committed(self: Arc<Self>, table: &Table) {
        _ = self.0.send(Some(table.uuid()));
    }
}

impl Subscriptions {
    pub(crate) fn new() -> Self {
        Self(broadcast::Sender::new(BUFFERED_SIGNALS))
    }

    /// Lets the subscribers see that the pipes have been shut down.
    pub(crate) fn wake_all(&self) {
        _ = self.0.send(None);
    }

    pub(crate) async fn subscribe(
        &self,
        context: &Context,
        table: &str,
    ) -> Result<BoxStream<'static, Result<TableCommit>>> {
        let signals = self.0.subscribe();
        let seen = context.require_table(&context.resolve_text(table)?).await?.table().clone();
        let subscriber =
            Subscriber { lake: context.lake.clone(), interval: context.commit_interval, signals, seen };
        let rounds = stream::unfold(Some(subscriber), |subscriber| async {
            let mut subscriber = subscriber?;
            let is_last = subscriber.wait().await;
            let commits = subscriber.look().await;
            let is_gone = commits.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
            Some((commits, (!is_last && !is_gone).then_some(subscriber)))
        });
        Ok(rounds.map_ok(|commits| stream::iter(commits).map(Ok)).try_flatten().boxed())
    }
}

struct Subscriber {
    lake: Lake,
    interval: Duration,
    signals: broadcast::Receiver<Option<Uuid>>,
    /// The version whose commits it has been given.
    seen: Table,
}

impl Subscriber {
    /// Waits until the table may have changed, and returns whether the pipes have ended.
    async fn wait(&mut self) -> bool {
        let signalled = async {
            loop {
                match self.signals.recv().await {
                    Ok(Some(table)) if table != self.seen.uuid() => {}
                    signal => return signal == Err(broadcast::error::RecvError::Closed),
                }
            }
        };
        self.lake.is_shut_down()
            || tokio::time::timeout(self.interval, signalled).await == Ok(true)
            || self.lake.is_shut_down()
    }

    async fn look(&mut self) -> Result<Vec<TableCommit>> {
        let Some(latest) = self.seen.reload().await?.filter(|latest| latest.uuid() == self.seen.uuid())
        else {
            let message = format!(
                "table {} was dropped or replaced; subscribe again",
                ObjectName::from(self.seen.name())
            );
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        let commits = latest.commits_since(&self.seen);
        self.seen = latest;
        Ok(commits)
    }
}
