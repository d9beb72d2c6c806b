//! A piece of a scan that one core can read: a file, or a row group of a large one.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Schema;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use iceberg::spec::DataFile;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask, parquet_to_arrow_schema};
use parquet::errors::Result as ParquetResult;

use super::extras::Extras;
use super::file::FileReader;
use super::{Scan, conform};
use crate::columns::with_views;
use crate::row_id::{self, Directory, RowIds};
use crate::{Error, Result, Table};

const BATCH_ROWS: usize = 8192;

/// Some rows of one file. It can be read any number of times, independently of the others.
#[derive(Clone, Debug)]
pub struct Split {
    table: Table,
    scan: Arc<Scan>,
    file: FileReader,
    /// With the footer that it was found in; `None` is the whole file.
    row_group: Option<(usize, ArrowReaderMetadata)>,
    rows: u64,
    /// How many rows come before it in its file.
    start: u64,
    /// How many rows come before its file in the scan.
    file_start: u64,
}

impl Split {
    pub(super) async fn of_file(
        table: &Table,
        data_file: &DataFile,
        scan: &Arc<Scan>,
        file_start: u64,
    ) -> Result<Vec<Self>> {
        let file = FileReader::new(table, data_file);
        let whole = Self {
            table: table.clone(),
            scan: Arc::clone(scan),
            file,
            row_group: None,
            rows: data_file.record_count(),
            start: 0,
            file_start,
        };
        if scan.columns.is_empty() || data_file.split_offsets().is_none_or(|offsets| offsets.len() < 2) {
            return Ok(vec![whole]);
        }
        let footer = whole.footer().await.map_err(|error| whole.file.explain(error))?;
        let (mut splits, mut start) = (Vec::new(), 0);
        for (index, group) in footer.metadata().row_groups().iter().enumerate() {
            let rows = group.num_rows() as u64;
            splits.push(Self { row_group: Some((index, footer.clone())), rows, start, ..whole.clone() });
            start += rows;
        }
        Ok(splits)
    }

    /// How many rows it has.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The file that it is in, as [`Remove::Files`](crate::Remove::Files) names it.
    pub fn path(&self) -> &str {
        &self.file.location
    }

    /// Its rows, in the projected schema of the version that was scanned. Columns added since it was written are NULL.
    pub fn read(&self) -> BoxStream<'static, Result<RecordBatch>> {
        stream::once(self.clone().open()).try_flatten().boxed()
    }

    async fn open(self) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let footer = match &self.row_group {
            Some((_, footer)) => Some(footer.clone()),
            None if self.scan.columns.is_empty() && !self.scan.row_id => None,
            None => Some(self.footer().await.map_err(|error| self.file.explain(error))?),
        };
        let ids = match &footer {
            Some(footer) if self.scan.row_id => Some(self.row_ids(footer).await?),
            _ => None,
        };
        let location = self.scan.location.then_some((self.file_start + self.start) as i64);
        let mut extras = Extras { schema: self.scan.schema(&self.table)?, ids, location };
        let batches = match footer.filter(|_| !self.scan.columns.is_empty()) {
            Some(footer) => self.decode(footer)?,
            None => count_only(self.rows as usize),
        };
        Ok(batches.map(move |batch| extras.add_to(&batch?)).boxed())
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
        for encoded in self.file.read(row_groups).await? {
            ids.decode(&encoded).map_err(|error| Error::damaged(self.path(), error))?;
        }
        Ok(ids)
    }

    fn decode(self, footer: ArrowReaderMetadata) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let columns = self.table.columns();
        let plain = Arc::new(columns.plain.project(&self.scan.columns)?);
        let stored = columns.stored.project(&self.scan.columns)?;
        let roots =
            stored.fields().iter().filter_map(|wanted| conform::find(footer.schema().fields(), wanted));
        let mask = ProjectionMask::roots(footer.parquet_schema(), roots);
        let mut builder = ParquetRecordBatchStreamBuilder::new_with_metadata(self.file.clone(), footer)
            .with_projection(mask)
            .with_batch_size(BATCH_ROWS);
        if let Some((index, _)) = self.row_group {
            builder = builder.with_row_groups(vec![index]);
        }
        let file = self.file;
        let batches = builder.build().map_err(|error| file.explain(error))?;
        Ok(batches
            .map(move |batch| conform::batch(&batch.map_err(|error| file.explain(error))?, &stored, &plain))
            .boxed())
    }

    /// The footer, set to decode strings straight into views.
    async fn footer(&self) -> ParquetResult<ArrowReaderMetadata> {
        let metadata = self.file.clone().get_metadata(None).await?;
        let schema = with_views(&parquet_to_arrow_schema(metadata.file_metadata().schema_descr(), None)?);
        ArrowReaderMetadata::try_new(metadata, ArrowReaderOptions::new().with_schema(Arc::new(schema)))
    }
}

fn count_only(rows: usize) -> BoxStream<'static, Result<RecordBatch>> {
    let batch = move |start: usize| {
        let options = RecordBatchOptions::new().with_row_count(Some(BATCH_ROWS.min(rows - start)));
        Ok(RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &options)?)
    };
    stream::iter((0..rows).step_by(BATCH_ROWS).map(batch)).boxed()
}
