//! Stored tables as SQL sees them.
//!
//! The table crate knows Arrow types and string properties. This module adds what SQL declares on top (types,
//! defaults, the primary key, options), and offers the result to DataFusion as providers.

mod alter;
mod catalog;
mod change;
mod declaration;
mod encoding;
mod errors;
mod filters;
mod foreign;
mod insert;
mod lake;
pub(crate) mod lookup;
mod names;
mod partitioning;
mod provider;
mod row_writer;
mod scan;
mod stand_in;
pub(crate) mod stream_scan;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::Schema;
use datafusion::common::{DataFusionError, Result, exec_err, internal_err};
pub use datafusion_pipes_sql::statement::Column;
use datafusion_pipes_streaming::pipe::{HiddenKeys, Target};
use datafusion_pipes_table::Table;

pub use self::catalog::RunStatement;
pub use self::change::{Counts, OnAmbiguity};
use self::declaration::Declaration;
pub(crate) use self::declaration::check_columns;
pub use self::declaration::{PrimaryKey, table_spec};
pub(crate) use self::encoding::convert;
pub use self::encoding::storable;
pub use self::errors::ErrorTablePlanner;
pub use self::lake::{DEFAULT_CATALOG, DEFAULT_SCHEMA, Lake, RESERVED_PREFIX};
pub use self::lookup::Relations;
pub use self::names::{SPELLINGS, namesake};
use self::provider::Binding;
pub use self::stand_in::StandIn;

/// Tells lookups of the `RELY` keys that our statements keep from the optimizer.
pub const HIDDEN_KEYS: HiddenKeys =
    HiddenKeys(|provider| Some(&provider.downcast_ref::<SqlTable>()?.declaration.constraints));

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

    /// What the planning of a pipe into it needs to know.
    pub fn target(&self) -> Target {
        Target {
            name: self.name().to_owned(),
            columns: self.columns().to_vec(),
            stored: self.table.schema().fields().iter().map(|field| field.data_type().clone()).collect(),
            key: self.primary_key().map(|key| key.columns.clone()).unwrap_or_default(),
            evolves: self.schema_evolution(),
        }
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
            fields.push(match array.data_type() {
                same if same == field.data_type() => Arc::clone(field),
                other => Arc::new(field.as_ref().clone().with_data_type(other.clone())),
            });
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

    fn name(&self) -> &str {
        &self.table.name().name
    }
}

/// Carries a storage error through DataFusion whole, so that its kind can still be read.
pub fn external(error: datafusion_pipes_table::Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}
