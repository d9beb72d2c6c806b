//! Matches the keys of JSON records to the columns of the target or of a declared source, in the scan's one pass.
//!
//! The keys that earlier chunks had often are scanned for as paths. Any other member is listed by the scanner and
//! matched here. So time and memory follow the keys that are present, and what was learnt changes only the speed.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, BooleanBufferBuilder, StringViewArray,
};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::interleave;
use datafusion::common::Result;
use datafusion::physical_expr_common::utils::scatter;
use datafusion_pipes_json::{self as json, OtherMembers, Path, Scanned, Scanner, Value};
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_sql::variant;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::paths::{json_records, scan};
use super::{Batches, Scan, SourceColumn, batch_of, batch_ranges, oversized, reject_where};
use crate::pipe::evolution::{Needs, NewColumn, type_of_json};
use crate::pipe::file::or_folder;
use crate::pipe::matching::Matcher;
use crate::pipe::report::{Cause, Failure};
use crate::pipe::run::ChunkRun;
use crate::pipe::{Limits, OpenFile};

/// A key is expected if one record in this many has it.
const FREQUENT: usize = 8;
/// With fewer unexpected members than this, learning costs more than it saves.
const MIN_LESSON: usize = 64;

pub(super) struct MemberScan {
    /// The position in the target of each wanted column, and the number of the path into it, if there is one.
    wanted: Vec<(usize, Option<usize>)>,
    /// By that position.
    paths: HashMap<usize, Vec<Path>>,
    matcher: Arc<Matcher>,
    relaxable: Vec<usize>,
    limits: Limits,
    expected: Mutex<Arc<Expected>>,
}

/// The keys that are scanned for.
struct Expected {
    /// Each with its column in the target. No two have the same.
    keys: Vec<(String, usize)>,
    /// Those without a column, if the target does not grow.
    ignored: Vec<String>,
    scanner: Scanner,
}

impl Expected {
    fn new(keys: Vec<(String, usize)>, ignored: Vec<String>, max_nesting: usize) -> Arc<Self> {
        let paths: Vec<&str> = keys.iter().map(|(key, _)| key.as_str()).collect();
        let passed: Vec<&str> = ignored.iter().map(String::as_str).collect();
        Arc::new(Self { scanner: Scanner::for_members(&paths, &passed, max_nesting), keys, ignored })
    }
}

/// What a chunk holds for one column of the target.
enum Values {
    /// A value or NULL for each row.
    Dense(StringViewArray),
    /// The rows that have a value, ascending, and those values.
    Sparse(Vec<u32>, ArrayRef),
}

/// A member's key, and where its value is: the number of an array, and a position in that.
type Claim<'a> = (&'a str, (usize, usize));

/// A chunk whose members have found their columns.
#[derive(Default)]
struct Matched {
    /// By position in the target.
    columns: HashMap<usize, Values>,
    /// By row.
    failures: HashMap<u32, Failure>,
    new_columns: BTreeMap<u32, Vec<NewColumn>>,
}

impl MemberScan {
    pub(super) fn new(wanted: &[SourceColumn], matcher: Arc<Matcher>, limits: Limits) -> Self {
        let mut paths: HashMap<usize, Vec<Path>> = HashMap::default();
        let place = |column: &SourceColumn| {
            let SourceColumn::Matched(position, path) = column else { return None };
            let number = (!path.0.is_empty()).then(|| {
                let known = paths.entry(*position).or_default();
                known.push(path.clone());
                known.len() - 1
            });
            Some((*position, number))
        };
        Self {
            wanted: wanted.iter().filter_map(place).collect(),
            paths,
            relaxable: matcher.target.relaxable_columns(),
            expected: Mutex::new(Expected::new(Vec::new(), Vec::new(), limits.max_nesting)),
            matcher,
            limits,
        }
    }

    /// Expects from now on the keys that were frequent in `scanned`, if that was worth the count.
    fn learn(&self, expected: &Expected, scanned: &Scanned) {
        let (rows, others) = (scanned.records.len(), &scanned.others.keys);
        if others.len() < MIN_LESSON.max(rows / FREQUENT) {
            return;
        }
        let mut counts: HashMap<&str, usize> = HashMap::default();
        for key in others.iter().flatten() {
            *counts.entry(key).or_default() += 1;
        }
        let found = expected.keys.iter().zip(&scanned.columns);
        counts.extend(found.map(|((key, _), values)| (key.as_str(), rows - values.null_count())));

        let (mut best, mut ignored) = (HashMap::default(), expected.ignored.clone());
        for (key, count) in counts.into_iter().filter(|(_, count)| *count > 1 && count * FREQUENT >= rows) {
            match self.matcher.column_of(key) {
                Some(column) => {
                    let known = best.entry(column).or_insert((count, key));
                    *known = (count, key).max(*known);
                }
                None if self.matcher.target.evolves => {}
                None => ignored.push(key.to_owned()),
            }
        }
        let keys = best.into_iter().map(|(column, (_, key))| (key.to_owned(), column)).collect();
        *self.expected.lock() = Expected::new(keys, ignored, self.limits.max_nesting);
    }

