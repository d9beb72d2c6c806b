//! One validating pass over each record that finds the selected paths and skips the rest.
//!
//! A record is either valid throughout (syntax, escapes, UTF-8, depth) and has a row, or has no trace in
//! the output but its error. Time is linear in the input, good or bad.
//!
//! `cursor` knows the grammar, and `walk` steers it along the `tree` of paths, skipping ahead where a `lead` repeats.

mod cursor;
mod found;
mod keys;
mod lead;
mod number;
mod skip;
mod tree;
mod walk;

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use arrow::array::{Array, StringViewArray};
use arrow::buffer::OffsetBuffer;

use self::cursor::{Cursor, Scratch};
pub(crate) use self::skip::Skipper;
use self::tree::Tree;
use self::walk::Walker;
use crate::simd::{InstructionSet, Task, Vector};
use crate::view::{self, ABSENT, Origin};
use crate::{Cause, Path, Records, SyntaxError, unquote};

/// How many records have their UTF-8 checked together. A bad byte sends only these to be checked singly.
const UTF8_GROUP: usize = 64;

/// What a plan reads from each record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Selection {
    /// A column for each. They may repeat, or be prefixes of each other.
    pub paths: Vec<Path>,
    /// An array to take apart in the same pass.
    pub split: Option<Split>,
}

/// An array that will be flattened.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Split {
    /// Where the array is in the record.
    pub array: Path,
    /// A column for each, relative to an element.
    pub element_paths: Vec<Path>,
}

/// What a [`Scanner`] found: a row for each valid record.
#[derive(Clone, Debug)]
pub struct Scanned {
    /// The number of the record behind each row, ascending.
    pub records: Vec<u32>,
    /// The JSON at each of [`Selection::paths`].
    pub columns: Vec<StringViewArray>,
    /// Present if the selection has a split.
    pub elements: Option<Elements>,
    /// Empty unless the scanner is [for members](Scanner::for_members).
    pub others: OtherMembers,
    /// The number and the fault of each record without a row, ascending.
    pub malformed: Vec<(u32, SyntaxError)>,
}

/// The elements of the split array of every row.
#[derive(Clone, Debug)]
pub struct Elements {
    /// Each row's range of elements; empty where the value is missing or not an array.
    pub offsets: OffsetBuffer<i32>,
    /// The JSON at each of [`Split::element_paths`].
    pub columns: Vec<StringViewArray>,
}

/// The top-level members that a scanner was not expecting, in the order of the input.
#[derive(Clone, Debug)]
pub struct OtherMembers {
    /// The row that each is in.
    pub rows: Vec<u32>,
    /// Their keys, unescaped.
    pub keys: StringViewArray,
    /// Their values, as JSON.
    pub values: StringViewArray,
}

/// A [`Selection`], prepared for scanning any number of records on any number of threads.
#[derive(Debug)]
pub struct Scanner {
    tree: Tree,
    max_depth: usize,
    instructions: InstructionSet,
}

impl Scanner {
    /// A scanner that refuses records whose objects and arrays nest more than `max_depth` deep.
    pub fn new(selection: &Selection, max_depth: usize) -> Self {
        let tree = Tree::new(&selection.paths, selection.split.as_ref());
        Self { tree, max_depth, instructions: InstructionSet::fastest() }
    }

    /// A scanner with a column for each of the top-level `keys`, which passes over `ignored` and lists all others.
    pub fn for_members(keys: &[&str], ignored: &[&str], max_depth: usize) -> Self {
        Self { tree: Tree::of_members(keys, ignored), max_depth, instructions: InstructionSet::fastest() }
    }

    /// Uses `instructions` instead of the fastest. The results are the same.
    pub fn with_instructions(self, instructions: InstructionSet) -> Self {
        Self { instructions, ..self }
    }

