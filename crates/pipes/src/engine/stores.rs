//! Finds the object store for a URL among the host's.

use std::sync::Arc;

use datafusion::error::DataFusionError;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion_pipes_table::{Error, Result, Stores};
use object_store::ObjectStore;
use url::{Position, Url};

#[derive(Debug)]
pub(super) struct HostStores(pub(super) Arc<RuntimeEnv>);

impl Stores for HostStores {
    fn store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        // The user name and the password stay out of the message.
        let bucket = || format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPort]);
        self.0.object_store_registry.get_store(url).map_err(|cause| match cause {
            // DataFusion's own registry calls this a bug, and quotes the whole URL.
            DataFusionError::Internal(_) => Error::storage(
                bucket(),
                "the session has no object store for it; register one with register_object_store",
            ),
            cause => Error::storage(bucket(), cause),
        })
    }
}
