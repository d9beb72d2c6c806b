//! Creating, replacing and dropping tables.
//!
//! The catalog changes first, which fences every writer of the old table; its files go afterwards. Other programs
//! see a Parquet table's files without asking the catalog, so their removal is recorded in that same change and
//! rolled forward after a crash.

use std::collections::HashMap;

use arrow::datatypes::Schema;
use iceberg::spec::{FormatVersion, SortOrder, TableMetadata, TableMetadataBuilder};
use uuid::Uuid;

use super::Warehouse;
use crate::catalog::Swap;
use crate::commit::{Patience, metadata_file};
use crate::ledger::{self, Edits, Ledger};
use crate::publish::Publication;
use crate::table::Version;
use crate::{Error, Format, PartitionBy, Result, Table, TableName, columns, partition};

/// What a new table looks like.
#[derive(Clone, Debug)]
pub struct TableSpec {
    /// Its columns. Times must be in microseconds, and instants in UTC. Field metadata is not kept.
    pub schema: Schema,
    /// Its properties.
    pub properties: HashMap<String, String>,
    /// How other programs will read it.
    pub format: Format,
    /// What its rows are partitioned by.
    pub partition_by: Vec<PartitionBy>,
}

impl TableSpec {
    /// An Iceberg table with no properties.
    pub fn new(schema: Schema) -> Self {
        Self { schema, properties: HashMap::new(), format: Format::Iceberg, partition_by: Vec::new() }
    }
}

/// What to do when a new table's name is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfExists {
    /// Fail with [`Error::TableExists`].
    Fail,
    /// Start afresh. The old table's rows, positions and rejected records are deleted at once.
    Replace,
}

impl Warehouse {
    /// Creates an empty table.
    pub async fn create_table(
        &self,
        name: &TableName,
        spec: TableSpec,
        if_exists: IfExists,
    ) -> Result<Table> {
        if let Some(catalog) = self.managed(name)? {
            return Box::pin(self.create_in(catalog.as_ref(), name, spec, if_exists)).await;
        }
        let metadata = self.first_metadata(name, spec).await?;
        let registered = self.register(name, &metadata, if_exists).await;
        if matches!(&registered, Err(error) if !matches!(error, Error::UnknownOutcome(..))) {
            self.discard_folder(metadata.location()).await;
        }
        let (table, replaced) = registered?;
        self.finish_creation(&table, replaced.as_ref()).await?;
        table.publish().await?;
        Ok(table)
    }

    /// Checks a new table, and describes it.
    pub(super) async fn first_metadata(&self, name: &TableName, spec: TableSpec) -> Result<TableMetadata> {
        if name.name.is_empty() {
            return Err(Error::Invalid("the name of a table cannot be empty".to_owned()));
        }
        ledger::check_not_reserved(spec.properties.keys())?;
        let uuid = Uuid::now_v7();
        let schema = columns::schema_of(columns::number(&spec.schema, 0)?)?.build()?;
        let partitions = partition::spec_of(&schema, &spec.partition_by)?;
        let metadata = TableMetadataBuilder::new(
            schema,
            partitions,
            SortOrder::unsorted_order(),
            self.table_folder(name, uuid),
            FormatVersion::V2,
            spec.properties,
        )?;
        let mut edits = Edits::default();
        edits.set(ledger::CREATED_IN, &self.location())?;
        if let Format::Parquet { location } = &spec.format {
            let folder = self.shared.storage.folder(location).await?;
            self.check_folder_is_free(name, Some(&folder)).await?;
            edits.set(ledger::FOLDER, &folder)?;
        }
        Ok(edits.apply(metadata.assign_uuid(uuid))?.build()?.metadata)
    }

    /// What remains to do once the catalog holds a new table.
    pub(super) async fn finish_creation(&self, table: &Table, replaced: Option<&Table>) -> Result<()> {
        if let Some(replaced) = replaced {
            self.delete_remains(replaced).await;
        }
        // Of two tables created in one folder at the same time, at least one sees the other now.
        if let Err(error) = self.check_folder_is_free(table.name(), table.ledger().folder.as_deref()).await {
            let undone = self.drop_table(table.name()).await;
            undone.map_err(|error| Error::UnknownOutcome(table.name().clone(), error.to_string()))?;
            return Err(error);
        }
        Ok(())
    }

    pub(super) async fn require_namespace(&self, table: &TableName) -> Result<()> {
        if self.database(table.database.as_deref())?.has_namespace(&table.namespace).await? {
            Ok(())
        } else {
            Err(Error::NoNamespace(table.namespace.clone()))
        }
    }

    /// Drops a table and deletes its files and its rejected records. Returns false if it was not there.
    pub async fn drop_table(&self, name: &TableName) -> Result<bool> {
        if let Some(catalog) = self.managed(name)? {
            return Box::pin(self.drop_from(catalog.as_ref(), name)).await;
        }
        let mut patience = Patience::new(self, name);
        let Some(mut table) = self.load_even_if_dropped(name).await? else { return Ok(false) };
        loop {
            let swap = if table.ledger().is_dropped {
                return self.finish_drop(&table).await.map(|()| true);
            } else if purges(&table).is_empty() {
                self.shared.catalog.swap(name, Some(&table.version.location), None).await?
            } else {
                self.mark_dropped(&table).await?
            };
            patience.pause(swap).await?;
            match self.load_even_if_dropped(name).await? {
                Some(current) if current.uuid() == table.uuid() => table = current,
                _ => break,
            }
        }
        self.delete_remains(&table).await;
        Ok(true)
    }

