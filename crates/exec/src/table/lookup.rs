//! How the catalog finds what is not a stored table, and keeps a name's meaning steady within a statement.
//!
//! A materialized view's name is that of a marked table, which holds its results as last published. SQL never reads
//! that table.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion_pipes_table::{Table, TableName};
use parking_lot::Mutex;

use super::Lake;

/// The property that marks a table as the published results of a view.
pub const VIEW_MARK: &str = "pipes.view";

/// Whether `table` holds the published results of a view.
pub fn is_view(table: &Table) -> bool {
    table.properties().contains_key(VIEW_MARK)
}

/// What a warehouse has besides stored tables.
#[async_trait]
pub trait Relations: Debug + Send + Sync {
    /// The materialized view called `name`, whose scans give its current results.
    async fn materialized_view(&self, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>>;

    /// The plain view or the stream called `name`. It looks up the tables that it reads in `lake`.
    async fn provider(&self, lake: &Lake, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>>;
}

/// What one statement has looked up. It is held weakly, since a provider refers back to its catalog.
#[derive(Debug, Default)]
pub(super) struct Found {
    providers: Mutex<HashMap<TableName, Weak<dyn TableProvider>>>,
    is_handed_over: AtomicBool,
}

impl Found {
    pub(super) fn get(&self, name: &TableName) -> Option<Arc<dyn TableProvider>> {
        self.providers.lock().get(name)?.upgrade()
    }

    pub(super) fn insert(&self, name: TableName, provider: &Arc<dyn TableProvider>) {
        self.providers.lock().insert(name, Arc::downgrade(provider));
    }

    pub(super) fn hand_over(&self) {
        self.is_handed_over.store(true, Ordering::Release);
    }

    /// Whether the statement's plan has become a part of another, which runs in `session`.
    pub(super) fn is_left_by(&self, session: &dyn Session) -> bool {
        self.is_handed_over.load(Ordering::Acquire)
            && session
                .config()
                .get_extension::<Self>()
                .is_none_or(|running| !std::ptr::eq(&raw const *running, self))
    }
}
