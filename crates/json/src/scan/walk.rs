//! The pass over one text: follows the tree where a path leads, and has the cursor skip the rest.
//!
//! A node is open at most once at a time, so the nodes' parent links are the only stack.
//! Beginning a node's value forgets all that was found below it, which makes the last of a repeated key win.

use std::ops::Range;

use super::cursor::{Checked, Cursor, Scratch};
use super::found::{Found, Span};
use super::lead::Leads;
use super::tree::{IGNORED, Node, NodeId, ROOT, Tree};
use crate::simd::{InstructionSet, Task, Vector, WINDOW};
use crate::{Cause, SyntaxError};

/// Leads are learnt from one text in this many, so that keys in ever-changing order do not pay for it.
const LEARNING_INTERVAL: usize = 64;

/// Walks texts one after another. Each must be valid UTF-8 and end within the first 4 GiB of its input.
pub(super) struct Walker<'a> {
    instructions: InstructionSet,
    scratch: Scratch,
    search: Search<'a>,
}

struct Search<'a> {
    nodes: &'a [Node],
    element: Option<NodeId>,
    max_depth: usize,
    found: Found,
    /// By node.
    containers: Vec<Container>,
    texts_walked: usize,
}

/// The progress through a container that is being searched.
#[derive(Clone, Default)]
struct Container {
    is_object: bool,
    children: usize,
    leads: Leads,
}

impl<'a> Walker<'a> {
    pub(super) fn new(tree: &'a Tree, max_depth: usize, instructions: InstructionSet) -> Self {
        let search = Search {
            nodes: &tree.nodes,
            element: tree.element,
            max_depth,
            found: Found::new(tree),
            containers: vec![Container::default(); tree.nodes.len()],
            texts_walked: 0,
        };
        Self { instructions, scratch: Scratch::default(), search }
    }

    /// Validates `input[span]` and finds the tree's values in it. A failure leaves no elements behind.
    #[inline]
    pub(super) fn walk(&mut self, input: &[u8], span: &Range<usize>) -> Result<&Found, SyntaxError> {
        // Wide reads need some bytes after the text. A value that runs on into them fails the attempt, and
        // the second one, which cannot see them, has the last word.
        let horizon = input.len().min(span.end + WINDOW).min(u32::MAX as usize);
        let outcome = self.attempt(input, span, horizon).or_else(|_| self.attempt(input, span, span.end));
        self.search.found.keep_elements();
        self.search.texts_walked += 1;
        outcome.map(|()| &self.search.found)
    }

    pub(super) fn into_found(self) -> Found {
        self.search.found
    }

    #[inline]
    fn attempt(&mut self, input: &[u8], span: &Range<usize>, horizon: usize) -> Result<(), SyntaxError> {
        self.instructions.run(Attempt { walker: self, text: &input[..horizon], span })
    }
}

struct Attempt<'a, 'tree> {
    walker: &'a mut Walker<'tree>,
    text: &'a [u8],
    span: &'a Range<usize>,
}

impl Task for Attempt<'_, '_> {
    type Output = Result<(), SyntaxError>;

    #[inline(always)]
    fn run(self, vector: impl Vector) -> Self::Output {
        let Walker { scratch, search, .. } = self.walker;
        let mut cursor = Cursor::new(vector, self.text, self.span.start, scratch);
        search.found.others.clear();
        let outcome = search.run(&mut cursor);
        cursor.finish(outcome, self.span.end).inspect_err(|_| search.found.forget_elements())
    }
}

impl Search<'_> {
    #[inline(always)]
    fn run(&mut self, cursor: &mut Cursor<impl Vector>) -> Checked {
        // The innermost container being searched, and how much deeper values may nest within it.
        let (mut open, mut room) = (IGNORED, self.max_depth);
        let mut id = ROOT;
        loop {
            let first = cursor.token();
            let node = &self.nodes[id];
            self.found.begin(id, node, cursor.position());
            let mut ended = if node.searches(first) {
                room = room.checked_sub(1).ok_or(Cause::TooDeep)?;
                cursor.enter();
                open = id;
                let container = &mut self.containers[id];
                (container.is_object, container.children) = (first == b'{', 0);
                None
            } else {
                cursor.value(first, room)?;
                Some(id)
            };

            id = loop {
                if let Some(ended) = ended {
                    self.found.end(ended, cursor.position());
                    if ended == ROOT {
                        return Ok(());
                    }
                    if Some(ended) == self.element {
                        self.found.push_element(cursor.text());
                    }
                }
                let child = if self.containers[open].is_object {
                    self.next_branch(open, cursor, room)?
                } else {
                    self.next_item(open, cursor)?
                };
                if let Some(child) = child {
                    break child;
                }
                (ended, open, room) = (Some(open), self.nodes[open].parent, room + 1);
            };
        }
    }

    /// Reads an object's members up to the value of one whose node has children, or else past its end.
    #[inline(always)]
    fn next_branch(
        &mut self,
        id: NodeId,
        cursor: &mut Cursor<impl Vector>,
        room: usize,
    ) -> Checked<Option<NodeId>> {
        let (object, container) = (&self.nodes[id], &mut self.containers[id]);
        let mut count = container.children;
        loop {
            let spans = self.found.spans.as_mut_slice();
            for lead in container.leads.after(count) {
                if !cursor.eat_lead(lead) {
                    break;
                }
                count += 1;
                if !lead.is_leaf {
                    container.children = count;
                    return Ok(Some(lead.node));
                }
                spans[lead.node] = leaf(cursor, room)?;
            }

            loop {
                let start = cursor.position();
                if !cursor.child(count, b'}')? {
                    break;
                }
                let (node, key) = cursor.look_up_key(&object.keys)?;
                if object.reports_others && node == IGNORED {
                    count += 1;
                    self.found.others.push([Span::between(key.start - 1, key.end + 1), leaf(cursor, room)?]);
                    continue;
                }
                let is_leaf = self.nodes[node].descendants.is_empty();
                if self.texts_walked.is_multiple_of(LEARNING_INTERVAL) {
                    cursor.token();
                    container.leads.learn(count, &cursor.text()[start..cursor.position()], node, is_leaf);
                }
                count += 1;
                if !is_leaf {
                    container.children = count;
                    return Ok(Some(node));
                }
                spans[node] = leaf(cursor, room)?;
            }

            // A run of objects in the split array is read here, without a trip through the array for each.
            let end = cursor.position();
            if Some(id) != self.element || !cursor.reaches_another_object() {
                return Ok(None);
            }
            self.found.end(id, end);
            self.found.push_element(cursor.text());
            self.found.begin(id, object, cursor.position());
            cursor.enter();
            count = 0;
        }
    }

    /// Moves to an array's next element, or else past its end.
    #[inline(always)]
    fn next_item(&mut self, id: NodeId, cursor: &mut Cursor<impl Vector>) -> Checked<Option<NodeId>> {
        let index = self.containers[id].children;
        self.containers[id].children += 1;
        Ok(cursor.child(index, b']')?.then(|| self.nodes[id].items.get(index)))
    }
}

/// Moves past a value that no path leads into.
#[inline(always)]
fn leaf(cursor: &mut Cursor<impl Vector>, room: usize) -> Checked<Span> {
    let start = cursor.next_value(room)?;
    Ok(Span::between(start, cursor.position()))
}
