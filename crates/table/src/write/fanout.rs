//! Shares rows out among the files of their partitions, with few files open and bounded memory.
//!
//! The busy partitions each have an open file, to which their rows stream. The rows of the others wait in memory, and
//! become one file for each partition at the end, or when too many are waiting. An unpartitioned table is one
//! partition, and its rows are never copied.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::{mem, thread};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::WrittenFile;
use super::file::OpenFile;
use super::rows::Rows;
use super::settings::Settings;
use crate::partition::{Group, Partitioner, Values, values_of};
use crate::{Result, Table};

const MAX_OPEN_FILES: usize = 16;
/// A partition gets an open file once it has this many rows, unless it is the first.
const BUSY_ROWS: usize = 1024;
/// An open file makes room for another once this many batches have passed it by.
const IDLE_BATCHES: u64 = 32;
/// For the row groups of all open files together.
const MAX_ROW_GROUP_BYTES: usize = 96 << 20;
const MAX_WAITING_BYTES: usize = 64 << 20;
/// Less than this keeps waiting even when memory is short, or each batch would make a file for each partition.
const MIN_WAITING_BYTES: usize = 4 << 20;
/// What it takes to keep track of some waiting rows.
const PIECE_BYTES: usize = 128;
/// How many files are completed at once, so that they share the wait for the disk or the store.
const COMPLETING_THREADS: usize = 8;

pub(super) struct Fanout {
    table: Table,
    keeps_ids: bool,
    settings: Arc<Settings>,
    partitioner: Partitioner,
    batches: u64,
    /// Each with the number of the last batch that it took.
    open: HashMap<Values, (OpenFile, u64)>,
    waiting: HashMap<Values, Waiting>,
    waiting_bytes: usize,
    complete: Vec<WrittenFile>,
}

#[derive(Default)]
struct Waiting {
    pieces: Vec<(Arc<Rows>, Range<usize>)>,
    rows: usize,
}

impl Waiting {
    fn write_to(self, file: &mut OpenFile) -> Result<()> {
        self.pieces.into_iter().try_for_each(|(rows, range)| file.write(&rows.slice(&range)?))
    }
}

impl Fanout {
    pub(super) fn new(table: &Table, keeps_ids: bool, settings: Settings) -> Result<Self> {
        Ok(Self {
            table: table.clone(),
            keeps_ids,
            settings: Arc::new(settings),
            partitioner: Partitioner::new(table)?,
            batches: 0,
            open: HashMap::new(),
            waiting: HashMap::new(),
            waiting_bytes: 0,
            complete: Vec::new(),
        })
    }

    pub(super) fn write(&mut self, batch: &Rows) -> Result<()> {
        self.batches += 1;
        let (mut left_over, mut ranges) = (Vec::new(), Vec::new());
        for Group { values, rows } in self.partitioner.groups(&batch.columns)? {
            match (self.file_for(&values, rows.as_ref().map_or(batch.count, Vec::len))?, rows) {
                (Some(file), None) => file.write(batch)?,
                (Some(file), Some(rows)) => file.write(&batch.take(rows)?)?,
                (None, rows) => {
                    let start = left_over.len();
                    left_over.extend(rows.unwrap_or_else(|| (0..batch.count as u32).collect()));
                    ranges.push((values, start..left_over.len()));
                }
            }
        }
        if !ranges.is_empty() {
            self.keep_waiting(&Arc::new(batch.take(left_over)?.detached()?), ranges);
        }
        for (_, (file, _)) in self.open.extract_if(|_, (file, _)| file.is_full()) {
            self.complete.push(file.finish()?);
        }
        self.limit_memory()
    }

    pub(super) fn memory_size(&self) -> usize {
        self.waiting_bytes + self.row_group_bytes()
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        self.open.values_mut().try_for_each(|(file, _)| file.flush())?;
        if self.waiting_bytes > MIN_WAITING_BYTES { self.complete_waiting() } else { Ok(()) }
    }

    /// Takes over the waiting rows of `other`. Returns how many they are.
    pub(super) fn adopt_waiting(&mut self, other: &mut Self) -> usize {
        self.waiting_bytes += mem::take(&mut other.waiting_bytes);
        let mut adopted = 0;
        for (values, Waiting { pieces, rows }) in other.waiting.drain() {
            let waiting = self.waiting.entry(values).or_default();
            waiting.pieces.extend(pieces);
            waiting.rows += rows;
            adopted += rows;
        }
        adopted
    }

