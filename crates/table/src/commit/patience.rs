//! The pace of every loop that swaps the catalog: changing a table, creating one, and dropping one.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::catalog::Swap;
use crate::{Error, Result, TableName, Warehouse};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// A catalog that does not answer is left alone for up to this part of the deadline.
const PAUSES_IN_AN_OUTAGE: u32 = 60;
pub(super) const OUTRUN: &str = "other writers kept coming first";

/// Spaces out attempts, and ends them at the deadline.
pub(crate) struct Patience<'a> {
    table: &'a TableName,
    started: Instant,
    deadline: Duration,
    pause: Duration,
    pub(super) last_silence: Option<Error>,
}

impl<'a> Patience<'a> {
    pub(crate) fn new(warehouse: &Warehouse, table: &'a TableName) -> Self {
        Self {
            table,
            started: Instant::now(),
            deadline: warehouse.retry_deadline,
            pause: FIRST_PAUSE,
            last_silence: None,
        }
    }

    /// Waits before the attempt that follows this swap.
    pub(crate) async fn pause(&mut self, swap: Swap) -> Result<()> {
        let longest = match swap {
            Swap::Done => return Ok(()),
            Swap::Refused => LONGEST_PAUSE,
            Swap::Unanswered(error) => {
                self.last_silence = Some(error);
                LONGEST_PAUSE.max(self.deadline / PAUSES_IN_AN_OUTAGE)
            }
        };
        if self.started.elapsed() > self.deadline {
            let why = self.last_silence.as_ref().map_or(OUTRUN.to_owned(), Error::to_string);
            return Err(Error::UnknownOutcome(self.table.clone(), why));
        }
        let jitter = f64::from(Uuid::new_v4().as_bytes()[0]) / f64::from(u8::MAX);
        sleep(self.pause.mul_f64(jitter)).await;
        self.pause = (self.pause * 2).min(longest);
        Ok(())
    }
}
