//! Adds `FLATTEN`, paths, casts of a VARIANT and our functions to the host's own SQL.
//!
//! Each hook claims only what DataFusion would refuse: a name that is free, or an operand of one of our
//! types. So no statement that worked before means anything else afterwards.

mod function;

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue, plan_datafusion_err};
use datafusion::execution::context::SessionContext;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::planner::{
    ExprPlanner, PlannedRelation, PlannerResult, RawBinaryExpr, RelationPlanner, RelationPlannerContext,
    RelationPlanning,
};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, ScalarUDF, TryCast};
use datafusion::sql::sqlparser::ast::{BinaryOperator, TableFactor};

use self::function::HostFunction;
use crate::cast::{Mode, cast};
use crate::compare::is_opaque;
use crate::flatten::{self, FlattenCall};
use crate::planner::typed::{binary, operator, typed};
use crate::types::{Settings, SqlType, holds_json};
use crate::{functions, variant};

/// These are parsed as calls even without parentheses, and fall back to a column while no function has the name.
const BARE_WORDS: [&str; 2] = ["localtime", "localtimestamp"];

/// Extends the SQL of `context` itself. Installing again changes nothing.
pub fn install(context: &SessionContext) -> Result<()> {
    let state = context.state_ref();
    let mut state = state.write();
    if state.analyzer().function_rewrites().iter().any(|rewrite| rewrite.name() == HostHooks.name()) {
        return Ok(());
    }
    for name in functions::all().flat_map(|builtin| builtin.names) {
        if is_free(name, &state) {
            state.register_udf(Arc::new(ScalarUDF::new_from_impl(HostFunction::new(name))))?;
        }
    }
    state.register_expr_planner(Arc::new(HostHooks))?;
    state.register_function_rewrite(Arc::new(HostHooks))?;
    if !state.table_functions().contains_key("flatten") {
        state.register_relation_planner(Arc::new(HostHooks))?;
    }
    flatten::add_analyzer_rule(&mut state);
    Ok(())
}

fn is_free(name: &str, state: &SessionState) -> bool {
    !(BARE_WORDS.contains(&name)
        || state.scalar_functions().contains_key(name)
        || state.higher_order_functions().contains_key(name)
        || state.aggregate_functions().contains_key(name)
        || state.window_functions().contains_key(name))
}

#[derive(Debug)]
struct HostHooks;

impl ExprPlanner for HostHooks {
    fn plan_binary_op(&self, expr: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        let is_json = |side: &Expr| side.get_type(schema).is_ok_and(|data_type| holds_json(&data_type));
        let planned = match (&expr.op, operator(&expr.op), &expr.right) {
            (BinaryOperator::Custom(op), _, Expr::Literal(ScalarValue::Utf8(Some(path)), _))
                if op == ":" && is_json(&expr.left) =>
            {
                let steps = path
                    .parse()
                    .map_err(|cause| plan_datafusion_err!("{cause}; use GET for a computed step"))?;
                variant::path(expr.left, steps)
            }
            (_, Some(op), _) if is_json(&expr.left) || is_json(&expr.right) => {
                binary(typed(expr.left, schema)?, op, typed(expr.right, schema)?, &Settings::default())?
            }
            _ => return Ok(PlannerResult::Original(expr)),
        };
        Ok(PlannerResult::Planned(planned))
    }
}

impl FunctionRewrite for HostHooks {
    fn name(&self) -> &'static str {
        "datafusion_pipes"
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, config: &ConfigOptions) -> Result<Transformed<Expr>> {
        let settings = || {
            let zone = config.execution.time_zone.as_ref().and_then(|zone| zone.parse().ok());
            zone.map_or_else(Settings::default, |time_zone| Settings { time_zone, ..Settings::default() })
        };
        let rewritten = match &expr {
            Expr::ScalarFunction(call) => match call.func.inner().downcast_ref::<HostFunction>() {
                Some(function) => Some(function.expand(&call.args, schema, &settings())?),
                None => None,
            },
            Expr::Cast(Cast { expr, field }) => {
                our_cast(expr, field.data_type(), Mode::Explicit, schema, settings)?
            }
            Expr::TryCast(TryCast { expr, field }) => {
                our_cast(expr, field.data_type(), Mode::Try, schema, settings)?
            }
            _ => None,
        };
        Ok(rewritten.map_or(Transformed::no(expr), Transformed::yes))
    }
}

/// Our cast from a VARIANT or a `TIMESTAMP_TZ` to a scalar, and then Arrow's to the very type asked for.
fn our_cast(
    value: &Expr,
    target: &DataType,
    mode: Mode,
    schema: &DFSchema,
    settings: impl Fn() -> Settings,
) -> Result<Option<Expr>> {
    let is_ours = value.get_type(schema).is_ok_and(|data_type| is_opaque(&data_type));
    let Some(sql_type) = SqlType::of(target).filter(|_| is_ours && !target.is_nested()) else {
        return Ok(None);
    };
    let value = Box::new(cast(typed(value.clone(), schema)?, &sql_type, mode, &settings())?);
    Ok(Some(match mode {
        Mode::Try => Expr::TryCast(TryCast::new(value, target.clone())),
        _ => Expr::Cast(Cast::new(value, target.clone())),
    }))
}

impl RelationPlanner for HostHooks {
    fn plan_relation(
        &self,
        factor: TableFactor,
        sql: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        Ok(match FlattenCall::of(&factor)? {
            Some(call) => {
                let plan = call.plan(None, sql, &Settings::default())?;
                RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, None)))
            }
            None => RelationPlanning::Original(Box::new(factor)),
        })
    }
}
