//! Casts between the dialect's types.
//!
//! A cast that can fail is a kernel of ours, so that it marks its failing rows. One that cannot is left to
//! DataFusion wherever the two agree, so that its optimizer can see through it.

mod column;
mod host;
mod json;
mod list;
mod number;
mod scalar;
mod temporal;
mod text;
mod typed;
mod unify;

use std::fmt::Display;

use datafusion::common::{Result, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::logical_expr::{Expr, lit};

pub use column::without_json;
pub(crate) use number::with_number_format;
pub(crate) use scalar::with_binary_format;
pub(crate) use temporal::{scaled_to_timestamp, with_date_format};
pub use typed::Typed;
pub(crate) use typed::as_json;
pub use unify::{text_as_number, unify};

use crate::kernel::{Conversion, Kernel};
use crate::types::{Settings, SqlType, type_name};

/// How a cast was asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// `x::T` or `CAST(x AS T)`.
    Explicit,
    /// `TRY_CAST(x AS T)`: NULL in place of an error.
    Try,
    /// An argument of a function, or a value assigned to a column.
    Implicit,
}

/// `value` as `target`, in exactly the Arrow type of `target`. A planning error if there is no such cast.
pub fn cast(value: Typed, target: &SqlType, mode: Mode, settings: &Settings) -> Result<Expr> {
    if value.data_type.is_null() {
        return Ok(lit(ScalarValue::try_from(target.arrow_type())?));
    }
    let Some(source) = value.sql_type() else {
        if matches!(target, SqlType::Varchar(_)) {
            return cast(host::to_text(value.expr), target, mode, settings);
        }
        return plan_err!("there is no cast from {} to {target}", type_name(&value.data_type));
    };
    let cast = Cast { source: &source, target, mode, settings };
    cast.check_mode()?;
    cast.plan(host::normalize(value, &source, settings)?)
}

/// A cast that is being planned.
#[derive(Clone, Copy)]
pub(crate) struct Cast<'a> {
    pub(crate) source: &'a SqlType,
    pub(crate) target: &'a SqlType,
    pub(crate) mode: Mode,
    pub(crate) settings: &'a Settings,
}

impl Cast<'_> {
    /// Refuses what only another mode allows.
    pub(crate) fn check_mode(self) -> Result<()> {
        use SqlType::{Array, Binary, Boolean, List, Object, Varchar, Variant};
        let Self { source, target, .. } = self;
        match (self.mode, source, target) {
            _ if source == target => Ok(()),
            (Mode::Try, Variant, _) if self.settings.strict => plan_err!(
                "with pipes.strict, a TRY_ cast takes text and not a VARIANT; write TRY_CAST(x::VARCHAR AS {target})"
            ),
            (Mode::Try, Varchar(_) | Variant, _) | (Mode::Implicit, Variant | Array | List(_), _) => Ok(()),
            (Mode::Try, ..) => {
                plan_err!("a TRY_ cast takes text, not {source}; write TRY_CAST(x::VARCHAR AS {target})")
            }
            (Mode::Implicit, Varchar(_), Variant | Array | Object | List(_)) => plan_err!(
                "text does not become {target} by itself; use PARSE_JSON(x) to parse it, or x::VARIANT to keep \
                 it as a string"
            ),
            (Mode::Implicit, Binary, Varchar(_)) => plan_err!(
                "BINARY does not become text by itself; write TO_VARCHAR(x, 'HEX') or TO_VARCHAR(x, 'UTF-8')"
            ),
            (Mode::Implicit, ..)
                if matches!(target, Array | List(_)) || (*source == Boolean && target.is_numeric()) =>
            {
                plan_err!("{source} does not become {target} by itself; write x::{target}")
            }
            _ => Ok(()),
        }
    }

    /// Casts `value`, which has exactly the Arrow type of the source.
    fn plan(self, value: Expr) -> Result<Expr> {
        let planned = match self.target {
            _ if self.source == self.target => Some(value),
            SqlType::Boolean => scalar::to_boolean(self, value),
            SqlType::Binary => scalar::to_binary(self, value),
            SqlType::Integer | SqlType::Number { .. } | SqlType::Float => number::to_number(self, value),
            SqlType::Varchar(limit) => Some(text::to_text(self, value, *limit)),
            SqlType::Variant | SqlType::Array | SqlType::Object => json::to_json(self, value),
            SqlType::List(element) => list::to_list(self, value, element)?,
            _ => temporal::to_temporal(self, value),
        };
        planned
            .ok_or_else(|| plan_datafusion_err!("there is no cast from {} to {}", self.source, self.target))
    }

    fn kernel(self, args: impl IntoIterator<Item = Expr>) -> Kernel {
        let conversion = match self.source {
            SqlType::Variant => Conversion::FromVariant(self.target.clone()),
            _ => Conversion::Other,
        };
        let kernel = Kernel::new("cast", self.target, args).with(self.target);
        kernel.null_on_failure(self.mode == Mode::Try).converts(conversion)
    }

    /// As [`Self::kernel`], for a body that may depend on the session's time zone.
    fn zoned_kernel(self, args: impl IntoIterator<Item = Expr>) -> Kernel {
        match self.settings.time_zone {
            chrono_tz::UTC => self.kernel(args),
            zone => self.kernel(args).with(zone),
        }
    }
}

/// The message for a value that cannot be cast.
#[cold]
pub(crate) fn failure(value: impl Display, target: &SqlType, reason: impl Display) -> String {
    format!("cannot cast {value} to {target}: {reason}")
}
