//! Sorts samples into buckets by the keys that describe a whole sample.

use rustc_hash::FxHashMap;

use super::{Field, GroupId, Key, Selection};
use crate::profile::{NONE, Profile};

/// The samples that the keys of whole samples do not tell apart: the first thread like theirs, and their CPU.
pub(super) type Bucket = (u32, u32);

pub(super) struct SampleSorter<'a> {
    sample_track: &'a [u32],
    sample_cpu: Option<&'a [u32]>,
    /// By track: the first like thread, and the CPU and bucket of its last sample.
    tracks: Vec<(u32, Option<(u32, u32)>)>,
    known: FxHashMap<Bucket, u32>,
    pub buckets: Vec<Bucket>,
}

impl<'a> SampleSorter<'a> {
    pub fn new(selection: &'a Selection, keys: &[Key]) -> Self {
        let columns = selection.profile().columns();
        let like_threads = like_threads(selection.profile(), keys);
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

/// For each thread, the first thread with the same values of `keys`.
fn like_threads(profile: &Profile, keys: &[Key]) -> Vec<u32> {
    let (columns, run) = (profile.columns(), profile.run());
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

/// The entry at `index`, which may be just past the end.
#[inline]
pub(super) fn grown<T: Default>(entries: &mut Vec<T>, index: usize) -> &mut T {
    if index == entries.len() {
        entries.push(T::default());
    }
    &mut entries[index]
}