    /// Puts a new table in the catalog. Returns it, and the one that it replaced.
    async fn register(
        &self,
        name: &TableName,
        metadata: &TableMetadata,
        if_exists: IfExists,
    ) -> Result<(Table, Option<Table>)> {
        let mut patience = Patience::new(self, name);
        let mut old = self.load_table(name).await?;
        loop {
            if old.is_some() && if_exists == IfExists::Fail {
                return Err(Error::TableExists(name.clone()));
            }
            self.require_namespace(name).await?;
            let mut edits = Edits::default();
            edits.add_publications(&Ledger::default(), &old.as_ref().map(purges).unwrap_or_default())?;
            let first = edits.apply(metadata.clone().into_builder(None))?.build()?.metadata;
            let file = metadata_file(&first, None)?;
            let version = Version::new(name.clone(), file.0.clone(), first)?;
            self.shared.storage.write_all(&[file]).await?;

            let from = old.as_ref().map(|old| old.version.location.as_str());
            match self.shared.catalog.swap(name, from, Some(&version.location)).await? {
                Swap::Done => return Ok((self.remember(version), old)),
                other => patience.pause(other).await?,
            }
            match self.load_table(name).await {
                Ok(Some(table)) if table.uuid() == metadata.uuid() => return Ok((table, old)),
                Ok(current) => old = current,
                Err(error) => return Err(Error::UnknownOutcome(name.clone(), error.to_string())),
            }
        }
    }

    /// Fences the writers of a table but keeps its entry, so that whoever loads it next finishes the drop.
    async fn mark_dropped(&self, table: &Table) -> Result<Swap> {
        let mut edits = Edits::default();
        edits.set(ledger::DROPPED, &true)?;
        let from = Some(table.version.location.as_str());
        let file = metadata_file(&edits.apply(table.next_metadata())?.build()?.metadata, from)?;
        self.shared.storage.write_all(std::slice::from_ref(&file)).await?;
        self.shared.catalog.swap(table.name(), from, Some(&file.0)).await
    }

    pub(super) async fn finish_drop(&self, table: &Table) -> Result<()> {
        for purge in purges(table) {
            purge.apply_to_folder(&self.shared.storage).await?;
        }
        match self.shared.catalog.swap(table.name(), Some(&table.version.location), None).await? {
            Swap::Done => self.delete_remains(table).await,
            Swap::Refused => {}
            Swap::Unanswered(error) => return Err(error),
        }
        Ok(())
    }

    /// Deletes what a table that has left the catalog kept in this warehouse. Failing to only wastes space.
    pub(super) async fn delete_remains(&self, table: &Table) {
        self.shared.change_queues.lock().remove(&table.uuid());
        let errors = table.errors_name();
        if let Ok(Some(errors)) = self.load_even_if_dropped(&errors).await
            && let Ok(Swap::Done) =
                self.shared.catalog.swap(errors.name(), Some(&errors.version.location), None).await
        {
            self.shared.change_queues.lock().remove(&errors.uuid());
            self.discard_folder(&self.table_folder(errors.name(), errors.uuid())).await;
        }
        // Not the location in its metadata: that may be another engine's, or another copy of the warehouse.
        self.discard_folder(&self.table_folder(table.name(), table.uuid())).await;
        self.discard_folder(&self.segment_folder(table.uuid())).await;
    }

    pub(super) async fn discard_folder(&self, folder: &str) {
        if let Err(error) = self.shared.storage.delete_folder(folder).await {
            tracing::warn!(%error, "the files of a dropped table were left behind");
        }
    }

    async fn check_folder_is_free(&self, name: &TableName, folder: Option<&str>) -> Result<()> {
        let Some(folder) = folder else { return Ok(()) };
        for namespace in self.namespaces().await? {
            for other in self.tables(&namespace).await? {
                let other = TableName::new(&namespace, other);
                // A table that cannot be loaded cannot be written either.
                if other != *name
                    && let Ok(Some(table)) = self.load_table(&other).await
                    && table.ledger().folder.as_deref() == Some(folder)
                {
                    return Err(Error::Invalid(format!(
                        "table {other} already keeps its files in {folder}; give {name} a folder of its own"
                    )));
                }
            }
        }
        Ok(())
    }
}

/// What has to leave Parquet folders when a table goes: its own files, and those of tables that it replaced.
pub(super) fn purges(table: &Table) -> Vec<Publication> {
    let inherited =
        table.ledger().pending.values().filter(|pending| matches!(pending, Publication::Purge { .. }));
    let folder = table.ledger().folder.clone().filter(|_| !table.is_of_another_warehouse());
    let own = folder.map(|folder| Publication::Purge { folder, table: table.uuid() });
    inherited.cloned().chain(own).collect()
}
