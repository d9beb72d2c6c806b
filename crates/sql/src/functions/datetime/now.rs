//! The clock functions. All are built on DataFusion's `now()`, which a pipe replaces for each chunk.

use datafusion::common::Result;
use datafusion::functions::datetime::expr_fn::now;
use datafusion::logical_expr::{Expr, cast};

use crate::builtin::{Call, Typed};
use crate::types::SqlType;

const MICROSECOND_DIGITS: i64 = 6;

fn instant() -> Expr {
    cast(now(), SqlType::TimestampLtz.arrow_type())
}

/// Now as `target`, with as many digits of the second as the optional argument asks for.
pub(super) fn current(call: &Call, target: &SqlType) -> Result<Expr> {
    call.arity(0..=1)?;
    let instant = match call.constant_integer(0)? {
        None | Some(MICROSECOND_DIGITS..=9) => instant(),
        Some(digits @ 0..MICROSECOND_DIGITS) => {
            let step = 10_i64.pow((MICROSECOND_DIGITS - digits) as u32);
            let kernel = call.kernel(SqlType::TimestampLtz, [instant()]).with(digits);
            kernel.map(move |micros: i64| Ok(micros - micros.rem_euclid(step)))
        }
        Some(_) => return Err(call.error("a second has from 0 to 9 digits")),
    };
    Ok(Typed::new(instant, SqlType::TimestampLtz).coerce(target, call.settings)?.expr)
}

pub(super) fn sysdate(call: &Call) -> Result<Expr> {
    call.arity(0..=0)?;
    Ok(call.kernel(SqlType::TimestampNtz, [instant()]).map(|micros: i64| Ok(micros)))
}
