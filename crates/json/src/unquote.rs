//! A column of JSON as plain text, the first step of nearly every cast.
//!
//! Only strings with escapes are copied; every other result is a view into the input's buffers.

use std::mem;

use arrow::array::{Array, StringViewArray};
use arrow::buffer::{Buffer, NullBuffer};

use crate::escape::unescape_into;
use crate::view::{self, ABSENT, LENGTH_BYTES, MAX_INLINE, Origin};
use crate::word;

const NULL_VIEW: u128 = (u32::from_le_bytes(*b"null") as u128) << 32 | 4;

/// Replaces each string by its content and `null` by NULL. Other values keep their JSON text.
#[expect(unsafe_code)]
pub fn unquote(json: &StringViewArray) -> StringViewArray {
    let mut unescaped = Unescaped { buffers: json.data_buffers().to_vec(), pending: String::new() };
    let views = json.views().iter().enumerate().map(|(row, &view)| {
        if (view >> 32) as u8 != b'"' {
            return view;
        }
        if let Some(content) = plain_inline_content(view) {
            return content;
        }
        if json.is_null(row) {
            return ABSENT;
        }
        let text = json.value(row);
        match text[1..].strip_suffix('"') {
            Some(content) if has_backslash(text.as_bytes()) => unescaped.push(content),
            Some(_) => Origin::of(view).view_inside(text.as_bytes()),
            None => view,
        }
    });
    let views = views.collect();
    let nulls = NullBuffer::union(json.nulls(), json_nulls(json.views()).as_ref());
    unescaped.flush();
    // SAFETY: each view is the input's, the input's less an ASCII quote at either end, or a whole `str`
    // in `unescaped`, whose buffers begin with the input's.
    unsafe { view::text_array(views, unescaped.buffers.into(), nulls) }
}

/// The content of a string that is short enough to lie in its view and has no escapes.
#[inline]
fn plain_inline_content(view: u128) -> Option<u128> {
    let len = view as u32 as usize;
    if !(2..=MAX_INLINE).contains(&len) {
        return None;
    }
    let [low, high] = [(view >> 8) as u64, (view >> 72) as u64];
    let content = view::cut([low, high], len - 2);
    // The padding is zeros, so of the text the cut took only the last byte.
    let last = (low ^ content[0]) & !u64::from(u32::MAX) | high ^ content[1];
    let is_closed = last == u64::from(b'"') << (8 * ((LENGTH_BYTES + len - 2) % 8));
    let is_plain = word::equal(content[0], b'\\') | word::equal(content[1], b'\\') == 0;
    (is_closed && is_plain).then_some(view::joined(content))
}

/// Most strings are too short to repay a call to `memchr`.
#[inline]
fn has_backslash(text: &[u8]) -> bool {
    let Some(last) = text.last_chunk() else { return text.contains(&b'\\') };
    let backslashes = |bytes: &[u8; 8]| word::equal(u64::from_le_bytes(*bytes), b'\\');
    backslashes(last) != 0 || text.as_chunks().0.iter().any(|bytes| backslashes(bytes) != 0)
}

fn json_nulls(views: &[u128]) -> Option<NullBuffer> {
    view::has_short_view(views, NULL_VIEW).then(|| views.iter().map(|&view| view != NULL_VIEW).collect())
}

/// The result's buffers: the input's, then those that hold unescaped copies.
struct Unescaped {
    buffers: Vec<Buffer>,
    pending: String,
}

impl Unescaped {
    /// Keeps offsets far inside the 32 bits that a view has for them.
    const BUFFER_BYTES: usize = 16 << 20;

    fn push(&mut self, content: &str) -> u128 {
        if self.pending.len() >= Self::BUFFER_BYTES {
            self.flush();
        }
        let start = self.pending.len();
        unescape_into(&mut self.pending, content);
        let origin = Origin { buffer: self.buffers.len() as u32, offset: 0 };
        origin.view(self.pending.as_bytes(), start, self.pending.len() - start)
    }

    fn flush(&mut self) {
        if !self.pending.is_empty() {
            self.buffers.push(Buffer::from_vec(mem::take(&mut self.pending).into_bytes()));
        }
    }
}
