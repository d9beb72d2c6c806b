//! Reads the options of `FILE_FORMAT` as users write them.

use std::collections::BTreeMap;

use encoding_rs::{Encoding, UTF_8};

use crate::csv;
use crate::error::{Error, Result};
use crate::options::{FileFormat, Kind, Quote};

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
