//! Compresses pages with a table's codec.

use std::io::Write;

use parquet::basic::Compression;
use parquet::errors::{ParquetError, Result};
use zstd::zstd_safe::CParameter;

/// With a window under 512 KiB, zstd tests its candidates without a branch.
const ZSTD_WINDOW_LOG: u32 = 18;
/// A small table finds only near matches. Plain numbers have no other that is worth its offset.
const NUMBERS_HASH_LOG: u32 = 10;
/// Leaves the choice to zstd.
const DEFAULT_HASH_LOG: u32 = 0;

/// A codec's context and buffers, shared by all the columns of a file.
pub(crate) struct Compressor {
    pub(super) codec: Compression,
    zstd: zstd::bulk::Compressor<'static>,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Compressor {
    pub(crate) fn new(codec: Compression) -> Result<Self> {
        let mut zstd = zstd::bulk::Compressor::default();
        if let Compression::ZSTD(level) = codec {
            zstd.set_compression_level(level.compression_level())?;
            zstd.set_parameter(CParameter::WindowLog(ZSTD_WINDOW_LOG))?;
        }
        Ok(Self { codec, zstd, input: Vec::new(), output: Vec::new() })
    }

    /// Compresses what `encode` appends. Returns the result, and the length before.
    pub(super) fn compress(
        &mut self,
        are_numbers: bool,
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> Result<(&[u8], usize)> {
        let Self { codec, zstd, input, output } = self;
        input.clear();
        output.clear();
        encode(input);
        // No codec makes a page a quarter larger.
        if i32::try_from(input.len() + input.len() / 4).is_err() {
            return Err(ParquetError::General("a value is too large for a Parquet page".to_owned()));
        }
        match *codec {
            Compression::ZSTD(_) => {
                zstd.set_parameter(CParameter::HashLog(if are_numbers {
                    NUMBERS_HASH_LOG
                } else {
                    DEFAULT_HASH_LOG
                }))?;
                output.reserve(zstd::zstd_safe::compress_bound(input.len()));
                zstd.compress_to_buffer(input, output)?;
            }
            Compression::SNAPPY => *output = snap::raw::Encoder::new().compress_vec(input)?,
            Compression::LZ4_RAW => *output = lz4_flex::block::compress(input),
            Compression::GZIP(level) => {
                let mut gzip = flate2::write::GzEncoder::new(
                    &mut *output,
                    flate2::Compression::new(level.compression_level()),
                );
                gzip.write_all(input).and_then(|()| gzip.try_finish())?;
            }
            Compression::BROTLI(level) => {
                let quality = level.compression_level() as i32;
                let settings = brotli::enc::BrotliEncoderParams { quality, ..Default::default() };
                brotli::BrotliCompress(&mut input.as_slice(), output, &settings)?;
            }
            Compression::UNCOMPRESSED => return Ok((input, input.len())),
            other => return Err(ParquetError::NYI(format!("the codec {other}"))),
        }
        Ok((output, input.len()))
    }
}
