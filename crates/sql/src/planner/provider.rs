//! Shows `SqlToRel` the session's tables and functions, with our hooks ahead of the host's.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, SchemaRef};
use datafusion::catalog::TableFunctionArgs;
use datafusion::common::config::ConfigOptions;
use datafusion::common::file_options::file_type::FileType;
use datafusion::common::{DFSchema, Result, TableReference, plan_datafusion_err};
use datafusion::datasource::cte_worktable::CteWorkTable;
use datafusion::datasource::file_format::format_as_file_type;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::planner::{ContextProvider, ExprPlanner, RelationPlanner, TypePlanner};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::sql::sqlparser::ast;

use super::context::Context;
use super::typed::Hooks;
use super::{detour, syntax};
use crate::dialect::resolve;
use crate::functions;
use crate::types::SqlType;

pub(super) struct Provider {
    context: Arc<Context>,
    expr_planners: Vec<Arc<dyn ExprPlanner>>,
    relation_planners: Vec<Arc<dyn RelationPlanner>>,
}

impl Provider {
    pub(super) fn new(context: &Arc<Context>, hooks: Hooks) -> Self {
        let hooks = Arc::new(hooks);
        Self {
            context: Arc::clone(context),
            expr_planners: [&[Arc::clone(&hooks) as _], context.state.expr_planners()].concat(),
            relation_planners: [&[hooks as _], context.state.relation_planners()].concat(),
        }
    }
}

impl ContextProvider for Provider {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        let table = self.context.table(name.clone()).cloned().map(provider_as_source);
        table.ok_or_else(|| plan_datafusion_err!("table '{}' not found", resolve(name, &self.context.state)))
    }

    fn get_table_function_source(&self, name: &str, args: Vec<Expr>) -> Result<Arc<dyn TableSource>> {
        let state = self.context.state.as_ref();
        let function = state.table_functions().get(&name.to_ascii_lowercase());
        let function = function.ok_or_else(|| plan_datafusion_err!("table function '{name}' not found"))?;
        let simplifier = ExprSimplifier::new(
            SimplifyContext::builder()
                .with_config_options(Arc::clone(state.config_options()))
                .with_query_execution_start_time(state.execution_props().query_execution_start_time)
                .build(),
        );
        let fold = |arg| simplifier.simplify(simplifier.coerce(arg, &DFSchema::empty())?);
        let args = args.into_iter().map(fold).collect::<Result<Vec<_>>>()?;
        function.create_table_provider_with_args(TableFunctionArgs::new(&args, state)).map(provider_as_source)
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(name, schema))))
    }

    fn get_file_type(&self, extension: &str) -> Result<Arc<dyn FileType>> {
        let format = self.context.state.get_file_format_factory(extension).map(format_as_file_type);
        format.ok_or_else(|| plan_datafusion_err!("there is no file format named {extension}"))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        &self.expr_planners
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(ColumnTypes))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        detour::operand_list(name).or_else(|| self.context.state.scalar_functions().get(name).cloned())
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.context.state.higher_order_functions().get(name).cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.context.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.context.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.context.state.config_options()
    }

    /// `SqlToRel` reads these names only to suggest one for a name that it does not know.
    fn udf_names(&self) -> Vec<String> {
        let builtins = functions::all().flat_map(|builtin| builtin.names).map(ToString::to_string);
        let others = self.context.state.scalar_functions().keys().cloned();
        self.context.functions.names().chain(builtins).chain(others).collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.context.state.higher_order_functions().keys().cloned().collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        let others = self.context.state.aggregate_functions().keys().cloned();
        syntax::aggregate_names().map(str::to_owned).chain(others).collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.context.state.window_functions().keys().cloned().collect()
    }
}

/// Gives our types to the columns of DataFusion's own statements, such as `CREATE EXTERNAL TABLE`.
#[derive(Debug)]
struct ColumnTypes;

impl TypePlanner for ColumnTypes {
    fn plan_type_field(&self, data_type: &ast::DataType) -> Result<Option<FieldRef>> {
        Ok(SqlType::from_ast(data_type).ok().map(|known| Arc::new(Field::new("", known.arrow_type(), true))))
    }
}
