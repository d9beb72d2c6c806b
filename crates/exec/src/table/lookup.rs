//! How the catalog finds what is not a stored table, and keeps a name's meaning steady within a statement.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::common::Result;
use datafusion_pipes_table::TableName;
use parking_lot::Mutex;

use super::Lake;

/// The views and other relations of a warehouse that no stored table stands for.
#[async_trait]
pub trait Relations: Debug + Send + Sync {
    /// The one called `name`. It looks up the tables that it reads in `lake`.
    async fn provider(&self, lake: &Lake, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>>;
}

/// What one statement has looked up. It is held weakly, since a provider refers back to its catalog.
#[derive(Debug, Default)]
pub(super) struct Found(Mutex<HashMap<TableName, Weak<dyn TableProvider>>>);

impl Found {
    pub(super) fn get(&self, name: &TableName) -> Option<Arc<dyn TableProvider>> {
        self.0.lock().get(name)?.upgrade()
    }

    pub(super) fn insert(&self, name: TableName, provider: &Arc<dyn TableProvider>) {
        self.0.lock().insert(name, Arc::downgrade(provider));
    }
}
