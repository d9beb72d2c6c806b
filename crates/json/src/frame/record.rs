//! Decides where one record ends: a valid one by the grammar, a damaged one by [`recovery`].
//!
//! A verdict other than [`Verdict::Wait`] never changes when the window grows.

use super::recovery::{self, Damage};
use super::verdict::{Start, Verdict};
use super::window::{Edge, Probe, Token, Window};
use super::{is_line_end, is_opener};
use crate::scan::Skipper;

/// Judges the record that starts `window`, whose line is indented by `margin`.
#[inline]
pub(super) fn judge(window: Window, start: Start, margin: usize, skipper: &mut Skipper) -> Verdict {
    let damage = match window.probe(skipper, 0) {
        Probe::Valid(end) => match after_valid(window, start, end) {
            Ok(verdict) => return verdict,
            Err(damage) => damage,
        },
        Probe::Fault(at) => Damage::Fault(at),
        Probe::Open => match when_open(window, start, margin) {
            Ok(verdict) => return verdict,
            Err(damage) => damage,
        },
        Probe::TooDeep => return Verdict::Scan,
    };
    recovery::search(window, start, margin, damage, skipper)
}

/// A valid value is a record unless what follows shows it to be only the start of one.
#[inline]
fn after_valid(window: Window, start: Start, end: usize) -> Result<Verdict, Damage> {
    let (first, in_array) = (window.text[0], start == Start::Element);
    let next = window.next(0..end, in_array);
    let spans_lines = || memchr::memchr2(b'\n', b'\r', &window.text[..end]).is_some();
    let is_whole = match next.token {
        Token::Edge if window.edge == Edge::More => return Ok(Verdict::Wait),
        Token::RestOfObject => return Err(Damage::Surplus(end)),
        Token::EndOfArray if in_array => true,
        _ if in_array && (is_opener(first) || next.after_comma) => true,
        // A comma after a pretty-printed value is judged by its indentation.
        Token::LineEnd if next.after_comma && (!is_opener(first) || spans_lines()) => {
            return Err(Damage::Surplus(end));
        }
        Token::LineEnd => true,
        _ if first != b'{' => return Err(Damage::Surplus(end)),
        Token::Edge if start != Start::MidLine => return Ok(Verdict::Scan),
        Token::Object => !next.after_comma || start != Start::Line,
        _ => start == Start::MidLine,
    };
    if is_whole { Ok(Verdict::Ends(end)) } else { Err(Damage::Garbage(end)) }
}

/// A value that is valid up to the window's edge may be unfinished, or may have swallowed the records after it.
fn when_open(window: Window, start: Start, margin: usize) -> Result<Verdict, Damage> {
    let filled = window.before(window.text.len());
    let closer = if start == Start::Element { b']' } else { b'}' };
    let is_one_ended_line =
        || window.text.iter().position(|&byte| is_line_end(byte)).is_some_and(|end| end >= filled.len());
    match window.edge {
        Edge::More => Ok(Verdict::Wait),
        _ if !start.is_in_run() => Ok(Verdict::Scan),
        Edge::Nothing => Err(Damage::CutOff),
        Edge::Later if start == Start::MidLine && is_one_ended_line() => Err(Damage::CutOff),
        Edge::Later if filled.last() != Some(&closer) => Ok(Verdict::Wait),
        Edge::Later
            if is_one_ended_line() || window.indent(filled.len() - 1).is_some_and(|it| it < margin) =>
        {
            Err(Damage::CutOff)
        }
        Edge::Later | Edge::Limit => Err(Damage::Unproven),
    }
}
