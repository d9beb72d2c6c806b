//! Writes a table's data files. A file means nothing until a commit names it.

mod encode;
mod input;
mod metrics;
mod parquet_file;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use chrono::Utc;
use futures::TryStreamExt;
use iceberg::spec::{DataContentType, DataFile, DataFileBuilder, DataFileFormat};
use uuid::Uuid;

use self::parquet_file::ParquetFile;
use crate::row_id::Directory;
use crate::{Error, Result, Scan, StoredFile, Table, staging};

/// Streams rows into one new Parquet file, holding at most one row group in memory.
///
/// Its methods block. If it is dropped unfinished, the file is removed.
pub struct FileWriter {
    table: Table,
    /// The location that manifests will hold.
    path: String,
    begun_ms: i64,
    keeps_ids: bool,
    rows: u64,
    state: State,
}

enum State {
    Empty,
    Open(Box<ParquetFile>),
    /// Some columns may hold rows that others lack.
    Failed,
}

/// A durable file that is ready to be committed, once.
#[derive(Clone, Debug)]
pub struct WrittenFile {
    /// The version whose columns it has.
    pub(crate) table: Table,
    pub(crate) data_file: Arc<DataFile>,
    pub(crate) begun_ms: i64,
}

impl Table {
    /// A writer of a new file with this version's columns.
    pub fn writer(&self) -> FileWriter {
        let path = match &self.ledger().folder {
            Some(folder) => staging::new_location(folder, self.uuid()),
            None => format!("{}/data/{}.parquet", self.metadata().location(), Uuid::now_v7()),
        };
        FileWriter {
            table: self.clone(),
            path,
            begun_ms: Utc::now().timestamp_millis(),
            keeps_ids: false,
            rows: 0,
            state: State::Empty,
        }
    }

    /// A writer of rows that keep their identity. Each has this version's columns and then its [id](Scan::row_id).
    pub fn rewriter(&self) -> FileWriter {
        FileWriter { keeps_ids: true, ..self.writer() }
    }

    /// A copy of an uncommitted file with only the rows in `keep`, which ascend without overlap; `None` if that is
    /// no row. The original stays. It also takes files of rejected records.
    pub async fn rebuild(&self, file: &WrittenFile, keep: &[Range<usize>]) -> Result<Option<WrittenFile>> {
        if !keep.iter().flat_map(|range| [range.start, range.end]).chain([file.rows() as usize]).is_sorted() {
            return Err(Error::Invalid(format!(
                "the rows to keep of {} are out of order or past its end",
                file.path()
            )));
        }
        if keep.iter().all(Range::is_empty) {
            return Ok(None);
        }
        let original = [StoredFile(Arc::clone(&file.data_file))];
        let mut writer = file.table.writer();
        let mut start = 0;
        for split in file.table.read(&original, &Scan::all(&file.table)).await? {
            let mut batches = split.read();
            while let Some(batch) = batches.try_next().await? {
                let kept = slices(&batch, start, keep);
                start += batch.num_rows();
                writer =
                    blocking(move || kept.iter().try_for_each(|rows| writer.write(rows)).map(|()| writer))
                        .await?;
            }
        }
        blocking(|| writer.finish()).await.map(Some)
    }

    /// Deletes files that will never be committed. Never pass those of a commit whose outcome is unknown.
    pub async fn discard(&self, files: Vec<WrittenFile>) {
        for file in files {
            self.storage().discard(&file.table.location_before_commit(file.path())).await;
        }
    }

    fn location_before_commit(&self, path: &str) -> String {
        if self.ledger().folder.is_some() { staging::staged(path) } else { path.to_owned() }
    }
}

