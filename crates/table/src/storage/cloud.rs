//! Clients of S3, Google Cloud Storage and Azure, configured by the variables that each cloud's own tools read.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion_pipes_auth::{Aws, Profile};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{CredentialProvider, ObjectStore};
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
        Cloud::Amazon => amazon(&bucket).build().map(shared),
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

/// A client of S3 with the settings and the keys of the environment, or else of the profile.
pub(crate) fn amazon(bucket: &str) -> AmazonS3Builder {
    let (mut builder, profile) = (AmazonS3Builder::from_env(), Profile::current());
    for (key, value) in
        [(AmazonS3ConfigKey::Region, profile.region), (AmazonS3ConfigKey::Endpoint, profile.endpoint)]
    {
        if let (None, Some(value)) = (builder.get_config_value(&key), value) {
            builder = builder.with_config(key, value);
        }
    }
    builder.with_url(bucket).with_http_connector(LenientListings).with_credentials(Arc::new(Chain::default()))
}

#[derive(Debug, Default)]
struct Chain(Aws);

#[async_trait]
impl CredentialProvider for Chain {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let keys = self.0.keys().await;
        let keys =
            keys.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })?;
        let (key_id, secret_key, token) = (keys.access_key_id, keys.secret_access_key, keys.session_token);
        Ok(Arc::new(AwsCredential { key_id, secret_key, token }))
    }
}
