//! A piece of a scan that one core can read: a file, or a row group of a large one.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Schema, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parquet::arrow::arrow_reader::ArrowReaderMetadata;

use super::conform::{self, Conformer};
use super::deletes::Deletes;
use super::file::{BATCH_ROWS, FileReader};
use super::prune::Pruner;
use super::{Scan, StoredFile};
use crate::metadata::row_id::{self, Directory, RowIds};
use crate::{Error, Result, Table};

/// A smaller file is one split if its manifest does not say where its row groups are.
const LARGE_FILE_BYTES: u64 = 16 << 20;

/// Some rows of one file. It can be read any number of times, independently of the others.
#[derive(Clone, Debug)]
pub struct Split {
    table: Table,
    scan: Arc<Scan>,
    file: StoredFile,
    /// With the footer that it was found in; `None` is the whole file.
    row_group: Option<(usize, ArrowReaderMetadata)>,
    rows: u64,
    /// How many rows come before it in its file.
    start: u64,
    /// How many rows come before its file in the scan.
    file_start: u64,
}

impl Split {
    pub(super) fn whole(table: &Table, file: StoredFile, scan: &Arc<Scan>, file_start: u64) -> Self {
        let (table, scan, rows) = (table.clone(), Arc::clone(scan), file.rows());
        Self { table, scan, file, row_group: None, rows, start: 0, file_start }
    }

    /// Cuts a whole file into its row groups, if it has several.
    pub(super) async fn divide(self) -> Result<Vec<Self>> {
        let offsets = self.file.data.split_offsets();
        let may_have_several =
            offsets.map_or(self.file.size() > LARGE_FILE_BYTES, |offsets| offsets.len() > 1);
        if self.scan.columns.is_empty() || !may_have_several {
            return Ok(vec![self]);
        }
        let footer = self.reader().footer(&self.table).await?;
        let (mut splits, mut start) = (Vec::new(), 0);
        for (index, group) in footer.metadata().row_groups().iter().enumerate() {
            let rows = group.num_rows() as u64;
            splits.push(Self { row_group: Some((index, footer.clone())), rows, start, ..self.clone() });
            start += rows;
        }
        Ok(splits)
    }

    /// `None` for a whole file.
    pub(super) fn is_kept_row_group(&self, pruner: &Pruner) -> Option<bool> {
        self.row_group.as_ref().map(|(index, footer)| pruner.keeps_row_group(&self.file, footer, *index))
    }

    /// How many rows it has, counting those that another engine's delete files hide.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// Whether a delete file may hide some of its rows.
    pub fn has_deletes(&self) -> bool {
        !self.file.deletes.is_empty()
    }

    /// The file that it is in, as [`Remove::Files`](crate::Remove::Files) names it.
    pub fn path(&self) -> &str {
        self.file.path()
    }

    /// Its rows, in the projected schema of the version that was scanned. Columns added since it was written are NULL.
    pub fn read(&self) -> BoxStream<'static, Result<RecordBatch>> {
        stream::once(self.clone().open()).try_flatten().boxed()
    }

    async fn open(self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let (columns, deletes) = (self.table.columns(), Deletes::load(&self.table, &self.file).await?);
        let plain = columns.plain.project(&self.scan.columns)?;
        let stored = columns.stored.project(&self.scan.columns)?;
        let wanted: Vec<_> = stored.fields().iter().chain(deletes.columns()).cloned().collect();
        let footer = match &self.row_group {
            Some((_, footer)) => Some(footer.clone()),
            None if wanted.is_empty() && !self.scan.row_id => None,
            None => Some(self.reader().footer(&self.table).await?),
        };
        let mut ids = match &footer {
            Some(footer) if self.scan.row_id => Some(self.row_ids(footer).await?),
            _ => None,
        };
        let batches = match footer.filter(|_| !wanted.is_empty()) {
            Some(footer) => {
                let roots = wanted
                    .iter()
                    .map(AsRef::as_ref)
                    .filter_map(conform::finder(footer.schema().fields()))
                    .collect();
                self.reader().batches(footer, roots, self.row_group.as_ref().map(|(index, _)| *index))?
            }
            None => count_only(self.rows as usize),
        };

        let (schema, conformer) = (self.scan.schema(&self.table)?, Conformer::new(&self.table, &self.file)?);
        let (file_start, mut position) = (self.scan.location.then_some(self.file_start), self.start);
        let finish = move |read: Result<RecordBatch>| {
            let read = read?;
            let (left, rows) = (deletes.left_of(&read, position, &conformer)?, read.num_rows());
            let mut columns = conformer.members(&read.into(), stored.fields(), plain.fields())?;
            if let Some(ids) = &mut ids {
                columns.push(ids.take(rows)?);
            }
            if let Some(file_start) = file_start {
                let first = (file_start + position) as i64;
                columns.push(Arc::new(Int64Array::from_iter_values(first..first + rows as i64)));
            }
            position += rows as u64;
            let batch = batch_of(Arc::clone(&schema), columns, rows)?;
            Ok(if let Some(left) = left { filter_record_batch(&batch, &left)? } else { batch })
        };
        Ok(batches.map(finish).boxed())
    }

    async fn row_ids(&self, footer: &ArrowReaderMetadata) -> Result<RowIds> {
        let mut ids = RowIds::default();
        let Some(Directory { mut row_groups, .. }) = Directory::read(self.path(), footer.metadata())? else {
            ids.push(row_id::first_in(self.path()) + u128::from(self.start), self.rows);
            return Ok(ids);
        };
        if let Some((index, _)) = self.row_group {
            row_groups = row_groups.get(index).cloned().into_iter().collect();
        }
        for encoded in self.reader().read(row_groups).await? {
            ids.decode(&encoded).map_err(|error| Error::damaged(self.path(), error))?;
        }
        Ok(ids)
    }

    fn reader(&self) -> FileReader {
        FileReader::new(&self.table, &self.file.data)
    }
}

fn count_only(rows: usize) -> BoxStream<'static, Result<RecordBatch>> {
    let batch = move |start| batch_of(Arc::new(Schema::empty()), Vec::new(), BATCH_ROWS.min(rows - start));
    stream::iter((0..rows).step_by(BATCH_ROWS).map(batch)).boxed()
}

/// There may be no column to tell the number of rows by.
fn batch_of(schema: SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}
