//! Decides whether text is JSON or CSV, from its first lines and its file name, unless an option says.
//!
//! One line that looks like JSON is enough, so a damaged first line cannot turn a file into CSV.

use datafusion_pipes_json::frame::{BYTE_ORDER_MARK, is_line_end};
use datafusion_pipes_json::validate;
use serde::{Deserialize, Serialize};

use super::codec::EXTENSIONS;
use super::content::{Stream, peek};
use crate::csv::{Dialect, LOOK_AHEAD_LINES};
use crate::error::Cause;
use crate::options::{Kind, ReadOptions};

use super::Input;

const SAMPLE_BYTES: usize = 256 << 10;
/// A CSV file's header must end within this many bytes.
pub(super) const HEADER_BYTES: usize = 4 << 20;
/// How many lines are searched for it. A stream may be slow, and has fewer.
const HEADER_LINES: usize = 1000;

/// How a file holds its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    Json,
    Csv(Dialect),
    Parquet,
}

/// `stream` is at the start of the text, and stays there.
pub(crate) fn detect(stream: &mut Stream, input: &Input, options: &ReadOptions) -> Result<Format, Cause> {
    let has_lines = |head: &[u8], lines| memchr::memchr_iter(b'\n', head).nth(lines).is_some();
    let head = peek(stream, |head| {
        head.len() >= SAMPLE_BYTES || starts_object(content(head)) || has_lines(head, LOOK_AHEAD_LINES)
    })?;
    let (text, extension, kind) = (content(&head), extension(input.name()), options.format.kind);
    let is_csv = kind.map_or(matches!(extension.as_str(), "csv" | "tsv"), |kind| kind == Kind::Csv);
    let mut lines = text.split(|&byte| is_line_end(byte)).map(<[u8]>::trim_ascii);
    let first_line = lines.clone().next().unwrap_or(text);
    if text.is_empty()
        || starts_object(text) && kind != Some(Kind::Csv)
        || !is_csv && lines.any(is_json_line) && !is_markup(text)
    {
        return Ok(Format::Json);
    }
    let unsupported = |reason: &str| Err(Cause::Unsupported(reason.to_owned()));
    if is_markup(text) {
        return unsupported("it is XML or HTML; convert it to JSON, CSV or Parquet");
    }
    if text.iter().filter(|&&byte| byte < b'\t' && Some(byte) != options.format.separator).count() * 16
        > text.len()
    {
        return unsupported(
            "it is binary data, or UTF-16 with no byte-order mark; \
             convert it to JSON, CSV or Parquet, or set ENCODING to UTF16LE or UTF16BE",
        );
    }
    let is_json = matches!(extension.as_str(), "json" | "jsonl" | "ndjson" | "geojson")
        || !is_csv && (matches!(text[0], b'[' | b'{') || validate(first_line, 1).is_ok());
    if kind.map_or(is_json, |kind| kind == Kind::Json) {
        return Ok(Format::Json);
    }
    let lines =
        options.format.skip_header + if input.is_repeatable() { HEADER_LINES } else { LOOK_AHEAD_LINES };
    let head = peek(stream, |head| head.len() >= HEADER_BYTES || has_lines(head, lines))?;
    Ok(Format::Csv(Dialect::find(&head, options, is_csv)?))
}

fn content(head: &[u8]) -> &[u8] {
    let text = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head);
    // A log that was truncated under its writer starts with NUL bytes.
    &text[text.iter().take_while(|&&byte| byte == 0 || byte.is_ascii_whitespace()).count()..]
}

/// The extension that says what is inside, in lower case: `csv` for `DATA.CSV.gz`.
fn extension(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    let inner = name.rsplit('.').find(|part| !EXTENSIONS.contains(part));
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
