//! What a walk has found: the value of each node in the current text, and the split elements of all texts.

use super::tree::{Node, NodeId, Tree};
use crate::view::Origin;

/// Where a value lies in the input. No value is empty, so a length of 0 means that there is none.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    pub start: u32,
    pub len: u32,
}

pub(super) struct Found {
    /// By node.
    pub spans: Vec<Span>,
    element_nodes: Vec<NodeId>,
    /// For each element, the span of each of those nodes.
    element_spans: Vec<Span>,
    element_count: usize,
    /// How many of the elements came from earlier texts.
    kept_elements: usize,
}

impl Found {
    pub(super) fn new(tree: &Tree) -> Self {
        Self {
            spans: vec![Span::default(); tree.nodes.len()],
            element_nodes: tree.element_columns.clone(),
            element_spans: Vec::new(),
            element_count: 0,
            kept_elements: 0,
        }
    }

    /// Starts a value of node `id`, and forgets all that an earlier one held.
    #[inline(always)]
    pub(super) fn begin(&mut self, id: NodeId, node: &Node, start: usize) {
        self.spans[id].start = start as u32;
        for span in &mut self.spans[node.descendants.clone()] {
            span.len = 0;
        }
        if node.holds_elements && self.element_count > self.kept_elements {
            self.forget_elements();
        }
    }

    #[inline(always)]
    pub(super) fn end(&mut self, id: NodeId, end: usize) {
        let span = &mut self.spans[id];
        span.len = end as u32 - span.start;
    }

    /// A view of a node's value.
    #[inline]
    pub(super) fn view(&self, id: NodeId, input: &[u8], origin: Origin) -> u128 {
        self.spans[id].view(input, origin)
    }

    /// Adds the element that has just ended.
    #[inline(always)]
    pub(super) fn push_element(&mut self) {
        self.element_count += 1;
        for &node in &self.element_nodes {
            self.element_spans.push(self.spans[node]);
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
        self.element_spans.truncate(self.kept_elements * self.element_nodes.len());
    }

    pub(super) fn element_count(&self) -> usize {
        self.element_count
    }

    pub(super) fn element_columns(&self, input: &[u8]) -> impl Iterator<Item = Vec<u128>> {
        columns_of(&self.element_spans, self.element_nodes.len(), input)
    }
}

/// The views of each column of `spans`, which holds one row of `width` after another.
pub(super) fn columns_of(spans: &[Span], width: usize, input: &[u8]) -> impl Iterator<Item = Vec<u128>> {
    (0..width).map(move |column| {
        spans.chunks_exact(width).map(|row| row[column].view(input, Origin::default())).collect()
    })
}

impl Span {
    #[inline]
    fn view(self, input: &[u8], origin: Origin) -> u128 {
        origin.view(input, self.start as usize, self.len as usize)
    }
}