    /// The files, in the order of their partitions.
    pub(super) fn finish(&mut self) -> Result<Vec<WrittenFile>> {
        for values in self.open.keys() {
            self.waiting.entry(values.clone()).or_default();
        }
        self.complete_waiting()?;
        let files = mem::take(&mut self.complete).into_iter();
        let mut files: Vec<_> = files.map(|file| (values_of(file.data_file.partition()), file)).collect();
        files.sort_by(|(left, _), (right, _)| left.partial_cmp(right).unwrap_or(std::cmp::Ordering::Equal));
        Ok(files.into_iter().map(|(_, file)| file).collect())
    }

    /// The open file of a partition that is about to get `rows` more, if it has or deserves one.
    fn file_for(&mut self, values: &Values, rows: usize) -> Result<Option<&mut OpenFile>> {
        if !self.open.contains_key(values) {
            let is_busy = rows + self.waiting.get(values).map_or(0, |waiting| waiting.rows) >= BUSY_ROWS;
            if !(self.open.is_empty() || is_busy && self.make_room()?) {
                return Ok(None);
            }
            let mut file = OpenFile::begin(&self.table, values.clone(), self.keeps_ids, &self.settings)?;
            self.waiting.remove(values).unwrap_or_default().write_to(&mut file)?;
            if self.waiting.is_empty() {
                self.waiting_bytes = 0;
            }
            self.open.insert(values.clone(), (file, 0));
        }
        Ok(self.open.get_mut(values).map(|(file, last_batch)| {
            *last_batch = self.batches;
            file
        }))
    }

    /// Whether another file may be opened.
    fn make_room(&mut self) -> Result<bool> {
        if self.open.len() == MAX_OPEN_FILES {
            let now = self.batches;
            let idle = self.open.extract_if(|_, (_, last_batch)| now - *last_batch > IDLE_BATCHES).next();
            self.complete.extend(idle.map(|(_, (file, _))| file.finish()).transpose()?);
        }
        Ok(self.open.len() < MAX_OPEN_FILES)
    }

    fn keep_waiting(&mut self, rows: &Arc<Rows>, ranges: Vec<(Values, Range<usize>)>) {
        self.waiting_bytes += rows.memory_size() + ranges.len() * PIECE_BYTES;
        for (values, range) in ranges {
            let waiting = self.waiting.entry(values).or_default();
            waiting.rows += range.len();
            waiting.pieces.push((Arc::clone(rows), range));
        }
    }

    fn row_group_bytes(&self) -> usize {
        self.open.values().map(|(file, _)| file.memory_size()).sum()
    }

    fn limit_memory(&mut self) -> Result<()> {
        while self.open.len() > 1
            && self.row_group_bytes() > MAX_ROW_GROUP_BYTES
            && let Some((largest, _)) = self.open.values_mut().max_by_key(|(file, _)| file.memory_size())
        {
            largest.flush()?;
        }
        if self.waiting_bytes > MAX_WAITING_BYTES { self.complete_waiting() } else { Ok(()) }
    }

    /// Completes a file for each partition that has rows waiting.
    fn complete_waiting(&mut self) -> Result<()> {
        self.waiting_bytes = 0;
        let with_file = |(values, waiting)| (self.open.remove(&values), values, waiting);
        let jobs = Mutex::new(self.waiting.drain().map(with_file).collect::<Vec<_>>());
        let (complete, failure) = (Mutex::new(&mut self.complete), Mutex::new(None));
        let next_job = || jobs.lock().pop().filter(|_| failure.lock().is_none());
        let run = |(open, values, waiting): (Option<(OpenFile, u64)>, Values, Waiting)| {
            let mut file = match open {
                Some((file, _)) => file,
                None => OpenFile::begin(&self.table, values, self.keeps_ids, &self.settings)?,
            };
            waiting.write_to(&mut file)?;
            file.finish()
        };
        let work = || {
            while let Some(job) = next_job() {
                match run(job) {
                    Ok(file) => complete.lock().push(file),
                    Err(error) => *failure.lock() = Some(error),
                }
            }
        };
        let threads = jobs.lock().len().min(COMPLETING_THREADS);
        thread::scope(|scope| {
            // This thread does the share of any that cannot be started.
            (1..threads).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
        failure.into_inner().map_or(Ok(()), Err)
    }
}

impl Drop for Fanout {
    fn drop(&mut self) {
        // Nothing refers to these files, so failing to remove them only wastes space.
        if !self.complete.is_empty()
            && let Ok(runtime) = Handle::try_current()
        {
            let (table, files) = (self.table.clone(), mem::take(&mut self.complete));
            runtime.spawn(async move { table.discard(files).await });
        }
    }
}
