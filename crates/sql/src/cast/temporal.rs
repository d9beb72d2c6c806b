//! Casts to DATE, TIME and the timestamps.

use datafusion::logical_expr::Expr;
use datafusion_pipes_json::Value;

use super::scalar::{Reason, parsed, wrong_kind};
use super::{Cast, failure};
use crate::format::auto::{FixedIso, epoch_scale, parse_epoch, parse_time, parse_timestamp};
use crate::format::datetime::DateFormat;
use crate::format::numeral::Numeral;
use crate::kernel::{Cached, Viewed, quoted};
use crate::time::{Clock, DAY, Moment, OUT_OF_RANGE, SECOND, in_range};
use crate::types::{Decimal, Rounding, SqlType, Zoned};

const MICROSECOND_SCALE: i8 = 6;
const NOT_SECONDS: &str = "a number counts seconds, and the year is outside 0 to 9999; \
                           for milliseconds, write TO_TIMESTAMP(x::NUMBER, 3)";
const TOO_SHORT: &str = "so few digits are no date; for a spreadsheet's serial number write \
    DATEADD(day, x::INT, '1899-12-30'::DATE), and for days since 1970 DATEADD(day, x::INT, '1970-01-01'::DATE)";
/// A smaller number with a fraction is more likely a spreadsheet's days than seconds since 1970.
const LEAST_FRACTIONAL_EPOCH: u128 = 100_000_000;

pub(super) fn to_temporal(cast: Cast, value: Expr) -> Option<Expr> {
    let Cast { source, target, settings, .. } = cast;
    let mut clock = Clock::new(target, settings.time_zone);
    if source.is_numeric() && target.is_timestamp() {
        return Some(scaled_to_timestamp(cast, value, 0));
    }
    let kernel = cast.zoned_kernel([value]);
    if source.is_timestamp() || (*source == SqlType::Date && target.is_timestamp()) {
        let mut source = Clock::new(source, settings.time_zone);
        return Some(kernel.map(move |value: Zoned| clock.store(source.read(value)?)));
    }
    let (is_json, mut fixed) = (*source == SqlType::Variant, FixedIso::default());
    let mut iso = move |viewed: Viewed| match viewed.text().as_bytes() {
        [b'"', text @ .., b'"'] if is_json => fixed.parse(text),
        _ if is_json => None,
        text => fixed.parse(text),
    };
    let mut fast_clock = clock.clone();
    let mut parse = move |value: Value| parse(&mut clock, value);
    match target {
        SqlType::Time => parsed(cast, kernel, |_| None, parse),
        // The most common cast of all needs neither a clock nor room for an offset.
        SqlType::TimestampNtz => {
            parsed(cast, kernel, move |text| Some(iso(text)?.wall), move |value| Ok(parse(value)?.instant))
        }
        _ => parsed(cast, kernel, move |text| fast_clock.store(iso(text)?).ok(), parse),
    }
}

fn parse(clock: &mut Clock, value: Value) -> Result<Zoned, Reason> {
    match value {
        Value::String(text) => parse_text(clock, &text),
        Value::Number(count) if clock.sql_type().is_timestamp() => {
            let seconds = micros_of(count, 0).filter(|&micros| in_range(micros).is_ok());
            let moment =
                clock.in_session(in_range(seconds.or_else(|| micros_by_size(count)).ok_or(OUT_OF_RANGE)?)?);
            Ok(clock.store(moment)?)
        }
        Value::Number(_) => {
            Err(format!("it is a number; for seconds since 1970, write x::TIMESTAMP::{}", clock.sql_type())
                .into())
        }
        other => Err(wrong_kind(&other)),
    }
}

/// The microseconds in a written count of `10^-scale` seconds. Nanoseconds are cut, as they are from text.
fn micros_of(count: &str, scale: i8) -> Option<i128> {
    Some(Numeral::parse(count)?.unscaled(MICROSECOND_SCALE + 3 - scale)?.div_euclid(1000))
}

/// The microseconds in a large count since 1970, whose size says its unit.
fn micros_by_size(count: &str) -> Option<i128> {
    let whole =
        Numeral::parse(count)?.unscaled(0).filter(|it| it.unsigned_abs() >= LEAST_FRACTIONAL_EPOCH)?;
    micros_of(count, epoch_scale(whole))
}

fn parse_text(clock: &mut Clock, text: &str) -> Result<Zoned, Reason> {
    let is_time = *clock.sql_type() == SqlType::Time;
    let moment = if is_time { parse_time(text).map(Moment::naive) } else { parse_timestamp(text) };
    if moment.is_none() {
        let is_short = |number: Numeral| number.exponent.is_none() && (1..=5).contains(&number.whole.len());
        if *clock.sql_type() == SqlType::Date && Numeral::parse(text.trim_ascii()).is_some_and(is_short) {
            return Err(TOO_SHORT.into());
        }
        if let Some(micros) = parse_epoch(text).or_else(|| micros_by_size(text.trim_ascii())) {
            let whole_seconds = || micros.rem_euclid(DAY.into()) - micros.rem_euclid(SECOND.into());
            return Ok(clock.store_epoch(if is_time { whole_seconds() } else { micros })?);
        }
    }
    let moment = moment.ok_or(match clock.sql_type() {
        SqlType::Time => {
            "it is not a valid time in a known form; give its format, as in TO_TIME(x, 'HH24.MI')"
        }
        SqlType::Date => {
            "it is not a valid date in a known form; give its format, as in TO_DATE(x, 'DD.MM.YYYY')"
        }
        _ => {
            "it is not a valid timestamp in a known form; give its format, as in \
             TO_TIMESTAMP(x, 'DD.MM.YYYY HH24:MI')"
        }
    })?;
    Ok(clock.store(moment)?)
}

/// Reads `text` by the date format `model`, which may be `AUTO`.
pub(crate) fn with_date_format(cast: Cast, text: Expr, model: Expr) -> Expr {
    let mut clock = Clock::new(cast.target, cast.settings.time_zone);
    let mut formats = Cached::<DateFormat>::default();
    cast.zoned_kernel([text, model]).map(move |text: &str, model: &str| {
        let value = if model.eq_ignore_ascii_case("AUTO") {
            parse_text(&mut clock, text)
        } else if let Some(moment) = formats.get(model)?.parse(text) {
            clock.store(moment).map_err(Reason::from)
        } else {
            Err(format!("it is not valid in the format {}", quoted(model)).into())
        };
        value.map_err(|reason| failure(quoted(text), clock.sql_type(), reason))
    })
}

/// Reads a number as a count of `10^-scale` seconds since 1970. The target is a timestamp.
pub(crate) fn scaled_to_timestamp(cast: Cast, count: Expr, scale: i8) -> Expr {
    let mut clock = Clock::new(cast.target, cast.settings.time_zone);
    let kernel = cast.zoned_kernel([count]).with(format_args!("scale {scale}"));
    let reason = if scale == 0 { NOT_SECONDS } else { OUT_OF_RANGE };
    let mut store = move |micros: Option<i128>, count: &dyn std::fmt::Display| {
        let value = micros.and_then(|micros| clock.store_epoch(micros).ok());
        value.ok_or_else(|| failure(count, clock.sql_type(), reason))
    };
    if *cast.source == SqlType::Float {
        kernel.map(move |count: f64| {
            let mut buffer = ryu::Buffer::new();
            let digits = buffer.format(count);
            store(micros_of(digits, scale), &digits)
        })
    } else {
        kernel.map(move |count: Decimal| {
            store(count.rescale((MICROSECOND_SCALE - scale).into(), Rounding::Floor), &count)
        })
    }
}
