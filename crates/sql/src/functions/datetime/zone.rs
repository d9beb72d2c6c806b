//! `CONVERT_TIMEZONE`, whose zones may differ from row to row.

use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use super::dated;
use crate::builtin::Call;
use crate::time::{Clock, Zones, in_range};
use crate::types::SqlType;

pub(super) fn convert_timezone(call: &Call) -> Result<Expr> {
    call.arity(2..=3)?;
    let (_, clock) = dated(call, call.args.len() - 1)?;
    match (call.args.len(), clock.sql_type()) {
        (2, _) => instant_in_zone(call),
        (_, SqlType::TimestampNtz | SqlType::Date) => between_wall_clocks(call),
        (_, instant) => Err(call.error(format!(
            "a {instant} is already an instant; leave out the source zone, or cast it to TIMESTAMP_NTZ"
        ))),
    }
}

fn between_wall_clocks(call: &Call) -> Result<Expr> {
    let args = call.exactly([SqlType::TEXT, SqlType::TEXT, SqlType::TimestampNtz])?;
    let (mut sources, mut targets) = (Zones::default(), Zones::default());
    Ok(call.kernel(SqlType::TimestampNtz, args).map(move |source: &str, target: &str, wall: i64| {
        let instant = sources.named(source)?.instant_of(wall);
        in_range(targets.named(target)?.moment_at(instant).wall)
    }))
}

fn instant_in_zone(call: &Call) -> Result<Expr> {
    let args = call.exactly([SqlType::TEXT, SqlType::TimestampLtz])?;
    let mut targets = Zones::default();
    let mut clock = Clock::new(&SqlType::TimestampTz, chrono_tz::UTC);
    Ok(call
        .kernel(SqlType::TimestampTz, args)
        .map(move |target: &str, instant: i64| clock.store(targets.named(target)?.moment_at(instant))))
}
