//! The catalog of a warehouse in an object store, where SQLite cannot live: one [`Document`] of table pointers.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{Catalog, DEFAULT_NAMESPACE, Namespaces, Swap};
use crate::stored::{parse_versioned, to_json};
use crate::{Document, DocumentWrite, Result, TableName};

const VERSION: u32 = 1;

pub(crate) struct DocumentCatalog(Document);

/// For each namespace, the metadata location of each table.
type Pointers = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Serialize, Deserialize)]
struct Content {
    version: u32,
    namespaces: Pointers,
}

impl DocumentCatalog {
    pub(crate) async fn open(document: Document) -> Result<Self> {
        let catalog = Self(document);
        catalog.read().await?;
        Ok(catalog)
    }

    async fn read(&self) -> Result<(Option<u64>, Pointers)> {
        Ok(match self.0.read().await? {
            Some((number, json)) => {
                (Some(number), parse_versioned::<Content>("the catalog", &json, VERSION)?.namespaces)
            }
            None => (None, [(DEFAULT_NAMESPACE.to_owned(), BTreeMap::new())].into()),
        })
    }

    /// Applies `edit` to the latest content, unless it returns false.
    async fn update(&self, edit: impl Fn(&mut Pointers) -> bool) -> Result<Swap> {
        let mut has_sent = false;
        loop {
            let (number, mut namespaces) = match self.read().await {
                Err(error) if has_sent => return Ok(Swap::Unanswered(error)),
                other => other?,
            };
            if !edit(&mut namespaces) {
                return Ok(Swap::Refused);
            }
            match self.0.write(number, to_json(&Content { version: VERSION, namespaces })?.into()).await {
                Ok(DocumentWrite::Written) => return Ok(Swap::Done),
                Ok(DocumentWrite::Conflict) => has_sent = true,
                Err(error) => return Ok(Swap::Unanswered(error)),
            }
        }
    }
}

#[async_trait]
impl Namespaces for DocumentCatalog {
    async fn namespaces(&self) -> Result<Vec<String>> {
        Ok(self.read().await?.1.into_keys().collect())
    }

    async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        self.update(|all| all.insert(namespace.to_owned(), BTreeMap::new()).is_none()).await?.answer()
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<bool> {
        self.update(|all| all.remove(namespace).is_some_and(|tables| tables.is_empty())).await?.answer()
    }

    async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        Ok(self.read().await?.1.remove(namespace).unwrap_or_default().into_keys().collect())
    }
}

#[async_trait]
impl Catalog for DocumentCatalog {
    async fn locate(&self, table: &TableName) -> Result<Option<String>> {
        Ok(self.read().await?.1.get_mut(&table.namespace).and_then(|tables| tables.remove(&table.name)))
    }

    async fn swap(&self, table: &TableName, from: Option<&str>, to: Option<&str>) -> Result<Swap> {
        self.update(|all| {
            let Some(tables) = all.get_mut(&table.namespace) else { return false };
            let previous = match to {
                Some(to) => tables.insert(table.name.clone(), to.to_owned()),
                None => tables.remove(&table.name),
            };
            previous.as_deref() == from
        })
        .await
    }

    async fn rename(&self, entry: &TableName, name: &str, from: Option<&str>, to: &str) -> Result<Swap> {
        self.update(|all| {
            let Some(tables) = all.get_mut(&entry.namespace) else { return false };
            tables.remove(&entry.name).is_some()
                && tables.insert(name.to_owned(), to.to_owned()).as_deref() == from
        })
        .await
    }
}
