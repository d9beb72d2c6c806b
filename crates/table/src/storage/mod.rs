//! Files by location, on the local disk or in the host's object stores.
//!
//! Whatever a method here has written is durable when it returns. A location is the text that Iceberg metadata
//! holds: a scheme and a path with nothing escaped, which is how other engines read it.
//!
//! Local files bypass `object_store`, whose local store never syncs.

mod bulk;
#[cfg(feature = "cloud")]
pub(crate) mod cloud;
mod conditional;
mod document;
mod failures;
mod grants;
#[cfg(feature = "cloud")]
mod listing;
mod local;
mod local_file;
mod remote;
mod sink;
pub(crate) mod staging;
pub(crate) mod timeout;
mod upload;

use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::runtime::Handle;
use url::Url;

pub(crate) use self::bulk::Listed;
pub(crate) use self::conditional::Proof;
pub use self::document::{Document, DocumentWrite};
pub use self::failures::Failure;
use self::failures::Failures;
#[cfg(feature = "rest")]
pub(crate) use self::grants::Grant;
use self::grants::Grants;
pub(crate) use self::local::Access;
pub(crate) use self::sink::Sink;
use self::timeout::Timeout;
use crate::{Error, Result};

/// How many requests one operation has in flight.
pub(crate) const CONCURRENCY: usize = 16;
/// A copy or a deletion of many files, whose size is not known beforehand, gets as long as a transfer of so many bytes.
const UNKNOWN_BYTES: u64 = 64 << 20;

/// The host's registry of object stores. It is not asked about local files.
pub trait Stores: Debug + Send + Sync {
    /// The store that serves `url`, or else [`Error::storage`].
    fn store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>>;

    /// Whether the host itself set up the store for `url`, with settings of its own.
    fn is_hosts(&self, url: &Url) -> bool {
        self.store(url).is_ok()
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Storage {
    stores: Arc<dyn Stores>,
    pub(crate) grants: Arc<Grants>,
    pub(crate) timeout: Timeout,
    pub(crate) failures: Arc<Failures>,
    pub(crate) proof: Arc<Proof>,
    /// Drives the uploads of writers whose thread belongs to no runtime.
    runtime: Handle,
}

enum Place {
    Local(PathBuf),
    Remote(Arc<dyn ObjectStore>, Path),
}

/// The path of a location on the local disk.
pub(crate) fn local_path(location: &str) -> Option<PathBuf> {
    let path =
        location.strip_prefix("file://").or_else(|| location.strip_prefix("file:")).unwrap_or(location);
    path.starts_with('/').then(|| path.into())
}

pub(crate) fn name_of(location: &str) -> &str {
    location.rsplit_once('/').map_or(location, |(_, name)| name)
}

impl Storage {
    pub(crate) fn new(stores: Arc<dyn Stores>, timeout: Timeout) -> Self {
        let (grants, failures, proof) = Default::default();
        Self { stores, grants, timeout, failures, proof, runtime: Handle::current() }
    }

    #[cfg(feature = "rest")]
    pub(crate) fn is_hosts(&self, url: &Url) -> bool {
        self.stores.is_hosts(url)
    }

    /// The one location of a folder that a user named by path or URL. A local folder is created.
    pub(crate) async fn folder(&self, name: &str) -> Result<String> {
        let invalid =
            |why: &str| Error::Invalid(format!("a location must be a folder or a URL, but this one {why}"));
        if name.is_empty() {
            return Err(invalid("is empty"));
        }
        let path = if name.contains("://") && !name.starts_with(['/', '.']) {
            let url = Url::parse(name).map_err(|error| invalid(&format!("is malformed: {error}")))?;
            if url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
                return Err(invalid(
                    "has a password, a query or a fragment; give credentials to the object store",
                ));
            }
            if url.scheme() != "file" {
                self.stores.store(&url)?;
                let path = Path::from_url_path(url.path())
                    .map_err(|error| invalid(&format!("is malformed: {error}")))?;
                return Ok(format!("{}://{}/{path}", url.scheme(), url.authority())
                    .trim_end_matches('/')
                    .to_owned());
            }
            url.to_file_path().map_err(|()| invalid("names a file on another host"))?
        } else {
            PathBuf::from(name)
        };
        let path = on_disk(name, move || {
            local::create_folder(&std::path::absolute(&path)?).and_then(|()| path.canonicalize())
        })
        .await?;
        let path = path.to_str().ok_or_else(|| invalid("is not valid UTF-8"))?;
        // PyIceberg cuts a URL at these characters, but takes a bare path as it is.
        let is_bare = path.contains(|c: char| matches!(c, '#' | '?') || c.is_control());
        Ok(if is_bare { path.to_owned() } else { format!("file://{path}") })
    }

    pub(crate) async fn read(&self, location: &str) -> Result<Bytes> {
        match self.place(location)? {
            Place::Local(path) => on_disk(location, || std::fs::read(path).map(Bytes::from)).await,
            Place::Remote(store, path) => {
                self.in_store(location, 0, || async { store.get(&path).await?.bytes().await }).await
            }
        }
    }

    pub(crate) async fn read_ranges(&self, location: &str, ranges: Vec<Range<u64>>) -> Result<Vec<Bytes>> {
        match self.place(location)? {
            Place::Local(path) => on_disk(location, move || local::read_ranges(&path, &ranges)).await,
            Place::Remote(store, path) => {
                let bytes = ranges.iter().map(|range| range.end.saturating_sub(range.start)).sum();
                self.in_store(location, bytes, || store.get_ranges(&path, &ranges)).await
            }
        }
    }

    pub(crate) async fn exists(&self, location: &str) -> Result<bool> {
        match self.place(location)? {
            Place::Local(path) => on_disk(location, move || path.try_exists()).await,
            Place::Remote(store, path) => {
                Ok(if_present(self.in_store(location, 0, || store.head(&path)).await)?.is_some())
            }
        }
    }

    /// Writes new files side by side, so that they share the wait for the disk. Nothing may refer to them yet.
    /// One without bytes was written earlier, and is listed only to be discarded with the others.
    pub(crate) async fn write_all(&self, files: &[(String, Bytes)]) -> Result<()> {
        let files = files.iter().filter(|(_, bytes)| !bytes.is_empty());
        let writes = files.map(|(location, bytes)| self.write(location, bytes.clone()));
        join_all(writes).await.into_iter().collect()
    }

    async fn write(&self, location: &str, bytes: Bytes) -> Result<()> {
        match self.place(location)? {
            Place::Local(path) => on_disk(location, move || local::write(&path, &bytes)).await,
            Place::Remote(store, path) => self
                .in_store(location, bytes.len() as u64, || store.put(&path, bytes.clone().into()))
                .await
                .map(drop),
        }
    }

    /// Renames a file within its folder. If it is gone, someone else already has.
    pub(crate) async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let renamed = match (self.place(from)?, self.place(to)?) {
            (Place::Local(old), Place::Local(new)) => on_disk(from, move || local::rename(&old, &new)).await,
            (Place::Remote(store, old), Place::Remote(_, new)) => {
                self.in_store(from, UNKNOWN_BYTES, || store.rename(&old, &new)).await
            }
            _ => Err(Error::Invalid(format!("{from} and {to} are in different stores"))),
        };
        if_present(renamed).map(drop)
    }

