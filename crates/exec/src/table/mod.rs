//! Stored tables as SQL sees them.
//!
//! The table crate knows Arrow types and string properties. This module adds what SQL declares on top (types,
//! defaults, the primary key, options), and offers the result to DataFusion as providers.

mod change;
mod declaration;
mod defaults;
mod encoding;
mod errors;
mod filters;
mod foreign;
mod insert;
mod lake;
mod lookup;
mod names;
mod partitioning;
mod provider;
mod row_writer;
mod scan;
mod upkeep;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{Constraints, DataFusionError, Result, exec_err, internal_err, plan_err};
pub use datafusion_pipes_sql::statement::Column;
use datafusion_pipes_sql::statement::{TableKey, TableOption};
use datafusion_pipes_table::{Alteration, Table};

pub use self::change::{Counts, OnAmbiguity};
use self::declaration::Declaration;
pub(crate) use self::declaration::check_distinct;
pub use self::declaration::{PrimaryKey, table_spec};
pub use self::defaults::plan_default;
pub(crate) use self::encoding::{convert, storable};
pub use self::errors::ErrorTablePlanner;
pub use self::lake::{CATALOG, DEFAULT_SCHEMA, Lake, RESERVED_PREFIX};
pub use self::lookup::Relations;
pub use self::names::{SPELLINGS, namesake};
use self::provider::Binding;

/// One version of a table, seen through SQL types.
#[derive(Debug, Clone)]
pub struct SqlTable {
    table: Table,
    declaration: Arc<Declaration>,
    binding: Arc<Binding>,
}

impl SqlTable {
    /// Reads what SQL declared about `table`. A column that it never declared gets the nearest SQL type.
    pub fn new(table: Table) -> Result<Self> {
        let declaration = Declaration::read(&table)?;
        Ok(Self { table, declaration: Arc::new(declaration), binding: Arc::default() })
    }

    /// The stored table.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The columns, in the order of the stored schema.
    pub fn columns(&self) -> &[Column] {
        &self.declaration.columns
    }

    /// The position of the column that SQL or the stored schema calls `name`.
    pub fn column_index(&self, name: &str) -> Option<usize> {
        self.columns().iter().position(|column| column.name == name || column.stored_name() == name)
    }

    /// The primary key, which nothing enforces.
    pub fn primary_key(&self) -> Option<&PrimaryKey> {
        self.declaration.key.as_ref()
    }

    /// The `RELY` key as DataFusion describes one.
    pub(crate) fn declared_constraints(&self) -> &Constraints {
        &self.declaration.constraints
    }

    /// `ERROR_LOGGING`, if it was stated. Rejected records are kept unless it is false.
    pub fn error_logging(&self) -> Option<bool> {
        self.declaration.error_logging
    }

    /// `ENABLE_SCHEMA_EVOLUTION`
    pub fn schema_evolution(&self) -> bool {
        self.declaration.schema_evolution
    }

    /// `COMMENT`
    pub fn comment(&self) -> Option<&str> {
        self.declaration.comment.as_deref()
    }

