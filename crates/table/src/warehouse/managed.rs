//! Loading and dropping the tables of a catalog that is not the warehouse's own.
//!
//! What we keep beside such a table, its rejected records and its position segments, stays in the warehouse.

use super::{Version, Warehouse};
use crate::catalog::{Loaded, Managed, Swap};
use crate::{Error, Result, Table, TableName};

impl Warehouse {
    pub(crate) async fn load_from(&self, catalog: &dyn Managed, name: &TableName) -> Result<Option<Table>> {
        let Some(Loaded { location, metadata }) = catalog.load(name).await? else {
            self.forget(name);
            return Ok(None);
        };
        Ok(Some(match self.last_seen(name) {
            Some(known) if known.version.location == location && **known.metadata() == *metadata => known,
            _ => self.remember(Version::new(name.clone(), location, metadata)?),
        }))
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
        self.forget(name);
        self.delete_dropped(&table, Ok(())).await.map(|()| true)
    }
}

impl Table {
    /// Whether its catalog lets no file leave it.
    pub(crate) fn only_appends(&self) -> bool {
        matches!(self.warehouse.managed(self.name()), Ok(Some(catalog)) if catalog.only_appends())
    }
}
