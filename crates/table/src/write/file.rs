//! One data file, from its first row to its entry for a manifest.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{ArrowPrimitiveType, Float32Type, Float64Type};
use chrono::Utc;
use iceberg::spec::Literal;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;

use super::parquet_file::ParquetFile;
use super::rows::Rows;
use super::settings::Settings;
use super::{WrittenFile, description};
use crate::metadata::folders;
use crate::metadata::metrics::Metrics;
use crate::metadata::row_id::Directory;
use crate::partition::Values;
use crate::storage::staging;
use crate::{Error, Result, Table};

/// Dropped unfinished, it removes its file. After an error it must be dropped.
pub(super) struct OpenFile {
    table: Table,
    /// The location that manifests will hold.
    path: String,
    partition: Values,
    begun_ms: i64,
    parquet: ParquetFile,
    settings: Arc<Settings>,
    origins: Vec<(usize, usize)>,
    /// By field id, for the columns of floats. Parquet's bounds leave NaN out, so no reader can trust them without.
    nans: HashMap<i32, u64>,
}

impl OpenFile {
    pub(super) fn begin(
        table: &Table,
        partition: Values,
        keeps_ids: bool,
        settings: &Arc<Settings>,
    ) -> Result<Self> {
        // Not after the time in the name, which is what a sweep goes by.
        let begun_ms = Utc::now().timestamp_millis();
        let path = match &table.ledger().folder {
            Some(root) => staging::new_location(&table.partition_folder(root, &partition)?, table.uuid()),
            None => format!("{}/{}.parquet", folders::data(table.metadata()), table.new_file_stem()),
        };
        let sink = table.storage().sink(&table.location_before_commit(&path))?;
        let directory = keeps_ids.then(|| Directory::new(&path));
        let parquet = ParquetFile::new(sink, table.columns(), settings.compression, directory)?;
        let (origins, nans) = Default::default();
        Ok(Self {
            table: table.clone(),
            path,
            partition,
            begun_ms,
            parquet,
            settings: Arc::clone(settings),
            origins,
            nans,
        })
    }

    pub(super) fn write(&mut self, rows: &Rows) -> Result<()> {
        self.parquet
            .write(&rows.columns, rows.ids.as_ref(), rows.count)
            .map_err(|error| self.explain(error))?;
        for (index, column) in rows.columns.iter().enumerate() {
            let count =
                nans::<Float64Type>(column, f64::is_nan).or_else(|| nans::<Float32Type>(column, f32::is_nan));
            if let Some(count) = count {
                *self.nans.entry(self.table.field_id(index)).or_default() += count as u64;
            }
        }
        match self.origins.last_mut() {
            Some((origin, count)) if *origin == rows.origin => *count += rows.count,
            _ => self.origins.push((rows.origin, rows.count)),
        }
        Ok(())
    }

    pub(super) fn memory_size(&self) -> usize {
        self.parquet.memory_size()
    }

    /// Whether it has reached the table's target size.
    pub(super) fn is_full(&self) -> bool {
        self.parquet.size() >= self.settings.file_bytes
    }

    /// Ends the current row group.
    pub(super) fn flush(&mut self) -> Result<()> {
        self.parquet.flush().map_err(|error| self.explain(error))
    }

    pub(super) fn finish(mut self) -> Result<WrittenFile> {
        let (footer, size) = self.parquet.finish().map_err(|error| self.explain(error))?;
        let rows = self.origins.iter().map(|&(_, count)| count as u64).sum();
        let mut description = description(&self.path, rows, size);
        let metrics = Metrics::of(&footer, &self.table.columns().iceberg, &self.nans, &self.settings.metrics);
        description.split_offsets(footer.row_groups().iter().map(RowGroupMetaData::file_offset).collect());
        description.partition_spec_id(self.table.spec_id());
        description
            .partition(self.partition.into_iter().map(|value| value.map(Literal::Primitive)).collect());
        Ok(WrittenFile {
            origins: self.origins,
            ..WrittenFile::new(self.table, &description, metrics, self.begun_ms)?
        })
    }

    fn explain(&self, error: ParquetError) -> Error {
        match error {
            ParquetError::External(cause) => Error::storage(&self.path, cause),
            other => other.into(),
        }
    }
}

/// `None` if the column is of another type.
fn nans<T: ArrowPrimitiveType>(column: &ArrayRef, is_nan: impl Fn(T::Native) -> bool) -> Option<usize> {
    let floats = column.as_primitive_opt::<T>()?;
    // The first pass ignores NULL and has no branch, so it runs at the speed of memory.
    let may_have_any = floats.values().iter().fold(false, |found, &float| found | is_nan(float));
    Some(if may_have_any { floats.iter().flatten().filter(|&float| is_nan(float)).count() } else { 0 })
}