    /// Turns one array for each column, in its SQL type, into what the table's writer takes.
    ///
    /// Text may be dictionary-encoded, and stays so.
    pub fn to_storage(&self, arrays: Vec<ArrayRef>) -> Result<RecordBatch> {
        if arrays.len() != self.columns().len() {
            return internal_err!("{} arrays for {} columns", arrays.len(), self.columns().len());
        }
        let (mut fields, mut stored) = (Vec::new(), Vec::new());
        for ((index, array), field) in arrays.into_iter().enumerate().zip(self.table.schema().fields()) {
            let array = self.column_to_storage(index, array)?;
            fields.push(field.as_ref().clone().with_data_type(array.data_type().clone()));
            stored.push(array);
        }
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), stored)?)
    }

    fn column_to_storage(&self, index: usize, array: ArrayRef) -> Result<ArrayRef> {
        let column = &self.columns()[index];
        if !column.nullable && array.logical_null_count() > 0 {
            return exec_err!("column {} of table {} is NOT NULL, but got NULL", column.name, self.name());
        }
        encoding::to_stored(array, column, self.table.schema().field(index).data_type())
    }

    /// Adds nullable columns, which are NULL in the rows already there.
    pub async fn add_columns(&self, columns: Vec<Column>) -> Result<Self> {
        check_distinct(self.columns().iter().chain(&columns))?;
        if let Some(column) = columns.iter().find(|column| !column.nullable) {
            return plan_err!(
                "the added column {} cannot be NOT NULL, as older files have no value for it",
                column.name
            );
        }
        let add_columns = columns.iter().map(encoding::stored_field).collect();
        let properties = columns.iter().flat_map(declaration::column_properties);
        self.alter(Alteration { add_columns, ..Alteration::default() }, properties.collect()).await
    }

    /// Drops columns. Their values never come back, even in a later column of the same name.
    pub async fn drop_columns(&self, names: Vec<String>) -> Result<Self> {
        let mut properties = Vec::new();
        for name in &names {
            let Some(index) = self.column_index(name) else {
                return plan_err!("table {} has no column {name}", self.name());
            };
            if self.primary_key().is_some_and(|key| key.columns.contains(&index)) {
                return plan_err!(
                    "column {name} is part of the primary key of {} and cannot be dropped",
                    self.name()
                );
            }
            properties
                .extend(declaration::column_properties(&self.columns()[index]).map(|(key, _)| (key, None)));
        }
        let names = self.stored_names(&names);
        if self.columns().iter().all(|column| names.iter().any(|name| name == column.stored_name())) {
            return plan_err!("table {} must keep at least one column", self.name());
        }
        self.alter(Alteration { drop_columns: names, ..Alteration::default() }, properties).await
    }

    /// Drops `NOT NULL` from columns.
    pub async fn make_nullable(&self, names: &[String]) -> Result<Self> {
        self.alter(
            Alteration { make_nullable: self.stored_names(names), ..Alteration::default() },
            Vec::new(),
        )
        .await
    }

    /// Declares the primary key. One that Iceberg's identifier fields gave the table gives way to it.
    pub async fn add_key(&self, key: &TableKey) -> Result<Self> {
        if self.primary_key().is_some() && declaration::declares_key(&self.table) {
            return plan_err!("table {} has a primary key already", self.name());
        }
        self.alter(
            Alteration::default(),
            declaration::key_properties(key, self.columns(), self.name())?.into(),
        )
        .await
    }

    /// Sets and unsets options. Turning `ERROR_LOGGING` off discards the rejected records.
    pub async fn set_options(&self, options: &[TableOption]) -> Result<Self> {
        // Also before turning it on again: a crash, or a commit that was under way, may have left some.
        if self.error_logging() == Some(false) {
            self.table.clear_errors().await.map_err(external)?;
        }
        let altered = self
            .alter(Alteration::default(), options.iter().map(declaration::option_property).collect())
            .await?;
        if altered.error_logging() == Some(false) {
            altered.table.clear_errors().await.map_err(external)?;
        }
        Ok(altered)
    }

    async fn alter(
        &self,
        mut alteration: Alteration,
        properties: Vec<declaration::Property>,
    ) -> Result<Self> {
        for (key, value) in properties.into_iter().chain([declaration::version_property()]) {
            match value {
                Some(value) => alteration.set_properties.extend([(key, value)]),
                None => alteration.remove_properties.push(key),
            }
        }
        Self::new(self.table.alter(alteration).await.map_err(external)?)
    }

    fn stored_names(&self, names: &[String]) -> Vec<String> {
        let stored = |name: &String| Some(self.columns()[self.column_index(name)?].stored_name().to_owned());
        names.iter().map(|name| stored(name).unwrap_or_else(|| name.clone())).collect()
    }

    fn name(&self) -> &str {
        &self.table.name().name
    }
}

/// Carries a storage error through DataFusion whole, so that its kind can still be read.
pub fn external(error: datafusion_pipes_table::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