    fn match_members(
        &self,
        expected: &Expected,
        found: &[StringViewArray],
        others: &OtherMembers,
    ) -> Result<Matched> {
        let mut matched = Matched::default();
        // For each column, the members that match it, with their rows.
        let mut claims: HashMap<usize, Vec<(u32, Claim)>> = HashMap::default();
        for (member, (&row, key)) in others.rows.iter().zip(others.keys.iter().flatten()).enumerate() {
            match self.matcher.column_of(key) {
                Some(column) => claims.entry(column).or_default().push((row, (key, (0, member)))),
                None if self.matcher.target.evolves => {
                    let sql_type = type_of_json(others.values.value(member));
                    matched.new_columns.entry(row).or_default().push((key.to_owned(), sql_type));
                }
                None => {}
            }
        }
        let mut sources: Vec<&dyn Array> = vec![&others.values];
        for ((key, column), values) in expected.keys.iter().zip(found) {
            if let Some(claims) = claims.get_mut(column) {
                let rows = (0..values.len()).filter(|&row| values.is_valid(row));
                claims.extend(rows.map(|row| (row as u32, (key.as_str(), (sources.len(), row)))));
                claims.sort_by_key(|(row, _)| *row);
                sources.push(values);
            } else if values.null_count() < values.len() {
                matched.columns.insert(*column, Values::Dense(values.clone()));
            }
        }
        for (column, claims) in claims {
            let (mut rows, mut chosen, mut rivals) = (Vec::new(), Vec::new(), Vec::new());
            for in_row in claims.chunk_by(|a, b| a.0 == b.0) {
                rivals.clear();
                rivals.extend(in_row.iter().map(|(_, claim)| *claim));
                match self.matcher.choose(column, &rivals) {
                    Ok(value) => {
                        rows.push(in_row[0].0);
                        chosen.push(*value);
                    }
                    Err(failure) => _ = matched.failures.insert(in_row[0].0, failure),
                }
            }
            matched.columns.insert(column, Values::Sparse(rows, interleave(&sources, &chosen)?));
        }
        Ok(matched)
    }

    /// Notes the `records` that have keys and fill no column.
    fn find_unmatched<'a>(&self, records: impl ExactSizeIterator<Item = &'a [u8]>, matched: &mut Matched) {
        let mut is_filled = BooleanBuffer::new_unset(records.len());
        for values in matched.columns.values() {
            match values.presence(&(0..records.len())) {
                Some(present) => is_filled = &is_filled | &present,
                None => return,
            }
        }
        for (row, record) in records.enumerate().filter(|(row, _)| !is_filled.value(*row)) {
            if let Ok(Value::Object(members)) = str::from_utf8(record).map(Value::of)
                && let Some(failure) = self.matcher.no_match(members.map(|(key, _)| key))
            {
                matched.failures.entry(row as u32).or_insert(failure);
            }
        }
    }

    /// Gives each of `rows` the values of the file's folders, unless it has its own.
    fn add_folders(&self, file: &OpenFile, rows: usize, matched: &mut Matched) -> Result<()> {
        for (key, value) in &file.folders {
            if let Some(column) = self.matcher.column_of(key) {
                let own =
                    matched.within(column, &(0..rows))?.unwrap_or_else(|| StringViewArray::new_null(rows));
                matched.columns.insert(column, Values::Dense(or_folder(&own, value.as_deref())?));
            } else if self.matcher.target.evolves {
                for row in 0..rows as u32 {
                    matched.new_columns.entry(row).or_default().push((key.clone(), Some(SqlType::TEXT)));
                }
            }
        }
        Ok(())
    }

    /// What the record in `row` needs of the target, or why it cannot land.
    fn needs(&self, record: &[u8], row: u32, matched: &mut Matched) -> Result<Option<Arc<Needs>>, Failure> {
        if let Some(failure) = oversized(record.len(), self.limits.max_record_bytes) {
            return Err(failure);
        }
        if !record.trim_ascii_start().starts_with(b"{") {
            let reason = "the record is not a JSON object, so it has no keys to match with columns; \
                          read it as $1, in a pipe or from a source that declares none";
            return Err(Failure::of_record(Cause::Malformed, reason));
        }
        if !matched.failures.is_empty()
            && let Some(failure) = matched.failures.remove(&row)
        {
            return Err(failure);
        }
        let is_missing = |column: &&usize| matched.get(**column, row).is_none_or(|json| json == "null");
        if let Some(&column) = self.matcher.required.iter().find(is_missing) {
            return Err(self.matcher.missing(column));
        }
        if matched.new_columns.is_empty() && self.relaxable.is_empty() {
            return Ok(None);
        }
        let is_omitted = |column: &usize| matched.get(*column, row).is_none();
        let omitted = self.relaxable.iter().copied().filter(is_omitted).collect();
        self.matcher.needs(&matched.new_columns.remove(&row).unwrap_or_default(), omitted)
    }

    fn columns_in(&self, matched: &Matched, rows: &Range<usize>) -> Result<Vec<ArrayRef>> {
        let mut inner = HashMap::default();
        for (&position, paths) in &self.paths {
            inner.extend(matched.within(position, rows)?.map(|json| (position, json::extract(&json, paths))));
        }
        let mut shared = None;
        let column = |&(position, path): &(usize, Option<usize>)| {
            let json = match path {
                Some(path) => inner.get(&position).map(|found: &Vec<_>| StringViewArray::clone(&found[path])),
                None => matched.within(position, rows)?,
            };
            let absent = || variant::wrap(StringViewArray::new_null(rows.len()), &SqlType::Variant);
            Ok(json.map_or_else(
                || Arc::clone(shared.get_or_insert_with(absent)),
                |it| variant::wrap(it, &SqlType::Variant),
            ))
        };
        self.wanted.iter().map(column).collect()
    }
}

