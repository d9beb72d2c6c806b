//! What leads up to a member's value, such as `,"price": `, remembered because the next object tends to have it too.
//!
//! A lead is text that has been through the grammar and the key table once. Meeting the same bytes at the
//! same place in an object must give the same result, so one comparison stands in for both. A lead that does
//! not match costs only that comparison.

use super::tree::NodeId;
use crate::simd::{Vector, WINDOW};
use crate::word;

/// The text from an object's brace or a member's value up to the next value, and whose value that is.
#[derive(Clone, Copy)]
pub(super) struct Lead {
    bytes: [u8; WINDOW],
    mask: [u8; WINDOW],
    pub len: u8,
    pub node: NodeId,
    pub is_leaf: bool,
}

impl Lead {
    /// Gives nothing if `text` is too long.
    pub(super) fn new(text: &[u8], node: NodeId, is_leaf: bool) -> Option<Self> {
        let (mut bytes, mut mask) = ([0; WINDOW], [0; WINDOW]);
        bytes.get_mut(..text.len())?.copy_from_slice(text);
        mask[..text.len()].fill(u8::MAX);
        Some(Self { bytes, mask, len: text.len() as u8, node, is_leaf })
    }

    /// Whether `text` has this lead at `at`. Always false too near the end.
    #[inline(always)]
    pub(super) fn is_at(&self, vector: impl Vector, text: &[u8], at: usize) -> bool {
        let Some(window) = word::window(text, at) else { return false };
        vector.agree(window, &self.bytes, &self.mask)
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
