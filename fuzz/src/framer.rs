//! The framer finds the same records however the text is cut, and loses no byte.

use std::ops::Range;

use arrow::buffer::Buffer;
use datafusion_pipes_json::frame::{self, BYTE_ORDER_MARK, Framer, Layout, Refused, Rest, Unfinished};
use datafusion_pipes_json::validate;

/// All that a framer said about a text, with positions counted from its start.
#[derive(Debug, Default, PartialEq)]
struct Outcome {
    records: Vec<(u64, Range<usize>)>,
    refused: Vec<Refused>,
    /// Where each record or refusal ends, and on which line.
    ends: Vec<(usize, u64)>,
    unfinished: Option<Unfinished>,
}

pub(crate) fn check(text: &[u8], piece: usize, setup: usize) {
    let last = [Rest::Nothing, Rest::Later][setup % 2];
    let layout = [Layout::Unknown, Layout::Records][setup / 2 % 2];
    let limit = [usize::MAX, 1, 8, 100][setup / 4 % 4];
    let in_pieces = |piece| split(Framer::new(layout, 1, limit), text, piece, last);

    let whole = in_pieces(usize::MAX);
    assert_eq!(in_pieces(piece + 1 + text.len() / 256), whole);
    check_nothing_lost(text, &whole);

    let is_one_line = !text.iter().copied().any(frame::is_line_end);
    if is_one_line && validate(text, usize::MAX).is_ok() {
        assert!(frame::message(Buffer::from(text)).iter().eq([text.trim_ascii()]));
    }
}

fn split(mut framer: Framer, text: &[u8], piece: usize, last: Rest) -> Outcome {
    let mut outcome = Outcome::default();
    let (mut start, mut end) = (0, 0_usize);
    loop {
        end = end.saturating_add(piece);
        let rest = if end > text.len() { last } else { Rest::More };
        let framed = framer.split(&text[start..end.min(text.len())], rest);
        let spans = framed.spans.iter().map(|span| start + span.start as usize..start + span.end as usize);
        outcome.records.extend(framed.lines.into_iter().zip(spans));
        outcome.refused.extend(framed.refused);
        outcome.ends.extend(framed.stops.iter().map(|stop| (start + stop.end as usize, stop.last_line)));
        if rest != Rest::More {
            return Outcome { unfinished: framed.unfinished, ..outcome };
        }
        start += framed.consumed;
    }
}

/// Each stretch between two ends is punctuation and then a record, or is accounted for by a refusal.
fn check_nothing_lost(text: &[u8], outcome: &Outcome) {
    assert_eq!(outcome.ends.len(), outcome.records.len() + outcome.refused.len());
    let mut records = outcome.records.iter().map(|(_, span)| span).peekable();
    let mut at = 0;
    for &(end, _) in &outcome.ends {
        assert!(at <= end);
        if let Some(span) = records.next_if(|span| span.end == end) {
            assert!(!span.is_empty());
            assert_punctuation(&text[at..span.start]);
        }
        at = end;
    }
    assert_eq!(records.next(), None);
    let unread = outcome.unfinished.map_or(0, |unfinished| unfinished.bytes as usize);
    assert_punctuation(&text[at..text.len() - unread]);
}

fn assert_punctuation(mut gap: &[u8]) {
    while let [first, rest @ ..] = gap {
        let after_mark = gap.strip_prefix(BYTE_ORDER_MARK);
        assert!(after_mark.is_some() || b" \t\r\n,[]\x1e".contains(first), "lost {}", gap.escape_ascii());
        gap = after_mark.unwrap_or(rest);
    }
}
