//! Adds `FLATTEN`, paths, casts of a VARIANT and our functions to the host's own SQL.
//!
//! Each hook claims only what DataFusion would refuse: a name that is free, or an operand of one of our
//! types. So no statement that worked before means anything else afterwards.

mod display;
mod expression;
mod flatten;
mod function;

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::execution::context::SessionContext;
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::LogicalPlan;
use datafusion::optimizer::AnalyzerRule;

use self::expression::Expressions;
pub use self::expression::variant_path;
pub use self::flatten::DataFrameExt;
use self::flatten::Flatten;
use self::function::HostFunction;
use crate::functions;
use crate::planner::by_value;
use crate::types::Settings;

/// These are parsed as calls even without parentheses, and fall back to a column while no function has the name.
const BARE_WORDS: [&str; 2] = ["localtime", "localtimestamp"];

/// Extends the SQL of `context` itself. Installing again changes nothing.
///
/// A `FLATTEN` for which `streams` holds stays a node of its own, for the streaming operators to run.
pub fn install(context: &SessionContext, streams: fn(&LogicalPlan) -> bool) -> Result<()> {
    let state = context.state_ref();
    let mut state = state.write();
    if state.analyzer().rules.iter().any(|rule| rule.name() == CompareByValue.name()) {
        return Ok(());
    }
    for name in functions::all().flat_map(|builtin| builtin.names) {
        if is_free(name, &state) {
            state.register_udf(Arc::new(HostFunction::udf(*name, None)))?;
        }
    }
    state.register_expr_planner(Arc::new(Expressions))?;
    state.register_function_rewrite(Arc::new(Expressions))?;
    if !state.table_functions().contains_key(Flatten::NAME) {
        state.register_udtf(Flatten::NAME, Arc::new(Flatten));
        state.register_relation_planner(Arc::new(Flatten))?;
    }
    crate::flatten::add_analyzer_rule(&mut state, streams);
    state.add_analyzer_rule(Arc::new(CompareByValue));
    state.extension_type_registry().add_extension_type_registration(display::registration()).map(drop)
}

fn is_free(name: &str, state: &SessionState) -> bool {
    !(BARE_WORDS.contains(&name)
        || state.scalar_functions().contains_key(name)
        || state.higher_order_functions().contains_key(name)
        || state.aggregate_functions().contains_key(name)
        || state.window_functions().contains_key(name))
}

/// Makes the host's sorts, groups and joins compare a VARIANT or a `TIMESTAMP_TZ` by its value, and not by its bits.
#[derive(Debug)]
struct CompareByValue;

impl AnalyzerRule for CompareByValue {
    fn name(&self) -> &'static str {
        "compare_variants_by_value"
    }

    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        by_value::rewrite_opaque(plan, &Settings::of_host(config))
    }
}
