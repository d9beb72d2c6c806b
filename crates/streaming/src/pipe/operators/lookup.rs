//! Enriches streamed rows from a dimension table.
//!
//! Each input row yields exactly one output row, in order; a miss yields NULLs. So does a key that the dimension
//! repeats, and that row gets a fault.
//!
//! `HashJoinExec` ties its hash table to one execution. A pipe runs for weeks, so the index lives
//! outside the plan and arrives with the chunk, which therefore sees one snapshot of the dimension.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::common::Result;

use super::Operator;
use super::flatten::repeat;
use crate::pipe::index::Matches;
use crate::pipe::row_expr::unpack;
use crate::pipe::run::{ChunkRun, SlotId};

#[derive(Debug)]
pub(in crate::pipe) struct LookupJoin {
    /// Which of the chunk's indexes to probe.
    pub dimension: usize,
    pub keys: Vec<usize>,
    /// The slot that bears the fault of a failed lookup.
    pub fault_slot: SlotId,
    /// The clause to name in that fault.
    pub place: Arc<str>,
}

impl Operator for LookupJoin {
    fn name(&self) -> &'static str {
        "LookupJoinExec"
    }

    fn apply(
        &self,
        batch: &RecordBatch,
        mut columns: Vec<ArrayRef>,
        run: &ChunkRun,
    ) -> Result<Vec<ArrayRef>> {
        let index = &run.input.indexes[self.dimension];
        let keys = self.keys.iter().map(|&key| unpack(batch.column(key))).collect::<Result<Vec<_>>>()?;
        let Matches { rows, failures } = index.probe(&keys)?;
        {
            let mut ledger = run.ledger();
            let counts = &mut ledger.lookups[self.dimension];
            counts.misses += (rows.null_count() - failures.len()) as u64;
            counts.hits += (rows.len() - rows.null_count()) as u64;
            columns[0] = ledger.mark(&columns[0], failures, Some(self.fault_slot), &self.place);
        }
        for column in &index.columns {
            columns.push(repeat(&column.values, &column.places(&rows))?);
        }
        Ok(columns)
    }
}
