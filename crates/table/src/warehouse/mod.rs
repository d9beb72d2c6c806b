//! A folder or a prefix that holds a catalog, tables and documents. Several processes may use it at once.

mod draft;
mod lifecycle;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use iceberg::io::FileIO;
use iceberg::spec::TableMetadata;
use parking_lot::Mutex;
use uuid::Uuid;

pub(crate) use self::draft::DRAFT_PREFIX;
pub use self::lifecycle::{IfExists, TableSpec};
use crate::cache::Cache;
use crate::catalog::{Catalog, DocumentCatalog, SqliteCatalog};
use crate::commit::Lane;
use crate::manifests::Manifests;
use crate::position::{CACHED_POSITIONS, Entries};
use crate::storage::{Storage, local_path};
use crate::table::Version;
use crate::{Document, Error, Result, Stores, Table, TableName};

const DEFAULT_RETRY_DEADLINE: Duration = Duration::from_mins(1);

type Observer = Box<dyn Fn(&Table) + Send + Sync>;

/// An open warehouse. Clones share their connection and their caches.
#[derive(Clone)]
pub struct Warehouse {
    pub(crate) shared: Arc<Shared>,
    pub(crate) retry_deadline: Duration,
}

pub(crate) struct Shared {
    root: String,
    pub(crate) storage: Storage,
    pub(crate) catalog: Box<dyn Catalog>,
    pub(crate) manifests: Manifests,
    pub(crate) segments: Cache<Entries>,
    pub(crate) lanes: Mutex<HashMap<Uuid, Lane>>,
    pub(crate) observer: OnceLock<Observer>,
    versions: Mutex<HashMap<TableName, Arc<Version>>>,
    documents: Mutex<HashMap<String, Document>>,
}

impl Warehouse {
    /// Opens the warehouse in a folder or at an object-store URL, creating it if need be.
    pub async fn open(location: &str, stores: Arc<dyn Stores>) -> Result<Self> {
        let storage = Storage::new(stores);
        let root = storage.folder(location).await?;
        let catalog: Box<dyn Catalog> = match local_path(&root) {
            Some(folder) => Box::new(SqliteCatalog::open(&folder.join("catalog.db")).await?),
            None => Box::new(
                DocumentCatalog::open(Document::new(storage.clone(), format!("{root}/catalog"))).await?,
            ),
        };
        let shared = Shared {
            root,
            manifests: Manifests::new(storage.clone()),
            storage,
            catalog,
            segments: Cache::new(CACHED_POSITIONS),
            lanes: Mutex::default(),
            observer: OnceLock::new(),
            versions: Mutex::default(),
            documents: Mutex::default(),
        };
        Ok(Self { shared: Arc::new(shared), retry_deadline: DEFAULT_RETRY_DEADLINE })
    }

    /// Sets how long a change is retried through conflicts and lost replies. The default is a minute.
    pub fn with_retry_deadline(self, retry_deadline: Duration) -> Self {
        Self { retry_deadline, ..self }
    }

    /// Has `observer` shown each version that a change through this warehouse makes. Only the first call counts.
    pub fn observe(&self, observer: impl Fn(&Table) + Send + Sync + 'static) {
        self.shared.observer.get_or_init(|| Box::new(observer));
    }

    /// Its folder or prefix, without credentials.
    pub fn location(&self) -> &str {
        &self.shared.root
    }

    /// The namespaces, sorted. A new warehouse has `public`.
    pub async fn namespaces(&self) -> Result<Vec<String>> {
        self.shared.catalog.namespaces().await
    }

    /// Creates a namespace. Returns false if it was there already.
    pub async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        if namespace.is_empty() {
            return Err(Error::Invalid("the name of a schema cannot be empty".to_owned()));
        }
        self.shared.catalog.create_namespace(namespace).await
    }

    /// Drops a namespace that holds no tables but internal ones, which go with it. Returns false if it was not there.
    pub async fn drop_namespace(&self, namespace: &str) -> Result<bool> {
        let tables = self.shared.catalog.tables(namespace).await?;
        if tables.iter().all(|name| is_internal(name)) {
            for name in tables {
                self.drop_table(&TableName::new(namespace, name)).await?;
            }
        }
        if self.shared.catalog.drop_namespace(namespace).await? {
            return Ok(true);
        }
        match self.tables(namespace).await?.first() {
            Some(table) => Err(Error::Invalid(format!(
                "schema {namespace} still holds table {table}; drop its tables first"
            ))),
            None => Ok(false),
        }
    }

    /// The names of the tables in a namespace, sorted, less the internal ones.
    pub async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        let mut names = self.shared.catalog.tables(namespace).await?;
        names.retain(|name| !is_internal(name));
        Ok(names)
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

    /// The document of this name.
    pub fn document(&self, name: &str) -> Document {
        let mut documents = self.shared.documents.lock();
        let document = documents.entry(name.to_owned()).or_insert_with(|| {
            let mut folder = slug(name);
            if folder != name {
                folder = format!("{folder}-{:032x}", xxhash_rust::xxh3::xxh3_128(name.as_bytes()));
            }
            Document::new(self.shared.storage.clone(), format!("{}/documents/{folder}", self.shared.root))
        });
        document.clone()
    }

    async fn load_even_if_dropped(&self, name: &TableName) -> Result<Option<Table>> {
        let mut vanished = None;
        loop {
            let Some(location) = self.shared.catalog.locate(name).await? else {
                self.shared.versions.lock().remove(name);
                return Ok(None);
            };
            let known = self.shared.versions.lock().get(name).cloned();
            if let Some(version) = known.filter(|version| version.location == location) {
                return Ok(Some(Table { warehouse: self.clone(), version }));
            }
            match self.read_metadata(&location).await {
                // Dropping or replacing the table has just deleted the file; the catalog knows what came next.
                Err(Error::Missing(_)) if vanished.as_ref() != Some(&location) => vanished = Some(location),
                metadata => return Ok(Some(self.remember(Version::new(name.clone(), location, metadata?)?))),
            }
        }
    }

    async fn read_metadata(&self, location: &str) -> Result<TableMetadata> {
        // Iceberg's reader also knows the compressed form that other engines may write.
        let memory = FileIO::new_with_memory();
        memory.new_output(location)?.write(self.shared.storage.read(location).await?).await?;
        TableMetadata::read_from(&memory, location).await.map_err(|error| Error::damaged(location, error))
    }

    /// Spares the next load the reading of a version that is at hand.
    pub(crate) fn remember(&self, version: Version) -> Table {
        let table = Table { warehouse: self.clone(), version: Arc::new(version) };
        self.shared.versions.lock().insert(table.name().clone(), Arc::clone(&table.version));
        table
    }

    /// Outside the table's own folder, where another engine would take segments for orphans.
    pub(crate) fn segment_folder(&self, table: Uuid) -> String {
        format!("{}/positions/{table}", self.shared.root)
    }

    /// The name only helps people find the folder; the UUID makes it unique.
    fn table_folder(&self, name: &TableName, table: Uuid) -> String {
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

/// A likeness of a name that is safe in any path, URL or glob.
fn slug(name: &str) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
    if name.is_empty() { "_".to_owned() } else { name.chars().take(40).map(safe).collect() }
}
