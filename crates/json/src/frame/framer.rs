//! Splits text that arrives in pieces into records, counting lines as it goes.
//!
//! The caller keeps what was not consumed and offers it again with more text behind it. That is at
//! most one record, or one window from the start of a damaged one. A record over the limit is consumed as it passes,
//! so memory stays bounded. What is offered again is read again, so a caller keeps time linear by adding more at once
//! as it grows.

use std::ops::Range;

use super::layout::{self, Layout};
use super::lines::Lines;
use super::record::judge;
use super::scan::{Extent, Scan};
use super::verdict::{Start, Verdict};
use super::window::{Edge, Window};
use super::{BYTE_ORDER_MARK, is_blank, is_line_end, is_opener, starts_value};
use crate::scan::Skipper;
use crate::{InstructionSet, validate};

/// How far past the size limit we look for a record's end before letting go of its bytes.
const SLACK: usize = 4096;
/// How far from a record's start the grammar is followed, whatever the size limit.
const MAX_WINDOW_BYTES: usize = 16 << 20;

/// What comes after a piece of text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rest {
    /// More text.
    More,
    /// Nothing yet, but the input may grow: a record that is cut off is left for a later run.
    Later,
    /// Nothing, ever: a record that is cut off is passed on as it is.
    Nothing,
}

/// What one piece of text held.
#[derive(Debug, Default)]
pub struct Framed {
    /// Where each record is.
    pub spans: Vec<Range<u32>>,
    /// The line on which each record starts.
    pub lines: Vec<u64>,
    /// What could not be made a record.
    pub refused: Vec<Refused>,
    /// One for each record and each refusal, in the order of the text.
    pub stops: Vec<Stop>,
    /// How many bytes need not be offered again.
    pub consumed: usize,
    /// What was cut off at the end of the input.
    pub unfinished: Option<Unfinished>,
}

impl Framed {
    /// Empty, with room for so many records.
    pub fn with_capacity(records: usize) -> Self {
        Self {
            spans: Vec::with_capacity(records),
            lines: Vec::with_capacity(records),
            stops: Vec::with_capacity(records),
            ..Self::default()
        }
    }
}

/// The end of a record, from which framing can resume.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    /// The line on which the record starts.
    pub first_line: u64,
    /// The line on which it ends.
    pub last_line: u64,
    /// Where it ends in the piece of text.
    pub end: u32,
    /// What surrounds the next record.
    pub layout: Layout,
    /// Only the end of the input ended it: more text on its line would make it another record.
    pub open_ended: bool,
}

/// Part of the input that could not be made a record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refused {
    /// The line on which it starts.
    pub line: u64,
    /// Its text.
    pub bytes: Vec<u8>,
    /// Whether it is oversized, so that `bytes` is only its start.
    pub is_truncated: bool,
    /// The cause and the remedy.
    pub reason: String,
}

impl Refused {
    /// A record of more than `limit` bytes, of which `text` is the start.
    pub fn oversized(line: u64, text: &[u8], limit: usize) -> Self {
        let mut kept = &text[..text.len().min(limit).min(1024)];
        if let Err(error) = str::from_utf8(kept)
            && error.error_len().is_none()
        {
            kept = &kept[..error.valid_up_to()];
        }
        let reason = format!(
            "the record is larger than the limit of {limit} bytes, and only its start is kept; \
             split it, or raise pipes.max_record_bytes"
        );
        Self { line, bytes: kept.to_vec(), is_truncated: true, reason }
    }
}

/// The end of an input that stops in the middle of a record or of its top-level array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unfinished {
    /// The line on which the cut-off part starts.
    pub line: u64,
    /// How much was left unread: 0 when only the array's closing bracket is missing.
    pub bytes: u64,
}

/// Splits one input.
pub struct Framer {
    layout: Layout,
    line: u64,
    max_record_bytes: usize,
    /// The blanks since the line began; `None` while still on the line of the previous record.
    indent: Option<usize>,
    after_return: bool,
    /// A comma has followed the previous record on its line.
    after_comma: bool,
    /// No value has been framed yet, so nothing shows that records have a line each.
    is_first: bool,
    pending: Option<Pending>,
    /// In the next piece, going by the last.
    expected_records: usize,
    instructions: InstructionSet,
    skipper: Skipper,
}

/// A record whose end has not been found yet.
struct Pending {
    scan: Scan,
    /// How many of its bytes were consumed because it is oversized.
    dropped: usize,
    refusal: Option<Refused>,
}

impl Framer {
    /// Starts at line 1 of [`Layout::Unknown`], or resumes from a [`Stop`].
    pub fn new(layout: Layout, line: u64, max_record_bytes: usize) -> Self {
        let indent = (layout == Layout::Unknown).then_some(0);
        Self {
            layout,
            line,
            max_record_bytes,
            indent,
            after_return: false,
            after_comma: false,
            is_first: false,
            pending: None,
            expected_records: 0,
            instructions: InstructionSet::fastest(),
            skipper: Skipper::new(InstructionSet::fastest()),
        }
    }

