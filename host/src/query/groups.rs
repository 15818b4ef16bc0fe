//! Flat groups: own and total cost by any keys.

use std::cmp::Reverse;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::crossing::Crossing;
use super::sorter::{SampleSorter, grown};
use super::walk::{Slots, Sums, Walker};
use super::{Cost, Field, Key, Selection};
use crate::profile::{Columns, Frame, NONE};

/// Fewer stacks than this are not worth a thread.
const STACKS_A_JOB: usize = 100_000;

/// Stands for a group's values, which [`Field::value`] gives. For one profile and the same keys it is the
/// same in every selection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum GroupId {
    /// The first frame and thread that have the values. What no key asks about is `NONE`.
    Sampled {
        frame: u32,
        thread: u32,
        cpu: u32,
    },
    Unsampled {
        stream: u32,
    },
}

impl GroupId {
    pub(super) fn of_frame(frame: u32) -> Self {
        GroupId::Sampled { frame, thread: NONE, cpu: NONE }
    }

    pub fn of_thread(thread: u32) -> Self {
        GroupId::Sampled { frame: NONE, thread, cpu: NONE }
    }

    /// The function of a group that was made with [`Key::Function`].
    pub fn function(self, columns: &Columns) -> Option<u32> {
        let GroupId::Sampled { frame, .. } = self else { return None };
        Some(columns.frames.get(frame as usize)?.function)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Group {
    pub id: GroupId,
    /// Of the samples in the group's own code.
    pub own: Cost,
    /// Of the samples with the group anywhere in their stack, each counted once.
    pub total: Cost,
}

impl Selection {
    /// The groups by `keys`, hottest first, the unsampled time among them. Their own costs sum to
    /// [`whole`](Self::whole).
    pub fn groups(&self, keys: &[Key]) -> Vec<Group> {
        self.first_groups(keys, usize::MAX).0
    }

    /// The first `limit` of [`groups`](Self::groups), and how many follow them. That is `None` where some do, and
    /// counting them would take most of the time.
    pub fn first_groups(&self, keys: &[Key], limit: usize) -> (Vec<Group>, Option<usize>) {
        let _phase = tracing::info_span!("group").entered();
        let (groups, has_all) = match split(keys) {
            (code, sample) if code.is_empty() => (self.by_sample(&sample), true),
            (code, sample) if sample.is_empty() => (self.by_code(&code), true),
            (code, sample) => Crossing::new(self, &code, &sample).leading_groups(limit),
        };
        let mut groups = self.ranked(groups, keys);
        let rest = groups.len().saturating_sub(limit);
        groups.truncate(limit);
        (groups, has_all.then_some(rest))
    }

    /// The groups that have an own cost, hottest first. It walks no stack, so it is much cheaper than
    /// [`groups`](Self::groups), and each `total` is only the own cost.
    pub fn own_groups(&self, keys: &[Key]) -> Vec<Group> {
        let groups = match split(keys) {
            (code, sample) if code.is_empty() => self.by_sample(&sample),
            (code, sample) if sample.is_empty() => self.own_by_code(&code),
            (code, sample) => Crossing::new(self, &code, &sample).own_groups(),
        };
        self.ranked(groups, keys)
    }

    fn ranked(&self, mut groups: Vec<Group>, keys: &[Key]) -> Vec<Group> {
        self.add_unsampled(&mut groups, keys);
        groups.sort_unstable_by_key(|group| (Reverse((group.own.amount, group.total.amount)), group.id));
        groups
    }

    /// The own cost of each location that has one.
    pub fn sampled_locations(&self) -> impl Iterator<Item = (u32, Cost)> {
        let columns = self.profile().columns();
        let mut costs = vec![Cost::default(); columns.locations.len()];
        for (stack, cost) in self.stacks() {
            costs[self.own_location(&columns, stack) as usize] += cost;
        }
        (0..).zip(costs).filter(|(_, cost)| cost.samples > 0)
    }

    /// Own and total cost for each slot that has any.
    pub(super) fn sum_slots(&self, slots: &Slots) -> FxHashMap<u32, Sums> {
        let columns = self.profile().columns();
        let stacks = columns.stack_count();
        let walk = |range| Walker::new(self, slots).sum(self.stacks_in(range));
        let parts = if stacks <= STACKS_A_JOB {
            vec![walk(0..stacks)]
        } else {
            self.cost_before();
            let jobs = (stacks / STACKS_A_JOB).min(2 * rayon::current_num_threads()).min(16);
            (0..jobs).into_par_iter().map(|job| walk(stacks * job / jobs..stacks * (job + 1) / jobs)).collect()
        };
        let mut all: FxHashMap<u32, Sums> = FxHashMap::default();
        for (slot, part) in parts.into_iter().flatten() {
            let sums = all.entry(slot).or_default();
            sums.own += part.own;
            sums.total += part.total;
        }
        all
    }

    fn by_code(&self, keys: &[Key]) -> Vec<Group> {
        let (slots, frames) = self.code_slots(keys);
        let group = |(slot, Sums { own, total })| Group { id: GroupId::of_frame(frames[slot as usize]), own, total };
        self.sum_slots(&slots).into_iter().map(group).collect()
    }

    fn own_by_code(&self, keys: &[Key]) -> Vec<Group> {
        let (slots, frames) = self.code_slots(keys);
        let mut costs = vec![Cost::default(); frames.len()];
        for (location, cost) in self.sampled_locations() {
            if let Some(sum) = costs.get_mut(slots.own(location) as usize) {
                *sum += cost;
            }
        }
        let sampled = frames.into_iter().zip(costs).filter(|(_, own)| !own.is_empty());
        sampled.map(|(frame, own)| Group { id: GroupId::of_frame(frame), own, total: own }).collect()
    }

    fn by_sample(&self, keys: &[Key]) -> Vec<Group> {
        let mut sorter = SampleSorter::new(self, keys);
        let mut costs = Vec::new();
        self.for_each_sample(|sample, cost| *grown(&mut costs, sorter.bucket(sample)) += cost);
        let group = |((thread, cpu), own)| Group { id: GroupId::Sampled { frame: NONE, thread, cpu }, own, total: own };
        sorter.buckets.into_iter().zip(costs).map(group).collect()
    }

    /// A slot for each distinct value of `keys`, and the first frame that has it.
    pub(super) fn code_slots(&self, keys: &[Key]) -> (Slots, Vec<u32>) {
        let columns = self.profile().columns();
        let fields = Key::fields(keys);
        let [function, module, file, line] =
            [Field::Function, Field::Module, Field::File, Field::Line].map(|field| fields.contains(&field));
        let mut known = FxHashMap::default();
        let mut first_frames = Vec::new();
        let slot_of = |(index, frame): (u32, &Frame)| {
            let its_function = &columns.functions[frame.function as usize];
            if !its_function.is_code() {
                return NONE;
            }
            let values = (
                function.then_some(frame.function),
                module.then_some(its_function.module),
                columns.files.get(frame.file as usize).filter(|_| file).map(|file| file.path),
                line.then_some(frame.line),
            );
            let slot = *known.entry(values).or_insert_with(|| {
                first_frames.push(index);
                first_frames.len() as u32 - 1
            });
            if self.shows(index) { slot } else { NONE }
        };
        let by_frame: Vec<u32> = (0..).zip(columns.frames).map(slot_of).collect();
        let slots_of = |location| self.frames_of(&columns, location).map(|frame| by_frame[frame as usize]);
        (Slots::new(&columns, slots_of), first_frames)
    }

    /// By rank or host alone, the unsampled time joins its rank's or host's group. Else it has groups of its own.
    fn add_unsampled(&self, groups: &mut Vec<Group>, keys: &[Key]) {
        let (columns, run) = (self.profile().columns(), self.profile().run());
        let fields = Key::fields(keys);
        let values = |id| fields.iter().map(|field| field.value(&columns, run, id)).collect::<Vec<_>>();
        let mut index_of = FxHashMap::default();
        if keys.iter().all(|key| matches!(key, Key::Rank | Key::Host)) {
            index_of.extend(groups.iter().enumerate().map(|(index, group)| (values(group.id), index)));
        }
        for (stream, amount) in self.unsampled_by_stream() {
            let id = GroupId::Unsampled { stream };
            let index = *index_of.entry(values(id)).or_insert_with(|| {
                groups.push(Group { id, own: Cost::default(), total: Cost::default() });
                groups.len() - 1
            });
            let group = &mut groups[index];
            group.own.amount = group.own.amount.saturating_add(amount);
            group.total = group.own;
        }
    }
}

/// The keys of code, and those of whole samples.
fn split(keys: &[Key]) -> (Vec<Key>, Vec<Key>) {
    keys.iter().partition(|key| key.is_code())
}
