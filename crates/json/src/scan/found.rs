//! What a walk has found: the value of each node in the current text, and the split elements of all texts.

use super::tree::{Node, NodeId, Tree};
use crate::view::Origin;

/// Where a value lies in the input. No value is empty, so a length of 0 means that there is none.
///
/// It is one integer, because reading whole what has just been written in halves stalls the processor.
#[derive(Clone, Copy)]
pub(super) struct Span(u64);

pub(super) struct Found {
    /// By node.
    pub spans: Vec<Span>,
    /// The quoted key and the value of each top-level member that has no node, if the tree reports those.
    pub others: Vec<[Span; 2]>,
    /// Each node that is read within an element, and its value in every element.
    element_columns: Vec<(NodeId, Vec<u128>)>,
    element_count: usize,
    /// How many of the elements came from earlier texts.
    kept_elements: usize,
}

impl Found {
    pub(super) fn new(tree: &Tree) -> Self {
        Self {
            spans: vec![Span::NONE; tree.nodes.len()],
            others: Vec::new(),
            element_columns: tree.element_columns.iter().map(|&node| (node, Vec::new())).collect(),
            element_count: 0,
            kept_elements: 0,
        }
    }

    /// Starts a value of node `id`, and forgets all that an earlier one held.
    #[inline(always)]
    pub(super) fn begin(&mut self, id: NodeId, node: &Node, start: usize) {
        self.spans[id] = Span::between(start, start);
        self.spans[node.descendants.clone()].fill(Span::NONE);
        if node.holds_elements && self.element_count > self.kept_elements {
            self.forget_elements();
        }
    }

    #[inline(always)]
    pub(super) fn end(&mut self, id: NodeId, end: usize) {
        let span = &mut self.spans[id];
        *span = Span::between(span.start(), end);
    }

    /// A view of a node's value.
    #[inline(always)]
    pub(super) fn view(&self, id: NodeId, input: &[u8], origin: Origin) -> u128 {
        self.spans[id].view(input, origin)
    }

    /// Adds the element that has just ended.
    #[inline(always)]
    pub(super) fn push_element(&mut self, input: &[u8]) {
        self.element_count += 1;
        for (node, views) in &mut self.element_columns {
            views.push(self.spans[*node].view(input, Origin::default()));
        }
    }

    /// Keeps the current text's elements for good.
    pub(super) fn keep_elements(&mut self) {
        self.kept_elements = self.element_count;
    }

    /// Drops the current text's elements.
    #[cold]
    pub(super) fn forget_elements(&mut self) {
        self.element_count = self.kept_elements;
        for (_, views) in &mut self.element_columns {
            views.truncate(self.kept_elements);
        }
    }

    pub(super) fn element_count(&self) -> usize {
        self.element_count
    }

    pub(super) fn into_element_columns(self) -> impl Iterator<Item = Vec<u128>> {
        self.element_columns.into_iter().map(|(_, views)| views)
    }
}

impl Span {
    /// It does not start at 0, since clearing a few spans would then be a call to `memset`.
    const NONE: Self = Self::between(4, 4);

    #[inline(always)]
    pub(super) const fn between(start: usize, end: usize) -> Self {
        Self(((end - start) as u64) << 32 | start as u64)
    }

    #[inline(always)]
    fn start(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    pub(super) fn view(self, input: &[u8], origin: Origin) -> u128 {
        origin.view(input, self.start(), (self.0 >> 32) as usize)
    }
}
