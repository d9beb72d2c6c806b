//! The catalogs that a warehouse reaches by name besides its own, and the namespaces of any of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use super::{DRAFT_PREFIX, Warehouse, is_internal};
use crate::catalog::{HostsCatalog, Managed, Namespaces};
use crate::{Error, RestOptions, Result, TableName};

#[derive(Default)]
pub(super) struct Databases {
    hosts: BTreeMap<String, Arc<dyn Managed>>,
    rest: BTreeMap<String, Rest>,
    /// Of the list that `rest` came from.
    revision: u64,
}

struct Rest {
    id: Uuid,
    options: RestOptions,
    /// Made on first use.
    catalog: Option<Arc<dyn Managed>>,
}

/// The namespaces of one catalog.
pub struct Database<'a> {
    warehouse: &'a Warehouse,
    name: Option<String>,
    catalog: Arc<dyn Namespaces>,
}

impl Warehouse {
    /// Adds the application's own catalog as a database, which hides a REST catalog of that name.
    pub fn attach(&self, database: &str, catalog: Arc<dyn iceberg::Catalog>) {
        let catalog = HostsCatalog::new(database, catalog, self.shared.storage.timeout);
        self.shared.databases.lock().hosts.insert(database.to_owned(), Arc::new(catalog));
    }

    /// Replaces the list of REST catalogs, unless a later `revision` of it was given. One whose id is unchanged keeps
    /// its connections and its credentials.
    pub fn set_rest_databases(&self, revision: u64, list: Vec<(String, Uuid, RestOptions)>) {
        let databases = &mut *self.shared.databases.lock();
        if revision > databases.revision {
            let mut earlier = std::mem::take(&mut databases.rest);
            for (name, id, options) in list {
                let kept = earlier.remove(&name).filter(|rest| rest.id == id);
                databases.rest.insert(name, kept.unwrap_or(Rest { id, options, catalog: None }));
            }
            databases.revision = revision;
        }
    }

    /// Fails unless a REST catalog answers to these options.
    pub async fn check_rest(&self, options: RestOptions) -> Result<()> {
        self.connect(options)?.namespaces().await.map(drop)
    }

    /// The names of the databases besides the warehouse's own, sorted.
    pub fn databases(&self) -> Vec<String> {
        let databases = self.shared.databases.lock();
        let names: std::collections::BTreeSet<_> =
            databases.hosts.keys().chain(databases.rest.keys()).collect();
        names.into_iter().cloned().collect()
    }

    /// The database of this name; `None` is the warehouse's own.
    pub fn database(&self, name: Option<&str>) -> Result<Database<'_>> {
        let catalog: Arc<dyn Namespaces> = match name {
            Some(name) => self.managed_named(name)?,
            None => Arc::clone(&self.shared.catalog) as _,
        };
        Ok(Database { warehouse: self, name: name.map(str::to_owned), catalog })
    }

    /// The catalog of a table, unless that is the warehouse's own.
    pub(crate) fn managed(&self, table: &TableName) -> Result<Option<Arc<dyn Managed>>> {
        table.database.as_deref().map(|name| self.managed_named(name)).transpose()
    }

    fn managed_named(&self, name: &str) -> Result<Arc<dyn Managed>> {
        let databases = &mut *self.shared.databases.lock();
        if let Some(catalog) = databases.hosts.get(name) {
            return Ok(Arc::clone(catalog));
        }
        let rest = databases.rest.get_mut(name).ok_or_else(|| Error::NoDatabase(name.to_owned()))?;
        let catalog = rest.catalog.take().map_or_else(|| self.connect(rest.options.clone()), Ok)?;
        Ok(Arc::clone(rest.catalog.insert(catalog)))
    }

    #[cfg(feature = "rest")]
    fn connect(&self, options: RestOptions) -> Result<Arc<dyn Managed>> {
        Ok(crate::catalog::RestCatalog::new(options, &self.shared.storage)?)
    }

    #[cfg(not(feature = "rest"))]
    #[expect(clippy::unused_self, reason = "it stands in for a method")]
    fn connect(&self, _: RestOptions) -> Result<Arc<dyn Managed>> {
        Err(Error::Invalid("a REST catalog needs the `rest` feature of datafusion-pipes".to_owned()))
    }
}

impl Database<'_> {
    /// The namespaces, sorted. A new warehouse has `public`. Nested ones of another catalog are not listed.
    pub async fn namespaces(&self) -> Result<Vec<String>> {
        self.catalog.namespaces().await
    }

    /// Whether it has this namespace.
    pub async fn has_namespace(&self, namespace: &str) -> Result<bool> {
        self.catalog.has_namespace(namespace).await
    }

    /// Creates a namespace. Returns false if it was there already.
    pub async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        if namespace.is_empty() {
            return Err(Error::Invalid("the name of a schema cannot be empty".to_owned()));
        }
        self.catalog.create_namespace(namespace).await
    }

    /// Drops a namespace that holds no tables but internal ones, which go with it. Returns false if it was not there.
    pub async fn drop_namespace(&self, namespace: &str) -> Result<bool> {
        let tables = self.catalog.tables(namespace).await?;
        if self.name.is_none() && tables.iter().all(|name| is_internal(name)) {
            for name in tables {
                let table = TableName::new(namespace, name);
                // A draft's folder is named after the table that it was to become, where a drop would not look.
                match table.name.strip_prefix(DRAFT_PREFIX).and_then(|id| Uuid::parse_str(id).ok()) {
                    Some(draft) => self.warehouse.abandon_draft(&table, draft).await?,
                    None => _ = self.warehouse.drop_table(&table).await?,
                }
            }
        }
        if self.catalog.drop_namespace(namespace).await? {
            return Ok(true);
        }
        match self.tables(namespace).await?.first() {
            Some(table) => Err(Error::Invalid(format!(
                "schema {namespace} still holds table {table}; drop its tables first"
            ))),
            None if self.name.is_some() && self.has_namespace(namespace).await? => {
                Err(Error::Invalid(format!(
                    "schema {namespace} still holds something other than tables; drop that with another engine first"
                )))
            }
            None => Ok(false),
        }
    }

    /// The names of the tables in a namespace, sorted, less the internal ones.
    pub async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        let mut names = self.catalog.tables(namespace).await?;
        names.retain(|name| !is_internal(name));
        Ok(names)
    }
}
