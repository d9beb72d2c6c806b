//! The escapes of `'...'` literals, in both directions.

/// Writes `text` as a string literal.
pub fn quote_string(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}

/// Decodes what stands between the quotes of a string literal.
pub(super) fn unescape(raw: &str) -> Result<String, String> {
    let mut text = String::with_capacity(raw.len());
    let mut rest = raw;
    while let Some(at) = rest.find(['\\', '\'']) {
        text.push_str(&rest[..at]);
        // The second of two quotes decodes as it would after a backslash: to itself.
        rest = &rest[at + 1..];
        text.extend(take_escaped(&mut rest)?);
    }
    text.push_str(rest);
    Ok(text)
}

/// Decodes the escape at the start of `rest`, whose backslash is already gone.
fn take_escaped(rest: &mut &str) -> Result<Option<char>, String> {
    if let Some(code) = take_code(rest, "", 3, 8).or_else(|| take_code(rest, "x", 2, 16)) {
        return Ok(char::from_u32(code));
    }
    if let Some(first) = take_code(rest, "u", 4, 16) {
        let second = if (0xD800..0xDC00).contains(&first) { take_code(rest, r"\u", 4, 16) } else { None };
        let units = [Some(first), second].into_iter().flatten().map(|unit| unit as u16);
        return char::decode_utf16(units)
            .next()
            .transpose()
            .map_err(|_| format!(r"\u{first:04X} is half of a surrogate pair; write both halves"));
    }
    let mut chars = rest.chars();
    let escaped = match chars.next() {
        Some('b') => Some('\u{8}'),
        Some('f') => Some('\u{c}'),
        Some('n') => Some('\n'),
        Some('r') => Some('\r'),
        Some('t') => Some('\t'),
        Some('0') => Some('\0'),
        Some('x') => return Err(r"\x needs two hex digits; write \\x for a backslash".into()),
        Some('u') => return Err(r"\u needs four hex digits; write \\u for a backslash".into()),
        other => other,
    };
    *rest = chars.as_str();
    Ok(escaped)
}

/// Consumes `prefix` and exactly `digits` digits, if they are there.
fn take_code(rest: &mut &str, prefix: &str, digits: usize, radix: u32) -> Option<u32> {
    let (code, after) = rest.strip_prefix(prefix)?.split_at_checked(digits)?;
    let code = code.chars().try_fold(0, |code, digit| Some(code * radix + digit.to_digit(radix)?))?;
    *rest = after;
    Some(code)
}
