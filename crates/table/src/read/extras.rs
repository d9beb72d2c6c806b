//! The columns that a scan adds to a table's own: each row's id and location.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;

use crate::Result;
use crate::metadata::row_id::RowIds;

/// Follows the batches of one split.
pub(super) struct Extras {
    pub(super) schema: SchemaRef,
    /// Of the rows still to come.
    pub(super) ids: Option<RowIds>,
    /// Of the next row.
    pub(super) location: Option<i64>,
}

impl Extras {
    pub(super) fn add_to(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let (mut columns, rows) = (batch.columns().to_vec(), batch.num_rows());
        if let Some(ids) = &mut self.ids {
            columns.push(ids.take(rows)?);
        }
        if let Some(next) = &mut self.location {
            columns.push(Arc::new(Int64Array::from_iter_values(*next..*next + rows as i64)));
            *next += rows as i64;
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), columns, &options)?)
    }
}
