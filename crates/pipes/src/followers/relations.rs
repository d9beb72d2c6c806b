//! Finds the views and the streams that a query names.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::TableProvider;
use datafusion::datasource::ViewTable;
use datafusion::error::Result;
use datafusion_pipes_exec::table::{Lake, Relations};
use datafusion_pipes_table::TableName;

use super::streams::StreamTable;
use super::views::Views;
use crate::context::ObjectName;
use crate::context::relations::plan_view;

/// The host's session owns this through its catalog.
#[derive(Debug)]
pub(crate) struct DefinedRelations(pub(crate) Arc<Views>);

#[async_trait]
impl Relations for DefinedRelations {
    async fn materialized_view(&self, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>> {
        Ok(self.0.provider(&name.into()).await?)
    }

    async fn provider(&self, lake: &Lake, name: &TableName) -> Result<Option<Arc<dyn TableProvider>>> {
        let (definitions, name) = (self.0.definitions.read().await?, ObjectName::from(name));
        if let Some(view) = definitions.plain_views.get(&name) {
            let plan = plan_view(self.0.host_state()?, lake, &definitions, &view.written).await?;
            return Ok(Some(Arc::new(ViewTable::new(plan, Some(view.written.query.text.clone())))));
        }
        if let Some(stream) = definitions.streams.get(&name) {
            let table = Box::pin(StreamTable::open(self.0.host_state()?, lake, &definitions, stream)).await?;
            return Ok(Some(Arc::new(table)));
        }
        Ok(None)
    }
}
