//! The prefix tree of all stacks: grown in order of arrival, then laid out as the profile has it.

use std::cmp::Reverse;
use std::io;

use rustc_hash::FxHashMap;

use super::merge::Site;
use crate::profile::{Location, ModuleInfo, NONE, Node, Truncation, Writer};

#[derive(Default)]
pub(super) struct Tree {
    /// Parent and site. A parent precedes its children.
    nodes: Vec<(u32, u32)>,
    /// Most nodes have one child, made right after them. Only the others need the hash table.
    later_children: FxHashMap<(u32, u32), u32>,
    /// The id of each sampled node's stack.
    stacks: FxHashMap<u32, u32>,
    /// The CPU weight of each stack.
    weights: Vec<u64>,
}

impl Tree {
    /// Makes the node if it is new. A root has the parent `NONE`.
    pub fn child(&mut self, parent: u32, site: u32) -> u32 {
        let (first, new) = (parent.wrapping_add(1), self.nodes.len() as u32);
        let node = if first == new || self.nodes[first as usize] == (parent, site) {
            first
        } else {
            *self.later_children.entry((parent, site)).or_insert(new)
        };
        if node == new {
            self.nodes.push((parent, site));
        }
        node
    }

    /// Returns the stack's id in order of arrival. Every node must come to lie on a sampled stack.
    pub fn sample(&mut self, node: u32, weight: u64) -> u32 {
        let stack = *self.stacks.entry(node).or_insert_with(|| {
            self.weights.push(0);
            self.weights.len() as u32 - 1
        });
        self.weights[stack as usize] = self.weights[stack as usize].saturating_add(weight);
        stack
    }

    pub fn into_sorted(self) -> Sorted {
        let Tree { nodes, later_children, stacks, weights } = self;
        drop(later_children);
        let places = preorder_places(&nodes);
        let leaf = |(node, arrival): (u32, u32)| (places[node as usize], node, arrival);
        let mut leaves: Vec<_> = stacks.into_iter().map(leaf).collect();
        leaves.sort_unstable();

        let mut sorted = Sorted {
            site: vec![0; nodes.len()],
            branch: vec![0],
            end: vec![leaves.len() as u32; leaves.len()],
            renumbered: vec![0; leaves.len()],
            ..Sorted::default()
        };
        // The stacks whose branches lead to the previous stack's leaf.
        let mut open: Vec<u32> = Vec::new();
        for (stack, (leaf, mut node, arrival)) in (0..).zip(leaves) {
            for place in (sorted.branch[stack as usize]..=leaf).rev() {
                (node, sorted.site[place as usize]) = nodes[node as usize];
            }
            let index = places.get(node as usize).copied().unwrap_or(NONE);
            while let Some(closed) = open.pop_if(|open| index == NONE || sorted.branch[*open as usize] > index) {
                sorted.end[closed as usize] = stack;
            }
            sorted.fork.push(Node { stack: open.last().copied().unwrap_or(NONE), index });
            sorted.branch.push(leaf + 1);
            sorted.weights.push(weights[arrival as usize]);
            sorted.renumbered[arrival as usize] = stack;
            open.push(stack);
        }
        sorted
    }
}

fn preorder_places(nodes: &[(u32, u32)]) -> Vec<u32> {
    let mut sizes = vec![1; nodes.len()];
    for (node, &(parent, _)) in nodes.iter().enumerate().rev().filter(|(_, (parent, _))| *parent != NONE) {
        sizes[parent as usize] += sizes[node];
    }
    // Each size in turn becomes the end of the node's subtree, which moves forward as children are placed there.
    let mut roots_end = 0;
    let mut ends = sizes;
    for (node, &(parent, _)) in nodes.iter().enumerate() {
        let size = ends[node];
        ends[node] = match ends.get_mut(parent as usize) {
            Some(free) => std::mem::replace(free, *free - size),
            None => {
                roots_end += size;
                roots_end
            }
        };
    }
    // With all children placed behind it, only the node itself is left.
    ends.iter_mut().for_each(|end| *end -= 1);
    ends
}

