//! Holds the files that the SDK uploads, until the appends that name them.
//!
//! Each is a temporary file with no name on the disk: a name from a request is only a key in a map, and not even
//! `kill -9` leaves anything behind.

mod chunked;
mod fragment;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::HeaderMap;
use futures::TryStreamExt;
use parking_lot::Mutex;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufWriter};
use tokio_util::io::StreamReader;
use tokio_util::task::AbortOnDropHandle;

use self::fragment::Located;
pub(crate) use self::fragment::{ENCRYPTION, Fragment};
use crate::Limits;
use crate::body::{check_size, paced, promised};
use crate::budget::{Budget, Lease};
use crate::names::PipeName;
use crate::refusal::{Refusal, Result};

/// The first part of every staged file's path.
pub(crate) const BUCKET: &str = "stage";
const WRITE_BYTES: usize = 256 << 10;

pub(crate) struct Stage {
    files: Arc<Mutex<HashMap<String, Entry>>>,
    pub(crate) bytes: Budget,
    pub(crate) count: Budget,
    upload_bytes: usize,
    age: Duration,
    stall: Duration,
}

struct Entry {
    file: Arc<Staged>,
    /// The length of each fragment that has been appended, by its start.
    appended: BTreeMap<u64, u64>,
    _expiry: AbortOnDropHandle<()>,
}

struct Staged {
    content: Mutex<File>,
    length: u64,
    etag: String,
    pipe: String,
    _leases: [Lease; 2],
}

/// A file while it arrives.
struct Upload {
    file: BufWriter<tokio::fs::File>,
    length: usize,
    limit: usize,
    checksum: crc32fast::Hasher,
    lease: Lease,
}

impl Stage {
    pub(crate) fn new(limits: &Limits) -> Self {
        Self {
            files: Arc::default(),
            bytes: Budget::new(limits.staged_bytes, "bytes of staged files"),
            count: Budget::new(limits.staged_files, "staged files"),
            // A larger one would be told to try again for ever.
            upload_bytes: limits.decompressed_bytes.min(limits.staged_bytes),
            age: limits.staged_age,
            stall: limits.stall,
        }
    }

    /// Stores an upload for `pipe` in place of any at `path`, and gives its entity tag.
    pub(crate) async fn put(
        &self,
        pipe: String,
        path: String,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<String> {
        let is_chunked = chunked::is_chunked(headers);
        let expected = if is_chunked { chunked::promised(headers) } else { promised(&body) };
        check_size("the file", expected, self.upload_bytes)?;
        let (place, lease) = (self.count.take(1)?, self.bytes.take(expected)?);
        let file = tokio::task::spawn_blocking(tempfile::tempfile).await.map_err(Refusal::internal)?;
        let file = BufWriter::with_capacity(WRITE_BYTES, file.map_err(disk_failed)?.into());
        let mut upload =
            Upload { file, length: 0, limit: self.upload_bytes, checksum: <_>::default(), lease };

        let mut reader = StreamReader::new(paced(body, self.stall).map_err(io::Error::other));
        let mut claimed = headers.get(chunked::CHECKSUM).map(|checksum| checksum.as_bytes().to_vec());
        if is_chunked {
            claimed = chunked::copy(&mut reader, &mut upload).await?.or(claimed);
        } else {
            upload.copy(&mut reader, u64::MAX).await?;
        }
        let Upload { mut file, length, checksum, lease, .. } = upload;
        let checksum = checksum.finalize();
        chunked::check_checksum(checksum, claimed.as_deref())?;
        file.flush().await.map_err(disk_failed)?;

        let (content, etag) = (file.into_inner().into_std().await, format!("{checksum:08x}{length:024x}"));
        let (content, length) = (Mutex::new(content), length as u64);
        self.keep(path, Staged { content, length, etag: etag.clone(), pipe, _leases: [place, lease] });
        Ok(etag)
    }

    pub(crate) fn find(&self, pipe: &PipeName, fragments: &[Fragment]) -> Result<Vec<Located>> {
        let files = self.files.lock();
        let locate = |fragment: &Fragment| {
            let entry = files.get(&fragment.file_path).filter(|entry| entry.file.pipe == pipe.as_str());
            fragment.within(entry.map(|entry| &entry.file).ok_or_else(|| {
                Refusal::invalid(format_args!(
                    "no file {:?} is staged for this pipe: a file is kept for {:?}, and not through a restart; \
                     send its rows again",
                    fragment.file_path, self.age
                ))
            })?)
        };
        fragments.iter().map(locate).collect()
    }

    /// Notes that `fragments` have been appended, and deletes each file of which nothing else is left.
    pub(crate) fn release(&self, fragments: &[Fragment]) {
        for Fragment { file_path, start, length, .. } in fragments {
            let mut files = self.files.lock();
            let Some(entry) = files.get_mut(file_path) else { continue };
            entry.appended.insert(*start, *length);
            if entry.appended.values().sum::<u64>() >= entry.file.length {
                files.remove(file_path);
            }
        }
    }

    fn keep(&self, path: String, file: Staged) {
        // Locked first, so that even the shortest age ends after the file is listed.
        let mut files = self.files.lock();
        let (listed, key, age) = (Arc::downgrade(&self.files), path.clone(), self.age);
        let expiry = tokio::spawn(async move {
            tokio::time::sleep(age).await;
            listed.upgrade().and_then(|files| files.lock().remove(&key));
        });
        let entry = Entry {
            file: Arc::new(file),
            appended: BTreeMap::new(),
            _expiry: AbortOnDropHandle::new(expiry),
        };
        files.insert(path, entry);
    }
}

impl Upload {
    /// Adds at most `bytes` of `reader`, and says how many there were.
    async fn copy(&mut self, reader: &mut (impl AsyncBufRead + Unpin), bytes: u64) -> Result<u64> {
        let mut reader = reader.take(bytes);
        loop {
            let piece = reader.fill_buf().await.map_err(read_failed)?;
            let length = piece.len();
            if length == 0 {
                return Ok(bytes - reader.limit());
            }
            self.length += length;
            check_size("the file", self.length, self.limit)?;
            self.lease.grow_to(self.length)?;
            self.checksum.update(piece);
            self.file.write_all(piece).await.map_err(disk_failed)?;
            reader.consume(length);
        }
    }
}

/// Takes back the refusal that had to pass through a reader.
fn read_failed(error: io::Error) -> Refusal {
    error.downcast().unwrap_or_else(Refusal::invalid)
}

#[expect(clippy::needless_pass_by_value, reason = "it is passed to map_err")]
fn disk_failed(error: io::Error) -> Refusal {
    Refusal::unavailable(format_args!(
        "the file could not be staged in the server's temporary folder: {error}"
    ))
}
