//! Tells one top-level array, whose elements are the records, from lines that are each an array.

use memchr::memchr2;

use super::scan::{Scan, Within};
use super::{Rest, is_line_end, starts_value};

/// What the text around the next record is. With a line number, this is all it takes to resume.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// No value has been seen yet.
    Unknown,
    /// Each top-level value is a record.
    Records,
    /// Inside a top-level array, whose elements are the records.
    InArray,
    /// After a top-level array, or among records that commas separate on a line. An array here gives its elements.
    AfterArray,
}

/// A first value that has not ended within this many bytes is taken for one top-level array.
const LOOK_AHEAD: usize = 4 << 20;

/// The layout of text that starts with `[`, or `None` if it takes more text to tell.
pub(super) fn of_leading_array(text: &[u8], rest: Rest) -> Option<Layout> {
    let is_all = rest != Rest::More || text.len() >= LOOK_AHEAD;
    match is_one_of_many_lines(&text[..text.len().min(LOOK_AHEAD)], is_all) {
        Some(true) => Some(Layout::Records),
        Some(false) => Some(Layout::InArray),
        None => is_all.then_some(Layout::InArray),
    }
}

fn is_one_of_many_lines(text: &[u8], is_all: bool) -> Option<bool> {
    let (first, others) = text.split_at(memchr2(b'\n', b'\r', text)?);
    // An open first line of objects is the start of an array, even if it is damaged.
    if matches!(first.trim_ascii_end(), b"[" | [b'[', b'{', .., b',']) {
        return Some(false);
    }
    let mut scan = Scan::new(b'[', 0, Within::Lines);
    let extent = scan.advance(text).or_else(|| is_all.then(|| scan.finish())?)?;
    if extent.line_breaks > 0 {
        return Some(false);
    }
    let mut lines = others.split(|&byte| is_line_end(byte));
    lines.any(|line| line.trim_ascii_start().first().is_some_and(|&byte| starts_value(byte))).then_some(true)
}
