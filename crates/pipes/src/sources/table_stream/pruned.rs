//! A stream's rows, of which only the columns that the pipeline reads have been scanned.
//!
//! The error table keeps a rejected row whole, which takes the other columns too. Asking for them fails the chunk,
//! and the source then reads its portion again in all columns.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion_pipes_source::{Batches, Data, Decoder, Error, Result};

/// The columns that were scanned for one portion.
pub(super) struct Projection {
    schema: SchemaRef,
    /// Ascending positions in `schema`.
    columns: Vec<usize>,
    was_too_narrow: AtomicBool,
}

impl Projection {
    pub(super) fn new(schema: SchemaRef, columns: Vec<usize>) -> Arc<Self> {
        Arc::new(Self { schema, columns, was_too_narrow: AtomicBool::new(false) })
    }

    /// `scanned` as rows of the whole schema.
    pub(super) fn rows(self: &Arc<Self>, scanned: RecordBatch) -> Data {
        Data::Typed(Arc::new(Pruned { projection: Arc::clone(self), scanned: Arc::new(scanned) }))
    }

    /// Whether a chunk has asked for another column.
    pub(super) fn was_too_narrow(&self) -> bool {
        self.was_too_narrow.load(Ordering::SeqCst)
    }
}

struct Pruned {
    projection: Arc<Projection>,
    scanned: Arc<dyn Decoder>,
}

impl Decoder for Pruned {
    fn schema(&self) -> &SchemaRef {
        &self.projection.schema
    }

    fn num_rows(&self) -> usize {
        self.scanned.num_rows()
    }

    fn byte_len(&self) -> usize {
        self.scanned.byte_len()
    }

    fn select(&self, ranges: &[Range<usize>]) -> Result<Arc<dyn Decoder>> {
        Ok(Arc::new(Self { projection: Arc::clone(&self.projection), scanned: self.scanned.select(ranges)? }))
    }

    fn decode(&self, columns: &[usize]) -> Result<Batches> {
        let Projection { columns: scanned, was_too_narrow, .. } = &*self.projection;
        let Ok(positions) =
            columns.iter().map(|column| scanned.binary_search(column)).collect::<Result<Vec<_>, _>>()
        else {
            was_too_narrow.store(true, Ordering::SeqCst);
            return Err(Error::Read {
                input: "a stream".to_owned(),
                source: "a column was not scanned".into(),
            });
        };
        self.scanned.decode(&positions)
    }
}
