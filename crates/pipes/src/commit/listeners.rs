//! The one way to hear of a commit.
//!
//! The warehouse reports every change that this process makes to a table, whichever code made it.

use std::sync::Arc;

use datafusion_pipes_table::{Table, Warehouse};

use crate::context::Context;

pub(crate) trait CommitListener: Send + Sync {
    /// Called with the new version of a table, before its committer learns the outcome. It must not block.
    fn committed(self: Arc<Self>, table: &Table);
}

/// Keeps its listeners alive. The warehouse holds them only weakly, because they hold the warehouse.
#[derive(Default)]
pub(crate) struct Listeners(Vec<Arc<dyn CommitListener>>);

impl Listeners {
    pub(crate) fn attach(warehouse: &Warehouse, listeners: Vec<Arc<dyn CommitListener>>) -> Self {
        let weak: Vec<_> = listeners.iter().map(Arc::downgrade).collect();
        warehouse.observe(move |table| {
            weak.iter().filter_map(std::sync::Weak::upgrade).for_each(|listener| listener.committed(table));
        });
        Self(listeners)
    }

    /// Reports a commit that the warehouse could not, because its outcome was unknown at the time.
    pub(super) fn notify(&self, table: &Table) {
        self.0.iter().cloned().for_each(|listener| listener.committed(table));
    }
}

/// A commit may have changed a dimension, so running pipes must check their bindings.
impl CommitListener for Context {
    fn committed(self: Arc<Self>, _: &Table) {
        self.note_change();
    }
}
