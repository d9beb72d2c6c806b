//! A stream as a table.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{CatalogProvider, Session, TableProvider};
use datafusion::common::internal_err;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_pipes_exec::table::{Lake, SqlTable};

use super::{Offset, Range, Stream};
use crate::definitions::{Definitions, StreamDefinition};
use crate::{Error, Result};

#[derive(Debug)]
pub(crate) struct StreamTable {
    pub(super) reading: Arc<Reading>,
    /// The host may keep a provider for good, so each of its scans looks the stream up again.
    hosts_lake: Option<Lake>,
}

/// The changes of a stream from its offset up to `to`, which are the same for every scan of one statement.
#[derive(Debug)]
pub(super) struct Reading {
    pub(super) stream: Stream,
    pub(super) to: Offset,
    pub(super) range: Range,
}

impl StreamTable {
    /// A stale stream fails here and not in its scan, which the optimizer may leave out of a statement that consumes it.
    pub(crate) async fn open(
        host: SessionState,
        lake: &Lake,
        definitions: &Definitions,
        definition: &StreamDefinition,
    ) -> Result<Self> {
        let stream = Stream::open(host, lake, definitions, definition).await?;
        let to = stream.next_offset(&stream.offset, None)?;
        let range = stream.range(&stream.offset, &to).await?;
        Ok(Self {
            reading: Arc::new(Reading { stream, to, range }),
            hosts_lake: lake.is_hosts().then(|| lake.clone()),
        })
    }

    /// The tables that it follows, in the versions that it reads.
    pub(crate) fn tables(&self) -> &[SqlTable] {
        self.reading.stream.source.tables()
    }

    async fn latest(&self) -> Result<Arc<Reading>> {
        let name = &self.reading.stream.definition.name;
        let Some(schema) = self.hosts_lake.as_ref().and_then(|lake| lake.schema(&name.schema)) else {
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
        let reading = self.latest().await?;
        let Some(state) = state.as_any().downcast_ref::<SessionState>() else {
            return internal_err!("a stream can be read only in a SessionState");
        };
        Ok(reading.stream.scan(&reading.range, projection, state.clone())?)
    }
}
