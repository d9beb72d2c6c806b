//! The types in which a kernel's body gives its result.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Int16Array, PrimitiveArray, StringViewArray, StructArray,
    downcast_primitive,
};
use datafusion::arrow::buffer::{Buffer, NullBuffer};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, internal_err};

use super::RowResult;
use crate::time::DAY;
use crate::types::{SqlType, Zoned};
use crate::variant;

/// The result of a kernel's body, which must suit the kernel's type.
///
/// These are the types of [`Input`](super::Input), with `i128` for the digits of a NUMBER at the kernel's
/// scale, and `String` and `Vec<u8>` for what is borrowed there. `None` is NULL.
pub trait Output {
    /// The result when it is not NULL.
    type Value: Default;

    /// The result, or `None` for NULL.
    fn value(self) -> Option<Self::Value>;

    /// Builds the column.
    fn array(values: Vec<Self::Value>, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef>;
}

macro_rules! output {
    ($($native:ty),+ => |$values:ident, $nulls:ident, $data_type:pat_param| $array:expr) => {$(
        impl Output for $native {
            type Value = Self;

            #[inline]
            fn value(self) -> Option<Self> {
                Some(self)
            }

            fn array($values: Vec<Self>, $nulls: Option<NullBuffer>, $data_type: &DataType) -> Result<ArrayRef> {
                $array
            }
        }
    )+};
}

output!(i32, i64, i128, f64 => |values, nulls, data_type| {
    primitives(Buffer::from_vec(values), nulls, data_type)
});

/// Going through `ArrayData` would take longer than a small batch's values do.
fn primitives(values: Buffer, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef> {
    macro_rules! array {
        ($type:ty) => {
            Ok(Arc::new(
                PrimitiveArray::<$type>::try_new(values.into(), nulls)?.with_data_type(data_type.clone()),
            ))
        };
    }
    downcast_primitive!(data_type => (array), other => internal_err!("a kernel gave numbers for {other}"))
}

output!(bool => |values, nulls, _| Ok(Arc::new(BooleanArray::new(values.into(), nulls))));

output!(String, &'static str => |values, nulls, data_type| {
    Ok(text_as(present(&values, nulls.as_ref()).collect(), data_type))
});

output!(Vec<u8> => |values, nulls, _| {
    if i32::try_from(values.iter().map(Vec::len).sum::<usize>()).is_err() {
        return exec_err!("the BINARY values of one batch exceed 2 GiB; lower datafusion.execution.batch_size");
    }
    Ok(Arc::new(present(&values, nulls.as_ref()).collect::<BinaryArray>()))
});

output!(Zoned => |values, nulls, data_type| {
    let instants = values.iter().map(|value| value.instant);
    match data_type {
        DataType::Date32 => i32::array(instants.map(|wall| wall.div_euclid(DAY) as i32).collect(), nulls, data_type),
        DataType::Struct(fields) => {
            let instants = i64::array(instants.collect(), nulls.clone(), &SqlType::TimestampLtz.arrow_type())?;
            let offsets = Int16Array::new(values.iter().map(|value| value.offset_minutes).collect(), nulls.clone());
            Ok(Arc::new(StructArray::try_new(fields.clone(), vec![instants, Arc::new(offsets)], nulls)?))
        }
        _ => i64::array(instants.collect(), nulls, data_type),
    }
});

impl<T: Output> Output for Option<T> {
    type Value = T::Value;

    #[inline]
    fn value(self) -> Option<T::Value> {
        self?.value()
    }

    fn array(values: Vec<T::Value>, nulls: Option<NullBuffer>, data_type: &DataType) -> Result<ArrayRef> {
        T::array(values, nulls, data_type)
    }
}

/// What a body that writes text returns: `()`, an `Option<()>` whose `None` is NULL, or a [`RowResult`] of either.
pub trait Written {
    /// Whether the row has a value, is NULL or has failed.
    fn outcome(self) -> RowResult<Option<()>>;
}

impl Written for () {
    #[inline]
    fn outcome(self) -> RowResult<Option<()>> {
        Ok(Some(()))
    }
}

impl Written for Option<()> {
    #[inline]
    fn outcome(self) -> RowResult<Option<()>> {
        Ok(self)
    }
}

impl<W: Written> Written for RowResult<W> {
    fn outcome(self) -> RowResult<Option<()>> {
        self?.outcome()
    }
}

fn present<'a, T>(values: &'a [T], nulls: Option<&'a NullBuffer>) -> impl Iterator<Item = Option<&'a T>> {
    values.iter().enumerate().map(move |(row, value)| nulls.is_none_or(|n| n.is_valid(row)).then_some(value))
}

/// `text` as a column of `data_type`, which is text or one of the JSON types.
pub(super) fn text_as(text: StringViewArray, data_type: &DataType) -> ArrayRef {
    match SqlType::of(data_type) {
        Some(json) if json.is_json() => variant::wrap(text, &json),
        _ => Arc::new(text),
    }
}
