//! A lazy look at one JSON text, a level at a time.
//!
//! Nothing here validates, because a column's values already were. On text that is not JSON the
//! results mean nothing, but every call ends and none panics.

use std::borrow::Cow;

use memchr::memchr2;

use crate::escape::unescape;
use crate::{Path, Step};

/// The top level of a JSON text.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    /// `null`.
    Null,
    /// `true` or `false`.
    Bool(bool),
    /// A number, as it was written. It may be `NaN`, `Infinity` or `-Infinity`.
    Number(&'a str),
    /// A string's content, unescaped.
    String(Cow<'a, str>),
    /// An array.
    Array(Items<'a>),
    /// An object.
    Object(Members<'a>),
}

impl<'a> Value<'a> {
    /// Looks at `json`. Containers are not read until they are iterated.
    #[inline]
    pub fn of(json: &'a str) -> Self {
        let json = json.trim_ascii();
        match json.as_bytes().first() {
            Some(b'"') => Self::String(content(json)),
            Some(b'-' | b'0'..=b'9' | b'N' | b'I') => Self::Number(json),
            Some(b'[') => Self::Array(Items { rest: &json[1..] }),
            Some(b'{') => Self::Object(Members(Items { rest: &json[1..] })),
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            _ => Self::Null,
        }
    }
}

/// The JSON text of each element of an array.
#[derive(Clone, Debug)]
pub struct Items<'a> {
    rest: &'a str,
}

impl<'a> Iterator for Items<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        let text = self.rest.trim_ascii_start();
        let (item, rest) = text.split_at_checked(value_len(text.as_bytes()))?;
        self.rest = rest.trim_ascii_start().strip_prefix([',', ':']).unwrap_or_default();
        (!item.is_empty()).then_some(item)
    }
}

/// The unescaped key and the JSON text of each member of an object, as written: a repeated key repeats.
#[derive(Clone, Debug)]
pub struct Members<'a>(Items<'a>);

impl<'a> Members<'a> {
    /// The members in the order of their keys' code points, keeping the last of a repeated key.
    pub fn sorted(self) -> Vec<(Cow<'a, str>, &'a str)> {
        let mut members: Vec<_> = self.collect();
        members.reverse();
        members.sort_by(|a, b| a.0.cmp(&b.0));
        members.dedup_by(|a, b| a.0 == b.0);
        members
    }
}

impl<'a> Iterator for Members<'a> {
    type Item = (Cow<'a, str>, &'a str);

    fn next(&mut self) -> Option<Self::Item> {
        Some((content(self.0.next()?), self.0.next()?))
    }
}

/// The JSON text at `path` within `json`, if there is any. Of a repeated key, the last counts.
pub fn find<'a>(json: &'a str, path: &Path) -> Option<&'a str> {
    path.0.iter().try_fold(json.trim_ascii(), |json, step| match (Value::of(json), step) {
        (Value::Object(members), Step::Key(wanted)) => {
            members.filter(|(key, _)| key == wanted).last().map(|(_, value)| value)
        }
        (Value::Array(mut items), Step::Index(index)) => items.nth(*index),
        _ => None,
    })
}

fn content(string: &str) -> Cow<'_, str> {
    let opened = string.strip_prefix('"').unwrap_or(string);
    unescape(opened.strip_suffix('"').unwrap_or(opened))
}

/// The length of the value that starts `text`.
fn value_len(text: &[u8]) -> usize {
    match text.first() {
        Some(b'"') => string_len(text),
        Some(b'[' | b'{') => container_len(text),
        _ => text.iter().take_while(|byte| !matches!(byte, b',' | b']' | b'}' | ..=b' ')).count(),
    }
}

fn string_len(text: &[u8]) -> usize {
    let mut at = 1;
    while let Some(found) = text.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        if text[at + found] == b'"' {
            return at + found + 1;
        }
        at += found + 2;
    }
    text.len()
}

fn container_len(text: &[u8]) -> usize {
    let (mut at, mut depth) = (1, 1_usize);
    while depth > 0 && at < text.len() {
        match text[at] {
            b'"' => at += string_len(&text[at..]) - 1,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth -= 1,
            _ => {}
        }
        at += 1;
    }
    at
}
