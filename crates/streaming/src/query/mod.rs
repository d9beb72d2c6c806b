//! A pipe's operators under the host's own queries, with no warehouse.
//!
//! `rule` finds the part of a plan that streams, and puts it behind a table provider, so that the host's
//! `QueryPlanner` needs to know no node of ours. That provider plans it as a pipe is planned, and `exec` runs the
//! operators on each chunk that `source` cuts.

mod chunks;
mod exec;
mod rule;
mod source;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::prelude::SessionContext;

use self::rule::PlanStreams;
pub use self::source::StreamingSource;
use crate::pipe::stateless::source_of;
use crate::pipe::{Limits, PLAN_STREAMS, is_pipe_input};

/// Adds VARIANT paths, `FLATTEN`, our functions and the planning of streaming queries to `ctx`. It needs no warehouse.
///
/// A function is added only if its name is free, and SQL that worked before means what it did. Calling it again
/// changes nothing.
pub fn register_all(ctx: &SessionContext) -> Result<()> {
    let streams =
        |plan: &_| source_of(plan).is_some_and(|scan| is_pipe_input(scan) || source::of(scan).is_some());
    datafusion_pipes_sql::install(ctx, streams)?;

    let state = ctx.state_ref();
    let mut state = state.write();
    let others = state.optimizers().to_vec();
    if others.iter().any(|rule| rule.name() == PLAN_STREAMS) {
        return Ok(());
    }
    // Our rule must run first. Only a context can reorder rules, and a copy does so where no query sees it half done.
    let copy = SessionContext::new_with_state(state.clone());
    for rule in &others {
        copy.remove_optimizer_rule(rule.name());
    }
    copy.add_optimizer_rule(Arc::new(PlanStreams));
    for rule in others {
        copy.add_optimizer_rule(rule);
    }
    *state = copy.state_ref().read().clone();
    let extensions = &mut state.config_mut().options_mut().extensions;
    if extensions.iter().all(|(prefix, _)| prefix != "pipes") {
        extensions.insert(Limits::default());
    }
    Ok(())
}
