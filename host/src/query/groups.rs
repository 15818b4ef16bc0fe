//! Flat groups: own and total cost by any keys.

use std::cmp::Reverse;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::walk::{Slots, Sums, Walker};
use super::{Cost, Field, Key, Selection};
use crate::profile::NONE;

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
        let _phase = tracing::info_span!("group").entered();
        let (code_keys, sample_keys): (Vec<Key>, Vec<Key>) = keys.iter().partition(|key| key.is_code());
        let mut groups = match (code_keys.is_empty(), sample_keys.is_empty()) {
            (true, _) => self.by_sample(&sample_keys),
            (false, true) => self.by_code(&code_keys),
            (false, false) => self.by_both(&code_keys, &sample_keys),
        };
        self.add_unsampled(&mut groups, keys);
        groups.sort_unstable_by_key(|group| (Reverse((group.own.amount, group.total.amount)), group.id));
        groups
    }

    /// The groups that have an own cost, in no order and with no regard for their totals.
    pub(super) fn own_groups(&self, keys: &[Key]) -> Vec<Group> {
        if !keys.iter().all(|key| key.is_code()) {
            return self.groups(keys).into_iter().filter(|group| !group.own.is_empty()).collect();
        }
        let (slots, frames) = self.code_slots(keys);
        let mut costs = vec![Cost::default(); frames.len()];
        for (location, cost) in self.sampled_locations() {
            if let Some(sum) = costs.get_mut(slots.own(location) as usize) {
                *sum += cost;
            }
        }
        let sampled = frames.into_iter().zip(costs).filter(|(_, own)| !own.is_empty());
        let mut groups = sampled.map(|(frame, own)| Group { id: GroupId::of_frame(frame), own, total: own }).collect();
        self.add_unsampled(&mut groups, keys);
        groups
    }

    /// The own cost of each location that has one.
    pub fn sampled_locations(&self) -> impl Iterator<Item = (u32, Cost)> {
        let columns = self.profile().columns();
        let mut costs = vec![Cost::default(); columns.locations.len()];
        for (stack, cost) in self.stacks_in(0..columns.stack_count()) {
            costs[columns.stack_leaf[stack as usize] as usize] += cost;
        }
        (0..).zip(costs).filter(|(_, cost)| cost.samples > 0)
    }

    /// The functions with the most own cost, hottest first. It is much cheaper than [`groups`](Self::groups).
    pub fn hottest_functions(&self) -> Vec<(u32, Cost)> {
        let columns = self.profile().columns();
        let mut costs = vec![Cost::default(); columns.functions.len()];
        for (location, cost) in self.sampled_locations() {
            let frame = self.frames_of(&columns, location).end - 1;
            costs[columns.frames[frame as usize].function as usize] += cost;
        }
        let mut hottest: Vec<_> = (0..).zip(costs).filter(|(_, cost)| cost.samples > 0).collect();
        hottest.sort_unstable_by_key(|&(function, cost)| (Reverse(cost.amount), function));
        hottest
    }

    /// Own and total cost for each slot that has any.
    pub(super) fn sum_slots(&self, slots: &Slots) -> FxHashMap<u32, Sums> {
        let columns = self.profile().columns();
        let stacks = columns.stack_count();
        let walk = |range| Walker::new(columns, slots).sum(self.stacks_in(range));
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

    fn by_sample(&self, keys: &[Key]) -> Vec<Group> {
        let mut sorter = SampleSorter::new(self, keys);
        let mut costs = Vec::new();
        self.for_each_sample(|sample, cost| *grown(&mut costs, sorter.bucket(sample)) += cost);
        let group = |((thread, cpu), own)| Group { id: GroupId::Sampled { frame: NONE, thread, cpu }, own, total: own };
        sorter.buckets.into_iter().zip(costs).map(group).collect()
    }

    fn by_both(&self, code_keys: &[Key], sample_keys: &[Key]) -> Vec<Group> {
        let columns = self.profile().columns();
        let (slots, frames) = self.code_slots(code_keys);
        let mut sorter = SampleSorter::new(self, sample_keys);
        let mut samples: Vec<Vec<(u32, u32)>> = Vec::new();
        self.for_each_sample(|sample, _| {
            grown(&mut samples, sorter.bucket(sample)).push((columns.sample_stack[sample], sample as u32));
        });
        let walk = |walker: &mut Walker, (mut samples, (thread, cpu)): (Vec<(u32, u32)>, (u32, u32))| {
            samples.sort_unstable_by_key(|&(stack, _)| stack);
            let cost = |&(_, sample): &(u32, u32)| {
                self.cost_of(&columns, sample as usize, columns.sample_amount[sample as usize])
            };
            let stacks = samples.chunk_by(|a, b| a.0 == b.0);
            // Gathering first lets the cache misses overlap.
            let stacks: Vec<_> = stacks.map(|same| (same[0].0, same.iter().map(cost).sum())).collect();
            let group = |(slot, Sums { own, total })| Group {
                id: GroupId::Sampled { frame: frames[slot as usize], thread, cpu },
                own,
                total,
            };
            walker.sum(stacks.into_iter()).into_iter().map(group).collect::<Vec<_>>()
        };
        let buckets = samples.into_par_iter().zip(sorter.buckets);
        buckets.map_init(|| Walker::new(columns, &slots), walk).flatten_iter().collect()
    }

    /// A slot for each distinct value of `keys`, and the first frame that has it.
    fn code_slots(&self, keys: &[Key]) -> (Slots, Vec<u32>) {
        let columns = self.profile().columns();
        let fields = Key::fields(keys);
        let [function, module, file, line] =
            [Field::Function, Field::Module, Field::File, Field::Line].map(|field| fields.contains(&field));
        let mut known = FxHashMap::default();
        let mut first_frames = Vec::new();
        let slot_of = |(index, frame): (u32, &crate::profile::Frame)| {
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

    /// For each thread, the first thread with the same values of `keys`.
    pub(super) fn like_threads(&self, keys: &[Key]) -> Vec<u32> {
        let (columns, run) = (self.profile().columns(), self.profile().run());
        let fields = Key::fields(keys);
        // Process and thread ids are unique on one host only.
        let has_ids = fields.contains(&Field::Pid) || fields.contains(&Field::Tid);
        let fields: Vec<_> = fields.into_iter().chain(has_ids.then_some(Field::Host)).collect();
        let mut known = FxHashMap::default();
        let first_like = |thread| {
            let values = fields.iter().map(|field| field.value(&columns, run, GroupId::of_thread(thread)));
            *known.entry(values.collect::<Vec<_>>()).or_insert(thread)
        };
        (0..columns.threads.len() as u32).map(first_like).collect()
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

/// Sorts samples into buckets by the keys that describe a whole sample.
pub(super) struct SampleSorter<'a> {
    sample_track: &'a [u32],
    sample_cpu: Option<&'a [u32]>,
    /// By track: the first like thread, and the CPU and bucket of its last sample.
    tracks: Vec<(u32, Option<(u32, u32)>)>,
    known: FxHashMap<(u32, u32), u32>,
    /// The thread and CPU of each bucket.
    pub buckets: Vec<(u32, u32)>,
}

impl<'a> SampleSorter<'a> {
    pub fn new(selection: &'a Selection, keys: &[Key]) -> Self {
        let columns = selection.profile().columns();
        let like_threads = selection.like_threads(keys);
        SampleSorter {
            sample_track: columns.sample_track,
            sample_cpu: keys.contains(&Key::Cpu).then_some(columns.sample_cpu),
            tracks: columns.tracks.iter().map(|track| (like_threads[track.thread as usize], None)).collect(),
            known: FxHashMap::default(),
            buckets: Vec::new(),
        }
    }

    /// Buckets are numbered in the order of their first samples.
    #[inline]
    pub fn bucket(&mut self, sample: usize) -> usize {
        let cpu = self.sample_cpu.map_or(NONE, |cpus| cpus[sample]);
        let (thread, last) = &mut self.tracks[self.sample_track[sample] as usize];
        if let Some((_, bucket)) = last.filter(|&(last_cpu, _)| last_cpu == cpu) {
            return bucket as usize;
        }
        let bucket = *self.known.entry((*thread, cpu)).or_insert_with_key(|&key| {
            self.buckets.push(key);
            self.buckets.len() as u32 - 1
        });
        *last = Some((cpu, bucket));
        bucket as usize
    }
}

/// The entry at `index`, which may be just past the end.
#[inline]
pub(super) fn grown<T: Default>(entries: &mut Vec<T>, index: usize) -> &mut T {
    if index == entries.len() {
        entries.push(T::default());
    }
    &mut entries[index]
}
