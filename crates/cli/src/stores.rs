//! Gives every statement the S3, Google Cloud Storage and Azure buckets that it names.
//!
//! A store is built when its URL is first used, from the variables that the cloud's own tools read.

use std::sync::Arc;

use datafusion_pipes::datafusion::error::{DataFusionError, Result};
use datafusion_pipes::datafusion::execution::object_store::{
    DefaultObjectStoreRegistry, ObjectStoreRegistry,
};
use datafusion_pipes::datafusion::object_store::ObjectStore;
use datafusion_pipes::datafusion::object_store::aws::AmazonS3Builder;
use datafusion_pipes::datafusion::object_store::azure::MicrosoftAzureBuilder;
use datafusion_pipes::datafusion::object_store::gcp::GoogleCloudStorageBuilder;
use url::Url;

#[derive(Debug, Default)]
pub(crate) struct CloudStores(DefaultObjectStoreRegistry);

impl ObjectStoreRegistry for CloudStores {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.0.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        self.0.get_store(url).or_else(|_| {
            let store = from_environment(url)?;
            // The registry ignores the user part, which for Azure is the container.
            if url.username().is_empty() {
                self.0.register_store(url, store.clone());
            }
            Ok(store)
        })
    }
}

fn from_environment(url: &Url) -> Result<Arc<dyn ObjectStore>> {
    Ok(match url.scheme() {
        "s3" | "s3a" => Arc::new(AmazonS3Builder::from_env().with_url(url.as_str()).build()?),
        "gs" => Arc::new(GoogleCloudStorageBuilder::from_env().with_url(url.as_str()).build()?),
        "az" | "azure" | "abfs" | "abfss" => {
            Arc::new(MicrosoftAzureBuilder::from_env().with_url(url.as_str()).build()?)
        }
        scheme => {
            return Err(DataFusionError::Plan(format!(
                "{scheme}:// URLs are not supported; use a local path, or s3://, gs:// or az://"
            )));
        }
    })
}
