//! What the tasks of every layer need: a blocking thread, the clock, and the delays between retries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use datafusion::common::runtime::SpawnedTask;

use crate::{Error, Result};

/// Delays between retries, which double from `first` up to `longest`.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    pub(crate) fn builder(self) -> ExponentialBuilder {
        ExponentialBuilder::new().with_min_delay(self.first).with_max_delay(self.longest)
    }

    /// Endless delays with jitter, so that competing processes do not retry in step.
    pub(crate) fn delays(self) -> impl Iterator<Item = Duration> {
        self.builder().without_max_times().with_jitter().build()
    }
}

/// Runs `work` off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    SpawnedTask::spawn_blocking(work).await.map_err(Error::stopped)?
}

pub(crate) fn now_micros() -> i64 {
    chrono::Utc::now().timestamp_micros()
}
