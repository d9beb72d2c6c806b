//! A streaming query feeds `INSERT INTO` a table provider of the application's own.

use std::fmt::{self, Formatter};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion_pipes::datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion_pipes::datafusion::arrow::util::pretty::print_batches;
use datafusion_pipes::datafusion::catalog::{Session, TableProvider};
use datafusion_pipes::datafusion::common::{Result, plan_err};
use datafusion_pipes::datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion_pipes::datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion_pipes::datafusion::logical_expr::dml::InsertOp;
use datafusion_pipes::datafusion::logical_expr::{Expr, TableType};
use datafusion_pipes::datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use datafusion_pipes::datafusion::prelude::SessionContext;
use datafusion_pipes::{StreamingSource, register_all};
use futures::{TryStreamExt, stream};

#[tokio::main]
async fn main() -> Result<()> {
    let ctx = SessionContext::new();
    register_all(&ctx)?;
    let events = stream::iter([Ok(include_str!("receipts.ndjson").into())]);
    ctx.register_table("receipts", Arc::new(StreamingSource::json(events)))?;
    let columns = vec![Field::new("sku", DataType::Utf8, true), Field::new("qty", DataType::Int32, true)];
    ctx.register_table("console", Arc::new(Console(Arc::new(Schema::new(columns)))))?;

    let insert = "INSERT INTO console SELECT (l.value:sku)::VARCHAR, (l.value:qty)::INT
                  FROM receipts, LATERAL FLATTEN(input => record:lines) l";
    ctx.sql(insert).await?.show().await
}

/// Prints each batch as it arrives.
#[derive(Debug, Clone)]
struct Console(SchemaRef);

#[async_trait]
impl DataSink for Console {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    async fn write_all(&self, mut batches: SendableRecordBatchStream, _: &Arc<TaskContext>) -> Result<u64> {
        let mut rows = 0;
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows() as u64;
            print_batches(&[batch])?;
        }
        Ok(rows)
    }
}

impl DisplayAs for Console {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut Formatter) -> fmt::Result {
        f.write_str("Console")
    }
}

#[async_trait]
impl TableProvider for Console {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan_err!("the console cannot be read")
    }

    async fn insert_into(
        &self,
        _: &dyn Session,
        rows: Arc<dyn ExecutionPlan>,
        _: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(DataSinkExec::new(rows, Arc::new(self.clone()), None)))
    }
}
