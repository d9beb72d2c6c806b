//! A new file in an object store.
//!
//! One that is small enough is sent whole, and again until the deadline, since its rows exist nowhere else. A larger
//! one is sent in parts, which only the store's own client can repeat.

use std::sync::Arc;

use backon::Retryable;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload, WriteMultipart};

use super::Storage;
use super::remote::failure;
use super::timeout::backoff;
use crate::Result;

const PART_BYTES: usize = 10 << 20;
const PARTS_IN_FLIGHT: usize = 2;
/// As much as the parts would hold in memory. Beginning them makes the writer wait for the store.
const WHOLE_BYTES: usize = (PARTS_IN_FLIGHT + 1) * PART_BYTES;

pub(super) struct Upload {
    storage: Storage,
    location: String,
    store: Arc<dyn ObjectStore>,
    path: Path,
    /// The file so far, until it is sent in parts.
    whole: Vec<u8>,
    parts: Option<WriteMultipart>,
}

impl Upload {
    pub(super) fn new(storage: Storage, location: &str, store: Arc<dyn ObjectStore>, path: Path) -> Self {
        Self { storage, location: location.to_owned(), store, path, whole: Vec::new(), parts: None }
    }

    /// Takes some of `bytes`, and says how many.
    pub(super) async fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let bytes = &bytes[..bytes.len().min(PART_BYTES)];
        if let Some(parts) = &mut self.parts {
            let location = &self.location;
            let room = async {
                parts.wait_for_capacity(PARTS_IN_FLIGHT).await.map_err(|error| failure(location, error))
            };
            tokio::time::timeout(self.storage.timeout.deadline(), room)
                .await
                .map_err(|_| stalled(location))??;
            parts.write(bytes);
            return Ok(bytes.len());
        }
        self.whole.extend_from_slice(bytes);
        if self.whole.len() > WHOLE_BYTES {
            let (store, path) = (&self.store, &self.path);
            let upload = self.storage.persistently(&self.location, 0, || store.put_multipart(path)).await?;
            let parts = self.parts.insert(WriteMultipart::new_with_chunk_size(upload, PART_BYTES));
            parts.put(std::mem::take(&mut self.whole).into());
        }
        Ok(bytes.len())
    }

    pub(super) async fn finish(self) -> Result<()> {
        let Self { storage, location, store, path, whole, parts } = self;
        let Some(parts) = parts else {
            let whole = PutPayload::from(whole);
            return storage
                .persistently(&location, whole.content_length(), || store.put(&path, whole.clone()))
                .await
                .map(drop);
        };
        let finished = tokio::time::timeout(storage.timeout.deadline(), parts.finish()).await;
        finished.map_err(|_| stalled(&location))?.map(drop).map_err(|error| failure(&location, error))
    }

    /// Nothing refers to the parts, so failing to remove them only wastes space.
    pub(super) async fn abort(self) {
        if let Some(parts) = self.parts {
            tokio::time::timeout(self.storage.timeout.0, parts.abort()).await.ok();
        }
    }
}

impl Storage {
    /// Retries until the deadline, and keeps the latest error for status reports meanwhile.
    async fn persistently<T, F>(&self, location: &str, bytes: usize, request: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = object_store::Result<T>>,
    {
        let started = tokio::time::Instant::now();
        let outcome =
            (|| self.timeout.for_bytes(bytes as u64).once(location, self.authorized(location, &request)))
                .retry(backoff().without_max_times())
                .when(|error| error.is_retryable() && started.elapsed() < self.timeout.deadline())
                .notify(|error, _| self.failures.note(location, error))
                .await;
        self.failures.clear(location);
        outcome
    }
}

fn stalled(location: &str) -> crate::Error {
    crate::Error::retryable(location, "the upload of a part did not end in time")
}
