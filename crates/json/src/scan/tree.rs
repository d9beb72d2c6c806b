//! The selected paths, merged into a tree that the walk follows.
//!
//! Nodes are numbered depth first, so a node's descendants are a range of numbers. A value belongs to at
//! most one node. The elements of a split array all belong to the same node, so a path that also picks one of
//! them by index ends at the array, and its remaining steps are looked up afterwards.

use std::ops::Range;

use super::keys::Keys;
use crate::{Path, Split, Step};

pub(super) type NodeId = usize;

/// The leaf to which every value belongs that no path leads through. It also stands for "no node".
pub(super) const IGNORED: NodeId = 0;

/// The node of the whole text.
pub(super) const ROOT: NodeId = 1;

#[derive(Debug)]
pub(super) struct Tree {
    pub nodes: Vec<Node>,
    /// For each path, the node where it ends and the steps that remain.
    pub columns: Vec<(NodeId, Path)>,
    /// The node of the split array's elements.
    pub element: Option<NodeId>,
    /// The node of each path within an element.
    pub element_columns: Vec<NodeId>,
}

#[derive(Debug)]
#[expect(clippy::struct_excessive_bools, reason = "the walk tests each by itself")]
pub(super) struct Node {
    pub parent: NodeId,
    pub descendants: Range<NodeId>,
    /// Whether the split array is this value or within it.
    pub holds_elements: bool,
    /// Whether the members that no path leads through are reported. Only the root's can be.
    pub reports_others: bool,
    pub keys: Keys,
    pub items: Items,
    searches_objects: bool,
    searches_arrays: bool,
}

/// The nodes of an array's elements.
#[derive(Debug)]
pub(super) struct Items {
    /// Sorted by index.
    picked: Vec<(usize, NodeId)>,
    others: NodeId,
}

impl Items {
    #[inline]
    pub(super) fn get(&self, index: usize) -> NodeId {
        self.picked
            .binary_search_by_key(&index, |&(index, _)| index)
            .map_or(self.others, |at| self.picked[at].1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Edge<'a> {
    Key(&'a str),
    Index(usize),
    Each,
}

impl Tree {
    pub(super) fn new(paths: &[Path], split: Option<&Split>) -> Self {
        let (mut routes, rests): (Vec<_>, Vec<_>) = paths
            .iter()
            .map(|path| {
                let (route, rest) = path.0.split_at(reach(path, split));
                (edges(route).collect::<Vec<_>>(), Path(rest.to_vec()))
            })
            .unzip();
        if let Some(split) = split {
            let within_element =
                |steps| edges(&split.array.0).chain([Edge::Each]).chain(edges(steps)).collect();
            routes.push(within_element(&[]));
            routes.extend(split.element_paths.iter().map(|path| within_element(&path.0)));
        }

        let (nodes, ends) = merge(&routes);
        let mut ends = ends.into_iter();
        let columns = ends.by_ref().take(paths.len()).zip(rests).collect();
        Self { nodes, columns, element: ends.next(), element_columns: ends.collect() }
    }

    /// A tree with a column for each of `keys`, which reports every other member but those under `ignored`.
    pub(super) fn of_members(keys: &[&str], ignored: &[&str]) -> Self {
        let paths = keys.iter().chain(ignored).map(|&key| Path::of_key(key));
        let mut tree = Self::new(&paths.collect::<Vec<_>>(), None);
        tree.columns.truncate(keys.len());
        (tree.nodes[ROOT].reports_others, tree.nodes[ROOT].searches_objects) = (true, true);
        tree
    }
}

/// How many steps of `path` the tree follows.
fn reach(path: &Path, split: Option<&Split>) -> usize {
    match split.and_then(|split| path.0.strip_prefix(split.array.0.as_slice())) {
        Some(rest @ [Step::Index(_), ..]) => path.0.len() - rest.len(),
        _ => path.0.len(),
    }
}

fn edges(steps: &[Step]) -> impl Iterator<Item = Edge<'_>> {
    steps.iter().map(|step| match step {
        Step::Key(key) => Edge::Key(key),
        Step::Index(index) => Edge::Index(*index),
    })
}

/// The nodes, and the one at which each route ends.
fn merge(routes: &[Vec<Edge>]) -> (Vec<Node>, Vec<NodeId>) {
    let mut parents = vec![IGNORED; 2];
    let mut children: Vec<Vec<(Edge, NodeId)>> = vec![Vec::new(); 2];
    let mut ends = vec![ROOT; routes.len()];

    // Taken in sorted order, routes create nodes depth first, and can share only a node's latest child.
    let mut sorted: Vec<_> = routes.iter().zip(&mut ends).collect();
    sorted.sort();
    for (route, node) in sorted {
        for &edge in route {
            *node = match children[*node].last() {
                Some(&(latest, child)) if latest == edge => child,
                _ => {
                    let child = parents.len();
                    parents.push(*node);
                    children.push(Vec::new());
                    children[*node].push((edge, child));
                    child
                }
            };
        }
    }

    let mut nodes: Vec<_> =
        parents.iter().zip(&children).map(|(&parent, edges)| Node::new(parent, edges)).collect();
    for id in (0..nodes.len()).rev() {
        let end = children[id].last().map_or(id + 1, |&(_, child)| nodes[child].descendants.end);
        nodes[id].descendants = id + 1..end;
        nodes[id].holds_elements |= children[id].iter().any(|&(_, child)| nodes[child].holds_elements);
    }
    (nodes, ends)
}

impl Node {
    fn new(parent: NodeId, children: &[(Edge, NodeId)]) -> Self {
        let mut keys = Vec::new();
        let mut items = Items { picked: Vec::new(), others: IGNORED };
        for &(edge, child) in children {
            match edge {
                Edge::Key(key) => keys.push((key, child)),
                Edge::Index(index) => items.picked.push((index, child)),
                Edge::Each => items.others = child,
            }
        }
        Self {
            parent,
            descendants: 0..0,
            holds_elements: items.others != IGNORED,
            reports_others: false,
            keys: Keys::new(&keys),
            items,
            searches_objects: !keys.is_empty(),
            searches_arrays: children.len() > keys.len(),
        }
    }

    /// Whether a path leads into a value of this node that starts with `first`.
    #[inline]
    pub(super) fn searches(&self, first: u8) -> bool {
        if first == b'{' { self.searches_objects } else { first == b'[' && self.searches_arrays }
    }
}
