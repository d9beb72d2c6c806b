//! Chooses among the functions of one name.

use std::sync::Arc;

use datafusion::common::{Result, plan_err};

use super::{Argument, FunctionDefinition, Language, same_family};
use crate::builtin::Typed;
use crate::dialect::normalize;
use crate::types::{MAX_PRECISION, Settings, SqlType, type_name};

/// The overload whose arguments need the least conversion. Of equals, the first one created wins.
///
/// With it comes a value for each argument that the call does not leave to its default.
pub(crate) fn choose(
    overloads: &[Arc<FunctionDefinition>],
    names: &[Option<String>],
    values: &[Typed],
    settings: &Settings,
) -> Result<(Arc<FunctionDefinition>, Vec<Option<Typed>>)> {
    if names.iter().any(Option::is_some) && !names.is_sorted_by_key(Option::is_some) {
        return plan_err!("an argument by position cannot follow one by name");
    }
    let fits = overloads.iter().filter_map(|function| {
        let mut cost = 0;
        let mut bound = vec![None; function.arguments.len()];
        for (position, (name, value)) in names.iter().zip(values).enumerate() {
            let position = match name {
                Some(name) => {
                    function.arguments.iter().position(|argument| normalize(&argument.name) == *name)?
                }
                None => position,
            };
            let argument = function.arguments.get(position).filter(|_| bound[position].is_none())?;
            cost += distance(value, &argument.sql_type);
            bound[position] = Some(convert(value.clone(), argument, function.language, settings).ok()?);
        }
        let is_given =
            |(value, argument): (&Option<_>, &Argument)| value.is_some() || argument.default.is_some();
        let is_complete = bound.iter().zip(&function.arguments).all(is_given);
        is_complete.then(|| (cost, Arc::clone(function), bound))
    });
    if let Some((_, function, bound)) = fits.min_by_key(|(cost, ..)| *cost) {
        return Ok((function, bound));
    }
    let given = names.iter().zip(values).map(|(name, value)| match name {
        Some(name) => format!("{name} => {}", type_name(&value.data_type)),
        None => type_name(&value.data_type),
    });
    let known =
        overloads.iter().map(|function| format!("{}({})", function.base_name(), function.argument_list()));
    let (given, known) = (given.collect::<Vec<_>>().join(", "), known.collect::<Vec<_>>().join(" or "));
    plan_err!("the arguments ({given}) do not fit {known}")
}

/// `value` as the body of a function sees it. SQL ignores a declared length, precision or scale.
pub(crate) fn convert(
    value: Typed,
    argument: &Argument,
    language: Language,
    settings: &Settings,
) -> Result<Typed> {
    let is_exact_number = |sql_type: &SqlType| language == Language::Sql && sql_type.digits().is_some();
    let target = match (value.sql_type(), &argument.sql_type) {
        (Some(own), declared) if is_exact_number(&own) && is_exact_number(declared) => own,
        (_, &SqlType::Number { scale, .. }) if language == Language::Sql => {
            SqlType::Number { precision: MAX_PRECISION, scale }
        }
        (_, declared) => declared.without_length(),
    };
    value.coerce(&target, settings)
}

fn distance(value: &Typed, declared: &SqlType) -> usize {
    match value.sql_type() {
        None => 0,
        Some(own) if same_family(&own, declared) => 0,
        Some(own) if own.is_numeric() && declared.is_numeric() => 1,
        Some(own) if own.is_temporal() && declared.is_timestamp() => 1,
        Some(own) if own.is_json() && declared.is_json() => 1,
        // Anything can become text without an error, so text is the safest of the other conversions.
        Some(_) if matches!(declared, SqlType::Varchar(_)) => 2,
        Some(_) => 3,
    }
}

/// Whether some call by position would fit both functions exactly.
pub(crate) fn is_ambiguous(a: &FunctionDefinition, b: &FunctionDefinition) -> bool {
    let required = |function: &FunctionDefinition| {
        function.arguments.iter().filter(|argument| argument.default.is_none()).count()
    };
    let pairs = a.arguments.iter().zip(&b.arguments);
    pairs.take_while(|(a, b)| same_family(&a.sql_type, &b.sql_type)).count() >= required(a).max(required(b))
}
