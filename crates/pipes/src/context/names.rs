//! The names of objects in the warehouse, and how a name as written resolves to one.

use std::fmt;

use datafusion::common::TableReference;
use datafusion::common::utils::quote_identifier;
use datafusion_pipes_exec::table::{DEFAULT_SCHEMA, RESERVED_PREFIX};
use datafusion_pipes_sql::statement::{SchemaName, parse_name};
use datafusion_pipes_table::TableName;
use serde::{Deserialize, Serialize};

use super::Context;
use crate::{Error, Result};

/// The full name of a table, a pipe or a function. Its parts are exact: folding to lower case is done.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ObjectName {
    /// `None` is `lake`. Only a table and its default pipe can be elsewhere.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) database: Option<String>,
    pub(crate) schema: String,
    pub(crate) name: String,
}

impl ObjectName {
    /// A name in `lake`.
    pub(crate) fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { database: None, schema: schema.into(), name: name.into() }
    }

    /// Resolves `reference` against `default_schema`, in a warehouse that SQL calls `catalog`.
    pub(crate) fn resolve(reference: &TableReference, catalog: &str, default_schema: &str) -> Result<Self> {
        if reference.table().starts_with(RESERVED_PREFIX) {
            return Err(Error::invalid_input(format!(
                "names that begin with {RESERVED_PREFIX} are reserved; choose another for {reference}"
            )));
        }
        Ok(Schema::new(
            reference.catalog().filter(|it| *it != catalog),
            reference.schema().unwrap_or(default_schema),
        )
        .object(reference.table()))
    }

    pub(crate) fn parent(&self) -> Schema {
        Schema::new(self.database.as_deref(), &self.schema)
    }

    pub(crate) fn table_name(&self) -> TableName {
        TableName { database: self.database.clone(), ..TableName::new(&self.schema, &self.name) }
    }
}

impl From<&TableName> for ObjectName {
    fn from(table: &TableName) -> Self {
        Self { database: table.database.clone(), ..Self::new(&table.namespace, &table.name) }
    }
}

/// As SQL would write it, leaving out the default schema.
impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(database) = &self.database {
            write!(f, "{}.", quote_identifier(database))?;
        }
        if self.database.is_some() || self.schema != DEFAULT_SCHEMA {
            write!(f, "{}.", quote_identifier(&self.schema))?;
        }
        f.write_str(&quote_identifier(&self.name))
    }
}

impl Context {
    /// Resolves a parsed name against the current schema.
    pub(crate) fn resolve(&self, reference: &TableReference) -> Result<ObjectName> {
        ObjectName::resolve(reference, self.lake.name(), &self.current_schema())
    }

    pub(crate) fn resolve_schema(&self, written: &SchemaName) -> Schema {
        Schema::new(self.unless_lake(written.database.as_deref()), &written.schema)
    }

    /// A database as the warehouse knows it, where its own has no name.
    pub(crate) fn unless_lake<'a>(&self, database: Option<&'a str>) -> Option<&'a str> {
        database.filter(|name| *name != self.lake.name())
    }

    /// Whether the name lies in a database of the warehouse, and not in a catalog of the host's.
    pub(crate) fn may_store(&self, reference: &TableReference) -> bool {
        reference.catalog().is_none_or(|catalog| self.has_database(catalog))
    }

    /// Resolves a name given as SQL text, such as `sales."Orders"`.
    pub(crate) fn resolve_text(&self, text: &str) -> Result<ObjectName> {
        let reference = parse_name(text).map_err(|error| {
            Error::from(error)
                .context(format!("'{text}' is not a SQL name (double-quote one that holds other characters)"))
        })?;
        self.resolve(&reference)
    }
}

/// The full name of a schema.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Schema {
    /// `None` is `lake`.
    pub(crate) database: Option<String>,
    pub(crate) name: String,
}

impl Schema {
    pub(crate) fn new(database: Option<&str>, name: impl Into<String>) -> Self {
        Self { database: database.map(str::to_owned), name: name.into() }
    }

    pub(crate) fn object(&self, name: impl Into<String>) -> ObjectName {
        ObjectName { database: self.database.clone(), ..ObjectName::new(&self.name, name) }
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.database.iter().try_for_each(|database| write!(f, "{database}."))?;
        f.write_str(&self.name)
    }
}
