//! A [`SqlTable`] as a DataFusion table.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{Constraints, Result, SchemaExt, Statistics, not_impl_err, plan_err};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use datafusion_pipes_sql::planner::plan_default;
use datafusion_pipes_table::{Scan, Split};

use super::declaration::declares_key;
use super::insert::InsertSink;
use super::scan::TableScanExec;
use super::{Lake, SqlTable, external};

/// What a table takes from the session that looked it up.
#[derive(Debug, Default)]
pub(super) struct Binding {
    defaults: HashMap<String, Expr>,
    /// The catalog that gave it. One of our statements reads the version that it looked up. The host may keep a
    /// provider for good, in a view or a `DataFrame`, so each of its scans reads the newest.
    lake: Option<Lake>,
}

impl SqlTable {
    pub(super) async fn bind(self, lake: &Lake) -> Result<Self> {
        let mut defaults = HashMap::new();
        for column in self.columns() {
            defaults.extend(
                plan_default(column, &lake.settings).await?.map(|default| (column.name.clone(), default)),
            );
        }
        Ok(Self { binding: Arc::new(Binding { defaults, lake: Some(lake.clone()) }), ..self })
    }

    /// Reads `splits`, which hold the columns at `projection` and perhaps ids and locations, under the names of `schema`.
    pub fn read_splits(
        &self,
        projection: &[usize],
        splits: Vec<Split>,
        schema: SchemaRef,
        config: &SessionConfig,
    ) -> Arc<dyn ExecutionPlan> {
        Arc::new(TableScanExec::new(self, projection, splits, schema, config))
    }

    /// The newest version, and where the columns at `projection` are in it.
    async fn latest(&self, projection: &[usize]) -> Result<(Self, Vec<usize>)> {
        let Some(table) = self.table.reload().await.map_err(external)? else {
            return plan_err!(
                "table {} was dropped after this query was planned; plan it again",
                self.name()
            );
        };
        let latest = Self::new(table)?;
        let mut positions = Vec::new();
        for field in projection.iter().map(|&index| self.declaration.schema.field(index)) {
            match latest.declaration.schema.column_with_name(field.name()) {
                Some((position, now)) if now == field => positions.push(position),
                _ => {
                    return plan_err!(
                        "column {} of table {} changed after this query was planned; plan it again",
                        field.name(),
                        self.name()
                    );
                }
            }
        }
        Ok((latest, positions))
    }
}

#[async_trait]
impl TableProvider for SqlTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.declaration.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    /// The optimizer drops `GROUP BY` and `DISTINCT` on a key that it is told of. Our statements are not told,
    /// so that they can find the duplicates that a pipe complains about. Nor is anyone told of identifier fields, for
    /// which nobody wrote `RELY`.
    fn constraints(&self) -> Option<&Constraints> {
        let is_hosts = self.binding.lake.as_ref().is_some_and(|lake| lake.found.is_none());
        (is_hosts && declares_key(&self.table)).then_some(&self.declaration.constraints)
    }

    /// Those of the version that was looked up. A scan has its own, which are exact.
    fn statistics(&self) -> Option<Statistics> {
        let rows = Precision::Inexact(self.table.row_count()? as usize);
        Some(Statistics::new_unknown(&self.schema()).with_num_rows(rows))
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.binding.defaults.get(column)
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(self.pushdown(filters))
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.columns().len()).collect());
        let is_kept = self.binding.lake.as_ref().is_some_and(|lake| lake.for_rescan(state).is_some());
        let (version, projection) =
            if is_kept { self.latest(&projection).await? } else { (self.clone(), projection) };
        let scan = Scan { condition: version.condition(filters), ..Scan::of(&projection) };
        let (splits, pruning) = version.table.select(&scan).await.map_err(external)?;
        let schema = Arc::new(version.schema().project(&projection)?);
        let mut exec = TableScanExec::new(&version, &projection, splits, schema, state.config());
        exec.pruning = pruning;
        Ok(Arc::new(exec))
    }

    async fn insert_into(
        &self,
        _state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        if operation != InsertOp::Append {
            return not_impl_err!(
                "{operation} on table {} is not supported here; use Pipes::sql",
                self.name()
            );
        }
        super::stream_scan::check_reads_no_stream(&input)?;
        self.schema().logically_equivalent_names_and_types(&input.schema())?;
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(InsertSink::new(self.clone())), None)))
    }
}
