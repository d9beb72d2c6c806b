//! Single values, between Arrow's arrays and Iceberg's metadata.

use std::iter::repeat_n;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Decimal128Array, Float64Array, Int32Array,
    Int64Array, StringViewArray,
};
use arrow::compute::{CastOptions, cast, cast_with_options};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type};
use iceberg::spec::{Literal, PrimitiveLiteral, Struct};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The value in a row; `None` if it is NULL, or of no primitive type of a table.
pub(crate) fn at(array: &ArrayRef, row: usize) -> Option<PrimitiveLiteral> {
    let as_type = |data_type| at(&cast(&array.slice(row, 1), data_type).ok()?, 0);
    Some(match array.data_type() {
        _ if array.is_null(row) => return None,
        DataType::Boolean => PrimitiveLiteral::Boolean(array.as_boolean().value(row)),
        DataType::Int32 => PrimitiveLiteral::Int(array.as_primitive::<Int32Type>().value(row)),
        DataType::Int64 => PrimitiveLiteral::Long(array.as_primitive::<Int64Type>().value(row)),
        DataType::Float32 => PrimitiveLiteral::Float(array.as_primitive::<Float32Type>().value(row).into()),
        DataType::Float64 => PrimitiveLiteral::Double(array.as_primitive::<Float64Type>().value(row).into()),
        DataType::Decimal128(..) => {
            PrimitiveLiteral::Int128(array.as_primitive::<Decimal128Type>().value(row))
        }
        DataType::Utf8View => PrimitiveLiteral::String(array.as_string_view().value(row).to_owned()),
        DataType::Binary => PrimitiveLiteral::Binary(array.as_binary::<i32>().value(row).to_vec()),
        DataType::FixedSizeBinary(_) => {
            PrimitiveLiteral::Binary(array.as_fixed_size_binary().value(row).to_vec())
        }
        DataType::Date32 => as_type(&DataType::Int32)?,
        DataType::Time64(_) | DataType::Timestamp(..) => as_type(&DataType::Int64)?,
        DataType::Utf8 | DataType::LargeUtf8 => as_type(&DataType::Utf8View)?,
        DataType::Dictionary(_, values) => as_type(values)?,
        _ => return None,
    })
}

/// An array in which every row has `value`.
pub(crate) fn repeated(value: &PrimitiveLiteral, data_type: &DataType, rows: usize) -> Result<ArrayRef> {
    let array: ArrayRef = match (value, data_type) {
        (PrimitiveLiteral::Int(number), _) => Arc::new(Int32Array::from_value(*number, rows)),
        _ => match (widened(value.clone()), data_type) {
            (PrimitiveLiteral::Boolean(flag), _) => Arc::new(BooleanArray::from(vec![flag; rows])),
            (PrimitiveLiteral::Long(number), _) => Arc::new(Int64Array::from_value(number, rows)),
            (PrimitiveLiteral::Double(number), _) => Arc::new(Float64Array::from_value(number.0, rows)),
            (PrimitiveLiteral::String(text), _) => {
                Arc::new(StringViewArray::from_iter_values(repeat_n(&text, rows)))
            }
            (PrimitiveLiteral::Binary(bytes), _) => {
                Arc::new(BinaryArray::from_iter_values(repeat_n(&bytes, rows)))
            }
            (PrimitiveLiteral::Int128(digits), DataType::Decimal128(..)) => {
                Arc::new(Decimal128Array::from_value(digits, rows).with_data_type(data_type.clone()))
            }
            (other, _) => return Err(Error::Invalid(format!("{other:?} is no value of type {data_type}"))),
        },
    };
    Ok(cast_with_options(&array, data_type, &CastOptions { safe: false, ..CastOptions::default() })?)
}

/// The form in which a value compares with those that its column held before or after a promotion.
pub(crate) fn widened(value: PrimitiveLiteral) -> PrimitiveLiteral {
    match value {
        PrimitiveLiteral::Int(number) => PrimitiveLiteral::Long(number.into()),
        PrimitiveLiteral::Float(number) => PrimitiveLiteral::Double(f64::from(number.0).into()),
        PrimitiveLiteral::UInt128(uuid) => PrimitiveLiteral::Binary(uuid.to_be_bytes().to_vec()),
        other => other,
    }
}

/// A partition's value as JSON. Floats are their bits and wide numbers their bytes, since JSON would lose NaN and digits.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum PartitionValue {
    Boolean(bool),
    Int(i32),
    Long(i64),
    Float(u32),
    Double(u64),
    String(String),
    Binary(Vec<u8>),
    Int128([u8; 16]),
    UInt128([u8; 16]),
}

impl TryFrom<PrimitiveLiteral> for PartitionValue {
    type Error = Error;

    fn try_from(value: PrimitiveLiteral) -> Result<Self> {
        Ok(match value {
            PrimitiveLiteral::Boolean(flag) => Self::Boolean(flag),
            PrimitiveLiteral::Int(number) => Self::Int(number),
            PrimitiveLiteral::Long(number) => Self::Long(number),
            PrimitiveLiteral::Float(number) => Self::Float(number.0.to_bits()),
            PrimitiveLiteral::Double(number) => Self::Double(number.0.to_bits()),
            PrimitiveLiteral::String(text) => Self::String(text),
            PrimitiveLiteral::Binary(bytes) => Self::Binary(bytes),
            PrimitiveLiteral::Int128(number) => Self::Int128(number.to_be_bytes()),
            PrimitiveLiteral::UInt128(number) => Self::UInt128(number.to_be_bytes()),
            PrimitiveLiteral::AboveMax | PrimitiveLiteral::BelowMin => {
                return Err(Error::Invalid(format!("{value:?} is no value of a partition")));
            }
        })
    }
}

impl From<PartitionValue> for PrimitiveLiteral {
    fn from(value: PartitionValue) -> Self {
        match value {
            PartitionValue::Boolean(flag) => Self::Boolean(flag),
            PartitionValue::Int(number) => Self::Int(number),
            PartitionValue::Long(number) => Self::Long(number),
            PartitionValue::Float(bits) => Self::Float(f32::from_bits(bits).into()),
            PartitionValue::Double(bits) => Self::Double(f64::from_bits(bits).into()),
            PartitionValue::String(text) => Self::String(text),
            PartitionValue::Binary(bytes) => Self::Binary(bytes),
            PartitionValue::Int128(bytes) => Self::Int128(i128::from_be_bytes(bytes)),
            PartitionValue::UInt128(bytes) => Self::UInt128(u128::from_be_bytes(bytes)),
        }
    }
}

impl PartitionValue {
    pub(crate) fn all_of(partition: &Struct) -> Result<Vec<Option<Self>>> {
        let values = partition.iter().map(|value| value.and_then(Literal::as_primitive_literal));
        values.map(|value| value.map(TryInto::try_into).transpose()).collect()
    }

    pub(crate) fn partition(values: Vec<Option<Self>>) -> Struct {
        values.into_iter().map(|value| Some(Literal::Primitive(value?.into()))).collect()
    }
}
