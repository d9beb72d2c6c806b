//! Adds computed columns. A row in which one fails gets NULL there, and a fault.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, new_null_array};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use foldhash::HashMap;

use super::Operator;
use crate::pipe::row_expr::RowExpr;
use crate::pipe::run::{ChunkRun, SlotId};

#[derive(Debug)]
pub(in crate::pipe) struct Compute {
    pub computations: Vec<Computation>,
}

#[derive(Debug)]
pub(in crate::pipe) struct Computation {
    pub expr: RowExpr,
    pub slot: SlotId,
    pub data_type: DataType,
    /// The column or clause to name when it fails.
    pub place: Arc<str>,
}

impl Operator for Compute {
    fn name(&self) -> &'static str {
        "ComputeExec"
    }

    fn cells(&self, batch: &RecordBatch) -> usize {
        self.computations.iter().filter(|computation| !computation.expr.is_all_null(batch)).count()
    }

    fn apply(
        &self,
        batch: &RecordBatch,
        mut columns: Vec<ArrayRef>,
        run: &ChunkRun,
    ) -> Result<Vec<ArrayRef>> {
        // The columns that no record fills share one array of each type, so they cost nothing by the row.
        let mut nulls: HashMap<&DataType, ArrayRef> = HashMap::default();
        for Computation { expr, slot, data_type, place, .. } in &self.computations {
            if expr.is_all_null(batch) {
                let shared =
                    nulls.entry(data_type).or_insert_with(|| new_null_array(data_type, batch.num_rows()));
                columns.push(Arc::clone(shared));
                continue;
            }
            let computed = expr.evaluate(batch)?;
            columns[0] = run.ledger().mark(&columns[0], computed.failures, Some(*slot), place);
            columns.push(computed.values);
        }
        Ok(columns)
    }
}
