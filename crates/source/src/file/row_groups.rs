//! Cuts a Parquet file into chunks, which are row groups or parts of large ones. It decodes nothing.

use std::fs::File;

use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use super::bookmark::{Bookmark, Prefix};
use super::chunk::Chunk;
use super::format::Format;
use super::input::Input;
use crate::data::Data;
use crate::error::{Cause, Error, Result};
use crate::parquet::{ParquetFile, damaged};

/// A larger row group is cut. Each part reads the dictionaries again and skips to its rows, so parts are large.
const CHUNK_ROWS: u64 = 256 << 10;
const CHUNK_BYTES: u64 = 32 << 20;
/// Keeps that skipping linear in the size of the row group.
const MAX_PARTS: u64 = 64;
/// Record numbers in a chunk are 32 bits wide.
const MAX_CHUNK_ROWS: u64 = 1 << 24;

pub(super) struct RowGroupReader {
    file: ParquetFile,
    /// The size of the input, which differs from the file's if that was compressed.
    size: u64,
    all_rows: u64,
    /// The file up to the end of the last row group that was begun.
    before: Prefix,
    /// How many rows have been handed out, by this reader or earlier ones.
    rows: u64,
    /// The row group that is being handed out, and how many rows come before it.
    group: usize,
    group_start: u64,
    /// The stored bookmark has no hash of the file yet, and is replaced before any row is handed out.
    is_migrating: bool,
}

impl RowGroupReader {
    pub(super) fn open(input: &Input, file: File, resume: Option<&Bookmark>) -> Result<Self> {
        let file = ParquetFile::open(input.name(), file)?;
        let all_rows =
            file.row_groups().iter().map(|group| group.num_rows() as u64).try_fold(0, u64::checked_add);
        let all_rows = all_rows.ok_or_else(|| damaged(input.name(), "its row groups have too many rows"))?;
        let mut reader = Self {
            size: input.size().unwrap_or(file.size()),
            all_rows,
            file,
            before: Prefix::default(),
            rows: 0,
            group: 0,
            group_start: 0,
            is_migrating: false,
        };
        let Some(bookmark) = resume else { return Ok(reader) };

        // Release 0.1.0 read Parquet as JSON lines. Of such a bookmark, only the count of rows has a meaning here.
        (reader.rows, reader.is_migrating) = (bookmark.line, bookmark.format == Format::Json);
        let has_rows = reader.advance_to(bookmark.line.saturating_sub(1))?.is_some();
        if has_rows && (reader.is_migrating || bookmark.follows(&reader.before)) {
            Ok(reader)
        } else {
            Err(Cause::Changed.of(input.name()))
        }
    }

    pub(super) fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let rows = if std::mem::take(&mut self.is_migrating) {
            0
        } else {
            let Some(rows) = self.advance_to(self.rows)? else { return Ok(None) };
            rows
        };
        let first = (self.rows - self.group_start) as usize;
        self.rows += rows;
        Ok(Some(Chunk {
            data: Data::Typed(self.file.rows(self.group, first..first + rows as usize)),
            refused: Vec::new(),
            end: Bookmark::in_parquet(&self.before, self.rows),
            span: None,
        }))
    }

    /// The share of the input's size that the rows so far stand for.
    pub(super) fn bytes_read(&self) -> u64 {
        let share = (u128::from(self.size) * u128::from(self.rows)).checked_div(self.all_rows.into());
        share.map_or(self.size, |share| share as u64)
    }

    /// Moves to the row group that holds `row`, if any does. Returns how many rows from there make a chunk.
    fn advance_to(&mut self, row: u64) -> Result<Option<u64>> {
        let name = self.file.name();
        while let Some(group) = self.file.row_groups().get(self.group) {
            let ends =
                group.columns().iter().map(ColumnChunkMetaData::byte_range).map(|(start, size)| start + size);
            let end = ends.max().unwrap_or(0);
            if end > self.before.len() {
                let unread = self.file.bytes_from(self.before.len());
                self.before.read_to(end, unread).map_err(|error| Error::read(name, error))?;
            }
            let group_end = self.group_start + group.num_rows() as u64;
            if row < group_end {
                return Ok(Some(rows_per_chunk(group).min(group_end - row)));
            }
            (self.group, self.group_start) = (self.group + 1, group_end);
        }
        Ok(None)
    }
}

fn rows_per_chunk(group: &RowGroupMetaData) -> u64 {
    let (rows, bytes) = (group.num_rows() as u64, group.total_byte_size().max(0) as u64);
    let parts = rows.div_ceil(CHUNK_ROWS).max(bytes.div_ceil(CHUNK_BYTES)).clamp(1, MAX_PARTS);
    rows.div_ceil(parts).min(MAX_CHUNK_ROWS)
}
