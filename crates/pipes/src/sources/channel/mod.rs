//! Channels: named, ordered streams of records into a pipe.

use std::fmt::{self, Debug, Display, Formatter};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine as _;
use bytes::Bytes;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray, StructArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion_pipes_exec::pipe::BinaryText;
use datafusion_pipes_sql::render;
use datafusion_pipes_sql::types::SqlType;
use futures::future::BoxFuture;
use tokio::time::timeout;
use uuid::Uuid;

use super::{Batch, BoundPipe, Committer, InputKind, Lane, Mark, Progress, Records, RunningPipe, Work};
use crate::Pipes;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};

// A name and a token are stored with every commit of the table.
const MAX_NAME_BYTES: usize = 255;
const MAX_TOKEN_BYTES: usize = 1024;

/// An ordered stream of records into a pipe, with one writer at a time.
///
/// Each append carries an *offset token*: any text that tells you where you were in your own source. The token
/// is committed together with the rows. After a crash, open the channel again and go on from
/// [`committed_offset`](Self::committed_offset), and every record lands exactly once.
///
/// Dropping a channel does not discard what it accepted, but only [`flush`](Self::flush) tells you that it landed.
pub struct Channel {
    engine: Arc<Engine>,
    pipe: Arc<RunningPipe>,
    pipe_id: Uuid,
    committer: Arc<Committer>,
    lane: Arc<Lane>,
}

/// What a channel has committed since it was first opened.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChannelStatus {
    /// The token of the last append that is committed.
    pub committed_offset: Option<String>,
    /// Records read, whatever became of them.
    pub records: u64,
    /// Rows added to the table.
    pub rows_inserted: u64,
    /// Records that gave no row, because of WHERE or an empty FLATTEN.
    pub records_filtered: u64,
    /// Records set aside as bad.
    pub records_rejected: u64,
    /// Why the latest of those was.
    pub last_rejection: Option<String>,
    /// When it was committed.
    pub last_rejection_on: Option<SystemTime>,
    /// The token of the append that held it.
    pub last_rejection_offset: Option<String>,
    /// When the channel was first opened.
    pub created_on: SystemTime,
}

/// Stands for an append that was accepted.
#[derive(Clone)]
pub struct Receipt {
    lane: Arc<Lane>,
    submissions: u64,
}

impl Pipes {
    /// Opens a channel of `pipe`, and creates it if it is new.
    ///
    /// The channel's previous writer, in any process, is fenced: what it had not committed is discarded, and it
    /// fails with [`ErrorKind::ReopenChannel`].
    ///
    /// `pipe` is a name as in SQL, or `<table>-STREAMING` for a table's default pipe. `channel` is any text.
    pub async fn open_channel(&self, pipe: &str, channel: &str) -> Result<Channel> {
        loop {
            let opened = self.open_channel_lazily(pipe, channel).await?;
            match opened.flush().await {
                Ok(()) => return Ok(opened),
                // The previous writer committed once more, so its token is the one to return.
                Err(_) if opened.lane.is_fenced() && opened.committer.is_enlisted(&opened.lane) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// As [`open_channel`](Self::open_channel), but with no commit of its own, for opening channels by the thousand.
    ///
    /// The fence goes with the table's next commit. If the previous writer commits before that, it is the new one
    /// that fails with [`ErrorKind::ReopenChannel`], having landed nothing.
    pub fn open_channel_lazily<'a>(
        &'a self,
        pipe: &'a str,
        channel: &'a str,
    ) -> BoxFuture<'a, Result<Channel>> {
        Box::pin(async move {
            if channel.is_empty() || channel.len() > MAX_NAME_BYTES {
                return Err(Error::invalid_input(format!(
                    "a channel's name has 1 to {MAX_NAME_BYTES} bytes, not {}",
                    channel.len()
                )));
            }
            let engine = Arc::clone(&self.engine);
            let pipe = engine.ingest.pipe(&engine.pipe_name(pipe).await?);
            let bound = pipe.checked(&engine).await?;
            let (pipe_id, committer) = (bound.definition.id, engine.committer(bound.table()));
            let input = InputKind::Channel.id(pipe_id, channel);
            let stored = committer.current_table().await?.position(&input).await?;
            // After the table: DROP PIPE removes the definition first, so a token that it removed never passes for none.
            check_same_pipe(&*pipe.checked(&engine).await?, pipe_id, channel)?;
            let lane = committer.enlist(Lane::resume(input, InputKind::Channel, channel, stored.as_ref())?);
            committer.submit(&lane, Mark::Opened, None).await?;
            Ok(Channel { engine, pipe, pipe_id, committer, lane })
        })
    }
}

impl Channel {
    /// Accepts JSON records, one a line, and waits only while the buffers are full.
    ///
    /// They and `offset` are committed together, within the commit interval. A bad record is not an error here:
    /// it is counted and kept in `ERROR_TABLE(t)`. If this fails or is cancelled, nothing of it was accepted.
    pub async fn append(&mut self, records: impl AsRef<[u8]>, offset: impl Display) -> Result<()> {
        let bound = self.bound().await?;
        let records = Records::split(Bytes::copy_from_slice(records.as_ref()), usize::MAX)?;
        self.submit(bound, records, Some(offset.to_string())).await
    }

    /// As [`append`](Self::append), with each row of `batch` as a record whose keys are the names of its columns.
    pub async fn append_batch(&mut self, batch: &RecordBatch, offset: impl Display) -> Result<()> {
        let bound = self.bound().await?;
        let lines = to_lines(batch, bound.definition.binary_text())?;
        self.submit(bound, Records::split(lines.into(), usize::MAX)?, Some(offset.to_string())).await
    }

