//! The catalog of a warehouse in an object store, where SQLite cannot live: one [`Document`] of table pointers.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Catalog, DEFAULT_NAMESPACE, Namespaces, Swap};
use crate::stored::{parse_versioned, to_json};
use crate::{Document, DocumentWrite, Error, Result, TableName};

const VERSION: u32 = 1;
/// A smaller version is not worth the two requests that reclaim it.
const RECLAIMED_FROM_BYTES: usize = 2048;
/// So many of the latest versions stay, so that a reader seldom has to look again.
const KEPT_VERSIONS: u64 = 16;

pub(crate) struct DocumentCatalog {
    document: Document,
    last_read: Mutex<Option<(u64, Arc<Pointers>)>>,
}

/// For each namespace, the metadata location of each table.
type Pointers = BTreeMap<String, BTreeMap<String, String>>;

#[derive(Serialize, Deserialize)]
struct Content {
    version: u32,
    namespaces: Pointers,
}

impl DocumentCatalog {
    pub(crate) async fn open(document: Document) -> Result<Self> {
        let catalog = Self { document, last_read: Mutex::default() };
        catalog.read().await?;
        Ok(catalog)
    }

    async fn read(&self) -> Result<(Option<u64>, Arc<Pointers>)> {
        self.parse(self.document.read().await?)
    }

    fn parse(&self, version: Option<(u64, Bytes)>) -> Result<(Option<u64>, Arc<Pointers>)> {
        let Some((number, json)) = version else {
            return Ok((None, Arc::new([(DEFAULT_NAMESPACE.to_owned(), BTreeMap::new())].into())));
        };
        let mut last_read = self.last_read.lock();
        let pointers = match last_read.take() {
            Some((read, pointers)) if read == number => pointers,
            _ => Arc::new(parse_versioned::<Content>("the catalog", &json, VERSION)?.namespaces),
        };
        *last_read = Some((number, Arc::clone(&pointers)));
        Ok((Some(number), pointers))
    }

    /// Reclaims one old version in the background, now that the one after `previous` is written.
    fn reclaim_behind(&self, previous: Option<u64>) {
        let Some(old) = previous.and_then(|it| it.checked_sub(KEPT_VERSIONS)) else { return };
        let document = self.document.clone();
        tokio::spawn(async move {
            if let Err(error) = document.reclaim(old + 1).await {
                tracing::warn!(%error, "an old version of the catalog was left behind");
            }
        });
    }

    /// Applies `edit` to the latest content, unless it returns false.
    async fn update(&self, edit: impl Fn(&mut Pointers) -> bool) -> Result<Swap> {
        // The write fails anyway unless the version is the latest, so the one last seen is worth a try.
        let (mut has_sent, mut guess) = (false, self.document.last_seen());
        loop {
            let is_guess = guess.is_some();
            let (number, namespaces) =
                match if is_guess { self.parse(guess.take()) } else { self.read().await } {
                    Err(error) if has_sent => return Ok(Swap::Unanswered(error)),
                    other => other?,
                };
            let mut namespaces = Arc::unwrap_or_clone(namespaces);
            match edit(&mut namespaces) {
                true => {}
                false if is_guess => continue,
                false => return Ok(Swap::Refused),
            }
            let json = to_json(&Content { version: VERSION, namespaces })?;
            let is_large = json.len() >= RECLAIMED_FROM_BYTES;
            match self.document.write(number, json.into()).await {
                Ok(DocumentWrite::Written) => {
                    self.reclaim_behind(number.filter(|_| is_large));
                    return Ok(Swap::Done);
                }
                Ok(DocumentWrite::Conflict) => has_sent = true,
                // The store was refused before anything was sent.
                Err(error @ Error::Invalid(_)) => return Err(error),
                Err(error) => return Ok(Swap::Unanswered(error)),
            }
        }
    }
}

#[async_trait]
impl Namespaces for DocumentCatalog {
    async fn namespaces(&self) -> Result<Vec<String>> {
        Ok(self.read().await?.1.keys().cloned().collect())
    }

    async fn create_namespace(&self, namespace: &str) -> Result<bool> {
        self.update(|all| all.insert(namespace.to_owned(), BTreeMap::new()).is_none()).await?.answer()
    }

    async fn drop_namespace(&self, namespace: &str) -> Result<bool> {
        self.update(|all| all.remove(namespace).is_some_and(|tables| tables.is_empty())).await?.answer()
    }

    async fn tables(&self, namespace: &str) -> Result<Vec<String>> {
        Ok(self.read().await?.1.get(namespace).into_iter().flat_map(BTreeMap::keys).cloned().collect())
    }
}

#[async_trait]
impl Catalog for DocumentCatalog {
    async fn locate(&self, table: &TableName) -> Result<Option<String>> {
        Ok(self.read().await?.1.get(&table.namespace).and_then(|tables| tables.get(&table.name)).cloned())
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
