//! Keeps the definitions as a stack of layers in one document, so that a change writes about as much as it changes.
//!
//! Each version of the document is one layer: the changes since the version that it names, or else everything. A new
//! layer absorbs those below it that are not much larger, so the stack stays logarithmic. No later version leads to an
//! absorbed one, which is therefore reclaimed at once.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use datafusion_pipes_table::{Document, DocumentWrite, Warehouse};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use uuid::Uuid;

use super::Definitions;
use super::document::{DecodeError, Key, Stored};
use crate::{Error, ErrorKind, Result};

const DOCUMENT: &str = "definitions";
/// A new layer absorbs any that has fewer definitions than this, so a small warehouse has only one.
const SMALLEST_LAYER: usize = 16;
const RECLAIMED_AT_ONCE: usize = 16;

/// A version of the document that the definitions rest on.
#[derive(Debug)]
pub(super) struct Layer {
    pub(super) version: u64,
    /// What it defines or removes.
    keys: BTreeSet<Key>,
}

/// Reads and changes the definitions, parsing each layer once and telling the warehouse of its databases.
pub(crate) struct DefinitionStore {
    warehouse: Warehouse,
    document: Document,
    /// Those of a new warehouse.
    empty: Arc<Definitions>,
    last_read: Mutex<Arc<Definitions>>,
    /// Whether it has looked for the versions that a crash or release 0.1.0 left unreclaimed.
    has_listed: AtomicBool,
}

impl DefinitionStore {
    pub(crate) fn new(warehouse: &Warehouse, catalog: &str) -> Self {
        let mut empty = Definitions::default();
        empty.streaming.catalog = catalog.into();
        let empty = Arc::new(empty);
        Self {
            warehouse: warehouse.clone(),
            document: warehouse.document(DOCUMENT),
            last_read: Mutex::new(Arc::clone(&empty)),
            empty,
            has_listed: AtomicBool::new(false),
        }
    }

    /// What SQL calls the warehouse.
    pub(crate) fn catalog(&self) -> &str {
        &self.empty.streaming.catalog
    }

    pub(crate) async fn read(&self) -> Result<Arc<Definitions>> {
        let mut broken = None;
        loop {
            let Some((version, bytes)) = self.document.read().await? else {
                return Ok(Arc::clone(&self.empty));
            };
            let known = Arc::clone(&self.last_read.lock());
            if known.version() >= Some(version) {
                return Ok(known);
            }
            match self.catch_up(&known, version, bytes).await? {
                Some(definitions) => return self.remember(version, definitions),
                None if broken == Some(version) => {
                    return Err(unreadable(
                        version,
                        &"a version that it rests on is empty; restore it".into(),
                    ));
                }
                None => broken = Some(version),
            }
        }
    }

    /// Each conflict means that another writer succeeded, so trying again needs no limit.
    pub(crate) async fn update<T>(&self, mut change: impl FnMut(&mut Definitions) -> Result<T>) -> Result<T> {
        let write_id = Uuid::new_v4();
        loop {
            let current = self.read().await?;
            let mut next = Definitions::clone(&current);
            let outcome = change(&mut next)?;
            let mut keys = next.changed_since(&current);
            let encode =
                |definitions, keys: &_, after| Stored::of(definitions, keys, after, write_id).encode();
            if encode(&next, &keys, None)? == encode(&current, &keys, None)? {
                return Ok(outcome);
            }
            let mut below = current.layers.as_slice();
            while let Some((top, rest)) = below.split_last()
                && (top.keys.len() < SMALLEST_LAYER || top.keys.len() <= 2 * keys.len())
            {
                keys.extend(top.keys.iter().cloned());
                below = rest;
            }
            let bytes = encode(&next, &keys, below.last().map(|layer| layer.version))?;
            if self.document.write_unique(current.version(), bytes).await? == DocumentWrite::Written {
                if let Err(error) = self.reclaim(&current, below.len()).await {
                    tracing::warn!(%error, "old versions of the definitions were left behind");
                }
                return Ok(outcome);
            }
        }
    }

    /// The definitions as of `version`, which holds `bytes`. `None` if a later writer has reclaimed a layer of it.
    async fn catch_up(&self, known: &Definitions, version: u64, bytes: Bytes) -> Result<Option<Definitions>> {
        let (mut unknown, mut next) = (Vec::new(), (version, bytes));
        let mut definitions = loop {
            let stored = Stored::decode(next.0, &next.1).map_err(|cause| unreadable(next.0, &cause))?;
            let after = stored.after;
            unknown.push((next.0, stored));
            let Some(after) = after else { break Definitions::clone(&self.empty) };
            // The new layers repeat every change of those that they absorbed, so these need no undoing.
            if let Some(index) = known.layers.iter().position(|layer| layer.version == after) {
                break Definitions { layers: known.layers[..=index].to_vec(), ..known.clone() };
            }
            let Some(bytes) = self.document.read_version(after).await? else { return Ok(None) };
            next = (after, bytes);
        };
        for (version, stored) in unknown.into_iter().rev() {
            let keys = stored.apply_to(&mut definitions).map_err(|cause| unreadable(version, &cause))?;
            definitions.layers.push(Arc::new(Layer { version, keys }));
        }
        Ok(Some(definitions))
    }

    fn remember(&self, version: u64, definitions: Definitions) -> Result<Arc<Definitions>> {
        let mut last_read = self.last_read.lock();
        if last_read.version() < Some(version) {
            let databases = definitions.databases.iter().map(|(name, database)| {
                let options =
                    database.rest_options().map_err(|error| error.context(format!("database {name}")))?;
                Ok((name.clone(), database.id, options))
            });
            self.warehouse.set_rest_databases(version, databases.collect::<Result<_>>()?);
            *last_read = Arc::new(definitions);
        }
        Ok(Arc::clone(&last_read))
    }

    /// Reclaims the versions up to `replaced`, but for the lowest `kept` of its layers, on which its successor rests.
    async fn reclaim(&self, replaced: &Definitions, kept: usize) -> Result<()> {
        let (kept, absorbed) = replaced.layers.split_at(kept);
        let mut versions: Vec<_> = absorbed.iter().map(|layer| layer.version).collect();
        if replaced.version().is_some() && !self.has_listed.swap(true, Ordering::Relaxed) {
            versions = self.document.unreclaimed().await?;
            versions
                .retain(|&it| Some(it) <= replaced.version() && kept.iter().all(|layer| layer.version != it));
        }
        let reclaiming = stream::iter(versions).map(|version| self.document.reclaim(version));
        Ok(reclaiming.buffer_unordered(RECLAIMED_AT_ONCE).boxed().try_collect().await?)
    }
}

fn unreadable(version: u64, cause: &DecodeError) -> Error {
    Error::new(
        ErrorKind::Other,
        format!("cannot read version {version} of the warehouse's definitions: {cause}"),
    )
}
