//! Constant paths into a JSON value, and their text form.
//!
//! What `Display` writes, `FromStr` reads back as the same path.

use std::fmt::{self, Display, Write};
use std::str::FromStr;

/// One step down into a container.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Step {
    /// The member of an object with this key, which is compared unescaped and by case.
    Key(String),
    /// The element of an array at this position, from 0.
    Index(usize),
}

/// The steps from a value to one of its parts. The empty path is the whole value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path(pub Vec<Step>);

/// Text that is not a path.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid path '{path}': {problem}; write it like a.b[0].\"any key\"")]
pub struct PathError {
    path: String,
    problem: &'static str,
}

impl Path {
    /// The path to one member of an object.
    pub fn of_key(key: &str) -> Self {
        Self(vec![Step::Key(key.to_owned())])
    }
}

impl Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        for step in &self.0 {
            match step {
                Step::Key(key) => push_key(&mut text, key),
                Step::Index(index) => push_index(&mut text, *index),
            }
        }
        f.pad(&text)
    }
}

/// Extends the text of a path by a key.
pub(crate) fn push_key(path: &mut String, key: &str) {
    let is_identifier = key.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && key.bytes().all(|b| b.is_ascii_alphanumeric() || matches!(b, b'_' | b'$'));
    if is_identifier {
        if !path.is_empty() {
            path.push('.');
        }
        path.push_str(key);
    } else {
        path.extend(["['", &key.replace('\'', "''"), "']"]);
    }
}

/// Extends the text of a path by an index.
pub(crate) fn push_index(path: &mut String, index: usize) {
    // Writing to a `String` cannot fail.
    let _ = write!(path, "[{index}]");
}

impl FromStr for Path {
    type Err = PathError;

    /// Reads `a.b[0]."x y"['z']`. A colon may stand for a dot, and a quote is doubled inside its own kind.
    fn from_str(text: &str) -> Result<Self, PathError> {
        let mut steps = Vec::new();
        let mut rest = text.trim();
        while !rest.is_empty() {
            let parsed = match (rest.strip_prefix('['), rest.strip_prefix(['.', ':'])) {
                (Some(inside), _) => bracketed(inside.trim_start()),
                _ if steps.is_empty() => key(rest),
                (_, Some(after_dot)) => key(after_dot),
                _ => Err("expected '.' or '[' between steps"),
            };
            let (step, after) = parsed.map_err(|problem| PathError { path: text.to_owned(), problem })?;
            steps.push(step);
            rest = after;
        }
        Ok(Self(steps))
    }
}

/// A step and the text after it, or what is wrong.
type Parsed<'a> = Result<(Step, &'a str), &'static str>;

fn key(text: &str) -> Parsed<'_> {
    if let Some(inside) = text.strip_prefix('"') {
        return quoted(inside, '"');
    }
    match text.find(|c: char| c.is_whitespace() || ".:[]\"'".contains(c)).unwrap_or(text.len()) {
        0 => Err("expected a key"),
        end => Ok((Step::Key(text[..end].to_owned()), &text[end..])),
    }
}

fn bracketed(text: &str) -> Parsed<'_> {
    let (step, rest) = if let Some(quote @ ('\'' | '"')) = text.chars().next() {
        quoted(&text[1..], quote)?
    } else {
        let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let index = digits.parse().map_err(|_| "expected an index from 0 up, or a quoted key, after '['")?;
        (Step::Index(index), rest)
    };
    Ok((step, rest.trim_start().strip_prefix(']').ok_or("expected ']'")?))
}

fn quoted(mut text: &str, quote: char) -> Parsed<'_> {
    let mut key = String::new();
    loop {
        let (part, rest) = text.split_once(quote).ok_or("a quote is not closed")?;
        key.push_str(part);
        let Some(after_doubled) = rest.strip_prefix(quote) else { return Ok((Step::Key(key), rest)) };
        key.push(quote);
        text = after_doubled;
    }
}
