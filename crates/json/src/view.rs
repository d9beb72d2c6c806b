//! Arrow string views, made directly.
//!
//! A view is 16 bytes: the length, then either the text itself (up to 12 bytes, padded with zeros) or
//! its first four bytes, a buffer's number and an offset. Arrow's builder would branch on the length
//! and check each value's UTF-8 again, which together cost as much as finding the value.

use std::hint::select_unpredictable;
use std::sync::Arc;

use arrow::array::{NullBufferBuilder, StringViewArray};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};

use crate::word;

/// The longest text that a view holds itself.
pub(crate) const MAX_INLINE: usize = 12;

/// How much of a view comes before its text.
pub(crate) const LENGTH_BYTES: usize = 4;

/// Stands for a missing value among views of JSON texts, none of which is empty.
pub(crate) const ABSENT: u128 = 0;

/// Where a text starts among an array's buffers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Origin {
    pub buffer: u32,
    pub offset: u32,
}

impl Origin {
    /// The origin of a view's text. That of an inline view is meaningless, and its parts never need it.
    pub(crate) fn of(view: u128) -> Self {
        Self { buffer: (view >> 64) as u32, offset: (view >> 96) as u32 }
    }

    /// A view of the `len` bytes of `text` from `start`, where `text` starts at this origin.
    #[inline(always)]
    pub(crate) fn view(self, text: &[u8], start: usize, len: usize) -> u128 {
        // Read from a little earlier, the text is where a view has it, and needs no shifting.
        let words = match word::window(text, start.wrapping_sub(LENGTH_BYTES)) {
            Some(bytes) => word::pair(bytes),
            None => shifted_words(text, start),
        };
        let [low, high] = cut(words, len);
        joined([low, select_unpredictable(len <= MAX_INLINE, high, self.place(start))])
    }

    /// A view of `text` less its first and last byte.
    #[inline]
    pub(crate) fn view_inside(self, text: &[u8]) -> u128 {
        let len = text.len() - 2;
        let [low, high] = cut(shifted_words(text, 1), len);
        joined([low, select_unpredictable(len <= MAX_INLINE, high, self.place(1))])
    }

    #[inline(always)]
    fn place(self, start: usize) -> u64 {
        u64::from(self.offset.wrapping_add(start as u32)) << 32 | u64::from(self.buffer)
    }

    /// A view of `part`, which is a slice of `text`.
    pub(crate) fn view_of_part(self, text: &str, part: &str) -> u128 {
        let start = part.as_ptr().addr().wrapping_sub(text.as_ptr().addr());
        assert!(start <= text.len() && part.len() <= text.len() - start, "not a slice of the text");
        self.view(text.as_bytes(), start, part.len())
    }
}

/// Builds a column of texts, most of which lie in one buffer and so need no copy.
pub struct TextColumn<'a> {
    buffer: &'a Buffer,
    /// The buffer's bytes, which this saves looking up for each value.
    bytes: &'a [u8],
    copies: Vec<u8>,
    views: Vec<u128>,
    /// Filled only up to the latest NULL, so that other values cost nothing here.
    nulls: NullBufferBuilder,
}

impl<'a> TextColumn<'a> {
    /// An empty column over `buffer`, with room for `rows`.
    ///
    /// # Panics
    /// If the buffer, or later the copied texts, reach 4 GiB.
    pub fn new(buffer: &'a Buffer, rows: usize) -> Self {
        assert!(u32::try_from(buffer.len()).is_ok(), "a view has 32 bits for an offset");
        Self {
            buffer,
            bytes: buffer,
            copies: Vec::new(),
            views: Vec::with_capacity(rows),
            nulls: NullBufferBuilder::new(rows),
        }
    }

    /// Appends a value, which is copied unless it is a slice of the buffer.
    #[inline(always)]
    pub fn push(&mut self, text: Option<&str>) {
        let Some(text) = text else { return self.push_null() };
        let start = text.as_ptr().addr().wrapping_sub(self.bytes.as_ptr().addr());
        let view = if start <= self.bytes.len() && text.len() <= self.bytes.len() - start {
            Origin::default().view(self.bytes, start, text.len())
        } else {
            self.copy(text)
        };
        self.views.push(view);
    }

    fn push_null(&mut self) {
        self.fill_nulls();
        self.nulls.append_null();
        self.views.push(ABSENT);
    }

    fn fill_nulls(&mut self) {
        self.nulls.append_n_non_nulls(self.views.len() - self.nulls.len());
    }

    fn copy(&mut self, text: &str) -> u128 {
        let start = self.copies.len();
        self.copies.extend_from_slice(text.as_bytes());
        assert!(u32::try_from(self.copies.len()).is_ok(), "a view has 32 bits for an offset");
        Origin { buffer: 1, offset: 0 }.view(&self.copies, start, text.len())
    }

    /// The column.
    #[expect(unsafe_code)]
    pub fn finish(mut self) -> StringViewArray {
        self.fill_nulls();
        let buffers = Arc::new([self.buffer.clone(), Buffer::from_vec(self.copies)]);
        // SAFETY: each view is of a whole `str`, where it lay in the first buffer or was copied to in the second.
        unsafe { text_array(self.views, buffers, self.nulls.finish()) }
    }
}

/// The twelve bytes from `start`, where a view has them.
#[inline]
fn shifted_words(text: &[u8], start: usize) -> [u64; 2] {
    [word::load(text, start) << 32, word::load(text, start + LENGTH_BYTES)]
}

/// The halves of a view whose text is in place, with `len` put before it and zeros behind it.
#[inline(always)]
pub(crate) fn cut([low, high]: [u64; 2], len: usize) -> [u64; 2] {
    let [low_mask, high_mask] = word::mask(LENGTH_BYTES + len);
    [low & low_mask & !u64::from(u32::MAX) | len as u64, high & high_mask]
}

#[inline(always)]
pub(crate) fn joined([low, high]: [u64; 2]) -> u128 {
    u128::from(high) << 64 | u128::from(low)
}

/// Whether any view is `short`, whose text has at most four bytes. Without a branch, the search is vectorised.
#[expect(clippy::needless_bitwise_bool)]
pub(crate) fn has_short_view(views: &[u128], short: u128) -> bool {
    views.iter().fold(false, |found, &view| found | (view as u64 == short as u64))
}

/// An array of JSON texts, NULL where a view is [`ABSENT`].
///
/// # Safety
/// As for [`text_array`].
#[expect(unsafe_code)]
pub(crate) unsafe fn json_array(views: Vec<u128>, buffers: Arc<[Buffer]>) -> StringViewArray {
    let nulls = has_short_view(&views, ABSENT)
        .then(|| BooleanBuffer::collect_bool(views.len(), |row| views[row] != ABSENT).into());
    // SAFETY: the caller's promise is the same.
    unsafe { text_array(views, buffers, nulls) }
}

/// An array over `buffers`. Debug builds check what release builds take on trust.
///
/// # Safety
/// Every view must be well formed and stand for valid UTF-8, inline or within `buffers`.
#[expect(unsafe_code)]
pub(crate) unsafe fn text_array(
    views: Vec<u128>,
    buffers: Arc<[Buffer]>,
    nulls: Option<NullBuffer>,
) -> StringViewArray {
    if cfg!(debug_assertions) {
        return StringViewArray::new(views.into(), buffers, nulls);
    }
    // SAFETY: the caller vouches for the views.
    unsafe { StringViewArray::new_unchecked(views.into(), buffers, nulls) }
}
