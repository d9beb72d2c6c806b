//! Functions that measure, join, cut and rewrite text.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::functions::{string, unicode};
use datafusion::logical_expr::{Expr, ScalarUDF, cast};

use super::{length, split_after};
use crate::builtin::{Builtin, Call};
use crate::functions::limits::{Allowance, check_size};
use crate::kernel::{RowResult, Texts};
use crate::types::SqlType;

const TEXT: SqlType = SqlType::TEXT;

/// What ends a word for `INITCAP`.
const WORD_ENDS: &str = " \t\n\r\x0b\x0c!?@\"^#$&~_,.:;+-*%/|\\[](){}<>";

pub(crate) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["concat"],
        syntax: "CONCAT(s, ...)",
        summary: "The arguments joined, as `||` joins them. NULL if any is NULL.",
        plan: |call| concat(&call),
    },
    Builtin {
        names: &["concat_ws"],
        syntax: "CONCAT_WS(separator, s, ...)",
        summary: "The arguments joined with `separator` between them. NULL if any is NULL.",
        plan: |call| {
            call.arity(2..)?;
            Ok(call.kernel(TEXT, call.rest(0, &TEXT)?).write(join))
        },
    },
    Builtin {
        names: &["length", "len", "char_length", "character_length"],
        syntax: "LENGTH(s)",
        summary: "The number of characters, or of bytes in a BINARY.",
        plan: |call| {
            call.arity(1..=1)?;
            if is_binary(&call) {
                let kernel = call.kernel(SqlType::Integer, call.exactly([SqlType::Binary])?);
                return Ok(kernel.map(|bytes: &[u8]| Ok(bytes.len() as i64)));
            }
            Ok(cast(unicode::character_length().call(vec![call.text(0)?]), DataType::Int64))
        },
    },
    Builtin {
        names: &["substr", "substring"],
        syntax: "SUBSTR(s, from [, length])",
        summary: "The characters from `from` on. 0 acts as 1 and a negative `from` counts from the end. \
                  Outside the string, or with a negative `length`, it is `''`.",
        plan: |call| {
            call.arity(2..=3)?;
            let args = [call.text(0)?, call.integer(1)?, call.integer_or(2, i64::MAX)?];
            Ok(call.kernel(TEXT, args).write(|out: &mut String, text: &str, from: i64, count: i64| {
                let skipped = if from < 0 { length(text) + from } else { from.max(1) - 1 };
                if skipped >= 0 {
                    out.push_str(split_after(split_after(text, skipped).1, count).0);
                }
            }))
        },
    },
    Builtin {
        names: &["left"],
        syntax: "LEFT(s, n)",
        summary: "The first `n` characters; `''` if `n` is negative.",
        plan: |call| {
            let kernel = call.kernel(TEXT, call.exactly([TEXT, SqlType::Integer])?);
            Ok(kernel.write(|out: &mut String, text: &str, count: i64| {
                out.push_str(split_after(text, count).0);
            }))
        },
    },
    Builtin {
        names: &["right"],
        syntax: "RIGHT(s, n)",
        summary: "The last `n` characters; `''` if `n` is negative.",
        plan: |call| {
            let kernel = call.kernel(TEXT, call.exactly([TEXT, SqlType::Integer])?);
            Ok(kernel.write(|out: &mut String, text: &str, count: i64| {
                out.push_str(split_after(text, length(text) - count.max(0)).1);
            }))
        },
    },
    Builtin {
        names: &["trim"],
        syntax: "TRIM(s [, characters])",
        summary: "`s` without any of `characters` at either end. The default is the blank alone.",
        plan: |call| trim(&call, &string::btrim()),
    },
    Builtin {
        names: &["ltrim"],
        syntax: "LTRIM(s [, characters])",
        summary: "As `TRIM`, at the start only.",
        plan: |call| trim(&call, &string::ltrim()),
    },
    Builtin {
        names: &["rtrim"],
        syntax: "RTRIM(s [, characters])",
        summary: "As `TRIM`, at the end only.",
        plan: |call| trim(&call, &string::rtrim()),
    },
    Builtin {
        names: &["lpad"],
        syntax: "LPAD(s, n [, pad])",
        summary: "`s` filled on the left with `pad`, by default blanks, or cut to its first `n` characters.",
        plan: |call| pad(&call, Side::Left),
    },
    Builtin {
        names: &["rpad"],
        syntax: "RPAD(s, n [, pad])",
        summary: "As `LPAD`, filled on the right.",
        plan: |call| pad(&call, Side::Right),
    },
    Builtin {
        names: &["repeat"],
        syntax: "REPEAT(s, n)",
        summary: "`s`, `n` times over.",
        plan: |call| {
            let mut allowance = Allowance::default();
            let kernel = call.kernel(TEXT, call.exactly([TEXT, SqlType::Integer])?);
            Ok(kernel.write(move |out: &mut String, text: &str, times: i64| {
                let times = usize::try_from(times.max(0)).unwrap_or(usize::MAX);
                allowance.spend(text.len().saturating_mul(times))?;
                out.push_str(&text.repeat(times));
                Ok(())
            }))
        },
    },
    Builtin {
        names: &["replace"],
        syntax: "REPLACE(s, from [, to])",
        summary: "`s` with every `from` replaced by `to`, or removed.",
        plan: |call| replace(&call),
    },
    Builtin {
        names: &["translate"],
        syntax: "TRANSLATE(s, from, to)",
        summary: "`s` with each character of `from` replaced by its partner in `to`, or removed if it has \
                  none.",
        plan: |call| Ok(unicode::translate().call(call.exactly([TEXT; 3])?)),
    },
    Builtin {
        names: &["reverse"],
        syntax: "REVERSE(s)",
        summary: "The characters in reverse order.",
        plan: |call| Ok(unicode::reverse().call(call.exactly([TEXT])?)),
    },
    Builtin {
        names: &["upper"],
        syntax: "UPPER(s)",
        summary: "Upper case, by Unicode's rules: `ß` becomes `SS`.",
        plan: |call| Ok(string::upper().call(call.exactly([TEXT])?)),
    },
    Builtin {
        names: &["lower"],
        syntax: "LOWER(s)",
        summary: "Lower case, by Unicode's rules.",
        plan: |call| Ok(string::lower().call(call.exactly([TEXT])?)),
    },
    Builtin {
        names: &["initcap"],
        syntax: "INITCAP(s [, delimiters])",
        summary: "Each word with a capital first letter and the rest in lower case. Words end at \
                  `delimiters`: by default whitespace and ASCII punctuation other than `'`, `=` and the \
                  backtick.",
        plan: |call| {
            call.arity(1..=2)?;
            Ok(call.kernel(TEXT, [call.text(0)?, call.text_or(1, WORD_ENDS)?]).write(capitalize))
        },
    },
];

