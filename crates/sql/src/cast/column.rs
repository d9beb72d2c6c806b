//! Casts a column of typed input, which a pipe reads as a path into a record, without making JSON of it.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::compute::{self, nullif};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use super::{Cast, Mode, Typed, failure, host};
use crate::kernel::{Conversion, Kernel, RowErrors, shortened};
use crate::render::{self, DAY_NANOS, Ticks};
use crate::time::OUT_OF_RANGE;
use crate::types::{Settings, SqlType, element_type, exceeds_number};

/// The days of the years 0 to 9999, counted from 1970.
const FIRST_DAY: i128 = -719_528;
const END_DAY: i128 = 2_932_897;
const NOT_TEXT: &str = "its bytes are not UTF-8 text; read it as BINARY, or as TO_VARCHAR(x::BINARY, 'HEX')";

/// What casting `value` to `target` through JSON is meant to give, without the JSON. `None` if only JSON can tell.
///
/// JSON spells values otherwise than a cast to text does, and keeps an Arrow zone's offset and more digits than a
/// NUMBER has. Bytes that are read as anything but bytes or JSON are UTF-8 text, which some writers do not mark.
pub fn without_json(value: Typed, target: &SqlType, is_try: bool, settings: &Settings) -> Option<Expr> {
    let value = match (innermost(&value.sql_type()?), innermost(target)) {
        (SqlType::Binary, wanted) if *wanted != SqlType::Binary => {
            let returns = with_text(&value.data_type);
            checked("utf8", value, returns, target, is_try, not_text)
        }
        (source, _) if source.is_temporal() => {
            let returns = value.data_type.clone();
            checked("in_calendar", value, returns, target, is_try, beyond_calendar)
        }
        (_, SqlType::Varchar(_)) if value.data_type.is_numeric() && exceeds_number(&value.data_type) => {
            all_digits(value)
        }
        _ => value,
    };
    let source =
        value.sql_type().filter(|source| agrees(source, target) && !exceeds_number(&value.data_type))?;
    let cast =
        Cast { source: &source, target, mode: if is_try { Mode::Try } else { Mode::Explicit }, settings };
    cast.plan(host::normalize(value, &source, settings).ok()?).ok()
}

fn agrees(source: &SqlType, target: &SqlType) -> bool {
    match (source, target) {
        (SqlType::List(source), SqlType::List(target)) => agrees(source, target),
        (SqlType::List(_), _) | (_, SqlType::List(_)) | (SqlType::TimestampLtz, SqlType::TimestampTz) => {
            false
        }
        (_, SqlType::Varchar(_)) => matches!(source, SqlType::Varchar(_)),
        // In JSON, the size of a number says its unit.
        _ if source.is_numeric() && target.is_temporal() => false,
        _ => !source.is_json() && !target.is_json(),
    }
}

fn innermost(sql_type: &SqlType) -> &SqlType {
    if let SqlType::List(element) = sql_type { innermost(element) } else { sql_type }
}

/// Text, inside as many lists as `data_type` has.
fn with_text(data_type: &DataType) -> DataType {
    element_type(data_type).map_or(DataType::Utf8View, |element| DataType::new_list(with_text(element), true))
}

/// A wide decimal as text. A cast of its JSON would round it to a float.
fn all_digits(value: Typed) -> Typed {
    let kernel = Kernel::new("trim_fraction", SqlType::TEXT, [host::to_text(value.expr).expr]);
    let trimmed = kernel.write(|out: &mut String, digits: &str| {
        out.push_str(if digits.contains('.') {
            digits.trim_end_matches('0').trim_end_matches('.')
        } else {
            digits
        });
    });
    Typed::new(trimmed, SqlType::TEXT)
}

