//! Enriches streamed rows from a dimension table.
//!
//! Each input row yields exactly one output row, in order; a miss yields NULLs.
//!
//! `HashJoinExec` ties its hash table to one execution. A pipe runs for weeks, so the index lives
//! outside the plan and arrives with the chunk, which therefore sees one snapshot of the dimension.

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch};
use datafusion::common::Result;

use super::Operator;
use super::flatten::repeat;
use crate::pipe::row_expr::unpack;
use crate::pipe::run::ChunkRun;

#[derive(Debug)]
pub(in crate::pipe) struct LookupJoin {
    /// Which of the chunk's indexes to probe.
    pub dimension: usize,
    pub keys: Vec<usize>,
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
        let matches = index.probe(&keys)?;

        let counts = &mut run.ledger().lookups[self.dimension];
        counts.misses += matches.null_count() as u64;
        counts.hits += (matches.len() - matches.null_count()) as u64;

        for column in &index.columns {
            columns.push(repeat(&column.values, &column.places(&matches))?);
        }
        Ok(columns)
    }
}
