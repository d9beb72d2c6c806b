//! What the framer says about a record's start, and what it is told about its end.

use super::scan::Within;

/// Where a record starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Start {
    /// At the start of a line, among records that have had a line each. The fast path takes such a line whole
    /// unless it has `}{`, so nothing else may divide it.
    Line,
    /// At the start of a line that may hold a list of records: the first, or one after such a list.
    ListLine,
    /// On the line of the previous record.
    MidLine,
    /// In a top-level array.
    Element,
}

impl Start {
    pub(super) fn within(self) -> Within {
        match self {
            Self::Line => Within::Lines,
            Self::ListLine | Self::MidLine => Within::List,
            Self::Element => Within::Array,
        }
    }

    /// Whether the text has shown that a line end is not what separates its records.
    pub(super) fn is_in_run(self) -> bool {
        matches!(self, Self::MidLine | Self::Element)
    }
}

pub(super) enum Verdict {
    /// The record has this many bytes.
    Ends(usize),
    /// More text will tell.
    Wait,
    /// Only its quotes, brackets and lines can tell, as [`Scan`](super::scan::Scan) follows them.
    Scan,
}
