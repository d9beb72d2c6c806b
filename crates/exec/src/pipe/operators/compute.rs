//! Adds one computed column. A row in which it fails gets NULL and a fault.

use std::fmt::{self, Display, Formatter};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::Result;

use super::{Operator, columns_at};
use crate::pipe::plan::SlotId;
use crate::pipe::row_expr::RowExpr;
use crate::pipe::run::ChunkRun;

#[derive(Debug)]
pub(in crate::pipe) struct Compute {
    pub expr: RowExpr,
    pub slot: SlotId,
    /// The column or clause to name when it fails.
    pub place: Arc<str>,
    /// The input columns that are passed on, the origins first.
    pub kept: Vec<usize>,
    pub description: String,
}

impl Operator for Compute {
    fn name(&self) -> &'static str {
        "ComputeExec"
    }

    fn apply(&self, batch: &RecordBatch, run: &ChunkRun) -> Result<Vec<ArrayRef>> {
        let computed = self.expr.evaluate(batch)?;
        let mut columns = columns_at(batch, &self.kept);
        columns[0] = run.ledger().mark(&columns[0], computed.failures, Some(self.slot), &self.place);
        columns.push(computed.values);
        Ok(columns)
    }
}

impl Display for Compute {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(&self.description)
    }
}
