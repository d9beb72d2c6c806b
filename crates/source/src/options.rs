//! How to read a file: the user's options, and the names that the pipe wants of it.

use encoding_rs::Encoding;

/// All that a reader is told.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// What it may hold or produce.
    pub limits: Limits,
    /// What the user says of the file.
    pub format: FileFormat,
    /// What the pipe reads of it.
    pub wanted: Wanted,
    /// The file will be read again, so a last line with no end is left while the file may still be growing.
    pub is_watched: bool,
}

/// Bounds on what reading an input may hold or produce.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// About how much text makes one chunk.
    pub chunk_bytes: usize,
    /// A larger record is refused. No record can exceed 1 GiB, whatever this says.
    pub max_record_bytes: usize,
    /// Reading fails once a compressed input has expanded to more than this.
    pub max_decompressed_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { chunk_bytes: 1 << 20, max_record_bytes: 128 << 20, max_decompressed_bytes: 1 << 40 }
    }
}

/// The top-level names that a pipe reads, by which the header of a CSV file is found.
#[derive(Clone, Debug)]
pub struct Wanted {
    /// The names.
    pub names: Vec<String>,
    /// They are the columns of a table or a source, which a file with no header fills in this order.
    pub are_columns: bool,
    /// A name in another case is another name.
    pub is_case_sensitive: bool,
    /// The pipe has a use for other names too.
    pub takes_others: bool,
    /// Whether a cell is a number or a date, and so unlikely to be a name.
    pub is_value: fn(&str) -> bool,
}

impl Default for Wanted {
    fn default() -> Self {
        let is_value = |_: &str| false;
        Self { names: Vec::new(), are_columns: false, is_case_sensitive: false, takes_others: true, is_value }
    }
}

/// The options of `FILE_FORMAT`. What is not given is found in the file.
#[derive(Clone, Debug, Default)]
pub struct FileFormat {
    pub(crate) kind: Option<Kind>,
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) separator: Option<u8>,
    pub(crate) parse_header: Option<bool>,
    pub(crate) skip_header: usize,
    pub(crate) quote: Quote,
    pub(crate) escape: Option<u8>,
    pub(crate) null_if: Option<Vec<String>>,
    /// The format model of dates.
    pub date_format: Option<String>,
    /// The format model of timestamps.
    pub timestamp_format: Option<String>,
    /// A point or a comma.
    pub decimal_mark: Option<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Json,
    Csv,
    Parquet,
}

/// What encloses a CSV field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Quote {
    /// A double quote, unless the file shows that to be doubtful.
    #[default]
    Assumed,
    Given(Option<u8>),
}

impl Quote {
    pub(crate) fn byte(self) -> Option<u8> {
        if let Self::Given(quote) = self { quote } else { Some(b'"') }
    }
}
