//! Decodes rows of one row group of a Parquet file. Any number of these read the same file at once.

mod cursor;
mod embedded;
mod logical;
mod schema;

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection,
};
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::schema::types::Type;

use self::cursor::FileCursor;
use self::schema::Columns;
use crate::data::{Batches, Decoded, Decoder};
use crate::error::{Error, Result};

/// Batches are sized to hold about this much, going by the row group's average row.
const BATCH_BYTES: u64 = 2 << 20;
const MAX_BATCH_ROWS: u64 = 8192;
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
    footer: Arc<ParquetMetaData>,
    columns: Arc<Columns>,
}

impl ParquetFile {
    pub(crate) fn open(name: &str, file: File) -> Result<Self> {
        let start = FileCursor::new(file).map_err(|error| Error::read(name, error))?;
        let footer = Arc::new(read_footer(name, &start)?);
        let is_negative = |group: &RowGroupMetaData| {
            let mut columns = group.columns().iter();
            group.num_rows() < 0
                || columns.any(|it| {
                    it.dictionary_page_offset().unwrap_or(it.data_page_offset()).min(it.compressed_size()) < 0
                })
        };
        if footer.row_groups().iter().any(is_negative) {
            return Err(damaged(name, "a column has a negative offset or size"));
        }
        let columns = Arc::new(guarded(name, || Columns::new(&footer))?);
        Ok(Self { name: name.into(), start, footer, columns })
    }

    /// The same file in the types that the `parquet` crate chooses, whose values older bookmarks have a hash of.
    pub(crate) fn with_default_types(&self) -> Result<Self> {
        let footer = Arc::clone(&self.footer);
        let stored = guarded(&self.name, || ArrowReaderMetadata::try_new(footer, ArrowReaderOptions::new()))?;
        let (schema, leaves) = (Arc::clone(stored.schema()), self.columns.leaves.clone());
        let columns = Columns { stored, schema, unreadable: vec![None; leaves.len()], leaves };
        Ok(Self { columns: Arc::new(columns), ..self.clone() })
    }

    /// The positions of the columns whose types we can read.
    pub(crate) fn readable_columns(&self) -> Vec<usize> {
        (0..self.columns.unreadable.len())
            .filter(|&column| self.columns.unreadable[column].is_none())
            .collect()
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn size(&self) -> u64 {
        self.start.size
    }

    pub(crate) fn row_groups(&self) -> &[RowGroupMetaData] {
        self.footer.row_groups()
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
        &self.file.columns.schema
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
        let ParquetFile { name, start, columns: all, .. } = self.file.clone();
        let fields: Vec<_> = columns.iter().map(|&column| Arc::clone(&all.schema.fields()[column])).collect();
        if let Some((field, what)) =
            fields.iter().zip(columns).find_map(|(field, &at)| Some((field, all.unreadable[at]?)))
        {
            let reason = format!(
                "the column {} holds {what}, which we cannot read; write it as text, or use a pipe that leaves it out",
                field.name()
            );
            return Err(Error::read(&name, reason));
        }
        let leaves = columns.iter().flat_map(|&column| all.leaves[column].clone());
        let projection = ProjectionMask::leaves(all.stored.parquet_schema(), leaves);
        let batch_rows =
            (BATCH_BYTES / self.per_row(RowGroupMetaData::total_byte_size)).clamp(1, MAX_BATCH_ROWS);
        let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(start, all.stored.clone())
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
                let columns =
                    columns.iter().zip(&fields).map(|(stored, field)| logical::convert(stored, field));
                let columns = guarded(&name, || columns.collect())?;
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
///
/// `dfpipe` looks for this function's name on the stack, to keep quiet about the panics that it catches.
#[inline(never)]
fn guarded<T, E: Display>(name: &str, call: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| damaged(name, error)),
        Err(_) => Err(damaged(name, "it cannot be decoded")),
    }
}

pub(crate) fn damaged(name: &str, cause: impl Display) -> Error {
    Error::read(name, format!("its Parquet data is damaged or cut off ({cause})"))
}
