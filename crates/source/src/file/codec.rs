//! The compression formats, each undone by its own crate.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};

use lz4_flex::frame::FrameDecoder;
use zip::ZipArchive;

use super::content::{Stream, spool};
use super::expand::is_hidden;
use crate::error::Cause;

/// The extensions of compressed files, which say nothing of what is inside.
pub(super) const EXTENSIONS: [&str; 10] =
    ["gz", "gzip", "zst", "zstd", "bz2", "xz", "lz4", "sz", "snappy", "zip"];

#[derive(Clone, Copy)]
pub(super) enum Codec {
    Gzip,
    Zstd,
    Bzip2,
    Xz,
    Lz4,
    Snappy,
}

impl Codec {
    /// Whether decompressing twice takes longer than writing the result to a temporary file.
    pub(super) fn is_slow(self) -> bool {
        matches!(self, Self::Bzip2 | Self::Xz)
    }

    /// Reads all the members or frames of `stream`, and fails past `limit` bytes.
    pub(super) fn decompress(self, stream: Stream, limit: u64) -> io::Result<Stream> {
        let (format, stream): (_, Stream) = match self {
            Self::Gzip => ("gzip", Box::new(flate2::read::MultiGzDecoder::new(stream))),
            Self::Zstd => ("zstd", Box::new(zstd::Decoder::new(stream)?)),
            Self::Bzip2 => ("bzip2", Box::new(bzip2::read::MultiBzDecoder::new(stream))),
            Self::Xz => ("xz", Box::new(liblzma::read::XzDecoder::new_multi_decoder(stream))),
            Self::Lz4 => ("LZ4", Box::new(Lz4Frames::new(stream))),
            Self::Snappy => ("Snappy", Box::new(snap::read::FrameDecoder::new(stream))),
        };
        Ok(Box::new(Decompressed { format, stream, produced: 0, limit }))
    }
}

/// The one file in a zip archive, with its checksum verified. Several could not share a position or a header.
pub(super) fn unzip(archive: File, limit: u64) -> Result<File, Cause> {
    let damaged =
        |error| Cause::Unsupported(format!("its zip archive cannot be opened ({error}); unpack it"));
    let mut archive = ZipArchive::new(archive).map_err(damaged)?;
    let is_data = |name: &&str| !name.ends_with('/') && !is_hidden(name);
    let names: Vec<_> = archive.file_names().filter(is_data).map(str::to_owned).collect();
    let [name] = names.as_slice() else {
        return Err(Cause::Unsupported(format!(
            "it is a zip archive of {} files, and only one of a single file can be read; \
             unpack it, and load the files inside",
            names.len()
        )));
    };
    let stream = archive.by_name(name).map_err(damaged)?;
    Ok(spool(Decompressed { format: "zip", stream, produced: 0, limit })?)
}

/// Holds a decompressor to the limit, and says what its errors mean.
struct Decompressed<R> {
    format: &'static str,
    stream: R,
    produced: u64,
    limit: u64,
}

impl<R: Read> Read for Decompressed<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self { format, limit, .. } = *self;
        let length = self.stream.read(buffer).map_err(|error| {
            let message = match error.kind() {
                ErrorKind::UnexpectedEof => {
                    format!("its {format} data is cut off; load it again once it is complete")
                }
                _ => format!("its {format} data cannot be decompressed ({error}); load a good copy of it"),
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

/// The crate's decoder reports the end of its input after every frame, and also where a frame is cut off.
struct Lz4Frames {
    decoder: FrameDecoder<BufReader<Watched>>,
    is_complete: bool,
}

/// A stream that knows whether it was read past its end.
struct Watched {
    stream: Stream,
    has_ended: bool,
}

impl Lz4Frames {
    fn new(stream: Stream) -> Self {
        let input = BufReader::new(Watched { stream, has_ended: false });
        Self { decoder: FrameDecoder::new(input), is_complete: false }
    }
}

impl Read for Lz4Frames {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.is_complete && !buffer.is_empty() {
            match (self.decoder.read(buffer)?, self.decoder.get_mut()) {
                (0, input) if input.get_ref().has_ended => return Err(ErrorKind::UnexpectedEof.into()),
                (0, input) => self.is_complete = input.fill_buf()?.is_empty(),
                (length, _) => return Ok(length),
            }
        }
        Ok(0)
    }
}

impl Read for Watched {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer).inspect(|&length| self.has_ended = length == 0)
    }
}