    /// Deletes a file, if it is there.
    pub(crate) async fn delete(&self, location: &str) -> Result<()> {
        let deleted = match self.place(location)? {
            Place::Local(path) => on_disk(location, move || local::delete(&path)).await,
            Place::Remote(store, path) => self.in_store(location, 0, || store.delete(&path)).await,
        };
        if_present(deleted).map(drop)
    }

    /// Deletes a file that nothing refers to; a failure only wastes space.
    pub(crate) async fn discard(&self, location: &str) {
        if let Err(error) = self.delete(location).await {
            tracing::warn!(%error, "an unused file was left behind");
        }
    }

    /// The same, without waiting for an object store.
    pub(crate) async fn discard_soon(&self, location: String) {
        if local_path(&location).is_some() {
            return self.discard(&location).await;
        }
        let storage = self.clone();
        tokio::spawn(async move { storage.discard(&location).await });
    }

    fn place(&self, location: &str) -> Result<Place> {
        if let Some(path) = local_path(location) {
            return Ok(Place::Local(path));
        }
        let (scheme, rest) =
            location.split_once("://").ok_or_else(|| Error::storage(location, "not a URL"))?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let url = Url::parse(&format!("{scheme}://{authority}/"))
            .map_err(|error| Error::storage(location, error))?;
        let path = Path::parse(path).map_err(|error| Error::storage(location, error))?;
        let granted = self.grants.find(location).map(|grant| Arc::clone(&grant.store));
        Ok(Place::Remote(granted.map_or_else(|| self.stores.store(&url), Ok)?, path))
    }
}

/// Turns a missing file into `None`.
pub(crate) fn if_present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Missing(_)) => Ok(None),
        other => other.map(Some),
    }
}

async fn on_disk<T: Send + 'static>(
    location: &str,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    match tokio::task::spawn_blocking(work).await.map_err(|error| Error::storage(location, error))? {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::Missing(location.to_owned())),
        other => other.map_err(|error| Error::storage(location, error)),
    }
}
