//! Hashes and compares the values of view arrays. A short one is its view, so no pointer is followed.

use std::hash::BuildHasher;

use datafusion::arrow::array::{BinaryViewArray, MAX_INLINE_VIEW_LEN};
use foldhash::fast::RandomState;

#[inline]
pub(super) fn hash(hasher: &RandomState, values: &BinaryViewArray, row: usize) -> u64 {
    let view = values.views()[row];
    if is_short(view) { hasher.hash_one(view) } else { hasher.hash_one(values.value(row)) }
}

#[inline]
pub(super) fn are_equal(
    left: &BinaryViewArray,
    left_row: usize,
    right: &BinaryViewArray,
    right_row: usize,
) -> bool {
    is_value(left, left_row, right.views()[right_row], || right.value(right_row))
}

/// Whether a row has the value that has `view` and `bytes`.
#[inline]
pub(super) fn is_value<'a>(
    values: &BinaryViewArray,
    row: usize,
    view: u128,
    bytes: impl FnOnce() -> &'a [u8],
) -> bool {
    let own = values.views()[row];
    if is_short(own) { own == view } else { values.value(row) == bytes() }
}

#[inline]
fn is_short(view: u128) -> bool {
    view as u32 <= MAX_INLINE_VIEW_LEN
}
