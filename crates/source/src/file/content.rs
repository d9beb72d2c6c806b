//! Turns stored bytes into UTF-8 text or a Parquet file, going by how they start and never by their name.
//!
//! A plain file passes through untouched, so that reads go straight into the chunk's buffer.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::error::Cause;

pub(crate) type Stream = Box<dyn Read + Send>;

/// How many times an input may have been compressed over again.
const MAX_LAYERS: usize = 4;
/// Enough to reach the mark of a tar archive.
const HEAD_BYTES: usize = 512;

/// The stored bytes of an input.
pub(crate) enum Raw {
    File(File),
    Stream(Stream),
}

impl Raw {
    pub(crate) fn into_stream(self) -> Stream {
        match self {
            Self::File(file) => Box::new(file),
            Self::Stream(stream) => stream,
        }
    }
}

/// An input without its compression and its encoding.
pub(crate) enum Content {
    Text(Text),
    Parquet(File),
}

/// The text of an input.
pub(crate) struct Text {
    pub(crate) stream: Stream,
    /// How many stored bytes have been read, where that is not the length of the text.
    pub(crate) stored_bytes: Option<Arc<AtomicU64>>,
}

enum Kind {
    Plain,
    Gzip,
    Zstd,
    Utf16(&'static Encoding),
    Parquet,
}

pub(crate) fn decode(raw: Raw, max_decompressed_bytes: u64) -> Result<Content, Cause> {
    let (mut stream, mut file): (Stream, _) = match raw {
        Raw::File(file) => (Box::new(file.try_clone()?), Some(file)),
        Raw::Stream(stream) => (stream, None),
    };
    let mut stored_bytes: Option<Arc<AtomicU64>> = None;
    for _ in 0..=MAX_LAYERS {
        let kind = kind_of(&mut stream)?;
        if !matches!(kind, Kind::Plain) && stored_bytes.is_none() {
            stream = Box::new(Counted { stream, count: stored_bytes.insert(Arc::default()).clone() });
        }
        let limited =
            |format, stream| Decompressed { format, stream, produced: 0, limit: max_decompressed_bytes };
        match kind {
            Kind::Plain => return Ok(Content::Text(Text { stream, stored_bytes })),
            Kind::Gzip => stream = Box::new(limited("gzip", Box::new(MultiGzDecoder::new(stream)))),
            Kind::Zstd => stream = Box::new(limited("zstd", Box::new(zstd::Decoder::new(stream)?))),
            Kind::Utf16(encoding) => {
                stream = Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(stream));
            }
            Kind::Parquet => return Ok(Content::Parquet(file.map_or_else(|| spool(stream), Ok)?)),
        }
        file = None;
    }
    Err(Cause::Unsupported(format!(
        "it is compressed more than {MAX_LAYERS} times over; decompress it first"
    )))
}

/// Whether the stored bytes are the text.
pub(crate) fn is_plain(raw: Raw) -> Result<bool, Cause> {
    Ok(matches!(kind_of(&mut raw.into_stream())?, Kind::Plain))
}

fn kind_of(stream: &mut Stream) -> Result<Kind, Cause> {
    identify(&peek(stream, |head| head.len() >= HEAD_BYTES || is_line_of_text(head))?)
}

