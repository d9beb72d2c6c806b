//! Looks up the keys that an object is searched for.
//!
//! A lookup costs the same wherever the key comes in the object, and usually takes no branch on whether
//! it is found. All of a key is hashed, since matching by name fills the table with the input's own keys.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::tree::{IGNORED, NodeId};
use crate::word;

/// The bytes of a key that are compared as integers.
const HEAD: usize = 16;
const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

/// A hash table from keys to nodes.
#[derive(Debug)]
pub(super) struct Keys {
    /// A power of two of them, mostly vacant, so that keys seldom share one.
    buckets: Box<[Bucket]>,
}

/// Holds one short key in place. The default matches only the empty key, and gives [`IGNORED`].
#[derive(Clone, Debug, Default)]
struct Bucket {
    head: [u64; 2],
    len: usize,
    node: NodeId,
    /// Keys that are long, or came second.
    others: Vec<(Box<[u8]>, NodeId)>,
}

impl Keys {
    pub(super) fn new(keys: &[(&str, NodeId)]) -> Self {
        let mut buckets = vec![Bucket::default(); (keys.len() * 8).next_power_of_two()];
        let mask = buckets.len() - 1;
        for &(key, node) in keys {
            let (head, hash) = digest(key.as_bytes(), 0, key.len());
            let bucket = &mut buckets[hash & mask];
            if bucket.node == IGNORED && key.len() <= HEAD {
                (bucket.head, bucket.len, bucket.node) = (head, key.len(), node);
            } else {
                bucket.others.push((key.as_bytes().into(), node));
            }
        }
        Self { buckets: buckets.into() }
    }

    /// The node for the key `input[span]`, or [`IGNORED`].
    #[inline(always)]
    pub(super) fn get(&self, input: &[u8], span: Range<usize>) -> NodeId {
        let len = span.end - span.start;
        let (head, hash) = digest(input, span.start, len);
        let bucket = &self.buckets[hash & (self.buckets.len() - 1)];
        if !bucket.others.is_empty()
            && let Some(node) = bucket.other(&input[span])
        {
            return node;
        }
        let difference = (bucket.head[0] ^ head[0]) | (bucket.head[1] ^ head[1]) | (bucket.len ^ len) as u64;
        select_unpredictable(difference == 0, bucket.node, IGNORED)
    }
}

impl Bucket {
    #[inline(never)]
    fn other(&self, key: &[u8]) -> Option<NodeId> {
        self.others.iter().find(|(other, _)| **other == *key).map(|&(_, node)| node)
    }
}

/// The head and the hash of the key that has `len` bytes from `start`.
#[inline(always)]
fn digest(input: &[u8], start: usize, len: usize) -> ([u64; 2], usize) {
    let head = word::head(input, start, len);
    let mut folded = head[0] ^ head[1].rotate_left(29);
    for at in (HEAD..len).step_by(8) {
        let word = word::load(input, start + at.min(len - 8));
        folded = folded.wrapping_mul(MULTIPLIER).rotate_left(29) ^ word;
    }
    // Only the top of a product depends on every bit, and the table takes its index from the bottom.
    (head, folded.wrapping_mul(MULTIPLIER).swap_bytes() as usize)
}
