//! What a catalog says about the store of a table: where it is, how it encrypts, and the credentials that it vends.
//!
//! Those stay in memory, and are never printed. Every load of the table renews them. A request that finds them near
//! their end, or refused, loads the table first.

use std::collections::HashMap;
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use datafusion_pipes_auth::renewal_time;
use iceberg::spec::TableMetadata;
use iceberg_catalog_rest::StorageCredential;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::azure::{AzureCredential, MicrosoftAzureBuilder};
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::{CredentialProvider, ObjectStore};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::time::Instant;
use url::Url;

use super::RestCatalog;
use crate::catalog::Managed;
use crate::metadata::folders;
use crate::storage::cloud::{Cloud, amazon, shared};
use crate::storage::{Grant, Storage};
use crate::{BoxError, Error, Result, TableName};

/// Assumed when the catalog states no end.
const DEFAULT_LIFETIME: Duration = Duration::from_mins(10);
const REMOTE_SIGNING: &str = "the catalog offers only remote signing for these files, which is not supported; have it \
                              vend credentials, or use your own with vended_credentials = 'false'";

pub(super) struct Leases {
    catalog: Weak<RestCatalog>,
    storage: Storage,
    /// Whether the catalog is asked for credentials.
    vends: bool,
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
    /// `None` if the settings hold no credentials.
    renew_at: Option<Instant>,
}

fn says_where(setting: &str) -> bool {
    matches!(setting, "s3.endpoint" | "s3.region" | "client.region")
}

impl Leases {
    pub(super) fn new(catalog: Weak<RestCatalog>, storage: &Storage, vends: bool) -> Self {
        Self { catalog, storage: storage.clone(), vends, by_folder: Mutex::default() }
    }

    /// Puts to use the `settings` of the catalog and of a table, and whatever credentials came with that.
    pub(super) fn renew(
        &self,
        table: &TableName,
        metadata: &TableMetadata,
        settings: &HashMap<String, String>,
        mut offers: Vec<StorageCredential>,
    ) -> Result<()> {
        let home = metadata.location().trim_end_matches('/');
        let elsewhere = folders::chosen(metadata).filter(|folder| !folder.starts_with(&format!("{home}/")));
        let own: Vec<&str> = elsewhere.chain([home]).collect();
        let mut folders: HashMap<_, _> = own.iter().map(|&folder| (folder, settings.clone())).collect();
        offers.sort_by_key(|offer| offer.prefix.len());
        for StorageCredential { prefix, config } in &offers {
            // A prefix around the table, such as its bucket, is shared with tables for which these keys are no good.
            let inside: Vec<_> = own.iter().copied().filter(|folder| folder.starts_with(prefix)).collect();
            for folder in if inside.is_empty() { vec![prefix.trim_end_matches('/')] } else { inside } {
                folders.insert(folder, settings.clone().into_iter().chain(config.clone()).collect());
            }
        }
        for (folder, mut settings) in folders {
            if !self.vends {
                settings.retain(|name, _| says_where(name) || name.starts_with("s3.sse."));
            }
            if let Some(keys) = Keys::new(table, folder, settings).filter(|keys| self.has_use_for(keys)) {
                self.lease(folder, keys).map_err(|error| Error::storage(folder, error))?;
            }
        }
        Ok(())
    }

    /// A store that the host has registered knows where it is, but cannot be told how to encrypt.
    fn has_use_for(&self, keys: &Keys) -> bool {
        let is_placed = keys.settings.keys().any(|name| says_where(name)) || keys.signs_remotely();
        let needs_client = keys.encryption().is_some() || is_placed && !self.storage.is_hosts(&keys.bucket);
        keys.renew_at.is_some() || needs_client && matches!(Cloud::of(&keys.bucket), Some(Cloud::Amazon))
    }

