//! Channels: named, ordered streams of records into a pipe.

use std::fmt::{self, Debug, Display, Formatter};
use std::sync::Arc;

use base64::Engine as _;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StringViewArray, StructArray};
use datafusion::arrow::buffer::Buffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion_pipes_exec::pipe::BinaryText;
use datafusion_pipes_json::frame;
use datafusion_pipes_sql::render;
use uuid::Uuid;

use super::{Batch, BoundPipe, Committer, InputKind, Lane, Mark, Progress, RunningPipe, Work};
use crate::Pipes;
use crate::engine::Engine;
use crate::error::{Error, ErrorKind, Result};

// A name and a token are stored with every commit of the table, and offsets into an append are 32 bits wide.
const MAX_NAME_BYTES: usize = 255;
const MAX_TOKEN_BYTES: usize = 1024;
const MAX_APPEND_BYTES: usize = (1 << 31) - 1;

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
}

impl Pipes {
    /// Opens a channel of `pipe`, and creates it if it is new.
    ///
    /// The channel's previous writer, in any process, is fenced: what it had not committed is discarded, and it
    /// fails with [`ErrorKind::ReopenChannel`].
    ///
    /// `pipe` is a name as in SQL, or `<table>-STREAMING` for a table's default pipe. `channel` is any text.
    pub async fn open_channel(&self, pipe: &str, channel: &str) -> Result<Channel> {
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
        loop {
            let stored = committer.current_table().await?.position(&input).await?;
            // After the table: DROP PIPE removes the definition first, so a token that it removed never passes for none.
            check_same_pipe(&*pipe.checked(&engine).await?, pipe_id, channel)?;
            let lane =
                committer.enlist(Lane::resume(input.clone(), InputKind::Channel, channel, stored.as_ref())?);
            let opening = async {
                committer.submit(&lane, Mark::Opened, None).await?;
                committer.hurry();
                lane.settled().await
            };
            match opening.await {
                Ok(()) => return Ok(Channel { engine, pipe, pipe_id, committer, lane }),
                // The previous writer committed once more, so its token is the one to return.
                Err(_) if lane.is_fenced() && committer.is_enlisted(&lane) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// The status of a channel, or `None` if it was never opened. Unlike opening it, this fences nobody.
    pub async fn channel_status(&self, pipe: &str, channel: &str) -> Result<Option<ChannelStatus>> {
        let engine = &self.engine;
        let pipe = engine.find_pipe(&*engine.definitions().await?, &engine.pipe_name(pipe).await?).await?;
        let table =
            engine.table(&pipe.target).await?.ok_or_else(|| Error::not_found("table", &pipe.target))?;
        let stored = table.table().position(&InputKind::Channel.id(pipe.id, channel)).await?;
        stored.map(|stored| Progress::of(&stored).map(ChannelStatus::of)).transpose()
    }
}

impl Channel {
    /// Accepts JSON records, one a line, and waits only while the buffers are full.
    ///
    /// They and `offset` are committed together, within the commit interval. A bad record is not an error here:
    /// it is counted and kept in `ERROR_TABLE(t)`. If this fails or is cancelled, nothing of it was accepted.
    pub async fn append(&mut self, records: impl AsRef<[u8]>, offset: impl Display) -> Result<()> {
        let bound = self.bound().await?;
        self.submit(bound, records.as_ref(), offset.to_string()).await
    }

    /// As [`append`](Self::append), with each row of `batch` as a record whose keys are the names of its columns.
    pub async fn append_batch(&mut self, batch: &RecordBatch, offset: impl Display) -> Result<()> {
        let bound = self.bound().await?;
        let lines = to_lines(batch, bound.definition.binary_text())?;
        self.submit(bound, &lines, offset.to_string()).await
    }

    /// Commits now, and returns when everything appended is durable and visible.
    pub async fn flush(&mut self) -> Result<()> {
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

    async fn bound(&self) -> Result<Arc<BoundPipe>> {
        self.lane.check()?;
        let bound = self.pipe.accepting(&self.engine).await?;
        check_same_pipe(&bound, self.pipe_id, &self.lane.name)?;
        Ok(bound)
    }

    async fn submit(&self, bound: Arc<BoundPipe>, records: &[u8], token: String) -> Result<()> {
        if token.len() > MAX_TOKEN_BYTES {
            return Err(Error::invalid_input(format!(
                "an offset token has at most {MAX_TOKEN_BYTES} bytes, not {}",
                token.len()
            )));
        }
        if records.len() > MAX_APPEND_BYTES {
            return Err(Error::invalid_input(
                "one append must be smaller than 2 GiB; send the records in several",
            ));
        }
        let batch = Batch::Appended(frame::message(Buffer::from(records)));
        let work = Work { pipe: Arc::clone(&self.pipe), bound, batch, ran: None };
        self.committer.submit(&self.lane, Mark::Token(token), Some(work)).await
    }
}

impl Debug for Channel {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Channel").field("name", &self.lane.name).finish_non_exhaustive()
    }
}

impl ChannelStatus {
    fn of(Progress { token, counts, last_rejection, .. }: Progress) -> Self {
        Self {
            committed_offset: token,
            records: counts.records,
            rows_inserted: counts.rows,
            records_filtered: counts.filtered,
            records_rejected: counts.rejected,
            last_rejection: last_rejection.map(|rejection| rejection.message),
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
    use DataType::{Binary, BinaryView, FixedSizeBinary, LargeBinary};
    if !matches!(column.data_type(), Binary | LargeBinary | BinaryView | FixedSizeBinary(_)) {
        return Ok(Arc::clone(column));
    }
    let bytes = cast(column, &LargeBinary)?;
    let encode = |bytes: &[u8]| base64::engine::general_purpose::STANDARD.encode(bytes);
    Ok(Arc::new(bytes.as_binary::<i64>().iter().map(|bytes| bytes.map(encode)).collect::<StringViewArray>()))
}
