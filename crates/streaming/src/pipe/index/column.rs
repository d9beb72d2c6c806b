//! One column of a dimension.
//!
//! A large dimension often has few distinct texts in a column. Those are kept once, so that the column is small
//! enough for the processor's cache, and the Parquet encoder meets a dictionary that it already knows.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringViewArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::bytes::{are_equal, hash};

/// Fewer rows fit the cache as they are.
const MIN_CODED_ROWS: usize = 4096;
const MIN_ROWS_PER_TEXT: usize = 4;

pub(in crate::pipe) struct Column {
    pub(in crate::pipe) values: ArrayRef,
    /// For each row, its place in `values`, if those are only the distinct ones.
    codes: Option<Vec<u16>>,
}

impl Column {
    pub(super) fn new(values: &ArrayRef) -> Result<Self> {
        let text = values.as_string_view_opt().filter(|text| text.len() >= MIN_CODED_ROWS);
        let Some((codes, first_rows)) = text.and_then(encode) else {
            return Ok(Self { values: Arc::clone(values), codes: None });
        };
        let distinct = take(values, &UInt32Array::from(first_rows), None)?;
        Ok(Self { values: Arc::new(distinct.as_string_view().gc()), codes: Some(codes) })
    }

    /// Where in `values` the dimension's `rows` have theirs.
    pub(in crate::pipe) fn places(&self, rows: &UInt32Array) -> UInt32Array {
        self.codes.as_ref().map_or_else(|| rows.clone(), |codes| rows.unary(|row| codes[row as usize].into()))
    }

    pub(super) fn memory_size(&self) -> Result<usize> {
        Ok(used_bytes(&self.values)? + self.codes.as_deref().map_or(0, size_of_val))
    }
}

/// A code for each row, and the first row of each code; `None` if there would be too many. NULL has a code too.
fn encode(text: &StringViewArray) -> Option<(Vec<u16>, Vec<u32>)> {
    let (text, hasher) = (text.clone().to_binary_view(), RandomState::default());
    let most = (text.len() / MIN_ROWS_PER_TEXT).min(u16::MAX.into());
    let (mut codes, mut first_rows) = (Vec::with_capacity(text.len()), Vec::<u32>::new());
    let (mut known, mut null_code) = (HashTable::<(usize, u16)>::new(), None);
    for row in 0..text.len() {
        let new_code = first_rows.len() as u16;
        let code = if text.is_null(row) {
            *null_code.get_or_insert(new_code)
        } else {
            let is_same = |&(other, _): &(usize, u16)| are_equal(&text, row, &text, other);
            match known.entry(hash(&hasher, &text, row), is_same, |&(other, _)| hash(&hasher, &text, other)) {
                Entry::Occupied(entry) => entry.get().1,
                Entry::Vacant(entry) => entry.insert((row, new_code)).get().1,
            }
        };
        if code == new_code {
            if first_rows.len() == most {
                return None;
            }
            first_rows.push(row as u32);
        }
        codes.push(code);
    }
    Some((codes, first_rows))
}

/// Batches of one scan share buffers, so their allocated size would count the same bytes many times.
pub(super) fn used_bytes(column: &ArrayRef) -> Result<usize> {
    match column.data_type() {
        DataType::Utf8View => {
            let text = column.as_string_view();
            Ok(size_of_val(&text.views()[..]) + text.total_buffer_bytes_used())
        }
        DataType::Struct(_) => column.as_struct().columns().iter().map(used_bytes).sum(),
        _ => Ok(column.to_data().get_slice_memory_size()?),
    }
}