impl FileWriter {
    /// Appends rows, matching columns by position. A string column may be `Utf8`, `Utf8View` or
    /// `Dictionary(UInt32, Utf8View)`, and differently so in each batch.
    ///
    /// A batch that does not fit the columns is refused whole. After any other error the file is lost.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let (own, ids) = self.keeps_ids.then(|| input::split_ids(&self.table, batch)).transpose()?.unzip();
        let columns = input::columns(&self.table, own.as_ref().unwrap_or(batch))?;
        if batch.num_rows() > 0 {
            self.with_file(|file| file.write(&columns, ids.as_ref(), batch.num_rows()))?;
            self.rows += batch.num_rows() as u64;
        }
        Ok(())
    }

    /// How many rows it was given.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The bytes that the current row group holds in memory.
    pub fn memory_size(&self) -> usize {
        if let State::Open(file) = &self.state { file.memory_size() } else { 0 }
    }

    /// Ends the current row group, which frees its memory.
    pub fn flush(&mut self) -> Result<()> {
        if self.rows == 0 { Ok(()) } else { self.with_file(ParquetFile::flush) }
    }

    /// Completes the file and makes it durable. With no rows nothing is stored, and a commit ignores the result.
    pub fn finish(mut self) -> Result<WrittenFile> {
        let mut description = description(&self.path, self.rows, 0);
        if !matches!(self.state, State::Empty) {
            let (footer, size) = self.with_file(ParquetFile::finish)?;
            metrics::describe(description.file_size_in_bytes(size), &footer, &self.table.columns().iceberg);
        }
        WrittenFile::new(self.table, &description, self.begun_ms)
    }

    fn with_file<T>(
        &mut self,
        work: impl FnOnce(&mut ParquetFile) -> parquet::errors::Result<T>,
    ) -> Result<T> {
        let mut file = match std::mem::replace(&mut self.state, State::Failed) {
            State::Open(file) => file,
            State::Empty => {
                let sink = self.table.storage().sink(&self.table.location_before_commit(&self.path))?;
                let directory = self.keeps_ids.then(|| Directory::new(&self.path));
                Box::new(ParquetFile::new(sink, Arc::clone(&self.table.columns().stored), directory)?)
            }
            State::Failed => return Err(Error::storage(&self.path, "an earlier write to it failed")),
        };
        let result = work(&mut file).map_err(|error| match error {
            parquet::errors::ParquetError::External(cause) => Error::storage(&self.path, cause),
            other => other.into(),
        })?;
        self.state = State::Open(file);
        Ok(result)
    }
}

impl WrittenFile {
    /// A file that an earlier commit vouches for, and that no cutoff can therefore expire.
    pub(crate) fn adopt(table: &Table, path: &str, rows: u64, size: u64) -> Result<Self> {
        Self::new(table.clone(), &description(path, rows, size), i64::MAX)
    }

    fn new(table: Table, description: &DataFileBuilder, begun_ms: i64) -> Result<Self> {
        let data_file = description.build().map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(Self { table, data_file: Arc::new(data_file), begun_ms })
    }

    /// Where it is once committed.
    pub fn path(&self) -> &str {
        self.data_file.file_path()
    }

    /// How many rows it has.
    pub fn rows(&self) -> u64 {
        self.data_file.record_count()
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.data_file.file_size_in_bytes()
    }
}

fn description(path: &str, rows: u64, size: u64) -> DataFileBuilder {
    let mut builder = DataFileBuilder::default();
    builder.content(DataContentType::Data).file_format(DataFileFormat::Parquet);
    builder.file_path(path.to_owned()).record_count(rows).file_size_in_bytes(size);
    builder
}

/// The parts of a batch, which begins at row `start` of its file, that lie in `keep`.
fn slices(batch: &RecordBatch, start: usize, keep: &[Range<usize>]) -> Vec<RecordBatch> {
    let end = start + batch.num_rows();
    let overlaps =
        keep.iter().map(|range| range.start.max(start)..range.end.min(end)).filter(|rows| !rows.is_empty());
    overlaps.map(|rows| batch.slice(rows.start - start, rows.len())).collect()
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::storage("a rebuilt file", error))?
}
