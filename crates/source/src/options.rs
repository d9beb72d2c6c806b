//! How to read a file: the user's options, and the names that the pipe wants of it.

use std::collections::BTreeMap;

use encoding_rs::{Encoding, UTF_8};

use crate::csv;
use crate::error::{Error, Result};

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

const CSV_OPTIONS: [&str; 6] =
    ["field_delimiter", "parse_header", "skip_header", "field_optionally_enclosed_by", "escape", "null_if"];

impl FileFormat {
    /// The options that say how values are spelled, which apply to any source.
    pub const VALUE_OPTIONS: [&str; 3] = ["date_format", "timestamp_format", "decimal_mark"];

    /// The names of all the options, in lower case.
    pub fn options() -> impl Iterator<Item = &'static str> {
        ["type", "encoding"].into_iter().chain(CSV_OPTIONS).chain(Self::VALUE_OPTIONS)
    }

    /// Reads options whose names are in lower case.
    pub fn parse(options: &BTreeMap<String, String>) -> Result<Self> {
        let mut format = Self::default();
        for (name, value) in options {
            let shown = name.to_ascii_uppercase();
            if !Self::options().any(|known| known == name) {
                let known = Self::options().collect::<Vec<_>>().join(", ").to_ascii_uppercase();
                return Err(Error::Options(format!(
                    "the file format option {shown} is not supported; the options are {known}"
                )));
            }
            let refusal = |takes| Error::Options(format!("{shown} = {value} is not supported; use {takes}"));
            format.set(name, value).map_err(refusal)?;
        }
        let conflict = |reason: String| Err(Error::Options(reason));
        if let Some(name) = CSV_OPTIONS.into_iter().find(|name| options.contains_key(*name))
            && *format.kind.get_or_insert(Kind::Csv) != Kind::Csv
        {
            return conflict(format!("{} is for TYPE = CSV; leave it out", name.to_ascii_uppercase()));
        }
        if format.kind == Some(Kind::Parquet) && options.contains_key("encoding") {
            return conflict("ENCODING is for TYPE = CSV or JSON; leave it out".to_owned());
        }
        format.escape.take_if(|escape| Some(*escape) == format.quote.byte());
        if format.separator.is_some() && [format.quote.byte(), format.escape].contains(&format.separator) {
            return conflict("FIELD_DELIMITER must differ from the quote and from ESCAPE".to_owned());
        }
        Ok(format)
    }

    /// Fails with what the option takes.
    fn set(&mut self, name: &str, value: &str) -> Result<(), &'static str> {
        const OPTIONAL: &str = "one ASCII character, or NONE";
        let word = value.to_ascii_uppercase();
        let optional = || if word == "NONE" { Ok(None) } else { character(value).map(Some).ok_or(OPTIONAL) };
        let model = || (word != "AUTO").then(|| value.to_owned());
        match (name, word.as_str()) {
            ("type", "JSON") => self.kind = Some(Kind::Json),
            ("type", "CSV") => self.kind = Some(Kind::Csv),
            ("type", "PARQUET") => self.kind = Some(Kind::Parquet),
            ("type", _) => return Err("JSON, CSV or PARQUET"),
            ("encoding", _) => {
                let named = encoding(value).ok_or("a name such as UTF8, UTF16LE, WINDOWS1252 or SHIFTJIS")?;
                self.encoding = (named != UTF_8).then_some(named);
            }
            ("field_delimiter", _) => self.separator = Some(character(value).ok_or("one ASCII character")?),
            ("parse_header", "TRUE" | "FALSE") => self.parse_header = Some(word == "TRUE"),
            ("parse_header", _) => return Err("TRUE or FALSE"),
            ("skip_header", _) => self.skip_header = value.parse::<u16>().or(Err("0 to 65535"))?.into(),
            ("field_optionally_enclosed_by", _) => self.quote = Quote::Given(optional()?),
            ("escape", _) => self.escape = optional()?,
            ("null_if", _) => self.null_if = Some(csv::list(value).ok_or("a list such as ('NA', 'n/a')")?),
            ("date_format", _) => self.date_format = model(),
            ("timestamp_format", _) => self.timestamp_format = model(),
            (_, "." | ",") => self.decimal_mark = character(value),
            _ => return Err("'.' or ','"),
        }
        Ok(())
    }
}

/// A shell makes a tab hard to type, so `\t` stands for one, as `0x1F` does for any byte in Snowflake.
fn character(text: &str) -> Option<u8> {
    let byte = match text.as_bytes() {
        [byte] => *byte,
        b"\\t" => b'\t',
        b"\\\\" => b'\\',
        _ => u8::from_str_radix(text.strip_prefix("0x")?, 16).ok()?,
    };
    (byte.is_ascii() && !matches!(byte, b'\n' | b'\r')).then_some(byte)
}

/// Snowflake's names are the standard labels without their hyphen.
fn encoding(name: &str) -> Option<&'static Encoding> {
    let hyphenated = name.char_indices().map(|(at, _)| format!("{}-{}", &name[..at], &name[at..]));
    let mut labels = [name.to_owned()].into_iter().chain(hyphenated);
    labels.find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()))
}
