//! The `REGEXP_` functions. Matches never overlap, and the text before the starting position is out of sight.

mod pattern;

use std::ops::Range;
use std::rc::Rc;

use datafusion::common::Result;
use datafusion::logical_expr::Expr;

use self::pattern::{Extent, Pattern};
use super::limits::{Allowance, check_size};
use super::string::{length, starting_at};
use crate::builtin::{Builtin, Call, Typed};
use crate::kernel::{Kernel, RowResult};
use crate::types::SqlType;
use crate::variant::write_strings;

pub(super) const BUILTINS: &[Builtin] = &[
    Builtin {
        names: &["regexp_like", "rlike"],
        syntax: "REGEXP_LIKE(s, pattern [, flags])",
        summary: "Whether all of `s` matches. Also written `s REGEXP pattern` and `s RLIKE pattern`.",
        plan: |call| {
            call.arity(2..=3)?;
            let kernel = call.kernel(SqlType::Boolean, subject_pattern_flags(&call, 2)?);
            Ok(kernel.map(|text: &str, pattern: &str, flags: &str| {
                Ok(Pattern::get(pattern, flags, Extent::Whole)?.regex.is_match(text))
            }))
        },
    },
    Builtin {
        names: &["regexp_count"],
        syntax: "REGEXP_COUNT(s, pattern [, from [, flags]])",
        summary: "The number of matches.",
        plan: |call| {
            call.arity(2..=4)?;
            let args = subject_pattern_flags(&call, 3)?.into_iter().chain([call.integer_or(2, 1)?]);
            Ok(call.kernel(SqlType::Integer, args).map(
                |text: &str, pattern: &str, flags: &str, from: i64| {
                    Ok(Search::new(text, pattern, flags, from)?.spans(0).count() as i64)
                },
            ))
        },
    },
    Builtin {
        names: &["regexp_substr"],
        syntax: "REGEXP_SUBSTR(s, pattern [, from [, nth [, flags [, group]]]])",
        summary: "The `nth` match, or NULL. With `group` it is that group of the match, and with the flag \
                  `e` group 1.",
        plan: |call| substr(&call),
    },
    Builtin {
        names: &["regexp_substr_all", "regexp_extract_all"],
        syntax: "REGEXP_SUBSTR_ALL(s, pattern [, from [, nth [, flags [, group]]]])",
        summary: "An ARRAY of what `REGEXP_SUBSTR` gives for the `nth` match and each later one.",
        plan: |call| substr_all(&call),
    },
    Builtin {
        names: &["regexp_instr"],
        syntax: "REGEXP_INSTR(s, pattern [, from [, nth [, after [, flags [, group]]]]])",
        summary: "Where the `nth` match starts, or 0. If `after` is 1, the position that follows the match.",
        plan: |call| instr(&call),
    },
    Builtin {
        names: &["regexp_replace"],
        syntax: "REGEXP_REPLACE(s, pattern [, replacement [, from [, nth [, flags]]]])",
        summary: "`s` with every match, or only the `nth`, replaced or removed. In `replacement`, `\\0` is \
                  the match and `\\1` to `\\9` are its groups.",
        plan: |call| replace(&call),
    },
];

/// The first three arguments of every kernel here. A constant pattern that is invalid fails now.
fn subject_pattern_flags(call: &Call, flags: usize) -> Result<[Expr; 3]> {
    let (pattern, flags) = (call.text(1)?, call.text_or(flags, "")?);
    let constant = |expr: &Expr| Typed::new(expr.clone(), SqlType::TEXT).constant_text().unwrap_or_default();
    Pattern::get(&constant(&pattern), &constant(&flags), Extent::Part)
        .map_err(|reason| call.error(reason))?;
    Ok([call.text(0)?, pattern, flags])
}

/// A kernel over subject, pattern, flags, from, nth, group and `more`, and whether the call names a group.
fn extraction(call: &Call, returns: SqlType, flags: usize, more: Option<Expr>) -> Result<(Kernel, bool)> {
    call.arity(2..=flags + 2)?;
    let numbers = [call.integer_or(2, 1)?, call.integer_or(3, 1)?, call.integer_or(flags + 1, 0)?];
    let kernel =
        call.kernel(returns, subject_pattern_flags(call, flags)?.into_iter().chain(numbers).chain(more));
    let names_group = call.args.len() > flags + 1;
    Ok((if names_group { kernel.with("group") } else { kernel }, names_group))
}

fn substr(call: &Call) -> Result<Expr> {
    let (kernel, names_group) = extraction(call, SqlType::TEXT, 4, None)?;
    Ok(kernel.write(
        move |out: &mut String, text: &str, pattern: &str, flags: &str, from: i64, nth: i64, group: i64| {
            let found = Search::new(text, pattern, flags, from)?.nth(nth, names_group.then_some(group))?;
            Ok(found.map(|span| out.push_str(&text[span])))
        },
    ))
}

