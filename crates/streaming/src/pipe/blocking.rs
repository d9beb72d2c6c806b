//! Lets the operators call the host's async functions. A plan runs on a blocking thread, which can wait for them.

use datafusion::arrow::array::Array;
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::logical_expr::async_udf::AsyncScalarUDF;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};
use itertools::Itertools;
use tokio::runtime::Handle;

/// `expr` with each async function replaced by one that waits for it.
pub(super) fn blocking(expr: Expr) -> Result<Expr> {
    expr.transform_up(|expr| match expr {
        Expr::ScalarFunction(call) if call.func.as_async().is_some() => Ok(Transformed::yes(
            ScalarUDF::new_from_impl(Blocking(call.func.as_ref().clone())).call(call.args),
        )),
        other => Ok(Transformed::no(other)),
    })
    .data()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Blocking(ScalarUDF);

impl ScalarUDFImpl for Blocking {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        Ok(types.to_vec())
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(args)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        match self.0.as_async() {
            Some(function) => Handle::current().block_on(invoke_in_batches(function, call)),
            None => self.0.invoke_with_args(call),
        }
    }
}

async fn invoke_in_batches(function: &AsyncScalarUDF, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let Some(size) = function.ideal_batch_size().filter(|size| (1..call.number_rows).contains(size)) else {
        return function.invoke_async_with_args(call).await;
    };
    let mut results = Vec::new();
    for start in (0..call.number_rows).step_by(size) {
        let number_rows = size.min(call.number_rows - start);
        let slice = |arg: &ColumnarValue| match arg {
            ColumnarValue::Array(values) => ColumnarValue::Array(values.slice(start, number_rows)),
            ColumnarValue::Scalar(_) => arg.clone(),
        };
        let part =
            ScalarFunctionArgs { args: call.args.iter().map(slice).collect(), number_rows, ..call.clone() };
        results.push(function.invoke_async_with_args(part).await?.into_array(number_rows)?);
    }
    Ok(ColumnarValue::Array(concat(&results.iter().map(AsRef::<dyn Array>::as_ref).collect_vec())?))
}
