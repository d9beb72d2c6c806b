//! Finds the object store for a URL among the host's. With the `cloud` feature, a bucket that has none is given one.

use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_pipes_source as source;
use datafusion_pipes_table::{Error, Result, Stores};
use object_store::ObjectStore;
use url::{Position, Url};

use super::Context;

#[derive(Debug)]
pub(crate) struct HostStores {
    runtime: Arc<RuntimeEnv>,
    /// By container and account. The host's registry ignores a URL's user part, which for Azure is the container.
    #[cfg(feature = "cloud")]
    containers: parking_lot::Mutex<std::collections::HashMap<String, Arc<dyn ObjectStore>>>,
}

impl HostStores {
    pub(crate) fn new(runtime: Arc<RuntimeEnv>) -> Self {
        Self {
            runtime,
            #[cfg(feature = "cloud")]
            containers: parking_lot::Mutex::default(),
        }
    }

    #[cfg(feature = "cloud")]
    fn in_cloud(&self, url: &Url) -> Option<object_store::Result<Arc<dyn ObjectStore>>> {
        use datafusion_pipes_table::cloud_store;
        if url.username().is_empty() {
            let register =
                |store: &Arc<dyn ObjectStore>| _ = self.runtime.register_object_store(url, Arc::clone(store));
            return Some(cloud_store(url)?.inspect(register));
        }
        let container = format!("{}@{}", url.username(), url.host_str()?);
        let mut containers = self.containers.lock();
        if let Some(store) = containers.get(&container) {
            return Some(Ok(Arc::clone(store)));
        }
        Some(cloud_store(url)?.inspect(|store| _ = containers.insert(container, Arc::clone(store))))
    }
}

impl Context {
    /// The files that a path, a glob or a URL names.
    pub(crate) async fn expand(&self, pattern: &str) -> source::Result<source::Listing> {
        source::expand(pattern, &|url: &Url| Ok(self.stores.store(url)?)).await
    }
}

impl Stores for HostStores {
    fn store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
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
