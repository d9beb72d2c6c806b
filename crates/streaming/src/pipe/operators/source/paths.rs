//! Finds the paths that a plan reads in JSON records.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, ListArray, StringViewArray, StructArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::common::{Result, internal_datafusion_err, internal_err};
use datafusion_pipes_json::{
    self as json, Elements, Path, Records, Scanned, Scanner, Selection, Split, Step, SyntaxError,
};
use datafusion_pipes_source::Data;
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_sql::variant;

use super::{Batches, Scan, SourceColumn, batch_of, batch_ranges, oversized, reject_where};
use crate::pipe::Limits;
use crate::pipe::file::or_folder;
use crate::pipe::report::{Cause, Failure};
use crate::pipe::run::ChunkRun;

/// How many values the scan may take from the elements of arrays at once.
const MAX_ELEMENT_CELLS: usize = 1 << 22;

pub(super) struct PathScan {
    wanted: Vec<SourceColumn>,
    scanner: Scanner,
    /// Leaves the elements of an array to FLATTEN, which reads them a batch at a time.
    without_elements: Scanner,
    /// How many paths are read from each element.
    element_paths: usize,
    max_record_bytes: usize,
}

impl PathScan {
    pub(super) fn new(wanted: Vec<SourceColumn>, limits: Limits) -> Self {
        let mut selection = Selection::default();
        for column in wanted.iter().cloned() {
            match column {
                SourceColumn::Value(path) => selection.paths.push(path),
                SourceColumn::Elements { array, paths } => {
                    selection.split = Some(Split { array, element_paths: paths });
                }
                _ => {}
            }
        }
        let scanner = Scanner::new(&selection, limits.max_nesting);
        let element_paths = selection.split.take().map_or(0, |split| split.element_paths.len());
        let without_elements = Scanner::new(&selection, limits.max_nesting);
        Self { wanted, scanner, without_elements, element_paths, max_record_bytes: limits.max_record_bytes }
    }

    /// An element has two bytes or more, and a comma, so counting is rarely needed.
    fn has_too_many_elements(&self, records: &Records) -> bool {
        let most = MAX_ELEMENT_CELLS / self.element_paths.max(1);
        let commas = |record: &[u8]| memchr::memchr_iter(b',', record).count();
        self.element_paths > 0
            && records.iter().map(<[u8]>::len).sum::<usize>() / 2 > most
            && records.iter().map(commas).sum::<usize>() > most
    }

    fn batch(&self, range: Range<usize>, run: &ChunkRun) -> Result<Vec<ArrayRef>> {
        let all = json_records(run)?;
        let records = if range.len() == all.len() { all } else { &all.slice(range.clone()) };
        let scanner =
            if self.has_too_many_elements(records) { &self.without_elements } else { &self.scanner };
        let Scanned { records: rows, columns, mut elements, .. } = scan(scanner, records, range.start, run);
        let (mut found, mut values) = (columns.into_iter(), Vec::new());
        for column in &self.wanted {
            let value = match column {
                SourceColumn::Elements { .. } => Some(match elements.take() {
                    Some(elements) => element_lists(elements)?,
                    None => new_null_array(&column.data_type(), rows.len()),
                }),
                SourceColumn::Value(Path(steps))
                    if let [Step::Key(key)] = steps.as_slice()
                        && let Some(folder) = run.input.file.as_ref().and_then(|file| file.folder(key)) =>
                {
                    let json = found.next().map(|json| or_folder(&json, folder.as_deref())).transpose()?;
                    json.map(|json| variant::wrap(json, &SqlType::Variant))
                }
                _ => found.next().map(|json| variant::wrap(json, &SqlType::Variant)),
            };
            values.push(value.ok_or_else(|| internal_datafusion_err!("the scan lacks a column"))?);
        }
        let check = |row: usize| oversized(all.get(rows[row] as usize).len(), self.max_record_bytes);
        let keep =
            (records.byte_len() > self.max_record_bytes).then(|| reject_where(&rows, run, check)).flatten();
        batch_of(rows, values, keep)
    }
}

impl Scan for PathScan {
    fn scan(self: Arc<Self>, run: &Arc<ChunkRun>) -> Result<Batches> {
        let (ranges, run) = (batch_ranges(run.input.data.len(), self.wanted.len()), Arc::clone(run));
        Ok(Box::new(ranges.map(move |range| self.batch(range, &run))))
    }
}

pub(super) fn json_records(run: &ChunkRun) -> Result<&Records> {
    match &run.input.data {
        Data::Json(records) => Ok(records),
        Data::Typed(_) => internal_err!("a plan for JSON was given typed rows"),
    }
}

/// Scans `records`, which are numbered from `first` in their chunk, and rejects those that are not JSON.
pub(super) fn scan(scanner: &Scanner, records: &Records, first: usize, run: &ChunkRun) -> Scanned {
    let mut found = scanner.scan(records);
    found.records.iter_mut().for_each(|record| *record += first as u32);
    let mut ledger = run.ledger();
    for (record, error) in found.malformed.drain(..) {
        ledger.reject(first as u32 + record, unreadable(error));
    }
    found
}

pub(super) fn unreadable(error: SyntaxError) -> Failure {
    if error.cause == json::Cause::TooDeep {
        let reason =
            "the record's objects and arrays nest too deeply; flatten it, or raise pipes.max_nesting";
        return Failure::of_record(Cause::Limit, reason);
    }
    Failure::of_record(Cause::Malformed, error.to_string())
}

pub(super) fn element_fields(count: usize) -> Fields {
    (0..count).map(|field| Field::new(field.to_string(), DataType::Utf8View, true)).collect()
}

fn element_lists(Elements { offsets, columns }: Elements) -> Result<ArrayRef> {
    let fields = element_fields(columns.len());
    let count = offsets.last().map_or(0, |&end| end as usize);
    let columns = columns.into_iter().map(|column: StringViewArray| Arc::new(column) as ArrayRef).collect();
    let item = Arc::new(Field::new_list_field(DataType::Struct(fields.clone()), true));
    let elements = StructArray::try_new_with_length(fields, columns, None, count)?;
    Ok(Arc::new(ListArray::try_new(item, offsets, Arc::new(elements), None)?))
}
