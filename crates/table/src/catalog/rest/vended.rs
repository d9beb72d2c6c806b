//! The storage credentials that a catalog vends with a table. They stay in memory, and are never printed.
//!
//! Every load of the table renews them. A request that finds them near their end, or refused, loads the table first.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use iceberg_catalog_rest::LoadTableResult;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::{AzureCredential, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::{CredentialProvider, ObjectStore};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::time::Instant;
use url::Url;

use super::RestCatalog;
use super::client::renewal_time;
use crate::catalog::Managed;
use crate::storage::cloud::{Cloud, shared};
use crate::storage::{Grant, Storage};
use crate::{Error, Result, TableName};

/// Assumed when the catalog states no end.
const DEFAULT_LIFETIME: Duration = Duration::from_mins(10);

pub(super) struct Leases {
    catalog: Weak<RestCatalog>,
    storage: Storage,
    by_folder: Mutex<HashMap<String, Leased>>,
}

/// Credentials, and the store that uses them.
type Leased = (Arc<Lease>, Arc<Grant>);

/// The credentials for one folder.
struct Lease {
    catalog: Weak<RestCatalog>,
    keys: Mutex<Arc<Keys>>,
    is_refused: Arc<AtomicBool>,
    renewing: tokio::sync::Mutex<()>,
}

struct Keys {
    /// The table that they came with.
    table: TableName,
    bucket: Url,
    /// Under Iceberg's names.
    settings: HashMap<String, String>,
    renew_at: Option<Instant>,
}

impl Leases {
    pub(super) fn new(catalog: Weak<RestCatalog>, storage: Storage) -> Self {
        Self { catalog, storage, by_folder: Mutex::default() }
    }

    /// Puts to use whatever credentials came with a table.
    pub(super) fn renew(&self, table: &TableName, loaded: &LoadTableResult) -> Result<()> {
        let home = loaded.metadata.location().trim_end_matches('/');
        let mut offers: Vec<_> = loaded.storage_credentials.iter().flatten().collect();
        offers.sort_by_key(|offer| offer.prefix.len());
        // A prefix around the table, such as its bucket, is shared with tables for which these keys are no good.
        let mut folders = HashMap::from([(home, loaded.config.clone())]);
        for offer in offers {
            let folder =
                if home.starts_with(&offer.prefix) { home } else { offer.prefix.trim_end_matches('/') };
            folders.insert(folder, loaded.config.clone().into_iter().chain(offer.config.clone()).collect());
        }
        for (folder, settings) in folders {
            if let Some(keys) = Keys::new(table, folder, settings) {
                self.lease(folder, keys).map_err(|error| Error::storage(folder, error))?;
            }
        }
        Ok(())
    }

    fn lease(&self, folder: &str, keys: Keys) -> object_store::Result<()> {
        let mut all = self.by_folder.lock();
        if let Some((lease, grant)) = all.get(folder) {
            *lease.keys.lock() = Arc::new(keys);
            lease.is_refused.store(false, Ordering::Release);
            self.storage.grants.insert(folder, grant);
            return Ok(());
        }
        let lease = Arc::new(Lease {
            catalog: Weak::clone(&self.catalog),
            keys: Mutex::new(Arc::new(keys)),
            is_refused: Arc::default(),
            renewing: tokio::sync::Mutex::default(),
        });
        let grant = Arc::new(Grant { store: lease.store()?, is_refused: Arc::clone(&lease.is_refused) });
        self.storage.grants.insert(folder, &grant);
        all.insert(folder.to_owned(), (lease, grant));
        Ok(())
    }
}

