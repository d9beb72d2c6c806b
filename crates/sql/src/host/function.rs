//! One of our built-ins or operators as a function of the host.
//!
//! The host's planner needs only its type. Before coercion, each call is replaced by what it plans.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result, ScalarValue, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, TypeSignature, Volatility, ident, lit,
};

use crate::planner::nodes::schema_of;
use crate::planner::typed::{binary, builtin, typed};
use crate::types::{Settings, field};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct HostFunction {
    name: String,
    /// What it stands for, if that is no built-in but an operator whose operand's type is not known yet.
    operator: Option<Operator>,
    signature: Signature,
}

impl HostFunction {
    pub(super) fn udf(name: impl Into<String>, operator: Option<Operator>) -> ScalarUDF {
        let any_arguments = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
        let signature = Signature::one_of(any_arguments, Volatility::Immutable);
        ScalarUDF::new_from_impl(Self { name: name.into(), operator, signature })
    }

    pub(super) fn expand(&self, args: &[Expr], schema: &DFSchema, settings: &Settings) -> Result<Expr> {
        let args: Vec<_> = args.iter().map(|arg| typed(arg.clone(), schema)).collect::<Result<_>>()?;
        let Some(operator) = self.operator else { return builtin(&self.name, args, settings) };
        let [left, right] = take_function_args(&self.name, args)?;
        binary(left, operator, right, settings)
    }
}

impl ScalarUDFImpl for HostFunction {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} depends on its constant arguments", self.name)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let names = (0..call.arg_fields.len()).map(|position| position.to_string());
        let schema =
            schema_of(names.clone().zip(call.arg_fields.iter().map(|field| field.data_type().clone())))?;
        let arg = |(name, constant): (_, Option<&ScalarValue>)| constant.cloned().map_or(ident(name), lit);
        let args: Vec<_> = names.zip(call.scalar_arguments.iter().copied()).map(arg).collect();
        let data_type = self.expand(&args, &schema, &Settings::default())?.get_type(&schema)?;
        Ok(Arc::new(field(&self.name, data_type)))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{} runs only in a plan that has been analyzed", self.name)
    }
}