/// The start of `stream`, read until it is `enough` or ends. The stream still yields all of it.
pub(crate) fn peek(stream: &mut Stream, enough: impl Fn(&[u8]) -> bool) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    let mut block = [0; 8192];
    while !enough(&head) {
        match stream.read(&mut block) {
            Ok(0) => break,
            Ok(length) => head.extend_from_slice(&block[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    let rest = std::mem::replace(stream, Box::new(io::empty()));
    *stream = Box::new(Cursor::new(head.clone()).chain(rest));
    Ok(head)
}

/// A slow stream may send one short line and then nothing for a long time.
fn is_line_of_text(head: &[u8]) -> bool {
    head.len() >= 4 && head.ends_with(b"\n") && head.starts_with(b"{")
}

fn identify(head: &[u8]) -> Result<Kind, Cause> {
    const CONVERT: &str = "convert it to JSON, CSV or Parquet";
    const UNPACK: &str = "unpack it, and load the files inside";
    const RECOMPRESS: &str = "decompress it first, or use gzip or zstd";
    let contains = |text: &[u8]| memchr::memmem::find(head, text).is_some();
    let (what, remedy) = match head {
        [0x1F, 0x8B, ..] => return Ok(Kind::Gzip),
        // The second is a skippable frame, with which `pzstd` starts.
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => return Ok(Kind::Zstd),
        [b'P', b'A', b'R', b'1', 0x15 | 0x19 | 0, ..] => return Ok(Kind::Parquet),
        [b'P', b'K', 3, 4, ..]
            if contains(b"[Content_Types].xml") || contains(b"xl/") || contains(b"docProps/") =>
        {
            ("an Excel workbook or another Office document", "save the sheet as CSV UTF-8")
        }
        [0xD0, 0xCF, 0x11, 0xE0, ..] => ("an Excel 97-2003 workbook", "save the sheet as CSV UTF-8"),
        [b'P', b'K', 3 | 5, 4 | 6, ..] => ("a zip archive", UNPACK),
        [b'7', b'z', 0xBC, 0xAF, ..] => ("a 7-Zip archive", UNPACK),
        _ if head.get(257..263).is_some_and(|mark| mark.starts_with(b"ustar")) && head.contains(&0) => {
            ("a tar archive", UNPACK)
        }
        [b'B', b'Z', b'h', b'1'..=b'9', ..] => ("compressed with bzip2", RECOMPRESS),
        [0xFD, b'7', b'z', b'X', b'Z', ..] => ("compressed with xz", RECOMPRESS),
        [0x04, 0x22, 0x4D, 0x18, ..] => ("compressed with LZ4", RECOMPRESS),
        [0xFF, 6, 0, 0, b's', b'N', ..] => ("compressed with Snappy", RECOMPRESS),
        [b'O', b'b', b'j', 1, ..] => ("an Avro file", CONVERT),
        [b'O', b'R', b'C', ..] if head.contains(&0) => ("an ORC file", CONVERT),
        [b'A', b'R', b'R', b'O', b'W', b'1', 0, ..] => ("an Arrow IPC file", CONVERT),
        _ if head.starts_with(b"SQLite format 3\0") => ("a SQLite database", CONVERT),
        [b'%', b'P', b'D', b'F', b'-', ..] => ("a PDF document", CONVERT),
        [0x89, b'P', b'N', b'G', ..]
        | [0xFF, 0xD8, 0xFF, ..]
        | [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', ..]
        | [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => {
            ("an image", "only JSON, CSV and Parquet can be loaded")
        }
        [0xFF, 0xFE, 0, 0, ..]
        | [0, 0, 0xFE, 0xFF, ..]
        | [1..=0xFF, 0, 0, 0, 1..=0xFF, 0, 0, 0, ..]
        | [0, 0, 0, 1..=0xFF, 0, 0, 0, 1..=0xFF, ..] => ("UTF-32 text", "save it as UTF-8"),
        _ => return Ok(utf16(head).map_or(Kind::Plain, Kind::Utf16)),
    };
    Err(Cause::Unsupported(format!("it is {what}; {remedy}")))
}

/// Without a byte-order mark, UTF-16 shows in the zero that pads every ASCII character.
fn utf16(head: &[u8]) -> Option<&'static Encoding> {
    if let Some((encoding, 2)) = Encoding::for_bom(head) {
        return Some(encoding);
    }
    let (units, _) = head[..head.len().min(HEAD_BYTES)].as_chunks::<2>();
    let is_ascii = |unit: u16| matches!(unit, 0x09 | 0x0A | 0x0D | 0x20..0x7F);
    let is_text = |decode: fn([u8; 2]) -> u16| {
        let ascii = units.iter().filter(|&&unit| is_ascii(decode(unit))).count();
        ascii * 8 > units.len() && units.iter().all(|&unit| decode(unit) > 8)
    };
    let zeros_at = |side: usize| units.iter().filter(|unit| unit[side] == 0).count();
    if zeros_at(1) > zeros_at(0) {
        is_text(u16::from_le_bytes).then_some(UTF_16LE)
    } else {
        is_text(u16::from_be_bytes).then_some(UTF_16BE)
    }
}

/// Parquet is read from its end, so a stream of it goes to a temporary file first.
fn spool(mut stream: Stream) -> io::Result<File> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut stream, &mut file)?;
    file.rewind()?;
    Ok(file)
}

struct Counted {
    stream: Stream,
    count: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.stream.read(buffer)?;
        self.count.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

/// Holds a decompressor to the limit, and says what its errors mean.
struct Decompressed {
    format: &'static str,
    stream: Stream,
    produced: u64,
    limit: u64,
}

impl Read for Decompressed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self { format, limit, .. } = *self;
        let length = self.stream.read(buffer).map_err(|error| {
            let message = match error.kind() {
                io::ErrorKind::UnexpectedEof => {
                    format!("its {format} data is cut off; load it again once it is complete")
                }
                _ => format!("its {format} data cannot be decompressed: {error}"),
            };
            io::Error::new(error.kind(), message)
        })?;
        self.produced += length as u64;
        if self.produced > limit {
            return Err(io::Error::other(format!(
                "it decompresses to more than the limit of {limit} bytes; raise pipes.max_decompressed_bytes"
            )));
        }
        Ok(length)
    }
}