impl Scan for MemberScan {
    fn scan(self: Arc<Self>, run: &Arc<ChunkRun>) -> Result<Batches> {
        let records = json_records(run)?;
        let mut expected = Arc::clone(&self.expected.lock());
        // Every expected key costs every record, which must stay in proportion to their size.
        let bytes: usize = records.iter().map(<[u8]>::len).sum();
        if (expected.keys.len() + expected.ignored.len()).saturating_mul(records.len()) > bytes {
            expected = Expected::new(Vec::new(), Vec::new(), self.limits.max_nesting);
        }
        let scanned = scan(&expected.scanner, records, 0, run);
        self.learn(&expected, &scanned);
        let mut matched = self.match_members(&expected, &scanned.columns, &scanned.others)?;

        let (numbers, mut misfits) = (scanned.records, Vec::new());
        self.find_unmatched(numbers.iter().map(|&number| records.get(number as usize)), &mut matched);
        run.input.file.iter().try_for_each(|file| self.add_folders(file, numbers.len(), &mut matched))?;
        let keep = reject_where(&numbers, run, |row| {
            let needs = self.needs(records.get(numbers[row] as usize), row as u32, &mut matched);
            needs.map(|needs| misfits.extend(needs.map(|needs| (row, needs)))).err()
        });
        let passes = if misfits.is_empty() {
            vec![keep]
        } else {
            let (mut first, mut rest) =
                (vec![false; numbers.len()], keep.unwrap_or(vec![true; numbers.len()]));
            for (row, needs) in misfits {
                (first[row], rest[row]) = (true, false);
                run.ledger().needs.insert(numbers[row], needs);
            }
            vec![Some(first), Some(rest)]
        };

        let ranges = batch_ranges(numbers.len(), matched.columns.len());
        let batches = (0..passes.len()).flat_map(move |pass| ranges.clone().map(move |rows| (pass, rows)));
        Ok(Box::new(batches.map(move |(pass, rows)| {
            let keep = passes[pass].as_ref().map(|keep| keep[rows.clone()].to_vec());
            batch_of(numbers[rows.clone()].to_vec(), self.columns_in(&matched, &rows)?, keep)
        })))
    }
}

impl Matched {
    /// The JSON that `row` has for `column`.
    fn get(&self, column: usize, row: u32) -> Option<&str> {
        match self.columns.get(&column)? {
            Values::Dense(values) => values.is_valid(row as usize).then(|| values.value(row as usize)),
            Values::Sparse(rows, values) => {
                Some(values.as_string_view().value(rows.binary_search(&row).ok()?))
            }
        }
    }

    /// The JSON that some rows have for `column`, unless no row at all has any.
    fn within(&self, column: usize, range: &Range<usize>) -> Result<Option<StringViewArray>> {
        Ok(match self.columns.get(&column) {
            None => None,
            Some(Values::Dense(values)) => Some(values.slice(range.start, range.len())),
            Some(sparse @ Values::Sparse(rows, values)) => {
                let among = among(rows, range);
                let values = values.slice(among.start, among.len());
                let spread = sparse.presence(range).map(|it| scatter(&BooleanArray::new(it, None), &values));
                Some(spread.transpose()?.unwrap_or(values).as_string_view().clone())
            }
        })
    }
}

impl Values {
    /// Which of the rows in `range` have a value. `None` if all do.
    fn presence(&self, range: &Range<usize>) -> Option<BooleanBuffer> {
        let rows = match self {
            Self::Dense(values) => return Some(values.nulls()?.inner().slice(range.start, range.len())),
            Self::Sparse(rows, _) => Some(&rows[among(rows, range)]).filter(|it| it.len() < range.len())?,
        };
        let mut present = BooleanBufferBuilder::new(range.len());
        present.append_n(range.len(), false);
        for &row in rows {
            present.set_bit(row as usize - range.start, true);
        }
        Some(present.finish())
    }
}

/// Where the ascending `rows` are within `range`.
fn among(rows: &[u32], range: &Range<usize>) -> Range<usize> {
    let [first, end] =
        [range.start, range.end].map(|edge| rows.partition_point(|&row| (row as usize) < edge));
    first..end
}
