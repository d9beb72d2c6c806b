//! Numbers with a decimal comma or with thousands separators.

use super::{Evidence, Kind, Reading};

/// With the two kinds of space that do not break, and the apostrophes of Swiss numbers.
const GROUP_MARKS: [char; 7] = [',', '.', ' ', '\u{A0}', '\u{202F}', '\'', '\u{2019}'];

/// `text` as SQL spells it, if it is a number with the decimal `mark`.
pub(super) fn read(text: &str, mark: char) -> Option<String> {
    let text = text.trim_ascii();
    let (sign, text) = match text.strip_prefix(['-', '\u{2212}']) {
        Some(digits) => ("-", digits),
        None => ("", text.strip_prefix('+').unwrap_or(text)),
    };
    let (text, exponent) = text.split_at(text.bytes().position(|it| it | 0x20 == b'e').unwrap_or(text.len()));
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    let is_exponent = exponent.get(1..).is_none_or(|power| power.parse::<i16>().is_ok());
    if !is_exponent || !is_digits(fraction) || whole.len() + fraction.len() == 0 {
        return None;
    }
    if let Some(separator) = whole.chars().find(|char| !char.is_ascii_digit()) {
        (GROUP_MARKS.contains(&separator) && exponent.is_empty() && is_grouped(whole, separator))
            .then_some(())?;
    }
    let mut plain = String::with_capacity(sign.len() + text.len() + exponent.len());
    plain.extend(sign.chars().chain(whole.chars().filter(char::is_ascii_digit)));
    plain.extend([if fraction.is_empty() { "" } else { "." }, fraction, exponent]);
    Some(plain)
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

/// In thousands or, as in India, in hundreds above the first thousand.
fn is_grouped(whole: &str, separator: char) -> bool {
    let mut groups = whole.split(separator);
    let (first, last) = (groups.next().unwrap_or_default(), groups.next_back().unwrap_or_default());
    let all_have = |digits: usize| {
        (1..=digits).contains(&first.len()) && groups.clone().all(|it| it.len() == digits && is_digits(it))
    };
    last.len() == 3
        && is_digits(first)
        && is_digits(last)
        && !first.starts_with('0')
        && (all_have(3) || separator == ',' && all_have(2))
}

pub(super) fn evidence(text: &str, kind: Kind, separator: Option<u8>) -> Option<Evidence> {
    if !text.contains(['.', ',']) {
        return None;
    }
    match (read(text, '.'), read(text, ',')) {
        (sql, european) if sql == european => None,
        (_, None) => Some(Evidence::Only(Reading::Sql)),
        (None, _) => Some(Evidence::Only(Reading::European)),
        _ => {
            // Writers of decimal commas separate fields with semicolons, or else with tabs or bars.
            let is_usual = match separator {
                None | Some(b',') if kind == Kind::Integer => text.contains(',') || text.ends_with("000"),
                None | Some(b',') => text.contains('.'),
                Some(b';') => false,
                Some(_) => text.contains('.') && kind != Kind::Integer,
            };
            Some(Evidence::Ambiguous(is_usual.then_some(Reading::Sql)))
        }
    }
}
