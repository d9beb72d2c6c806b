//! Applies one conjunct of WHERE.
//!
//! A row is dropped only when the conjunct is known not to hold. If the conjunct fails, or reads a
//! value that failed, the row stays with its fault: another conjunct may still drop it, and
//! otherwise its record is rejected instead of vanishing.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, BooleanBufferBuilder, RecordBatch};
use datafusion::arrow::compute::{FilterBuilder, prep_null_mask_filter};
use datafusion::common::Result;

use super::Operator;
use crate::pipe::row_expr::RowExpr;
use crate::pipe::run::{ChunkRun, SlotSet, origins};

#[derive(Debug)]
pub(in crate::pipe) struct Filter {
    pub predicate: RowExpr,
    /// The computed values that the predicate depends on.
    pub reads: SlotSet,
}

impl Operator for Filter {
    fn name(&self) -> &'static str {
        "WhereExec"
    }

    fn apply(
        &self,
        batch: &RecordBatch,
        mut columns: Vec<ArrayRef>,
        run: &ChunkRun,
    ) -> Result<Vec<ArrayRef>> {
        let predicate = self.predicate.evaluate(batch)?;
        let mut keep = predicate.truths();
        if keep.null_count() > 0 {
            keep = prep_null_mask_filter(&keep);
        }

        let mut ledger = run.ledger();
        let mut undecided: Vec<usize> = predicate.failures.iter().map(|(row, _)| *row).collect();
        if !ledger.is_faultless() && !self.reads.is_empty() {
            let rows = origins(batch).iter().enumerate();
            undecided.extend(
                rows.filter_map(|(row, &origin)| ledger.failure_in(origin, &self.reads).map(|_| row)),
            );
        }
        if !undecided.is_empty() {
            let mut bits = BooleanBufferBuilder::new(keep.len());
            bits.append_buffer(keep.values());
            for row in undecided {
                bits.set_bit(row, true);
            }
            keep = BooleanArray::new(bits.finish(), None);
            columns[0] = ledger.mark(&columns[0], predicate.failures, None, &Arc::from("WHERE"));
        }
        keep_rows(&columns, &keep)
    }
}

pub(super) fn keep_rows(columns: &[ArrayRef], keep: &BooleanArray) -> Result<Vec<ArrayRef>> {
    let filter = FilterBuilder::new(keep).optimize().build();
    // The columns that no record fills share their buffers, and filtering would give each its own.
    let kept = |column: &ArrayRef| {
        Ok(if column.null_count() == column.len() {
            column.slice(0, filter.count())
        } else {
            filter.filter(column)?
        })
    };
    columns.iter().map(kept).collect()
}
