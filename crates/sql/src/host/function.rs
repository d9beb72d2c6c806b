//! One of our built-ins as a function of the host.
//!
//! The host's planner needs only its type. Before coercion, each call is replaced by what it plans.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::common::{Column, DFSchema, Result, internal_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature,
    TypeSignature, Volatility, lit,
};

use crate::builtin::{Builtin, Call};
use crate::planner::typed::typed;
use crate::types::Settings;

#[derive(Debug)]
pub(super) struct HostFunction {
    name: &'static str,
    builtin: &'static Builtin,
    signature: Signature,
}

impl HostFunction {
    pub(super) fn new(name: &'static str, builtin: &'static Builtin) -> Self {
        let any_arguments = vec![TypeSignature::Nullary, TypeSignature::VariadicAny];
        Self { name, builtin, signature: Signature::one_of(any_arguments, Volatility::Immutable) }
    }

    pub(super) fn expand(&self, args: &[Expr], schema: &DFSchema, settings: &Settings) -> Result<Expr> {
        let args = args.iter().map(|arg| typed(arg.clone(), schema)).collect::<Result<_>>()?;
        (self.builtin.plan)(Call { name: self.name, args, settings })
    }
}

impl ScalarUDFImpl for HostFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} depends on its constant arguments", self.name)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let arguments = call.arg_fields.iter().zip(call.scalar_arguments).enumerate();
        let (fields, args): (Vec<_>, Vec<_>) = arguments
            .map(|(position, (field, constant))| {
                let field = Field::new(position.to_string(), field.data_type().clone(), true);
                let arg = constant.cloned().map_or(Expr::Column(Column::from_name(field.name())), lit);
                (field, arg)
            })
            .unzip();
        let schema = DFSchema::try_from(Schema::new(fields))?;
        let data_type = self.expand(&args, &schema, &Settings::default())?.get_type(&schema)?;
        Ok(Arc::new(Field::new(self.name, data_type, true)))
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        internal_err!("{} runs only in a plan that has been analyzed", self.name)
    }
}

impl PartialEq for HostFunction {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for HostFunction {}

impl Hash for HostFunction {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}
