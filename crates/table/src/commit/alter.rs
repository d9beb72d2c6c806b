//! Changes to a table's columns and properties.
//!
//! Columns are known by field id, so no file is rewritten, and a file begun before a change can be committed after it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use arrow::datatypes::{Field, Schema};
use chrono::{DateTime, Utc};

use super::{Kind, Proposal};
use crate::metadata::{columns, ledger};
use crate::{Error, Result, Table};

/// One atomic change. Columns are dropped before others are added, and properties removed before others are set.
#[derive(Clone, Debug, Default)]
pub struct Alteration {
    /// New columns, which go last. They must be nullable, since older rows hold NULL there.
    pub add_columns: Vec<Field>,
    /// The names of columns to drop.
    pub drop_columns: Vec<String>,
    /// The names of columns that may hold NULL from now on.
    pub make_nullable: Vec<String>,
    /// Properties to add or overwrite.
    pub set_properties: HashMap<String, String>,
    /// Properties to remove, if they are there.
    pub remove_properties: Vec<String>,
}

impl Table {
    /// Applies an alteration to the latest version of this table, and returns the result.
    pub async fn alter(&self, alteration: Alteration) -> Result<Self> {
        ledger::check_not_reserved(alteration.set_properties.keys().chain(&alteration.remove_properties))?;
        let propose = |base: &Self| {
            let mut proposal = Proposal::on(base);
            proposal.metadata = proposal
                .metadata
                .add_current_schema(alteration.schema_after(base)?)?
                .remove_properties(&alteration.remove_properties)?
                .set_properties(alteration.set_properties.clone())?;
            Ok(Some(proposal))
        };
        self.amend(Kind::Other, propose).await?.ok_or_else(|| self.replaced())
    }

    /// Refuses from now on the files begun before `cutoff`, after which those not yet committed are safe to delete.
    pub async fn raise_cutoff(&self, cutoff: SystemTime) -> Result<Self> {
        let cutoff_ms = DateTime::<Utc>::from(cutoff).timestamp_millis();
        let propose = |base: &Self| {
            let mut proposal = Proposal::on(base);
            proposal.edits.set(ledger::CUTOFF, &cutoff_ms.max(base.ledger().cutoff_ms))?;
            Ok(Some(proposal))
        };
        self.amend(Kind::Upkeep, propose).await?.ok_or_else(|| self.replaced())
    }
}

impl Alteration {
    fn schema_after(&self, base: &Table) -> Result<iceberg::spec::Schema> {
        let (table, schema) = (base.name(), &base.columns().iceberg);
        let mut fields = schema.as_struct().fields().to_vec();
        if self.add_columns.len() + self.drop_columns.len() + self.make_nullable.len() > 0 {
            base.check_knows_its_types()?;
        }
        let mut named = self.drop_columns.iter().chain(&self.make_nullable);
        if let Some(missing) = named.find(|&name| !fields.iter().any(|field| field.name == *name)) {
            return Err(Error::Invalid(format!("table {table} has no column named {missing}")));
        }
        if let Some(term) = base.partition_by().iter().find(|term| self.drop_columns.contains(&term.column)) {
            return Err(Error::Invalid(format!(
                "column {} cannot be dropped, as table {table} is partitioned by it; \
                 copy the other columns to a new table",
                term.column
            )));
        }
        fields.retain(|field| !self.drop_columns.contains(&field.name));
        for field in fields.iter_mut().filter(|field| self.make_nullable.contains(&field.name)) {
            Arc::make_mut(field).required = false;
        }
        for added in &self.add_columns {
            if fields.iter().any(|field| field.name == *added.name()) {
                return Err(Error::ColumnExists(table.clone(), added.name().clone()));
            }
            if !added.is_nullable() {
                return Err(Error::Invalid(format!(
                    "column {} cannot be added to table {table} as NOT NULL, since earlier rows have no value for it",
                    added.name()
                )));
            }
        }
        let added = Schema::new(self.add_columns.clone());
        fields.extend(columns::number(&added, base.metadata().last_column_id())?);
        Ok(columns::schema_of(fields)?.with_identifier_field_ids(schema.identifier_field_ids()).build()?)
    }
}
