//! Consumes a stream for the host, which takes the changes elsewhere and then acknowledges them.

use std::fmt::{self, Debug, Formatter};
use std::pin::Pin;
use std::task::{self, Poll, ready};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::execute_stream;
use datafusion_pipes_exec::spill::with_spilling;
use datafusion_pipes_table::Warehouse;
use futures::{Stream as Items, StreamExt};

use super::claim::OffsetStore;
use super::{Reading, Stream};
use crate::context::Context;
use crate::{Error, ErrorKind, Result};

/// The changes that a stream had when it was read, as batches with its columns.
///
/// Reading them consumes nothing. Until [`ack`](Self::ack) has succeeded, the next reader is given them again.
pub struct Changes {
    warehouse: Warehouse,
    reading: Reading,
    batches: SendableRecordBatchStream,
    /// Whether every batch has been given, once that is known.
    is_whole: Option<bool>,
}

impl Changes {
    pub(crate) async fn read(context: &Context, stream: &str) -> Result<Self> {
        let reading = Reading::all(Stream::named(context, &context.resolve_text(stream)?).await?).await?;
        let state = with_spilling(context.host.state());
        let task = state.task_ctx();
        // The host cannot choose its columns, and must not be given ids that name other rows than they did.
        let without_ids =
            reading.compacted().map(|_| (0..reading.stream.schema().fields().len() - 1).collect());
        let batches = execute_stream(reading.scan(without_ids.as_ref(), state)?, task)?;
        Ok(Self { warehouse: context.warehouse.clone(), reading, batches, is_whole: None })
    }

    /// The columns of the stream's source, and then `metadata$action`, `metadata$isupdate` and `metadata$row_id`.
    ///
    /// The last is left out if another engine has compacted the table meanwhile, which gives its rows new ids.
    pub fn schema(&self) -> SchemaRef {
        self.batches.schema()
    }

    /// Moves the stream's offset past these changes. Call it once they are safe where they went.
    ///
    /// It fails unless all the batches have been read. It fails with [`ErrorKind::Retry`] if another consumer has moved
    /// the offset meanwhile: the stream then gives what that one has left.
    pub async fn ack(self) -> Result<()> {
        let Self { warehouse, reading, is_whole, .. } = self;
        let Reading { stream: Stream { definition, offset, .. }, to, .. } = &reading;
        let name = &definition.name;
        if is_whole != Some(true) {
            return Err(Error::invalid_input(format!(
                "the changes of stream {name} were not read to their end, so acknowledging them would lose some; \
                 read the stream again"
            )));
        }
        if offset == to
            || (OffsetStore { warehouse: &warehouse, stream: definition }).acknowledge(offset, to).await?
        {
            return Ok(());
        }
        let message = format!(
            "stream {name} was consumed, replaced or dropped while these changes were read; read it again"
        );
        Err(Error::new(ErrorKind::Retry, message))
    }
}

impl Items for Changes {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut task::Context) -> Poll<Option<Self::Item>> {
        if self.is_whole.is_some() {
            return Poll::Ready(None);
        }
        let batch = ready!(self.batches.poll_next_unpin(cx));
        self.is_whole = batch.as_ref().map_or(Some(true), |batch| batch.is_err().then_some(false));
        Poll::Ready(batch.map(|batch| Ok(batch?)))
    }
}

impl Debug for Changes {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("Changes")
            .field("stream", &self.reading.stream.definition.name.name)
            .finish_non_exhaustive()
    }
}
