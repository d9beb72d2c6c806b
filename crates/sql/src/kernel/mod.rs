//! Turns a closure over one row into a vectorised scalar function.
//!
//! ```ignore
//! Kernel::new("reverse", SqlType::TEXT, [text])
//!     .write(|out: &mut String, text: &str| out.extend(text.chars().rev()))
//! ```
//!
//! The closure's parameter types say how each argument is read ([`Input`]) and its result how the column is
//! built ([`Output`]). A NULL argument gives NULL without a call, unless the parameter is an `Option`.
//! A kernel always finishes its batch, and then reports all failing rows at once as [`RowErrors`].
//!
//! Two kernels are equal, and the optimizer may merge them, when their closures come from the same place in
//! the source and their names and result types agree. Whatever else a closure captures must therefore be
//! declared with [`Kernel::with`].

mod cached;
mod errors;
mod input;
mod output;
mod repeats;
mod rows;

use std::any::TypeId;
use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, new_empty_array, new_null_array};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, Volatility,
};

pub use cached::Cached;
pub use errors::RowErrors;
pub use input::{Input, Texts, Viewed};
pub use output::{Output, Written};
pub use rows::{Batch, MapRow, WriteRow};

pub use crate::message::{RowResult, quoted, shortened};
use crate::types::{SqlType, field};
pub use crate::variant::text_array;

/// A call of a function that still lacks its body.
#[derive(Debug)]
pub struct Kernel {
    name: String,
    parameters: Vec<String>,
    returns: DataType,
    args: Vec<Expr>,
    volatility: Volatility,
    null_on_failure: bool,
    conversion: Option<Conversion>,
}

/// What a kernel that keeps NULL makes of its argument.
#[derive(Debug)]
pub(crate) enum Conversion {
    /// It casts a VARIANT to this type.
    FromVariant(SqlType),
    /// Any other cast, or the key by which a value is compared.
    Other,
}

impl Kernel {
    /// Starts a call. Nothing coerces `args` later, so they must have the types that the body reads.
    pub fn new(name: &str, returns: impl Into<DataType>, args: impl IntoIterator<Item = Expr>) -> Self {
        Self {
            name: name.to_ascii_lowercase(),
            parameters: Vec::new(),
            returns: returns.into(),
            args: args.into_iter().collect(),
            volatility: Volatility::Immutable,
            null_on_failure: false,
            conversion: None,
        }
    }

    /// Declares a value that the body captures. It becomes part of the name, as in `date_trunc[month]`.
    pub fn with(mut self, parameter: impl Display) -> Self {
        self.parameters.push(parameter.to_string());
        self
    }

    /// Runs the body for every row, even when all arguments are constant.
    pub fn volatile(mut self) -> Self {
        self.volatility = Volatility::Volatile;
        self
    }

    /// Whether a failing row gives NULL instead of an error, as in the `TRY_` functions.
    pub fn null_on_failure(mut self, null_on_failure: bool) -> Self {
        self.null_on_failure = null_on_failure;
        self
    }

    /// Marks it as giving its argument in another form, for a planner to see through.
    pub(crate) fn converts(mut self, conversion: Conversion) -> Self {
        self.conversion = Some(conversion);
        self
    }

    /// Finishes with a body such as `|text: &str, n: i64| Ok(text.len() as i64 > n)`.
    ///
    /// The body is cloned for each batch, so it may keep a cache in what it captures.
    pub fn map<Shape>(self, body: impl MapRow<Shape>) -> Expr {
        let source = type_id_of(&body);
        self.finish(source, Box::new(move |batch| body.clone().run(batch)))
    }

    /// Finishes with a body that writes text or JSON into the empty `String` that is its first parameter.
    pub fn write<Shape>(self, body: impl WriteRow<Shape>) -> Expr {
        let source = type_id_of(&body);
        self.finish(source, Box::new(move |batch| body.clone().run(batch)))
    }

    /// Finishes with a body over whole columns, which reports failing rows with [`RowErrors::check`].
    pub fn batch(self, body: impl Fn(&Batch) -> Result<ArrayRef> + Send + Sync + 'static) -> Expr {
        self.finish(type_id_of(&body), Box::new(body))
    }

