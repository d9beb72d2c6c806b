//! Channels: named, ordered streams of records into a pipe.

mod source;
mod status;

use std::fmt::{self, Debug, Display, Formatter};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use futures::future::BoxFuture;

use self::source::ChannelSource;
pub(crate) use self::source::{CHANNEL, OPENED};
pub use self::status::ChannelStatus;
pub(crate) use self::status::{drop_channel, statuses};
use super::appending::{check_name, chunk_of};
use super::{Records, RunOptions, Source, SourceContext, SourceError, SourceInput};
use crate::commit::InputWriter;
use crate::error::{Error, Result};
use crate::runtime::{BoundPipe, Runtime};

/// An ordered stream of records into a pipe, with one writer at a time.
///
/// Each append carries an *offset token*: any text that tells you where you were in your own source. The token
/// is committed together with the rows. After a crash, open the channel again and go on from
/// [`committed_offset`](Self::committed_offset), and every record lands exactly once.
///
/// Dropping a channel does not discard what it accepted, but only [`flush`](Self::flush) tells you that it landed.
pub struct Channel {
    context: SourceContext,
    input: SourceInput,
}

/// Stands for an append that was accepted.
#[derive(Clone)]
pub struct Receipt {
    writer: Arc<InputWriter>,
    chunks: u64,
}

impl Channel {
    /// Opens the channel, and commits its new epoch.
    pub(crate) async fn open(runtime: &Arc<Runtime>, pipe: &str, name: &str) -> Result<Self> {
        loop {
            let opened = Self::open_lazily(runtime, pipe, name).await?;
            let Self { context, input: SourceInput { writer, .. } } = &opened;
            match opened.flush().await {
                Ok(()) => return Ok(opened),
                // The previous writer committed once more, so its token is the one to return.
                Err(_) if writer.is_fenced() && context.submitter().committer.is_registered(writer) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Opens the channel. Its new epoch goes with the table's next commit.
    pub(crate) fn open_lazily<'a>(
        runtime: &'a Arc<Runtime>,
        pipe: &'a str,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Self>> {
        Box::pin(async move {
            check_name("a channel", name)?;
            runtime.context.fix_default_pipe_settings();
            let pipe = runtime.pipe(&runtime.context.pipe_name(pipe).await?);
            let bound = pipe.checked().await?;
            let mut source = ChannelSource { pipe: bound.definition.id, name: name.to_owned(), writer: None };
            let (target, options) = ((&bound.definition, bound.table()), RunOptions::default());
            let mut context = SourceContext::new(runtime, &pipe, target, &source, source.clone(), options);
            source.run(&mut context).await.map_err(SourceError::into_error)?;
            let writer = source.writer.ok_or_else(|| Error::stopped("the channel was not opened"))?;
            Ok(Self { context, input: SourceInput::new(writer) })
        })
    }

    /// Accepts JSON records, one a line, and waits only while the buffers are full.
    ///
    /// If the text starts with an array and the pipe matches by name, the records are its elements.
    ///
    /// They and `offset` are committed together, within the commit interval. A bad record is not an error here:
    /// it is counted and kept in `ERROR_TABLE(t)`. If this fails or is cancelled, nothing of it was accepted.
    pub async fn append(&mut self, records: impl AsRef<[u8]>, offset: impl Display) -> Result<()> {
        let (text, token) = (Bytes::copy_from_slice(records.as_ref()), offset.to_string());
        self.input.writer.check()?;
        let appended = self.context.append_text(&mut self.input, text, token).await;
        appended.or_else(|error| self.input.writer.check().and(Err(error.into_error())))
    }

    /// As [`append`](Self::append), with each row of `batch` as a record whose keys are the names of its columns.
    /// The columns keep their types, and are not copied.
    pub async fn append_batch(&mut self, batch: &RecordBatch, offset: impl Display) -> Result<()> {
        let chunk = chunk_of(batch.clone().into(), Some(offset.to_string()))?;
        self.context.submitter().submit(&self.input.writer, self.bound().await?, chunk).await
    }

    /// As [`append`](Self::append), for a server: it copies nothing, and gives `None`, having accepted nothing,
    /// if the buffers are still full after `timeout`.
    ///
    /// Without an `offset` the last one stands. Calls that overlap are accepted in any order.
    pub fn offer(
        &self,
        records: Records,
        offset: Option<String>,
        timeout: Duration,
    ) -> BoxFuture<'_, Result<Option<Receipt>>> {
        Box::pin(async move {
            // Not under the timeout, or a dimension that is slow to load would never be loaded.
            let bound = self.bound().await?;
            let (chunk, writer) =
                (chunk_of(records.for_pipe(&bound.definition)?.into(), offset)?, &self.input.writer);
            let submitting = self.context.submitter().submit(writer, bound, chunk);
            let accepted = tokio::time::timeout(timeout, submitting).await.ok().transpose()?;
            Ok(accepted.map(|()| Receipt { writer: Arc::clone(writer), chunks: writer.accepted() }))
        })
    }

    /// Commits now, and returns when everything appended is durable and visible.
    pub async fn flush(&self) -> Result<()> {
        self.input.gatherer.close();
        self.context.commit_now();
        self.input.writer.settled().await
    }

    /// The token of the last append that is committed, by this writer or an earlier one.
    pub fn committed_offset(&self) -> Option<String> {
        self.status().committed_offset
    }

    /// What the channel has committed.
    pub fn status(&self) -> ChannelStatus {
        ChannelStatus::of(self.input.writer.state())
    }

    /// The name under which it was opened.
    pub fn name(&self) -> &str {
        &self.input.writer.name
    }

    /// Whether this writer may go on, as far as is known. Otherwise the channel must be opened again.
    pub fn is_open(&self) -> bool {
        self.input.writer.check().is_ok()
    }

    /// Whether it ended because another writer opened the channel.
    pub fn is_fenced(&self) -> bool {
        self.input.writer.is_fenced()
    }

    /// Whether anything that it accepted, its opening included, is waiting for a commit.
    pub fn has_uncommitted(&self) -> bool {
        self.is_open() && !self.input.writer.is_settled()
    }

    async fn bound(&self) -> Result<Arc<BoundPipe>> {
        self.input.writer.check()?;
        self.context.binding().await
    }
}

impl Debug for Channel {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Channel").field("name", &self.input.writer.name).finish_non_exhaustive()
    }
}

impl Receipt {
    /// Waits until the append is durable and visible, without hurrying its commit.
    ///
    /// After an error it may or may not have landed, which the channel's committed offset tells.
    pub async fn committed(&self) -> Result<()> {
        self.writer.reached(self.chunks).await
    }
}

impl Debug for Receipt {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Receipt").field("channel", &self.writer.name).finish_non_exhaustive()
    }
}
