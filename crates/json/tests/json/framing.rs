//! Cases that fuzzing the framer has found. The source crate tests framing at large, through files.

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