    fn finish(self, source: TypeId, body: Body) -> Expr {
        let Self { name, parameters, returns, args, volatility, null_on_failure, conversion } = self;
        let prefix = if null_on_failure && !name.starts_with("try_") { "try_" } else { "" };
        let suffix =
            if parameters.is_empty() { String::new() } else { format!("[{}]", parameters.join(", ")) };
        let any_arguments = if args.is_empty() { TypeSignature::Nullary } else { TypeSignature::VariadicAny };
        let identity = Identity {
            name: format!("{prefix}{name}{suffix}"),
            parameters,
            source,
            returns,
            signature: Signature::new(any_arguments, volatility),
            null_on_failure,
        };
        ScalarUDF::new_from_impl(Function { identity, conversion, body }).call(args)
    }
}

/// The [parameters](Kernel::with) and the arguments of `expr`, if it calls a kernel whose body is the function `body`.
pub(crate) fn as_call_of(expr: &Expr, body: impl Copy + 'static) -> Option<(&[String], &[Expr])> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let identity = &call.func.inner().downcast_ref::<Function>()?.identity;
    (identity.source == type_id_of(&body)).then_some((&identity.parameters, &call.args))
}

/// The argument of `expr`, if that is a cast or a comparison's key, and fails where it cannot convert.
pub fn converted_value(expr: &Expr) -> Option<&Expr> {
    as_conversion(expr).filter(|(.., is_try)| !is_try).map(|(value, ..)| value)
}

/// If `expr` casts a VARIANT: that VARIANT, the target, and whether a failure gives NULL.
pub fn as_variant_cast(expr: &Expr) -> Option<(&Expr, &SqlType, bool)> {
    let (variant, Conversion::FromVariant(target), is_try) = as_conversion(expr)? else { return None };
    Some((variant, target, is_try))
}

/// If `expr` is a cast that can fail, or one that gives NULL instead: its argument, and the type that it gives.
pub fn as_cast(expr: &Expr) -> Option<(&Expr, &DataType)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((as_conversion(expr)?.0, &call.func.inner().downcast_ref::<Function>()?.identity.returns))
}

fn as_conversion(expr: &Expr) -> Option<(&Expr, &Conversion, bool)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    let function = call.func.inner().downcast_ref::<Function>()?;
    let [value] = call.args.as_slice() else { return None };
    Some((value, function.conversion.as_ref()?, function.identity.null_on_failure))
}

fn type_id_of<T: 'static>(_: &T) -> TypeId {
    TypeId::of::<T>()
}

type Body = Box<dyn Fn(&Batch) -> Result<ArrayRef> + Send + Sync>;

#[derive(PartialEq, Eq, Hash)]
struct Identity {
    name: String,
    parameters: Vec<String>,
    source: TypeId,
    returns: DataType,
    signature: Signature,
    null_on_failure: bool,
}

struct Function {
    identity: Identity,
    conversion: Option<Conversion>,
    body: Body,
}

impl Function {
    fn run(&self, args: &[ColumnarValue], rows: usize) -> Result<ArrayRef> {
        let args = args.iter().map(|arg| match arg {
            ColumnarValue::Array(array) => Ok(Arc::clone(array)),
            ColumnarValue::Scalar(scalar) => scalar.to_array(),
        });
        let batch = Batch { args: &args.collect::<Result<Vec<_>>>()?, rows, returns: &self.identity.returns };
        let values = match self.identity.signature.volatility {
            Volatility::Volatile => (self.body)(&batch),
            _ => repeats::once_for_repeats(&self.body, &batch),
        };
        values.or_else(|error| match RowErrors::find(&error) {
            Some(errors) if self.identity.null_on_failure => Ok(Arc::clone(&errors.values)),
            _ => Err(error),
        })
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        &self.identity.name
    }

    fn signature(&self) -> &Signature {
        &self.identity.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.identity.returns.clone())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(field(self.name(), self.identity.returns.clone())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (rows, returns) = (call.number_rows, &self.identity.returns);
        if rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(returns)));
        }
        let constant = self.identity.signature.volatility != Volatility::Volatile
            && call.args.iter().all(|arg| matches!(arg, ColumnarValue::Scalar(_)));
        if !constant {
            return self.run(&call.args, rows).map(ColumnarValue::Array);
        }
        match self.run(&call.args, 1) {
            Ok(value) => ScalarValue::try_from_array(&value, 0).map(ColumnarValue::Scalar),
            Err(error) => Err(match RowErrors::find(&error) {
                Some(errors) => {
                    let failures = (0..rows).map(|row| (row, errors.to_string())).collect();
                    RowErrors { values: new_null_array(returns, rows), failures }.into()
                }
                None => error,
            }),
        }
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.identity == other.identity
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity.hash(state);
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.identity.name)
    }
}
