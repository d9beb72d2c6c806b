//! Finds the plain views and the streams that a query names.

use std::fmt;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::datasource::ViewTable;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::prelude::SessionContext;
use datafusion_pipes_exec::table::{Lake, Relations};
use datafusion_pipes_table::{TableName, Warehouse};
use parking_lot::RwLock;

use super::streams::StreamTable;
use crate::context::definitions::DefinitionStore;
use crate::context::relations::plan_view;
use crate::context::{ObjectName, host_state};

/// The host's session owns this through its catalog.
pub(crate) struct DefinedRelations {
    definitions: DefinitionStore,
    host: Weak<RwLock<SessionState>>,
}

impl DefinedRelations {
    pub(crate) fn new(warehouse: &Warehouse, host: &SessionContext) -> Self {
        Self { definitions: DefinitionStore::new(warehouse), host: host.state_weak_ref() }
    }
}

#[async_trait]
impl Relations for DefinedRelations {
    async fn provider(&self, lake: &Lake, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>> {
        let (definitions, name) = (self.definitions.read().await?, ObjectName::from(name));
        if let Some(view) = definitions.plain_views.get(&name) {
            let plan = plan_view(host_state(&self.host)?, lake, &definitions, &view.written).await?;
            return Ok(Some(Arc::new(ViewTable::new(plan, Some(view.written.query.text.clone())))));
        }
        if let Some(stream) = definitions.streams.get(&name) {
            let table =
                Box::pin(StreamTable::open(host_state(&self.host)?, lake, &definitions, stream)).await?;
            return Ok(Some(Arc::new(table)));
        }
        Ok(None)
    }
}

impl fmt::Debug for DefinedRelations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DefinedRelations").finish_non_exhaustive()
    }
}
