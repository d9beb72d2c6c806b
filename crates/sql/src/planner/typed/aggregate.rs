//! Makes DataFusion's aggregate and window functions take our types and give Snowflake's results.
//!
//! Only their arguments and results are adapted. Only `APPROX_COUNT_DISTINCT` has an accumulator of ours.

use std::mem;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::functions::core::expr_fn::{get_field, named_struct};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::logical_expr::expr::Sort;
use datafusion::logical_expr::{
    self, AggregateUDF, Expr, ExprSchemable, Operator, WindowFunctionDefinition, lit, when,
};

use super::{binary, builtin, typed};
use crate::cast::{Mode, Typed, cast, unify};
use crate::compare::{is_opaque, key};
use crate::kernel::Kernel;
use crate::planner::nodes::contains;
use crate::sketch::distinct;
use crate::types::{MAX_PRECISION, Settings, SqlType, holds_json};

/// How many digits a sum can have beyond those of its terms, given fewer than 10^15 rows.
const SUM_DIGITS: i32 = 15;

pub(super) fn plan(call: Expr, schema: &DFSchema, settings: &Settings) -> Result<Expr> {
    // DataFusion names a call after its arguments less their casts, and needs those names to differ.
    let name_casts = |call| {
        let mut call = Aggregate { call, schema, settings };
        let mut has_cast = false;
        for argument in call.parts().into_iter().flat_map(|parts| parts.args) {
            if !matches!(argument, Expr::Alias(_)) && contains(argument, |part| matches!(part, Expr::Cast(_)))
            {
                *argument = argument.clone().alias(argument.to_string());
                has_cast = true;
            }
        }
        Ok(Transformed::new_transformed(call.call, has_cast))
    };
    adapt(call, schema, settings)?.transform_up(name_casts).data()
}

/// The host's `call`, made to order, partition and tell apart our types by value. `None` if it compares none of them.
pub(crate) fn by_value(call: &Expr, schema: &DFSchema, settings: &Settings) -> Result<Option<Expr>> {
    let mut call = Aggregate { call: call.clone(), schema, settings };
    let Some(parts) = call.parts() else { return Ok(None) };
    let is_ours = |expr: &Expr| expr.get_type(schema).is_ok_and(|data_type| is_opaque(&data_type));
    let compares = matches!((parts.name.as_str(), *parts.distinct), ("count", true) | ("min" | "max", _));
    if compares && parts.args.first().is_some_and(is_ours) {
        // Only a call can stand where the call stood.
        let is_call = |it: &Expr| matches!(it, Expr::AggregateFunction(_) | Expr::WindowFunction(_));
        let name = parts.name.to_ascii_uppercase();
        return match adapt(call.call, schema, settings)? {
            adapted if is_call(&adapted) => Ok(Some(adapted)),
            _ => plan_err!(
                "{name} cannot compare a VARIANT or a TIMESTAMP_TZ here; cast it, or use Pipes::sql"
            ),
        };
    }
    let keys = parts.partition_by.iter_mut().chain(parts.order_by.iter_mut().map(|sort| &mut sort.expr));
    let has_keys = use_keys(keys.filter(|it| is_ours(it)), schema, settings)?;
    Ok(has_keys.then_some(call.call))
}

/// Replaces each of `exprs` with its key, and returns whether there were any.
fn use_keys<'a>(
    exprs: impl Iterator<Item = &'a mut Expr>,
    schema: &DFSchema,
    settings: &Settings,
) -> Result<bool> {
    let mut has_any = false;
    for expr in exprs {
        let value = typed(mem::take(expr), schema)?;
        *expr = if holds_json(&value.data_type) {
            // A RANGE frame cannot be ordered by bytes, and their hex digits sort the same way.
            cast(key(value), &SqlType::TEXT, Mode::Explicit, settings)?
        } else {
            key(value).expr
        };
        has_any = true;
    }
    Ok(has_any)
}

