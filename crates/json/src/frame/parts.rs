//! Follows a damaged record by its quotes, brackets and lines.
//!
//! A surplus bracket ends the [`Scan`] early, so what continues the record is scanned as a further part of it.

use super::scan::Scan;
use super::verdict::Start;
use super::window::{NeedsMore, Next, Token, Window};

pub(super) struct Parts<'a> {
    window: Window<'a>,
    start: Start,
    margin: usize,
    /// The indentation of the record's members, if it is pretty-printed.
    members: Option<usize>,
    scan: Scan,
    /// Where the scan began.
    from: usize,
    /// The end of the parts before it.
    pub(super) joined: Option<usize>,
}

impl<'a> Parts<'a> {
    pub(super) fn new(window: Window<'a>, start: Start, margin: usize, members: Option<usize>) -> Self {
        let scan = Scan::new(window.text[0], margin, start.within());
        Self { window, start, margin, members, scan, from: 0, joined: None }
    }

    /// The end of the record, if the text before `to` shows it.
    pub(super) fn advance(&mut self, to: usize) -> Result<Option<usize>, NeedsMore> {
        let text = self.window.text;
        while let Some(extent) =
            text.get(self.from + self.scan.seen()..to).and_then(|new| self.scan.advance(new))
        {
            let end = self.from + extent.bytes;
            let next = self.window.next(self.from..end, self.start == Start::Element);
            if !self.continues_at(next)? {
                return Ok(Some(end));
            }
            (self.from, self.joined) = (next.at, Some(end));
            self.scan = Scan::new(text[next.at], self.margin, self.start.within());
            if self.members.is_some() {
                self.scan.trust_only_lines();
            }
        }
        Ok(None)
    }

    /// The end of a record of several parts, if no more text could belong to it.
    pub(super) fn finish(&self) -> Option<usize> {
        self.joined.and(self.scan.finish()).map(|extent| self.from + extent.bytes)
    }

    fn continues_at(&self, next: Next) -> Result<bool, NeedsMore> {
        let (window, in_array) = (self.window, self.start == Start::Element);
        let members = match (next.token, self.members) {
            (Token::Edge, _) => return window.check_edge().map(|()| false),
            (Token::RestOfObject, _) => return Ok(in_array),
            (Token::LineEnd, _) | (_, None) => return Ok(false),
            (_, Some(members)) => members,
        };
        // The indentation of the following line tells the rest of a pretty-printed record from another record.
        let rest = &window.text[next.at..];
        let line_end = next.at + memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len());
        let next_line = window.skip_blanks(line_end, true);
        if next_line == window.text.len() {
            return window.check_edge().map(|()| false);
        }
        let opens_object = next.token == Token::Object && window.member_indent(next.at).is_some();
        Ok(window.indent(next_line) > Some(if opens_object { members } else { self.margin }))
    }
}
