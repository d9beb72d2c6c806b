//! The statements on databases, which are the catalogs that a warehouse reaches besides its own.

use std::collections::BTreeMap;

use datafusion::common::{Result, plan_err};

use super::OnExisting;
use super::cursor::Cursor;

/// `CREATE DATABASE name WITH (options)`
#[derive(Debug, Clone)]
pub struct CreateDatabase {
    /// Its name.
    pub name: String,
    /// What to do if the name is taken.
    pub on_existing: OnExisting,
    /// Its options, by their names in lower case.
    pub options: BTreeMap<String, String>,
}

impl Cursor<'_> {
    /// What follows `CREATE [OR REPLACE] DATABASE`.
    pub(super) fn create_database(&mut self, or_replace: bool) -> Result<CreateDatabase> {
        let on_existing = self.on_existing(or_replace)?;
        let name = self.identifier()?;
        if !self.take("WITH") {
            return plan_err!(
                "a database is an Iceberg catalog, so {name} needs WITH (catalog = 'rest', uri = '...'); \
                 to group tables in the warehouse, use CREATE SCHEMA"
            );
        }
        Ok(CreateDatabase { name, on_existing, options: self.option_list()? })
    }
}
