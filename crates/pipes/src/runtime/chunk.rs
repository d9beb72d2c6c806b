//! Consecutive records of one input, from any source.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion_pipes_source::{Data, Refused};
use datafusion_pipes_streaming::pipe::{ChunkInput, LookupIndex, OpenFile};

use super::gather::Tokens;
use crate::commit::ChunkEnd;
use crate::context::now_micros;
use crate::error::Result;

/// A large chunk is cut into pieces of about this size, so that it runs on all cores.
pub(super) const PIECE_BYTES: usize = 2 << 20;
/// Or of this many records, since each takes memory however short it is.
pub(super) const PIECE_RECORDS: usize = 1 << 15;

/// What a source submits. It may hold no record, and only move the position.
#[derive(Default)]
pub(crate) struct Chunk {
    pub(crate) data: Data,
    /// What the reader could not make a record of.
    pub(crate) refused: Vec<Refused>,
    /// How many messages had no value.
    pub(crate) tombstones: usize,
    /// Without one, records are numbered through their input, have no metadata, and cannot be cut.
    pub(crate) origin: Option<Box<dyn Origin>>,
    pub(crate) end: ChunkEnd,
    /// Those of the appends that it was gathered from, if it was.
    pub(crate) tokens: Tokens,
}

/// What a source knows about the single records of a chunk.
pub(crate) trait Origin: Send + Sync {
    /// The number by which a user finds the record, such as its line or its offset. It grows with `record`.
    fn line(&self, record: usize) -> u64;

    /// The values of the source's `METADATA` columns for some of the records.
    fn metadata(&self, _records: Range<usize>) -> Vec<ArrayRef> {
        Vec::new()
    }

    /// What the chunks of its file share, if it is of one.
    fn file(&self) -> Option<Arc<OpenFile>> {
        None
    }

    /// The part of the chunk before `line`, if there is one at whose end the input can resume.
    fn cut_before(&self, line: u64) -> Result<Option<Chunk>>;
}

impl Chunk {
    /// A chunk that only moves the position.
    pub(crate) fn empty(end: impl Into<ChunkEnd>) -> Self {
        Self { end: end.into(), ..Self::default() }
    }

    /// How many records the pipe runs on, which leaves out the refused ones and the tombstones.
    pub(crate) fn len(&self) -> usize {
        self.data.len()
    }

    /// Whether there is nothing to run or to count.
    pub(crate) fn is_empty(&self) -> bool {
        self.len() + self.refused.len() + self.tombstones == 0
    }

    pub(crate) fn byte_len(&self) -> usize {
        self.data.byte_len()
    }

    /// Ranges of records that can run apart from each other. There is at least one.
    pub(super) fn pieces(&self) -> Vec<Range<usize>> {
        self.data.pieces(PIECE_BYTES, PIECE_RECORDS)
    }

    /// What a plan runs on, for some of the records. The clock is read here, once for them all.
    pub(super) fn input(
        &self,
        records: Range<usize>,
        source_name: Arc<str>,
        records_before_chunk: u64,
        indexes: Vec<Arc<LookupIndex>>,
    ) -> Result<ChunkInput> {
        Ok(ChunkInput {
            records_before: records_before_chunk + records.start as u64,
            metadata: self.origin.as_ref().map(|origin| origin.metadata(records.clone())).unwrap_or_default(),
            data: self.data.slice(records)?,
            source_name,
            file: self.origin.as_ref().and_then(|origin| origin.file()),
            scan_time: now_micros(),
            indexes,
        })
    }
}
