//! The name of a table.

use std::fmt;

/// A table's name. Its parts are case-sensitive and may hold any text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    /// The database that holds it, unless that is the warehouse's own catalog.
    pub database: Option<String>,
    /// The Iceberg namespace, which SQL calls a schema.
    pub namespace: String,
    /// The name within it. One that starts with `$` is internal, and not listed.
    pub name: String,
}

impl TableName {
    /// The name `namespace.name` in the warehouse's own catalog.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { database: None, namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(database) = &self.database {
            write!(f, "{database}.")?;
        }
        write!(f, "{}.{}", self.namespace, self.name)
    }
}
