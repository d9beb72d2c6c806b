//! Decodes rows of one row group of a Parquet file. Any number of these read the same file at once.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::{DataType, FieldRef, Schema, SchemaRef};
use bytes::Bytes;
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::Type;

use crate::data::{Batches, Decoded, Decoder};
use crate::error::{Error, Result};

/// Batches are sized to hold about this much, going by the row group's average row.
const BATCH_BYTES: u64 = 2 << 20;
const MAX_BATCH_ROWS: u64 = 8192;
/// A smaller file is held in memory, or the many that wait for a worker would use up the process's descriptors.
const OPEN_FILE_BYTES: u64 = 1 << 20;
/// Of a schema, in which a list or a map takes two levels.
const MAX_DEPTH: usize = 128;
/// A few bytes of a footer can make one more level of recursion. Only the stack that is used takes memory.
const STACK_PER_FOOTER_BYTE: u64 = 1024;
const MAX_FOOTER_STACK: u64 = 256 << 20;

/// An open Parquet file whose footer has been read.
#[derive(Clone)]
pub(crate) struct ParquetFile {
    name: Arc<str>,
    start: FileCursor,
    metadata: ArrowReaderMetadata,
    /// Without the metadata of its fields, which would otherwise pass for ours.
    schema: SchemaRef,
}

impl ParquetFile {
    pub(crate) fn open(name: &str, file: File) -> Result<Self> {
        let start = FileCursor::new(file).map_err(|error| Error::read(name, error))?;
        let footer = Arc::new(read_footer(name, &start)?);
        let stored = guarded(name, || ArrowReaderMetadata::try_new(footer, ArrowReaderOptions::new()))?;
        let is_negative = |group: &RowGroupMetaData| {
            let mut columns = group.columns().iter();
            group.num_rows() < 0
                || columns.any(|it| {
                    it.dictionary_page_offset().unwrap_or(it.data_page_offset()).min(it.compressed_size()) < 0
                })
        };
        if stored.metadata().row_groups().iter().any(is_negative) {
            return Err(damaged(name, "a column has a negative offset or size"));
        }
        let fields: Vec<_> = stored.schema().fields().iter().map(with_text_as_views).collect();
        let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
        let viewed = guarded(name, || ArrowReaderMetadata::try_new(Arc::clone(stored.metadata()), options));
        let metadata = viewed.unwrap_or(stored);
        let bare =
            metadata.schema().fields().iter().map(|it| it.as_ref().clone().with_metadata(<_>::default()));
        let schema = Arc::new(Schema::new(bare.collect::<Vec<_>>()));
        Ok(Self { name: name.into(), start, metadata, schema })
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn size(&self) -> u64 {
        self.start.size
    }

    pub(crate) fn row_groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    /// The file's bytes from `offset` on.
    pub(crate) fn bytes_from(&self, offset: u64) -> impl Read + use<> {
        self.start.at(offset)
    }

    /// Some rows of a row group.
    pub(crate) fn rows(&self, group: usize, rows: Range<usize>) -> Arc<dyn Decoder> {
        let all = self.row_groups()[group].num_rows() as usize;
        let selection = RowSelection::from_consecutive_ranges(std::iter::once(rows), all);
        Arc::new(Rows { file: self.clone(), group, selection })
    }
}

/// Refuses a schema so deep that the `parquet` crate, which walks it by recursion, would overflow the stack.
fn read_footer(name: &str, file: &FileCursor) -> Result<ParquetMetaData> {
    // A file ends in its footer's length and four bytes of magic. If it is too short for that, the parser says so.
    let mut length = [0; 4];
    _ = file.at(file.size.saturating_sub(8)).read_exact(&mut length);
    let stack =
        (u64::from(u32::from_le_bytes(length)) * STACK_PER_FOOTER_BYTE).min(MAX_FOOTER_STACK) as usize;
    stacker::maybe_grow(stack, stack, || {
        let footer = guarded(name, || ParquetMetaDataReader::new().parse_and_finish(file))?;
        let mut groups = vec![footer.file_metadata().schema()];
        for _ in 0..MAX_DEPTH {
            groups = groups
                .iter()
                .flat_map(|group| group.get_fields())
                .map(AsRef::as_ref)
                .filter(|it: &&Type| it.is_group())
                .collect();
        }
        if groups.is_empty() {
            return Ok(footer);
        }
        Err(Error::read(
            name,
            format!("a column is nested more than {MAX_DEPTH} deep; write it as JSON text instead"),
        ))
    })
}

/// Text is read as views into its pages, which is the type that plans use.
fn with_text_as_views(field: &FieldRef) -> FieldRef {
    match field.data_type() {
        DataType::Utf8 | DataType::LargeUtf8 => {}
        DataType::Dictionary(_, values) if values.is_string() => {}
        _ => return Arc::clone(field),
    }
    Arc::new(field.as_ref().clone().with_data_type(DataType::Utf8View))
}

struct Rows {
    file: ParquetFile,
    group: usize,
    selection: RowSelection,
}

impl Rows {
    /// The average row's share of `bytes`, which are the whole row group's.
    fn per_row(&self, bytes: impl Fn(&RowGroupMetaData) -> i64) -> u64 {
        let group = &self.file.row_groups()[self.group];
        (bytes(group).max(1) as u64).div_ceil(group.num_rows().max(1) as u64)
    }
}

impl Decoder for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.file.schema
    }

    fn num_rows(&self) -> usize {
        self.selection.row_count()
    }

    fn byte_len(&self) -> usize {
        let stored = |group: &RowGroupMetaData| {
            group.columns().iter().map(ColumnChunkMetaData::compressed_size).fold(0, i64::saturating_add)
        };
        self.per_row(stored).saturating_mul(self.num_rows() as u64).min(self.file.size()) as usize
    }

    fn select(&self, ranges: &[Range<usize>]) -> Result<Arc<dyn Decoder>> {
        let chosen = RowSelection::from_consecutive_ranges(ranges.iter().cloned(), self.num_rows());
        let selection = self.selection.and_then(&chosen);
        Ok(Arc::new(Self { file: self.file.clone(), group: self.group, selection }))
    }

    fn decode(&self, columns: &[usize]) -> Result<Batches> {
        let ParquetFile { name, start, metadata, .. } = self.file.clone();
        let projection = ProjectionMask::roots(metadata.parquet_schema(), columns.iter().copied());
        let batch_rows =
            (BATCH_BYTES / self.per_row(RowGroupMetaData::total_byte_size)).clamp(1, MAX_BATCH_ROWS);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(start, metadata)
            .with_row_groups(vec![self.group])
            .with_row_selection(self.selection.clone())
            .with_projection(projection)
            .with_batch_size(batch_rows as usize);
        let mut reader = guarded(&name, || builder.build())?;

        let (mut left, width) = (0..self.num_rows() as u32, columns.len());
        Ok(Box::new(std::iter::from_fn(move || {
            let expected = Some(std::mem::take(&mut left)).filter(|left| !left.is_empty())?;
            Some(guarded(&name, || reader.next().transpose()).and_then(|batch| {
                let batch = batch.filter(|it| it.num_rows() <= expected.len() && it.num_columns() == width);
                let (_, columns, rows) = batch
                    .ok_or_else(|| damaged(&name, "a row group does not match the footer"))?
                    .into_parts();
                left = expected.start + rows as u32..expected.end;
                Ok(Decoded {
                    records: (expected.start..left.start).collect(),
                    columns,
                    malformed: Vec::new(),
                })
            }))
        })))
    }
}

