//! The framer finds the same records however the text is cut or resumed, loses no byte, and keeps damage local.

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
    ends: Vec<(usize, u64, Layout)>,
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
    if let Some(&(end, line, layout)) = whole.ends.get(piece % 4) {
        let resumed = split(Framer::new(layout, line, limit), &text[end..], usize::MAX, last);
        let ends = resumed.ends.iter().map(|&(at, line, layout)| (end + at, line, layout));
        assert_eq!(ends.collect::<Vec<_>>(), whole.ends[piece % 4 + 1..]);
    }
    check_locality(text, piece, last);

    let is_one_line = !text.iter().copied().any(frame::is_line_end);
    if is_one_line && validate(text, usize::MAX).is_ok() {
        assert!(frame::message(Buffer::from(text)).iter().eq([text.trim_ascii()]));
    }
}

/// A valid object is framed as itself among others. Cut short, it costs none of them and gives up none of its own.
fn check_locality(object: &[u8], cut: usize, last: Rest) {
    const GOOD: &[u8] = br#"{"the key of a good record":1}"#;
    let is_plain = |byte: &u8| !frame::is_line_end(*byte);
    if !matches!(object, [b'{', .., b'}']) || !object.iter().all(is_plain) || validate(object, 32).is_err() {
        return;
    }
    let start = [&GOOD[..GOOD.len() - 1], b",\"a\":"].concat();
    let whole = [&start, object, b"}"].concat();
    let cut = &whole[..start.len() + cut % (object.len() + 1)];
    for (open, between, close) in [("", "", ""), ("", ",", "\n"), ("[", ",", "]\n")] {
        for (record, is_valid) in [(&whole[..], true), (cut, false)] {
            let records = [GOOD, record, GOOD, GOOD, GOOD];
            let text = [open.as_bytes(), &records.join(between.as_bytes()), close.as_bytes()].concat();
            let found = split(Framer::new(Layout::Unknown, 1, usize::MAX), &text, usize::MAX, last).records;
            let found = found.into_iter().map(|(_, span)| &text[span]);
            let valid = found.filter(|record| validate(record, usize::MAX).is_ok());
            assert!(
                valid.eq(records.into_iter().filter(|&it| is_valid || it == GOOD)),
                "{}",
                text.escape_ascii()
            );
        }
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
        outcome
            .ends
            .extend(framed.stops.iter().map(|stop| (start + stop.end as usize, stop.last_line, stop.layout)));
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
    for &(end, ..) in &outcome.ends {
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
        assert!(after_mark.is_some() || b" \t\r\n,[]\0\x1e".contains(first), "lost {}", gap.escape_ascii());
        gap = after_mark.unwrap_or(rest);
    }
}