    /// Starts a message, in which a top-level array is one record and no record is too large.
    pub fn for_message() -> Self {
        Self { indent: Some(0), is_first: true, ..Self::new(Layout::Records, 1, usize::MAX) }
    }

    /// Uses `instructions` instead of the fastest. The results are the same.
    pub fn with_instructions(self, instructions: InstructionSet) -> Self {
        Self { instructions, skipper: Skipper::new(instructions), ..self }
    }

    /// Finds the whole records of `text`, which starts with what the last call did not consume.
    pub fn split(&mut self, text: &[u8], rest: Rest) -> Framed {
        let mut framed = Framed::with_capacity(self.expected_records);
        self.split_into(text, rest, &mut framed);
        self.expected_records = framed.stops.len() + framed.stops.len() / 8;
        framed
    }

    fn split_into(&mut self, text: &[u8], rest: Rest, framed: &mut Framed) {
        let mut lines = Lines::new(text, self.instructions);
        loop {
            if self.pending.is_none() && !self.seek_record(text, rest, &mut framed.consumed) {
                break;
            }
            let start = framed.consumed;
            if self.pending.is_none()
                && self.start() == Start::Line
                && let Some(end) = lines.object_at(start)
                // A long run of blanks ends an oversized record, which only the scan knows.
                && end - start <= self.max_record_bytes
            {
                self.accept(text, Extent { bytes: end - start, line_breaks: 0 }, None, framed);
            } else if self.follow_record(text, rest, framed) {
                (self.after_comma, self.is_first) = (false, false);
            } else {
                return;
            }
        }
        if rest != Rest::More && self.layout == Layout::InArray {
            framed.unfinished = Some(Unfinished { line: self.line, bytes: 0 });
        }
    }

    #[inline]
    fn start(&self) -> Start {
        match self.layout {
            Layout::Records if self.indent.is_some() && !self.is_first => Start::Line,
            Layout::InArray => Start::Element,
            _ if self.indent.is_none() => Start::MidLine,
            _ => Start::ListLine,
        }
    }

    /// Moves `at` to the start of the next record. False if `text` does not show where that is.
    fn seek_record(&mut self, text: &[u8], rest: Rest, at: &mut usize) -> bool {
        while let Some(&byte) = text.get(*at) {
            match (byte, self.layout) {
                (b'\n' | b'\r', _) => {
                    self.line += u64::from(byte == b'\r' || !self.after_return);
                    (self.indent, self.after_comma) = (Some(0), false);
                }
                (b' ' | b'\t', _) => self.indent = self.indent.map(|indent| indent + 1),
                // 0x1E starts each record of a JSON text sequence (RFC 7464).
                (0 | 0x1E, _) | (b',', Layout::InArray) => {}
                (b',', _) if self.indent.is_none() => self.after_comma = true,
                (b'{', Layout::Records) if self.after_comma => {
                    self.layout = Layout::AfterArray;
                    break;
                }
                (b']', Layout::InArray) => self.layout = Layout::AfterArray,
                (b'[', Layout::AfterArray) => self.layout = Layout::InArray,
                (b'[', Layout::Unknown) => {
                    let Some(layout) = layout::of_leading_array(&text[*at..], rest) else { return false };
                    self.layout = layout;
                    if layout == Layout::Records {
                        break;
                    }
                }
                // Files that were joined keep their marks, so one may start any line.
                (0xEF, _) if text[*at..].starts_with(BYTE_ORDER_MARK) => *at += BYTE_ORDER_MARK.len() - 1,
                (0xEF, _) if rest == Rest::More && BYTE_ORDER_MARK.starts_with(&text[*at..]) => return false,
                (_, Layout::Unknown) if starts_value(byte) => {
                    (self.layout, self.is_first) = (Layout::Records, true);
                    break;
                }
                _ => break,
            }
            self.after_return = byte == b'\r';
            *at += 1;
        }
        *at < text.len()
    }

    /// Looks for the end of the record that starts the unconsumed text. False if it is not there.
    fn follow_record(&mut self, text: &[u8], rest: Rest, framed: &mut Framed) -> bool {
        let held = &text[framed.consumed..];
        if let Some(pending) = self.pending.take() {
            return self.scan_record(pending, text, rest, framed);
        }
        let (start, margin) = (self.start(), self.indent.unwrap_or(0));
        match judge(self.window(held, rest), start, margin, &mut self.skipper) {
            Verdict::Ends(bytes) => {
                // A bookmark of an unknown layout is resumed as the start of a line.
                let next = || held[bytes..].iter().find(|&&byte| !is_blank(byte));
                if self.layout == Layout::Unknown && next().is_some_and(|&byte| !is_line_end(byte)) {
                    self.layout = Layout::Records;
                }
                self.accept(text, Extent::of(&held[..bytes]), None, framed);
                true
            }
            Verdict::Wait => {
                if rest == Rest::Later {
                    framed.unfinished = Some(Unfinished { line: self.line, bytes: held.len() as u64 });
                }
                false
            }
            Verdict::Scan => {
                let scan = Scan::new(held[0], margin, start.within());
                self.scan_record(Pending { scan, dropped: 0, refusal: None }, text, rest, framed)
            }
        }
    }

