//! Finds a dimension's rows by their keys, a batch at a time.

use std::hint::select_unpredictable;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, UInt32Array};
use datafusion::arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::common::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use foldhash::fast::RandomState;

use super::VIEW_BYTES;
use super::bytes::{are_equal, hash, is_value};
use super::column::used_bytes;

pub(super) const NO_ROW: u32 = u32::MAX;

/// Integer keys are looked up by position while at least one in this many is in use.
const MAX_DENSE_SPREAD: u64 = 8;
const SLOTS_PER_KEY: usize = 3;
/// A small table may as well be sparse.
const MIN_SLOTS: usize = 8192;

pub(super) enum Keys {
    /// `rows[key - first]`, for integers that lie close together.
    Dense {
        first: i64,
        rows: Vec<u32>,
    },
    Hashed(HashedKeys),
}

impl Keys {
    /// Indexes the first row of each key, and calls `on_repeat` with that row for each later one.
    pub(super) fn build(
        columns: &[ArrayRef],
        memory: &MemoryReservation,
        mut on_repeat: impl FnMut(u32),
    ) -> Result<Self> {
        if let [column] = columns
            && let Some(keys) = column.as_primitive_opt::<Int64Type>()
            && let (Some(first), Some(last)) = (keys.iter().flatten().min(), keys.iter().flatten().max())
            && last.abs_diff(first) / MAX_DENSE_SPREAD < keys.len() as u64
        {
            let span = last.abs_diff(first) as usize + 1;
            memory.try_grow(span * size_of::<u32>())?;
            let mut rows = vec![NO_ROW; span];
            for (row, key) in keys.iter().enumerate().filter_map(|(row, key)| Some((row, key?))) {
                match &mut rows[key.abs_diff(first) as usize] {
                    free @ &mut NO_ROW => *free = row as u32,
                    earlier => on_repeat(*earlier),
                }
            }
            return Ok(Self::Dense { first, rows });
        }
        let rows = columns.first().map_or(0, Array::len);
        let encoded_bytes = match columns {
            [column] if column.as_string_view_opt().is_some() => 0,
            _ => rows * VIEW_BYTES + columns.iter().map(used_bytes).sum::<Result<usize>>()?,
        };
        memory.try_grow(encoded_bytes + rows * SLOTS_PER_KEY * size_of::<u32>())?;
        Ok(Self::Hashed(HashedKeys::build(encode(columns)?, incomplete_keys(columns).as_ref(), on_repeat)))
    }

    /// The dimension's row for each key, or NULL.
    pub(super) fn probe(&self, columns: &[ArrayRef]) -> Result<UInt32Array> {
        let mut rows: Vec<u32> = match self {
            Self::Dense { first, rows } => {
                let keys = columns[0].as_primitive::<Int64Type>().values().iter();
                keys.map(|key| *rows.get(key.wrapping_sub(*first) as usize).unwrap_or(&NO_ROW)).collect()
            }
            Self::Hashed(hashed) => hashed.find(&encode(columns)?),
        };
        let found = NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |row| rows[row] != NO_ROW));
        let found = NullBuffer::union(Some(&found), incomplete_keys(columns).as_ref());
        // Some kernels read the slot under a NULL, so it must be in range.
        for row in &mut rows {
            *row = if *row == NO_ROW { 0 } else { *row };
        }
        Ok(UInt32Array::new(rows.into(), found.filter(|found| found.null_count() > 0)))
    }

    pub(super) fn memory_size(&self) -> usize {
        match self {
            Self::Dense { rows, .. } => size_of_val(rows.as_slice()),
            Self::Hashed(HashedKeys { keys, slots, .. }) => {
                size_of_val(slots.as_slice())
                    + size_of_val(&keys.views()[..])
                    + keys.total_buffer_bytes_used()
            }
        }
    }
}

/// Any key, as bytes, in a table with linear probing.
///
/// A ready-made table looks up one key at a time, and waits for memory at each. Here a whole batch takes each step
/// together, without a branch on what it finds, so those waits overlap.
pub(super) struct HashedKeys {
    keys: BinaryViewArray,
    /// Rows of `keys`, and mostly [`NO_ROW`].
    slots: Vec<u32>,
    hasher: RandomState,
}

impl HashedKeys {
    fn build(keys: BinaryViewArray, valid: Option<&NullBuffer>, mut on_repeat: impl FnMut(u32)) -> Self {
        let slots = vec![NO_ROW; (keys.len() * SLOTS_PER_KEY).max(MIN_SLOTS)];
        let mut this = Self { keys, slots, hasher: RandomState::default() };
        for row in (0..this.keys.len()).filter(|&row| valid.is_none_or(|valid| valid.is_valid(row))) {
            let mut slot = this.first_slot(&this.keys, row);
            while this.slots[slot] != NO_ROW
                && !are_equal(&this.keys, row, &this.keys, this.slots[slot] as usize)
            {
                slot = this.slot_after(slot);
            }
            match this.slots[slot] {
                NO_ROW => this.slots[slot] = row as u32,
                earlier => on_repeat(earlier),
            }
        }
        this
    }

    fn find(&self, sought: &BinaryViewArray) -> Vec<u32> {
        let mut found = vec![NO_ROW; sought.len()];
        let Some(last_row) = self.keys.len().checked_sub(1) else { return found };
        let (slots, views) = (self.slots.as_slice(), &self.keys.views()[..]);
        let mut searches: Vec<_> = (0..sought.len()).map(|row| (row, self.first_slot(sought, row))).collect();
        while !searches.is_empty() {
            let candidates: Vec<_> = searches.iter().map(|&(_, slot)| slots[slot]).collect();
            let keys: Vec<_> = candidates.iter().map(|&row| views[last_row.min(row as usize)]).collect();
            let mut going_on = 0;
            for (search, (&candidate, &key)) in candidates.iter().zip(&keys).enumerate() {
                let (row, slot) = searches[search];
                let is_equal =
                    is_value(sought, row, key, || self.keys.value(last_row.min(candidate as usize)));
                found[row] = candidate;
                searches[going_on] = (row, self.slot_after(slot));
                going_on += usize::from(!is_equal) & usize::from(candidate != NO_ROW);
            }
            searches.truncate(going_on);
        }
        found
    }

    #[inline]
    fn first_slot(&self, keys: &BinaryViewArray, row: usize) -> usize {
        ((u128::from(hash(&self.hasher, keys, row)) * self.slots.len() as u128) >> u64::BITS) as usize
    }

    #[inline]
    fn slot_after(&self, slot: usize) -> usize {
        select_unpredictable(slot + 1 == self.slots.len(), 0, slot + 1)
    }
}

/// Bytes that are equal exactly when the keys are.
fn encode(columns: &[ArrayRef]) -> Result<BinaryViewArray> {
    if let [column] = columns {
        if let Some(text) = column.as_string_view_opt() {
            return Ok(text.clone().to_binary_view());
        }
        if let Some(integers) = column.as_primitive_opt::<Int64Type>() {
            return Ok(BinaryViewArray::from_iter_values(
                integers.values().iter().map(|key| key.to_le_bytes()),
            ));
        }
    }
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    Ok(BinaryViewArray::from(&converter.convert_columns(columns)?.try_into_binary()?))
}

fn incomplete_keys(columns: &[ArrayRef]) -> Option<NullBuffer> {
    columns
        .iter()
        .fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref()))
}
