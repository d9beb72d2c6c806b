//! Turns stored bytes into UTF-8 text or a Parquet file, going by how they start and never by their name.
//!
//! A plain file passes through untouched, so that reads go straight into the chunk's buffer. A compressed one is
//! decompressed to its end before any of it is handed out, since only its checksum shows that a value is right.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tempfile::SpooledTempFile;

use super::Input;
use super::codec::{Codec, unzip};
use crate::error::Cause;
use crate::options::ReadOptions;

pub(crate) type Stream = Box<dyn Read + Send>;

/// How many times an input may have been compressed over again.
const MAX_LAYERS: usize = 4;
/// Enough to reach the mark of a tar archive.
const HEAD_BYTES: usize = 512;
/// What was decompressed for its checksum is kept in memory up to this size. A larger input is decompressed again.
const KEPT_IN_MEMORY: u64 = 16 << 20;
/// With a slow codec, it is kept in a temporary file up to this size.
const KEPT_ON_DISK: u64 = 4 << 30;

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
pub(crate) struct Content {
    pub(crate) stream: Stream,
    pub(crate) is_parquet: bool,
    /// How many stored bytes have been read, where that is not the length of the content.
    pub(crate) stored_bytes: Option<Arc<AtomicU64>>,
    /// The file that holds just this, if one does.
    file: Option<File>,
    /// The innermost compression, if reading on can still show that its data is damaged.
    unverified: Option<Codec>,
}

enum Kind {
    Text,
    Parquet,
    Compressed(Codec),
    Zip,
}

impl Content {
    /// Content that no checksum will find wrong.
    pub(crate) fn verified(input: &Input, options: &ReadOptions) -> Result<Self, Cause> {
        let mut content = Self::unverified(input, options)?;
        let most = match content.unverified {
            // Parquet is copied to a file, and so read to its end, anyway.
            Some(_) if content.is_parquet => return Ok(content),
            Some(_) if !input.is_repeatable() => u64::MAX,
            Some(codec) if codec.is_slow() => KEPT_ON_DISK,
            Some(_) => KEPT_IN_MEMORY,
            None => return Ok(content),
        };
        let mut kept = SpooledTempFile::new(KEPT_IN_MEMORY as usize);
        let length = io::copy(&mut content.stream.by_ref().take(most), &mut kept)?;
        match io::copy(&mut content.stream, &mut io::sink())? {
            0 => content.stream = Box::new(kept.rewind().map(|()| kept)?),
            // What was appended meanwhile has not been verified.
            rest => {
                content = Self::unverified(input, options)?;
                content.stream = Box::new(content.stream.take(length + rest));
            }
        }
        Ok(content)
    }

    /// Content from which no row will land.
    pub(crate) fn unverified(input: &Input, options: &ReadOptions) -> Result<Self, Cause> {
        let (stream, file): (Stream, _) = match input.raw(0)? {
            Raw::File(file) => (Box::new(file.try_clone()?), Some(file)),
            Raw::Stream(stream) => (stream, None),
        };
        let mut content = Self { stream, is_parquet: false, stored_bytes: None, file, unverified: None };
        let limit = options.limits.max_decompressed_bytes;
        for _ in 0..=MAX_LAYERS {
            let head = peek(&mut content.stream, is_enough)?;
            content = match identify(&head)? {
                Kind::Parquet => return Ok(Self { is_parquet: true, ..content }),
                Kind::Text => {
                    let Some(encoding) = encoding(&head, options) else { return Ok(content) };
                    let mut builder = DecodeReaderBytesBuilder::new();
                    return Ok(
                        content.through(|text| Ok(Box::new(builder.encoding(Some(encoding)).build(text))))?
                    );
                }
                Kind::Compressed(codec) => {
                    Self { unverified: Some(codec), ..content.through(|it| codec.decompress(it, limit))? }
                }
                Kind::Zip => {
                    let file = unzip(content.into_file()?, limit)?;
                    let stored_bytes = Some(Arc::new(input.size().unwrap_or_default().into()));
                    let stream = Box::new(file.try_clone()?);
                    Self { stream, is_parquet: false, stored_bytes, file: Some(file), unverified: None }
                }
            };
        }
        Err(Cause::Unsupported(format!(
            "it is compressed more than {MAX_LAYERS} times over; decompress it first"
        )))
    }

    /// For a format that is read from its end.
    pub(crate) fn into_file(self) -> io::Result<File> {
        self.file.map_or_else(|| spool(self.stream), Ok)
    }

