//! Merges the small files of a partition, keeping each row's id.
//!
//! Files are classed by their rows, in powers of [`MERGE_WIDTH`], and merged once a class has that many. The result is
//! in a higher class, so a row is rewritten at most once for each. Bytes would not do: a tiny file is mostly footer.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::BoxFuture;
use iceberg::spec::{DataFileFormat, FormatVersion, ManifestContentType};

use super::{UpkeepSettings, ms_ago};
use crate::commit::{Kind, Proposal};
use crate::metadata::ledger::{self, Hold};
use crate::metadata::manifests::has_live_files;
use crate::write::blocking;
use crate::{Commit, Error, Format, Partition, Remove, Result, Scan, StoredFile, Table, WrittenFile};

const MERGE_WIDTH: u64 = 16;
/// One commit replaces about this many files at most.
const FILES_PER_COMMIT: usize = 4096;
const WRITER_MEMORY: usize = 32 << 20;
/// How long routine compaction waits for a statement that it has undone once.
const HOLD: Duration = Duration::from_mins(15);

/// How much work is worth doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// What pays for itself on a table that is still being written.
    Routine,
    /// All that there is.
    Thorough,
}

/// The work of one commit: groups of files, each of which becomes one file.
#[derive(Debug)]
pub struct Compaction(Vec<Vec<StoredFile>>);

/// What compaction did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Compacted {
    /// How many files left the table.
    pub files_removed: u64,
    /// How many took their place.
    pub files_added: u64,
    /// How many rows those hold.
    pub rows: u64,
}

impl std::ops::AddAssign for Compacted {
    fn add_assign(&mut self, other: Self) {
        self.files_removed += other.files_removed;
        self.files_added += other.files_added;
        self.rows += other.rows;
    }
}

