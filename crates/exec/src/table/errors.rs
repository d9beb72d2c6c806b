//! `ERROR_TABLE(t)`: the records that pipes into `t` have rejected, or what the materialized view `t` leaves out.
//!
//! Planning a relation cannot wait for I/O, and the columns are the same for every table, so `t` is looked up
//! only when it is scanned.

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, TableReference, plan_err, project_schema};
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, ObjectName, TableFactor};
use datafusion_pipes_sql::types::SqlType;
use datafusion_pipes_table::{Table, TableName, rejected_schema};

use super::declaration::Declaration;
use super::lookup::is_view;
use super::{Column, DEFAULT_SCHEMA, Lake, SqlTable, encoding, external};

static DECLARATION: LazyLock<Arc<Declaration>> = LazyLock::new(|| Arc::new(declaration()));

/// Plans `ERROR_TABLE(t)` in a `FROM` clause. It leaves the tables of other warehouses to their planners.
#[derive(Debug)]
pub struct ErrorTablePlanner {
    /// Whose tables it takes.
    pub lake: Lake,
    /// Whether it is the session's first, and so takes all the names that no later one does.
    pub is_first: bool,
}

impl ErrorTablePlanner {
    /// The name that it answers to.
    pub const NAME: &str = "error_table";

    /// The columns of every error table.
    pub fn schema() -> SchemaRef {
        Arc::clone(&DECLARATION.schema)
    }

    /// A stored error table, with those columns.
    pub fn stored(table: Table) -> SqlTable {
        SqlTable { table, declaration: Arc::clone(&DECLARATION), binding: Arc::default() }
    }

    /// The table to put in the catalog for a materialized view, so that `ERROR_TABLE` of it reads `errors`.
    pub fn attach(results: Arc<dyn TableProvider>, errors: Arc<dyn TableProvider>) -> Arc<dyn TableProvider> {
        Arc::new(ViewWithErrors { results, errors })
    }

    /// `None` if the name is another planner's.
    fn resolve(
        &self,
        name: TableReference,
        context: &dyn RelationPlannerContext,
    ) -> Result<Option<TableName>> {
        let (own, defaults) = (self.lake.name(), &context.context_provider().options().catalog);
        let is_current = defaults.default_catalog == own;
        if name.catalog().is_none() && !is_current && !self.is_first {
            return Ok(None);
        }
        let name = name.resolve(own, if is_current { &defaults.default_schema } else { DEFAULT_SCHEMA });
        let database = (*name.catalog != *own).then(|| name.catalog.to_string());
        if database.as_ref().is_none_or(|database| self.lake.warehouse().databases().contains(database)) {
            Ok(Some(TableName { database, ..TableName::new(&*name.schema, &*name.table) }))
        } else if self.is_first {
            plan_err!("{name} has no error table, as it is not in a database of the warehouse")
        } else {
            Ok(None)
        }
    }
}

impl RelationPlanner for ErrorTablePlanner {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let (of, alias) = match &relation {
            TableFactor::Table { name, args: Some(args), alias, .. }
                if name.to_string().eq_ignore_ascii_case(Self::NAME)
                    && let Some(of) = self.resolve(table_argument(&args.args, context)?, context)? =>
            {
                (of, alias.clone())
            }
            _ => return Ok(RelationPlanning::Original(Box::new(relation))),
        };
        // DataFusion takes two scans of one name for the same, and would run only one of two subqueries.
        let scan_name = TableReference::bare(format!("{}({}.{of})", Self::NAME, self.lake.name()));
        let source = provider_as_source(Arc::new(ErrorTable { lake: self.lake.clone(), of }));
        let plan = LogicalPlanBuilder::scan(scan_name, source, None)?.alias(Self::NAME)?.build()?;
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}

fn table_argument(arguments: &[FunctionArg], context: &dyn RelationPlannerContext) -> Result<TableReference> {
    let parts = match arguments {
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::Identifier(name)))] => vec![name.clone()],
        [FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::CompoundIdentifier(parts)))] => parts.clone(),
        _ => return plan_err!("ERROR_TABLE takes the name of one table, as in ERROR_TABLE(orders)"),
    };
    context.object_name_to_table_reference(ObjectName::from(parts))
}

fn declaration() -> Declaration {
    let stored = rejected_schema();
    let columns = stored.fields().iter().map(|field| {
        let sql_type = match field.name().as_str() {
            "error_metadata" | "error_data" => SqlType::Object,
            _ => encoding::nearest_type(field.data_type()),
        };
        Column::new(field.name(), sql_type)
    });
    Declaration::new(columns.collect(), None)
}

#[derive(Debug)]
struct ErrorTable {
    lake: Lake,
    of: TableName,
}

impl ErrorTable {
    async fn of_view(&self) -> Result<Arc<dyn TableProvider>> {
        let view = self.lake.look_up(&self.of).await?;
        let Some(view) = view.as_ref().and_then(|view| view.downcast_ref::<ViewWithErrors>()) else {
            return plan_err!("materialized view {} does not exist, so it has no error table", self.of);
        };
        Ok(Arc::clone(&view.errors))
    }
}

#[async_trait]
impl TableProvider for ErrorTable {
    fn schema(&self) -> SchemaRef {
        ErrorTablePlanner::schema()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Some(base) = self.lake.warehouse().load_table(&self.of).await.map_err(external)? else {
            return plan_err!("table {} does not exist, so it has no error table", self.of);
        };
        if is_view(&base) {
            return self.of_view().await?.scan(state, projection, filters, limit).await;
        }
        let base = SqlTable::new(base)?;
        match base.table.errors().await.map_err(external)? {
            Some(table) if base.error_logging() != Some(false) => {
                ErrorTablePlanner::stored(table).scan(state, projection, filters, limit).await
            }
            _ => Ok(Arc::new(EmptyExec::new(project_schema(&self.schema(), projection)?))),
        }
    }
}

/// A materialized view. As a table it is its results.
#[derive(Debug)]
struct ViewWithErrors {
    results: Arc<dyn TableProvider>,
    errors: Arc<dyn TableProvider>,
}

#[async_trait]
impl TableProvider for ViewWithErrors {
    fn schema(&self) -> SchemaRef {
        self.results.schema()
    }

    fn table_type(&self) -> TableType {
        self.results.table_type()
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.results.scan(state, projection, filters, limit).await
    }

    async fn insert_into(
        &self,
        state: &dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        self.results.insert_into(state, input, operation).await
    }
}
