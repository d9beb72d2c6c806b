//! Cuts the host's stream into chunks of whole records, which can run side by side.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::buffer::Buffer;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion_pipes_json::Records;
use datafusion_pipes_json::frame::{Framed, Framer, Layout, Refused, Rest};
use datafusion_pipes_source::Data;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::task::coop::consume_budget;
use tokio::time::timeout;

use crate::pipe::row_expr::batch_of;

const CHUNK_BYTES: usize = 1 << 20;
/// Each record takes memory, however short it is.
const CHUNK_ROWS: usize = 1 << 15;
/// How long text that has arrived waits for more, so that a trickle does not make a chunk of each record.
const LINGER: Duration = Duration::from_millis(2);
/// And how much longer for each byte of an unfinished record, which is read again each time.
const LINGER_PER_BYTE: Duration = Duration::from_nanos(10);

/// Consecutive records.
pub(super) struct Chunk {
    pub(super) data: Data,
    /// The line on which each starts, if they are text.
    pub(super) lines: Vec<u64>,
    /// What could not be made a record.
    pub(super) refused: Vec<Refused>,
}

pub(super) fn of_batches(batches: SendableRecordBatchStream) -> BoxStream<'static, Result<Chunk>> {
    let schema = batches.schema();
    let cut = move |batch: Result<RecordBatch>| -> Result<_> {
        let (_, columns, rows) = batch?.into_parts();
        let batch = batch_of(&schema, columns, rows)
            .map_err(|error| error.context("a batch does not have its stream's schema"))?;
        let pieces = Data::from(batch.clone()).pieces(CHUNK_BYTES, CHUNK_ROWS);
        Ok(stream::iter(pieces).map(move |rows| {
            let data = Data::Typed(Arc::new(batch.slice(rows.start, rows.len())));
            Result::Ok(Chunk { data, lines: Vec::new(), refused: Vec::new() })
        }))
    };
    batches.map(cut).try_flatten().boxed()
}

pub(super) fn of_json(
    bytes: BoxStream<'static, io::Result<Bytes>>,
    max_record_bytes: usize,
) -> BoxStream<'static, Result<Chunk>> {
    let framer = Framer::new(Layout::Unknown, 1, max_record_bytes);
    let reader = TextReader { bytes, framer, held: Vec::new(), arrived: Bytes::new(), end: None };
    stream::try_unfold(reader, |mut reader| async {
        Ok(reader.next_chunk().await?.map(|chunk| (chunk, reader)))
    })
    .boxed()
}

struct TextReader {
    bytes: BoxStream<'static, io::Result<Bytes>>,
    framer: Framer,
    /// Text that the framer has yet to consume.
    held: Vec<u8>,
    /// What follows it, of the last piece that arrived.
    arrived: Bytes,
    /// How the stream ended. A failure is reported after the records that came before it.
    end: Option<io::Result<()>>,
}

impl TextReader {
    async fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        while self.end.is_none() {
            self.fill().await;
            let rest = match self.end {
                None => Rest::More,
                Some(Ok(())) => Rest::Nothing,
                Some(Err(_)) => Rest::Later,
            };
            let Framed { spans, lines, mut refused, consumed, unfinished, .. } =
                self.framer.split(&self.held, rest);
            refused.extend(unfinished.filter(|_| rest == Rest::Nothing).map(|unfinished| {
                let reason =
                    "the stream ends inside its top-level array, so records may be missing".to_owned();
                Refused { line: unfinished.line, bytes: Vec::new(), is_truncated: false, reason }
            }));
            if spans.is_empty() && refused.is_empty() {
                self.held.drain(..consumed);
                continue;
            }
            let remainder = self.held.split_off(consumed);
            let mut text = std::mem::replace(&mut self.held, remainder);
            // Rows are views into the text, and keep all of its room.
            if text.len() < text.capacity() / 2 {
                text.shrink_to_fit();
            }
            return Ok(Some(Chunk {
                data: Records::new(Buffer::from_vec(text), spans).into(),
                lines,
                refused,
            }));
        }
        self.end.replace(Ok(())).transpose().map(|_| None).map_err(DataFusionError::from)
    }

    /// Waits for some text, and then takes what comes soon after it, up to a chunk.
    async fn fill(&mut self) {
        let unfinished = self.held.len();
        let wanted = unfinished + CHUNK_BYTES.max(unfinished / 8);
        self.take(wanted).await;
        let more = async {
            while self.held.len() < wanted && self.end.is_none() {
                self.held.reserve_exact(wanted - self.held.len());
                self.take(wanted).await;
            }
        };
        _ = timeout(LINGER + LINGER_PER_BYTE * unfinished as u32, more).await;
    }

    /// Takes text of the next piece, until `wanted` bytes are held. Nothing is lost if this is cancelled.
    async fn take(&mut self, wanted: usize) {
        consume_budget().await;
        if self.arrived.is_empty() {
            match self.bytes.next().await.transpose() {
                Ok(Some(bytes)) => self.arrived = bytes,
                ended => self.end = Some(ended.map(drop)),
            }
        }
        let count = self.arrived.len().min(wanted - self.held.len());
        self.held.extend_from_slice(&self.arrived.split_to(count));
    }
}