/// Runs a call of the `parquet` crate, which panics on some damaged files.
fn guarded<T, E: Display>(name: &str, call: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| damaged(name, error)),
        Err(_) => Err(damaged(name, "it cannot be decoded")),
    }
}

pub(crate) fn damaged(name: &str, cause: impl Display) -> Error {
    Error::read(name, format!("its Parquet data is damaged or cut off ({cause})"))
}

/// A place in a file that other threads read too. Clones of a `File` would share one place.
#[derive(Clone)]
struct FileCursor {
    file: Arc<Mutex<dyn Seekable>>,
    size: u64,
    offset: u64,
}

trait Seekable: Read + Seek + Send {}

impl<T: Read + Seek + Send> Seekable for T {}

impl FileCursor {
    fn new(mut file: File) -> io::Result<Self> {
        let size = file.metadata()?.len();
        if size >= OPEN_FILE_BYTES {
            return Ok(Self { file: Arc::new(Mutex::new(file)), size, offset: 0 });
        }
        let mut bytes = vec![0; size as usize];
        file.rewind()?;
        file.read_exact(&mut bytes)?;
        Ok(Self { file: Arc::new(Mutex::new(Cursor::new(bytes))), size, offset: 0 })
    }

    fn at(&self, offset: u64) -> Self {
        Self { offset, ..self.clone() }
    }
}

impl Read for FileCursor {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(self.offset))?;
        let length = file.read(buffer)?;
        self.offset += length as u64;
        Ok(length)
    }
}

impl Length for FileCursor {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for FileCursor {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        // Checked first, since a damaged length must not be allocated.
        if self.size.saturating_sub(start) < length as u64 {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let mut bytes = vec![0; length];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
