//! A stream as a table.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{CatalogProvider, Session, TableProvider};
use datafusion::common::internal_err;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_pipes_exec::table::{Lake, SqlTable};
use datafusion_pipes_table::Warehouse;

use crate::context::definitions::{Definitions, StreamDefinition};
use crate::context::relations::scanned_by;
use crate::sources::table_stream::{Consumption, Reading, Stream};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct StreamTable {
    reading: Arc<Reading>,
    /// The host may keep a provider for good, so each of its scans looks the stream up again.
    lake: Lake,
}

impl StreamTable {
    /// A stale stream fails here and not in its scan, which the optimizer may leave out of a statement that consumes it.
    pub(crate) async fn open(
        host: SessionState,
        lake: &Lake,
        definitions: &Definitions,
        definition: &StreamDefinition,
    ) -> Result<Self> {
        let reading = Reading::all(Stream::open(host, lake, definitions, definition).await?).await?;
        Ok(Self { reading: Arc::new(reading), lake: lake.clone() })
    }

    /// What a statement consumes by writing the rows of `plan`.
    ///
    /// The plan must not be optimized, since a stream is consumed whole even if a condition keeps none of its rows.
    pub(crate) fn consumed_by(warehouse: &Warehouse, plan: Option<&LogicalPlan>) -> Result<Consumption> {
        let scanned = plan.map(scanned_by).transpose()?.unwrap_or_default();
        let streams = scanned.iter().filter_map(|provider| provider.downcast_ref::<Self>());
        Ok(Consumption::new(warehouse, streams.map(|stream| Arc::clone(&stream.reading))))
    }

    /// The tables that it follows, in the versions that it reads.
    pub(crate) fn tables(&self) -> &[SqlTable] {
        self.reading.stream.source.tables()
    }

    async fn latest(&self, state: &dyn Session) -> Result<Arc<Reading>> {
        let name = &self.reading.stream.definition.name;
        let Some(schema) = self.lake.for_rescan(state).and_then(|lake| lake.schema(&name.schema)) else {
            return Ok(Arc::clone(&self.reading));
        };
        match schema.table(&name.name).await?.as_deref().and_then(|table| table.downcast_ref::<Self>()) {
            Some(latest) if latest.schema() == self.schema() => Ok(Arc::clone(&latest.reading)),
            Some(_) => Err(Error::invalid_input(format!(
                "the columns of stream {name} changed after this query was planned; plan it again"
            ))),
            None => Err(Error::not_found("stream", name)),
        }
    }
}

#[async_trait]
impl TableProvider for StreamTable {
    fn schema(&self) -> SchemaRef {
        self.reading.stream.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let reading = self.latest(state).await?;
        let Some(state) = state.as_any().downcast_ref::<SessionState>() else {
            return internal_err!("a stream can be read only in a SessionState");
        };
        Ok(reading.scan(projection, state.clone())?)
    }
}
