//! How the catalog of tables meets the materialized views.
//!
//! A view's name is that of a marked table, which holds its results as last published. SQL never reads that table.

use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion_pipes_table::{Table, TableName};

/// The property that marks a table as the published results of a view.
pub const VIEW_MARK: &str = "pipes.view";

/// Whether `table` holds the published results of a view.
pub fn is_view(table: &Table) -> bool {
    table.properties().contains_key(VIEW_MARK)
}

/// The materialized views of a warehouse.
#[async_trait]
pub trait ViewCatalog: Debug + Send + Sync {
    /// The view called `name`, whose scans give its current results.
    async fn provider(self: Arc<Self>, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>>;
}
