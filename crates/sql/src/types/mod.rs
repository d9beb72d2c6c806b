//! The dialect's types and the Arrow types that hold them.
//!
//! Each [`SqlType`] has one Arrow type. [`SqlType::of`] goes the other way for any Arrow type that has a
//! counterpart, so a host's `Int32` is an `INT` whose values a cast still has to widen.

mod decimal;
mod extension;
mod parse;
mod zoned;

use std::fmt;
use std::sync::Arc;

use chrono_tz::Tz;
use datafusion::arrow::datatypes::{DataType, Field, Fields, TimeUnit};
use datafusion::common::config::ConfigOptions;

pub use decimal::{Decimal, MAX_PRECISION, Rounding};
pub use extension::{VARIANT_EXTENSION, field};
pub use zoned::Zoned;

/// The session settings that change what an expression means.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Settings {
    /// The zone in which a `TIMESTAMP_LTZ` is read, and which text without an offset takes.
    pub time_zone: Tz,
    /// Whether to refuse what Snowflake refuses.
    pub strict: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { time_zone: Tz::UTC, strict: false }
    }
}

impl Settings {
    /// Those of the host's own SQL.
    pub fn of_host(config: &ConfigOptions) -> Self {
        let zone = config.execution.time_zone.as_ref().and_then(|zone| zone.parse().ok());
        Self { time_zone: zone.unwrap_or(Tz::UTC), strict: false }
    }
}

/// A type of the dialect.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum SqlType {
    /// True or false.
    Boolean,
    /// A 64-bit integer, whichever way it was spelled.
    Integer,
    /// An exact decimal.
    Number {
        /// Digits in all, 1 to 38.
        precision: u8,
        /// Digits after the point, from 0 to `precision`.
        scale: i8,
    },
    /// A 64-bit float.
    Float,
    /// Text, with an optional limit in characters.
    Varchar(Option<u32>),
    /// Bytes.
    Binary,
    /// A day.
    Date,
    /// A time of day, in microseconds.
    Time,
    /// A wall clock, in microseconds.
    TimestampNtz,
    /// An instant, read in the session's zone.
    TimestampLtz,
    /// An instant with an offset of its own.
    TimestampTz,
    /// Any JSON value.
    Variant,
    /// A JSON array.
    Array,
    /// A JSON object.
    Object,
    /// An Arrow list of one type, written `ARRAY(type)`.
    List(Box<SqlType>),
}

/// The name of the one field of a VARIANT's, an ARRAY's and an OBJECT's struct.
const VARIANT_FIELD: &str = "json_variant";
const ARRAY_FIELD: &str = "json_array";
const OBJECT_FIELD: &str = "json_object";

impl SqlType {
    /// `VARCHAR` without a limit.
    pub const TEXT: Self = Self::Varchar(None);

