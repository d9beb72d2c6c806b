//! CSV. The reading thread finds the `header` and has the `framer` cut rows, which a worker's `decoder` turns into columns.

mod decoder;
mod framer;
mod header;
mod repeat;
mod split;

pub use self::decoder::{csv_separator, written_name};
pub(crate) use self::framer::Framer;
pub(crate) use self::header::{Dialect, LOOK_AHEAD_LINES};
pub(crate) use self::split::list;

const ENCODING_REMEDY: &str = "set ENCODING, as in ENCODING = 'WINDOWS1252', or save the file as CSV UTF-8";

/// The length of the first line of `text`, if it ends.
fn line_length(text: &[u8]) -> Option<usize> {
    memchr::memchr2(b'\n', b'\r', text)
}

/// How many lines end in `text`, which must not be cut between a carriage return and a line feed.
pub(crate) fn count_line_ends(text: &[u8]) -> u64 {
    let ends = memchr::memchr2_iter(b'\n', b'\r', text);
    ends.filter(|&at| !text[at..].starts_with(b"\r\n")).count() as u64
}