    fn window<'a>(&self, held: &'a [u8], rest: Rest) -> Window<'a> {
        let limit = self.max_record_bytes.saturating_add(SLACK).min(MAX_WINDOW_BYTES);
        let edge = match rest {
            _ if held.len() >= limit => Edge::Limit,
            Rest::More => Edge::More,
            Rest::Later => Edge::Later,
            Rest::Nothing => Edge::Nothing,
        };
        Window { text: &held[..held.len().min(limit)], edge }
    }

    /// As [`Self::follow_record`], for a record that is left to the scan.
    fn scan_record(&mut self, mut pending: Pending, text: &[u8], rest: Rest, framed: &mut Framed) -> bool {
        let held = &text[framed.consumed..];
        let mut extent = self.advance(&mut pending, held);
        if extent.is_none() && rest != Rest::More {
            extent = pending.scan.finish();
        }
        let open_ended = extent.is_none()
            && (rest == Rest::Nothing || rest == Rest::Later && self.is_whole_scalar(&pending, held));
        if let Some(extent) = extent.or(open_ended.then(|| pending.scan.filled())) {
            let extent = Extent { bytes: extent.bytes - pending.dropped, ..extent };
            self.accept(text, extent, pending.refusal, framed).open_ended = open_ended;
            return true;
        }
        if rest == Rest::Later {
            framed.unfinished = Some(Unfinished { line: self.line, bytes: pending.scan.seen() as u64 });
        } else if pending.refusal.is_some() {
            framed.consumed += pending.scan.filled().bytes - pending.dropped;
            pending.dropped = pending.scan.filled().bytes;
        }
        self.pending = Some(pending);
        false
    }

    /// Shows the scan what it has not seen of `held`, and refuses the record once it is too large.
    fn advance(&self, pending: &mut Pending, held: &[u8]) -> Option<Extent> {
        let Pending { scan, dropped, refusal } = pending;
        if refusal.is_none() {
            let reach = self.max_record_bytes.saturating_add(SLACK);
            let extent = scan.advance(&held[scan.seen()..held.len().min(reach)]);
            if extent.is_some() || held.len() < reach {
                return extent;
            }
            if let Some(extent) = scan.settle() {
                return Some(extent);
            }
            if scan.filled().bytes <= self.max_record_bytes {
                return Some(scan.filled());
            }
            *refusal = Some(Refused::oversized(self.line, held, self.max_record_bytes));
        }
        // Blanks cannot be let go of, since the record may have ended before them; a long run ends it.
        // The scan is never shown more than completes such a run, so where the text is cut does not matter.
        loop {
            let Some(room) = SLACK.checked_sub(scan.seen() - scan.filled().bytes) else {
                return Some(scan.filled());
            };
            let step = held[scan.seen() - *dropped..].chunks(room + 1).next()?;
            if let Some(extent) = scan.advance(step) {
                return Some(extent);
            }
        }
    }

    fn is_whole_scalar(&self, pending: &Pending, held: &[u8]) -> bool {
        self.layout != Layout::InArray
            && pending.refusal.is_none()
            && !is_opener(held[0])
            && validate(held.trim_ascii_end(), 1).is_ok()
    }

    /// Takes the next `extent` of the unconsumed text as a record, or as the end of a refused one.
    #[inline(always)]
    fn accept<'a>(
        &mut self,
        text: &[u8],
        extent: Extent,
        refusal: Option<Refused>,
        framed: &'a mut Framed,
    ) -> &'a mut Stop {
        let (start, first_line) = (framed.consumed, self.line);
        let end = start + extent.bytes;
        if let Some(refusal) = refusal {
            framed.refused.push(refusal);
        } else if extent.bytes > self.max_record_bytes {
            framed.refused.push(Refused::oversized(first_line, &text[start..], self.max_record_bytes));
        } else {
            framed.spans.push(start as u32..end as u32);
            framed.lines.push(first_line);
        }
        framed.consumed = end;
        self.line += extent.line_breaks;
        // As in `new`, so that going on and resuming find the same records.
        self.indent = (self.layout == Layout::Unknown).then_some(0);
        self.after_return = false;
        let stop = Stop {
            first_line,
            last_line: self.line,
            end: end as u32,
            layout: self.layout,
            open_ended: false,
        };
        framed.stops.push_mut(stop)
    }
}
