//! Decides what a pipe computes where.
//!
//! DataFusion's optimizer may move or merge expressions freely, because to it an error fails the whole
//! query. In a pipe an error costs one record, so this module places them instead, in three passes:
//!
//! 1. `outline` inlines every projection, leaving FLATTENs and lookups, conjuncts, and one expression
//!    for each target column, all over *slots*. Constant paths become slots that the scan fills.
//! 2. `schedule` puts each conjunct as early as it can go and each expression as late, except that what
//!    belongs to a record is computed before the record is flattened, and nothing is computed twice.
//! 3. `physical` makes the operators, each passing on only the slots that a later one reads.

mod by_name;
mod declared;
mod outline;
mod physical;
mod schedule;
mod slots;

use std::sync::Arc;

use datafusion::common::{DFSchema, Result};
use datafusion::execution::SessionState;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_plan::ExecutionPlan;

pub(super) use self::outline::Outline;
pub(super) use self::slots::{SlotId, SlotSet};
use super::{Dimension, PipeSpec};

pub(super) fn build(
    outline: Outline,
    spec: &PipeSpec,
    state: &SessionState,
) -> Result<(Arc<dyn ExecutionPlan>, Vec<Dimension>)> {
    physical::build(&schedule::Schedule::of(outline, spec)?, spec, state)
}

/// Adds the casts that make the types in `expr` agree.
pub(super) fn coerce(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    ExprSimplifier::new(SimplifyContext::builder().build()).coerce(expr, schema)
}
