//! Casts to `ARRAY(type)`: every element is cast, and a list fails when one of its elements does.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BooleanArray, ListArray, RecordBatch, StringViewBuilder};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::nullif;
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::cast::as_list_array;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::{Expr, col};
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use datafusion_pipes_json::Value;

use super::{Cast, Typed};
use crate::kernel::{Batch, RowErrors};
use crate::types::{SqlType, holds_json};
use crate::variant::wrap;

pub(super) fn to_list(cast: Cast, value: Expr, element: &SqlType) -> Result<Option<Expr>> {
    Ok(match cast.source {
        SqlType::List(from) => Some(cast_elements(cast, Typed::new(value, &**from), element)?),
        SqlType::Variant | SqlType::Array => {
            Some(cast_elements(cast, Typed::new(value, SqlType::Variant), element)?)
        }
        _ => None,
    })
}

/// A VARIANT as a list of its elements. As in a cast to ARRAY, any other value is a list of one.
fn split(batch: &Batch) -> Result<ArrayRef> {
    let json = batch.column::<&str>(0)?;
    let mut elements = StringViewBuilder::new();
    let mut lengths = Vec::with_capacity(batch.rows);
    for json in json.iter().map(|json| json.unwrap_or("null")) {
        lengths.push(match Value::of(json) {
            Value::Null => None,
            Value::Array(items) => Some(items.inspect(|item| elements.append_value(item)).count()),
            _ => {
                elements.append_value(json);
                Some(1)
            }
        });
    }
    let offsets = OffsetBuffer::from_lengths(lengths.iter().map(|length| length.unwrap_or(0)));
    let nulls = lengths.iter().map(Option::is_some).collect();
    list(offsets, wrap(elements.finish(), &SqlType::Variant), nulls)
}

fn list(offsets: OffsetBuffer<i32>, elements: ArrayRef, nulls: NullBuffer) -> Result<ArrayRef> {
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, offsets, elements, Some(nulls))?))
}

/// Casts the elements of `lists.expr`, which are of `lists.data_type`.
///
/// JSON is split in the same kernel, so that a pipe can put a typed column in place of the whole cast.
pub(super) fn cast_elements(cast: Cast, lists: Typed, target: &SqlType) -> Result<Expr> {
    let schema = Arc::new(Schema::new(vec![Field::new("element", lists.data_type.clone(), true)]));
    let element = Typed::new(col("element"), lists.data_type).cast(target, cast.settings)?.expr;
    let element =
        create_physical_expr(&element, &DFSchema::try_from(Arc::clone(&schema))?, &ExecutionProps::new())?;
    Ok(cast.zoned_kernel([lists.expr]).batch(move |batch| {
        let lists = if holds_json(batch.args[0].data_type()) { &split(batch)? } else { &batch.args[0] };
        let lists = as_list_array(lists)?;
        let (elements, failed) = evaluate(element.as_ref(), &schema, Arc::clone(lists.values()))?;
        let mut failures = Vec::new();
        let valid = lists.offsets().windows(2).enumerate().map(|(row, ends)| {
            let start = ends[0] as usize;
            let first = failed.range(start..ends[1] as usize).next().filter(|_| lists.is_valid(row));
            failures.extend(first.map(|(at, message)| (row, format!("element {}: {message}", at - start))));
            lists.is_valid(row) && first.is_none()
        });
        let values = list(lists.offsets().clone(), elements, valid.collect())?;
        RowErrors::check(values, failures)
    }))
}

/// The cast elements, and the message of each that failed.
///
/// A cast may be several kernels in a row, so it runs again without the elements that one of them refused.
fn evaluate(
    cast: &dyn PhysicalExpr,
    schema: &SchemaRef,
    mut elements: ArrayRef,
) -> Result<(ArrayRef, BTreeMap<usize, String>)> {
    let mut failed = BTreeMap::new();
    loop {
        let batch = RecordBatch::try_new(Arc::clone(schema), vec![Arc::clone(&elements)])?;
        let error = match cast.evaluate(&batch) {
            Ok(values) => return Ok((values.into_array(elements.len())?, failed)),
            Err(error) => error,
        };
        let before = failed.len();
        failed.extend(RowErrors::find(&error).into_iter().flat_map(|errors| errors.failures.iter().cloned()));
        if failed.len() == before {
            return Err(error);
        }
        let refused: BooleanArray = (0..elements.len()).map(|at| Some(failed.contains_key(&at))).collect();
        elements = nullif(&elements, &refused)?;
    }
}
