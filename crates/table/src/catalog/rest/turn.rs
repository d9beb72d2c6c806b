//! Has a table's writers take turns where the catalog may confirm two commits that overlap, and keep only one.
//!
//! SeaweedFS checks a commit and applies it in two steps. It does not say who it is, but it numbers metadata files
//! without a unique part, so that two such commits would even write the same file. That is the sign to go by.
//!
//! A turn is a file in the warehouse, named after the snapshot that the commit continues from. Once that commit is
//! applied, the catalog's own check refuses any other from there.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::catalog::Base;
use crate::storage::Access;

const POLL: Duration = Duration::from_millis(20);

pub(super) struct Turn {
    /// Its own file, after those of the writers that it has outwaited.
    files: Vec<String>,
    /// When another writer may take it for abandoned.
    pub(super) end: Instant,
}

/// Whether the catalog that keeps a table's metadata at `location` needs turns.
pub(super) fn is_needed(location: &str) -> bool {
    let number = location.rsplit_once("/v").and_then(|(_, name)| name.strip_suffix(".metadata.json"));
    number.is_some_and(|number| number.parse::<u64>().is_ok())
}

impl Turn {
    /// `None` if another writer had the turn and has ended it, so that the table has to be loaded again.
    pub(super) async fn take(base: &Base<'_>) -> Result<Option<Self>> {
        let (storage, mut files) = (base.storage, Vec::new());
        let snapshot = base.metadata.current_snapshot_id().unwrap_or(0);
        let name = |number| format!("{}/turn-{snapshot}-{number}", base.segment_folder);
        loop {
            let file = name(files.len());
            let end = Instant::now() + storage.timeout.0;
            files.push(file.clone());
            if storage.write_if_absent(&file, Bytes::from_static(b"1"), Access::Everyone).await? {
                return Ok(Some(Self { files, end }));
            }
            // Whoever took the next turn has outwaited this one.
            if storage.exists(&name(files.len())).await? {
                continue;
            }
            let abandoned = Instant::now() + storage.timeout.0;
            while Instant::now() < abandoned {
                sleep(POLL).await;
                if !storage.exists(&file).await? {
                    return Ok(None);
                }
            }
        }
    }

    /// Only for a commit that has been answered.
    pub(super) async fn end(self, base: &Base<'_>, has_landed: bool) {
        // Otherwise a rival may hold a later turn from the same snapshot, and a third writer must not get this one.
        let free = match (has_landed, Instant::now() < self.end) {
            (true, _) => &self.files[..],
            (false, true) => &self.files[self.files.len() - 1..],
            (false, false) => &[],
        };
        for file in free {
            base.storage.discard(file).await;
        }
    }
}
