//! A small file that several processes update by compare-and-swap.
//!
//! Each version is a file of its own, numbered from 1 without gaps and written by put-if-absent, which local
//! disks and object stores all offer. An old version is *reclaimed* by putting a tombstone in its place. None is ever
//! deleted, so a slow writer finds no gap to fill, however long it was paused.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use twox_hash::XxHash3_128;

use super::{Access, Storage, local, local_path, on_disk};
use crate::Result;

/// How a tombstone in an object store starts. The hash of what it replaced follows. On a local disk it is empty.
const TOMBSTONE: &str = "reclaimed ";
const TOMBSTONE_BYTES: usize = TOMBSTONE.len() + 32;

/// A versioned file in the warehouse.
#[derive(Clone, Debug)]
pub struct Document {
    storage: Storage,
    folder: String,
    access: Access,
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
        Self { storage, folder, access: Access::Everyone, latest_seen: Arc::default() }
    }

    /// The same document, for its owner alone on a local disk. Versions that others could read are restricted now.
    pub async fn private(self) -> Self {
        if let Some(path) = local_path(&self.folder)
            && let Err(error) =
                super::if_present(on_disk(&self.folder, move || local::make_private(&path)).await)
        {
            tracing::warn!(%error, "other users may be able to read a private document; restrict it with chmod");
        }
        Self { access: Access::Owner, ..self }
    }

    /// The version that this process last read or wrote.
    pub(crate) fn last_seen(&self) -> Option<(u64, Bytes)> {
        self.latest_seen.lock().clone()
    }

    /// The latest version and its content. Costs one request when nothing has changed.
    pub async fn read(&self) -> Result<Option<(u64, Bytes)>> {
        let seen = self.last_seen();
        let seen_version = seen.as_ref().map_or(0, |(version, _)| *version);
        let mut version = self.latest_version(seen_version).await?;
        if version == seen_version {
            return Ok(seen);
        }
        loop {
            let content = self.storage.read(&self.location(version)).await?;
            let latest = if is_tombstone(&content) { self.latest_version(version).await? } else { version };
            if latest == version {
                self.remember(version, &content);
                return Ok(Some((version, content)));
            }
            version = latest;
        }
    }

    /// The content of a version that exists; `None` once it is reclaimed.
    pub async fn read_version(&self, version: u64) -> Result<Option<Bytes>> {
        Ok(Some(self.storage.read(&self.location(version)).await?).filter(|content| !is_tombstone(content)))
    }

    /// Frees the space of a version that a later one has made useless.
    pub async fn reclaim(&self, version: u64) -> Result<()> {
        let location = self.location(version);
        if let Some(path) = local_path(&location) {
            return on_disk(&location, move || local::empty(&path)).await;
        }
        match self.read_version(version).await? {
            Some(content) => self.storage.write(&location, tombstone(&content)).await,
            None => Ok(()),
        }
    }

    /// The versions that still take space, in any order. It lists them all.
    pub async fn unreclaimed(&self) -> Result<Vec<u64>> {
        let mut files = self.storage.walk(&self.folder).await?;
        files.retain(|file| file.size != 0 && file.size != TOMBSTONE_BYTES as u64);
        Ok(files.iter().filter_map(|file| file.location.rsplit('/').next()?.parse().ok()).collect())
    }

    /// Writes the version that follows `after`, which [`read`](Self::read) gave. After an error it may or may not exist.
    pub async fn write(&self, after: Option<u64>, content: Bytes) -> Result<DocumentWrite> {
        let version = after.unwrap_or(0).saturating_add(1);
        if !self.storage.write_if_absent(&self.location(version), content.clone(), self.access).await? {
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
                let stored = self.storage.read(&location).await?;
                let is_ours = stored == content || stored == tombstone(&content);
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

fn tombstone(content: &[u8]) -> Bytes {
    format!("{TOMBSTONE}{:032x}", XxHash3_128::oneshot(content)).into()
}

fn is_tombstone(content: &[u8]) -> bool {
    content.is_empty() || content.len() == TOMBSTONE_BYTES && content.starts_with(TOMBSTONE.as_bytes())
}
