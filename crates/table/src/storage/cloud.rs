//! Clients of S3, Google Cloud Storage and Azure, configured by the variables that each cloud's own tools read.

use std::sync::Arc;

use object_store::ObjectStore;
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use url::Url;

use super::listing::LenientListings;

#[derive(Clone, Copy)]
pub(crate) enum Cloud {
    Amazon,
    Google,
    Azure,
}

impl Cloud {
    pub(crate) fn of(url: &Url) -> Option<Self> {
        match url.scheme() {
            "s3" | "s3a" => Some(Self::Amazon),
            "gs" => Some(Self::Google),
            "az" | "azure" | "abfs" | "abfss" => Some(Self::Azure),
            _ => None,
        }
    }
}

/// A new client of the bucket of `url`; `None` if its scheme is no cloud's. It sends nothing yet.
pub fn cloud_store(url: &Url) -> Option<object_store::Result<Arc<dyn ObjectStore>>> {
    let bucket = format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPort]);
    Some(match Cloud::of(url)? {
        Cloud::Amazon => AmazonS3Builder::from_env()
            .with_url(bucket)
            .with_http_connector(LenientListings)
            .build()
            .map(shared),
        Cloud::Google => GoogleCloudStorageBuilder::from_env()
            .with_url(bucket)
            .with_http_connector(LenientListings)
            .build()
            .map(shared),
        Cloud::Azure => {
            // The user part is the container. A password would be quoted in an error.
            let mut container = url.clone();
            container.set_password(None).ok();
            MicrosoftAzureBuilder::from_env()
                .with_url(&container[..url::Position::BeforePath])
                .build()
                .map(shared)
        }
    })
}

pub(crate) fn shared(store: impl ObjectStore) -> Arc<dyn ObjectStore> {
    Arc::new(store)
}
