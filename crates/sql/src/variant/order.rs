//! The order of VARIANT values, as bytes that compare the same way.
//!
//! Kinds come first: boolean, number, string, object, array, `null`. Equal values have equal keys however
//! they were written, and no key is a prefix of another, so containers compare member by member.

use super::walk::{Token, walk};
use crate::format::numeral::Numeral;

/// The first byte of each token, in order.
enum Tag {
    End,
    False,
    True,
    Negative,
    Zero,
    Positive,
    String,
    Object,
    Array,
    Null,
}

/// Bytes that are equal when the values are, however they were written, and ordered as they are.
pub fn sort_key(json: &str) -> Vec<u8> {
    let mut key = Vec::with_capacity(json.len() + 12);
    write_sort_key(&mut key, json);
    key
}

/// Appends the sort key of one JSON text.
pub fn write_sort_key(key: &mut Vec<u8>, json: &str) {
    walk(json, |token| match token {
        Token::Null => key.push(Tag::Null as u8),
        Token::Bool(value) => key.push(if value { Tag::True } else { Tag::False } as u8),
        Token::Number(number) => write_number(key, number),
        Token::String(text) | Token::Key(text) => {
            key.push(Tag::String as u8);
            // UTF-8 has no byte 0xFF, so adding one frees zero to end the string.
            key.extend(text.bytes().map(|byte| byte + 1));
            key.push(Tag::End as u8);
        }
        Token::StartObject => key.push(Tag::Object as u8),
        Token::StartArray => key.push(Tag::Array as u8),
        Token::EndObject | Token::EndArray => key.push(Tag::End as u8),
    });
}

/// The position of the point, then the digits. All bytes of a negative number are inverted.
fn write_number(key: &mut Vec<u8>, number: &str) {
    // No finite number has its point this far out, so these sort as a FLOAT's do.
    match number {
        "-Infinity" => return key.extend([Tag::Negative as u8, 0]),
        "Infinity" => return key.extend([Tag::Positive as u8, 0xFE]),
        "NaN" => return key.extend([Tag::Positive as u8, 0xFF]),
        _ => {}
    }
    let Some(numeral) = Numeral::parse(number).filter(|numeral| !numeral.is_zero()) else {
        return key.push(Tag::Zero as u8);
    };
    key.push(if numeral.negative { Tag::Negative } else { Tag::Positive } as u8);
    let start = key.len();
    let (digits, point) = numeral.significant();
    key.extend((point ^ i64::MIN).to_be_bytes());
    key.extend(digits.map(|digit| b'0' + digit));
    while key.last() == Some(&b'0') {
        key.pop();
    }
    key.push(Tag::End as u8);
    if numeral.negative {
        for byte in &mut key[start..] {
            *byte = !*byte;
        }
    }
}
