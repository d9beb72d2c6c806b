//! Functions of text. Positions start at 1 and count characters.

pub(super) mod edit;
pub(super) mod search;

/// The first `count` characters of `text`, or all if it has fewer, and the rest.
pub(super) fn split_after(text: &str, count: i64) -> (&str, &str) {
    let count = usize::try_from(count.max(0)).map_or(text.len(), |count| count.min(text.len()));
    if text.as_bytes()[..count].is_ascii() {
        return text.split_at(count);
    }
    text.split_at(text.char_indices().nth(count).map_or(text.len(), |(at, _)| at))
}

/// `text` from the character at `position` on, which may be one past its last.
pub(super) fn starting_at(text: &str, position: i64) -> Option<&str> {
    let skipped = position.max(1) - 1;
    let (before, rest) = split_after(text, skipped);
    (!rest.is_empty() || length(before) == skipped).then_some(rest)
}

pub(super) fn length(text: &str) -> i64 {
    text.chars().count() as i64
}