/// The positions of the values that fail, and why they do.
type Check = fn(&ArrayRef) -> Result<(Vec<usize>, &'static str)>;

/// `value` as `returns`. A row fails if `check` refuses its value, or one in its list.
fn checked(
    name: &str,
    value: Typed,
    returns: DataType,
    target: &SqlType,
    is_try: bool,
    check: Check,
) -> Typed {
    let kernel = Kernel::new(name, returns.clone(), [value.expr]).with(target);
    let target = target.clone();
    let expr = kernel.null_on_failure(is_try).converts(Conversion::Other).batch(move |batch| {
        let failures = failures(&batch.args[0], &target, check)?;
        let values = converted(&batch.args[0], batch.returns)?;
        if failures.is_empty() {
            return Ok(values);
        }
        let mut failed = vec![false; values.len()];
        for (row, _) in &failures {
            failed[*row] = true;
        }
        RowErrors::check(nullif(&values, &BooleanArray::from(failed))?, failures)
    });
    Typed::new(expr, returns)
}

/// Arrow casts only some kinds of binary to text, and gives NULL for what is not UTF-8 only from plain binary.
fn converted(values: &ArrayRef, returns: &DataType) -> Result<ArrayRef> {
    fn instead_of_text(data_type: &DataType, leaf: &DataType) -> DataType {
        element_type(data_type).map_or(leaf.clone(), |it| DataType::new_list(instead_of_text(it, leaf), true))
    }
    if values.data_type() == returns {
        return Ok(ArrayRef::clone(values));
    }
    let steps = [DataType::LargeBinary, DataType::LargeUtf8, DataType::Utf8View];
    steps.iter().try_fold(ArrayRef::clone(values), |values, leaf| {
        Ok(compute::cast(&values, &instead_of_text(returns, leaf))?)
    })
}

fn failures(values: &ArrayRef, target: &SqlType, check: Check) -> Result<Vec<(usize, String)>> {
    let Some(element) = element_type(values.data_type()) else {
        let (rows, reason) = check(values)?;
        let message = |row| {
            Ok((row, failure(shortened(render::to_text(&values.slice(row, 1))?.value(0)), target, reason)))
        };
        return rows.into_iter().map(message).collect();
    };
    let lists = compute::cast(values, &DataType::new_large_list(element.clone(), true))?;
    let lists = lists.as_list::<i64>();
    let in_row = |(at, message): (usize, String)| {
        let row = lists.value_offsets().partition_point(|&start| start as usize <= at).checked_sub(1)?;
        (row < lists.len() && lists.is_valid(row)).then_some((row, message))
    };
    let mut failures: Vec<_> =
        failures(lists.values(), target, check)?.into_iter().filter_map(in_row).collect();
    failures.dedup_by_key(|(row, _)| *row);
    Ok(failures)
}

fn not_text(values: &ArrayRef) -> Result<(Vec<usize>, &'static str)> {
    let bytes = compute::cast(values, &DataType::LargeBinary)?;
    let rows = bytes.as_binary::<i64>().iter().enumerate();
    Ok((rows.filter_map(|(row, bytes)| str::from_utf8(bytes?).is_err().then_some(row)).collect(), NOT_TEXT))
}

fn beyond_calendar(values: &ArrayRef) -> Result<(Vec<usize>, &'static str)> {
    let Some(Ticks { counts, nanos, data_type }) = Ticks::of(values)? else { return Ok((Vec::new(), "")) };
    let (days, reason) = match data_type {
        DataType::Time32(_) | DataType::Time64(_) => ([0, 1], "it is not a time of day; read it as VARCHAR"),
        // The end of 9999 in a writer's own zone may be the next day in UTC.
        DataType::Timestamp(..) => ([FIRST_DAY - 1, END_DAY + 1], OUT_OF_RANGE),
        _ => ([FIRST_DAY, END_DAY], OUT_OF_RANGE),
    };
    let [first, end] = days.map(|day| day * DAY_NANOS / nanos);
    let allowed = i64::try_from(first).unwrap_or(i64::MIN)..=i64::try_from(end - 1).unwrap_or(i64::MAX);
    let rows = counts
        .values()
        .iter()
        .enumerate()
        .filter(|&(row, count)| !allowed.contains(count) && counts.is_valid(row));
    Ok((rows.map(|(row, _)| row).collect(), reason))
}