fn substr_all(call: &Call) -> Result<Expr> {
    let (kernel, names_group) = extraction(call, SqlType::Array, 4, None)?;
    Ok(kernel.write(
        move |out: &mut String, text: &str, pattern: &str, flags: &str, from: i64, nth: i64, group: i64| {
            let search = Search::new(text, pattern, flags, from)?;
            let found = search.spans(search.group(names_group.then_some(group))?).skip(index(nth)?);
            write_strings(out, found.map(|span| &text[span.unwrap_or_default()]));
            Ok(())
        },
    ))
}

fn instr(call: &Call) -> Result<Expr> {
    let (kernel, names_group) = extraction(call, SqlType::Integer, 5, Some(call.integer_or(4, 0)?))?;
    Ok(kernel.map(
        move |text: &str, pattern: &str, flags: &str, from: i64, nth: i64, group: i64, after: i64| {
            if !matches!(after, 0 | 1) {
                return Err(format!("argument 5 of REGEXP_INSTR must be 0 or 1, not {after}"));
            }
            let found = Search::new(text, pattern, flags, from)?.nth(nth, names_group.then_some(group))?;
            Ok(found.map_or(0, |span| 1 + length(&text[..if after == 1 { span.end } else { span.start }])))
        },
    ))
}

fn replace(call: &Call) -> Result<Expr> {
    call.arity(2..=6)?;
    let rest = [call.text_or(2, "")?, call.integer_or(3, 1)?, call.integer_or(4, 0)?];
    let mut allowance = Allowance::default();
    Ok(call.kernel(SqlType::TEXT, subject_pattern_flags(call, 5)?.into_iter().chain(rest)).write(
        move |out: &mut String, text: &str, pattern: &str, flags: &str, with: &str, from: i64, nth: i64| {
            let search = Search::new(text, pattern, flags, from)?;
            let (skipped, wanted) = if nth == 0 { (0, usize::MAX) } else { (index(nth)?, 1) };
            let mut copied = 0;
            for span in search.spans(0).flatten().skip(skipped).take(wanted) {
                out.push_str(&text[copied..span.start]);
                search.expand(out, with, &span)?;
                copied = span.end;
            }
            out.push_str(&text[copied..]);
            allowance.spend(out.len())
        },
    ))
}

fn index(nth: i64) -> RowResult<usize> {
    usize::try_from(nth.saturating_sub(1))
        .map_err(|_| format!("matches count from 1, so there is no match {nth}"))
}

/// One pattern against one subject. Spans are bytes of the whole subject.
struct Search<'a> {
    pattern: Rc<Pattern>,
    /// The subject from the starting position on, unless that is beyond its end.
    visible: Option<&'a str>,
    offset: usize,
}

impl<'a> Search<'a> {
    fn new(text: &'a str, pattern: &str, flags: &str, from: i64) -> RowResult<Self> {
        if from < 1 {
            return Err(format!("positions count from 1, so a search cannot start at {from}"));
        }
        let visible = starting_at(text, from);
        let offset = text.len() - visible.map_or(0, str::len);
        Ok(Self { pattern: Pattern::get(pattern, flags, Extent::Part)?, visible, offset })
    }

    fn group(&self, named: Option<i64>) -> RowResult<usize> {
        let Some(named) = named else { return Ok(self.pattern.default_group()) };
        let group = usize::try_from(named).ok().filter(|&group| group < self.pattern.regex.captures_len());
        group.ok_or_else(|| format!("the regular expression has no group {named}"))
    }

    /// The span of the `nth` match, or of a group in it.
    fn nth(&self, nth: i64, group: Option<i64>) -> RowResult<Option<Range<usize>>> {
        Ok(self.spans(self.group(group)?).nth(index(nth)?).flatten())
    }

    /// For each match, the span of `group`, if the group took part in it.
    fn spans(&self, group: usize) -> impl Iterator<Item = Option<Range<usize>>> {
        self.visible.into_iter().flat_map(|text| self.pattern.regex.find_iter(text)).map(move |found| {
            let found = if group == 0 { found } else { self.captured(found.start(), group)? };
            Some(self.offset + found.start()..self.offset + found.end())
        })
    }

    /// A group of the match at `start` of the visible text. Finding groups is slow, so it is done on demand.
    fn captured(&self, start: usize, group: usize) -> Option<regex::Match<'a>> {
        self.pattern.regex.captures_at(self.visible?, start)?.get(group)
    }

    /// Writes the replacement for the match at `span`.
    fn expand(&self, out: &mut String, replacement: &str, span: &Range<usize>) -> RowResult<()> {
        let mut rest = replacement;
        while let Some((literal, escaped)) = rest.split_once('\\') {
            out.push_str(literal);
            rest = if let Some(digit) = escaped.bytes().next().filter(u8::is_ascii_digit) {
                let group = self.group(Some((digit - b'0').into()))?;
                out.extend(self.captured(span.start - self.offset, group).map(|found| found.as_str()));
                &escaped[1..]
            } else {
                out.push('\\');
                escaped.strip_prefix('\\').unwrap_or(escaped)
            };
            check_size(out.len())?;
        }
        out.push_str(rest);
        check_size(out.len())
    }
}
