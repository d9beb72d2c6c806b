//! Prints a VARIANT: compact, with sorted keys.

use datafusion_pipes_json::{Value, write_string};

use super::walk::{Token, walk};
use crate::format::numeral::{Numeral, write_float, write_json_double};

/// Writes `json` as `TO_JSON` gives it: `5.000` as `5`, and `6e1` as `6.000000000000000e+01`.
pub fn write_canonical(out: &mut String, json: &str) {
    write_json(out, json, |out, number| write_number(out, number, write_json_double));
}

/// Writes `json` as [`write_canonical`] does, but with every finite number as it was written.
pub fn write_compact(out: &mut String, json: &str) {
    write_json(out, json, String::push_str);
}

/// Writes `json` as a cast to VARCHAR gives it. JSON null casts to NULL, which is `None`.
pub fn write_text(out: &mut String, json: &str) -> Option<()> {
    match Value::of(json) {
        Value::Null => return None,
        Value::String(text) => out.push_str(&text),
        Value::Number(number) => write_number(out, number, write_float),
        Value::Bool(_) | Value::Array(_) | Value::Object(_) => write_canonical(out, json),
    }
    Some(())
}

fn write_number(out: &mut String, number: &str, write_double: fn(&mut String, f64)) {
    if let Some(exact) = Numeral::parse(number).filter(Numeral::is_exact) {
        return exact.write_exact(out);
    }
    match fast_float2::parse::<f64, _>(number) {
        Ok(double) if double.is_finite() => write_double(out, double),
        _ => out.push_str(non_finite(number).unwrap_or(number)),
    }
}

/// How a FLOAT prints the JSON number, if that is NaN or an infinity.
fn non_finite(number: &str) -> Option<&'static str> {
    match number {
        "NaN" => Some("NaN"),
        "Infinity" => Some("inf"),
        "-Infinity" => Some("-inf"),
        _ => None,
    }
}

fn write_json(out: &mut String, json: &str, write_number: fn(&mut String, &str)) {
    let mut after_value = false;
    walk(json, |token| {
        if after_value && !matches!(token, Token::EndArray | Token::EndObject) {
            out.push(',');
        }
        after_value = !matches!(token, Token::StartArray | Token::StartObject | Token::Key(_));
        match token {
            Token::Null => out.push_str("null"),
            Token::Bool(value) => out.push_str(if value { "true" } else { "false" }),
            // Strict JSON has no such numbers, so they are strings, as those of a FLOAT column are.
            Token::Number(number) if let Some(text) = non_finite(number) => write_string(out, text),
            Token::Number(number) => write_number(out, number),
            Token::String(text) => write_string(out, &text),
            Token::Key(key) => {
                write_string(out, &key);
                out.push(':');
            }
            Token::StartArray => out.push('['),
            Token::EndArray => out.push(']'),
            Token::StartObject => out.push('{'),
            Token::EndObject => out.push('}'),
        }
    });
}
