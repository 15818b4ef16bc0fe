//! The prefix tree of all stacks: grown in order of arrival, then laid out in preorder.

use std::cmp::Reverse;
use std::io;

use rustc_hash::FxHashMap;

use super::merge::Site;
use crate::profile::{Location, ModuleInfo, NONE, Truncation, Writer};

#[derive(Default)]
pub(super) struct Tree {
    /// Parent and site. A parent precedes its children.
    nodes: Vec<(u32, u32)>,
    /// Most nodes have one child, made right after them. Only the others need the hash table.
    later_children: FxHashMap<(u32, u32), u32>,
    /// The CPU weight of each sampled node.
    sampled: FxHashMap<u32, u64>,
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

    pub fn sample(&mut self, node: u32, weight: u64) {
        let sum = self.sampled.entry(node).or_default();
        *sum = sum.saturating_add(weight);
    }

    pub fn into_preorder(self) -> Preorder {
        let Tree { nodes, later_children, sampled } = self;
        drop(later_children);
        let mut sizes = vec![1; nodes.len()];
        for (node, &(parent, _)) in nodes.iter().enumerate().rev().filter(|(_, (parent, _))| *parent != NONE) {
            sizes[parent as usize] += sizes[node];
        }
        // A node's `end` starts just after it, and moves on as its children are placed.
        let [mut site, mut parent, mut end] = [(); 3].map(|()| vec![0; nodes.len()]);
        let mut renumbered: Vec<u32> = sizes;
        let mut roots_end = 0;
        for (old, (old_parent, old_site)) in nodes.into_iter().enumerate() {
            let new_parent = renumbered.get(old_parent as usize).copied().unwrap_or(NONE);
            let free = end.get_mut(new_parent as usize).unwrap_or(&mut roots_end);
            let new = *free;
            *free += std::mem::replace(&mut renumbered[old], new);
            (site[new as usize], parent[new as usize], end[new as usize]) = (old_site, new_parent, new + 1);
        }
        let mut stacks: Vec<_> = sampled.into_iter().map(|(old, weight)| (renumbered[old as usize], weight)).collect();
        stacks.sort_unstable();
        let mut stacks_before = Vec::with_capacity(site.len() + 1);
        let mut weight_before = vec![0_u64];
        for (stack, &(node, weight)) in stacks.iter().enumerate() {
            stacks_before.resize(node as usize + 1, stack as u32);
            weight_before.push(weight_before[stack].saturating_add(weight));
        }
        stacks_before.resize(site.len() + 1, stacks.len() as u32);
        let stack_node = stacks.into_iter().map(|(node, _)| node).collect();
        Preorder { site, parent, end, stacks_before, stack_node, weight_before, renumbered }
    }
}

pub(super) struct Preorder {
    site: Vec<u32>,
    parent: Vec<u32>,
    end: Vec<u32>,
    stacks_before: Vec<u32>,
    stack_node: Vec<u32>,
    /// By stack.
    weight_before: Vec<u64>,
    /// By the ids that [`Tree::child`] gave.
    renumbered: Vec<u32>,
}

impl Preorder {
    pub fn stack_of(&self, sampled_node: usize) -> u32 {
        self.stacks_before[self.renumbered[sampled_node] as usize]
    }

    fn weight_between(&self, from: usize, to: usize) -> u64 {
        let before = |node: usize| self.weight_before[self.stacks_before[node] as usize];
        before(to) - before(from)
    }

    pub fn weigh_modules(&self, locations: &[Location], modules: &mut [ModuleInfo]) {
        let mut counted_until = vec![0; modules.len()];
        for (node, &site) in self.site.iter().enumerate() {
            let Location { module, named, .. } = locations[site as usize];
            let Some(info) = modules.get_mut(module as usize) else { continue };
            let own = self.weight_between(node, node + 1);
            info.self_weight += own;
            if named == 0 {
                info.unnamed_weight += own;
                let until = &mut counted_until[module as usize];
                if node >= *until {
                    *until = self.end[node] as usize;
                    info.affected_weight += self.weight_between(node, *until);
                }
            }
        }
    }

    pub fn truncations(&self, sites: &[Site], locations: &[Location]) -> Vec<Truncation> {
        let mut weights: FxHashMap<(u32, u32), u64> = FxHashMap::default();
        for node in self.siblings(0, self.site.len()).flat_map(|root| self.children(root)) {
            let Site::Truncated(ending) = sites[self.site[node] as usize] else { continue };
            for outermost in self.children(node) {
                let module = locations[self.site[outermost] as usize].module;
                *weights.entry((ending as u32, module)).or_default() +=
                    self.weight_between(outermost, self.end[outermost] as usize);
            }
        }
        let mut all: Vec<_> =
            weights.into_iter().map(|((ending, module), weight)| Truncation { ending, module, weight }).collect();
        all.sort_by_key(|it| (Reverse(it.weight), it.ending, it.module));
        all
    }

    fn children(&self, node: usize) -> impl Iterator<Item = usize> {
        self.siblings(node + 1, self.end[node] as usize)
    }

    fn siblings(&self, first: usize, end: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(first), |&node| self.end.get(node).map(|&next| next as usize))
            .take_while(move |&node| node < end)
    }

    pub fn write(&self, writer: &mut Writer) -> io::Result<()> {
        let columns = [&self.site, &self.parent, &self.end, &self.stacks_before, &self.stack_node];
        columns.into_iter().try_for_each(|column| writer.column(column))
    }
}
