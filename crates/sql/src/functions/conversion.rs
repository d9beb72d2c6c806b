//! The `TO_` and `TRY_TO_` functions. Without a format, each is the cast to its type.

use std::str::FromStr;

use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use crate::builtin::{Builtin, Call, Typed};
use crate::cast::{self, Cast, Mode, failure};
use crate::format::binary::BinaryFormat;
use crate::format::datetime::DateFormat;
use crate::format::number::NumberFormat;
use crate::format::numeral::Numeral;
use crate::kernel::{Cached, quoted};
use crate::time::Clock;
use crate::types::{Decimal, MAX_PRECISION, SqlType, Zoned, type_name};

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["to_char", "to_varchar"],
        syntax: "TO_CHAR(x [, format])",
        summary: "`x` as text. A number takes a format made of `9 0 . , $ S MI FM X TM9`; a date or time one \
                  made of `YYYY YY MM MON MMMM DD DY HH24 HH12 AM MI SS FF0`-`FF9 TZH:TZM TZHTZM TZH \"text\"`; \
                  BINARY `'HEX'`, `'BASE64'` or `'UTF-8'`.",
        plan: |call| to_char(&call),
    },
    Builtin {
        names: &[
            "to_number",
            "to_decimal",
            "to_numeric",
            "try_to_number",
            "try_to_decimal",
            "try_to_numeric",
        ],
        syntax: "TO_NUMBER(x [, format] [, precision [, scale]])",
        summary: "`x` as a NUMBER, by default (38,0), rounded half away from zero. Every `TRY_` form takes text \
                  or a VARIANT and gives NULL in place of an error.",
        plan: |call| to_number(&call),
    },
    Builtin {
        names: &["to_double", "try_to_double"],
        syntax: "TO_DOUBLE(x [, format])",
        summary: "`x` as a FLOAT. Text may be `nan`, `inf` or `infinity`.",
        plan: |call| convert(&call, &SqlType::Float, with_format::<NumberFormat>(cast::with_number_format)),
    },
    Builtin {
        names: &["to_boolean", "try_to_boolean"],
        syntax: "TO_BOOLEAN(x)",
        summary: "True for `true t yes y on 1` or a number other than zero, false for `false f no n off 0`.",
        plan: |call| convert_only(&call, &SqlType::Boolean),
    },
    Builtin {
        names: &["to_date", "date", "try_to_date"],
        syntax: "TO_DATE(x [, format])",
        summary: "`x` as a DATE. Without a format, text is `YYYY-MM-DD`, `MM/DD/YYYY`, any timestamp, or \
                  another [everyday form](file-formats.md#dates-and-numbers).",
        plan: |call| to_temporal(&call, &SqlType::Date),
    },
    Builtin {
        names: &["to_time", "time", "try_to_time"],
        syntax: "TO_TIME(x [, format])",
        summary: "`x` as a TIME. Without a format, text is `HH:MI[:SS[.FF]] [AM]`.",
        plan: |call| to_temporal(&call, &SqlType::Time),
    },
    Builtin {
        names: &["to_timestamp", "to_timestamp_ntz", "try_to_timestamp", "try_to_timestamp_ntz"],
        syntax: "TO_TIMESTAMP(x [, format or scale])",
        summary: "`x` as a TIMESTAMP_NTZ; an offset in the text is dropped. A number counts seconds since 1970, \
                  or with scale 3 milliseconds. Text that is an integer counts seconds, milli-, micro- or \
                  nanoseconds, by its size.",
        plan: |call| to_temporal(&call, &SqlType::TimestampNtz),
    },
    Builtin {
        names: &["to_timestamp_ltz", "try_to_timestamp_ltz"],
        syntax: "TO_TIMESTAMP_LTZ(x [, format or scale])",
        summary: "`x` as an instant. Text without an offset is read in the session's time zone.",
        plan: |call| to_temporal(&call, &SqlType::TimestampLtz),
    },
    Builtin {
        names: &["to_timestamp_tz", "try_to_timestamp_tz"],
        syntax: "TO_TIMESTAMP_TZ(x [, format or scale])",
        summary: "`x` as an instant that keeps its offset.",
        plan: |call| to_temporal(&call, &SqlType::TimestampTz),
    },
    Builtin {
        names: &["to_binary", "try_to_binary"],
        syntax: "TO_BINARY(text [, format])",
        summary: "The bytes that `text` encodes as `'HEX'` (the default), `'BASE64'` or `'UTF-8'`.",
        plan: |call| convert(&call, &SqlType::Binary, with_format::<BinaryFormat>(cast::with_binary_format)),
    },
    Builtin {
        names: &["to_variant"],
        syntax: "TO_VARIANT(x)",
        summary: "`x` as a VARIANT. Text becomes a JSON string and is not parsed.",
        plan: |call| convert_only(&call, &SqlType::Variant),
    },
    Builtin {
        names: &["to_array"],
        syntax: "TO_ARRAY(x)",
        summary: "An array as it is, and any other value as an array of one.",
        plan: |call| convert_only(&call, &SqlType::Array),
    },
    Builtin {
        names: &["to_object"],
        syntax: "TO_OBJECT(v)",
        summary: "The object that a VARIANT holds. Any other value is an error.",
        plan: |call| convert_only(&call, &SqlType::Object),
    },
];

fn mode(call: &Call) -> Mode {
    if call.name.starts_with("try_") { Mode::Try } else { Mode::Explicit }
}

fn first_as(call: &Call, target: &SqlType) -> Result<Expr> {
    cast::cast(call.typed(0)?, target, mode(call), call.settings)
}

