//! The framer's fast path, and cases that fuzzing has found. The source crate tests framing at large, through files.

use datafusion_pipes_json::InstructionSet;
use datafusion_pipes_json::frame::{Framer, Layout, Rest};

/// The lines of the records and of the refusals, when `text` arrives `piece` bytes at a time.
fn lines(text: &[u8], piece: usize, max_record_bytes: usize) -> (Vec<u64>, Vec<u64>) {
    let mut framer = Framer::new(Layout::Unknown, 1, max_record_bytes);
    let (mut records, mut refused, mut held) = (Vec::new(), Vec::new(), Vec::new());
    for (piece, rest) in text.chunks(piece).map(|piece| (piece, Rest::More)).chain([(&[][..], Rest::Nothing)])
    {
        held.extend_from_slice(piece);
        let found = framer.split(&held, rest);
        held.drain(..found.consumed);
        records.extend(found.lines);
        refused.extend(found.refused.iter().map(|refusal| refusal.line));
    }
    (records, refused)
}

#[test]
fn a_long_run_of_blanks_ends_an_oversized_record_wherever_the_text_is_cut() {
    let text = format!("{{\"oversized\":\n{}[1]\n", " ".repeat(6000));
    for piece in [1, 1000, text.len()] {
        assert_eq!(lines(text.as_bytes(), piece, 8), (vec![2], vec![1]), "pieces of {piece}");
    }
}

#[test]
fn resuming_within_a_line_of_garbage_finds_the_same_records() {
    let text = format!("{}{}y{{\n  \"a\": 1\n}}\n{{}}\n", "x".repeat(200), "\0".repeat(5000));
    let stops = |layout, from: usize| {
        Framer::new(layout, 1, 100).split(&text.as_bytes()[from..], Rest::Nothing).stops
    };
    let whole = stops(Layout::Unknown, 0);
    let resumed = stops(whole[0].layout, whole[0].end as usize);
    assert!(resumed.iter().map(|stop| whole[0].end + stop.end).eq(whole[1..].iter().map(|stop| stop.end)));
}

/// Text that arrives a byte at a time never shows the fast path a whole line.
#[test]
fn whole_lines_are_framed_as_single_bytes_are() {
    let long = format!(r#"{{"k":"{}"}}"#, "x".repeat(40));
    let parts = [
        r#"{"a":1}"#,
        r#"{"a":{"b":"}{"} }"#,
        &long,
        &long,
        "\n",
        "\n",
        "\n",
        "\r\n",
        "\r",
        " ",
        "\t",
        "{",
        "}",
        ",",
        "\0",
        "\"",
        "[",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let text: String = (0..rng.usize(..30)).map(|_| parts[rng.usize(..parts.len())]).collect();
        let spans = |instructions, piece: usize| {
            let mut framer = Framer::new(Layout::Records, 1, usize::MAX).with_instructions(instructions);
            let (mut spans, mut start) = (Vec::new(), 0);
            let ends = (piece..text.len()).step_by(piece).map(|end| (end, Rest::More));
            for (end, rest) in ends.chain([(text.len(), Rest::Nothing)]) {
                let found = framer.split(&text.as_bytes()[start..end], rest);
                spans.extend(
                    found.spans.iter().map(|span| start + span.start as usize..start + span.end as usize),
                );
                start += found.consumed;
            }
            spans
        };
        for instructions in InstructionSet::available() {
            assert_eq!(spans(instructions, text.len().max(1)), spans(instructions, 1), "{text:?}");
        }
    }
}
