//! Functions that choose among their arguments.
//!
//! A branch that is not taken never raises an error. So a choice is a CASE, unless no later branch can fail:
//! then a kernel makes it, which is faster and computes each argument once.

use std::cmp::Ordering;
use std::hint::select_unpredictable;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BinaryArray, UInt8Array, make_comparator, new_null_array};
use datafusion::arrow::compute::{SortOptions, concat, interleave, take};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::{Case, Expr, Operator, lit};

use crate::builtin::{Builtin, Call, Typed};
use crate::cast::unify;
use crate::compare::compare;
use crate::kernel::{Batch, text_array};
use crate::types::{Settings, SqlType, holds_json};
use crate::variant;

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["iff"],
        syntax: "IFF(condition, a, b)",
        summary: "`a` if the condition is true; `b` if it is false or NULL.",
        plan: |call| {
            call.arity(3..=3)?;
            case(vec![(call.arg(0, &SqlType::Boolean)?, call.typed(1)?)], Some(call.typed(2)?), call.settings)
        },
    },
    Builtin {
        names: &["coalesce"],
        syntax: "COALESCE(x, ...)",
        summary: "The first argument that is not NULL. JSON `null` is not NULL.",
        plan: |call| call.arity(1..).and_then(|()| coalesce(&call, call.args.clone())),
    },
    Builtin {
        names: &["nvl", "ifnull"],
        syntax: "NVL(x, fallback)",
        summary: "`x`, or `fallback` if `x` is NULL.",
        plan: |call| call.arity(2..=2).and_then(|()| coalesce(&call, call.args.clone())),
    },
    Builtin {
        names: &["nvl2"],
        syntax: "NVL2(x, a, b)",
        summary: "`a` if `x` is not NULL, otherwise `b`.",
        plan: |call| {
            call.arity(3..=3)?;
            let is_given = call.typed(0)?.expr.is_not_null();
            case(vec![(is_given, call.typed(1)?)], Some(call.typed(2)?), call.settings)
        },
    },
    Builtin {
        names: &["zeroifnull"],
        syntax: "ZEROIFNULL(x)",
        summary: "`x`, or 0 if `x` is NULL.",
        plan: |call| call.arity(1..=1).and_then(|()| coalesce(&call, vec![call.typed(0)?, zero()])),
    },
    Builtin {
        names: &["nullif"],
        syntax: "NULLIF(x, y)",
        summary: "NULL if `x = y`, otherwise `x`.",
        plan: |call| call.arity(2..=2).and_then(|()| null_if(call.typed(0)?, call.typed(1)?, call.settings)),
    },
    Builtin {
        names: &["nullifzero"],
        syntax: "NULLIFZERO(x)",
        summary: "NULL if `x = 0`, otherwise `x`.",
        plan: |call| call.arity(1..=1).and_then(|()| null_if(call.typed(0)?, zero(), call.settings)),
    },
    Builtin {
        names: &["decode"],
        syntax: "DECODE(x, search, result, ... [, default])",
        summary: "The result after the first `search` equal to `x`, where NULL matches NULL; otherwise \
                  `default` or NULL.",
        plan: |call| decode(&call),
    },
    Builtin {
        names: &["equal_null"],
        syntax: "EQUAL_NULL(a, b)",
        summary: "`a IS NOT DISTINCT FROM b`: equality in which NULL equals NULL.",
        plan: |call| {
            call.arity(2..=2)?;
            compare(call.typed(0)?, Operator::IsNotDistinctFrom, call.typed(1)?, call.settings)
        },
    },
    Builtin {
        names: &["greatest"],
        syntax: "GREATEST(x, ...)",
        summary: "The largest argument, or NULL if any is NULL.",
        plan: |call| extreme(&call, Ordering::Greater, Nulls::Win),
    },
    Builtin {
        names: &["least"],
        syntax: "LEAST(x, ...)",
        summary: "The smallest argument, or NULL if any is NULL.",
        plan: |call| extreme(&call, Ordering::Less, Nulls::Win),
    },
    Builtin {
        names: &["greatest_ignore_nulls"],
        syntax: "GREATEST_IGNORE_NULLS(x, ...)",
        summary: "The largest argument that is not NULL.",
        plan: |call| extreme(&call, Ordering::Greater, Nulls::Lose),
    },
    Builtin {
        names: &["least_ignore_nulls"],
        syntax: "LEAST_IGNORE_NULLS(x, ...)",
        summary: "The smallest argument that is not NULL.",
        plan: |call| extreme(&call, Ordering::Less, Nulls::Lose),
    },
];

