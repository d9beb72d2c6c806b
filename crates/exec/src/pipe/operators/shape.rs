//! Rejects the records that do not have the shape that a pipeline's source declares.

use std::sync::Arc;

use datafusion::arrow::array::{Array, BooleanArray, RecordBatch, StringViewArray};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::common::Result;
use datafusion_pipes_json::Path;

use crate::pipe::report::{Cause, Failure};
use crate::pipe::run::{ChunkRun, origins};

/// A NOT NULL column of a source, and the places where a record may hold its value.
#[derive(Debug, Clone)]
pub(in crate::pipe) struct RequiredKey {
    pub column: String,
    pub paths: Vec<Path>,
}

/// Keeps the rows of the records that are objects with all of `keys`. `found` has a column for each of their paths.
pub(super) fn keep_well_shaped(
    batch: RecordBatch,
    keys: &[RequiredKey],
    found: &[StringViewArray],
    run: &ChunkRun,
) -> Result<RecordBatch> {
    let failure_of = |row: usize, record: u32| {
        if !run.input.records.get(record as usize).trim_ascii_start().starts_with(b"{") {
            let reason = "the record is not a JSON object, so it has no keys to fill the source's columns; \
                          read it as $1, from a source that declares none";
            return Some(Failure::of_record(Cause::Malformed, reason));
        }
        let mut found = found.iter();
        let missing = keys.iter().find(|key| {
            let places = found.by_ref().take(key.paths.len());
            places.filter(|values| values.is_valid(row) && values.value(row) != "null").count() == 0
        })?;
        Some(Failure {
            cause: Cause::NullValue,
            place: Some(Arc::from(missing.column.as_str())),
            reason: format!(
                "the value is null or missing, but the source declares {} NOT NULL",
                missing.column
            ),
        })
    };
    let mut keep = Vec::new();
    for (row, &record) in origins(&batch).iter().enumerate() {
        if let Some(failure) = failure_of(row, record) {
            run.ledger().reject(record, failure);
            keep.resize(batch.num_rows(), true);
            keep[row] = false;
        }
    }
    if keep.is_empty() { Ok(batch) } else { Ok(filter_record_batch(&batch, &BooleanArray::from(keep))?) }
}