impl Keys {
    /// `None` unless the settings hold credentials for the folder's cloud.
    fn new(table: &TableName, folder: &str, settings: HashMap<String, String>) -> Option<Self> {
        let mut bucket = Url::parse(folder).ok()?;
        bucket.set_path("");
        let keys = Self { table: table.clone(), bucket, settings, renew_at: None };
        let end_ms = match Cloud::of(&keys.bucket)? {
            Cloud::Amazon => keys.amazon().map(|_| keys.get("s3.session-token-expires-at-ms")),
            Cloud::Google => keys.google().map(|_| keys.get("gcs.oauth2.token-expires-at")),
            Cloud::Azure => keys.azure().map(|_| keys.of_account("adls.sas-token-expires-at-ms")),
        }?;
        let left_ms = end_ms
            .and_then(|end| end.parse::<i64>().ok()?.checked_sub(chrono::Utc::now().timestamp_millis()));
        let lifetime =
            left_ms.map_or(DEFAULT_LIFETIME, |left| Duration::from_millis(left.max(0).unsigned_abs()));
        Some(Self { renew_at: renewal_time(lifetime), ..keys })
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// Catalogs put either the host of an Azure account or its bare name after a setting's.
    fn of_account(&self, name: &str) -> Option<&str> {
        let host = self.bucket.host_str()?;
        self.get(&format!("{name}.{host}"))
            .or_else(|| self.get(&format!("{name}.{}", host.split('.').next()?)))
    }

    fn amazon(&self) -> Option<AwsCredential> {
        Some(AwsCredential {
            key_id: self.get("s3.access-key-id")?.to_owned(),
            secret_key: self.get("s3.secret-access-key")?.to_owned(),
            token: self.get("s3.session-token").map(str::to_owned),
        })
    }

    fn google(&self) -> Option<GcpCredential> {
        Some(GcpCredential { bearer: self.get("gcs.oauth2.token")?.to_owned() })
    }

    fn azure(&self) -> Option<AzureCredential> {
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let pairs = self.of_account("adls.sas-token")?.trim_start_matches('?').split('&');
        let pairs = pairs
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (decoded(name), decoded(value)));
        Some(AzureCredential::SASToken(pairs.collect()))
    }
}

impl Lease {
    /// What the catalog leaves unsaid, such as a region, comes from the environment.
    fn store(self: &Arc<Self>) -> object_store::Result<Arc<dyn ObjectStore>> {
        let keys = Arc::clone(&self.keys.lock());
        let bucket = keys.bucket.as_str();
        match Cloud::of(&keys.bucket) {
            Some(Cloud::Amazon) | None => {
                let mut builder = AmazonS3Builder::from_env().with_url(bucket);
                if let Some(region) = keys.get("s3.region").or(keys.get("client.region")) {
                    builder = builder.with_region(region);
                }
                if let Some(endpoint) = keys.get("s3.endpoint") {
                    builder = builder
                        .with_config(AmazonS3ConfigKey::S3Endpoint, endpoint)
                        .with_virtual_hosted_style_request(false)
                        .with_allow_http(endpoint.starts_with("http://"));
                }
                builder.with_credentials(self.provider(Keys::amazon)).build().map(shared)
            }
            Some(Cloud::Google) => {
                let builder = GoogleCloudStorageBuilder::from_env().with_url(bucket);
                builder.with_credentials(self.provider(Keys::google)).build().map(shared)
            }
            Some(Cloud::Azure) => {
                let builder = MicrosoftAzureBuilder::from_env().with_url(bucket);
                builder.with_credentials(self.provider(Keys::azure)).build().map(shared)
            }
        }
    }

    fn provider<C: Send + Sync + 'static>(
        self: &Arc<Self>,
        select: fn(&Keys) -> Option<C>,
    ) -> Arc<dyn CredentialProvider<Credential = C>> {
        Arc::new(Provider { lease: Arc::clone(self), select })
    }

    /// If they cannot be renewed, those at hand may yet do.
    async fn current(&self) -> Arc<Keys> {
        let due = || {
            let keys = self.keys.lock();
            let is_old = keys.renew_at.is_some_and(|due| due <= Instant::now());
            (is_old || self.is_refused.load(Ordering::Acquire)).then(|| keys.table.clone())
        };
        if due().is_some() {
            let _alone = self.renewing.lock().await;
            if let Some((table, catalog)) = due().zip(self.catalog.upgrade())
                && let Err(error) = catalog.load(&table).await
            {
                tracing::warn!(%error, %table, "the credentials for a table's files could not be renewed");
            }
        }
        Arc::clone(&self.keys.lock())
    }
}

struct Provider<C> {
    lease: Arc<Lease>,
    select: fn(&Keys) -> Option<C>,
}

#[async_trait]
impl<C: Send + Sync> CredentialProvider for Provider<C> {
    type Credential = C;

    async fn get_credential(&self) -> object_store::Result<Arc<C>> {
        let keys = self.lease.current().await;
        let missing =
            || object_store::Error::Generic { store: "vended", source: "the catalog sent no keys".into() };
        (self.select)(&keys).map(Arc::new).ok_or_else(missing)
    }
}

impl<C> fmt::Debug for Provider<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("VendedCredentials")
    }
}
