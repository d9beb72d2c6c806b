//! Takes the values of removed rows out of the metadata that outlives their files, for a sweep to delete.

use std::time::Duration;

use futures::TryStreamExt;
use futures::future::BoxFuture;
use iceberg::spec::{FormatVersion, ManifestFile, TableMetadata};
use serde_json::json;

use super::ms_ago;
use crate::commit::{Kind, Proposal};
use crate::metadata::entries::Entry;
use crate::{Commit, Error, Remove, Result, Table};

impl Table {
    /// Adds a snapshot without the entries of removed files, if any of those shows bounds or a partition.
    /// Returns the version to go on with.
    pub fn forget_removed_files(&self) -> BoxFuture<'_, Result<Self>> {
        Box::pin(async move {
            self.check_owns_its_files()?;
            if self.only_appends() || self.metadata().format_version() == FormatVersion::V1 {
                return Ok(self.clone());
            }
            let mut manifests = self.current_manifests().await?.to_vec();
            manifests.retain(ManifestFile::has_deleted_files);
            let mut all = self.manifests().contents(&manifests);
            while let Some(contents) = all.try_next().await? {
                if contents.iter().any(Entry::shows_removed_values) {
                    let commit = Commit { remove: Remove::Compacted(Vec::new()), ..Commit::default() };
                    return self.commit(&commit).await?.committed().ok_or_else(|| self.replaced());
                }
            }
            Ok(self.clone())
        })
    }

    /// Takes the metadata files older than `retention` out of the log, if it goes back before the oldest snapshot.
    /// Those of a Parquet table name removed files, and so the folders of their partitions.
    pub fn forget_old_metadata(&self, retention: Duration) -> BoxFuture<'_, Result<()>> {
        let propose = move |base: &Self| {
            let (metadata, cutoff_ms) = (base.metadata(), ms_ago(retention));
            let oldest_ms = metadata.snapshots().map(|snapshot| snapshot.timestamp_ms()).min();
            let mut log = metadata.metadata_log().to_vec();
            let is_due =
                log.first().is_some_and(|first| Some(first.timestamp_ms) <= oldest_ms.min(Some(cutoff_ms)));
            if !is_due || !base.is_ours() || base.name().database.is_some() || base.keeps_old_metadata() {
                return Ok(None);
            }
            base.check_owns_its_files()?;
            log.retain(|entry| entry.timestamp_ms > cutoff_ms);
            // The iceberg crate has no other way to shorten the log.
            let shortened = serde_json::to_value(&**metadata).and_then(|mut json| {
                json["metadata-log"] = json!(log);
                serde_json::from_value::<TableMetadata>(json)
            });
            let shortened =
                shortened.map_err(|error| Error::damaged(format!("table {}", base.name()), error))?;
            let metadata = shortened.into_builder(Some(base.version.location.clone()));
            Ok(Some(Proposal { metadata, ..Proposal::on(base) }))
        };
        Box::pin(async move { self.amend(Kind::Upkeep, propose).await.map(drop) })
    }
}