fn adapt(call: Expr, schema: &DFSchema, settings: &Settings) -> Result<Expr> {
    let mut call = Aggregate { call: call.unalias(), schema, settings };
    let Some(parts) = call.parts() else { return Ok(call.call) };
    let keys = parts.partition_by.iter_mut().chain(parts.order_by.iter_mut().map(|sort| &mut sort.expr));
    use_keys(keys, schema, settings)?;
    let (name, distinct) = (parts.name, *parts.distinct);
    let Some(argument) = parts.args.first().cloned() else { return Ok(call.call) };
    let argument = typed(argument, schema)?;
    let own_type = argument.sql_type();
    let digits = own_type.as_ref().and_then(SqlType::digits);
    match name.as_str() {
        "sum" if let Some(digits) = digits => {
            let sum = call.exact_sum(digits)?;
            let is_integer = own_type == Some(SqlType::Integer);
            if is_integer { cast(sum, &SqlType::Integer, Mode::Explicit, settings) } else { Ok(sum.expr) }
        }
        // With the scale and the rounding of `/`.
        "avg" if let Some(digits) = digits => {
            let count = typed(call.clone().with_function(count_udaf()).call, schema)?;
            binary(call.exact_sum(digits)?, Operator::Divide, count, settings)
        }
        "sum" | "avg" | "median" | "var" | "var_pop" | "stddev" | "stddev_pop" | "corr" | "covar_samp"
        | "covar_pop" => call.taking(&SqlType::Float),
        "bit_and" | "bit_or" | "bit_xor" => call.taking(&SqlType::Integer),
        "bool_and" | "bool_or" => call.taking(&SqlType::Boolean),
        "string_agg" => call.taking(&SqlType::TEXT),
        "count" if distinct => Ok(call.map_arguments(|value| Ok(key(value).expr))?.call),
        "approx_distinct" => call.approximate_count(),
        "min" | "max" if is_opaque(&argument.data_type) => call.extreme(),
        "min" | "max" if own_type == Some(SqlType::Float) => call.float_extreme(),
        "array_agg" => call.array(&argument),
        "lag" | "lead" => call.with_common_default(),
        _ => Ok(call.call),
    }
}

#[derive(Clone)]
struct Aggregate<'a> {
    call: Expr,
    schema: &'a DFSchema,
    settings: &'a Settings,
}

/// What an aggregate call and a window call have in common.
struct Parts<'a> {
    name: String,
    distinct: &'a mut bool,
    args: &'a mut Vec<Expr>,
    filter: &'a mut Option<Box<Expr>>,
    partition_by: &'a mut [Expr],
    order_by: &'a mut [Sort],
}

