//! What leads up to a member's value, such as `,"price": `, remembered because the next object tends to have it too.
//!
//! A lead is text that has been through the grammar and the key table once. Meeting the same bytes at the
//! same place in an object must give the same result, so one comparison stands in for both. A lead that does
//! not match costs only that comparison.

use super::simd::is_mark;
use super::tree::NodeId;
use crate::word;

/// The text from an object's brace or a member's value up to the next value, and whose value that is.
#[derive(Clone, Copy)]
pub(super) struct Lead {
    /// In two halves, of which most leads need only the first.
    bytes: [[u64; 2]; 2],
    masks: [[u64; 2]; 2],
    pub len: usize,
    /// How many of the bytes are marks.
    pub marks: usize,
    pub node: NodeId,
    pub is_leaf: bool,
}

impl Lead {
    /// Also how far a comparison reads.
    pub(super) const MAX_LEN: usize = 32;

    /// Gives nothing if `text` is too long.
    pub(super) fn new(text: &[u8], node: NodeId, is_leaf: bool) -> Option<Self> {
        let len = text.len();
        let rest = len.saturating_sub(16);
        (len <= Self::MAX_LEN).then(|| Self {
            bytes: [word::head(text, 0, len), word::head(text, 16, rest)],
            masks: [word::mask(len), word::mask(rest)],
            len,
            marks: text.iter().filter(|&&byte| is_mark(byte)).count(),
            node,
            is_leaf,
        })
    }

    /// Whether `text` has this lead at `at`. Always false too near the end.
    #[inline(always)]
    pub(super) fn is_at(&self, text: &[u8], at: usize) -> bool {
        let Some(window) = text.get(at..).and_then(<[u8]>::first_chunk::<{ Self::MAX_LEN }>) else {
            return false;
        };
        let matches = |half: usize| {
            let [low, high] = word::pair(&window.as_chunks().0[half]);
            let (bytes, masks) = (self.bytes[half], self.masks[half]);
            low & masks[0] == bytes[0] && high & masks[1] == bytes[1]
        };
        matches(0) && (self.len <= 16 || matches(1))
    }
}

/// The leads of the first members of a recent object, by position.
#[derive(Clone, Default)]
pub(super) struct Leads(Vec<Lead>);

impl Leads {
    const MAX_MEMBERS: usize = 256;

    /// The leads to expect after `count` members.
    #[inline(always)]
    pub(super) fn after(&self, count: usize) -> &[Lead] {
        self.0.get(count..).unwrap_or_default()
    }

    /// Takes `text` as the lead after `count` members, and forgets the later ones.
    #[cold]
    pub(super) fn learn(&mut self, count: usize, text: &[u8], node: NodeId, is_leaf: bool) {
        self.0.truncate(count);
        if self.0.len() == count && count < Self::MAX_MEMBERS {
            self.0.extend(Lead::new(text, node, is_leaf));
        }
    }
}
