//! Compiles a POSIX extended pattern, with Perl's ASCII classes, for the `regex` crate.
//!
//! Matching takes time linear in the subject, and a compiled pattern has a bounded size.

use std::cell::RefCell;
use std::rc::Rc;

use regex::{Regex, RegexBuilder};

/// How many compiled patterns a thread keeps.
const CACHED: usize = 32;

/// How much of the subject a pattern has to match.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Whole,
    Part,
}

pub(super) struct Pattern {
    source: String,
    flags: String,
    extent: Extent,
    pub(super) regex: Regex,
}

impl Pattern {
    /// The compiled pattern, from this thread's most recently used ones if it is among them.
    pub(super) fn get(source: &str, flags: &str, extent: Extent) -> Result<Rc<Self>, String> {
        thread_local!(static RECENT: RefCell<Vec<Rc<Pattern>>> = const { RefCell::new(Vec::new()) });
        RECENT.with_borrow_mut(|recent| {
            let same =
                |known: &Rc<Self>| known.source == source && known.flags == flags && known.extent == extent;
            if let Some(found) = recent.iter().position(same) {
                recent[..=found].rotate_right(1);
            } else {
                recent.insert(0, Rc::new(Self::compile(source, flags, extent)?));
                recent.truncate(CACHED);
            }
            Ok(Rc::clone(&recent[0]))
        })
    }

    fn compile(source: &str, flags: &str, extent: Extent) -> Result<Self, String> {
        if let Some(flag) = flags.chars().find(|flag| !"cimse".contains(*flag)) {
            return Err(format!("'{flag}' is not a regular expression flag; use c, i, m, s or e"));
        }
        let build = |pattern: &str| {
            RegexBuilder::new(pattern)
                .case_insensitive(flags.rfind('i') > flags.rfind('c'))
                .multi_line(flags.contains('m'))
                .dot_matches_new_line(flags.contains('s'))
                .build()
                .map_err(|error| {
                    // The earlier lines quote the translation, which the user never wrote.
                    let error = error.to_string();
                    let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
                    format!("invalid regular expression '{source:.100}': {cause}")
                })
        };
        let translated = translate(source);
        // Compiled bare in any case, since `a)(b` would be valid once wrapped.
        let bare = build(&translated)?;
        let regex = match extent {
            Extent::Whole => build(&format!(r"\A(?:{translated})\z"))?,
            Extent::Part if source.is_empty() => build(NOTHING)?,
            Extent::Part => bare,
        };
        Ok(Self { source: source.to_owned(), flags: flags.to_owned(), extent, regex })
    }

    /// The group that a match stands for when none is named: the first under the flag `e`, else the whole.
    pub(super) fn default_group(&self) -> usize {
        usize::from(self.flags.contains('e') && self.regex.captures_len() > 1)
    }
}

const NOTHING: &str = "[a&&b]";

/// Rewrites what the `regex` crate would read differently.
fn translate(pattern: &str) -> String {
    let mut out = String::with_capacity(pattern.len());
    let mut rest = pattern;
    while let Some(c) = next(&mut rest) {
        match c {
            '\\' => escape(&mut rest, &mut out),
            '[' => bracket(&mut rest, &mut out),
            '{' if !is_repetition(rest) => out.push_str(r"\{"),
            _ => out.push(c),
        }
    }
    out
}

fn escape(rest: &mut &str, out: &mut String) {
    match next(rest) {
        Some('d') => out.push_str("[[:digit:]]"),
        Some('D') => out.push_str("[[:^digit:]]"),
        Some('s') => out.push_str("[[:space:]]"),
        Some('S') => out.push_str("[[:^space:]]"),
        Some('w') => out.push_str("[[:word:]]"),
        Some('W') => out.push_str("[[:^word:]]"),
        Some('b') => out.push_str(r"(?-u:\b)"),
        Some('B') => out.push_str(r"(?-u:\B)"),
        Some(c @ ('p' | 'P' | 'x')) if rest.starts_with('{') => {
            *rest = &rest[1..];
            out.extend(['\\', c, '{']);
        }
        Some(c) if c == '<' || c == '>' || !c.is_ascii() => out.push(c),
        Some(c) => out.extend(['\\', c]),
        None => out.push('\\'),
    }
}

/// Inside brackets the crate has nested classes and the set operators `&&`, `~~` and `--`, and POSIX has not.
fn bracket(rest: &mut &str, out: &mut String) {
    out.push('[');
    if let Some(negated) = rest.strip_prefix('^') {
        *rest = negated;
        out.push('^');
    }
    let first = out.len();
    let mut may_start_range = false;
    while let Some(c) = next(rest) {
        let ends_range = out.ends_with('-') && !out.ends_with(r"\-");
        let start = out.len();
        match c {
            ']' if start > first => return out.push(']'),
            '-' if may_start_range && !rest.starts_with(']') => out.push('-'),
            '[' if let Some((name, after)) = named_class(rest) => {
                out.extend(["[:", name, ":]"]);
                *rest = after;
            }
            '\\' => escape(rest, out),
            '[' | ']' | '&' | '~' | '-' => out.extend(['\\', c]),
            _ => out.push(c),
        }
        may_start_range = !ends_range && !out[start..].starts_with(['[', '-']);
    }
}

/// The name in `:alpha:]`, and what follows it.
fn named_class(text: &str) -> Option<(&str, &str)> {
    let text = text.strip_prefix(':')?;
    let (name, after) = text.split_at(text.find(|c: char| !c.is_ascii_lowercase())?);
    Some((name, after.strip_prefix(":]")?))
}

/// Whether the text after a `{` is `n}`, `n,}` or `n,m}`.
fn is_repetition(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let after = text.trim_start_matches(is_digit);
    text.starts_with(is_digit)
        && after.strip_prefix(',').unwrap_or(after).trim_start_matches(is_digit).starts_with('}')
}

fn next(rest: &mut &str) -> Option<char> {
    let c = rest.chars().next()?;
    *rest = &rest[c.len_utf8()..];
    Some(c)
}
