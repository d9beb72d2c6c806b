//! What a commit makes visible outside its own table: a Parquet table's files, rejected records, and the end of
//! the table that it replaced.
//!
//! The commit records a numbered publication. Anyone may then carry out the pending ones, in order, and confirm
//! them. Every step can be repeated, by several processes at once, without effect.

use super::{Kind, Proposal};
use crate::{Error, Result, Table};

impl Table {
    /// Carries out whatever a crash left unpublished as of this version. Free when nothing is pending.
    pub async fn publish(&self) -> Result<()> {
        self.published().await.map(drop)
    }

    /// The same, for a writer whose rows have landed. The error says so.
    pub async fn check_is_published(&self) -> Result<()> {
        self.publish().await.map_err(|error| Error::Unpublished(self.name().clone(), error.to_string()))
    }

    /// Returns the version in which this one's publications are confirmed. A failure shows in the table's health.
    pub(crate) async fn published(&self) -> Result<Self> {
        let (failures, key) =
            (&self.storage().failures, format!("{}/publication", self.metadata().location()));
        let published = self.carry_out_pending().await;
        published.inspect(|_| failures.clear(&key)).inspect_err(|error| failures.note(&key, error))
    }

    async fn carry_out_pending(&self) -> Result<Self> {
        let mut pending = self.own_pending();
        if pending.is_empty() {
            return Ok(self.clone());
        }
        for publication in pending.values() {
            publication.apply_to_folder(self.storage()).await?;
        }
        self.publish_rejected().await?;
        for (number, publication) in pending.clone() {
            // A store that refuses to delete must not stop the new table. The next commit tries again.
            if let Err(error) = self.warehouse.delete_remains(self.name(), publication).await {
                tracing::warn!(%error, "the files of a replaced table are not deleted yet");
                pending.remove(&number);
            }
        }

        let confirm = |base: &Self| {
            if !pending.keys().any(|number| base.ledger().pending.contains_key(number)) {
                return Ok(None);
            }
            let mut proposal = Proposal::on(base);
            for &number in pending.keys() {
                proposal.edits.confirm_publication(number);
            }
            Ok(Some(proposal))
        };
        Ok(self.amend(Kind::Other, confirm).await?.unwrap_or_else(|| self.clone()))
    }
}
