//! A table's data files, and what a scan reads from them.

use std::sync::Arc;

use super::ColumnSummary;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{DataContentType, DataFile, DataFileFormat, ManifestContentType, Snapshot};

use super::deletes::{DeleteFile, DeleteIndex};
use super::prune::Pruner;
use super::{Condition, Pruning, Split};
use crate::metadata::change_log::LoggedFile;
use crate::metadata::entries::Entry;
use crate::metadata::metrics::Metrics;
use crate::storage::CONCURRENCY;
use crate::{Error, Partition, ROW_ID_TYPE, Result, Table};

/// A data file as some version of a table holds it.
#[derive(Clone, Debug)]
pub struct StoredFile {
    pub(crate) data: Arc<DataFile>,
    pub(crate) spec_id: i32,
    /// Those of its metrics, if a condition chose it. The others would take much memory in a wide table.
    pub(super) nan_counts: Option<Arc<Metrics>>,
    /// Another engine's, which hide some of its rows.
    pub(crate) deletes: Vec<Arc<DeleteFile>>,
}

impl StoredFile {
    /// A file with all its rows.
    pub(crate) fn new(data: impl Into<Arc<DataFile>>, spec_id: i32) -> Self {
        Self { data: data.into(), spec_id, nan_counts: None, deletes: Vec::new() }
    }

    /// Its location, as [`Remove::Files`](crate::Remove::Files) names it.
    pub fn path(&self) -> &str {
        self.data.file_path()
    }

    /// How many rows it has, counting those that another engine's delete files hide.
    pub fn rows(&self) -> u64 {
        self.data.record_count()
    }

    /// The partition that all its rows are in.
    pub fn partition(&self) -> Partition {
        Partition::new(self.spec_id, self.data.partition())
    }

    /// Equal for two versions of a file only if they show the same rows.
    pub(crate) fn identity(&self) -> (&str, Vec<(&str, Option<i64>)>) {
        (self.path(), self.deletes.iter().map(|delete| delete.identity()).collect())
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.data.file_size_in_bytes()
    }
}

