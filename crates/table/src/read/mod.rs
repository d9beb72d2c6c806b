//! Which files to read: all of a version, or those inserted since a snapshot.

mod conform;
mod extras;
mod file;
mod files;
mod split;

use iceberg::spec::{DataFile, ManifestContentType, ManifestStatus, Operation, Snapshot};

pub use self::files::{Scan, StoredFile};
pub use self::split::Split;
use crate::commit::summary;
use crate::{Result, Table};

pub(crate) const HAS_DELETE_FILES: &str =
    "has delete files, which this release cannot apply; compact it with the engine that wrote them";

/// The answer of [`Table::inserted_since`].
#[derive(Debug)]
pub enum Inserted {
    /// The inserted rows, oldest first, even those that were removed later.
    Rows(Vec<Split>),
    /// They cannot be told, for this reason.
    Gap(String),
}

impl Table {
    /// Every row of this version, oldest first, with the columns at these indices of [`schema`](Self::schema).
    pub async fn scan(&self, projection: &[usize]) -> Result<Vec<Split>> {
        self.read(&self.files().await?, &Scan::of(projection)).await
    }

    /// The rows inserted after snapshot `after` (`None`: ever) and up to this version. Reads only what changed.
    pub async fn inserted_since(&self, after: Option<i64>, projection: &[usize]) -> Result<Inserted> {
        let snapshots = match self.snapshots_after(after) {
            Ok(snapshots) => snapshots,
            Err(gap) => return Ok(Inserted::Gap(gap.to_string())),
        };
        let mut files = Vec::new();
        for snapshot in snapshots {
            let Some(inserted) = self.inserted_by(snapshot).await? else {
                return Ok(Inserted::Gap(format!(
                    "another engine overwrote rows of table {} in snapshot {}, and new rows cannot be told from copied ones",
                    self.name(),
                    snapshot.snapshot_id()
                )));
            };
            files.extend(inserted.into_iter().map(StoredFile::from));
        }
        self.read(&files, &Scan::of(projection)).await.map(Inserted::Rows)
    }

    /// The files of rows that a snapshot inserted; `None` if they cannot be told from rewritten ones.
    pub(crate) async fn inserted_by(&self, snapshot: &Snapshot) -> Result<Option<Vec<DataFile>>> {
        let (id, operation) = (snapshot.snapshot_id(), &snapshot.summary().operation);
        let is_ours = summary::is_ours(snapshot);
        let contents = if let Some(manifest) = summary::inserted_manifest(snapshot) {
            vec![self.manifests().read(manifest, id, snapshot.sequence_number()).await?]
        } else if is_ours || matches!(operation, Operation::Replace | Operation::Delete) {
            Vec::new()
        } else {
            let mut added =
                self.manifests().list(Some(snapshot), self.metadata().format_version()).await?.to_vec();
            added.retain(|manifest| {
                manifest.added_snapshot_id == id && manifest.content == ManifestContentType::Data
            });
            self.manifests().read_all(&added).await?
        };
        let entries = contents.iter().flat_map(|entries| entries.iter());
        let added =
            entries.filter(|entry| entry.status == ManifestStatus::Added && entry.snapshot_id == Some(id));
        let files: Vec<_> = added.map(|entry| entry.data_file.clone()).collect();
        Ok((is_ours || *operation == Operation::Append || files.is_empty()).then_some(files))
    }
}