/// `CASE WHEN condition THEN result ... ELSE otherwise END`, with the results cast to one type.
pub(crate) fn case(
    branches: Vec<(Expr, Typed)>,
    otherwise: Option<Typed>,
    settings: &Settings,
) -> Result<Expr> {
    let (conditions, results): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
    let results = unify(results.into_iter().chain(otherwise).collect(), settings)?;
    // DataFusion would rewrite a searched CASE of booleans with AND and OR, which compute every branch.
    // It makes one of those out of a CASE of constants that is compared with a constant.
    let is_at_risk = type_of(&results) == DataType::Boolean
        || (conditions.len() > 1 && !results.iter().any(|result| result.expr.any_column_refs()));
    Ok(build_case(is_at_risk.then(|| lit(true)), conditions, results))
}

/// A result beyond the last of `whens` is the ELSE.
pub(crate) fn build_case(subject: Option<Expr>, whens: Vec<Expr>, results: Vec<Typed>) -> Expr {
    let mut results = results.into_iter().map(|result| Box::new(result.expr));
    let branches = whens.into_iter().map(Box::new).zip(results.by_ref()).collect();
    Expr::Case(Case::new(subject.map(Box::new), branches, results.next()))
}

fn coalesce(call: &Call, values: Vec<Typed>) -> Result<Expr> {
    let mut values = unify(values, call.settings)?;
    if values.iter().skip(1).all(cannot_fail) {
        let kernel = call.kernel(type_of(&values), values.into_iter().map(|value| value.expr));
        return Ok(kernel.batch(|batch| match batch.args {
            [first, ..] if first.len() == batch.rows && first.logical_null_count() == 0 => {
                Ok(Arc::clone(first))
            }
            args => choose(batch, |row| args.iter().position(|arg| arg.is_valid(at(arg, row))).unwrap_or(0)),
        }));
    }
    let last = values.pop();
    let branches = values.into_iter().map(|value| Ok((repeated(&value)?.expr.is_not_null(), value)));
    case(branches.collect::<Result<_>>()?, last, call.settings)
}

fn null_if(value: Typed, other: Typed, settings: &Settings) -> Result<Expr> {
    if let Some(shared) = plain_type([&value, &other]) {
        return Ok(nullif(value.coerce(&shared, settings)?.expr, other.coerce(&shared, settings)?.expr));
    }
    let equal = compare(repeated(&value)?, Operator::Eq, other, settings)?;
    case(vec![(equal, null())], Some(value), settings)
}

fn decode(call: &Call) -> Result<Expr> {
    call.arity(3..)?;
    let (subject, settings) = (call.typed(0)?, call.settings);
    let (pairs, default) = call.args[1..].as_chunks::<2>();
    let default = default.first().cloned().unwrap_or_else(null);
    let searches = || pairs.iter().map(|[search, _]| search);

    let shared = plain_type(searches().chain([&subject]));
    let constant = |search: &Typed| {
        search.clone().coerce(shared.as_ref()?, settings).ok()?.constant().filter(|value| !value.is_null())
    };
    let (Some(shared), Some(searches)) = (&shared, searches().map(constant).collect::<Option<Vec<_>>>())
    else {
        let branches = pairs.iter().map(|[search, result]| {
            let equal = compare(repeated(&subject)?, Operator::IsNotDistinctFrom, search.clone(), settings)?;
            Ok((equal, result.clone()))
        });
        return case(branches.collect::<Result<_>>()?, Some(default), settings);
    };

    let subject = subject.coerce(shared, settings)?.expr;
    let results = unify(pairs.iter().map(|[_, result]| result.clone()).chain([default]).collect(), settings)?;
    let are_codes = searches.len() <= MAX_CODES && searches.iter().all(is_code);
    let searches = searches.into_iter().map(lit);
    Ok(match results.iter().map(Typed::constant).collect::<Option<Vec<_>>>() {
        Some(constants) if are_codes => {
            let args = [subject].into_iter().chain(searches).chain(constants.into_iter().map(lit));
            call.kernel(type_of(&results), args).batch(look_up_codes)
        }
        _ => build_case(Some(subject), searches.collect(), results),
    })
}

/// Past this many, the hash table that DataFusion builds for a CASE is the faster way.
const MAX_CODES: usize = 16;

/// Whether `value` is text so short that its view holds all of it, and equal views mean equal texts.
fn is_code(value: &ScalarValue) -> bool {
    matches!(value, ScalarValue::Utf8View(Some(text)) if text.len() <= 12)
}

