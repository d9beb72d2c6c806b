//! What a pipe's channels have committed, and whether they can go on.

use datafusion_pipes::ChannelStatus;

use super::{Channels, elastic};
use crate::names::{ChannelName, PipeName};
use crate::refusal::Result;

pub(crate) struct Status {
    /// The channel's own. An elastic channel has one for each name that it has been stored under, and may have none.
    pub(crate) parts: Vec<ChannelStatus>,
    /// Otherwise, what was accepted and is not committed never will be. A producer that only polls must hear that.
    pub(crate) is_open: bool,
}

impl Channels {
    /// `None` for a channel that does not exist.
    pub(crate) async fn statuses(
        &self,
        pipe: &PipeName,
        channels: &[ChannelName],
    ) -> Result<Vec<Option<Status>>> {
        // Before the table is read, so that a channel whose first commit lands meanwhile is in one or the other.
        let writer = |channel| self.slots.find(pipe, channel)?.open_writer();
        let held = |channel| writer(channel).map(|writer| writer.has_uncommitted().then(|| writer.status()));
        let held: Vec<_> = channels.iter().map(held).collect();

        let mut names: Vec<_> = channels.iter().map(ChannelName::to_string).collect();
        if channels.iter().any(ChannelName::is_elastic) {
            names.extend(elastic::stored_names());
        }
        let mut stored = self.pipes.channel_statuses(pipe.as_str(), &names).await?;
        let elastic: Vec<_> = stored.drain(channels.len()..).flatten().collect();

        let statuses = channels.iter().zip(stored).zip(held).map(|((channel, stored), held)| {
            if channel.is_elastic() {
                return Some(Status { parts: elastic.clone(), is_open: true });
            }
            Some(Status { is_open: held.is_some(), parts: vec![stored.or(held.flatten())?] })
        });
        Ok(statuses.collect())
    }
}
