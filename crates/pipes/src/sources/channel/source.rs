//! A channel as a source. It has one input, and nothing to read: its caller pushes the records.

use std::sync::Arc;

use crate::sources::Connected;
use futures::future::BoxFuture;
use uuid::Uuid;

use crate::commit::{ChunkEnd, InputProperties, InputWriter, SourcePosition, WriterError};
use crate::context::definitions::PipeDefinition;
use crate::error::{Error, ErrorKind, Result};
use crate::sources::{Owner, Source, SourceContext, SourceError};

pub(crate) const CHANNEL: &InputProperties = &InputProperties {
    new_epoch_on_open: true,
    retries_through_outage: true,
    explain,
    ..InputProperties::new("channel", "channel_name", "record_number")
};

/// The field of a channel's position that counts how often it was opened. Its other field is the offset token.
pub(crate) const OPENED: &str = "opened";

#[derive(Clone)]
pub(super) struct ChannelSource {
    pub(super) pipe: Uuid,
    pub(super) name: String,
    /// The writer for the appends, once the source has run.
    pub(super) writer: Option<Arc<InputWriter>>,
}

impl Source for ChannelSource {
    /// Opens the input, and with that has caught up.
    fn run<'a>(&'a mut self, context: &'a mut SourceContext) -> BoxFuture<'a, Result<(), SourceError>> {
        Box::pin(async move {
            let table = context.table().await?;
            let writer = context.resume(&table, &self.name).await?;
            let opened = writer.position::<u64>(OPENED)?.unwrap_or(0).saturating_add(1);
            let end = ChunkEnd::from(SourcePosition::default().with(OPENED, opened.into()));
            let writer = self.writer.insert(context.open(writer));
            Ok(context.submitter().advance(writer, end).await?)
        })
    }
}

impl Connected for ChannelSource {
    fn properties(&self) -> &'static InputProperties {
        CHANNEL
    }
}

impl Owner for ChannelSource {
    fn check_pipe(&self, pipe: &PipeDefinition) -> Result<()> {
        if pipe.id == self.pipe {
            return Ok(());
        }
        let message = format!(
            "pipe {} or its table was dropped and created again, which ended its channels; open channel {} again",
            pipe.name, self.name
        );
        Err(Error::new(ErrorKind::ReopenChannel, message))
    }
}

fn explain(channel: &str, error: WriterError) -> Error {
    let message = match error {
        WriterError::Delayed(cause) => {
            let message = format!(
                "the records of channel {channel} are not committed yet, and their commit is being retried: {cause}"
            );
            return Error::new(ErrorKind::Retry, message);
        }
        WriterError::Failed(cause) if cause.kind() == ErrorKind::ReopenChannel => return cause.clone(),
        WriterError::Failed(cause) => {
            format!(
                "channel {channel} has stopped: {cause}; open it again and resume after its committed offset"
            )
        }
        WriterError::Fenced => format!(
            "channel {channel} was opened by another writer, or its pipe was dropped, so this writer has been replaced and \
             its uncommitted records were discarded; stop, or open the channel again and resume after its committed offset"
        ),
    };
    Error::new(ErrorKind::ReopenChannel, message)
}
