//! Moving through the tree of stacks.
//!
//! Stacks are sorted, and each stores only the nodes that the one before it lacks: its branch, which ends in
//! the sampled node. So nodes are in preorder, the stacks through a node are a range, and the links are kept
//! by stack and not by node, of which a compiler has eight times as many.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::{Columns, NONE};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Node {
    /// The stack whose branch holds the node, which is the first stack through it.
    pub stack: u32,
    /// An index into [`Columns::node_location`].
    pub index: u32,
}

impl Node {
    /// The parent of the roots.
    pub const TOP: Node = Node { stack: NONE, index: NONE };
}

impl<'a> Columns<'a> {
    pub fn stack_count(&self) -> usize {
        self.stack_leaf.len()
    }

    /// The indices of a stack's own nodes, outermost first.
    #[inline]
    pub fn branch(&self, stack: u32) -> Range<u32> {
        self.stack_branch[stack as usize]..self.stack_branch[stack as usize + 1]
    }

    #[inline]
    pub fn leaf(&self, stack: u32) -> Node {
        Node { stack, index: self.branch(stack).end - 1 }
    }

    #[inline]
    pub fn location_at(&self, node: Node) -> u32 {
        self.node_location[node.index as usize]
    }

    #[inline]
    fn parent(&self, Node { stack, index }: Node) -> Node {
        if index > self.stack_branch[stack as usize] {
            Node { stack, index: index - 1 }
        } else {
            self.stack_fork[stack as usize]
        }
    }

    /// `None` at a stack's outermost node, since the root, which names the process, is no caller.
    #[inline]
    pub fn caller(&self, node: Node) -> Option<Node> {
        Some(self.parent(node)).filter(|&parent| parent != Node::TOP && self.parent(parent) != Node::TOP)
    }

    /// A stack's nodes, innermost first, without the root.
    pub fn nodes_of(&self, stack: u32) -> impl Iterator<Item = Node> + use<'a> {
        let columns = *self;
        std::iter::successors(Some(self.leaf(stack)), move |&node| columns.caller(node))
    }

    /// The stacks through `node`.
    #[inline]
    pub fn stacks_under(&self, node: Node) -> Range<u32> {
        node.stack..self.forks_from(node.stack + 1, node.index).last().map_or(node.stack + 1, |stacks| stacks.end)
    }

    /// Calls `visit` with each child of `parent`, which may be [`Node::TOP`], and the stacks through it.
    #[inline]
    pub fn for_each_child(&self, parent: Node, mut visit: impl FnMut(Node, Range<u32>)) {
        let mut stack = parent.stack.wrapping_add(1);
        if parent != Node::TOP && parent.index + 1 < self.branch(parent.stack).end {
            let child = Node { index: parent.index + 1, ..parent };
            let stacks = self.stacks_under(child);
            stack = stacks.end;
            visit(child, stacks);
        }
        while self.stack_fork.get(stack as usize) == Some(&parent) {
            let end = self.stack_end[stack as usize];
            visit(Node { stack, index: self.stack_branch[stack as usize] }, stack..end);
            stack = end;
        }
    }

    /// From `first` on, the subtrees that fork off at or below the node `index`. The deepest come first.
    #[inline]
    fn forks_from(&self, first: u32, index: u32) -> impl Iterator<Item = Range<u32>> {
        let subtree = move |stack: u32| {
            // Adding one turns the top's `NONE` into 0.
            let below = self.stack_fork.get(stack as usize)?.index.wrapping_add(1) > index;
            below.then(|| stack..self.stack_end[stack as usize])
        };
        std::iter::successors(subtree(first), move |stacks| subtree(stacks.end))
    }

    /// Whether the methods above can neither panic nor loop.
    pub(super) fn tree_is_sound(&self) -> bool {
        let stacks = self.stack_count();
        let links = (0..NONE).zip(self.stack_branch).zip(self.stack_fork.iter().zip(self.stack_end));
        // Nothing short-circuits, so that the loop is vectorized.
        let in_order = |ok, ((stack, &first), (fork, &end)): ((u32, &u32), (&Node, &u32))| {
            ok & (stack < end) & ((*fork == Node::TOP) | ((fork.stack < stack) & (fork.index < first)))
        };
        self.node_location.len() < NONE as usize
            && [self.stack_fork.len(), self.stack_end.len(), self.stack_branch.len()] == [stacks, stacks, stacks + 1]
            && self.stack_branch.is_sorted_by(|a, b| a < b)
            && self.stack_branch[stacks] as usize == self.node_location.len()
            && links.fold(true, in_order)
            && super::all_below(self.stack_end, stacks + 1)
            && super::all_below(self.stack_leaf, self.locations.len())
            && super::all_below(self.node_location, self.locations.len())
    }
}
