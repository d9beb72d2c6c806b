//! Decides whether text is JSON or CSV, from its first lines and its file name.
//!
//! One line that looks like JSON is enough, so a damaged first line cannot turn a file into CSV.

use datafusion_pipes_json::frame::{BYTE_ORDER_MARK, is_line_end};
use datafusion_pipes_json::validate;
use serde::{Deserialize, Serialize};

use crate::csv::Dialect;
use crate::error::Cause;

const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_LINES: usize = 64;

/// How a file holds its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    Json,
    Csv(Dialect),
    Parquet,
}

/// Whether `head` is as much text as [`detect`] needs.
pub(crate) fn is_sample(head: &[u8]) -> bool {
    head.len() >= SAMPLE_BYTES
        || starts_object(content(head))
        || memchr::memchr_iter(b'\n', head).nth(SAMPLE_LINES).is_some()
}

pub(crate) fn detect(head: &[u8], name: &str) -> Result<Format, Cause> {
    let text = content(head);
    let extension = extension(name);
    let named_csv = matches!(extension.as_str(), "csv" | "tsv");
    let mut lines = text.split(|&byte| is_line_end(byte)).map(<[u8]>::trim_ascii);
    if text.is_empty() || starts_object(text) || !named_csv && lines.any(is_json_line) && !is_markup(text) {
        return Ok(Format::Json);
    }
    let unsupported = |reason: &str| Err(Cause::Unsupported(reason.to_owned()));
    if is_markup(text) {
        return unsupported("it is XML or HTML; convert it to JSON, CSV or Parquet");
    }
    if text.iter().filter(|&&byte| byte < b'\t').count() * 16 > text.len() {
        return unsupported(
            "it is binary data in no format that can be loaded; convert it to JSON, CSV or Parquet",
        );
    }
    let first_line = text.split(|&byte| is_line_end(byte)).next().unwrap_or(text);
    if matches!(extension.as_str(), "json" | "jsonl" | "ndjson" | "geojson")
        || !named_csv && (matches!(text[0], b'[' | b'{') || validate(first_line.trim_ascii_end(), 1).is_ok())
    {
        return Ok(Format::Json);
    }
    match Dialect::detect(head, !is_sample(head), named_csv) {
        Some(dialect) => Ok(Format::Csv(dialect)),
        None => unsupported(
            "it is neither JSON nor CSV with a header and commas, semicolons, tabs or bars between its fields; \
             give a CSV file with one column a name that ends in .csv",
        ),
    }
}

fn content(head: &[u8]) -> &[u8] {
    head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head).trim_ascii_start()
}

/// The extension that says what is inside, in lower case: `csv` for `DATA.CSV.gz`.
fn extension(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let inner = name.rsplit('.').find(|part| !matches!(*part, "gz" | "gzip" | "zst" | "zstd"));
    inner.unwrap_or_default().to_owned()
}

fn starts_object(text: &[u8]) -> bool {
    let text = text.strip_prefix(b"\x1E").unwrap_or(text);
    text.strip_prefix(b"{").is_some_and(|rest| matches!(rest.trim_ascii_start(), [b'"' | b'}', ..]))
}

/// JSON inside a CSV field has its quotes doubled, and does not count.
fn is_json_line(line: &[u8]) -> bool {
    let is_member = |text: &[u8]| {
        let mut parts = text.splitn(3, |&byte| byte == b'"');
        matches!((parts.next(), parts.next(), parts.next()), (Some([]), Some([_, ..]), Some([b':', ..])))
    };
    match line {
        [b'[', .., b']'] => validate(line, 64).is_ok(),
        [b'{', rest @ ..] => is_member(rest.trim_ascii_start()),
        _ => is_member(line),
    }
}

fn is_markup(text: &[u8]) -> bool {
    matches!(text, [b'<', b'?' | b'!' | b'a'..=b'z' | b'A'..=b'Z', ..])
        && (text.starts_with(b"<?") || text.starts_with(b"<!") || memchr::memmem::find(text, b"</").is_some())
}
