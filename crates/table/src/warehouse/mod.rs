//! A folder or a prefix that holds a catalog, tables and documents. Several processes may use it at once.

mod databases;
mod drop;
mod health;
mod managed;
mod options;
mod properties;
mod table;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use uuid::Uuid;

pub use self::databases::Database;
use self::databases::Databases;
pub(crate) use self::drop::{DRAFT_PREFIX, replacing, ticket};
pub use self::health::Health;
pub use self::options::WarehouseOptions;
pub(crate) use self::properties::{DELETE_OLD_METADATA, TARGET_FILE_SIZE};
pub(crate) use self::table::Version;
pub use self::table::{Format, IfExists, Table};
use crate::catalog::{Backoff, Catalog};
use crate::metadata::cache::Cache;
use crate::metadata::file::Metadata;
use crate::metadata::manifests::Manifests;
use crate::storage::timeout::Timeout;
use crate::storage::{Proof, Storage};
use crate::{Document, Error, Result, Stores, TableName};

type Observer = Box<dyn Fn(&Table) + Send + Sync>;

/// Queues this process's changes to one table, and holds the writer id that they share. A change that ends in
/// doubt does not put the id back, so that the next one cannot mistake its late arrival for its own.
///
/// With the id goes the version that its last change ended on.
pub(crate) type ChangeQueue = Arc<tokio::sync::Mutex<Option<(Uuid, Weak<Version>)>>>;

/// An open warehouse. Clones share their connection and their caches.
#[derive(Clone)]
pub struct Warehouse {
    pub(crate) shared: Arc<Shared>,
    pub(crate) retry_deadline: Duration,
}

pub(crate) struct Shared {
    root: String,
    pub(crate) storage: Storage,
    pub(crate) catalog: Arc<dyn Catalog>,
    databases: Mutex<Databases>,
    pub(crate) manifests: Manifests,
    pub(crate) cache: Arc<Cache>,
    pub(crate) change_queues: Mutex<HashMap<Uuid, ChangeQueue>>,
    pub(crate) observer: OnceLock<Observer>,
    documents: Mutex<HashMap<String, Document>>,
}

impl Warehouse {
    /// Opens the warehouse in a folder or at an object-store URL, creating it if need be.
    pub async fn open(location: &str, stores: Arc<dyn Stores>) -> Result<Self> {
        Self::open_with(location, stores, &WarehouseOptions::default()).await
    }

    /// The same, with other options than the default ones.
    pub async fn open_with(
        location: &str,
        stores: Arc<dyn Stores>,
        options: &WarehouseOptions,
    ) -> Result<Self> {
        let timeout = Timeout(options.request_timeout);
        let mut storage = Storage::new(stores, timeout);
        let root = storage.folder(location).await?;
        storage.proof = Arc::new(Proof::in_warehouse(&root));
        let catalog = Box::pin(options::open_catalog(&storage, &root, options.catalog.as_deref())).await?;
        let cache = Arc::new(Cache::new(options.cache_bytes, options.cache_memory.clone()));
        let shared = Shared {
            root,
            manifests: Manifests::new(storage.clone(), Arc::clone(&cache)),
            storage,
            catalog,
            databases: Mutex::default(),
            cache,
            change_queues: Mutex::default(),
            observer: OnceLock::new(),
            documents: Mutex::default(),
        };
        Ok(Self { shared: Arc::new(shared), retry_deadline: timeout.deadline() })
    }

    /// Sets how long a change is retried through conflicts and lost replies. The default is four request timeouts.
    pub fn with_retry_deadline(self, retry_deadline: Duration) -> Self {
        Self { retry_deadline, ..self }
    }

    /// How long a catalog or an object store may take over one request.
    pub fn request_timeout(&self) -> Duration {
        self.shared.storage.timeout.0
    }

    /// Has `observer` shown each version that a change through this warehouse makes. Only the first call counts.
    pub fn observe(&self, observer: impl Fn(&Table) + Send + Sync + 'static) {
        self.shared.observer.get_or_init(|| Box::new(observer));
    }

