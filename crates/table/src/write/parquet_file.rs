//! One Parquet file in the making: its settings, its row groups, and who encodes which column.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::SchemaRef;
use parquet::arrow::arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::basic::Compression;
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use super::encode::{self, Compressor, Encoder};
use super::schema::parquet_schema;
use crate::metadata::columns::Columns;
use crate::metadata::row_id::{Directory, RowIds};
use crate::storage::Sink;

/// A row group ends once it has this many rows, or holds this much memory.
const ROW_GROUP_ROWS: usize = 1 << 20;
const ROW_GROUP_MEMORY: usize = 64 << 20;
/// It also ends once a flat column has this many compressed bytes. That is enough for one request to a store, and the
/// writer then reuses its memory instead of asking the system for more.
const COLUMN_CHUNK_BYTES: usize = 4 << 20;
/// Or this part of the file so far, if that is more, so that a large file has few row groups.
const COLUMN_CHUNK_DIVISOR: usize = 8;
/// How many rows are encoded between two looks at those limits.
const STRIDE: usize = 8 * 1024;

pub(super) struct ParquetFile {
    writer: SerializedFileWriter<Sink>,
    schema: SchemaRef,
    compressor: Compressor,
    /// Of the current row group; empty between two.
    columns: Vec<Column>,
    buffered_rows: usize,
    /// Of the current row group.
    ids: RowIds,
    /// Only a file of rewritten rows has one.
    directory: Option<Directory>,
}

enum Column {
    Flat(Box<dyn Encoder>),
    /// The parquet crate's writers, one for each leaf.
    Other(Vec<ArrowColumnWriter>),
}

impl ParquetFile {
    pub(super) fn new(
        sink: Sink,
        columns: &Columns,
        compression: Compression,
        directory: Option<Directory>,
    ) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_dictionary_page_size_limit(encode::TRIAL_BYTES)
            .set_data_page_row_count_limit(encode::PAGE_ROWS)
            .build();
        let writer = SerializedFileWriter::new(sink, parquet_schema(columns)?, Arc::new(properties))?;
        Ok(Self {
            writer,
            schema: Arc::clone(&columns.stored),
            compressor: Compressor::new(compression)?,
            columns: Vec::new(),
            buffered_rows: 0,
            ids: RowIds::default(),
            directory,
        })
    }

    pub(super) fn write(&mut self, arrays: &[ArrayRef], ids: Option<&ArrayRef>, rows: usize) -> Result<()> {
        for start in (0..rows).step_by(STRIDE) {
            let length = STRIDE.min(rows - start);
            if self.columns.is_empty() {
                self.columns = self.begin_row_group()?;
            }
            for ((column, field), array) in self.columns.iter_mut().zip(self.schema.fields()).zip(arrays) {
                let array = array.slice(start, length);
                match column {
                    Column::Flat(encoder) => encoder.write(&array, &mut self.compressor)?,
                    Column::Other(writers) => {
                        let leaves = compute_leaves(field, &array)?;
                        writers.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf))?;
                    }
                }
            }
            if let Some(ids) = ids {
                self.ids.extend(&ids.slice(start, length));
            }
            self.buffered_rows += length;
            if self.is_row_group_full() {
                self.flush()?;
            }
        }
        Ok(())
    }

    fn is_row_group_full(&self) -> bool {
        let limit = COLUMN_CHUNK_BYTES.max(self.writer.bytes_written() / COLUMN_CHUNK_DIVISOR);
        let is_large = |column: &Column| match column {
            Column::Flat(encoder) => encoder.compressed_bytes() >= limit,
            Column::Other(_) => false,
        };
        self.buffered_rows >= ROW_GROUP_ROWS
            || self.memory_size() >= ROW_GROUP_MEMORY
            || self.columns.iter().any(is_large)
    }

    /// About how long the file would be if it ended now, less its open pages.
    pub(super) fn size(&self) -> u64 {
        let size = |column: &Column| match column {
            Column::Flat(encoder) => encoder.compressed_bytes(),
            Column::Other(writers) => writers.iter().map(ArrowColumnWriter::get_estimated_total_bytes).sum(),
        };
        (self.writer.bytes_written() + self.columns.iter().map(size).sum::<usize>()) as u64
    }

    pub(super) fn memory_size(&self) -> usize {
        let size = |column: &Column| match column {
            Column::Flat(encoder) => encoder.memory_size(),
            Column::Other(writers) => writers.iter().map(ArrowColumnWriter::memory_size).sum(),
        };
        self.columns.iter().map(size).sum::<usize>() + self.ids.memory_size()
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        if std::mem::take(&mut self.buffered_rows) == 0 {
            return Ok(());
        }
        let mut row_group = self.writer.next_row_group()?;
        for column in self.columns.drain(..) {
            match column {
                Column::Flat(encoder) => {
                    let (bytes, close) = encoder.finish(&mut self.compressor)?;
                    row_group.append_column(&bytes, close)?;
                }
                Column::Other(writers) => {
                    for writer in writers {
                        writer.close()?.append_to_row_group(&mut row_group)?;
                    }
                }
            }
        }
        row_group.close()?;
        if let Some(directory) = &mut self.directory {
            let start = self.writer.bytes_written() as u64;
            self.writer.write_all(&std::mem::take(&mut self.ids).encode()?)?;
            directory.row_groups.push(start..self.writer.bytes_written() as u64);
        }
        Ok(())
    }

    /// Returns the footer, and the length of the file.
    pub(super) fn finish(&mut self) -> Result<(ParquetMetaData, u64)> {
        self.flush()?;
        if let Some(directory) = &self.directory {
            self.writer.append_key_value_metadata(directory.to_entry()?);
        }
        let footer = self.writer.finish()?;
        self.writer.inner_mut().finish()?;
        Ok((footer, self.writer.bytes_written() as u64))
    }

    fn begin_row_group(&self) -> Result<Vec<Column>> {
        let leaves = self.writer.schema_descr();
        let mut columns: Vec<_> = self.schema.fields().iter().map(|_| Column::Other(Vec::new())).collect();
        for leaf in 0..leaves.num_columns() {
            let root = leaves.get_column_root_idx(leaf);
            if let Some(encoder) = encode::encoder(self.schema.field(root).data_type(), leaves.column(leaf)) {
                columns[root] = Column::Flat(encoder);
            }
        }
        if columns.iter().any(|column| matches!(column, Column::Other(_))) {
            let factory = ArrowRowGroupWriterFactory::new(&self.writer, Arc::clone(&self.schema));
            let writers = factory.create_column_writers(self.writer.flushed_row_groups().len())?;
            for (leaf, writer) in writers.into_iter().enumerate() {
                if let Column::Other(writers) = &mut columns[leaves.get_column_root_idx(leaf)] {
                    writers.push(writer);
                }
            }
        }
        Ok(columns)
    }
}
