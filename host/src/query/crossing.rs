//! Groups by keys of code and keys of whole samples together, such as function and thread.

use rayon::prelude::*;

use super::sorter::{Bucket, SampleSorter, grown};
use super::walk::{Slots, Sums, Walker};
use super::{Cost, Group, GroupId, Key, Selection};

/// The samples, sorted into buckets that are then summed apart.
pub(super) struct Crossing<'a> {
    selection: &'a Selection,
    slots: Slots,
    /// By slot: the first frame that has it.
    frames: Vec<u32>,
    buckets: Vec<(Bucket, Vec<Picked>)>,
}

#[derive(Clone, Copy)]
struct Picked {
    stack: u32,
    sample: u32,
}

impl<'a> Crossing<'a> {
    pub fn new(selection: &'a Selection, code_keys: &[Key], sample_keys: &[Key]) -> Self {
        let columns = selection.profile().columns();
        let (slots, frames) = selection.code_slots(code_keys);
        let mut sorter = SampleSorter::new(selection, sample_keys);
        let mut samples: Vec<Vec<Picked>> = Vec::new();
        selection.for_each_sample(|sample, _| {
            let picked = Picked { stack: columns.sample_stack[sample], sample: sample as u32 };
            grown(&mut samples, sorter.bucket(sample)).push(picked);
        });
        Crossing { selection, slots, frames, buckets: sorter.buckets.into_iter().zip(samples).collect() }
    }

    /// Each `total` is only the own cost.
    pub fn own_groups(&self) -> Vec<Group> {
        let groups = self.own_costs(|bucket, costs| {
            costs.iter().map(|&(slot, own)| self.group(bucket, slot, Sums { own, total: own })).collect::<Vec<_>>()
        });
        groups.concat()
    }

    /// The groups of each bucket that may have one of the first `limit`, and whether those are all groups. Own cost
    /// ranks first, and takes no walk of the stacks.
    pub fn leading_groups(mut self, limit: usize) -> (Vec<Group>, bool) {
        let all = self.buckets.len();
        if limit < usize::MAX {
            let amounts = self.own_costs(|_, costs| costs.iter().map(|(_, own)| own.amount).collect::<Vec<_>>());
            let mut ranking = amounts.concat();
            let beyond = ranking.len().checked_sub(limit.max(1));
            let least = beyond.map_or(0, |beyond| *ranking.select_nth_unstable(beyond).1);
            let mut leads = amounts.iter().map(|amounts| least == 0 || amounts.iter().any(|&amount| amount >= least));
            self.buckets.retain(|_| leads.next() == Some(true));
        }
        let buckets = std::mem::take(&mut self.buckets);
        let has_all = buckets.len() == all;
        let walker = || Walker::new(self.selection, &self.slots);
        let groups = buckets.into_par_iter().map_init(walker, |walker, (bucket, samples)| {
            let sums = walker.sum(self.cost_by_stack(samples).into_iter());
            sums.into_iter().map(|(slot, sums)| self.group(bucket, slot, sums)).collect::<Vec<_>>()
        });
        (groups.flatten_iter().collect(), has_all)
    }

    /// Calls `digest` for each bucket, with the slots that have an own cost in it.
    fn own_costs<T: Send>(&self, digest: impl Fn(Bucket, &[(u32, Cost)]) -> T + Sync) -> Vec<T> {
        let (selection, columns) = (self.selection, self.selection.profile().columns());
        let by_slot = || vec![Cost::default(); self.frames.len()];
        let sum = |by_slot: &mut Vec<Cost>, (bucket, samples): &(Bucket, Vec<Picked>)| {
            // Gathering first lets the cache misses overlap.
            let locations: Vec<u32> = samples.iter().map(|it| selection.own_location(&columns, it.stack)).collect();
            let costs: Vec<Cost> = samples.iter().map(|it| selection.cost_of(&columns, it.sample as usize)).collect();
            let mut touched = Vec::new();
            for (location, cost) in locations.into_iter().zip(costs) {
                let slot = self.slots.own(location);
                if let Some(sum) = by_slot.get_mut(slot as usize) {
                    touched.extend((sum.samples == 0).then_some(slot));
                    *sum += cost;
                }
            }
            let own = touched.into_iter().map(|slot| (slot, std::mem::take(&mut by_slot[slot as usize])));
            digest(*bucket, &own.collect::<Vec<_>>())
        };
        self.buckets.par_iter().map_init(by_slot, sum).collect()
    }

    fn cost_by_stack(&self, mut samples: Vec<Picked>) -> Vec<(u32, Cost)> {
        let columns = self.selection.profile().columns();
        samples.sort_unstable_by_key(|it| it.stack);
        let cost = |it: &Picked| self.selection.cost_of(&columns, it.sample as usize);
        samples.chunk_by(|a, b| a.stack == b.stack).map(|same| (same[0].stack, same.iter().map(cost).sum())).collect()
    }

    fn group(&self, (thread, cpu): Bucket, slot: u32, Sums { own, total }: Sums) -> Group {
        Group { id: GroupId::Sampled { frame: self.frames[slot as usize], thread, cpu }, own, total }
    }
}