fn convert_only(call: &Call, target: &SqlType) -> Result<Expr> {
    call.arity(1..=1)?;
    first_as(call, target)
}

/// Casts the first argument, or has `read` parse it if there is a second.
fn convert(call: &Call, target: &SqlType, read: impl Fn(&Call, &SqlType) -> Result<Expr>) -> Result<Expr> {
    call.arity(1..=2)?;
    if call.args.len() == 1 { first_as(call, target) } else { read(call, target) }
}

/// Plans `read` on the text in the first argument and the format, a `Model`, in the second.
fn with_format<Model: FromStr<Err = String>>(
    read: fn(Cast, Expr, Expr) -> Expr,
) -> impl Fn(&Call, &SqlType) -> Result<Expr> {
    move |call, target| {
        let text = call.typed(0)?;
        if text.sql_type().is_some_and(|source| source != SqlType::TEXT) {
            let source = type_name(&text.data_type);
            return Err(call.error(format!("a format applies to text, not to {source}; write x::VARCHAR")));
        }
        let cast = Cast { source: &SqlType::TEXT, target, mode: mode(call), settings: call.settings };
        Ok(read(cast, call.text(0)?, format_argument::<Model>(call)?))
    }
}

/// The second argument. A constant one is checked now, so that a mistake in it does not fail every row.
fn format_argument<Model: FromStr<Err = String>>(call: &Call) -> Result<Expr> {
    let model = Typed::new(call.text(1)?, SqlType::TEXT);
    if let Some(text) = model.constant_text() {
        text.parse::<Model>().map_err(|message| call.error(message))?;
    }
    Ok(model.expr)
}

fn is_numeric(call: &Call, index: usize) -> bool {
    call.args.get(index).and_then(Typed::sql_type).is_some_and(|sql_type| sql_type.is_numeric())
}

fn to_number(call: &Call) -> Result<Expr> {
    let has_format = call.args.len() > 1 && !is_numeric(call, 1);
    let sizes = if has_format { 2 } else { 1 };
    call.arity(1..=sizes + 2)?;
    let precision = call.constant_integer(sizes)?.unwrap_or(MAX_PRECISION.into());
    let target = SqlType::checked_number(precision, call.constant_integer(sizes + 1)?.unwrap_or(0))?;
    if has_format {
        with_format::<NumberFormat>(cast::with_number_format)(call, &target)
    } else {
        first_as(call, &target)
    }
}

fn to_temporal(call: &Call, target: &SqlType) -> Result<Expr> {
    if !(target.is_timestamp() && is_numeric(call, 1)) {
        return convert(call, target, with_format::<DateFormat>(cast::with_date_format));
    }
    call.arity(2..=2)?;
    let Some(scale @ 0..=9) = call.constant_integer(1)? else {
        return Err(call.error("the scale is from 0 (seconds) to 9 (nanoseconds)"));
    };
    let source = call.typed(0)?.sql_type().unwrap_or(SqlType::Integer);
    if !source.is_numeric() {
        return Err(call.error(format!("a scale applies to a number, not to {source}; write x::NUMBER")));
    }
    let cast = Cast { source: &source, target, mode: mode(call), settings: call.settings };
    cast.check_mode()?;
    Ok(cast::scaled_to_timestamp(cast, call.arg(0, &source)?, scale as i8))
}

fn to_char(call: &Call) -> Result<Expr> {
    convert(call, &SqlType::TEXT, |call, text| match call.typed(0)?.sql_type() {
        None => first_as(call, text),
        Some(number) if number.is_numeric() => print_number(call, &number),
        Some(temporal) if temporal.is_temporal() => {
            let mut clock = Clock::new(&temporal, call.settings.time_zone);
            let mut formats = Cached::<DateFormat>::default();
            let kernel = call.kernel(text, [call.arg(0, &temporal)?, format_argument::<DateFormat>(call)?]);
            Ok(kernel.with(&clock).write(move |out: &mut String, value: Zoned, model: &str| {
                formats.get(model)?.write(out, clock.read(value)?);
                Ok(())
            }))
        }
        Some(SqlType::Binary) => {
            let mut formats = Cached::<BinaryFormat>::default();
            let args = [call.arg(0, &SqlType::Binary)?, format_argument::<BinaryFormat>(call)?];
            Ok(call.kernel(text, args).write(move |out: &mut String, bytes: &[u8], model: &str| {
                let written = formats.get(model)?.write(out, bytes);
                written.map_err(|reason| failure(quoted(&hex::encode_upper(bytes)), &SqlType::TEXT, reason))
            }))
        }
        Some(other) => Err(call.error(format!(
            "a format applies to a number, a date, a time or BINARY, not to {other}; cast it to one"
        ))),
    })
}

fn print_number(call: &Call, source: &SqlType) -> Result<Expr> {
    let kernel = call.kernel(SqlType::TEXT, [call.arg(0, source)?, format_argument::<NumberFormat>(call)?]);
    let mut formats = Cached::<NumberFormat>::default();
    let mut print = move |out: &mut String, digits: &str, model: &str| {
        formats.get(model).map(|format| format.write(out, Numeral::parse(digits)))
    };
    Ok(if *source == SqlType::Float {
        kernel.write(move |out: &mut String, number: f64, model: &str| {
            print(out, ryu::Buffer::new().format(number), model)
        })
    } else {
        kernel.write(move |out: &mut String, number: Decimal, model: &str| {
            print(out, &number.to_string(), model)
        })
    })
}