impl Aggregate<'_> {
    fn parts(&mut self) -> Option<Parts<'_>> {
        match &mut self.call {
            Expr::AggregateFunction(call) => Some(Parts {
                name: call.func.name().to_owned(),
                distinct: &mut call.params.distinct,
                args: &mut call.params.args,
                filter: &mut call.params.filter,
                partition_by: &mut [],
                order_by: &mut call.params.order_by,
            }),
            Expr::WindowFunction(call) => Some(Parts {
                name: call.fun.name().to_owned(),
                distinct: &mut call.params.distinct,
                args: &mut call.params.args,
                filter: &mut call.params.filter,
                partition_by: &mut call.params.partition_by,
                order_by: &mut call.params.order_by,
            }),
            _ => None,
        }
    }

    fn with_function(mut self, function: Arc<AggregateUDF>) -> Self {
        match &mut self.call {
            Expr::AggregateFunction(call) => call.func = function,
            Expr::WindowFunction(call) => call.fun = WindowFunctionDefinition::AggregateUDF(function),
            _ => {}
        }
        self
    }

    fn map_arguments(mut self, map: impl Fn(Typed) -> Result<Expr>) -> Result<Self> {
        let schema = self.schema;
        for argument in self.parts().into_iter().flat_map(|parts| parts.args) {
            *argument = map(typed(mem::take(argument), schema)?)?;
        }
        Ok(self)
    }

    fn taking(self, target: &SqlType) -> Result<Expr> {
        let settings = self.settings;
        Ok(self.map_arguments(|value| cast(value, target, Mode::Implicit, settings))?.call)
    }

    /// DataFusion's sums wrap around, so numbers are added in a type with room to spare.
    fn exact_sum(self, (whole, scale): (i32, i32)) -> Result<Typed> {
        let (most, scale) = (MAX_PRECISION, scale as i8);
        let has_room = whole + i32::from(scale) + SUM_DIGITS <= most.into();
        let total = DataType::Decimal128(most, scale);
        let wide = if has_room { total.clone() } else { DataType::Decimal256(2 * most, scale) };
        let sum = self
            .with_function(sum_udaf())
            .map_arguments(|value| Ok(logical_expr::cast(value.expr, wide.clone())))?;
        Ok(Typed::new(if has_room { sum.call } else { logical_expr::cast(sum.call, total.clone()) }, total))
    }

    /// DataFusion would cast the default of a LAG or a LEAD to the type of the value, whatever that loses.
    fn with_common_default(mut self) -> Result<Expr> {
        let (schema, settings) = (self.schema, self.settings);
        if let Some([value, _, default]) = self.parts().map(|parts| parts.args.as_mut_slice()) {
            let pair = vec![typed(mem::take(value), schema)?, typed(mem::take(default), schema)?];
            for (argument, unified) in [value, default].into_iter().zip(unify(pair, settings)?) {
                *argument = unified.constant().map_or(unified.expr, lit);
            }
        }
        Ok(self.call)
    }

    fn approximate_count(self) -> Result<Expr> {
        let settings = self.settings;
        let hashes = self
            .with_function(distinct::function())
            .map_arguments(|value| distinct::hash(value, settings))?;
        Ok(distinct::estimate(hashes.call))
    }

    /// MIN or MAX of pairs, which DataFusion orders by their first field.
    fn extreme(self) -> Result<Expr> {
        let pair = |value: Typed| {
            let pair =
                named_struct(vec![lit("key"), key(value.clone()).expr, lit("value"), value.expr.clone()]);
            when(value.expr.is_not_null(), pair).end()
        };
        Ok(get_field(self.map_arguments(pair)?.call, "value"))
    }

    /// DataFusion's grouped MIN and MAX lose NaN and the infinities, so they get integers in the same order.
    fn float_extreme(self) -> Result<Expr> {
        // Reverses the order of the negative numbers, and undoes itself.
        fn flip(bits: i64) -> i64 {
            bits ^ ((bits >> 63) & i64::MAX)
        }
        let settings = self.settings;
        let ranked = self.map_arguments(|value| {
            let number = cast(value, &SqlType::Float, Mode::Implicit, settings)?;
            let rank = Kernel::new("float_rank", SqlType::Integer, [number]);
            Ok(rank.map(|number: f64| Ok(flip(crate::types::ordered(number).to_bits() as i64))))
        })?;
        let number = Kernel::new("ranked_float", SqlType::Float, [ranked.call]);
        Ok(number.map(|rank: i64| Ok(f64::from_bits(flip(rank) as u64))))
    }

    /// An ARRAY without the NULLs, and empty if there are no rows.
    fn array(mut self, argument: &Typed) -> Result<Expr> {
        let (schema, settings) = (self.schema, self.settings);
        let mut distinct = false;
        if let Some(parts) = self.parts() {
            let present = argument.expr.clone().is_not_null();
            let filter = parts.filter.take().map(|filter| *filter).into_iter().fold(present, Expr::and);
            *parts.filter = Some(Box::new(filter));
            // DataFusion's DISTINCT would go by the text of a VARIANT.
            distinct = mem::take(parts.distinct);
        }
        let mut array = cast(typed(self.call, schema)?, &SqlType::Array, Mode::Explicit, settings)?;
        if distinct {
            array = builtin("array_distinct", vec![typed(array, schema)?], settings)?;
        }
        let empty = builtin("array_construct", Vec::new(), settings)?;
        builtin("coalesce", vec![typed(array, schema)?, typed(empty, schema)?], settings)
    }
}
