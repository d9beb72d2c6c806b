//! The types in which a kernel's body takes its arguments.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayAccessor, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array,
    Int16Array, Int32Array, Int64Array, StringViewArray,
};
use datafusion::arrow::datatypes::{DataType, Date32Type};
use datafusion::common::cast::as_primitive_array;
use datafusion::common::{Result, downcast_value, internal_err};

use crate::time::DAY;
use crate::types::{Decimal, MAX_PRECISION, SqlType, Zoned};
use crate::variant::{converted, text_array};

/// A parameter of a kernel's body.
///
/// | Parameter | Reads |
/// |---|---|
/// | `&str` | Text in any Arrow encoding, or the JSON text of a VARIANT, an ARRAY or an OBJECT |
/// | [`Viewed`] | The same, for a body that reads short texts as integers |
/// | `i64` | INT, or the microseconds of a TIME, a `TIMESTAMP_NTZ` or a `TIMESTAMP_LTZ` |
/// | `i32` | The days of a DATE |
/// | [`Decimal`] | INT or NUMBER |
/// | `f64`, `bool`, `&[u8]` | FLOAT, BOOLEAN, BINARY |
/// | [`Zoned`] | `TIMESTAMP_TZ`, or the microseconds of any other date or time with an offset of zero |
/// | `Option<T>` | As `T`, and the body is called for NULL too |
/// | [`Texts`] | All remaining arguments, each as `Option<&str>` |
pub trait Input {
    /// This type, borrowing from a column.
    type At<'a>;
    /// The argument, ready to be read.
    type Column: 'static;

    /// Prepares the first of `args`.
    fn column(args: &[ArrayRef]) -> Result<Self::Column>;

    /// The value in `row`, or `None` for NULL. A column of one row is a constant.
    fn get(column: &Self::Column, row: usize) -> Option<Self::At<'_>>;
}

/// Where `array` holds the value for `row`, unless that value is NULL.
#[inline]
fn position(array: &impl Array, row: usize) -> Option<usize> {
    let index = if array.len() == 1 { 0 } else { row };
    array.is_valid(index).then_some(index)
}

fn first(args: &[ArrayRef]) -> Result<&ArrayRef> {
    args.first().map_or_else(|| internal_err!("a kernel reads more arguments than it was given"), Ok)
}

impl Input for &str {
    type At<'a> = &'a str;
    type Column = StringViewArray;

    fn column(args: &[ArrayRef]) -> Result<Self::Column> {
        text_array(first(args)?)
    }

    #[inline]
    fn get(column: &Self::Column, row: usize) -> Option<&str> {
        position(column, row).map(|index| column.value(index))
    }
}

/// A text where it lies in its column.
#[derive(Debug, Clone, Copy)]
pub struct Viewed<'a> {
    column: &'a StringViewArray,
    index: usize,
}

impl<'a> Viewed<'a> {
    /// The text.
    #[inline]
    pub fn text(self) -> &'a str {
        self.column.value(self.index)
    }

    /// The bytes of a text of at most eight, first byte lowest and padded with zeros, and how many they are.
    #[inline]
    pub fn word(self) -> Option<(u64, u32)> {
        let view = self.column.views()[self.index];
        (view as u32 <= 8).then_some(((view >> 32) as u64, view as u32))
    }
}

impl Input for Viewed<'_> {
    type At<'a> = Viewed<'a>;
    type Column = StringViewArray;

    fn column(args: &[ArrayRef]) -> Result<Self::Column> {
        text_array(first(args)?)
    }

    #[inline]
    fn get(column: &Self::Column, row: usize) -> Option<Viewed<'_>> {
        position(column, row).map(|index| Viewed { column, index })
    }
}

