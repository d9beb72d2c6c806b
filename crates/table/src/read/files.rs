//! A table's data files, and what a scan reads from them.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{DataFile, DataFileFormat, ManifestContentType, Snapshot};

use super::{HAS_DELETE_FILES, Split};
use crate::manifests::has_live_files;
use crate::storage::CONCURRENCY;
use crate::{Error, ROW_ID_TYPE, Result, Table};

/// A data file that some version of a table holds.
#[derive(Clone, Debug)]
pub struct StoredFile(pub(crate) Arc<DataFile>);

impl StoredFile {
    /// Its location, as [`Remove::Files`](crate::Remove::Files) names it.
    pub fn path(&self) -> &str {
        self.0.file_path()
    }

    /// How many rows it has.
    pub fn rows(&self) -> u64 {
        self.0.record_count()
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.0.file_size_in_bytes()
    }
}

impl From<DataFile> for StoredFile {
    fn from(file: DataFile) -> Self {
        Self(Arc::new(file))
    }
}

/// What a scan yields for each row, in the order of these fields.
#[derive(Clone, Debug, Default)]
pub struct Scan {
    /// The columns at these indices of [`Table::schema`].
    pub columns: Vec<usize>,
    /// `$row_id`, of [`ROW_ID_TYPE`]: its identity, which a [rewriter](Table::rewriter) keeps.
    pub row_id: bool,
    /// `$location`, an `Int64`: how many rows come before it in the files being read.
    pub location: bool,
}

impl Scan {
    /// Only these columns.
    pub fn of(columns: &[usize]) -> Self {
        Self { columns: columns.to_vec(), ..Self::default() }
    }

    /// Every column of `table`.
    pub fn all(table: &Table) -> Self {
        Self { columns: (0..table.schema().fields().len()).collect(), ..Self::default() }
    }

    pub(super) fn schema(&self, table: &Table) -> Result<SchemaRef> {
        let mut fields = table.schema().project(&self.columns)?.fields().to_vec();
        fields.extend(self.row_id.then(|| Arc::new(Field::new("$row_id", ROW_ID_TYPE, false))));
        fields.extend(self.location.then(|| Arc::new(Field::new("$location", DataType::Int64, false))));
        Ok(Arc::new(Schema::new(fields)))
    }
}

impl Table {
    /// The files of this version, oldest first, and always in the same order.
    pub async fn files(&self) -> Result<Vec<StoredFile>> {
        self.files_of(self.metadata().current_snapshot().map(AsRef::as_ref)).await
    }

    /// The files of a snapshot; of no snapshot, none.
    pub(crate) async fn files_of(&self, snapshot: Option<&Snapshot>) -> Result<Vec<StoredFile>> {
        let manifests = self.manifests().list(snapshot, self.metadata().format_version()).await?;
        if manifests
            .iter()
            .any(|manifest| manifest.content == ManifestContentType::Deletes && has_live_files(manifest))
        {
            return Err(self.unsupported(HAS_DELETE_FILES));
        }
        let contents = self.manifests().read_all(&manifests).await?;
        let mut live: Vec<_> =
            contents.iter().flat_map(|entries| entries.iter()).filter(|entry| entry.is_alive()).collect();
        live.sort_by_key(|entry| entry.sequence_number);
        Ok(live.into_iter().map(|entry| entry.data_file.clone().into()).collect())
    }

    /// The rows of `files`, in order and in this version's columns. The files may be those of any version.
    pub async fn read(&self, files: &[StoredFile], scan: &Scan) -> Result<Vec<Split>> {
        if let Some(column) = scan.columns.iter().find(|&&column| column >= self.schema().fields().len()) {
            return Err(Error::Invalid(format!("table {} has no column number {column}", self.name())));
        }
        if files.iter().any(|file| file.0.file_format() != DataFileFormat::Parquet) {
            return Err(
                self.unsupported("has data files that are not Parquet, which this release cannot read")
            );
        }
        let scan = Arc::new(scan.clone());
        let (mut plans, mut rows_before) = (Vec::new(), 0);
        for file in files {
            plans.push(Split::of_file(self, &file.0, &scan, rows_before));
            rows_before += file.rows();
        }
        stream::iter(plans).buffered(CONCURRENCY).try_concat().await
    }
}
