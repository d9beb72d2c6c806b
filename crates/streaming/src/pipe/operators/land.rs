//! The last operator: rejects the records of rows that are still faulty, and puts the rest in the target's shape.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::Result;
use datafusion_pipes_json::{Path, Step};

use super::Operator;
use super::filter::keep_rows;
use crate::pipe::Target;
use crate::pipe::report::{Cause, FailedRow, Failure};
use crate::pipe::row_expr::unpack;
use crate::pipe::run::{ChunkRun, Ledger, Origin, origins};

#[derive(Debug)]
pub(in crate::pipe) struct Land {
    pub target: Target,
    /// When a failing row is rejected alone, what identifies it: one entry for each FLATTEN. Otherwise empty.
    pub elements: Vec<ElementColumns>,
}

/// Where one FLATTEN's INDEX and KEY are in the input.
#[derive(Debug)]
pub(in crate::pipe) struct ElementColumns {
    pub index: usize,
    pub key: usize,
}

impl Operator for Land {
    fn name(&self) -> &'static str {
        "LandExec"
    }

    fn apply(&self, batch: &RecordBatch, columns: Vec<ArrayRef>, run: &ChunkRun) -> Result<Vec<ArrayRef>> {
        let missing = self.missing_values(&columns);
        let mut ledger = run.ledger();
        if ledger.is_faultless()
            && missing.is_empty()
            && ledger.needs.is_empty()
            && ledger.schema_change.is_empty()
        {
            ledger.clean_records += count_runs(origins(batch));
            return Ok(columns);
        }

        let mut keep = vec![true; batch.num_rows()];
        for (row, &origin) in origins(batch).iter().enumerate() {
            let may_relax =
                |column| ledger.needs.get(&origin).is_some_and(|needs| needs.omitted.contains(column));
            let null_value = || {
                let found =
                    missing.iter().find(|(column, nulls, _)| nulls.is_null(row) && !may_relax(column));
                found.map(|(.., failure)| failure)
            };
            if let Some(failure) = ledger.failure_of(origin).or_else(null_value).cloned() {
                keep[row] = false;
                self.reject(batch, row, failure, &mut ledger)?;
            }
        }
        for &origin in origins(batch) {
            let record = ledger.record_of(origin);
            if let Some(needs) = ledger.needs.remove(&record)
                && !ledger.is_rejected(record)
                && let Err(failure) = ledger.schema_change.absorb(&self.target, &needs)
            {
                ledger.reject(record, failure);
            }
        }
        if !ledger.schema_change.is_empty() {
            keep.fill(false);
        }

        let mut last_landed = None;
        for (keep, &origin) in keep.iter_mut().zip(origins(batch)) {
            let record = ledger.record_of(origin);
            *keep &= last_landed == Some(record) || !ledger.is_wholly_rejected(record);
            if *keep && last_landed.replace(record) != Some(record) && !ledger.is_rejected(record) {
                ledger.clean_records += 1;
            }
        }
        keep_rows(&columns, &BooleanArray::from(keep))
    }
}

impl Land {
    /// The NOT NULL columns that hold NULLs, by position.
    fn missing_values(&self, columns: &[ArrayRef]) -> Vec<(usize, NullBuffer, Failure)> {
        let required =
            self.target.columns.iter().zip(columns).enumerate().filter(|(_, (column, _))| !column.nullable);
        required
            .filter_map(|(position, (column, values))| {
                let nulls = values.logical_nulls().filter(|nulls| nulls.null_count() > 0)?;
                let reason = format!("the value is NULL or missing, but {} is NOT NULL", column.name);
                Some((position, nulls, Failure::of_column(Cause::NullValue, &column.name, reason)))
            })
            .collect()
    }

    fn reject(&self, batch: &RecordBatch, row: usize, failure: Failure, ledger: &mut Ledger) -> Result<()> {
        let record = ledger.record_of(origins(batch)[row]);
        if self.elements.is_empty() {
            ledger.reject(record, failure);
            return Ok(());
        }
        let mut steps = Vec::new();
        for element in &self.elements {
            let index = batch.column(element.index).as_primitive::<Int64Type>();
            let key = unpack(&batch.column(element.key).slice(row, 1))?;
            if index.is_valid(row) {
                steps.push(Step::Index(index.value(row) as usize));
            } else if key.is_valid(0) {
                steps.push(Step::Key(key.as_string_view().value(0).to_owned()));
            }
        }
        ledger.reject_row(record, FailedRow { element: Path(steps).to_string(), failure });
        Ok(())
    }
}

/// Without a branch, since where a run ends is hard to predict.
fn count_runs(origins: &[Origin]) -> u64 {
    let changes = origins.iter().zip(origins.iter().skip(1)).map(|(origin, next)| u32::from(origin != next));
    u64::from(!origins.is_empty()) + u64::from(changes.sum::<u32>())
}