    fn through(mut self, decoder: impl FnOnce(Stream) -> io::Result<Stream>) -> io::Result<Self> {
        if self.stored_bytes.is_none() {
            let count = Arc::clone(self.stored_bytes.insert(Arc::default()));
            self.stream = Box::new(Counted { stream: self.stream, count });
        }
        Ok(Self { stream: decoder(self.stream)?, file: None, ..self })
    }
}

/// Whether the stored bytes are the text.
pub(crate) fn is_plain(input: &Input, options: &ReadOptions) -> Result<bool, Cause> {
    let head = peek(&mut input.raw(0)?.into_stream(), is_enough)?;
    Ok(matches!(identify(&head)?, Kind::Text) && encoding(&head, options).is_none())
}

/// That of the byte-order mark, or else the option's. `None` for UTF-8, whose bad bytes reject only their record.
fn encoding(head: &[u8], options: &ReadOptions) -> Option<&'static Encoding> {
    Encoding::for_bom(head).map(|(marked, _)| marked).or(options.format.encoding).filter(|it| *it != UTF_8)
}

/// The start of `stream`, read until it is `enough` or ends. The stream still yields all of it.
pub(crate) fn peek(stream: &mut Stream, enough: impl Fn(&[u8]) -> bool) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    while !enough(&head) {
        let length = head.len();
        head.resize(length + length.max(8192), 0);
        let read = stream.read(&mut head[length..]);
        head.truncate(length + *read.as_ref().unwrap_or(&0));
        match read {
            Ok(0) => break,
            Err(error) if error.kind() != io::ErrorKind::Interrupted => return Err(error),
            _ => {}
        }
    }
    let rest = std::mem::replace(stream, Box::new(io::empty()));
    *stream = Box::new(Cursor::new(head.clone()).chain(rest));
    Ok(head)
}

/// A slow stream may send one short line and then nothing for a long time.
fn is_enough(head: &[u8]) -> bool {
    head.len() >= HEAD_BYTES || head.len() >= 4 && head.ends_with(b"\n") && head.starts_with(b"{")
}

fn identify(head: &[u8]) -> Result<Kind, Cause> {
    const CONVERT: &str = "convert it to JSON, CSV or Parquet";
    const UNPACK: &str = "unpack it, and load the files inside";
    let contains = |text: &[u8]| memchr::memmem::find(head, text).is_some();
    let (what, remedy) = match head {
        [0x1F, 0x8B, ..] => return Ok(Kind::Compressed(Codec::Gzip)),
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, 0x41 | 0x72, ..] => {
            return Ok(Kind::Compressed(Codec::Bzip2));
        }
        [0xFD, b'7', b'z', b'X', b'Z', ..] => return Ok(Kind::Compressed(Codec::Xz)),
        [0x04, 0x22, 0x4D, 0x18, ..] => return Ok(Kind::Compressed(Codec::Lz4)),
        [0xFF, 6, 0, 0, b's', b'N', ..] => return Ok(Kind::Compressed(Codec::Snappy)),
        // The second is a skippable frame, with which `pzstd` starts.
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => {
            return Ok(Kind::Compressed(Codec::Zstd));
        }
        [b'P', b'A', b'R', b'1', 0x15 | 0x19 | 0, ..] => return Ok(Kind::Parquet),
        [b'P', b'K', 3, 4, ..]
            if contains(b"[Content_Types].xml")
                || head.get(30..33) == Some(b"xl/")
                || contains(b"docProps/") =>
        {
            ("an Excel workbook or another Office document", "save the sheet as CSV UTF-8")
        }
        [0xD0, 0xCF, 0x11, 0xE0, ..] => ("an Excel 97-2003 workbook", "save the sheet as CSV UTF-8"),
        [b'P', b'K', 3 | 5, 4 | 6, ..] => return Ok(Kind::Zip),
        [b'7', b'z', 0xBC, 0xAF, ..] => ("a 7-Zip archive", UNPACK),
        _ if head.get(257..263).is_some_and(|mark| mark.starts_with(b"ustar")) && head.contains(&0) => {
            ("a tar archive", UNPACK)
        }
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
        [0xFF, 0xFE, 0, 0, ..] | [0, 0, 0xFE, 0xFF, ..] => ("UTF-32 text", "save it as UTF-8"),
        _ => return Ok(Kind::Text),
    };
    Err(Cause::Unsupported(format!("it is {what}; {remedy}")))
}

pub(super) fn spool(mut stream: impl Read) -> io::Result<File> {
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
