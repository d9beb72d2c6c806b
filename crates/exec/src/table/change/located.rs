//! A table as the target of a change sees it: each row with its location.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::expressions::col;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion_pipes_sql::planner::LOCATION;
use datafusion_pipes_table::Scan;

use crate::table::{SqlTable, external};

#[derive(Debug)]
pub(in crate::table) struct Located {
    pub(in crate::table) table: SqlTable,
    schema: SchemaRef,
}

impl Located {
    pub(super) fn new(table: SqlTable) -> Self {
        let mut fields = table.schema().fields().to_vec();
        fields.push(Arc::new(Field::new(LOCATION, DataType::Int64, false)));
        Self { table, schema: Arc::new(Schema::new(fields)) }
    }
}

#[async_trait]
impl TableProvider for Located {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.table.get_column_default(column)
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(self.table.pushdown(filters))
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (stored, location) = (self.table.table(), self.table.columns().len());
        let wanted = projection.cloned().unwrap_or_else(|| (0..=location).collect());
        let columns: Vec<_> = wanted.iter().copied().filter(|&index| index != location).collect();
        let scan = Scan { location: true, condition: self.table.condition(filters), ..Scan::of(&columns) };
        let (splits, _) = stored.select(&scan).await.map_err(external)?;

        let schema = Arc::new(self.schema.project(&[columns.as_slice(), &[location]].concat())?);
        let rows = self.table.read_splits(&columns, splits, Arc::clone(&schema), state.config());
        let names = wanted.iter().map(|&index| self.schema.field(index).name());
        let items = names.map(|name| Ok((col(name, &schema)?, name.clone()))).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(ProjectionExec::try_new(items, rows)?))
    }
}
