//! The `aws-chunked` encoding of an S3 upload: each chunk after its length, then an empty one, then trailers.

use axum::http::{HeaderMap, header};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

use super::{Upload, read_failed};
use crate::refusal::{Refusal, Result};

pub(super) const CHECKSUM: &str = "x-amz-checksum-crc32";
const MAX_LINE_BYTES: u64 = 1024;
const MAX_TRAILERS: usize = 16;

pub(super) fn is_chunked(headers: &HeaderMap) -> bool {
    let mut encodings = headers.get_all(header::CONTENT_ENCODING).iter();
    encodings.any(|encoding| encoding.to_str().is_ok_and(|encoding| encoding.contains("aws-chunked")))
        || headers.get("x-amz-content-sha256").is_some_and(|hash| hash.as_bytes().starts_with(b"STREAMING-"))
}

/// The length that the headers promise for the content, or zero.
pub(super) fn promised(headers: &HeaderMap) -> usize {
    let length = headers.get("x-amz-decoded-content-length");
    length.and_then(|length| length.to_str().ok()?.parse().ok()).unwrap_or(0)
}

/// Copies the content to `upload`, and gives the checksum in the trailers.
pub(super) async fn copy(
    reader: &mut (impl AsyncBufRead + Unpin),
    upload: &mut Upload,
) -> Result<Option<Vec<u8>>> {
    loop {
        // A signature may follow the length.
        let heading = line(reader).await?;
        let length = heading.split(';').next().and_then(|digits| u64::from_str_radix(digits, 16).ok());
        match length.ok_or_else(|| damaged("a chunk has no length"))? {
            0 => break,
            length if upload.copy(reader, length).await? == length && line(reader).await?.is_empty() => {}
            _ => return Err(damaged("a chunk is not of its stated length")),
        }
    }
    let mut checksum = None;
    for _ in 0..MAX_TRAILERS {
        match line(reader).await?.split_once(':') {
            Some((name, value)) if name.eq_ignore_ascii_case(CHECKSUM) => {
                checksum = Some(value.trim().into());
            }
            Some(_) => {}
            None => return Ok(checksum),
        }
    }
    Err(damaged("it has too many trailers"))
}

pub(super) fn check_checksum(actual: u32, claimed: Option<&[u8]>) -> Result<()> {
    if claimed.is_none_or(|claimed| claimed == STANDARD.encode(actual.to_be_bytes()).as_bytes()) {
        return Ok(());
    }
    Err(Refusal::invalid("the file does not match its CRC32; upload it again"))
}

/// Without its end. It is empty at the end of the body too.
async fn line(reader: &mut (impl AsyncBufRead + Unpin)) -> Result<String> {
    let mut line = String::new();
    reader.take(MAX_LINE_BYTES).read_line(&mut line).await.map_err(read_failed)?;
    Ok(line.trim_end().to_owned())
}

fn damaged(cause: &str) -> Refusal {
    Refusal::invalid(format_args!("the body is not aws-chunked: {cause}"))
}
