//! Finds the object store for a URL among the host's. With the `cloud` feature, a bucket that has none is given one.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_pipes_source as source;
use datafusion_pipes_table::{Error, Result, Stores};
use object_store::ObjectStore;
use parking_lot::Mutex;
use url::{Position, Url};

use super::Context;

/// The location of every warehouse in memory.
pub(crate) const IN_MEMORY: &str = "pipes-memory://warehouse";

#[derive(Debug)]
pub(crate) struct HostStores {
    runtime: Arc<RuntimeEnv>,
    /// That of a warehouse in memory. The host does not have it, so two such warehouses stay apart.
    memory: Option<Arc<dyn ObjectStore>>,
    /// Those that were made here, by scheme and authority. The host's registry ignores a URL's user part, which for
    /// Azure is the container.
    made: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
}

impl HostStores {
    pub(crate) fn new(runtime: Arc<RuntimeEnv>, memory: Option<Arc<dyn ObjectStore>>) -> Self {
        Self { runtime, memory, made: Mutex::default() }
    }

    #[cfg(feature = "cloud")]
    fn in_cloud(&self, url: &Url) -> Option<object_store::Result<Arc<dyn ObjectStore>>> {
        let mut made = self.made.lock();
        if let Some(store) = made.get(&key_of(url)) {
            return Some(Ok(Arc::clone(store)));
        }
        Some(datafusion_pipes_table::cloud_store(url)?.inspect(|store| {
            made.insert(key_of(url), Arc::clone(store));
            if url.username().is_empty() {
                self.runtime.register_object_store(url, Arc::clone(store));
            }
        }))
    }
}

fn key_of(url: &Url) -> String {
    format!("{}://{}@{}", url.scheme(), url.username(), &url[Position::BeforeHost..Position::AfterPort])
}

impl Context {
    /// The store from which to read the inputs at `url`.
    pub(crate) fn input_store(&self, url: &Url) -> Result<source::Store, source::BoxError> {
        Ok(source::Store { client: self.stores.store(url)?, timeout: self.warehouse.request_timeout() })
    }

    /// The files that a path, a glob or a URL names.
    pub(crate) async fn expand(&self, pattern: &str) -> source::Result<source::Listing> {
        source::expand(pattern, &|url| self.input_store(url)).await
    }
}

impl Stores for HostStores {
    fn is_hosts(&self, url: &Url) -> bool {
        let is_made_here =
            |store: &_| self.made.lock().get(&key_of(url)).is_some_and(|made| Arc::ptr_eq(made, store));
        self.runtime.object_store_registry.get_store(url).is_ok_and(|store| !is_made_here(&store))
    }

    fn store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if let Some(memory) = self.memory.as_ref().filter(|_| url.as_str().starts_with(IN_MEMORY)) {
            return Ok(Arc::clone(memory));
        }
        // The user name and the password stay out of the message.
        let bucket = || format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
        match self.runtime.object_store_registry.get_store(url) {
            Ok(store) => Ok(store),
            // DataFusion's own registry calls a missing store a bug, and quotes the whole URL.
            Err(DataFusionError::Internal(_)) => {
                #[cfg(feature = "cloud")]
                if let Some(store) = self.in_cloud(url) {
                    return store.map_err(|cause| Error::storage(bucket(), cause));
                }
                Err(Error::storage(
                    bucket(),
                    "the session has no object store for it; use a local path, or s3://, gs:// or az:// with the \
                     `cloud` feature, or register a store with register_object_store",
                ))
            }
            Err(cause) => Err(Error::storage(bucket(), cause)),
        }
    }
}
