//! What can be done to a pipe's channels without being their writer.

use datafusion_pipes_table::{Advance, Commit, Expect, Outcome, Table};
use futures::future::BoxFuture;
use uuid::Uuid;

use super::{ChannelStatus, InputKind, Progress};
use crate::Pipes;
use crate::error::{Error, Result};

impl Pipes {
    /// The status of a channel, or `None` if it was never opened. Unlike opening it, this fences nobody.
    pub async fn channel_status(&self, pipe: &str, channel: &str) -> Result<Option<ChannelStatus>> {
        Ok(self.channel_statuses(pipe, &[channel.to_owned()]).await?.pop().flatten())
    }

    /// The [status](Self::channel_status) of each of `channels`, all as of one commit.
    pub fn channel_statuses<'a>(
        &'a self,
        pipe: &'a str,
        channels: &'a [String],
    ) -> BoxFuture<'a, Result<Vec<Option<ChannelStatus>>>> {
        Box::pin(async move {
            let (pipe, table) = self.pipe_and_target(pipe).await?;
            let mut statuses = Vec::with_capacity(channels.len());
            for channel in channels {
                let input = InputKind::Channel.id(pipe, channel);
                let progress = table.position(&input).await?.map(|stored| Progress::of(&input, &stored));
                statuses.push(progress.transpose()?.map(ChannelStatus::of));
            }
            Ok(statuses)
        })
    }

    /// Forgets a channel's token and counts, and fences its writer. Returns whether there was such a channel.
    ///
    /// What this process has accepted for it is committed first, or else nothing is forgotten. Its rows stay in
    /// the table.
    pub fn drop_channel<'a>(&'a self, pipe: &'a str, channel: &'a str) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move {
            let (pipe, table) = self.pipe_and_target(pipe).await?;
            let (input, committer) = (InputKind::Channel.id(pipe, channel), self.engine.committer(&table));
            committer.flush().await?;
            loop {
                let table = committer.current_table().await?;
                let Some(stored) = table.position(&input).await? else { return Ok(false) };
                let from = Expect::of(Some(&stored));
                let advances = vec![Advance { input: input.clone(), from, to: None, finished: true }];
                if !matches!(
                    table.commit(&Commit { advances, ..Commit::default() }).await?,
                    Outcome::Fenced(_)
                ) {
                    return Ok(true);
                }
            }
        })
    }

    async fn pipe_and_target(&self, pipe: &str) -> Result<(Uuid, Table)> {
        let engine = &self.engine;
        let pipe = engine.find_pipe(&*engine.definitions().await?, &engine.pipe_name(pipe).await?).await?;
        let target =
            engine.table(&pipe.target).await?.ok_or_else(|| Error::not_found("table", &pipe.target))?;
        Ok((pipe.id, target.table().clone()))
    }
}
