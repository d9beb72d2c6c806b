//! The logical types that the `parquet` crate does not decode for us, and how their stored values become a pipe's.
//!
//! A field of such a type carries an Arrow extension name, by which plans know it too.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, StringViewBuilder, StructArray, make_array};
use arrow::compute::cast;
use arrow::datatypes::{
    DataType, Field, Fields, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};
use arrow::error::Result;

const EXTENSION_KEY: &str = "ARROW:extension:name";

#[derive(Clone, Copy)]
pub(super) enum Logical {
    /// Becomes its canonical text.
    Uuid,
    /// Becomes a VARIANT, which the plan validates.
    Json,
    /// Becomes ISO 8601 text, such as `P14M3DT4.5S`.
    Interval,
    /// An interval from Arrow, whose milliseconds have a sign although Parquet's have none.
    SignedInterval,
    /// Nanoseconds whose extremes mean infinity. Becomes microseconds, whose extremes are no dates.
    NanosWithInfinity,
    /// Has no values, since decoding it is an error.
    Unreadable,
}

impl Logical {
    const ALL: [Self; 6] = [
        Self::Uuid,
        Self::Json,
        Self::Interval,
        Self::SignedInterval,
        Self::NanosWithInfinity,
        Self::Unreadable,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Uuid => "pipes.uuid",
            Self::Json => "pipes.json",
            Self::Interval => "pipes.interval",
            Self::SignedInterval => "pipes.signed_interval",
            Self::NanosWithInfinity => "pipes.nanos_with_infinity",
            Self::Unreadable => "pipes.unreadable",
        }
    }

    fn of(field: &Field) -> Option<Self> {
        let name = field.extension_type_name()?;
        Self::ALL.into_iter().find(|logical| logical.name() == name)
    }

    /// The field that a pipe sees in place of `stored`.
    pub(super) fn field(self, mut stored: Field) -> Field {
        let data_type = match (self, stored.data_type()) {
            (Self::Json, _) => DataType::Struct(variant_fields()),
            (Self::NanosWithInfinity, DataType::Timestamp(_, zone)) => {
                DataType::Timestamp(TimeUnit::Microsecond, zone.clone())
            }
            (Self::Unreadable, _) => DataType::Null,
            _ => DataType::Utf8View,
        };
        stored.metadata_mut().insert(EXTENSION_KEY.to_owned(), self.name().to_owned());
        stored.with_data_type(data_type)
    }
}

/// The layout of a VARIANT in the SQL dialect.
fn variant_fields() -> Fields {
    vec![Field::new("json_variant", DataType::Utf8View, true)].into()
}

/// The `stored` values as those of `field`, which may hold logical types at any depth.
pub(super) fn convert(stored: &ArrayRef, field: &Field) -> Result<ArrayRef> {
    let children = match (Logical::of(field), field.data_type()) {
        (Some(Logical::Uuid), _) => return Ok(texts(stored, write_uuid)),
        (Some(Logical::Interval), _) => return Ok(texts(stored, |out, it| write_interval(out, it, false))),
        (Some(Logical::SignedInterval), _) => {
            return Ok(texts(stored, |out, it| write_interval(out, it, true)));
        }
        (Some(Logical::Json), _) => {
            let json = vec![cast(stored, &DataType::Utf8View)?];
            return Ok(Arc::new(StructArray::try_new(variant_fields(), json, stored.nulls().cloned())?));
        }
        (Some(Logical::NanosWithInfinity), _) => {
            let nanos = stored.as_primitive::<TimestampNanosecondType>();
            let micros =
                |nanos: i64| if nanos.saturating_abs() == i64::MAX { nanos } else { nanos.div_euclid(1000) };
            let micros = nanos.unary::<_, TimestampMicrosecondType>(micros);
            return Ok(Arc::new(micros.with_timezone_opt(nanos.timezone())));
        }
        (_, same) if same == stored.data_type() => return Ok(Arc::clone(stored)),
        (_, DataType::Struct(fields)) => &fields[..],
        (_, DataType::List(child) | DataType::Map(child, _)) => std::slice::from_ref(child),
        (_, other) => return cast(stored, other),
    };
    let data = stored.to_data();
    let children = data.child_data().iter().zip(children);
    let children = children.map(|(child, field)| Ok(convert(&make_array(child.clone()), field)?.to_data()));
    let children = children.collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().data_type(field.data_type().clone()).child_data(children).build()?))
}

fn texts(stored: &ArrayRef, write: impl Fn(&mut String, &[u8])) -> ArrayRef {
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(stored.len()), String::new());
    for bytes in stored.as_fixed_size_binary() {
        text.clear();
        texts.append_option(bytes.map(|bytes| write(&mut text, bytes)).map(|()| &text));
    }
    Arc::new(texts.finish())
}

fn write_uuid(out: &mut String, bytes: &[u8]) {
    if let Ok(uuid) = uuid::Uuid::from_slice(bytes) {
        out.push_str(uuid.hyphenated().encode_lower(&mut uuid::Uuid::encode_buffer()));
    }
}

fn write_interval(out: &mut String, bytes: &[u8], is_signed: bool) {
    let &[months, days, millis] = bytes.as_chunks().0 else { return };
    let (months, days) = (i32::from_le_bytes(months), i32::from_le_bytes(days));
    let millis: i64 =
        if is_signed { i32::from_le_bytes(millis).into() } else { u32::from_le_bytes(millis).into() };
    out.push('P');
    if months != 0 {
        _ = write!(out, "{months}M");
    }
    if days != 0 || (months, millis) == (0, 0) {
        _ = write!(out, "{days}D");
    }
    if millis != 0 {
        _ = write!(out, "T{}S", millis as f64 / 1000.0);
    }
}
