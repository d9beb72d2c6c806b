//! Deletes the files that nothing needs: those of expired snapshots, and those that were never committed.
//!
//! The order is what makes it safe. It lists the files, commits a cutoff, and only then asks what the table needs.
//! A listed file that is not needed by then never will be: a data file was begun before the cutoff, and any other
//! belongs to a proposal that the cutoff's commit has fenced. Such files then wait for their readers in a list,
//! which is why the metadata need not keep a snapshot for each of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::BoxFuture;
use uuid::Uuid;

use super::needed::Needed;
use super::waiting::listed_on_ms;
use super::{made_on_ms, ms_ago};
use crate::metadata::folders;
use crate::storage::{Listed, name_of, staging};
use crate::{Result, Table};

/// No cutoff stops another engine's writer, so its files get what Iceberg's own cleaners allow.
const FOREIGN_WRITE: Duration = Duration::from_hours(3 * 24);
const SWEEPS_PER_RETENTION: u32 = 4;
const UUID_LENGTH: usize = 36;

/// What a sweep did.
#[derive(Clone, Copy, Debug, Default)]
pub struct Swept {
    /// How many files it deleted.
    pub files_deleted: u64,
    /// Their size.
    pub bytes_deleted: u64,
    /// How many files nothing needs, but a reader or a writer may still be using.
    pub files_waiting: u64,
}

impl std::ops::AddAssign for Swept {
    fn add_assign(&mut self, other: Self) {
        self.files_deleted += other.files_deleted;
        self.bytes_deleted += other.bytes_deleted;
        self.files_waiting += other.files_waiting;
    }
}

/// A file of a kind that a sweep may delete.
struct Candidate {
    file: Listed,
    /// What metadata would call it.
    known_as: String,
    /// It cannot be committed once the cutoff is later than this.
    begun_ms: i64,
}

impl Table {
    /// Sweeps this table and its error table, sparing readers and writers that take no longer than `retention`.
    pub fn sweep(&self, retention: Duration) -> BoxFuture<'_, Result<Swept>> {
        Box::pin(async move {
            self.check_owns_its_files()?;
            if retention.is_zero() {
                // Ages are in milliseconds, and the files of this one would count as still being written.
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            let mut swept = self.sweep_own(None, retention).await?;
            swept += self.sweep_errors(retention).await?;
            Ok(swept)
        })
    }

