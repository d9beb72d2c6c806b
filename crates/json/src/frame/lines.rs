//! The fast path: recognises an object that has a line to itself, without looking inside it.
//!
//! It answers only where [`Scan`](super::scan::Scan) would find the same end, valid or not.

use memchr::{memchr2, memmem};

use super::{is_blank, is_line_end};

/// Searches one piece of text from front to back, each byte once for each thing sought.
pub(super) struct Lines<'a> {
    text: &'a [u8],
    line_end: usize,
    /// For each of [`SEAMS`], where it next joins two objects.
    seams: [usize; SEAMS.len()],
}

/// How the meeting of two objects on one line can begin.
const SEAMS: [&[u8]; 3] = [b"}{", b"} ", b"}\t"];

impl<'a> Lines<'a> {
    pub(super) fn new(text: &'a [u8]) -> Self {
        Self { text, line_end: 0, seams: [0; SEAMS.len()] }
    }

    /// The end of the line, if it holds one object from `start` on and the next line starts another.
    pub(super) fn object_at(&mut self, start: usize) -> Option<usize> {
        let text = self.text;
        if text[start] != b'{' {
            return None;
        }
        if self.line_end <= start {
            self.line_end = memchr2(b'\n', b'\r', &text[start..]).map_or(text.len(), |length| start + length);
        }
        let end = self.line_end;
        if text[end - 1] != b'}' || text[end..].iter().find(|&&byte| !is_line_end(byte)) != Some(&b'{') {
            return None;
        }
        for (next, seam) in self.seams.iter_mut().zip(SEAMS) {
            if *next <= start {
                *next = find_seam(text, start, seam);
            }
            if *next < end {
                return None;
            }
        }
        Some(end)
    }
}

fn find_seam(text: &[u8], from: usize, seam: &[u8]) -> usize {
    memmem::find_iter(&text[from..], seam)
        .map(|at| from + at)
        .find(|&at| text[at + 1..].iter().find(|&&byte| !is_blank(byte)) == Some(&b'{'))
        .unwrap_or(text.len())
}
