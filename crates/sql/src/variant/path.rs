//! A constant path into a VARIANT, as an expression that a pipe can recognise and push into its scan.

use std::slice;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::common::utils::take_function_args;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion_pipes_json::{Path, extract};

use super::{Runs, json_text, wrap};
use crate::types::{SqlType, field};

/// The VARIANT at `path` inside `value`, which is a VARIANT, an ARRAY or an OBJECT.
///
/// A path into a path becomes one longer path.
pub fn path(value: Expr, path: Path) -> Expr {
    let (value, path) = match as_path(&value) {
        Some((root, start)) => (root.clone(), Path([start.0.clone(), path.0].concat())),
        None => (value, path),
    };
    let signature = Signature::any(1, Volatility::Immutable);
    ScalarUDF::new_from_impl(GetPath { name: format!("path[{path}]"), path, signature }).call(vec![value])
}

/// The arguments of [`path`], if it made `expr`.
pub fn as_path(expr: &Expr) -> Option<(&Expr, &Path)> {
    let Expr::ScalarFunction(call) = expr else { return None };
    Some((call.args.first()?, &call.func.inner().downcast_ref::<GetPath>()?.path))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct GetPath {
    name: String,
    path: Path,
    signature: Signature,
}

impl ScalarUDFImpl for GetPath {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(SqlType::Variant.arrow_type())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::new(field(&self.name, SqlType::Variant.arrow_type())))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [value] = take_function_args(&self.name, call.args)?;
        // DataFusion turns the one row computed for a constant back into a constant.
        let value = value.into_array(1)?;
        let find = |value: &ArrayRef| -> Result<_> {
            let [found] =
                take_function_args(&self.name, extract(&json_text(value)?, slice::from_ref(&self.path)))?;
            Ok(wrap(found, &SqlType::Variant))
        };
        Ok(ColumnarValue::Array(match Runs::find(slice::from_ref(&value), value.len())? {
            Some(runs) => runs.spread(&find(&runs.condense(&value)?)?)?,
            None => find(&value)?,
        }))
    }
}