/// The arguments are the subject, the constant codes, their constant results, and the default.
fn look_up_codes(batch: &Batch) -> Result<ArrayRef> {
    let joined = |constants: &[ArrayRef]| concat(&constants.iter().map(AsRef::as_ref).collect::<Vec<_>>());
    let (codes, results) = batch.args[1..].split_at(batch.args.len() / 2 - 1);
    let (subject, codes) = (text_array(&batch.args[0])?, text_array(&joined(codes)?)?);
    let found = subject.views().iter().enumerate().map(|(row, view)| {
        // From the last, so that the first match wins without a branch on where it is.
        let places = codes.views().iter().enumerate().rev();
        let found =
            places.fold(codes.len(), |found, (at, code)| select_unpredictable(code == view, at, found));
        (if subject.is_valid(row) { found } else { codes.len() }) as u8
    });
    Ok(take(&joined(results)?, &UInt8Array::from_iter_values(found), None)?)
}

/// Where NULL stands in a contest.
#[derive(Clone, Copy, PartialEq)]
enum Nulls {
    Win,
    Lose,
}

/// The function's name stands for `wanted` and `nulls` in the kernel's identity.
fn extreme(call: &Call, wanted: Ordering, nulls: Nulls) -> Result<Expr> {
    call.arity(1..)?;
    let values = unify(call.args.clone(), call.settings)?;
    let winner_first =
        SortOptions { descending: wanted == Ordering::Greater, nulls_first: nulls == Nulls::Win };
    Ok(call.kernel(type_of(&values), values.into_iter().map(|value| value.expr)).batch(move |batch| {
        if batch.returns.is_null() {
            return Ok(new_null_array(batch.returns, batch.rows));
        }
        let keys = batch.args.iter().map(sort_keys).collect::<Result<Vec<_>>>()?;
        let all = concat(&keys.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        let order = make_comparator(&all, &all, winner_first)?;
        let starts: Vec<_> =
            keys.iter().scan(0, |end, key| Some(std::mem::replace(end, *end + key.len()))).collect();
        choose(batch, |row| {
            let place = |arg: usize| starts[arg] + at(&keys[arg], row);
            (0..keys.len()).min_by(|&a, &b| order(place(a), place(b))).unwrap_or(0)
        })
    }))
}

/// Values that Arrow orders as the dialect orders `values`.
fn sort_keys(values: &ArrayRef) -> Result<ArrayRef> {
    if !holds_json(values.data_type()) {
        return Ok(Arc::clone(values));
    }
    let keys: BinaryArray =
        variant::json_text(values)?.iter().map(|json| json.map(variant::sort_key)).collect();
    Ok(Arc::new(keys))
}

/// For each row, the value of the argument that `chosen` names.
fn choose(batch: &Batch, chosen: impl Fn(usize) -> usize) -> Result<ArrayRef> {
    let args: Vec<_> = batch.args.iter().map(AsRef::as_ref).collect();
    let places = (0..batch.rows).map(|row| {
        let arg = chosen(row);
        (arg, at(args[arg], row))
    });
    Ok(interleave(&args, &places.collect::<Vec<_>>())?)
}

/// Where an argument, which may be a constant, holds its value for `row`.
fn at(arg: &dyn Array, row: usize) -> usize {
    row.min(arg.len() - 1)
}

fn cannot_fail(value: &Typed) -> bool {
    let root = variant::as_path(&value.expr).map_or(&value.expr, |(root, _)| root);
    matches!(root, Expr::Column(_)) || value.constant().is_some()
}

/// The type that all `values` have, if Arrow's equality is the dialect's for it.
fn plain_type<'a>(values: impl IntoIterator<Item = &'a Typed>) -> Option<SqlType> {
    let mut types = values.into_iter().map(Typed::sql_type);
    let first = types.next()??;
    let is_plain = first != SqlType::Float && !first.arrow_type().is_nested();
    (is_plain && types.all(|other| other.as_ref() == Some(&first))).then_some(first)
}

/// A second copy of an argument. Nested calls multiply their copies, so the size of one is limited.
fn repeated(value: &Typed) -> Result<Typed> {
    const MAX_NODES: usize = 10_000;
    let mut nodes = 0;
    value.expr.apply(|_| {
        nodes += 1;
        if nodes > MAX_NODES {
            return plan_err!(
                "conditional functions are nested too deeply; compute the inner ones in a derived table"
            );
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(value.clone())
}

fn type_of(unified: &[Typed]) -> DataType {
    unified.first().map_or(DataType::Null, |value| value.data_type.clone())
}

fn null() -> Typed {
    Typed::new(lit(ScalarValue::Null), DataType::Null)
}

fn zero() -> Typed {
    Typed::new(lit(0_i64), SqlType::Integer)
}
