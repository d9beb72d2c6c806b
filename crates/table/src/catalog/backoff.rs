//! The backoff of every loop that swaps the catalog: changing a table, creating one, and dropping one.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use super::Swap;
use crate::{Error, Result, TableName};

const MIN_DELAY: Duration = Duration::from_millis(2);
const MAX_CONFLICT_DELAY: Duration = Duration::from_millis(250);
/// While a catalog does not answer, the delay grows to the deadline divided by this.
const DELAYS_PER_OUTAGE: u32 = 60;
pub(crate) const CONTENDED: &str = "other writers kept coming first";

/// Spaces out attempts, and ends them at the deadline.
pub(crate) struct Backoff<'a> {
    table: &'a TableName,
    started: Instant,
    deadline: Duration,
    delays: ExponentialBackoff,
    /// The error of the most recent swap that got no reply.
    pub(crate) last_error: Option<Error>,
}

impl<'a> Backoff<'a> {
    pub(crate) fn new(deadline: Duration, table: &'a TableName) -> Self {
        let delays = ExponentialBuilder::new()
            .with_min_delay(MIN_DELAY)
            .with_max_delay(MAX_CONFLICT_DELAY.max(deadline / DELAYS_PER_OUTAGE))
            .without_max_times();
        Self { table, started: Instant::now(), deadline, delays: delays.build(), last_error: None }
    }

    /// Waits before the attempt that follows this swap.
    pub(crate) async fn wait(&mut self, swap: Swap) -> Result<()> {
        let max_delay = match swap {
            Swap::Done => return Ok(()),
            Swap::Refused => MAX_CONFLICT_DELAY,
            Swap::Unanswered(error) => {
                self.last_error = Some(error);
                Duration::MAX
            }
        };
        if self.started.elapsed() > self.deadline {
            let why = self.last_error.as_ref().map_or(CONTENDED.to_owned(), Error::to_string);
            return Err(Error::UnknownOutcome(self.table.clone(), why));
        }
        // `backon`'s own jitter only lengthens a delay, which would starve a writer that has lost many times.
        let jitter = f64::from(Uuid::new_v4().as_bytes()[0]) / f64::from(u8::MAX);
        sleep(self.delays.next().unwrap_or(MIN_DELAY).min(max_delay).mul_f64(jitter)).await;
        Ok(())
    }
}
