//! Writes a table's data files. A file means nothing until a commit names it.

mod encode;
mod fanout;
mod file;
mod input;
mod parquet_file;
mod portable;
mod rows;
mod schema;
mod settings;

use std::ops::Range;
use std::sync::Arc;

use arrow::array::RecordBatch;
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{DataContentType, DataFile, DataFileBuilder, DataFileFormat};

use self::fanout::Fanout;
pub use self::portable::{PinnedSnapshot, PortableFile};
use self::rows::Rows;
use self::settings::Settings;
use crate::metadata::metrics::Metrics;
use crate::storage::{CONCURRENCY, staging};
use crate::{Error, Result, Scan, StoredFile, Table};

/// Streams rows into new Parquet files: one for each partition, as far as the table's target size and bounded
/// memory allow.
///
/// Its methods block. If it is dropped unfinished, its files are removed.
pub struct FileWriter {
    table: Table,
    keeps_ids: bool,
    /// Whether a file ends at the target size.
    rolls: bool,
    rows: u64,
    state: State,
}

enum State {
    Empty,
    Open(Box<Fanout>),
    /// Some columns may hold rows that others lack.
    Failed,
}

/// A durable file that is ready to be committed, once.
#[derive(Clone, Debug)]
pub struct WrittenFile {
    /// The version whose columns and partition spec it has.
    pub(crate) table: Table,
    pub(crate) data_file: Arc<DataFile>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) begun_ms: i64,
    origins: Vec<(usize, usize)>,
}

impl Table {
    /// A writer of new files with this version's columns and partitions.
    pub fn writer(&self) -> FileWriter {
        FileWriter { table: self.clone(), keeps_ids: false, rolls: true, rows: 0, state: State::Empty }
    }

    /// A writer of rows that keep their identity. Each has this version's columns and then its [id](Scan::row_id).
    ///
    /// The rows must be read from this version too: a commit conflicts with the delete files that came after it.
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
        let original = [StoredFile::new(Arc::clone(&file.data_file), file.table.spec_id())];
        let mut writer = FileWriter { rolls: false, ..file.table.writer() };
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
        // The rows are of one partition, so they make one file.
        Ok(blocking(|| writer.finish()).await?.pop())
    }

    /// Deletes files that will never be committed. Never pass those of a commit whose outcome is unknown.
    pub async fn discard(&self, files: Vec<WrittenFile>) {
        let discard = |file: WrittenFile| async move {
            self.storage().discard(&file.table.location_before_commit(file.path())).await;
        };
        stream::iter(files).for_each_concurrent(CONCURRENCY, discard).await;
    }

    fn location_before_commit(&self, path: &str) -> String {
        if self.ledger().folder.is_some() { staging::staged(path) } else { path.to_owned() }
    }
}

impl FileWriter {
    /// Appends rows, matching columns by position. A string column may be `Utf8`, `Utf8View` or
    /// `Dictionary(UInt32, Utf8View)`, and differently so in each batch.
    ///
    /// A batch that does not fit the columns is refused whole. After any other error the files are lost.
    pub fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        self.write_from(0, batch)
    }

    /// The same, for rows that [`WrittenFile::origins`] will tell from those of another `origin`.
    pub fn write_from(&mut self, origin: usize, batch: &RecordBatch) -> Result<()> {
        let (own, ids) = self.keeps_ids.then(|| input::split_ids(&self.table, batch)).transpose()?.unzip();
        let columns = input::columns(&self.table, own.as_ref().unwrap_or(batch))?;
        let rows = Rows { columns, ids, count: batch.num_rows(), origin };
        if rows.count > 0 {
            self.with_files(|files| files.write(&rows))?;
            self.rows += rows.count as u64;
        }
        Ok(())
    }

    /// How many rows its files will have.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The bytes of the rows that it holds in memory.
    pub fn memory_size(&self) -> usize {
        if let State::Open(files) = &self.state { files.memory_size() } else { 0 }
    }

    /// Frees its memory, but for a few megabytes: the open files' buffers, and rows of small partitions.
    /// The current row groups end.
    pub fn flush(&mut self) -> Result<()> {
        if self.rows == 0 { Ok(()) } else { self.with_files(Fanout::flush) }
    }

    /// Whether its files are like those that a writer of `table` makes.
    pub fn writes_like(&self, table: &Table) -> bool {
        let layout = |table: &Table| (table.uuid(), table.schema_id(), table.spec_id());
        layout(&self.table) == layout(table)
    }

    /// Takes over the rows of small partitions from a writer of like files, so that both make one file of each.
    pub fn adopt_small_partitions(&mut self, other: &mut Self) {
        if self.writes_like(&other.table)
            && self.keeps_ids == other.keeps_ids
            && let (State::Open(ours), State::Open(theirs)) = (&mut self.state, &mut other.state)
        {
            let rows = ours.adopt_waiting(theirs) as u64;
            (self.rows, other.rows) = (self.rows + rows, other.rows - rows);
        }
    }

    /// Completes the files and makes them durable. With no rows there are none.
    pub fn finish(mut self) -> Result<Vec<WrittenFile>> {
        if matches!(self.state, State::Empty) { Ok(Vec::new()) } else { self.with_files(Fanout::finish) }
    }

    fn with_files<T>(&mut self, work: impl FnOnce(&mut Fanout) -> Result<T>) -> Result<T> {
        let mut files = match std::mem::replace(&mut self.state, State::Failed) {
            State::Open(files) => files,
            State::Empty => {
                self.table.check_may_write()?;
                self.table.check_takes_files()?;
                let settings = Settings::of(&self.table)?;
                let file_bytes = if self.rolls { settings.file_bytes } else { u64::MAX };
                Box::new(Fanout::new(&self.table, self.keeps_ids, Settings { file_bytes, ..settings })?)
            }
            State::Failed => {
                let files = format!("the new files of table {}", self.table.name());
                return Err(Error::storage(files, "an earlier write to them failed"));
            }
        };
        let result = work(&mut files)?;
        self.state = State::Open(files);
        Ok(result)
    }
}

impl WrittenFile {
    /// A file that an earlier commit vouches for, and that no cutoff can therefore expire.
    pub(crate) fn adopt(table: &Table, path: &str, rows: u64, size: u64) -> Result<Self> {
        Self::new(table.clone(), &description(path, rows, size), Metrics::default(), i64::MAX)
    }

    pub(crate) fn new(
        table: Table,
        description: &DataFileBuilder,
        metrics: Metrics,
        begun_ms: i64,
    ) -> Result<Self> {
        let data_file = description.build().map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(Self {
            table,
            data_file: Arc::new(data_file),
            metrics: Arc::new(metrics),
            begun_ms,
            origins: Vec::new(),
        })
    }

    /// Where it is once committed.
    pub fn path(&self) -> &str {
        self.data_file.file_path()
    }

    /// How many rows it has.
    pub fn rows(&self) -> u64 {
        self.data_file.record_count()
    }

    /// How many rows some files have together.
    pub fn rows_in(files: &[Self]) -> u64 {
        files.iter().map(Self::rows).sum()
    }

    /// Its rows in order, as runs of an [origin](FileWriter::write_from) and a count.
    pub fn origins(&self) -> &[(usize, usize)] {
        &self.origins
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.data_file.file_size_in_bytes()
    }
}

pub(crate) fn description(path: &str, rows: u64, size: u64) -> DataFileBuilder {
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

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::storage("a new data file", error))?
}
