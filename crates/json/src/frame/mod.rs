//! Finds where records begin and end in JSON text, without validating them.
//!
//! Records may be one a line, pretty-printed, run together, or the elements of a top-level array.
//! Every byte that is not blank or punctuation between records belongs to exactly one record, so
//! damage is passed on for the scanner to reject, never dropped. The records are the same however
//! the text is cut into pieces.

mod framer;
mod layout;
mod lines;
mod scan;

use arrow::buffer::Buffer;

pub use framer::{Framed, Framer, Refused, Rest, Stop, Unfinished};
pub use layout::Layout;

use crate::Records;

/// The records of a complete message, which must be shorter than 4 GiB.
///
/// A top-level array is one record. Whatever is cut off at the end becomes a malformed record.
pub fn message(text: Buffer) -> Records {
    let framed = Framer::new(Layout::Records, 1, usize::MAX).split(&text, Rest::Nothing);
    Records::new(text, framed.spans)
}

/// Whether `byte` is a line feed or a carriage return, either of which ends a line.
pub fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// The UTF-8 byte-order mark.
pub const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

fn is_opener(byte: u8) -> bool {
    matches!(byte, b'{' | b'[')
}

fn starts_value(byte: u8) -> bool {
    matches!(byte, b'{' | b'[' | b'"' | b'-' | b'0'..=b'9' | b't' | b'f' | b'n')
}
