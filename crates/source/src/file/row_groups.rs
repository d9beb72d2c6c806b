//! Cuts a Parquet file into chunks, which are row groups or parts of large ones.

use std::fs::File;

use arrow::util::display::{ArrayFormatter, FormatOptions};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};

use super::bookmark::{Bookmark, Hashed, Prefix};
use super::chunk::{Chunk, Span};
use super::format::Format;
use super::input::Input;
use crate::data::{Data, Decoded};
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

        let has_rows = reader.advance_to(bookmark.line.saturating_sub(1))?.is_some();
        // Release 0.1.0 read Parquet as JSON lines. Of such a bookmark, only the count of rows has a meaning here.
        (reader.rows, reader.is_migrating) = (bookmark.line, bookmark.hashed.is_none());
        let is_same = has_rows
            && match bookmark.hashed {
                None => bookmark.format == Format::Json,
                Some(Hashed::Text) => false,
                Some(Hashed::RowGroups) => bookmark.follows(&reader.before),
                Some(Hashed::Values) => {
                    let is_of = |file: &_| Ok(*bookmark == bookmark_by_values(file, bookmark.line)?);
                    is_of(&reader.file)?
                        || reader.file.with_default_types().and_then(|file| is_of(&file)).unwrap_or(false)
                }
            };
        if is_same { Ok(reader) } else { Err(Cause::Changed.of(input.name())) }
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
            end: Bookmark::in_parquet(&self.before, Hashed::RowGroups, self.rows),
            span: Span::Parquet(self.file.clone()),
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

/// The place after the first `rows` of `file`, whatever their encoding and whatever follows them.
pub(super) fn bookmark_by_values(file: &ParquetFile, rows: u64) -> Result<Bookmark> {
    let (mut values, mut left, mut text) = (Prefix::default(), rows, String::new());
    let (options, failed) =
        (FormatOptions::new().with_null("\u{1}"), |error| Error::read(file.name(), error));
    for (number, group) in file.row_groups().iter().enumerate() {
        let count = left.min(group.num_rows() as u64);
        left -= count;
        let decoder = file.rows(number, 0..count as usize);
        for decoded in decoder.decode(&file.readable_columns())? {
            let Decoded { records, columns, .. } = decoded?;
            let columns = columns.iter().map(|column| ArrayFormatter::try_new(column, &options));
            let columns = columns.collect::<Result<Vec<_>, _>>().map_err(failed)?;
            for value in (0..records.len()).flat_map(|row| columns.iter().map(move |it| it.value(row))) {
                text.clear();
                // A value that cannot be shown, such as a date past any calendar, counts as empty.
                _ = value.write(&mut text);
                text.push('\0');
                values.extend(text.as_bytes());
            }
        }
    }
    Ok(Bookmark::in_parquet(&values, Hashed::Values, rows))
}

fn rows_per_chunk(group: &RowGroupMetaData) -> u64 {
    let (rows, bytes) = (group.num_rows() as u64, group.total_byte_size().max(0) as u64);
    let parts = rows.div_ceil(CHUNK_ROWS).max(bytes.div_ceil(CHUNK_BYTES)).clamp(1, MAX_PARTS);
    rows.div_ceil(parts).min(MAX_CHUNK_ROWS)
}
