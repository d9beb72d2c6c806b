//! The entry point, which owns the services and only delegates to them. Nothing else in the crate imports it.

mod builder;
mod following;
mod ingestion;
mod install;
mod session;
mod worker;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::{self, Instant};

pub use self::builder::PipesBuilder;
pub use self::session::Session;
pub use self::worker::{Configure, Worker};
use crate::context::Context;
use crate::followers::commits::Subscriptions;
use crate::followers::upkeep::Upkeep;
use crate::followers::views::Views;
use crate::pipeline::Runners;
use crate::runtime::Runtime;
use crate::{Error, ErrorKind, Result};

/// A warehouse of tables and pipes, installed on a DataFusion session.
///
/// Clones are cheap and share everything, the main session's settings included.
///
/// ```no_run
/// use datafusion_pipes::Pipes;
/// use datafusion_pipes::datafusion::prelude::SessionContext;
///
/// # async fn example() -> datafusion_pipes::Result<()> {
/// let ctx = SessionContext::new();
/// let pipes = Pipes::builder("warehouse").install(&ctx).await?;
/// pipes.sql("CREATE TABLE IF NOT EXISTS readings (device STRING, celsius FLOAT)").await?;
/// pipes.sql("INSERT INTO readings VALUES ('press-1', 71.4)").await?;
/// ctx.sql("SELECT * FROM lake.public.readings").await?.show().await?;
/// pipes.shutdown().await
/// # }
/// ```
#[derive(Clone)]
pub struct Pipes {
    context: Arc<Context>,
    runtime: Arc<Runtime>,
    views: Arc<Views>,
    upkeep: Arc<Upkeep>,
    runners: Arc<Runners>,
    subscriptions: Arc<Subscriptions>,
}

impl Pipes {
    /// Commits what the channels and pipelines have accepted, does the upkeep that is due, and ends every background task.
    ///
    /// It fails if a channel has accepted records that did not land, now or earlier, and has not been resumed since.
    /// Its tables can still be read, until pipes are installed under their name again.
    pub async fn shutdown(&self) -> Result<()> {
        self.shutdown_within(Duration::MAX).await
    }

    /// As [`shutdown`](Self::shutdown), but gives up after `timeout`. That is an error if commits are still
    /// outstanding. Upkeep that is cut short is left to the next process.
    pub fn shutdown_within(&self, timeout: Duration) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let began = Instant::now();
            let committing = async {
                // A slow pipeline must not use up the channels' time.
                self.runtime.committers.hasten();
                self.runners.shutdown().await;
                self.runtime.shutdown().await
            };
            let committed = time::timeout(timeout, committing).await;
            self.context.lake.shut_down();
            self.subscriptions.wake_all();
            let committed = committed.map_err(|_| {
                let message = format!(
                    "not all accepted records were committed within {timeout:?} of the shutdown; \
                     producers must resume after their committed offsets"
                );
                Error::new(ErrorKind::ReopenChannel, message)
            })?;
            // Views come after the writers, so that they absorb the last commits, and upkeep after all of them.
            let tidying = async {
                self.views.shutdown().await;
                self.upkeep.shutdown().await;
            };
            _ = time::timeout(timeout.saturating_sub(began.elapsed()), tidying).await;
            committed
        })
    }

    /// The warehouse's own secret, with which servers sign what must outlive them. If it has none yet,
    /// `random` becomes that.
    ///
    /// Whoever can read the warehouse can read it, so never pass a user's secret.
    pub fn shared_secret(&self, random: [u8; 32]) -> BoxFuture<'_, Result<[u8; 32]>> {
        Box::pin(self.context.shared_secret(random))
    }
}

// It does not print the warehouse's location, as a URL may hold credentials.
impl fmt::Debug for Pipes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipes")
            .field("commit_interval", &self.context.commit_interval)
            .finish_non_exhaustive()
    }
}