/// The tree's columns. `profile::tree` explains them.
#[derive(Default)]
pub(super) struct Sorted {
    site: Vec<u32>,
    branch: Vec<u32>,
    fork: Vec<Node>,
    end: Vec<u32>,
    weights: Vec<u64>,
    /// By the ids that [`Tree::sample`] gave.
    renumbered: Vec<u32>,
}

impl Sorted {
    pub fn stack_of(&self, arrival: u32) -> u32 {
        self.renumbered[arrival as usize]
    }

    fn leaves(&self) -> impl Iterator<Item = u32> {
        self.branch[1..].iter().map(|&end| self.site[end as usize - 1])
    }

    pub fn weighed_leaves(&self) -> impl Iterator<Item = (u32, u64)> {
        self.leaves().zip(self.weights.iter().copied())
    }

    /// Each stack's weight, the node before which it shares the previous stack's nodes, and its own sites.
    fn stacks(&self) -> impl Iterator<Item = (u64, u32, &[u32])> {
        let own = self.branch.windows(2).map(|ends| &self.site[ends[0] as usize..ends[1] as usize]);
        let shared = self.fork.iter().map(|fork| fork.index.wrapping_add(1));
        self.weights.iter().zip(shared).zip(own).map(|((&weight, shared_below), own)| (weight, shared_below, own))
    }

    pub fn weigh_modules(&self, locations: &[Location], modules: &mut [ModuleInfo]) {
        let add = |sum: &mut u64, weight: u64| *sum = sum.saturating_add(weight);
        // The modules with unnamed code on the current stack, each with its outermost such node.
        let mut unnamed: Vec<(u32, u32)> = Vec::new();
        for ((weight, shared_below, own), (&first, leaf)) in self.stacks().zip(self.branch.iter().zip(self.leaves())) {
            while unnamed.pop_if(|(node, _)| *node >= shared_below).is_some() {}
            for (node, location) in (first..).zip(own.iter().map(|&site| &locations[site as usize])) {
                if location.named == 0 && unnamed.iter().all(|&(_, module)| module != location.module) {
                    unnamed.push((node, location.module));
                }
            }
            unnamed.iter().for_each(|&(_, module)| add(&mut modules[module as usize].affected_weight, weight));
            let Location { module, named, .. } = locations[leaf as usize];
            add(&mut modules[module as usize].self_weight, weight);
            add(&mut modules[module as usize].unnamed_weight, if named == 0 { weight } else { 0 });
        }
    }

    pub fn truncations(&self, sites: &[Site], locations: &[Location]) -> Vec<Truncation> {
        let mut weights: FxHashMap<(u32, u32), u64> = FxHashMap::default();
        // The first three nodes of the current stack: the process, what follows it, and what follows that.
        let mut top: Vec<(u32, u32)> = Vec::new();
        for ((weight, shared_below, own), &first) in self.stacks().zip(&self.branch) {
            top.retain(|&(node, _)| node < shared_below);
            top.extend((first..).zip(own.iter().copied()).take(3 - top.len()));
            if let [_, (_, second), (_, outermost)] = top[..]
                && let Site::Truncated(ending) = sites[second as usize]
            {
                let sum = weights.entry((ending as u32, locations[outermost as usize].module)).or_default();
                *sum = sum.saturating_add(weight);
            }
        }
        let truncation = |((ending, module), weight)| Truncation { ending, module, weight };
        let mut all: Vec<_> = weights.into_iter().map(truncation).collect();
        all.sort_by_key(|it| (Reverse(it.weight), it.ending, it.module));
        all
    }

    pub fn write(&self, writer: &mut Writer) -> io::Result<()> {
        writer.column(&self.site)?;
        writer.column(&self.branch)?;
        writer.column(&self.fork)?;
        writer.column(&self.end)?;
        writer.column(&self.leaves().collect::<Vec<_>>())
    }
}
