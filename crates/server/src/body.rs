//! Reads requests' bodies, within the limits on their size, their pace and the memory of all of them.

use std::io::{self, Read};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

use crate::budget::{Budget, Lease};
use crate::refusal::{Refusal, Result};

/// The most in a body that holds no records.
pub(crate) const CONTROL_BYTES: usize = 1 << 20;
/// This much of each buffer is not counted, so that a server that is full of rows still answers for a status.
pub(crate) const FREE_BYTES: usize = 16 << 10;
const SLOWEST_BYTES_A_SECOND: u64 = 64 << 10;

/// A buffer that pays for its capacity from a budget, until the last view of its bytes is dropped.
pub(crate) struct Metered {
    bytes: Vec<u8>,
    lease: Lease,
    limit: usize,
    /// What a refusal calls the contents.
    subject: &'static str,
}

impl Metered {
    pub(crate) fn new(memory: &Budget, limit: usize, subject: &'static str) -> Self {
        Self { bytes: Vec::new(), lease: memory.lease(), limit, subject }
    }

    /// Makes room for `more` bytes, or for one past the limit if that is fewer.
    pub(crate) fn reserve(&mut self, more: usize) -> Result<()> {
        let (length, capacity) = (self.bytes.len(), self.bytes.capacity());
        if more > capacity - length {
            let wanted = length.saturating_add(more).max(2 * capacity).min(self.limit.saturating_add(1));
            self.lease.grow_to(wanted.saturating_sub(FREE_BYTES))?;
            self.bytes.reserve_exact(wanted - length);
        }
        Ok(())
    }

    pub(crate) fn extend(&mut self, bytes: &[u8]) -> Result<()> {
        self.check_fits(bytes.len())?;
        self.reserve(bytes.len())?;
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    /// Adds all of `reader`, and stops it at the limit however much more it has.
    pub(crate) fn fill(
        &mut self,
        mut reader: impl Read,
        failed: impl Fn(io::Error) -> Refusal,
    ) -> Result<()> {
        loop {
            self.reserve(1)?;
            let room = self.bytes.capacity() - self.bytes.len();
            let read = reader.by_ref().take(room as u64).read_to_end(&mut self.bytes).map_err(&failed)?;
            self.check_fits(0)?;
            if read < room {
                return Ok(());
            }
        }
    }

    pub(crate) fn freeze(self) -> Bytes {
        Bytes::from_owner(self)
    }

    pub(crate) fn check_fits(&self, more: usize) -> Result<()> {
        check_size(self.subject, self.bytes.len().saturating_add(more), self.limit)
    }
}

impl AsRef<[u8]> for Metered {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub(crate) fn check_size(subject: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    Err(Refusal::too_large(format_args!(
        "{subject} is larger than the limit of {limit} bytes; split it over several requests"
    )))
}

/// The length that the headers promise, or zero.
pub(crate) fn promised(body: &Body) -> usize {
    usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX)
}

/// The pieces of `body`. It fails when they stall, or come too slowly on the whole.
pub(crate) fn paced(body: Body, stall: Duration) -> impl Stream<Item = Result<Bytes>> + Unpin {
    let began = Instant::now();
    Box::pin(stream::try_unfold((body.into_data_stream(), 0), move |(mut pieces, received)| async move {
        let earned = Duration::from_millis(received * 1000 / SLOWEST_BYTES_A_SECOND);
        let left = stall.saturating_add(earned).saturating_sub(began.elapsed());
        let piece = timeout(left.min(stall), pieces.try_next())
            .await
            .map_err(|_| {
                Refusal::too_slow(format_args!(
                    "the body stalled for {stall:?}, or came at less than {SLOWEST_BYTES_A_SECOND} bytes a second"
                ))
            })?
            .map_err(|error| Refusal::invalid(format_args!("the body could not be read: {error}")))?;
        let received = received + piece.as_ref().map_or(0, Bytes::len) as u64;
        Ok(piece.map(|piece| (piece, (pieces, received))))
    }))
}

pub(crate) fn parse_json<T: DeserializeOwned>(text: &[u8]) -> Result<T> {
    serde_json::from_slice(text).map_err(|error| {
        Refusal::invalid(format_args!("the body is not the JSON that this route takes: {error}"))
    })
}