    /// The Arrow type that holds values of this type.
    pub fn arrow_type(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::Number { precision, scale } => DataType::Decimal128(*precision, *scale),
            Self::Float => DataType::Float64,
            Self::Varchar(_) => DataType::Utf8View,
            Self::Binary => DataType::Binary,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::TimestampNtz => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampLtz => DataType::Timestamp(TimeUnit::Microsecond, Some("+00:00".into())),
            Self::TimestampTz => DataType::Struct(Zoned::fields()),
            Self::Variant | Self::Array | Self::Object => DataType::Struct(self.json_fields()),
            Self::List(element) => DataType::new_list(element.arrow_type(), true),
        }
    }

    /// The type that an Arrow type counts as. `Null`, intervals and unions have none.
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType as Arrow;
        Some(match data_type {
            Arrow::Boolean => Self::Boolean,
            Arrow::UInt64 => Self::number(20, 0),
            integer if integer.is_integer() => Self::Integer,
            Arrow::Float16 | Arrow::Float32 | Arrow::Float64 => Self::Float,
            Arrow::Decimal32(precision, scale)
            | Arrow::Decimal64(precision, scale)
            | Arrow::Decimal128(precision, scale)
            | Arrow::Decimal256(precision, scale) => {
                Self::number(i32::from(*precision) - i32::from(*scale), i32::from(*scale))
            }
            Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => Self::TEXT,
            Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => {
                Self::Binary
            }
            Arrow::Date32 | Arrow::Date64 => Self::Date,
            Arrow::Time32(_) | Arrow::Time64(_) => Self::Time,
            Arrow::Timestamp(_, None) => Self::TimestampNtz,
            Arrow::Timestamp(_, Some(_)) => Self::TimestampLtz,
            Arrow::Struct(fields) => Self::of_struct(fields),
            Arrow::Map(..) => Self::Object,
            list if let Some(element) = element_type(list) => {
                Self::of(element).map_or(Self::Array, |element| Self::List(Box::new(element)))
            }
            Arrow::Dictionary(_, values) => return Self::of(values),
            Arrow::RunEndEncoded(_, values) => return Self::of(values.data_type()),
            _ => return None,
        })
    }

    fn of_struct(fields: &Fields) -> Self {
        match &fields[..] {
            [only] if only.name() == VARIANT_FIELD && only.data_type().is_string() => Self::Variant,
            [only] if only.name() == ARRAY_FIELD && only.data_type().is_string() => Self::Array,
            _ if Zoned::is_layout(fields) => Self::TimestampTz,
            _ => Self::Object,
        }
    }

    /// A NUMBER with room for `whole` digits before the point and `scale` after it, as far as 38 allow.
    pub fn number(whole: i32, scale: i32) -> Self {
        let most = i32::from(MAX_PRECISION);
        let scale = scale.clamp(0, most);
        Self::Number { precision: (whole.max(0) + scale).clamp(1, most) as u8, scale: scale as i8 }
    }

    /// The digits before and after the point of an INT or a NUMBER.
    pub fn digits(&self) -> Option<(i32, i32)> {
        match *self {
            Self::Integer => Some((19, 0)),
            Self::Number { precision, scale } => {
                Some((i32::from(precision) - i32::from(scale), scale.into()))
            }
            _ => None,
        }
    }

    /// Whether this is INT, NUMBER or FLOAT.
    pub fn is_numeric(&self) -> bool {
        matches!(self, Self::Integer | Self::Number { .. } | Self::Float)
    }

    /// Whether this is one of the three timestamps.
    pub fn is_timestamp(&self) -> bool {
        matches!(self, Self::TimestampNtz | Self::TimestampLtz | Self::TimestampTz)
    }

    /// Whether this is DATE, TIME or a timestamp.
    pub fn is_temporal(&self) -> bool {
        self.is_timestamp() || matches!(self, Self::Date | Self::Time)
    }

    /// Whether this is VARIANT, ARRAY or OBJECT.
    pub fn is_json(&self) -> bool {
        matches!(self, Self::Variant | Self::Array | Self::Object)
    }

    /// The same type, without the limit of a VARCHAR.
    pub(crate) fn without_length(&self) -> Self {
        if matches!(self, Self::Varchar(_)) { Self::TEXT } else { self.clone() }
    }

    pub(crate) fn json_fields(&self) -> Fields {
        let name = match self {
            Self::Array => ARRAY_FIELD,
            Self::Object => OBJECT_FIELD,
            _ => VARIANT_FIELD,
        };
        Fields::from([Arc::new(Field::new(name, DataType::Utf8View, true))])
    }
}

/// The type of the elements, if `data_type` is any of Arrow's lists.
pub(crate) fn element_type(data_type: &DataType) -> Option<&DataType> {
    match data_type {
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::ListView(element)
        | DataType::LargeListView(element)
        | DataType::FixedSizeList(element, _) => Some(element.data_type()),
        _ => None,
    }
}

/// Whether `data_type` is a decimal with more digits than a NUMBER has, or a list of such.
pub fn exceeds_number(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Decimal256(precision, _) if *precision > MAX_PRECISION)
        || element_type(data_type).is_some_and(exceeds_number)
}

/// Whether `data_type` is the struct of a VARIANT, an ARRAY or an OBJECT, as opposed to a host's own struct.
pub fn holds_json(data_type: &DataType) -> bool {
    let DataType::Struct(fields) = data_type else { return false };
    matches!(&fields[..], [only] if only.data_type().is_string()
        && [VARIANT_FIELD, ARRAY_FIELD, OBJECT_FIELD].contains(&only.name().as_str()))
}

/// `number` without the sign of a zero or a NaN, which Arrow would compare as part of the value.
#[inline]
pub fn ordered(number: f64) -> f64 {
    if number.is_nan() { f64::NAN } else { number + 0.0 }
}

/// What a message calls an Arrow type: its name in the dialect, if it has one.
pub fn type_name(data_type: &DataType) -> String {
    match SqlType::of(data_type) {
        Some(sql_type) => sql_type.to_string(),
        None if data_type.is_null() => "NULL".to_owned(),
        None => data_type.to_string(),
    }
}

impl From<SqlType> for DataType {
    fn from(sql_type: SqlType) -> Self {
        sql_type.arrow_type()
    }
}

impl From<&SqlType> for DataType {
    fn from(sql_type: &SqlType) -> Self {
        sql_type.arrow_type()
    }
}

impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Number { precision, scale } => return write!(f, "NUMBER({precision},{scale})"),
            Self::Varchar(Some(limit)) => return write!(f, "VARCHAR({limit})"),
            Self::List(element) => return write!(f, "ARRAY({element})"),
            Self::Boolean => "BOOLEAN",
            Self::Integer => "INT",
            Self::Float => "FLOAT",
            Self::Varchar(None) => "VARCHAR",
            Self::Binary => "BINARY",
            Self::Date => "DATE",
            Self::Time => "TIME",
            Self::TimestampNtz => "TIMESTAMP_NTZ",
            Self::TimestampLtz => "TIMESTAMP_LTZ",
            Self::TimestampTz => "TIMESTAMP_TZ",
            Self::Variant => "VARIANT",
            Self::Array => "ARRAY",
            Self::Object => "OBJECT",
        })
    }
}
