//! Functions that look for text in text, or split it there.

use datafusion::common::Result;
use datafusion::functions::string;
use datafusion::logical_expr::{Expr, Like};

use super::{length, starting_at};
use crate::builtin::{Builtin, Call};
use crate::kernel::{Kernel, RowResult, quoted};
use crate::types::SqlType;
use crate::variant::write_strings;

const TEXT: SqlType = SqlType::TEXT;

pub(crate) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["position", "charindex"],
        syntax: "POSITION(x, s [, from])",
        summary: "Where `x` first occurs in `s` at or after `from`, or 0. Also written `POSITION(x IN s)`.",
        plan: |call| {
            call.arity(2..=3)?;
            let kernel =
                call.kernel(SqlType::Integer, [call.text(0)?, call.text(1)?, call.integer_or(2, 1)?]);
            Ok(kernel.map(|needle: &str, text: &str, from: i64| {
                let passed = starting_at(text, from).and_then(|rest| Some(&rest[..rest.find(needle)?]));
                Ok(passed.map_or(0, |passed| from.max(1) + length(passed)))
            }))
        },
    },
    Builtin {
        names: &["contains"],
        syntax: "CONTAINS(s, x)",
        summary: "Whether `x` occurs in `s`.",
        plan: |call| Ok(string::contains().call(call.exactly([TEXT; 2])?)),
    },
    Builtin {
        names: &["startswith"],
        syntax: "STARTSWITH(s, x)",
        summary: "Whether `s` starts with `x`.",
        plan: |call| Ok(string::starts_with().call(call.exactly([TEXT; 2])?)),
    },
    Builtin {
        names: &["endswith"],
        syntax: "ENDSWITH(s, x)",
        summary: "Whether `s` ends with `x`.",
        plan: |call| Ok(string::ends_with().call(call.exactly([TEXT; 2])?)),
    },
    Builtin {
        names: &["like"],
        syntax: "LIKE(s, pattern [, escape])",
        summary: "`s LIKE pattern [ESCAPE escape]`: whether all of `s` matches, where `_` is any character \
                  and `%` any run of them. There is no escape character unless one is given.",
        plan: |call| like(&call).map(Expr::Like),
    },
    Builtin {
        names: &["ilike"],
        syntax: "ILIKE(s, pattern [, escape])",
        summary: "As `LIKE`, in any case.",
        plan: |call| Ok(Expr::Like(Like { case_insensitive: true, ..like(&call)? })),
    },
    Builtin {
        names: &["split"],
        syntax: "SPLIT(s, delimiter)",
        summary: "An ARRAY of the parts, empty ones included. An empty delimiter does not split.",
        plan: |call| {
            let kernel = call.kernel(SqlType::Array, call.exactly([TEXT; 2])?);
            Ok(kernel.write(|out: &mut String, text: &str, delimiter: &str| {
                write_strings(out, parts(text, delimiter));
            }))
        },
    },
    Builtin {
        names: &["split_part"],
        syntax: "SPLIT_PART(s, delimiter, n)",
        summary: "The `n`th part, or `''`. 0 acts as 1 and a negative `n` counts from the end.",
        plan: |call| {
            let kernel = call.kernel(TEXT, call.exactly([TEXT, TEXT, SqlType::Integer])?);
            Ok(kernel.write(|out: &mut String, text: &str, delimiter: &str, n: i64| {
                let index = if n < 0 { parts(text, delimiter).count() as i64 + n } else { n.max(1) - 1 };
                out.extend(usize::try_from(index).ok().and_then(|index| parts(text, delimiter).nth(index)));
            }))
        },
    },
    Builtin {
        names: &["strtok"],
        syntax: "STRTOK(s [, delimiters [, n]])",
        summary: "The `n`th token, by default the first, or NULL. Each character of `delimiters`, by default \
                  the blank, separates tokens, and no token is empty.",
        plan: |call| {
            call.arity(1..=3)?;
            let kernel = call.kernel(TEXT, [call.text(0)?, call.text_or(1, " ")?, call.integer_or(2, 1)?]);
            Ok(kernel.write(|out: &mut String, text: &str, delimiters: &str, n: i64| {
                let index = usize::try_from(n.saturating_sub(1)).ok()?;
                tokens(text, delimiters).nth(index).map(|token| out.push_str(token))
            }))
        },
    },
    Builtin {
        names: &["strtok_to_array"],
        syntax: "STRTOK_TO_ARRAY(s [, delimiters])",
        summary: "An ARRAY of all the tokens of `STRTOK`.",
        plan: |call| {
            call.arity(1..=2)?;
            let kernel = call.kernel(SqlType::Array, [call.text(0)?, call.text_or(1, " ")?]);
            Ok(kernel.write(|out: &mut String, text: &str, delimiters: &str| {
                write_strings(out, tokens(text, delimiters));
            }))
        },
    },
];

fn parts<'a>(text: &'a str, delimiter: &'a str) -> impl Iterator<Item = &'a str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let text = rest?;
        let found = match delimiter.as_bytes() {
            [] => None,
            [byte] => memchr::memchr(*byte, text.as_bytes()),
            _ => text.find(delimiter),
        };
        rest = found.map(|at| &text[at + delimiter.len()..]);
        Some(&text[..found.unwrap_or(text.len())])
    })
}

fn tokens<'a>(text: &'a str, delimiters: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(|c| delimiters.contains(c)).filter(|token| !token.is_empty())
}

/// DataFusion's LIKE, whose escape character is always the backslash, over a pattern rewritten to suit.
fn like(call: &Call) -> Result<Like> {
    call.arity(2..=3)?;
    let pattern =
        Kernel::new("like_pattern", TEXT, [call.text(1)?, call.text_or(2, "")?]).write(with_backslashes);
    Ok(Like::new(false, Box::new(call.text(0)?), Box::new(pattern), None, false))
}

fn with_backslashes(out: &mut String, pattern: &str, escape: &str) -> RowResult<()> {
    if length(escape) > 1 {
        return Err(format!("the ESCAPE of a LIKE must be one character, not {}", quoted(escape)));
    }
    let mut characters = pattern.chars();
    while let Some(mut c) = characters.next() {
        let is_escape = escape.starts_with(c);
        if is_escape {
            let ends_early =
                || format!("the LIKE pattern {} ends with its escape character", quoted(pattern));
            c = characters.next().ok_or_else(ends_early)?;
        }
        if c == '\\' || (is_escape && matches!(c, '%' | '_')) {
            out.push('\\');
        }
        out.push(c);
    }
    Ok(())
}
