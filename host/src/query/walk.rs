//! Sums own and total cost by slot over many stacks, visiting each node of their tree once.

use super::{Cost, Selection};
use crate::profile::{Columns, NONE, Node};

/// Says which slots each location is charged to.
pub(super) struct Slots {
    /// Where each location's part of `total` starts, and where the last one's ends.
    starts: Vec<u32>,
    total: Vec<u32>,
    /// By location: the slot that gets its own samples, or `NONE`.
    own: Vec<u32>,
    count: usize,
}

impl Slots {
    /// `slots_of` gives a location's slots, or `NONE`s. The last is the one for its own samples.
    pub fn new<I: Iterator<Item = u32>>(columns: &Columns, mut slots_of: impl FnMut(u32) -> I) -> Self {
        let mut slots = Slots { starts: vec![0], total: Vec::new(), own: Vec::new(), count: 0 };
        for location in 0..columns.locations.len() as u32 {
            let mut last = NONE;
            for slot in slots_of(location) {
                if slot != NONE && slot != last {
                    slots.total.push(slot);
                    slots.count = slots.count.max(slot as usize + 1);
                }
                last = slot;
            }
            slots.own.push(last);
            slots.starts.push(slots.total.len() as u32);
        }
        slots
    }

    #[inline]
    pub fn own(&self, location: u32) -> u32 {
        self.own[location as usize]
    }

    #[inline]
    fn of(&self, location: u32) -> &[u32] {
        &self.total[self.starts[location as usize] as usize..self.starts[location as usize + 1] as usize]
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sums {
    pub own: Cost,
    pub total: Cost,
}

pub(super) struct Walker<'a> {
    selection: &'a Selection,
    slots: &'a Slots,
    sums: Vec<Sums>,
    /// Whether each slot is on the current stack. Only its outermost frame counts, so recursion counts once.
    open: Vec<bool>,
    touched: Vec<u32>,
    /// The open slots, with the nodes that opened them.
    path: Vec<(u32, u32)>,
    running: Cost,
}

impl<'a> Walker<'a> {
    pub fn new(selection: &'a Selection, slots: &'a Slots) -> Self {
        let (sums, open) = (vec![Sums::default(); slots.count], vec![false; slots.count]);
        Walker { selection, slots, sums, open, touched: Vec::new(), path: Vec::new(), running: Cost::default() }
    }

    /// `stacks` ascend, and each has a sample. Returns the slots that they touch.
    pub fn sum(&mut self, stacks: impl Iterator<Item = (u32, Cost)>) -> Vec<(u32, Sums)> {
        let columns = self.selection.profile().columns();
        let mut unseen = Vec::new();
        // The branches that a stack shares with the previous one are those not after it.
        let mut first_unseen = 0;
        for (stack, cost) in stacks {
            let mut node = columns.leaf(stack);
            while node != Node::TOP && node.stack >= first_unseen {
                let branch = columns.branch(node.stack);
                unseen.push(branch.start..branch.end.min(node.index + 1));
                node = columns.stack_fork[node.stack as usize];
            }
            first_unseen = stack + 1;
            self.close_from(node.index.wrapping_add(1));
            while let Some(nodes) = unseen.pop() {
                nodes.for_each(|node| self.enter(node, columns.node_location[node as usize]));
            }
            if let Some(sums) = self.sums.get_mut(self.slots.own(self.selection.own_location(&columns, stack)) as usize)
            {
                sums.own += cost;
            }
            self.running += cost;
        }
        self.close_from(0);
        self.touched.drain(..).map(|slot| (slot, std::mem::take(&mut self.sums[slot as usize]))).collect()
    }

    #[inline]
    fn enter(&mut self, node: u32, location: u32) {
        for &slot in self.slots.of(location) {
            if !std::mem::replace(&mut self.open[slot as usize], true) {
                let total = &mut self.sums[slot as usize].total;
                if total.samples == 0 {
                    self.touched.push(slot);
                }
                *total = *total - self.running;
                self.path.push((node, slot));
            }
        }
    }

    #[inline]
    fn close_from(&mut self, first_node: u32) {
        while let Some((_, slot)) = self.path.pop_if(|(node, _)| *node >= first_node) {
            self.open[slot as usize] = false;
            self.sums[slot as usize].total += self.running;
        }
    }
}