    /// As [`append`](Self::append), for a server: it copies nothing, and gives `None`, having accepted nothing,
    /// if the buffers are still full after `patience`.
    ///
    /// Without an `offset` the last one stands. Calls that overlap are accepted in any order.
    pub fn offer(
        &self,
        records: Records,
        offset: Option<String>,
        patience: Duration,
    ) -> BoxFuture<'_, Result<Option<Receipt>>> {
        Box::pin(async move {
            // Not under the timeout, or a dimension that is slow to load would never be loaded.
            let bound = self.bound().await?;
            let accepted = timeout(patience, self.submit(bound, records, offset)).await.ok().transpose()?;
            Ok(accepted.map(|()| Receipt { lane: Arc::clone(&self.lane), submissions: self.lane.accepted() }))
        })
    }

    /// Commits now, and returns when everything appended is durable and visible.
    pub async fn flush(&self) -> Result<()> {
        self.committer.hurry();
        self.lane.settled().await
    }

    /// The token of the last append that is committed, by this writer or an earlier one.
    pub fn committed_offset(&self) -> Option<String> {
        self.status().committed_offset
    }

    /// What the channel has committed.
    pub fn status(&self) -> ChannelStatus {
        ChannelStatus::of(self.lane.committed().progress)
    }

    /// Whether this writer may go on, as far as is known. Otherwise the channel must be opened again.
    pub fn is_open(&self) -> bool {
        self.lane.check().is_ok()
    }

    /// Whether anything that it accepted, its opening included, is waiting for a commit.
    pub fn has_uncommitted(&self) -> bool {
        self.is_open() && !self.lane.is_settled()
    }

    async fn bound(&self) -> Result<Arc<BoundPipe>> {
        self.lane.check()?;
        let bound = self.pipe.accepting(&self.engine).await?;
        check_same_pipe(&bound, self.pipe_id, &self.lane.name)?;
        Ok(bound)
    }

    async fn submit(&self, bound: Arc<BoundPipe>, records: Records, token: Option<String>) -> Result<()> {
        if let Some(token) = token.as_ref().filter(|token| token.len() > MAX_TOKEN_BYTES) {
            return Err(Error::invalid_input(format!(
                "an offset token has at most {MAX_TOKEN_BYTES} bytes, not {}",
                token.len()
            )));
        }
        let batch = Batch::Appended(records.0);
        let work = Work { pipe: Arc::clone(&self.pipe), bound, batch, ran: None };
        self.committer.submit(&self.lane, Mark::Token(token), Some(work)).await
    }
}

impl Debug for Channel {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Channel").field("name", &self.lane.name).finish_non_exhaustive()
    }
}

impl Receipt {
    /// Waits until the append is durable and visible, without hurrying its commit.
    ///
    /// After an error it may or may not have landed, which the channel's committed offset tells.
    pub async fn committed(&self) -> Result<()> {
        self.lane.reached(self.submissions).await
    }
}

impl Debug for Receipt {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Receipt").field("channel", &self.lane.name).finish_non_exhaustive()
    }
}

impl ChannelStatus {
    pub(super) fn of(Progress { token, counts, last_rejection, created_on, .. }: Progress) -> Self {
        let time = |micros: i64| SystemTime::UNIX_EPOCH + Duration::from_micros(micros.max(0) as u64);
        Self {
            committed_offset: token,
            records: counts.records,
            rows_inserted: counts.rows,
            records_filtered: counts.filtered,
            records_rejected: counts.rejected,
            last_rejection_on: last_rejection.as_ref().map(|rejection| time(rejection.at)),
            last_rejection_offset: last_rejection.as_ref().and_then(|rejection| rejection.token.clone()),
            last_rejection: last_rejection.map(|rejection| rejection.message),
            created_on: time(created_on),
        }
    }
}

fn check_same_pipe(bound: &BoundPipe, pipe_id: Uuid, channel: &str) -> Result<()> {
    if bound.definition.id == pipe_id {
        return Ok(());
    }
    let message = format!(
        "pipe {} or its table was dropped and created again, which ended its channels; open channel {channel} again",
        bound.definition.name
    );
    Err(Error::new(ErrorKind::ReopenChannel, message))
}

/// The rows of `batch` as NDJSON, so that they meet the same casts and leave the same rejected records as any others.
fn to_lines(batch: &RecordBatch, binary: BinaryText) -> Result<Vec<u8>> {
    let mut rows = StructArray::from(batch.clone());
    if binary == BinaryText::Base64 && batch.num_columns() > 0 {
        let columns = batch.schema_ref().fields().iter().zip(batch.columns());
        let columns = columns.map(|(field, column)| Ok((field.name(), bytes_as_base64(column)?)));
        rows = RecordBatch::try_from_iter(columns.collect::<Result<Vec<_>>>()?)?.into();
    }
    let mut lines = Vec::new();
    for row in render::to_json(&rows)?.iter().flatten() {
        lines.extend_from_slice(row.as_bytes());
        lines.push(b'\n');
    }
    Ok(lines)
}

fn bytes_as_base64(column: &ArrayRef) -> Result<ArrayRef> {
    if !matches!(SqlType::of(column.data_type()), Some(SqlType::Binary)) {
        return Ok(Arc::clone(column));
    }
    let bytes = cast(column, &DataType::LargeBinary)?;
    let encode = |bytes: &[u8]| base64::engine::general_purpose::STANDARD.encode(bytes);
    Ok(Arc::new(bytes.as_binary::<i64>().iter().map(|bytes| bytes.map(encode)).collect::<StringViewArray>()))
}