impl Table {
    /// The compactions that this version calls for, the cheapest first.
    pub fn plan_compaction<'a>(
        &'a self,
        settings: &'a UpkeepSettings,
        effort: Effort,
    ) -> BoxFuture<'a, Result<Vec<Compaction>>> {
        Box::pin(async move {
            match (self.check_can_be_compacted().await, effort) {
                (Err(Error::Unsupported(..)), Effort::Routine) => return Ok(Vec::new()),
                (Ok(()), Effort::Routine) if self.is_held() => return Ok(Vec::new()),
                (checked, _) => checked?,
            }
            let target = settings.target_file_size;
            // A file is small if this many of it fit the target size.
            let divisor = if effort == Effort::Routine { 8 } else { 2 };
            let mut groups = Vec::new();
            let (small, mut to_erase) = self.files_to_rewrite(target / divisor, effort).await?;
            for files in small {
                let due = if effort == Effort::Routine { in_full_classes(files) } else { files };
                groups.extend(chunks(due, target, |file| (file.size(), 1)));
            }
            groups.retain(|group| group.len() > 1);
            for file in groups.iter().flatten() {
                to_erase.remove(file.path());
            }
            groups.extend(to_erase.into_values().map(|file| vec![file]));
            groups.sort_by_cached_key(|group| size(group));
            let commits = chunks(groups, target, |group| (size(group), group.len()));
            Ok(commits.into_iter().map(Compaction).collect())
        })
    }

    /// Carries out a compaction that this version planned. It fails with [`Error::Conflict`] if a file has left.
    pub fn compact<'a>(&'a self, compaction: &'a Compaction) -> BoxFuture<'a, Result<(Self, Compacted)>> {
        Box::pin(async move {
            let paths = compaction.0.iter().flatten().map(|file| file.path().to_owned()).collect();
            let mut commit = Commit { remove: Remove::Compacted(paths), ..Commit::default() };
            let landed = async {
                for group in &compaction.0 {
                    commit.rewritten.extend(self.merge_files(group).await?);
                }
                self.commit(&commit).await?.committed().ok_or_else(|| self.replaced())
            };
            match landed.await {
                Ok(table) => {
                    let compacted = Compacted {
                        files_removed: compaction.0.iter().map(|group| group.len() as u64).sum(),
                        files_added: commit.rewritten.len() as u64,
                        rows: WrittenFile::rows_in(&commit.rewritten),
                    };
                    Ok((table, compacted))
                }
                Err(error @ Error::UnknownOutcome(..)) => Err(error),
                Err(error) => {
                    self.discard(commit.rewritten).await;
                    Err(error)
                }
            }
        })
    }

    /// For a statement that read this version and met a conflict. If no other statement is to blame, routine
    /// compaction waits for its next run, which it could otherwise undo time and again.
    pub fn hold_compaction(&self) -> BoxFuture<'_, Result<()>> {
        let hold = Hold { row_changes: self.ledger().row_changes, since_ms: ms_ago(Duration::ZERO) };
        let propose = move |base: &Self| {
            if base.ledger().row_changes != hold.row_changes || base.is_held() {
                return Ok(None);
            }
            let mut proposal = Proposal::on(base);
            proposal.edits.set(ledger::HOLD, &hold)?;
            Ok(Some(proposal))
        };
        Box::pin(async move { self.amend(Kind::Other, propose).await.map(drop) })
    }

    fn is_held(&self) -> bool {
        let ledger = self.ledger();
        ledger.hold.is_some_and(|hold| hold.row_changes == ledger.row_changes && hold.since_ms > ms_ago(HOLD))
    }

    async fn check_can_be_compacted(&self) -> Result<()> {
        if *self.format() != Format::Iceberg {
            return Err(self.unsupported(
                "is a Parquet table, which is never compacted, since a reader of its folder could miss rows \
                 meanwhile; commit less often, or use an Iceberg table",
            ));
        }
        if self.only_appends() {
            return Err(self.unsupported(
                "is in a catalog that the application supplies, through which no file can be replaced; \
                 compact it with another engine",
            ));
        }
        self.check_takes_files()?;
        if self.metadata().format_version() == FormatVersion::V3 {
            return Err(self.unsupported(
                "is in Iceberg format version 3, whose row lineage would be lost; compact it with the engine that made it",
            ));
        }
        let manifests = self.current_manifests().await?;
        if manifests.iter().any(|file| file.content == ManifestContentType::Deletes && has_live_files(file)) {
            return Err(self.unsupported("has delete files; compact it with the engine that wrote them"));
        }
        Ok(())
    }

    /// The files of each partition that are smaller than `bytes`, oldest first, and with a thorough `effort` those that
    /// hold values of a dropped column, by path. Files of an earlier partition spec are left alone.
    async fn files_to_rewrite(
        &self,
        bytes: u64,
        effort: Effort,
    ) -> Result<(Vec<Vec<StoredFile>>, BTreeMap<String, StoredFile>)> {
        let mut manifests = self.current_manifests().await?.to_vec();
        manifests.retain(|file| file.partition_spec_id == self.spec_id());
        let (schema, last_id) = (self.metadata().current_schema(), self.metadata().last_column_id());
        let is_dropped = |id: i32| id <= last_id && schema.field_by_id(id).is_none();
        let erases = effort == Effort::Thorough && schema.field_id_to_fields().len() < last_id as usize;
        let (mut small, mut to_erase, mut all) =
            (Vec::new(), BTreeMap::new(), self.manifests().contents(&manifests));
        while let Some(contents) = all.try_next().await? {
            for entry in contents.iter() {
                if !entry.is_alive() || entry.file_format() != DataFileFormat::Parquet {
                    continue;
                }
                let file = || StoredFile::new(entry.data_file.clone(), self.spec_id());
                if entry.file_size_in_bytes() < bytes {
                    small.push((entry.sequence_number, file()));
                }
                if erases && entry.metrics.has_column(is_dropped) {
                    to_erase.insert(entry.file_path().to_owned(), file());
                }
            }
        }
        small.sort_by_key(|(sequence_number, _)| *sequence_number);
        let mut partitions: HashMap<Partition, Vec<StoredFile>> = HashMap::new();
        for (_, file) in small {
            partitions.entry(file.partition()).or_default().push(file);
        }
        Ok((partitions.into_values().collect(), to_erase))
    }

    async fn merge_files(&self, files: &[StoredFile]) -> Result<Vec<WrittenFile>> {
        let mut writer = self.rewriter();
        for split in self.read(files, &Scan { row_id: true, ..Scan::all(self) }).await? {
            let mut batches = split.read();
            while let Some(batch) = batches.try_next().await? {
                writer = blocking(move || {
                    writer.write(&batch)?;
                    if writer.memory_size() > WRITER_MEMORY {
                        writer.flush()?;
                    }
                    Ok(writer)
                })
                .await?;
            }
        }
        blocking(|| writer.finish()).await
    }
}

/// The files of each class that is full, or that the merging of the one below would fill. The largest come first.
fn in_full_classes(files: Vec<StoredFile>) -> Vec<StoredFile> {
    let class_of = |rows: u64| rows.max(1).ilog(MERGE_WIDTH);
    let mut classes: BTreeMap<u32, Vec<StoredFile>> = BTreeMap::new();
    for file in files {
        classes.entry(class_of(file.rows())).or_default().push(file);
    }
    let mut due: Vec<StoredFile> = Vec::new();
    for (class, files) in classes {
        let gains_one = !due.is_empty() && class_of(due.iter().map(StoredFile::rows).sum()) == class;
        if files.len() as u64 + u64::from(gains_one) >= MERGE_WIDTH {
            due.splice(..0, files);
        }
    }
    due
}

/// Runs of items that stay within `most_bytes` and [`FILES_PER_COMMIT`]. `weigh` gives an item's bytes and files.
fn chunks<T>(items: Vec<T>, most_bytes: u64, weigh: impl Fn(&T) -> (u64, usize)) -> Vec<Vec<T>> {
    let (mut chunks, mut bytes, mut files) = (Vec::<Vec<T>>::new(), 0_u64, 0);
    for item in items {
        let weight = weigh(&item);
        (bytes, files) = (bytes.saturating_add(weight.0), files + weight.1);
        match chunks.last_mut() {
            Some(chunk) if bytes <= most_bytes && files <= FILES_PER_COMMIT => chunk.push(item),
            _ => {
                (bytes, files) = weight;
                chunks.push(vec![item]);
            }
        }
    }
    chunks
}

fn size(files: &[StoredFile]) -> u64 {
    files.iter().map(StoredFile::size).fold(0, u64::saturating_add)
}
