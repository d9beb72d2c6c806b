//! Named channels: ordered, with one writer at a time, and exactly once.
//!
//! Each append must bring the *continuation token* of the reply before it. The chain moves in the same poll in which
//! the library accepts the records, so a request that is cut off at any point was either applied and is remembered,
//! or was neither.

use axum::http::StatusCode;
use datafusion_pipes::{ChannelStatus, Records};
use serde::Deserialize;
use uuid::Uuid;

use super::{Append, Channels, Slot, offer};
use crate::names::{ChannelName, PipeName};
use crate::refusal::{Refusal, Result};

#[derive(Default, Deserialize)]
pub(crate) struct OpenOptions {
    offset_token: Option<String>,
    fail_on_uncommitted_rows: Option<bool>,
}

/// How far one writer has got.
#[derive(Default)]
pub(super) struct Chain {
    /// New at each opening, so no token of an earlier writer or an earlier server fits.
    writer: Uuid,
    appends: u64,
    last_fingerprint: Option<u128>,
}

impl Chain {
    fn token_after(&self, appends: u64) -> String {
        format!("{}_{appends}", self.writer.simple())
    }

    fn next_token(&self) -> String {
        self.token_after(self.appends)
    }

    fn has_applied(&self, token: &str, append: &Append) -> bool {
        self.last_fingerprint == Some(append.fingerprint) && token == self.token_after(self.appends - 1)
    }

    fn check_committed(&self, slot: &Slot, channel: &ChannelName, options: &OpenOptions) -> Result<()> {
        let is_asked = options.fail_on_uncommitted_rows == Some(true);
        if !is_asked || self.appends == 0 || !slot.writer().is_some_and(|writer| writer.has_uncommitted()) {
            return Ok(());
        }
        let message =
            format_args!("channel {channel} has rows that are not committed yet; try again shortly");
        Err(Refusal::new(StatusCode::CONFLICT, "ERR_CHANNEL_HAS_UNCOMMITTED_DATA", message))
    }
}

impl Channels {
    /// Fences the channel's writer. Gives the new one's first continuation token, and what is committed.
    pub(crate) async fn open(
        &self,
        pipe: &PipeName,
        channel: &ChannelName,
        options: OpenOptions,
    ) -> Result<(String, ChannelStatus)> {
        check_is_named(channel)?;
        let slot = self.slots.find_or_add(pipe, channel)?;
        let mut chain = slot.turn.lock().await;
        chain.check_committed(&slot, channel, &options)?;
        // A lazy opening can lose to a rival, so it is never used where one is known, nor twice in a row.
        let writer = if slot.writer().is_none() && self.slots.is_opening_in_bulk() {
            self.pipes.open_channel_lazily(pipe.as_str(), channel.as_str()).await?
        } else {
            self.pipes.open_channel(pipe.as_str(), channel.as_str()).await?
        };
        let is_new = |token: &String| !token.is_empty() && Some(token) != writer.committed_offset().as_ref();
        if let Some(token) = options.offset_token.filter(is_new) {
            offer(&writer, Records::default(), Some(token), &self.limits).await?;
            writer.flush().await?;
        }
        *chain = Chain { writer: Uuid::new_v4(), ..Chain::default() };
        Ok((chain.next_token(), slot.give_to(writer).status()))
    }

    /// Accepts an append, unless it is the last one again, and gives the next continuation token.
    pub(crate) async fn append(
        &self,
        pipe: &PipeName,
        channel: &ChannelName,
        token: &str,
        append: Append,
    ) -> Result<String> {
        let Some(slot) = self.slots.find(pipe, channel) else {
            return Err(self.not_open(pipe, channel).await);
        };
        let mut chain = slot.turn.lock().await;
        let Some(writer) = slot.writer() else { return Err(self.not_open(pipe, channel).await) };
        if chain.has_applied(token, &append) {
            return if writer.is_open() {
                Ok(chain.next_token())
            } else {
                Err(self.not_open(pipe, channel).await)
            };
        }
        if token != chain.next_token() {
            let message = format_args!(
                "this is not the next continuation token of channel {channel}: it has been used, or the channel has \
                 been opened since; open the channel again, and resume after its committed offset"
            );
            return Err(Refusal::new(StatusCode::BAD_REQUEST, "STALE_CONTINUATION_TOKEN_SEQUENCER", message));
        }
        slot.note_use();
        let records = append.payload.records(&self.decoder, pipe).await?;
        offer(&writer, records, append.offset, &self.limits).await?;
        (chain.appends, chain.last_fingerprint) = (chain.appends + 1, Some(append.fingerprint));
        self.stage.release(&append.payload.into_staged());
        Ok(chain.next_token())
    }

    /// A channel that does not exist is no error, so that the request can be repeated.
    pub(crate) async fn drop_channel(
        &self,
        pipe: &PipeName,
        channel: &ChannelName,
        options: &OpenOptions,
    ) -> Result<()> {
        check_is_named(channel)?;
        let slot = self.slots.find(pipe, channel).unwrap_or_default();
        let chain = slot.turn.lock().await;
        chain.check_committed(&slot, channel, options)?;
        self.pipes.drop_channel(pipe.as_str(), channel.as_str()).await?;
        *slot.writer.lock() = None;
        Ok(())
    }

    async fn not_open(&self, pipe: &PipeName, channel: &ChannelName) -> Refusal {
        match self.pipes.channel_status(pipe.as_str(), channel.as_str()).await {
            Ok(Some(_)) => Refusal::must_reopen(format_args!(
                "channel {channel} is not open on this server, which may have been restarted; \
                 open it again, and resume after its committed offset"
            )),
            Ok(None) => Refusal::new(
                StatusCode::NOT_FOUND,
                "ERR_CHANNEL_DOES_NOT_EXIST_OR_IS_NOT_AUTHORIZED",
                format_args!("channel {channel} does not exist; open it first"),
            ),
            Err(error) => error.into(),
        }
    }
}

fn check_is_named(channel: &ChannelName) -> Result<()> {
    if channel.is_elastic() {
        return Err(Refusal::invalid(
            "the channel ELASTIC is always there, and is neither opened nor dropped; append to it, or use another name",
        ));
    }
    Ok(())
}
