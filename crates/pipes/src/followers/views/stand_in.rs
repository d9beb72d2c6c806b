//! Stands for a view's table while its query is planned.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

pub(super) const READS_A_TABLE: &str =
    "a view's functions may read no table, since their answer for earlier rows could change";

/// The view's own scan is replaced before it runs, so only a MEMOIZABLE function can reach this one.
#[derive(Debug)]
pub(super) struct StandIn(pub(super) SchemaRef);

#[async_trait]
impl TableProvider for StandIn {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _state: &dyn Session,
        _projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan_err!("{READS_A_TABLE}")
    }
}
