//! What a commit makes visible outside its own table: a Parquet table's files, and rejected records.
//!
//! The commit records a numbered [`Publication`]. Anyone may then carry out the pending ones, in order, and confirm
//! them. Every step can be repeated, by several processes at once, without effect.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::commit::{Proposal, Step};
use crate::rejected::RejectedFile;
use crate::storage::{CONCURRENCY, Storage};
use crate::{Error, Outcome, Result, Table, staging};

#[derive(Clone, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub(crate) enum Publication {
    /// Files join and leave a Parquet table's folder.
    Files { added: Vec<String>, removed: Vec<String> },
    /// Files join the error table.
    Rejected { files: Vec<RejectedFile> },
    /// Every file that a replaced or dropped Parquet table wrote is deleted.
    Purge { folder: String, table: Uuid },
}

impl Table {
    /// Carries out whatever a crash left unpublished as of this version. Free when nothing is pending.
    pub async fn publish(&self) -> Result<()> {
        self.published().await.map(drop)
    }

    /// Returns the version in which this one's publications are confirmed.
    pub(crate) async fn published(&self) -> Result<Self> {
        let pending = &self.own_pending();
        if pending.is_empty() {
            return Ok(self.clone());
        }
        for publication in pending.values() {
            publication.apply_to_folder(self.storage()).await?;
        }
        self.publish_rejected().await?;

        let confirm = |base: Self| async move {
            if !pending.keys().any(|number| base.ledger().pending.contains_key(number)) {
                return Ok(Step::Stop(Outcome::Committed(base)));
            }
            let mut proposal = Proposal::on(&base);
            for &number in pending.keys() {
                proposal.edits.confirm_publication(number);
            }
            Ok(proposal.into())
        };
        Ok(self.change(confirm).await?.committed().unwrap_or_else(|| self.clone()))
    }
}

impl Publication {
    pub(crate) async fn apply_to_folder(&self, storage: &Storage) -> Result<()> {
        match self {
            Self::Files { added, removed } => {
                // The old files go first, so that a glob never sees a row beside its copy.
                rename_all(
                    storage,
                    removed.iter().map(|file| (file.clone(), staging::retired(file))).collect(),
                )
                .await?;
                rename_all(storage, added.iter().map(|file| (staging::staged(file), file.clone())).collect())
                    .await
            }
            Self::Purge { folder, table } => purge(storage, folder, *table).await,
            Self::Rejected { .. } => Ok(()),
        }
    }
}

async fn purge(storage: &Storage, folder: &str, table: Uuid) -> Result<()> {
    let listed = storage.walk(folder).await?;
    let files: BTreeSet<_> =
        listed.iter().filter_map(|file| staging::recognize(table, &file.location)).collect();
    let delete = |file: String| async move {
        // In the order of renaming, so that a publisher still at work cannot carry a file past us.
        for location in [staging::staged(&file), file.clone(), staging::retired(&file)] {
            storage.delete(&location).await?;
        }
        Ok::<_, Error>(())
    };
    stream::iter(files.clone()).map(delete).buffer_unordered(CONCURRENCY).try_collect::<()>().await?;
    storage.discard_empty_folders(folder, files).await;
    Ok(())
}

async fn rename_all(storage: &Storage, renames: Vec<(String, String)>) -> Result<()> {
    let rename = |(from, to): (String, String)| async move { storage.rename(&from, &to).await };
    stream::iter(renames).map(rename).buffer_unordered(CONCURRENCY).try_collect().await
}
