//! What a built-in function is: a plan-time function from typed arguments to an expression.
//!
//! A built-in casts its own arguments, so what it returns needs no coercion rules of its own.

use std::ops::{Bound, RangeBounds};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result, ScalarValue, plan_datafusion_err};
use datafusion::logical_expr::{Expr, lit};

pub use crate::cast::Typed;
use crate::cast::{Mode, cast};
use crate::kernel::Kernel;
use crate::types::{Settings, SqlType};

/// A function of the dialect.
#[derive(Debug)]
pub struct Builtin {
    /// Its name and other spellings, in lower case.
    pub names: &'static [&'static str],
    /// How it is called, for the manual.
    pub syntax: &'static str,
    /// What it returns, for the manual.
    pub summary: &'static str,
    /// Builds the expression for one call.
    pub plan: fn(Call) -> Result<Expr>,
}

/// One call of a built-in. Arguments count from 0 here and from 1 in messages.
#[derive(Debug)]
pub struct Call<'a> {
    /// The name by which it was called, in lower case.
    pub name: &'a str,
    /// The arguments as written.
    pub args: Vec<Typed>,
    /// The session's settings.
    pub settings: &'a Settings,
}

impl Call<'_> {
    /// A planning error that names the function.
    pub fn error(&self, message: impl std::fmt::Display) -> DataFusionError {
        plan_datafusion_err!("{}: {message}", self.name.to_ascii_uppercase())
    }

    /// Checks the number of arguments: `call.arity(2..=3)?`, `call.arity(1..)?`.
    pub fn arity(&self, allowed: impl RangeBounds<usize>) -> Result<()> {
        let given = self.args.len();
        if allowed.contains(&given) {
            return Ok(());
        }
        let least = if let Bound::Included(&least) = allowed.start_bound() { least } else { 0 };
        let most = match allowed.end_bound() {
            Bound::Included(&most) => Some(most),
            Bound::Excluded(&end) => Some(end.saturating_sub(1)),
            Bound::Unbounded => None,
        };
        let expected = match most {
            Some(most) if most == least => least.to_string(),
            Some(most) => format!("{least} to {most}"),
            None => format!("at least {least}"),
        };
        let noun = if most.unwrap_or(least) == 1 { "argument" } else { "arguments" };
        Err(plan_datafusion_err!("{} takes {expected} {noun}, not {given}", self.name.to_ascii_uppercase()))
    }

    /// An argument as it was written.
    pub fn typed(&self, index: usize) -> Result<Typed> {
        self.args.get(index).cloned().ok_or_else(|| self.error(format!("argument {} is missing", index + 1)))
    }

    /// An argument, cast implicitly to `target`.
    pub fn arg(&self, index: usize, target: &SqlType) -> Result<Expr> {
        cast(self.typed(index)?, target, Mode::Implicit, self.settings).map_err(|error| match error {
            DataFusionError::Plan(message) => self.error(format!("argument {}: {message}", index + 1)),
            other => other,
        })
    }

    /// All the arguments, which must be as many as `targets`, each cast implicitly.
    pub fn exactly<const N: usize>(&self, targets: [SqlType; N]) -> Result<Vec<Expr>> {
        self.arity(N..=N)?;
        targets.into_iter().enumerate().map(|(index, target)| self.arg(index, &target)).collect()
    }

    /// The arguments from `first` on, each cast implicitly to `target`.
    pub fn rest(&self, first: usize, target: &SqlType) -> Result<Vec<Expr>> {
        (first..self.args.len()).map(|index| self.arg(index, target)).collect()
    }

    /// An argument as VARCHAR.
    pub fn text(&self, index: usize) -> Result<Expr> {
        self.arg(index, &SqlType::TEXT)
    }

    /// An optional argument as VARCHAR.
    pub fn text_or(&self, index: usize, default: &str) -> Result<Expr> {
        let default = || Ok(lit(ScalarValue::Utf8View(Some(default.to_owned()))));
        if index < self.args.len() { self.text(index) } else { default() }
    }

    /// An argument as INT.
    pub fn integer(&self, index: usize) -> Result<Expr> {
        self.arg(index, &SqlType::Integer)
    }

    /// An optional argument as INT.
    pub fn integer_or(&self, index: usize, default: i64) -> Result<Expr> {
        if index < self.args.len() { self.integer(index) } else { Ok(lit(default)) }
    }

    /// An argument that must be constant text; `None` if the call has no such argument.
    pub fn constant_text(&self, index: usize) -> Result<Option<String>> {
        self.constant(index, &SqlType::TEXT, |value| value.try_as_str().flatten().map(str::to_owned))
    }

    /// An argument that must be a constant integer; `None` if the call has no such argument.
    pub fn constant_integer(&self, index: usize) -> Result<Option<i64>> {
        self.constant(index, &SqlType::Integer, |value| value.try_into().ok())
    }

    fn constant<T>(
        &self,
        index: usize,
        target: &SqlType,
        read: fn(ScalarValue) -> Option<T>,
    ) -> Result<Option<T>> {
        if index >= self.args.len() {
            return Ok(None);
        }
        match Typed::new(self.arg(index, target)?, target).constant().and_then(read) {
            None => {
                Err(self.error(format!("argument {} must be a constant {target}, and not NULL", index + 1)))
            }
            value => Ok(value),
        }
    }

    /// Starts a kernel that bears this function's name.
    pub fn kernel(&self, returns: impl Into<DataType>, args: impl IntoIterator<Item = Expr>) -> Kernel {
        Kernel::new(self.name, returns, args)
    }
}