    fn lease(&self, folder: &str, keys: Keys) -> object_store::Result<()> {
        let mut all = self.by_folder.lock();
        let is_alike = |(lease, _): &&Leased| lease.keys.lock().client_settings() == keys.client_settings();
        if let Some((lease, grant)) = all.get(folder).filter(is_alike) {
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
    /// `None` unless the folder is in a cloud.
    fn new(table: &TableName, folder: &str, settings: HashMap<String, String>) -> Option<Self> {
        let mut bucket = Url::parse(folder).ok()?;
        bucket.set_path("");
        let keys = Self { table: table.clone(), bucket, settings, renew_at: None };
        let end_ms = match Cloud::of(&keys.bucket)? {
            Cloud::Amazon => keys.amazon().map(|_| keys.get("s3.session-token-expires-at-ms")),
            Cloud::Google => keys.google().map(|_| keys.get("gcs.oauth2.token-expires-at")),
            Cloud::Azure => keys.azure().map(|_| keys.of_account("adls.sas-token-expires-at-ms")),
        };
        let Some(end_ms) = end_ms else { return Some(keys) };
        let left_ms = end_ms
            .and_then(|end| end.parse::<i64>().ok()?.checked_sub(chrono::Utc::now().timestamp_millis()));
        let lifetime =
            left_ms.map_or(DEFAULT_LIFETIME, |left| Duration::from_millis(left.max(0).unsigned_abs()));
        Some(Self { renew_at: renewal_time(lifetime), ..keys })
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// What is fixed once a client is built.
    fn client_settings(&self) -> (bool, [Option<&str>; 5]) {
        let names = ["s3.endpoint", "s3.region", "client.region", "s3.sse.type", "s3.sse.key"];
        (self.renew_at.is_some() || self.signs_remotely(), names.map(|name| self.get(name)))
    }

    fn signs_remotely(&self) -> bool {
        self.get("s3.remote-signing-enabled").is_some_and(|enabled| enabled.eq_ignore_ascii_case("true"))
    }

    fn encryption(&self) -> Option<String> {
        self.get("s3.sse.type").map(str::to_ascii_lowercase).filter(|kind| kind != "none")
    }

    /// Has S3 encrypt what `builder` writes, as the catalog asks.
    fn encrypting(&self, builder: AmazonS3Builder) -> object_store::Result<AmazonS3Builder> {
        let key = self.get("s3.sse.key");
        let algorithm = match self.encryption().as_deref() {
            None => return Ok(builder),
            Some("s3") => "AES256",
            Some("kms") => "aws:kms",
            Some("dsse-kms") => "aws:kms:dsse",
            Some("custom") => return Ok(builder.with_ssec_encryption(key.unwrap_or_default())),
            Some(other) => {
                return Err(refusal(format!("the catalog asks for the unknown s3.sse.type {other}")));
            }
        };
        let builder = builder.with_config("aws_server_side_encryption".parse()?, algorithm);
        Ok(match key.filter(|_| algorithm != "AES256") {
            Some(key) => builder.with_config("aws_sse_kms_key_id".parse()?, key),
            None => builder,
        })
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
                let mut builder = keys.encrypting(amazon(bucket))?;
                if let Some(region) = keys.get("s3.region").or(keys.get("client.region")) {
                    builder = builder.with_region(region);
                }
                if let Some(endpoint) = keys.get("s3.endpoint") {
                    builder = builder
                        .with_config(AmazonS3ConfigKey::S3Endpoint, endpoint)
                        .with_virtual_hosted_style_request(false)
                        .with_allow_http(endpoint.starts_with("http://"));
                }
                if keys.renew_at.is_some() || keys.signs_remotely() {
                    builder = builder.with_credentials(self.provider(Keys::amazon));
                }
                builder.build().map(shared)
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
            || refusal(if keys.signs_remotely() { REMOTE_SIGNING } else { "the catalog sent no keys" });
        (self.select)(&keys).map(Arc::new).ok_or_else(missing)
    }
}

impl<C> fmt::Debug for Provider<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("VendedCredentials")
    }
}

fn refusal(why: impl Into<BoxError>) -> object_store::Error {
    object_store::Error::Generic { store: "vended", source: why.into() }
}