/// What a scan yields for each row, in the order of these fields, and for which rows.
#[derive(Clone, Debug, Default)]
pub struct Scan {
    /// The columns at these indices of [`Table::schema`].
    pub columns: Vec<usize>,
    /// `$row_id`, of [`ROW_ID_TYPE`]: its identity, which a [rewriter](Table::rewriter) keeps.
    pub row_id: bool,
    /// `$location`, an `Int64`: how many rows come before it in the files being read.
    pub location: bool,
    /// Which rows are wanted. Others may come too.
    pub condition: Condition,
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
        self.files_of(self.metadata().current_snapshot().map(AsRef::as_ref), Vec::new()).await
    }

    /// The files of a snapshot, if there is one, and those that are `logged`.
    pub(super) async fn files_of(
        &self,
        snapshot: Option<&Snapshot>,
        logged: Vec<LoggedFile>,
    ) -> Result<Vec<StoredFile>> {
        let files = self.files_in(snapshot, logged, &Scan::default(), &mut Pruning::default()).await?;
        Ok(files.into_iter().map(|(file, _)| file).collect())
    }

    /// The rows of this version, oldest first, and what its condition let the scan leave out.
    pub async fn select(&self, scan: &Scan) -> Result<(Vec<Split>, Pruning)> {
        self.check_has(&scan.columns)?;
        let mut pruning = Pruning { columns: ColumnSummary::start(&scan.columns), ..Pruning::default() };
        let snapshot = self.metadata().current_snapshot().map(AsRef::as_ref);
        let files = self.files_in(snapshot, Vec::new(), scan, &mut pruning).await?;
        Ok((self.splits(files, scan, &mut pruning).await?, pruning))
    }

    /// The rows of `files`, in order and in this version's columns. The files may be those of any version.
    /// A condition leaves out only row groups here.
    pub async fn read(&self, files: &[StoredFile], scan: &Scan) -> Result<Vec<Split>> {
        self.check_has(&scan.columns)?;
        let files = with_starts(files.iter().map(|file| (Some(file.clone()), file.rows())));
        self.splits(files, scan, &mut Pruning::default()).await
    }

    fn check_has(&self, columns: &[usize]) -> Result<()> {
        let missing = columns.iter().find(|&&column| column >= self.schema().fields().len());
        missing.map_or(Ok(()), |column| {
            Err(Error::Invalid(format!("table {} has no column number {column}", self.name())))
        })
    }

    /// The files that may hold a wanted row, each with the location of its first.
    async fn files_in(
        &self,
        snapshot: Option<&Snapshot>,
        logged: Vec<LoggedFile>,
        scan: &Scan,
        pruning: &mut Pruning,
    ) -> Result<Vec<(StoredFile, u64)>> {
        self.check_is_not_encrypted()?;
        let (mut manifests, pruner) =
            (self.manifests_of(snapshot).await?, Pruner::new(self, &scan.condition));
        manifests.retain(|manifest| {
            // Locations count the rows of every file.
            let is_kept = scan.location || pruner.keeps_manifest(manifest);
            if manifest.content == ManifestContentType::Data {
                pruning.manifests.count(is_kept)
            } else {
                is_kept
            }
        });
        let (mut live, mut deletes) = (Vec::new(), DeleteIndex::default());
        let mut list = |entry: &Entry, spec_id| {
            if entry.content_type() != DataContentType::Data {
                return deletes.add(self, spec_id, entry);
            }
            let file = pruning.files.count(pruner.keeps_file(entry, spec_id)).then(|| StoredFile {
                nan_counts: (!scan.condition.is_trivial()).then(|| Arc::new(entry.metrics.only_nans())),
                ..StoredFile::new(entry.data_file.clone(), spec_id)
            });
            for (summary, &column) in pruning.columns.iter_mut().zip(&scan.columns).filter(|_| file.is_some())
            {
                summary.add(self, column, entry);
            }
            live.push((entry.sequence_number, file, entry.record_count()));
            Ok(())
        };
        let mut all = self.manifests().contents(&manifests);
        for manifest in &manifests {
            let entries = all.try_next().await?.unwrap_or_default();
            let mut there = entries.iter().filter(|entry| entry.is_alive());
            there.try_for_each(|entry| list(entry, manifest.partition_spec_id))?;
        }
        for file in logged {
            let spec_id = file.spec_id;
            list(&file.into_entry()?, spec_id)?;
        }
        live.sort_by_key(|(sequence_number, ..)| *sequence_number);
        Ok(with_starts(live.into_iter().map(|(sequence_number, file, rows)| {
            (file.map(|file| StoredFile { deletes: deletes.of(&file, sequence_number), ..file }), rows)
        })))
    }

    async fn splits(
        &self,
        files: Vec<(StoredFile, u64)>,
        scan: &Scan,
        pruning: &mut Pruning,
    ) -> Result<Vec<Split>> {
        if files.iter().any(|(file, _)| file.data.file_format() != DataFileFormat::Parquet) {
            return Err(
                self.unsupported("has data files that are not Parquet, which this release cannot read")
            );
        }
        let (pruner, scan) = (Pruner::new(self, &scan.condition), Arc::new(scan.clone()));
        let whole: Vec<_> =
            files.into_iter().map(|(file, start)| Split::whole(self, file, &scan, start)).collect();
        let mut splits = stream::iter(whole).map(Split::divide).buffered(CONCURRENCY).try_concat().await?;
        splits.retain(|split| {
            split.is_kept_row_group(&pruner).is_none_or(|kept| pruning.row_groups.count(kept))
        });
        Ok(splits)
    }
}

/// Takes the rows of each file, and the file if it is wanted. Gives those, each with how many rows come before it.
fn with_starts(files: impl Iterator<Item = (Option<StoredFile>, u64)>) -> Vec<(StoredFile, u64)> {
    let mut end = 0;
    let placed = files.filter_map(|(file, rows)| {
        end += rows;
        Some((file?, end - rows))
    });
    placed.collect()
}
