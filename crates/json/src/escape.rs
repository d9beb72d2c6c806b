//! The escapes of JSON strings, read and written.
//!
//! The scanner validates with the decoder that unescapes, so what it accepts always has a UTF-8 form.

use std::borrow::Cow;

use memchr::memchr;

use crate::Cause;

/// Appends `text` as a JSON string, quotes included, escaping only what must be.
pub fn write_string(out: &mut String, text: &str) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    let hex = |digit: u8| char::from(HEX[usize::from(digit)]);

    out.reserve(text.len() + 2);
    out.push('"');
    let mut rest = text;
    while let Some(at) = rest.bytes().position(|byte| matches!(byte, b'"' | b'\\' | ..b' ')) {
        out.push_str(&rest[..at]);
        match rest.as_bytes()[at] {
            b'"' => out.push_str("\\\""),
            b'\\' => out.push_str("\\\\"),
            b'\n' => out.push_str("\\n"),
            b'\r' => out.push_str("\\r"),
            b'\t' => out.push_str("\\t"),
            0x08 => out.push_str("\\b"),
            0x0c => out.push_str("\\f"),
            byte => out.extend(['\\', 'u', '0', '0', hex(byte >> 4), hex(byte & 0xf)]),
        }
        rest = &rest[at + 1..];
    }
    out.push_str(rest);
    out.push('"');
}

/// What the text between a string's quotes stands for.
pub(crate) fn unescape(content: &str) -> Cow<'_, str> {
    if memchr(b'\\', content.as_bytes()).is_none() {
        return Cow::Borrowed(content);
    }
    let mut out = String::with_capacity(content.len());
    unescape_into(&mut out, content);
    Cow::Owned(out)
}

/// Appends what the text between a string's quotes stands for. The backslash of a bad escape becomes U+FFFD.
pub(crate) fn unescape_into(out: &mut String, mut content: &str) {
    while let Some(at) = memchr(b'\\', content.as_bytes()) {
        let (character, len) = decode(&content.as_bytes()[at..]).unwrap_or((char::REPLACEMENT_CHARACTER, 1));
        out.push_str(&content[..at]);
        out.push(character);
        content = &content[at + len..];
    }
    out.push_str(content);
}

/// The character and the length of the escape whose backslash starts `text`.
#[inline]
pub(crate) fn decode(text: &[u8]) -> Result<(char, usize), Cause> {
    let character = match *text.get(1).ok_or(Cause::InvalidEscape)? {
        same @ (b'"' | b'\\' | b'/') => char::from(same),
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => return decode_unicode(text),
    };
    Ok((character, 2))
}

fn decode_unicode(text: &[u8]) -> Result<(char, usize), Cause> {
    let first = code_unit(text).ok_or(Cause::InvalidEscape)?;
    if let Some(character) = char::from_u32(first.into()) {
        return Ok((character, 6));
    }
    let pair = code_unit(&text[6..]).and_then(|second| char::decode_utf16([first, second]).next()?.ok());
    // JavaScript and Java write half of a pair when a string was cut between the two.
    Ok(pair.map_or((char::REPLACEMENT_CHARACTER, 6), |character| (character, 12)))
}

/// The number in a leading `\uXXXX`.
fn code_unit(text: &[u8]) -> Option<u16> {
    let digits = text.strip_prefix(b"\\u")?.first_chunk::<4>()?;
    digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
}
