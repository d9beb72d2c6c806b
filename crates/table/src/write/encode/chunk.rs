//! The pages of one column chunk: their definition levels, their compression, and the chunk's metadata.

use std::collections::BTreeSet;

use arrow::array::NullBufferBuilder;
use arrow::buffer::NullBuffer;
use bytes::Bytes;
use parquet::basic::{Encoding, Type};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

use super::{Compressor, bits};

/// A page ends once it has this many rows.
pub(crate) const PAGE_ROWS: usize = 64 * 1024;

/// A column chunk as it goes into the file.
pub(crate) type EncodedChunk = (Bytes, ColumnCloseResult);

/// The finished pages, and which rows of the open one are NULL.
pub(super) struct Chunk {
    column: ColumnDescPtr,
    /// The dictionary comes first, once it is complete.
    pages: Vec<CompressedPage>,
    pub(super) compressed_bytes: usize,
    open_page: NullBufferBuilder,
    rows: usize,
    pub(super) nulls: u64,
}

impl Chunk {
    pub(super) fn new(column: ColumnDescPtr) -> Self {
        Self {
            column,
            pages: Vec::new(),
            compressed_bytes: 0,
            open_page: NullBufferBuilder::new(0),
            rows: 0,
            nulls: 0,
        }
    }

    pub(super) fn add_rows(&mut self, rows: usize, nulls: Option<&NullBuffer>) {
        match nulls {
            Some(nulls) => self.open_page.append_buffer(nulls),
            None => self.open_page.append_n_non_nulls(rows),
        }
        self.rows += rows;
        self.nulls += nulls.map_or(0, NullBuffer::null_count) as u64;
    }

    pub(super) fn open_rows(&self) -> usize {
        self.open_page.len()
    }

    pub(super) fn is_on_first_page(&self) -> bool {
        self.pages.is_empty()
    }

    pub(super) fn memory_size(&self) -> usize {
        self.compressed_bytes + self.open_page.allocated_size()
    }

    /// Ends the open page, if it has rows, with the values that `encode` appends.
    pub(super) fn end_page(
        &mut self,
        encoding: Encoding,
        compressor: &mut Compressor,
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        let rows = self.open_rows();
        if rows == 0 {
            return Ok(());
        }
        let are_numbers = encoding == Encoding::PLAIN && self.column.physical_type() != Type::BYTE_ARRAY;
        let (compressed, length) = compressor.compress(are_numbers, |out| {
            if self.column.max_def_level() > 0 {
                bits::levels(out, rows, self.open_page.as_slice());
            }
            encode(out);
        })?;
        let page = Page::DataPage {
            buf: Bytes::copy_from_slice(compressed),
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        self.insert(self.pages.len(), page, length);
        self.open_page = NullBufferBuilder::new(0);
        Ok(())
    }

    /// Sets the dictionary to the plain values that `encode` appends.
    pub(super) fn set_dictionary(
        &mut self,
        entries: usize,
        compressor: &mut Compressor,
        encode: impl FnOnce(&mut Vec<u8>),
    ) -> Result<()> {
        let (compressed, length) = compressor.compress(false, encode)?;
        let buf = Bytes::copy_from_slice(compressed);
        let page = Page::DictionaryPage {
            buf,
            num_values: entries as u32,
            encoding: Encoding::PLAIN,
            is_sorted: false,
        };
        self.insert(0, page, length);
        Ok(())
    }

    pub(super) fn finish(self, statistics: Statistics, compressor: &Compressor) -> Result<EncodedChunk> {
        const HEADER_BYTES: usize = 32;
        let mut sink =
            TrackedWrite::new(Vec::with_capacity(self.compressed_bytes + HEADER_BYTES * self.pages.len()));
        let mut writer = SerializedPageWriter::new(&mut sink);
        let mut encodings = BTreeSet::from([Encoding::RLE]);
        let (mut uncompressed_bytes, mut data_offset) = (0, 0);
        for page in self.pages {
            let is_dictionary = page.compressed_page().is_dictionary_page();
            encodings.insert(page.encoding());
            let written = writer.write_page(page)?;
            uncompressed_bytes += written.uncompressed_size;
            if is_dictionary {
                data_offset = written.bytes_written as i64;
            }
        }
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(self.column)
            .set_compression(compressor.codec)
            .set_encodings(encodings.into_iter().collect())
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size(uncompressed_bytes as i64)
            .set_num_values(self.rows as i64)
            .set_dictionary_page_offset((data_offset > 0).then_some(0))
            .set_data_page_offset(data_offset)
            .set_statistics(statistics)
            .build()?;
        let close = ColumnCloseResult {
            bytes_written: bytes.len() as u64,
            rows_written: self.rows as u64,
            metadata,
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        Ok((bytes, close))
    }

    fn insert(&mut self, index: usize, page: Page, uncompressed_bytes: usize) {
        self.compressed_bytes += page.buffer().len();
        self.pages.insert(index, CompressedPage::new(page, uncompressed_bytes));
    }
}