    /// Validates every record and finds the selection in it. The columns are views into the records' buffer.
    #[expect(unsafe_code)]
    pub fn scan(&self, records: &Records) -> Scanned {
        let input = records.buffer().as_slice();
        let mut walker = Walker::new(&self.tree, self.max_depth, self.instructions);
        let mut columns: Vec<_> =
            self.tree.columns.iter().map(|_| Vec::with_capacity(records.len())).collect();
        let mut rows = Vec::with_capacity(records.len());
        let mut offsets = vec![0];
        let mut malformed = Vec::new();
        let (mut other_rows, mut other_keys, mut other_values) = (Vec::new(), Vec::new(), Vec::new());

        for first in (0..records.len()).step_by(UTF8_GROUP) {
            let group = first..records.len().min(first + UTF8_GROUP);
            let stretch = Utf8Stretch::new(input, records.span(first).start..records.span(group.end - 1).end);
            for record in group {
                let span = records.span(record);
                let encoding = if stretch.holds(&span) { Ok(()) } else { check_utf8(&input[span.clone()]) };
                match encoding.and_then(|()| walker.walk(input, &span)) {
                    Ok(found) => {
                        for [key, value] in &found.others {
                            other_rows.push(rows.len() as u32);
                            other_keys.push(key.view(input, Origin::default()));
                            other_values.push(value.view(input, Origin::default()));
                        }
                        rows.push(record as u32);
                        // Now, while the record is in the nearest cache.
                        for (column, (node, _)) in columns.iter_mut().zip(&self.tree.columns) {
                            column.push(found.view(*node, input, Origin::default()));
                        }
                        if self.tree.element.is_some() {
                            offsets.push(found.element_count() as i32);
                        }
                    }
                    Err(error) => malformed.push((record as u32, error)),
                }
            }
        }

        let buffers: Arc<[_]> = Arc::new([records.buffer().clone()]);
        // SAFETY: every view is of a JSON value in a stretch of the buffer whose UTF-8 was checked, and a
        // value starts and ends with an ASCII character.
        let json_array = |views| unsafe { view::json_array(views, Arc::clone(&buffers)) };
        let columns =
            columns.into_iter().map(json_array).zip(&self.tree.columns).flat_map(|(column, (_, rest))| {
                if rest.0.is_empty() { vec![column] } else { extract(&column, slice::from_ref(rest)) }
            });
        let elements = self.tree.element.map(|_| Elements {
            offsets: OffsetBuffer::new(offsets.into()),
            columns: walker.into_found().into_element_columns().map(json_array).collect(),
        });
        let others = OtherMembers {
            rows: other_rows,
            keys: unquote(&json_array(other_keys)),
            values: json_array(other_values),
        };
        Scanned { records: rows, columns: columns.collect(), elements, others, malformed }
    }
}

/// Checks that `text` is one JSON value, by the rules that a [`Scanner`] applies to a record.
pub fn validate(text: &[u8], max_depth: usize) -> Result<(), SyntaxError> {
    check_utf8(text)?;
    InstructionSet::fastest().run(Validation { text, max_depth })
}

struct Validation<'a> {
    text: &'a [u8],
    max_depth: usize,
}

impl Task for Validation<'_> {
    type Output = Result<(), SyntaxError>;

    #[inline(always)]
    fn run(self, vector: impl Vector) -> Self::Output {
        let mut scratch = Scratch::default();
        let mut cursor = Cursor::new(vector, self.text, 0, &mut scratch);
        let first = cursor.token();
        let outcome = cursor.value(first, self.max_depth);
        cursor.finish(outcome, self.text.len())
    }
}

/// The JSON at each path in a column of JSON, in one pass. Text that is not JSON has nothing at any path.
pub fn extract(json: &StringViewArray, paths: &[Path]) -> Vec<StringViewArray> {
    extract_within(json, paths, usize::MAX)
}

/// As [`extract`], and JSON that nests more than `max_depth` deep has nothing at any path either.
#[expect(unsafe_code)]
pub fn extract_within(json: &StringViewArray, paths: &[Path], max_depth: usize) -> Vec<StringViewArray> {
    let tree = Tree::new(paths, None);
    let mut walker = Walker::new(&tree, max_depth, InstructionSet::fastest());
    let mut columns: Vec<_> = tree.columns.iter().map(|_| Vec::with_capacity(json.len())).collect();
    for (text, &view) in json.iter().zip(json.views()) {
        let text = text.unwrap_or_default().as_bytes();
        let found = walker.walk(text, &(0..text.len()));
        for (column, (node, _)) in columns.iter_mut().zip(&tree.columns) {
            column.push(found.map_or(ABSENT, |found| found.view(*node, text, Origin::of(view))));
        }
    }
    let buffers: Arc<[_]> = json.data_buffers().into();
    // SAFETY: every view is of a JSON value within one of the input's strings, taken from that string's
    // origin, and a value starts and ends with an ASCII character.
    columns.into_iter().map(|views| unsafe { view::json_array(views, Arc::clone(&buffers)) }).collect()
}

/// A part of the input that is known to be UTF-8.
struct Utf8Stretch<'a> {
    start: usize,
    text: &'a str,
}

impl<'a> Utf8Stretch<'a> {
    /// All of `input[range]` if it is UTF-8, or else none of it.
    fn new(input: &'a [u8], range: Range<usize>) -> Self {
        let start = range.start;
        let text = input.get(range).and_then(|bytes| simdutf8::basic::from_utf8(bytes).ok());
        Self { start, text: text.unwrap_or_default() }
    }

    /// Whether `span` lies within the stretch and cuts no character.
    fn holds(&self, span: &Range<usize>) -> bool {
        span.start >= self.start && self.text.get(span.start - self.start..span.end - self.start).is_some()
    }
}

fn check_utf8(text: &[u8]) -> Result<(), SyntaxError> {
    match simdutf8::compat::from_utf8(text) {
        Ok(_) => Ok(()),
        Err(error) => Err(SyntaxError { offset: error.valid_up_to(), cause: Cause::InvalidUtf8 }),
    }
}
