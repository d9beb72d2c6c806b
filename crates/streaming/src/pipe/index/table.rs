//! Declares a key, and how often to read it again, on any table of the host's.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Constraint, Constraints, Result, Statistics, plan_datafusion_err, plan_err};
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

/// A table cannot tell that it has changed, so it is read again this often.
pub(super) const DEFAULT_REFRESH_INTERVAL: Duration = Duration::from_mins(1);

/// A table with a primary key, which a streaming query or a pipe can look up with `LEFT JOIN`.
///
/// The key and the columns that the query reads are held in memory, and read again in the background every minute.
/// Any other query sees the table that it wraps.
#[derive(Debug)]
pub struct DimensionTable {
    table: Arc<dyn TableProvider>,
    key: Constraints,
    pub(super) refresh_interval: Duration,
}

impl DimensionTable {
    /// Declares that the columns called `key` are the primary key of `table`.
    ///
    /// Nothing enforces that. A record that looks up a key which several rows have is rejected.
    pub fn try_new(
        table: Arc<dyn TableProvider>,
        key: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        let schema = table.schema();
        let position = |name: &str| {
            schema.index_of(name).map_err(|_| {
                let names = schema.fields().iter().map(|field| field.name()).join(", ");
                plan_datafusion_err!(
                    "the dimension has no column {name} for its key; its columns are {names}"
                )
            })
        };
        let key = key.into_iter().map(|name| position(name.as_ref())).collect::<Result<Vec<_>>>()?;
        if key.is_empty() || !key.iter().all_unique() {
            return plan_err!("a dimension's key needs at least one column, and each only once");
        }
        let key = Constraints::new_unverified(vec![Constraint::PrimaryKey(key)]);
        Ok(Self { table, key, refresh_interval: DEFAULT_REFRESH_INTERVAL })
    }

    /// Sets the time from the end of one reading to the start of the next. `Duration::MAX` reads it only once.
    #[must_use]
    pub fn with_refresh_interval(self, refresh_interval: Duration) -> Self {
        Self { refresh_interval, ..self }
    }
}

/// The keys that the host has declared on `table`.
///
/// A [`DimensionTable`] hides its own from DataFusion, whose optimizer would drop a `DISTINCT` of it even above a join.
pub fn declared_keys(table: &dyn TableProvider) -> Option<&Constraints> {
    table.downcast_ref().map_or_else(|| table.constraints(), |it: &DimensionTable| Some(&it.key))
}

#[async_trait]
impl TableProvider for DimensionTable {
    fn schema(&self) -> SchemaRef {
        self.table.schema()
    }

    fn constraints(&self) -> Option<&Constraints> {
        self.table.constraints()
    }

    fn table_type(&self) -> TableType {
        self.table.table_type()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.table.get_column_default(column)
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.table.supports_filters_pushdown(filters)
    }

    fn statistics(&self) -> Option<Statistics> {
        self.table.statistics()
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.table.scan(state, projection, filters, limit).await
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.table.insert_into(state, input, operation).await
    }

    async fn delete_from(&self, state: &dyn Session, filters: Vec<Expr>) -> Result<Arc<dyn ExecutionPlan>> {
        self.table.delete_from(state, filters).await
    }

    async fn update(
        &self,
        state: &dyn Session,
        assignments: Vec<(String, Expr)>,
        filters: Vec<Expr>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.table.update(state, assignments, filters).await
    }
}
