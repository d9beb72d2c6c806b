//! Loading, creating and dropping the tables of a catalog that is not the warehouse's own.
//!
//! What we keep beside such a table, its rejected records and its position segments, stays in the warehouse.

use iceberg::spec::TableMetadataBuilder;

use super::{IfExists, TableSpec, Warehouse};
use crate::catalog::{Loaded, Managed, Swap};
use crate::commit::{DELETE_OLD_METADATA, Patience};
use crate::ledger::CREATION;
use crate::table::Version;
use crate::{Error, Format, Result, Table, TableName};

impl Warehouse {
    pub(super) async fn load_from(&self, catalog: &dyn Managed, name: &TableName) -> Result<Option<Table>> {
        let Some(Loaded { location, metadata }) = catalog.load(name).await? else {
            self.shared.versions.lock().remove(name);
            return Ok(None);
        };
        Ok(Some(match self.last_seen(name) {
            Some(known) if known.version.location == location && *known.metadata() == metadata => known,
            _ => self.remember(Version::new(name.clone(), location, metadata)?),
        }))
    }

    pub(super) async fn create_in(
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
        let metadata =
            metadata.set_properties([(CREATION.to_owned(), creation.clone())].into())?.build()?.metadata;

        let (mut patience, mut has_sent) = (Patience::new(self, name), false);
        loop {
            let found = match self.load_from(catalog, name).await {
                Err(error) if has_sent => return Err(Error::UnknownOutcome(name.clone(), error.to_string())),
                found => found?,
            };
            match found {
                Some(table) if table.metadata().properties().get(CREATION) == Some(&creation) => {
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
                Swap::Done => patience.pause(Swap::Refused).await?,
                setback => patience.pause(setback).await?,
            }
        }
    }

    /// The request is never repeated: it names no version, so a late one could drop the table's successor.
    pub(super) async fn drop_from(&self, catalog: &dyn Managed, name: &TableName) -> Result<bool> {
        let Some(table) = self.load_from(catalog, name).await? else { return Ok(false) };
        let why = match catalog.remove(name).await? {
            Swap::Done => None,
            Swap::Refused => Some("its catalog refused to drop it".to_owned()),
            Swap::Unanswered(error) => Some(error.to_string()),
        };
        if let Some(why) = why
            && !matches!(table.latest().await, Ok(None))
        {
            return Err(Error::UnknownOutcome(name.clone(), why));
        }
        self.shared.versions.lock().remove(name);
        self.delete_remains(&table).await;
        Ok(true)
    }
}

impl Table {
    /// Whether its catalog lets no file leave it.
    pub(crate) fn only_appends(&self) -> bool {
        matches!(self.warehouse.managed(self.name()), Ok(Some(catalog)) if catalog.only_appends())
    }
}