macro_rules! plain_input {
    ($input:ty, $array:ident, $data_type:expr) => {
        impl Input for $input {
            type At<'a> = <&'a $array as ArrayAccessor>::Item;
            type Column = $array;

            fn column(args: &[ArrayRef]) -> Result<Self::Column> {
                let array = converted(first(args)?, &$data_type)?;
                Ok(downcast_value!(array, $array).clone())
            }

            #[inline]
            fn get(column: &Self::Column, row: usize) -> Option<Self::At<'_>> {
                position(column, row).map(|index| column.value(index))
            }
        }
    };
}

plain_input!(&[u8], BinaryArray, DataType::Binary);
plain_input!(bool, BooleanArray, DataType::Boolean);
plain_input!(i32, Int32Array, DataType::Int32);
plain_input!(i64, Int64Array, DataType::Int64);
plain_input!(f64, Float64Array, DataType::Float64);

impl Input for Decimal {
    type At<'a> = Decimal;
    type Column = (Decimal128Array, i8);

    fn column(args: &[ArrayRef]) -> Result<Self::Column> {
        let array = first(args)?;
        let scale = SqlType::of(array.data_type()).and_then(|exact| exact.digits()).map_or(0, |d| d.1 as i8);
        let array = match array.data_type() {
            DataType::Decimal128(_, 0..) => Arc::clone(array),
            _ => converted(array, &DataType::Decimal128(MAX_PRECISION, scale))?,
        };
        Ok((as_primitive_array(&array)?.clone(), scale))
    }

    #[inline]
    fn get((digits, scale): &Self::Column, row: usize) -> Option<Decimal> {
        position(digits, row).map(|index| Decimal { unscaled: digits.value(index), scale: *scale })
    }
}

impl Input for Zoned {
    type At<'a> = Zoned;
    type Column = (Int64Array, Option<Int16Array>);

    fn column(args: &[ArrayRef]) -> Result<Self::Column> {
        let array = first(args)?;
        let Some(sql_type) = SqlType::of(array.data_type()) else { return Ok((i64::column(args)?, None)) };
        let array = converted(array, &sql_type.arrow_type())?;
        if let Some(parts) = array.as_struct_opt() {
            let instants = i64::column(parts.columns())?.values().clone();
            let offsets = as_primitive_array(parts.column(1))?.clone();
            return Ok((Int64Array::new(instants, parts.nulls().cloned()), Some(offsets)));
        }
        let micros = match array.as_primitive_opt::<Date32Type>() {
            Some(dates) => dates.unary(|days| i64::from(days).saturating_mul(DAY)),
            None => i64::column(&[array])?,
        };
        Ok((micros, None))
    }

    #[inline]
    fn get((instants, offsets): &Self::Column, row: usize) -> Option<Zoned> {
        let index = position(instants, row)?;
        let offset_minutes = offsets.as_ref().map_or(0, |offsets| offsets.value(index));
        Some(Zoned { instant: instants.value(index), offset_minutes })
    }
}

impl<T: Input> Input for Option<T> {
    type At<'a> = Option<T::At<'a>>;
    type Column = T::Column;

    fn column(args: &[ArrayRef]) -> Result<Self::Column> {
        T::column(args)
    }

    #[inline]
    fn get(column: &Self::Column, row: usize) -> Option<Self::At<'_>> {
        Some(T::get(column, row))
    }
}

/// The remaining arguments of one row, each text or JSON text. It is the last parameter of its body.
#[derive(Debug, Clone)]
pub struct Texts<'a> {
    columns: std::slice::Iter<'a, StringViewArray>,
    row: usize,
}

impl<'a> Iterator for Texts<'a> {
    type Item = Option<&'a str>;

    fn next(&mut self) -> Option<Self::Item> {
        self.columns.next().map(|column| <&str as Input>::get(column, self.row))
    }
}

impl Input for Texts<'_> {
    type At<'a> = Texts<'a>;
    type Column = Vec<StringViewArray>;

    fn column(args: &[ArrayRef]) -> Result<Self::Column> {
        args.iter().map(|arg| text_array(arg)).collect()
    }

    fn get(columns: &Self::Column, row: usize) -> Option<Texts<'_>> {
        Some(Texts { columns: columns.iter(), row })
    }
}
