//! Dropping tables and drafts.
//!
//! The catalog changes first, which fences every writer of the table; its files go afterwards. Their removal is
//! recorded in that same change and rolled forward after a crash, so that no data file outlives its table.

use futures::future::BoxFuture;
use uuid::Uuid;

use super::Warehouse;
use super::table::errors_name;
use crate::catalog::Swap;
use crate::metadata::ledger::{self, Edits};
use crate::metadata::publication::Publication;
use crate::{Error, Result, Table, TableName};

pub(crate) const DRAFT_PREFIX: &str = "$draft-";

/// The internal name under which the catalog holds a draft until its first commit.
pub(crate) fn ticket(name: &TableName, table: Uuid) -> TableName {
    TableName::new(&name.namespace, format!("{DRAFT_PREFIX}{table}"))
}

impl Warehouse {
    /// Drops a table and deletes its files and its rejected records. Returns false if it was not there.
    pub async fn drop_table(&self, name: &TableName) -> Result<bool> {
        if let Some(catalog) = self.managed(name)? {
            return Box::pin(self.drop_from(catalog.as_ref(), name)).await;
        }
        let mut backoff = self.backoff(name);
        let Some(mut table) = self.load_even_if_dropped(name).await? else { return Ok(false) };
        while !table.ledger().is_dropped {
            // The metadata of another engine or of another warehouse is not ours to write.
            let swap = if table.is_ours() || !purges(&table).is_empty() {
                self.mark_dropped(&table).await?
            } else {
                self.shared.catalog.swap(name, Some(&table.version.location), None).await?
            };
            backoff.wait(swap).await?;
            match self.load_even_if_dropped(name).await? {
                // The same table, or one that was rebuilt from it and has its error table.
                Some(current) if current.errors_id() == table.errors_id() => table = current,
                _ => return self.delete_dropped(&table, Ok(())).await.map(|()| true),
            }
        }
        self.finish_drop(&table).await.map(|()| true)
    }

    /// Fences the writers of a table but keeps its entry, so that whoever loads it next finishes the drop.
    async fn mark_dropped(&self, table: &Table) -> Result<Swap> {
        let mut edits = Edits::default();
        edits.set(ledger::DROPPED, &true)?;
        let from = Some(table.version.location.as_str());
        let file = table.metadata().edited(edits)?.file(from)?;
        self.shared.storage.write_all(std::slice::from_ref(&file)).await?;
        self.shared.catalog.swap(table.name(), from, Some(&file.0)).await
    }

    pub(super) async fn finish_drop(&self, table: &Table) -> Result<()> {
        let (name, storage, last) = (table.name(), &self.shared.storage, &table.version.location);
        for purge in purges(table) {
            purge.apply_to_folder(storage).await?;
        }
        let deleting = async {
            for inherited in purges(table) {
                self.delete_remains(name, &inherited).await?;
            }
            self.drop_errors(name, table.errors_id()).await?;
            storage.delete_folder(&self.segment_folder(table.uuid())).await?;
            let files = storage.walk(&self.table_folder(name, table.uuid())).await?;
            storage
                .delete_all(files.into_iter().map(|file| file.location).filter(|it| it != last).collect())
                .await
        };
        // A store that refuses to delete must not keep the name taken.
        let deleted = deleting.await;
        match self.shared.catalog.swap(name, Some(last), None).await? {
            Swap::Done => self.delete_dropped(table, deleted).await,
            Swap::Refused => Ok(()),
            Swap::Unanswered(error) => Err(error),
        }
    }

    /// Deletes what is left of a table that has left the catalog, and reports that or an `earlier` deletion if it fails.
    pub(super) async fn delete_dropped(&self, table: &Table, earlier: Result<()>) -> Result<()> {
        let remains = Publication::Remains { table: table.uuid(), errors: Some(table.errors_id()) };
        earlier.and(self.delete_remains(table.name(), &remains).await).map_err(|error| {
            Error::Invalid(format!(
                "table {} is dropped, but some of its files are left; delete them yourself: {error}",
                table.name()
            ))
        })
    }

    /// Ensures that the draft with this UUID never becomes a table, unless it has already, and deletes its files.
    /// For a table that is no draft it does nothing.
    pub async fn abandon_draft(&self, name: &TableName, table: Uuid) -> Result<()> {
        if name.database.is_some() {
            return Ok(());
        }
        let (ticket, mut backoff) = (ticket(name, table), self.backoff(name));
        while let Some(draft) = self.load_even_if_dropped(&ticket).await? {
            match self.shared.catalog.swap(&ticket, Some(&draft.version.location), None).await? {
                Swap::Done => self.delete_draft(&draft).await,
                setback => backoff.wait(setback).await?,
            }
        }
        Ok(())
    }

    /// Deletes a draft's files. A failure only wastes space.
    pub(crate) async fn delete_draft(&self, draft: &Table) {
        for purge in purges(draft) {
            if let Err(error) = purge.apply_to_folder(&self.shared.storage).await {
                tracing::warn!(%error, "the files of a table that was not created were left behind");
            }
        }
        if draft.is_ours() {
            self.discard_folder(draft.metadata().location()).await;
            self.discard_folder(&self.segment_folder(draft.uuid())).await;
        }
    }

    /// Carries out `publication` if it is about the remains of a table that was called `name`.
    pub(crate) async fn delete_remains(&self, name: &TableName, publication: &Publication) -> Result<()> {
        let &Publication::Remains { table, errors } = publication else { return Ok(()) };
        self.shared.change_queues.lock().remove(&table);
        if let Some(errors) = errors {
            self.drop_errors(name, errors).await?;
        }
        // Not the location in its metadata: that may be another engine's, or another copy of the warehouse.
        self.shared.storage.delete_folder(&self.table_folder(name, table)).await?;
        self.shared.storage.delete_folder(&self.segment_folder(table)).await
    }

    fn drop_errors<'a>(&'a self, owner: &'a TableName, id: Uuid) -> BoxFuture<'a, Result<bool>> {
        Box::pin(async move { self.drop_table(&errors_name(owner, id)).await })
    }

    pub(crate) async fn discard_folder(&self, folder: &str) {
        if let Err(error) = self.shared.storage.delete_folder(folder).await {
            tracing::warn!(%error, "the files of a table that was not created were left behind");
        }
    }
}

/// What has to go when `table` is replaced. Its error table stays if the new table `inherits_errors`.
pub(crate) fn replacing(table: &Table, inherits_errors: bool) -> Vec<Publication> {
    let own =
        Publication::Remains { table: table.uuid(), errors: (!inherits_errors).then(|| table.errors_id()) };
    purges(table).into_iter().chain([own]).collect()
}

/// What has to go with a table, outside its own folder: its files in a Parquet folder, and what it still had to delete.
fn purges(table: &Table) -> Vec<Publication> {
    let is_deletion =
        |it: &&Publication| matches!(it, Publication::Purge { .. } | Publication::Remains { .. });
    let inherited = table.ledger().pending.values().filter(is_deletion);
    let folder = table.ledger().folder.clone().filter(|_| !table.is_of_another_warehouse());
    let own = folder.map(|folder| Publication::Purge { folder, table: table.uuid() });
    inherited.cloned().chain(own).collect()
}
