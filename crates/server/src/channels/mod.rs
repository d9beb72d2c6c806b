//! The channels that this server holds open for its clients.
//!
//! Nothing here is stored. After a restart a producer must open its channel again, which tells it where to resume.

mod elastic;
mod named;
mod status;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion_pipes::{Channel, Pipes, Receipt, Records};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

pub(crate) use self::elastic::RecentRequests;
use self::named::Chain;
pub(crate) use self::named::OpenOptions;
pub(crate) use self::status::Status;
use crate::Limits;
use crate::names::{ChannelName, PipeName};
use crate::payload::{Decoder, Payload};
use crate::refusal::{Refusal, Result};
use crate::stage::Stage;

/// How many channels may be opened in quick succession, each with a commit of its own.
const EAGER_OPENS: usize = 16;
/// A pause of this length ends such a run.
const OPENING_PAUSE: Duration = Duration::from_secs(5);

/// One request to append.
pub(crate) struct Append {
    pub(crate) payload: Payload,
    pub(crate) offset: Option<String>,
    /// A hash of the body and the offset, by which a retry is told from another request.
    pub(crate) fingerprint: u128,
}

/// Opens channels, appends to them and drops them, on behalf of requests.
pub(crate) struct Channels {
    pub(crate) pipes: Pipes,
    pub(crate) limits: Limits,
    pub(crate) decoder: Arc<Decoder>,
    pub(crate) stage: Arc<Stage>,
    pub(crate) slots: Slots,
    pub(crate) recent: RecentRequests,
    /// Cancelled when the listener begins to shut down.
    pub(crate) closing: CancellationToken,
}

pub(crate) struct Slots {
    by_channel: Mutex<HashMap<(PipeName, ChannelName), Arc<Slot>>>,
    /// How many channels have been opened in the current run, and when the last was.
    opened: Mutex<(usize, Instant)>,
    limit: usize,
    idle: Duration,
}

/// The place of one channel's writer.
#[derive(Default)]
struct Slot {
    /// Held to open, append to or drop the channel, so a retry that overlaps its original waits for the outcome.
    turn: tokio::sync::Mutex<Chain>,
    /// Outside the turn, so that a status never waits for an append.
    writer: Mutex<Option<Arc<Channel>>>,
    used: Mutex<Option<Instant>>,
}

impl Slots {
    pub(crate) fn new(limits: &Limits) -> Self {
        let opened = Mutex::new((0, Instant::now()));
        Self { by_channel: Mutex::default(), opened, limit: limits.channels, idle: limits.channel_idle }
    }

    pub(crate) fn open_count(&self) -> usize {
        self.by_channel.lock().values().filter(|slot| slot.open_writer().is_some()).count()
    }

    fn find(&self, pipe: &PipeName, channel: &ChannelName) -> Option<Arc<Slot>> {
        self.by_channel.lock().get(&(pipe.clone(), channel.clone())).cloned()
    }

    fn find_or_add(&self, pipe: &PipeName, channel: &ChannelName) -> Result<Arc<Slot>> {
        let (mut slots, key) = (self.by_channel.lock(), (pipe.clone(), channel.clone()));
        let is_full = |slots: &HashMap<_, _>| slots.len() >= self.limit && !slots.contains_key(&key);
        if is_full(&slots) {
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || slot.is_wanted(self.idle));
        }
        if is_full(&slots) {
            return Err(Refusal::overloaded(format_args!(
                "the server is at its limit of {} open channels, until one is dropped or has been unused for {:?}",
                self.limit, self.idle
            )));
        }
        Ok(Arc::clone(slots.entry(key).or_default()))
    }

    /// Counts an opening, and says whether it is one of so many that they must share their commits.
    fn is_opening_in_bulk(&self) -> bool {
        let (count, last) = &mut *self.opened.lock();
        *count = if last.elapsed() < OPENING_PAUSE { *count + 1 } else { 1 };
        *last = Instant::now();
        *count > EAGER_OPENS
    }
}

impl Slot {
    fn writer(&self) -> Option<Arc<Channel>> {
        self.writer.lock().clone()
    }

    fn open_writer(&self) -> Option<Arc<Channel>> {
        self.writer().filter(|writer| writer.is_open())
    }

    fn give_to(&self, writer: Channel) -> Arc<Channel> {
        self.note_use();
        Arc::clone(self.writer.lock().insert(Arc::new(writer)))
    }

    fn note_use(&self) {
        *self.used.lock() = Some(Instant::now());
    }

    fn is_wanted(&self, idle: Duration) -> bool {
        let is_in_use = self.used.lock().is_some_and(|used| used.elapsed() < idle);
        self.open_writer().is_some_and(|writer| is_in_use || writer.has_uncommitted())
    }
}

/// If this fails or is cancelled, nothing was accepted.
async fn offer(
    writer: &Channel,
    records: Records,
    offset: Option<String>,
    limits: &Limits,
) -> Result<Receipt> {
    writer.offer(records, offset, limits.busy_wait).await?.ok_or_else(|| {
        Refusal::overloaded(format_args!(
            "the pipe had no room for more records within {:?}",
            limits.busy_wait
        ))
    })
}
