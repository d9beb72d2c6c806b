//! Absorbs, merges and publishes behind the commits, which never wait for it.
//!
//! Commits that come while a view is being updated, or in the pause after that, share its next update. A failure
//! loses nothing, since reads do not depend on this work.

use std::sync::Arc;
use std::time::Duration;

use datafusion_pipes_table::Table;
use futures::future::BoxFuture;
use uuid::Uuid;

use super::Views;
use crate::commit::CommitListener;
use crate::followers::Registration;
use crate::{ErrorKind, Result};

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(10);

impl CommitListener for Views {
    fn committed(self: Arc<Self>, table: &Table) {
        Registration::views_of(table).for_each(|id| self.schedule(id, Duration::ZERO));
    }
}

impl Views {
    /// Has a view updated after `delay`.
    pub(super) fn schedule(self: &Arc<Self>, id: Uuid, delay: Duration) {
        let views = Arc::downgrade(self);
        if self.scheduler.since_shutdown().is_none() {
            self.scheduler.add(id, delay, async move {
                if let Some(views) = views.upgrade() {
                    views.run_job(id).await;
                }
            });
        }
    }

    /// Updates every view that is waiting for it, and ends the background work.
    pub(crate) async fn shutdown(&self) {
        self.scheduler.make_all_due();
        self.scheduler.shutdown(|_| false).await;
    }

    fn run_job(self: Arc<Self>, id: Uuid) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let delay = self.update(id).await.unwrap_or_else(|error| {
                tracing::warn!(%error, "a materialized view could not be brought up to date");
                // The next insert tries again anyway, so only an error that may go away by itself needs a timer.
                matches!(error.kind(), ErrorKind::Retry | ErrorKind::Other).then_some(RETRY_DELAY)
            });
            self.scheduler.pause(id, self.commit_interval.min(LONGEST_PAUSE));
            if let Some(delay) = delay {
                self.schedule(id, delay);
            }
        })
    }

    /// Does what is due for one view, and says when to come back if something was put off.
    async fn update(&self, id: Uuid) -> Result<Option<Duration>> {
        let definitions = self.definitions.read().await?;
        let Some(definition) = definitions.views.values().find(|view| view.id == id) else { return Ok(None) };
        let view = self.plan(definition.clone()).await?;
        let version = view.absorb().await?;
        view.merge_files(&version.states).await?;
        match view.publication_delay(&version).await? {
            Some(Duration::ZERO) => view.publish(&version, &self.definitions).await.map(|()| None),
            later => Ok(later),
        }
    }
}
