//! Cuts what an operator makes of one batch into batches of bounded bytes.
//!
//! Cuts fall between records, since a record lands whole or not at all. One that is too large by itself is *split*.
//! Its rows pass through the rest of the plan twice: in a *trial*, which lands nothing and shows whether the record is
//! rejected, and then for good. The plan runs on one thread, so a batch is done with when the next is asked for.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::datatypes::{DataType, UInt32Type};
use datafusion::common::Result;
use itertools::Either;

use crate::pipe::run::{ChunkRun, Origin};

/// About how much one batch may take.
pub(super) const BATCH_BYTES: usize = 16 << 20;
/// What a value of a fixed size takes at most, and what a view of text does.
pub(super) const CELL_BYTES: usize = 16;

/// The rows that an operator is about to make.
pub(super) struct Output<F> {
    /// Those of its input.
    pub origins: ArrayRef,
    /// The input row of each, unless it makes one of each.
    pub parents: Option<UInt32Array>,
    /// How many values it makes for a row.
    pub cells: usize,
    /// The input columns that it may copy into each row.
    pub copied: Vec<ArrayRef>,
    /// Makes some of the rows.
    pub make: F,
}

enum Step {
    Make(Range<usize>),
    BeginTrial(u32),
    EndTrial,
    EndSplit,
    Done,
}

impl<F: FnMut(Range<usize>) -> Result<RecordBatch>> Output<F> {
    pub(super) fn batches(mut self, run: Arc<ChunkRun>) -> impl Iterator<Item = Result<RecordBatch>> {
        let rows = self.parents.as_ref().map_or(self.origins.len(), Array::len);
        let copied: usize = self.copied.iter().map(|column| longest_value(column.as_ref())).sum();
        let bytes = rows.saturating_mul(self.cells * CELL_BYTES + copied);
        run.reserve(bytes.min(BATCH_BYTES));
        if bytes <= BATCH_BYTES {
            return Either::Left((rows > 0).then(|| (self.make)(0..rows)).into_iter());
        }
        let (steps, faults) = (self.steps(rows, &run), run.ledger().fault_count());
        Either::Right(steps.into_iter().filter_map(move |step| {
            let mut ledger = run.ledger();
            ledger.forget_faults_after(faults);
            match step {
                Step::Make(_) if ledger.is_split_rejected() => {}
                Step::Make(rows) => {
                    drop(ledger);
                    return Some((self.make)(rows));
                }
                Step::BeginTrial(record) => ledger.begin_trial(record),
                Step::EndTrial => ledger.end_trial(),
                Step::EndSplit => return ledger.end_split().err().map(Err),
                Step::Done => {}
            }
            None
        }))
    }

    fn steps(&self, rows: usize, run: &ChunkRun) -> Vec<Step> {
        let origins: &[Origin] = self.origins.as_primitive::<UInt32Type>().values();
        let mut sizes = vec![self.cells * CELL_BYTES; origins.len()];
        self.copied.iter().for_each(|column| add_sizes(column.as_ref(), &mut sizes));
        let parent = |row: usize| self.parents.as_ref().map_or(row, |parents| parents.value(row) as usize);
        // The end of the longest batch from `start`, which has at least that row.
        let longest = |start: usize| {
            let mut bytes = sizes[parent(start)];
            let is_over = |&row: &usize| {
                bytes += sizes[parent(row)];
                bytes > BATCH_BYTES
            };
            (start + 1..rows).find(is_over).unwrap_or(rows)
        };
        let slices = |rows: Range<usize>| {
            let next = move |start: usize| (start < rows.end).then(|| start..longest(start).min(rows.end));
            std::iter::successors(next(rows.start), move |last| next(last.end)).map(Step::Make)
        };

        let ledger = run.ledger();
        if ledger.is_in_split() {
            return slices(0..rows).chain([Step::Done]).collect();
        }
        let record = |row: usize| ledger.record_of(origins[parent(row)]);
        let is_boundary = |&row: &usize| row == rows || record(row) != record(row - 1);
        let (mut steps, mut start) = (Vec::new(), 0);
        while start < rows {
            let limit = longest(start);
            let end = if let Some(end) = (start + 1..=limit).rfind(is_boundary) {
                steps.push(Step::Make(start..end));
                end
            } else {
                let end = (limit..rows).find(is_boundary).unwrap_or(rows);
                steps.push(Step::BeginTrial(record(start)));
                steps.extend(slices(start..end).chain([Step::EndTrial]));
                steps.extend(slices(start..end).chain([Step::EndSplit]));
                end
            };
            start = end;
        }
        steps.push(Step::Done);
        steps
    }
}

/// Whether `take` copies more of a value than its cell. Text is a view, and is shared.
pub(super) fn is_copied_by_take(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::List(_))
}

/// No value of `column` has more bytes beyond its cell.
fn longest_value(column: &dyn Array) -> usize {
    match column.data_type() {
        DataType::Utf8View => column.as_string_view().lengths().max().unwrap_or(0) as usize,
        DataType::Struct(_) => column.as_struct().columns().iter().map(|field| longest_value(field)).sum(),
        DataType::Dictionary(..) if column.as_any_dictionary().values().len() <= column.len() => {
            longest_value(column.as_any_dictionary().values())
        }
        DataType::Dictionary(..) | DataType::Binary | DataType::List(_) => {
            let mut sizes = vec![0; column.len()];
            add_sizes(column, &mut sizes);
            sizes.into_iter().max().unwrap_or(0)
        }
        _ => 0,
    }
}

/// Adds the bytes that each value of `column` has beyond its cell.
fn add_sizes(column: &dyn Array, sizes: &mut [usize]) {
    fn add(sizes: &mut [usize], more: impl Iterator<Item = usize>) {
        sizes.iter_mut().zip(more).for_each(|(size, more)| *size += more);
    }
    if let Some(text) = column.as_string_view_opt() {
        add(sizes, text.lengths().map(|length| length as usize));
    } else if let Some(binary) = column.as_binary_opt::<i32>() {
        add(sizes, binary.offsets().lengths());
    } else if let Some(fields) = column.as_struct_opt() {
        fields.columns().iter().for_each(|field| add_sizes(field, sizes));
    } else if let Some(dictionary) = column.as_dictionary_opt::<UInt32Type>()
        && let Some(text) = dictionary.values().as_string_view_opt()
    {
        let length = |key: u32| text.views()[key as usize] as u32 as usize;
        add(sizes, dictionary.keys().iter().map(|key| key.map_or(0, length)));
    } else if let Some(lists) = column.as_list_opt::<i32>() {
        let size = |list: ArrayRef| list.len() * (CELL_BYTES + longest_value(&list));
        add(sizes, lists.iter().map(|list| list.map_or(0, size)));
    }
}
