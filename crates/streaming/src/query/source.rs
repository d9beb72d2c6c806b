//! A stream of JSON or of Arrow batches, as a table.

use std::fmt::{self, Debug, Formatter};
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableScan, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_pipes_sql::types::{SqlType, field};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use parking_lot::Mutex;

use super::chunks::{self, Chunk};
use super::exec::StreamingQueryExec;
use crate::pipe::{Limits, RejectedRecord};

pub(super) type OnRejected = dyn Fn(RejectedRecord, &[u8]) -> Result<()> + Send + Sync;

/// A table of records that keep arriving, which one query can read once.
///
/// After [`register_all`](super::register_all), a query over it runs in a pipe's operators: on all cores, with each
/// record scanned once, and with its rows in the order of the records. It may select, filter, flatten, and look up a
/// [`DimensionTable`](crate::pipe::DimensionTable). What needs all the rows, such as an aggregate, is refused.
///
/// A bad record fails the query, unless the source has somewhere to [send it](Self::on_rejected).
#[derive(Clone)]
pub struct StreamingSource {
    schema: SchemaRef,
    /// That of the batches, unless the input is JSON.
    pub(super) typed: Option<SchemaRef>,
    /// Until a query takes it.
    input: Arc<Mutex<Option<Input>>>,
    pub(super) on_rejected: Option<Arc<OnRejected>>,
}

enum Input {
    Json(BoxStream<'static, io::Result<Bytes>>),
    Batches(SendableRecordBatchStream),
}

impl StreamingSource {
    /// A table with one VARIANT column, `record`, for each JSON value in `bytes`.
    ///
    /// The bytes are UTF-8, laid out as in any JSON file, and may be cut anywhere.
    pub fn json(bytes: impl Stream<Item = io::Result<Bytes>> + Send + 'static) -> Self {
        let schema = Arc::new(Schema::new(vec![field("record", SqlType::Variant.arrow_type())]));
        let input = Arc::new(Mutex::new(Some(Input::Json(bytes.boxed()))));
        Self { schema, typed: None, input, on_rejected: None }
    }

    /// A table with the columns of `batches`, each of whose rows is a record.
    pub fn batches(batches: SendableRecordBatchStream) -> Self {
        let (schema, input) = (batches.schema(), Arc::new(Mutex::new(Some(Input::Batches(batches)))));
        Self { typed: Some(Arc::clone(&schema)), schema, input, on_rejected: None }
    }

    /// Lets the query go on after a bad record, and calls `handler` with each, in order, and with its bytes.
    ///
    /// The bytes of a batch's row are a JSON object. If `handler` fails, so does the query.
    #[must_use]
    pub fn on_rejected(
        self,
        handler: impl Fn(RejectedRecord, &[u8]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self { on_rejected: Some(Arc::new(handler)), ..self }
    }

    /// Takes the input of the table called `name`.
    pub(super) fn take(&self, name: &str, limits: Limits) -> Result<BoxStream<'static, Result<Chunk>>> {
        let input = self.input.lock().take().ok_or_else(|| {
            exec_datafusion_err!(
                "the stream of {name} can be read only once, and has been; register a new StreamingSource"
            )
        })?;
        Ok(match input {
            Input::Json(bytes) => chunks::of_json(bytes, limits.max_record_bytes),
            Input::Batches(batches) => chunks::of_batches(batches),
        })
    }
}

/// The source that `scan` reads, if it is one.
pub(super) fn of(scan: &TableScan) -> Option<StreamingSource> {
    source_as_provider(&scan.source).ok()?.downcast_ref().cloned()
}

#[async_trait]
impl TableProvider for StreamingSource {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// Only a plan that our rule has not seen scans the source by itself.
    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let scan = LogicalPlanBuilder::scan(
            "stream",
            provider_as_source(Arc::new(self.clone())),
            projection.cloned(),
        )?;
        let scan = scan.build()?;
        StreamingQueryExec::plan(Arc::clone(scan.schema().inner()), scan, state)
    }
}

impl Debug for StreamingSource {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.debug_struct("StreamingSource").field("schema", &self.schema).finish_non_exhaustive()
    }
}
