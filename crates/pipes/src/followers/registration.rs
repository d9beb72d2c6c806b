//! Registers a view or a stream in the tables that it follows.
//!
//! A registration is a table property. It is set by a commit, so every later commit of that table knows of the
//! follower, and upkeep keeps the snapshots that it needs. A follower registers before it takes its first position.

use datafusion_pipes_table::{Alteration, FOLLOWER_PREFIX, Table, TableName, Warehouse};
use uuid::Uuid;

use crate::Result;
use crate::context::ObjectName;
use crate::context::definitions::{Followed, StreamDefinition, ViewDefinition};

const VIEW: &str = "view";
const STREAM: &str = "stream";

pub(super) struct Registration<'a> {
    name: &'a ObjectName,
    property: String,
    /// The internal table that holds the follower's states or its offset.
    own_table: TableName,
    followed: Vec<Followed>,
}

impl<'a> Registration<'a> {
    pub(super) fn of_view(view: &'a ViewDefinition) -> Self {
        let followed = vec![Followed { name: view.base.name.clone(), id: view.base.uuid }];
        Self { name: view.name(), property: property(VIEW, view.id), own_table: view.states_name(), followed }
    }

    pub(super) fn of_stream(stream: &'a StreamDefinition) -> Self {
        let (property, followed) = (property(STREAM, stream.id), stream.tables.clone());
        Self { name: &stream.name, property, own_table: stream.offset_table(), followed }
    }

    /// The ids of the views that are registered in `table`.
    pub(super) fn views_of(table: &Table) -> impl Iterator<Item = Uuid> {
        table.followers().filter(|(id, name)| *name == property(VIEW, *id)).map(|(id, _)| id)
    }

    /// Registers in those of the followed tables that still exist, and returns their new versions.
    pub(super) async fn register(&self, warehouse: &Warehouse) -> Result<Vec<Table>> {
        let mut registered = Vec::new();
        for table in self.tables(warehouse).await? {
            let set_properties = [(self.property.clone(), self.own_table.to_string())].into();
            registered.push(table.alter(Alteration { set_properties, ..Alteration::default() }).await?);
        }
        Ok(registered)
    }

    pub(super) async fn unregister(&self, warehouse: &Warehouse) -> Result<()> {
        for table in self.tables(warehouse).await? {
            if table.properties().contains_key(&self.property) {
                let remove_properties = vec![self.property.clone()];
                table.alter(Alteration { remove_properties, ..Alteration::default() }).await?;
            }
        }
        Ok(())
    }

    /// Removes the internal table and the registrations of a follower that is not defined. A failure only wastes space.
    pub(super) async fn discard(&self, warehouse: &Warehouse) {
        let discarded = async {
            warehouse.drop_table(&self.own_table).await?;
            self.unregister(warehouse).await
        };
        if let Err(error) = discarded.await {
            tracing::warn!(%error, follower = %self.name, "the internal table of a view or a stream was left behind");
        }
    }

    async fn tables(&self, warehouse: &Warehouse) -> Result<Vec<Table>> {
        let mut tables = Vec::new();
        for Followed { name, id } in &self.followed {
            tables
                .extend(warehouse.load_table(&name.table_name()).await?.filter(|table| table.uuid() == *id));
        }
        Ok(tables)
    }
}

fn property(kind: &str, id: Uuid) -> String {
    format!("{FOLLOWER_PREFIX}{kind}.{id}")
}
