//! A small file that several processes update by compare-and-swap.
//!
//! Each version is a file of its own, numbered from 1 without gaps and written by put-if-absent, which local
//! disks and object stores all offer. No version is ever deleted, so a slow writer cannot fill a gap.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

use super::Storage;
use crate::Result;

/// A versioned file in the warehouse.
#[derive(Clone, Debug)]
pub struct Document {
    storage: Storage,
    folder: String,
    latest_seen: Arc<Mutex<Option<(u64, Bytes)>>>,
}

/// How [`Document::write`] ended.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DocumentWrite {
    /// The content is durable, as the version after the one given (1 after none).
    Written,
    /// That version exists already; read again.
    Conflict,
}

impl Document {
    pub(crate) fn new(storage: Storage, folder: String) -> Self {
        Self { storage, folder, latest_seen: Arc::default() }
    }

    /// The latest version and its content. Costs one request when nothing has changed.
    pub async fn read(&self) -> Result<Option<(u64, Bytes)>> {
        let seen = self.latest_seen.lock().clone();
        let seen_version = seen.as_ref().map_or(0, |(version, _)| *version);
        let version = self.latest_version(seen_version).await?;
        if version == seen_version {
            return Ok(seen);
        }
        let content = self.storage.read(&self.location(version)).await?;
        self.remember(version, &content);
        Ok(Some((version, content)))
    }

    /// Writes the version that follows `after`, which [`read`](Self::read) gave. After an error it may or may not exist.
    pub async fn write(&self, after: Option<u64>, content: Bytes) -> Result<DocumentWrite> {
        let version = after.unwrap_or(0).saturating_add(1);
        if !self.storage.write_if_absent(&self.location(version), content.clone()).await? {
            return Ok(DocumentWrite::Conflict);
        }
        self.remember(version, &content);
        Ok(DocumentWrite::Written)
    }

    /// As [`write`](Self::write), for `content` that no other writer can produce.
    ///
    /// A store's client sends a request again if the reply is lost, and the write then conflicts with itself. Here
    /// that counts as written.
    pub async fn write_unique(&self, after: Option<u64>, content: Bytes) -> Result<DocumentWrite> {
        let location = self.location(after.unwrap_or(0).saturating_add(1));
        while self.write(after, content.clone()).await? == DocumentWrite::Conflict {
            // S3 also refuses a write while another is under way, and that one may yet fail.
            if self.storage.exists(&location).await? {
                let is_ours = self.storage.read(&location).await? == content;
                return Ok(if is_ours { DocumentWrite::Written } else { DocumentWrite::Conflict });
            }
        }
        Ok(DocumentWrite::Written)
    }

    /// Gallops forward and then bisects, which unlike a listing stays cheap as versions accumulate.
    async fn latest_version(&self, mut present: u64) -> Result<u64> {
        let mut step = 1;
        while self.storage.exists(&self.location(present + step)).await? {
            present += step;
            step *= 2;
        }
        while step > 1 {
            step /= 2;
            if self.storage.exists(&self.location(present + step)).await? {
                present += step;
            }
        }
        Ok(present)
    }

    fn remember(&self, version: u64, content: &Bytes) {
        let mut seen = self.latest_seen.lock();
        if seen.as_ref().is_none_or(|(seen, _)| *seen < version) {
            *seen = Some((version, content.clone()));
        }
    }

    fn location(&self, version: u64) -> String {
        format!("{}/{version:010}", self.folder)
    }
}
