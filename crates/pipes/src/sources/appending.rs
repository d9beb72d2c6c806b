//! Appends records with an offset token to an input. Channels and the host's own sources both do.

use std::fmt::{self, Debug, Display, Formatter};
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion_pipes_source::Data;

use super::context::error_of;
use super::records::Records;
use super::{SourceContext, SourceError};
use crate::commit::{InputWriter, SourcePosition};
use crate::error::{Error, Result};
use crate::runtime::{Chunk, Gatherer};

// A name and a token are stored with every commit of the table.
const MAX_NAME_BYTES: usize = 255;
const MAX_TOKEN_BYTES: usize = 1024;
/// Record numbers in a chunk are 32 bits wide.
const MAX_BATCH_ROWS: usize = 1 << 30;

/// An open input of a [`Source`](super::Source): an ordered run of records, such as a partition or a file.
pub struct SourceInput {
    pub(super) writer: Arc<InputWriter>,
    pub(super) gatherer: Gatherer,
}

impl SourceInput {
    pub(super) fn new(writer: Arc<InputWriter>) -> Self {
        Self { writer, gatherer: Gatherer::default() }
    }

    /// The token of its last append that is committed. When it has just been opened, go on after that.
    pub fn committed_offset(&self) -> Option<String> {
        self.writer.state().position.token().map(str::to_owned)
    }
}

impl Debug for SourceInput {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("SourceInput").field("name", &self.writer.name).finish_non_exhaustive()
    }
}

impl SourceContext {
    /// Opens the input called `name` at its stored position. Anything that it has accepted is committed first.
    pub async fn open_input(&mut self, name: &str) -> Result<SourceInput, SourceError> {
        check_name("an input", name).map_err(SourceError::Fatal)?;
        let Some(writer) = self.writer(name) else {
            let table = self.table().await?;
            return Ok(SourceInput::new(self.open(self.resume(&table, name).await?)));
        };
        if !writer.is_settled() {
            self.flush().await?;
        }
        Ok(SourceInput::new(writer))
    }

    /// Accepts JSON records, one a line, as the next of `input`. It waits only while the buffers are full.
    ///
    /// `offset` is any text that tells the source where it was, and is committed together with the records. If this
    /// fails or is cancelled, nothing of it was accepted.
    pub async fn append(
        &mut self,
        input: &mut SourceInput,
        records: impl AsRef<[u8]>,
        offset: impl Display,
    ) -> Result<(), SourceError> {
        let (records, token) = (Bytes::copy_from_slice(records.as_ref()), offset.to_string());
        self.check_now_and_then().await?;
        self.append_text(input, records, token).await
    }

    /// As [`append`](Self::append), with each row of `batch` as a record whose keys are the names of its columns.
    pub async fn append_batch(
        &mut self,
        input: &mut SourceInput,
        batch: &RecordBatch,
        offset: impl Display,
    ) -> Result<(), SourceError> {
        let chunk = chunk_of(batch.clone().into(), Some(offset.to_string()))?;
        self.check_now_and_then().await?;
        self.submit(&input.writer, chunk).await
    }

    pub(super) async fn append_text(
        &self,
        input: &mut SourceInput,
        text: Bytes,
        token: String,
    ) -> Result<(), SourceError> {
        let SourceInput { writer, gatherer } = input;
        check_token(&token)?;
        let bound = self.binding().await?;
        let records = Records::split(text, usize::MAX)?.for_pipe(&bound.definition)?;
        if !self.stops_at_bad_record() {
            let gathered = gatherer.accept(self.submitter(), writer, &bound, (&records, &token)).await;
            if gathered.map_err(|error| error_of(writer, error))? {
                return Ok(());
            }
        }
        Box::pin(self.submit(writer, chunk_of(records.into(), Some(token))?)).await
    }
}

/// `owner` says whose name it is.
pub(super) fn check_name(owner: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_NAME_BYTES {
        return Err(Error::invalid_input(format!(
            "{owner}'s name has 1 to {MAX_NAME_BYTES} bytes, not {}",
            name.len()
        )));
    }
    Ok(())
}

fn check_token(token: &str) -> Result<()> {
    if token.len() > MAX_TOKEN_BYTES {
        return Err(Error::invalid_input(format!(
            "an offset token has at most {MAX_TOKEN_BYTES} bytes, not {}",
            token.len()
        )));
    }
    Ok(())
}

/// Without a `token` the last one stands.
pub(super) fn chunk_of(data: Data, token: Option<String>) -> Result<Chunk> {
    token.as_deref().map_or(Ok(()), check_token)?;
    if data.len() > MAX_BATCH_ROWS {
        return Err(Error::invalid_input(format!(
            "one batch holds at most {MAX_BATCH_ROWS} rows; send them in several"
        )));
    }
    Ok(Chunk { data, ..Chunk::empty(SourcePosition::at(token)) })
}
