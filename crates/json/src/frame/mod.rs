//! Finds where records begin and end in JSON text. Validating them is left to the scanner.
//!
//! Records may be one a line, pretty-printed, run together, separated by commas, or the elements of a top-level array.
//! Every byte that is not blank or punctuation between records belongs to exactly one record, so
//! damage is passed on for the scanner to reject, never dropped. The records are the same however
//! the text is cut into pieces.
//!
//! `lines` takes an object that has a line to itself, unread. Any other `record` is read by the grammar, and a damaged
//! one goes to `recovery`. `scan` follows lines and brackets, for what those leave open and for records of any size.

mod framer;
mod layout;
mod lines;
mod parts;
mod record;
mod recovery;
mod scan;
mod verdict;
mod window;

use arrow::buffer::Buffer;

pub use framer::{Framed, Framer, Refused, Rest, Stop, Unfinished};
pub use layout::Layout;

use crate::Records;

/// The records of a complete message, which must be shorter than 4 GiB.
///
/// A top-level array is one record. Whatever is cut off at the end becomes a malformed record.
pub fn message(text: Buffer) -> Records {
    let framed = Framer::for_message().split(&text, Rest::Nothing);
    Records::new(text, framed.spans)
}

/// Whether `byte` is a line feed or a carriage return, either of which ends a line.
pub fn is_line_end(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r')
}

/// The UTF-8 byte-order mark.
pub const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// A log that was truncated under its writer, or caught by a crash, is padded with NUL bytes.
fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | 0)
}

fn is_opener(byte: u8) -> bool {
    matches!(byte, b'{' | b'[')
}

fn starts_value(byte: u8) -> bool {
    matches!(byte, b'{' | b'[' | b'"' | b'-' | b'0'..=b'9' | b't' | b'f' | b'n')
}
