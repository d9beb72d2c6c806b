//! Plans SQL with Snowflake's meaning, inside DataFusion's `SqlToRel`.
//!
//! `SqlToRel` has no hook for a cast, a call or a `CASE`, but it hands every binary operator and every
//! table to its extensions, together with the schema. So planning takes three steps:
//!
//! 1. `syntax` rewrites the tree. Whatever we plan ourselves becomes a made-up operator or table
//!    that holds only a number, the index of a `detour`.
//! 2. `SqlToRel` plans the tree. At each detour, `typed` builds our expression from planned operands.
//! 3. `by_value` makes sorts, groups and joins use the keys of [`crate::compare`]. `aliases` and
//!    `volatile` see to it that a volatile column is computed once, and `subqueries` that subqueries mean what SQL says.
//!
//! The result is neither analyzed nor optimized, and needs only stock coercion to run.

mod aliases;
pub(crate) mod by_value;
mod call;
mod change;
mod conform;
mod context;
mod defaults;
mod detour;
pub(crate) mod nodes;
mod once;
mod provider;
mod spellings;
mod subqueries;
mod syntax;
pub(crate) mod typed;
mod volatile;

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, Result, ScalarValue, TableReference, internal_datafusion_err};
use datafusion::dataframe::DataFrame;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{DdlStatement, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::sql::parser::Statement;
use datafusion::sql::resolve::resolve_table_references;
use datafusion::sql::sqlparser::ast::{self, VisitMut, VisitorMut};
use futures::future::BoxFuture;

pub use self::change::{Action, ChangePlan};
pub use self::conform::rename_columns;
use self::context::{Context, Frame, Reach};
pub use self::defaults::plan_default;
pub use self::spellings::Spellings;
use crate::statement::refuse_parameters_in_conditions;
use crate::types::Settings;
use crate::udf::{FunctionDefinition, UserFunctions};
use crate::{dialect, flatten};

/// The column that follows a table's own in the provider given to [`Planner::plan_change`]: where each row is.
pub const LOCATION: &str = "#row location";

/// Plans statements, queries and expressions against one session.
///
/// Its futures are boxed, so that the crates that await them do not compile the planner again.
#[derive(Clone, Debug)]
pub struct Planner {
    state: Arc<SessionState>,
    settings: Settings,
    functions: Arc<UserFunctions>,
    /// Tables that are in no catalog, and hide those that are.
    own_tables: Vec<(TableReference, Arc<dyn TableProvider>)>,
}

impl Planner {
    /// A planner that finds tables, and the functions that are not ours or the user's, in `state`.
    pub fn new(mut state: SessionState, settings: Settings, functions: Arc<UserFunctions>) -> Self {
        flatten::add_analyzer_rule(&mut state, |_| false);
        Self { state: Arc::new(state), settings, functions, own_tables: Vec::new() }
    }

    /// The same planner, in which each of `names` means `table`.
    pub fn with_table(&self, names: Vec<TableReference>, table: Arc<dyn TableProvider>) -> Self {
        let own_tables = names.into_iter().zip(std::iter::repeat(table)).collect();
        Self { own_tables, ..self.clone() }
    }

    /// The settings that plans are made under.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// A session that can run what this planner plans.
    pub fn state(&self) -> &SessionState {
        &self.state
    }

    /// Plans a query. Each `FLATTEN` in it is a [`flatten::FlattenNode`].
    pub async fn plan_query(&self, query: ast::Query) -> Result<LogicalPlan> {
        self.plan_statement(Statement::Statement(Box::new(ast::Statement::Query(Box::new(query))))).await
    }

    /// Plans a query, an `INSERT`, or any other statement that DataFusion knows.
    pub fn plan_statement(&self, statement: Statement) -> BoxFuture<'_, Result<LogicalPlan>> {
        Box::pin(async move {
            let (tables, _) = resolve_table_references(&statement, true)?;
            let mut statement = Root(statement);
            let context = self.context(&mut statement, tables).await?;
            let plan = || {
                let plan =
                    context.translate(statement.clone(), Frame::default(), |planner, Root(statement)| {
                        planner.statement_to_plan(statement)
                    })?;
                by_value::rewrite(plan, &self.settings)
            };
            let mut plan = self.with_memos(&context, plan).await?;
            if let (LogicalPlan::Ddl(DdlStatement::CreateView(view)), Statement::Statement(written)) =
                (&mut plan, &statement.0)
            {
                view.definition = Some(dialect::to_sql(written.as_ref()));
            }
            Ok(plan)
        })
    }

    /// Plans an expression over the columns of `schema`.
    pub fn plan_expr<'a>(&'a self, mut expr: ast::Expr, schema: &'a DFSchema) -> BoxFuture<'a, Result<Expr>> {
        Box::pin(async move {
            let context = self.context(&mut expr, Vec::new()).await?;
            let plan = || context.plan_expr(expr.clone(), schema, Frame::default());
            by_value::rewrite_subqueries(self.with_memos(&context, plan).await?, &self.settings)
        })
    }

    /// Checks that `function` can be created: its name, its overloads, its body and its result type.
    ///
    /// A function with the same name and argument types counts as the one being replaced.
    pub fn check_function<'a>(&'a self, function: &'a FunctionDefinition) -> BoxFuture<'a, Result<()>> {
        Box::pin(async move {
            call::check_name(function, &self.state)?;
            let functions = Arc::new(self.functions.with(function, &self.state)?);
            let planner = Self { functions, ..self.clone() };
            let mut expressions = call::expressions_of(function)?;
            refuse_parameters_in_conditions(&mut expressions)?;
            let context = planner.context(&mut expressions, Vec::new()).await?;
            planner.with_memos(&context, || call::check(&context, function)).await
        })
    }

    /// The user's functions that `query` may call, also through each other.
    pub fn functions_called_by(&self, query: &ast::Query) -> Result<Vec<Arc<FunctionDefinition>>> {
        Ok(Reach::of(&mut query.clone(), &self.functions, &self.state)?.functions)
    }

    /// Whether `function` names a table, itself or through those that it calls.
    pub fn reads_tables(&self, function: &FunctionDefinition) -> Result<bool> {
        Ok(!Reach::of(&mut call::expressions_of(function)?, &self.functions, &self.state)?.tables.is_empty())
    }

    async fn context(&self, node: &mut impl VisitMut, tables: Vec<TableReference>) -> Result<Arc<Context>> {
        let reached = Reach::of(node, &self.functions, &self.state)?.tables;
        Context::load(self, [tables, reached].concat()).await.map(Arc::new)
    }

    /// Planning cannot wait for a query, so it notes the memoizable calls that read tables, and
    /// starts again when their values are known.
    async fn with_memos<T>(&self, context: &Context, plan: impl Fn() -> Result<T>) -> Result<T> {
        loop {
            let planned = plan();
            let wanted = context.calls.take_wanted_memos();
            if wanted.is_empty() {
                return planned;
            }
            for (call, body) in wanted {
                context.calls.remember(call, self.evaluate(body).await?);
            }
        }
    }

    async fn evaluate(&self, constant: Expr) -> Result<ScalarValue> {
        let plan = LogicalPlanBuilder::empty(true).project([constant])?.build()?;
        let plan = by_value::rewrite(plan, &self.settings)?;
        let batches = DataFrame::new(self.state().clone(), plan).collect().await?;
        let row = batches.iter().find(|batch| batch.num_rows() > 0);
        let row = row.ok_or_else(|| internal_datafusion_err!("a constant query returned no row"))?;
        ScalarValue::try_from_array(row.column(0), 0)
    }
}

/// One of DataFusion's statements, as a tree that `sqlparser`'s visitors can walk.
#[derive(Clone)]
struct Root(Statement);

impl VisitMut for Root {
    fn visit<V: VisitorMut>(&mut self, visitor: &mut V) -> ControlFlow<V::Break> {
        dialect::walk::visit_statement(&mut self.0, visitor)
    }
}