    /// Its folder or prefix, without credentials.
    pub fn location(&self) -> &str {
        &self.shared.root
    }

    /// The namespaces of its own catalog, sorted.
    pub async fn namespaces(&self) -> Result<Vec<String>> {
        self.database(None)?.namespaces().await
    }

    /// The [tables](Database::tables) in one of those.
    pub async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        self.database(None)?.tables(namespace).await
    }

    /// The latest version of a table. Costs one look at the catalog when it has not changed.
    pub async fn load_table(&self, name: &TableName) -> Result<Option<Table>> {
        loop {
            match self.load_even_if_dropped(name).await? {
                Some(table) if table.ledger().is_dropped => self.finish_drop(&table).await?,
                other => return Ok(other),
            }
        }
    }

    /// The version that this process last loaded or committed, if that is still in memory.
    pub fn last_seen(&self, name: &TableName) -> Option<Table> {
        let version = self.shared.cache.get(&version_key(name))?;
        Some(Table { warehouse: self.clone(), version })
    }

    /// The document of this name.
    pub fn document(&self, name: &str) -> Document {
        let mut documents = self.shared.documents.lock();
        let document = documents.entry(name.to_owned()).or_insert_with(|| {
            let mut folder = slug(name);
            if folder != name {
                folder = format!("{folder}-{:032x}", twox_hash::XxHash3_128::oneshot(name.as_bytes()));
            }
            Document::new(self.shared.storage.clone(), format!("{}/documents/{folder}", self.shared.root))
        });
        document.clone()
    }

    async fn load_even_if_dropped(&self, name: &TableName) -> Result<Option<Table>> {
        if let Some(catalog) = self.managed(name)? {
            return self.load_from(catalog.as_ref(), name).await;
        }
        let mut vanished = None;
        loop {
            let Some(location) = self.shared.catalog.locate(name).await? else {
                self.forget(name);
                return Ok(None);
            };
            if let Some(known) = self.last_seen(name).filter(|known| known.version.location == location) {
                return Ok(Some(known));
            }
            match self.shared.storage.read(&location).await {
                // Dropping or replacing the table has just deleted the file; the catalog knows what came next.
                Err(Error::Missing(_)) if vanished.as_ref() != Some(&location) => vanished = Some(location),
                file => {
                    let metadata = Metadata::parse(&location, &file?)?;
                    return Ok(Some(self.remember(Version::new(name.clone(), location, metadata)?)));
                }
            }
        }
    }

    /// Caches a version, so that the next load need not read its metadata file.
    pub(crate) fn remember(&self, version: Version) -> Table {
        version.hold_segments(&self.shared.cache);
        let (key, bytes) = (version_key(&version.name), version.bytes());
        Table { warehouse: self.clone(), version: self.shared.cache.insert(&key, version, bytes) }
    }

    fn forget(&self, name: &TableName) {
        self.shared.cache.remove(&version_key(name));
    }

    /// The backoff for one change to `table`.
    pub(crate) fn backoff<'a>(&self, table: &'a TableName) -> Backoff<'a> {
        Backoff::new(self.retry_deadline, table)
    }

    /// The folder of a table's position segments. It is outside the table's own, where another engine would take segments for orphans.
    pub(crate) fn segment_folder(&self, table: Uuid) -> String {
        format!("{}/positions/{table}", self.shared.root)
    }

    /// The name only helps people find the folder; the UUID makes it unique.
    pub(crate) fn table_folder(&self, name: &TableName, table: Uuid) -> String {
        format!("{}/tables/{}.{}-{table}", self.shared.root, slug(&name.namespace), slug(&name.name))
    }
}

impl fmt::Debug for Warehouse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Warehouse").field(&self.shared.root).finish()
    }
}

pub(crate) fn is_internal(table: &str) -> bool {
    table.starts_with('$')
}

/// The cache's key for the latest version of a table. Its other keys are locations.
fn version_key(table: &TableName) -> String {
    format!("{table:?}")
}

/// A shortened form of a name that is safe in any path, URL or glob.
fn slug(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    if name.is_empty() { "_".to_owned() } else { name.chars().take(40).map(safe).collect() }
}
