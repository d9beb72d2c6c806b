//! Creating and replacing tables.
//!
//! The catalog changes first, which fences every writer of the old table. The removal of a replaced Parquet table's
//! files is a publication of the new table, so it is rolled forward after a crash.

use std::collections::HashMap;

use arrow::datatypes::Schema;
use iceberg::spec::{FormatVersion, SortOrder, TableMetadata, TableMetadataBuilder};
use uuid::Uuid;

use crate::catalog::{Managed, Swap};
use crate::metadata::columns;
use crate::metadata::file::Metadata;
use crate::metadata::ledger::{self, Edits, Ledger};
use crate::warehouse::{DELETE_OLD_METADATA, Version, replacing};
use crate::{Error, Format, IfExists, PartitionBy, Result, Table, TableName, Warehouse, partition};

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
        let table = registered?;
        self.finish_creation(&table).await?;
        table.published().await
    }

    async fn create_in(
        &self,
        catalog: &dyn Managed,
        name: &TableName,
        mut spec: TableSpec,
        if_exists: IfExists,
    ) -> Result<Table> {
        if spec.format != Format::Iceberg {
            return Err(Error::Invalid(format!(
                "{name} cannot be a Parquet table, since its database holds only Iceberg tables; create it in lake"
            )));
        }
        spec.properties.entry(DELETE_OLD_METADATA.to_owned()).or_insert_with(|| "true".to_owned());
        let metadata = self.first_metadata(name, spec).await?;
        let creation = format!("\"{}\"", metadata.uuid());
        let metadata = TableMetadataBuilder::new_from_metadata(metadata, None);
        let metadata = metadata
            .set_properties([(ledger::CREATION.to_owned(), creation.clone())].into())?
            .build()?
            .metadata;

        let (mut backoff, mut has_sent) = (self.backoff(name), false);
        loop {
            let found = match self.load_from(catalog, name).await {
                Err(error) if has_sent => return Err(Error::UnknownOutcome(name.clone(), error.to_string())),
                found => found?,
            };
            match found {
                Some(table) if table.metadata().properties().get(ledger::CREATION) == Some(&creation) => {
                    return Ok(table);
                }
                Some(_) if if_exists == IfExists::Fail => return Err(Error::TableExists(name.clone())),
                Some(_) => {
                    return Err(Error::Invalid(format!(
                        "table {name} exists, and its catalog cannot replace a table in one step; drop it first"
                    )));
                }
                None => self.require_namespace(name).await?,
            }
            has_sent = true;
            // Even a success is paced, in case the catalog is slow to show the table.
            match catalog.create(name, &metadata).await? {
                Swap::Done => backoff.wait(Swap::Refused).await?,
                setback => backoff.wait(setback).await?,
            }
        }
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
    pub(super) async fn finish_creation(&self, table: &Table) -> Result<()> {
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

    /// Puts a new table in the catalog.
    async fn register(
        &self,
        name: &TableName,
        metadata: &TableMetadata,
        if_exists: IfExists,
    ) -> Result<Table> {
        let mut backoff = self.backoff(name);
        let mut old = self.load_table(name).await?;
        loop {
            if old.is_some() && if_exists == IfExists::Fail {
                return Err(Error::TableExists(name.clone()));
            }
            self.require_namespace(name).await?;
            let mut edits = Edits::default();
            edits.add_publications(
                &Ledger::default(),
                &old.as_ref().map(|old| replacing(old, false)).unwrap_or_default(),
            )?;
            let first = Metadata::from(edits.apply(metadata.clone().into_builder(None))?.build()?.metadata);
            let file = first.file(None)?;
            let version = Version::new(name.clone(), file.0.clone(), first)?;
            self.shared.storage.write_all(&[file]).await?;

            let from = old.as_ref().map(|old| old.version.location.as_str());
            match self.shared.catalog.swap(name, from, Some(&version.location)).await? {
                Swap::Done => return Ok(self.remember(version)),
                other => backoff.wait(other).await?,
            }
            match self.load_table(name).await {
                Ok(Some(table)) if table.uuid() == metadata.uuid() => return Ok(table),
                Ok(current) => old = current,
                Err(error) => return Err(Error::UnknownOutcome(name.clone(), error.to_string())),
            }
        }
    }

    async fn check_folder_is_free(&self, name: &TableName, folder: Option<&str>) -> Result<()> {
        let Some(folder) = folder else { return Ok(()) };
        match self.parquet_tables().await?.into_iter().find(|(other, its)| other != name && its == folder) {
            Some((other, _)) => Err(Error::Invalid(format!(
                "table {other} already keeps its files in {folder}; give {name} a folder of its own"
            ))),
            None => Ok(()),
        }
    }

    /// Each Parquet table, and its folder.
    pub async fn parquet_tables(&self) -> Result<Vec<(TableName, String)>> {
        let mut found = Vec::new();
        for namespace in self.namespaces().await? {
            for name in self.tables(&namespace).await? {
                let name = TableName::new(&namespace, name);
                // A table that cannot be loaded cannot be written either.
                if let Ok(Some(table)) = self.load_table(&name).await {
                    found.extend(table.ledger().folder.clone().map(|folder| (name, folder)));
                }
            }
        }
        Ok(found)
    }
}