fn capitalize(out: &mut String, text: &str, delimiters: &str) {
    let mut starts_word = true;
    for c in text.chars() {
        if starts_word {
            out.extend(c.to_uppercase());
        } else {
            out.extend(c.to_lowercase());
        }
        starts_word = delimiters.contains(c);
    }
}

fn is_binary(call: &Call) -> bool {
    call.args.iter().all(|arg| arg.sql_type() == Some(SqlType::Binary))
}

fn concat(call: &Call) -> Result<Expr> {
    call.arity(1..)?;
    if is_binary(call) {
        let append =
            |a, b| call.kernel(SqlType::Binary, [a, b]).map(|a: &[u8], b: &[u8]| Ok([a, b].concat()));
        return Ok(call.rest(1, &SqlType::Binary)?.into_iter().fold(call.arg(0, &SqlType::Binary)?, append));
    }
    Ok(call.kernel(TEXT, call.rest(0, &TEXT)?).write(|out: &mut String, parts: Texts| join(out, "", parts)))
}

fn join(out: &mut String, separator: &str, parts: Texts) -> RowResult<Option<()>> {
    for (index, part) in parts.enumerate() {
        let Some(part) = part else { return Ok(None) };
        out.extend([if index == 0 { "" } else { separator }, part]);
    }
    check_size(out.len()).map(Some)
}

fn trim(call: &Call, function: &ScalarUDF) -> Result<Expr> {
    call.arity(1..=2)?;
    Ok(function.call(call.rest(0, &TEXT)?))
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Left,
    Right,
}

/// The function's name stands for `side` in the kernel's identity.
fn pad(call: &Call, side: Side) -> Result<Expr> {
    call.arity(2..=3)?;
    let mut allowance = Allowance::default();
    let kernel = call.kernel(TEXT, [call.text(0)?, call.integer(1)?, call.text_or(2, " ")?]);
    Ok(kernel.write(move |out: &mut String, text: &str, width: i64, pad: &str| {
        let text = split_after(text, width).0;
        let missing = if pad.is_empty() { 0 } else { width.max(0) - length(text) };
        let pad_length = length(pad).max(1);
        let whole_pads = usize::try_from(missing / pad_length).unwrap_or(usize::MAX);
        let part_pad = split_after(pad, missing % pad_length).0;
        allowance.spend(pad.len().saturating_mul(whole_pads).saturating_add(part_pad.len() + text.len()))?;
        let (before, after) = if side == Side::Left { ("", text) } else { (text, "") };
        out.push_str(before);
        out.extend(std::iter::repeat_n(pad, whole_pads));
        out.extend([part_pad, after]);
        Ok(())
    }))
}

/// DataFusion's `replace` gives the same text, but of any length.
fn replace(call: &Call) -> Result<Expr> {
    call.arity(2..=3)?;
    let mut allowance = Allowance::default();
    let kernel = call.kernel(TEXT, [call.text(0)?, call.text(1)?, call.text_or(2, "")?]);
    Ok(kernel.write(move |out: &mut String, text: &str, from: &str, to: &str| {
        let mut copied = 0;
        if !from.is_empty() {
            for (at, _) in text.match_indices(from) {
                out.extend([&text[copied..at], to]);
                check_size(out.len())?;
                copied = at + from.len();
            }
        }
        out.push_str(&text[copied..]);
        allowance.spend(out.len())
    }))
}
