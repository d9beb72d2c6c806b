//! Fits exact sums, which are added in 256 bits, into the 38 digits of a stored column.
//!
//! A group may have any number of states, so what does not fit is carried into further states of that group, whose
//! other columns are NULL. No sum is ever lost or cut, and later rows can bring one back into range.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Decimal128Array, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::{DataType, Decimal256Type, SchemaRef, i256};
use datafusion::common::Result;
use datafusion::execution::SendableRecordBatchStream;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use super::stage::Stage;
use datafusion_pipes_streaming::pipe::row_expr::batch_of;

const BATCH_ROWS: usize = 8192;

#[derive(Debug)]
pub(super) struct Carry {
    /// That of the stored states.
    pub(super) schema: SchemaRef,
    pub(super) key_count: usize,
}

impl Carry {
    /// The largest value of a stored column, if it is a sum that arrives in 256 bits.
    fn limit(&self, states: &RecordBatch, column: usize) -> Option<i256> {
        match (states.column(column).data_type(), self.schema.field(column).data_type()) {
            (DataType::Decimal256(..), &DataType::Decimal128(digits, _)) => {
                Some(i256::from_i128(10_i128.pow(digits.into()) - 1))
            }
            _ => None,
        }
    }

    /// How many stored states each of `states` needs.
    fn part_counts(&self, states: &RecordBatch) -> Vec<usize> {
        let mut counts = vec![1; states.num_rows()];
        for (column, sums) in states.columns().iter().enumerate() {
            let Some(limit) = self.limit(states, column) else { continue };
            for (count, sum) in counts.iter_mut().zip(sums.as_primitive::<Decimal256Type>()) {
                if let Some(size) = sum.map(i256::wrapping_abs).filter(|size| *size > limit) {
                    *count = (*count).max(((size - i256::ONE) / limit).as_i128() as usize + 1);
                }
            }
        }
        counts
    }

    /// The stored states for `parts`, each a row of `states` and the number of one of its parts.
    fn stored(&self, states: &RecordBatch, parts: &[(usize, usize)]) -> Result<RecordBatch> {
        let rows: UInt32Array = parts.iter().map(|&(row, _)| Some(row as u32)).collect();
        let first_parts: UInt32Array =
            parts.iter().map(|&(row, part)| (part == 0).then_some(row as u32)).collect();
        let columns = states.columns().iter().enumerate().map(|(column, values)| -> Result<ArrayRef> {
            let Some(limit) = self.limit(states, column) else {
                return Ok(take(values, if column < self.key_count { &rows } else { &first_parts }, None)?);
            };
            let sums = values.as_primitive::<Decimal256Type>();
            let share = |&(row, part): &(usize, usize)| {
                let sum = sums.is_valid(row).then(|| sums.value(row))?;
                let rest = sum.wrapping_abs() - limit * i256::from_i128(part as i128);
                let size = rest.clamp(i256::ZERO, limit).as_i128();
                Some(if sum.is_negative() { -size } else { size })
            };
            let shares: Decimal128Array = parts.iter().map(share).collect();
            Ok(Arc::new(shares.with_data_type(self.schema.field(column).data_type().clone())))
        });
        batch_of(&self.schema, columns.collect::<Result<_>>()?, parts.len())
    }
}

impl Stage for Carry {
    fn name(&self) -> &'static str {
        "ViewCarryExec"
    }

    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn run(self: Arc<Self>, input: SendableRecordBatchStream) -> BoxStream<'static, Result<RecordBatch>> {
        let split = input.map_ok(move |states| {
            let (this, counts) = (Arc::clone(&self), self.part_counts(&states).into_iter().enumerate());
            let parts = counts.flat_map(|(row, count)| (0..count).map(move |part| (row, part)));
            stream::iter(parts).chunks(BATCH_ROWS).map(move |parts| this.stored(&states, &parts))
        });
        split.try_flatten().boxed()
    }
}