    /// The same for its error table alone.
    pub fn sweep_errors(&self, retention: Duration) -> BoxFuture<'_, Result<Swept>> {
        Box::pin(async move {
            match self.warehouse.load_table(&self.errors_name()).await? {
                Some(errors) => errors.sweep_own(Some(self), retention).await,
                None => Ok(Swept::default()),
            }
        })
    }

    /// How often a table is swept while it has something to sweep.
    pub fn sweep_interval(retention: Duration) -> Duration {
        retention / SWEEPS_PER_RETENTION
    }

    /// How long after now the next sweep is due, going by the last one that found something.
    pub fn time_to_sweep(&self, retention: Duration) -> Duration {
        let swept_up_to = self.ledger().cutoff_ms.max(made_on_ms(self.uuid()).unwrap_or(0));
        let due_at = ms_ago(retention.saturating_add(Self::sweep_interval(retention)));
        Duration::from_millis(swept_up_to.saturating_sub(due_at).try_into().unwrap_or(0))
    }

    /// The files of an error table are committed to its `owner` first, so that is fenced and asked first.
    async fn sweep_own(&self, owner: Option<&Self>, retention: Duration) -> Result<Swept> {
        let own_folder = self.warehouse.segment_folder(self.uuid());
        let (lists, segments): (Vec<_>, _) = (self.storage().walk(&own_folder).await?.into_iter())
            .partition(|file| listed_on_ms(&file.location).is_some());
        // Asking first as well only keeps more, and spares the memory for a listing of all that is needed.
        let mut needed = Needed::default();
        needed.add(&self.still_there().await?).await?;
        let mut unused = self.candidates(segments, Arc::new(needed.clone())).await?;
        if let Some(owner) = owner {
            needed.add_pending(&owner.still_there().await?);
        }
        needed.add(&self.still_there().await?).await?;
        unused.retain(|candidate| !needed.contains(&candidate.known_as));

        let cutoff_ms = ms_ago(retention);
        let (mut has_waited, mut spent) = (HashMap::new(), Vec::new());
        for Listed { location, .. } in lists {
            let is_over = listed_on_ms(&location).is_some_and(|listed| listed <= cutoff_ms);
            for name in self.read_waiting(&location).await? {
                *has_waited.entry(name).or_default() |= is_over;
            }
            spent.extend(is_over.then_some(location));
        }
        let (mut swept, mut doomed, mut new) = (Swept::default(), Vec::new(), Vec::new());
        for candidate in unused {
            match has_waited.get(name_of(&candidate.file.location)) {
                Some(true) => doomed.push(candidate),
                None if candidate.begun_ms < cutoff_ms => new.push(candidate),
                _ => swept.files_waiting += 1,
            }
        }

        if !new.is_empty() {
            let cutoff = SystemTime::UNIX_EPOCH + Duration::from_millis(cutoff_ms.try_into().unwrap_or(0));
            if let Some(owner) = owner {
                needed.add_pending(&owner.raise_cutoff(cutoff).await?);
            }
            needed.add(&self.raise_cutoff(cutoff).await?).await?;
            new.retain(|candidate| !needed.contains(&candidate.known_as));
        }
        if retention.is_zero() {
            doomed.append(&mut new);
        } else if !new.is_empty() {
            swept.files_waiting += new.len() as u64;
            self.write_waiting(new.iter().map(|new| name_of(&new.file.location).to_owned()).collect())
                .await?;
        }
        swept.files_deleted = doomed.len() as u64;
        swept.bytes_deleted = doomed.iter().map(|doomed| doomed.file.size).sum();
        let doomed: Vec<_> = doomed.into_iter().map(|doomed| doomed.file.location).collect();
        let folder = self.ledger().folder.as_deref();
        let hidden = doomed.iter().filter(|file| folder.is_some() && name_of(file).starts_with('.'));
        let hidden = hidden.cloned().collect();
        self.storage().delete_all(doomed).await?;
        if let Some(folder) = folder {
            // The name of a partition's folder is a value of its rows.
            self.storage().discard_empty_folders(folder, hidden).await;
        }
        self.storage().delete_all(spent).await?;
        Ok(swept)
    }

    async fn candidates(&self, mut files: Vec<Listed>, needed: Arc<Needed>) -> Result<Vec<Candidate>> {
        let (location, mark) = (self.metadata().location().trim_end_matches('/'), self.mark().to_string());
        let own = ["data", "metadata"].map(|folder| (format!("{location}/{folder}"), self.has_own_folder()));
        let chosen = folders::chosen(self.metadata()).map(|folder| (folder.to_owned(), false));
        for (folder, is_alone) in own.into_iter().chain(chosen).collect::<Vec<_>>() {
            let (needed, mark) = (Arc::clone(&needed), mark.clone());
            let is_unused =
                move |file: &str| (is_alone || name_of(file).contains(&mark)) && !needed.contains(file);
            files.extend(self.storage().walk_where(&folder, is_unused).await?);
        }
        // One folder may lie within another.
        files.sort_unstable_by(|left, right| left.location.cmp(&right.location));
        files.dedup_by(|left, right| left.location == right.location);
        let keeps_metadata = self.keeps_old_metadata();
        let mut candidates: Vec<_> =
            files.into_iter().filter_map(|file| Candidate::in_table(file, keeps_metadata)).collect();
        if let Some(folder) = &self.ledger().folder {
            let files = self.storage().walk_where(folder, move |file| !needed.contains(file)).await?;
            candidates.extend(files.into_iter().filter_map(|file| Candidate::hidden(file, self.uuid())));
        }
        Ok(candidates)
    }

    pub(super) async fn still_there(&self) -> Result<Self> {
        self.latest().await?.ok_or_else(|| self.replaced())
    }
}

impl Candidate {
    /// A data file, a manifest, a list, a metadata file or a segment. Anything else stays.
    fn in_table(file: Listed, keeps_metadata: bool) -> Option<Self> {
        let name = name_of(&file.location);
        let begun_ms = if name.ends_with(".metadata.json") {
            (!keeps_metadata).then_some(file.modified_ms)?
        } else {
            let stem =
                [".parquet", ".avro", ".json.zst"].iter().find_map(|suffix| name.strip_suffix(suffix))?;
            let foreign = || file.modified_ms.saturating_add(super::millis(FOREIGN_WRITE));
            our_id(stem).and_then(made_on_ms).unwrap_or_else(foreign)
        };
        Some(Self { known_as: name.to_owned(), file, begun_ms })
    }

    /// A staged or retired file of a Parquet table. What a glob can see changes only by a publication.
    fn hidden(file: Listed, table: Uuid) -> Option<Self> {
        let known_as =
            staging::recognize(table, &file.location).filter(|visible| *visible != file.location)?;
        let (_, id) = known_as.strip_suffix(".parquet")?.rsplit_once('-')?;
        let begun_ms = made_on_ms(id.parse().ok()?)?;
        Some(Self { file, known_as, begun_ms })
    }
}

/// The id in a name as we make them: `<id>`, `<id>-m<number>` or `snap-<snapshot>-<number>-<id>`.
fn our_id(stem: &str) -> Option<Uuid> {
    let stem = match stem.strip_prefix("snap-") {
        Some(rest) => rest.splitn(3, '-').nth(2)?,
        None => stem,
    };
    let (id, rest) = stem.split_at_checked(UUID_LENGTH)?;
    (rest.is_empty() || rest.starts_with("-m")).then(|| id.parse().ok())?
}
