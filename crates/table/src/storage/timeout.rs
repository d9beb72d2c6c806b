//! How long a store or a catalog may take over a request, and how a request that is safe to repeat is retried.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};

use crate::{Error, Result};

/// A transfer's timeout is multiplied by its size in units of this many bytes.
const BYTES_PER_TIMEOUT: u64 = 16 << 20;
const TIMEOUTS_PER_DEADLINE: u32 = 4;
const RETRIES: usize = 2;
const MIN_DELAY: Duration = Duration::from_millis(50);
const MAX_DELAY: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeout(pub(crate) Duration);

impl Timeout {
    /// How long to keep trying something whose failure would cost rows that were accepted.
    pub(crate) fn deadline(self) -> Duration {
        self.0.saturating_mul(TIMEOUTS_PER_DEADLINE)
    }

    pub(crate) fn for_bytes(self, bytes: u64) -> Self {
        Self(self.0.saturating_mul(u32::try_from(1 + bytes / BYTES_PER_TIMEOUT).unwrap_or(u32::MAX)))
    }

    /// A request that runs out of time may still take effect.
    pub(crate) async fn once<T>(self, location: &str, request: impl Future<Output = Result<T>>) -> Result<T> {
        let timed_out = |_| Error::retryable(location, format!("no reply within {:?}", self.0));
        tokio::time::timeout(self.0, request).await.map_err(timed_out)?
    }

    /// Tries a few times, while the failure is retryable.
    pub(crate) async fn repeated<T, F>(self, location: &str, request: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        retried(|| self.once(location, request())).await
    }
}

/// As [`Timeout::repeated`], for a request that keeps its own time.
pub(crate) async fn retried<T, F>(request: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    request.retry(backoff().with_max_times(RETRIES)).when(Error::is_retryable).await
}

pub(super) fn backoff() -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(MIN_DELAY).with_max_delay(MAX_DELAY).with_jitter()
}
