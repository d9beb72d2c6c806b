//! Turns each row into one row for every element of an array or member of an object.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, DictionaryArray, Int64Array, ListArray, RecordBatch,
    StringViewArray, UInt32Array,
};
use datafusion::arrow::compute::{filter_record_batch, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion_pipes_json::{self as json, FlattenOptions, Path, Wanted};
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_sql::variant;

use super::{Expansion, Operator};
use crate::pipe::Limits;
use crate::pipe::report::{Cause, Failure};
use crate::pipe::run::{ChunkRun, Ledger, SlotSet, origins};

/// How much JSON is expanded at a time. Chained FLATTENs multiply, so a chunk's size is no bound.
const BYTES_PER_BATCH: usize = 4 << 20;

/// Leaves room in SEQ for the rows that an earlier FLATTEN made of one record.
const SEQ_ROW_BITS: u32 = 24;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(in crate::pipe) enum FlattenColumn {
    Seq,
    Key,
    Path,
    Index,
    /// VALUE, or a path into it.
    Value(Path),
    This,
}

#[derive(Debug)]
pub(in crate::pipe) struct Flatten {
    pub input: usize,
    /// The computed values that the input depends on.
    pub reads: SlotSet,
    /// The elements of the input as the scan found them: a list with one field for each `Value` column. It is
    /// NULL where the scan left them alone.
    pub split: Option<usize>,
    pub options: FlattenOptions,
    pub columns: Vec<FlattenColumn>,
    /// Whether a record may have several input rows.
    pub is_chained: bool,
    pub limits: Limits,
}

/// The elements of a batch's inputs.
struct Elements {
    parents: UInt32Array,
    /// It may be empty unless INDEX is read.
    index: Int64Array,
    values: Values,
    key: Option<StringViewArray>,
    path: Option<StringViewArray>,
    this: Option<StringViewArray>,
}

enum Values {
    /// One array for each `Value` column.
    Extracted(Vec<StringViewArray>),
    /// The elements, and the path of each such column.
    Whole(StringViewArray, Vec<Path>),
}

impl Operator for Flatten {
    fn name(&self) -> &'static str {
        "FlattenExec"
    }

    fn cut(&self, mut batch: RecordBatch, run: &ChunkRun) -> Result<Vec<RecordBatch>> {
        let mut ledger = run.ledger();
        self.reject_unexpandable(&batch, &mut ledger)?;
        if ledger.has_rejections() {
            let records = origins(&batch).iter().map(|&origin| ledger.record_of(origin));
            let keep: BooleanArray = records.map(|record| !ledger.is_wholly_rejected(record)).collect();
            batch = filter_record_batch(&batch, &keep)?;
        }

        let input = variant::json_text(batch.column(self.input))?;
        let (mut pieces, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (_, rows) in rows_by_record(&batch, &ledger) {
            bytes += json_bytes(&input, rows.clone()) + self.path_bytes(&input, rows.clone());
            if bytes >= BYTES_PER_BATCH || rows.end == batch.num_rows() {
                pieces.push(batch.slice(start, rows.end - start));
                (start, bytes) = (rows.end, 0);
            }
        }
        Ok(pieces)
    }

    fn expand(&self, batch: &RecordBatch, run: &ChunkRun) -> Result<Option<Expansion>> {
        let input = variant::json_text(batch.column(self.input))?;
        let holds_object = || input.iter().flatten().any(|json| json.starts_with('{'));
        let elements = match self.split.map(|split| batch.column(split)) {
            Some(split) if split.null_count() == 0 && !holds_object() => {
                elements_of_split(split.as_list(), self.columns.contains(&FlattenColumn::Index))
            }
            _ => self.elements(&input),
        };
        let inputs_before = self.count_in_split(batch, elements.parents.len(), run);
        let sequence = self
            .columns
            .contains(&FlattenColumn::Seq)
            .then(|| self.sequence_numbers(batch, inputs_before, run));
        let (parents, wanted) = (elements.parents.clone(), self.columns.clone());
        let columns = Box::new(move |rows| elements.columns(&wanted, sequence.as_ref(), &rows));
        Ok(Some(Expansion { parents, columns }))
    }
}

impl Elements {
    fn columns(
        &self,
        wanted: &[FlattenColumn],
        sequence: Option<&Int64Array>,
        rows: &Range<usize>,
    ) -> Result<Vec<ArrayRef>> {
        let slice = |text: &StringViewArray| text.slice(rows.start, rows.len());
        let nulls = || StringViewArray::new_null(rows.len());
        let or_null = |text: &Option<StringViewArray>| text.as_ref().map_or_else(nulls, slice);
        let mut values = match &self.values {
            Values::Extracted(values) => values.iter().map(slice).collect(),
            Values::Whole(elements, paths) => json::extract(&slice(elements), paths),
        }
        .into_iter();
        let column = |column: &FlattenColumn| -> Result<ArrayRef> {
            Ok(match column {
                FlattenColumn::Seq => {
                    let numbers = sequence.ok_or_else(|| internal_datafusion_err!("SEQ was not computed"))?;
                    take(numbers, &self.parents.slice(rows.start, rows.len()), None)?
                }
                FlattenColumn::Key => Arc::new(or_null(&self.key)),
                FlattenColumn::Path => Arc::new(or_null(&self.path)),
                FlattenColumn::Index => Arc::new(self.index.slice(rows.start, rows.len())),
                FlattenColumn::Value(_) => {
                    variant::wrap(values.next().unwrap_or_else(nulls), &SqlType::Variant)
                }
                FlattenColumn::This => variant::wrap(or_null(&self.this), &SqlType::Variant),
            })
        };
        wanted.iter().map(column).collect()
    }
}

impl Flatten {
    /// A record whose input failed has rows that nobody can know, so no later filter can excuse it.
    fn reject_unexpandable(&self, batch: &RecordBatch, ledger: &mut Ledger) -> Result<()> {
        if !ledger.is_faultless() {
            for &origin in origins(batch) {
                if let Some(failure) = ledger.failure_in(origin, &self.reads).cloned() {
                    ledger.reject(ledger.record_of(origin), failure);
                }
            }
        }
        let input = variant::json_text(batch.column(self.input))?;
        let excesses: Vec<(u32, String)> = rows_by_record(batch, ledger)
            .filter_map(|(record, rows)| Some((record, self.excess(&input, rows)?)))
            .collect();
        for (record, reason) in excesses {
            ledger.reject(record, Failure::of_record(Cause::Limit, reason));
        }
        Ok(())
    }

    /// The limit that one record's `rows` would pass when expanded.
    fn excess(&self, input: &StringViewArray, rows: Range<usize>) -> Option<String> {
        let Limits { max_rows_per_record, max_record_bytes, .. } = self.limits;
        if self.path_bytes(input, rows.clone()) > max_record_bytes {
            return Some(format!(
                "the record flattens to more than {max_record_bytes} bytes of PATH; split it, or raise pipes.max_record_bytes"
            ));
        }
        // No value expands to more rows than it has bytes, so counting is rarely needed.
        (json_bytes(input, rows.clone()) > max_rows_per_record && self.expands_past_limit(input, rows))
            .then(|| self.too_many_rows())
    }

    fn too_many_rows(&self) -> String {
        let limit = self.limits.max_rows_per_record;
        format!("the record flattens to more than {limit} rows; split it, or raise pipes.max_rows_per_record")
    }

    /// Adds up the batches of a record that is split, and returns how many input rows the earlier ones had.
    fn count_in_split(&self, batch: &RecordBatch, outputs: usize, run: &ChunkRun) -> usize {
        let mut ledger = run.ledger();
        let Some(seen) = ledger.flattened_in_split(std::ptr::from_ref(self).addr()) else { return 0 };
        let inputs_before = seen.inputs;
        (seen.inputs, seen.outputs) = (seen.inputs + batch.num_rows(), seen.outputs + outputs);
        if seen.outputs > self.limits.max_rows_per_record {
            let record = ledger.record_of(origins(batch)[0]);
            ledger.reject(record, Failure::of_record(Cause::Limit, self.too_many_rows()));
        }
        inputs_before
    }

    /// A recursive PATH repeats every key above its element, so it can be far larger than the input.
    fn path_bytes(&self, input: &StringViewArray, rows: Range<usize>) -> usize {
        if !self.options.recursive || !self.columns.contains(&FlattenColumn::Path) {
            return 0;
        }
        rows.filter(|&row| input.is_valid(row)).map(|row| json::path_bytes(input.value(row))).sum()
    }

    fn expands_past_limit(&self, input: &StringViewArray, mut rows: Range<usize>) -> bool {
        let mut total = 0;
        rows.any(|row| {
            let nothing = Wanted { key: false, path: false, this: false };
            total += json::flatten(&input.slice(row, 1), &self.options, nothing).parents.len();
            total > self.limits.max_rows_per_record
        })
    }

    fn elements(&self, input: &StringViewArray) -> Elements {
        let wants = |column| self.columns.contains(&column);
        let wanted = Wanted {
            key: wants(FlattenColumn::Key),
            path: wants(FlattenColumn::Path),
            this: wants(FlattenColumn::This),
        };
        let rows = json::flatten(input, &self.options, wanted);
        Elements {
            values: Values::Whole(rows.value, FlattenColumn::value_paths(&self.columns)),
            parents: rows.parents.into(),
            index: rows.index,
            key: rows.key,
            path: rows.path,
            this: rows.this,
        }
    }

    /// SEQ comes from the record's place in its file or channel, so it does not depend on where chunks end.
    fn sequence_numbers(&self, batch: &RecordBatch, inputs_before: usize, run: &ChunkRun) -> Int64Array {
        let row_bits = if self.is_chained { SEQ_ROW_BITS } else { 0 };
        let ledger = run.ledger();
        let numbers = rows_by_record(batch, &ledger).flat_map(|(record, rows)| {
            let first = (run.input.records_before + u64::from(record) + 1) << row_bits;
            (0..rows.len()).map(move |row| first.wrapping_add((inputs_before + row) as u64) as i64)
        });
        Int64Array::from_iter_values(numbers)
    }
}

impl FlattenColumn {
    pub(in crate::pipe) fn value_paths(columns: &[Self]) -> Vec<Path> {
        let path = |column: &Self| if let Self::Value(path) = column { Some(path.clone()) } else { None };
        columns.iter().filter_map(path).collect()
    }
}

fn elements_of_split(lists: &ListArray, wants_index: bool) -> Elements {
    let offsets = lists.offsets();
    let first = offsets[0] as usize;
    let count = offsets[lists.len()] as usize - first;
    // A running sum of the rows that end at each element, since a loop over each row is hard to predict.
    let mut parents = vec![0; count + 1];
    for &end in &offsets[1..] {
        parents[end as usize - first] += 1;
    }
    parents.pop();
    let mut row = 0;
    for parent in &mut parents {
        row += *parent;
        *parent = row;
    }
    let index_of = |(element, &row): (i64, &u32)| element - i64::from(offsets[row as usize]);
    let index: Vec<_> =
        if wants_index { (first as i64..).zip(&parents).map(index_of).collect() } else { Vec::new() };
    let values = lists.values().as_struct().columns().iter();
    Elements {
        parents: parents.into(),
        index: index.into(),
        values: Values::Extracted(values.map(|values| values.as_string_view().slice(first, count)).collect()),
        key: None,
        path: None,
        this: None,
    }
}

/// `values` at `rows`. Text becomes a dictionary, so that the writer need not hash each copy again.
pub(super) fn repeat(values: &ArrayRef, rows: &UInt32Array) -> Result<ArrayRef> {
    Ok(match values.data_type() {
        DataType::Utf8View => Arc::new(DictionaryArray::try_new(rows.clone(), Arc::clone(values))?),
        _ => take(values, rows, None)?,
    })
}

fn rows_by_record<'a>(
    batch: &'a RecordBatch,
    ledger: &'a Ledger,
) -> impl Iterator<Item = (u32, Range<usize>)> + 'a {
    let mut end = 0;
    origins(batch).chunk_by(|&a, &b| ledger.record_of(a) == ledger.record_of(b)).map(move |rows| {
        end += rows.len();
        (ledger.record_of(rows[0]), end - rows.len()..end)
    })
}

/// Counts one more for each row, which OUTER may turn into a row even when it is NULL.
fn json_bytes(input: &StringViewArray, rows: Range<usize>) -> usize {
    input.views()[rows].iter().map(|&view| view as u32 as usize + 1).sum()
}
