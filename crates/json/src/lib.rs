//! Internal to datafusion-pipes: JSON framing and path extraction.
//!
//! A column of JSON is a `StringViewArray` of valid JSON texts without outer whitespace, usually views into
//! the buffer that the input arrived in. NULL means absent, and the text `null` is JSON's null.
//! Of a repeated key the last wins, and an escaped key matches its unescaped form.
//!
//! Valid means RFC 8259 in UTF-8. Numbers may be of any size, or `NaN`, `Infinity` or `-Infinity`.
//! An unpaired surrogate escape reads as U+FFFD.
//! No document tree is ever built, and no depth of nesting can overflow the stack.

#![expect(clippy::inline_always, reason = "a task must be compiled as one function, for its instruction set")]

mod error;
mod escape;
mod flatten;
pub mod frame;
mod path;
mod records;
mod scan;
mod simd;
mod unquote;
mod value;
mod view;
mod word;

pub use error::{Cause, SyntaxError};
pub use escape::write_string;
pub use flatten::{FlattenMode, FlattenOptions, Flattened, Wanted, flatten, path_bytes};
pub use path::{Path, PathError, Step};
pub use records::Records;
pub use scan::{
    Elements, OtherMembers, Scanned, Scanner, Selection, Split, extract, extract_within, validate,
};
pub use simd::InstructionSet;
pub use unquote::unquote;
pub use value::{Items, Members, Value, find};
pub use view::TextColumn;
