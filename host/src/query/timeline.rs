//! Cost over time, in lanes.

use std::cmp::Reverse;

use serde::Serialize;

use super::groups::{SampleSorter, grown};
use super::{Cost, GroupId, Key, Selection, TimeRange};
use crate::profile::{NONE, Run};

#[derive(Debug)]
pub struct Timeline {
    /// Bucket `i` starts at `from_ns + i * bucket_ns`.
    pub from_ns: u64,
    pub bucket_ns: u64,
    /// The amount in each bucket, over all lanes, those that were left out included.
    pub all: Vec<u64>,
    /// Hottest first.
    pub lanes: Vec<Lane>,
    pub lanes_left_out: usize,
}

#[derive(Debug)]
pub struct Lane {
    pub id: GroupId,
    pub total: Cost,
    pub amounts: Vec<u64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Mark {
    pub time_ns: u64,
    pub label: String,
}

impl Selection {
    /// Cuts `range`, or else the whole run, into at most `buckets` equal parts. There is a lane for each of
    /// the `max_lanes` hottest values of `key`, which must not be a key of code.
    pub fn timeline(&self, key: Key, range: Option<TimeRange>, buckets: usize, max_lanes: usize) -> Timeline {
        let (columns, meta) = (self.profile().columns(), self.profile().meta());
        let end = meta.run.elapsed_ns().unwrap_or(0) / meta.tick_ns + 1;
        let tick = |ns: u64| ns.div_ceil(meta.tick_ns).min(end);
        let ticks = range.map_or(0..end, |range| tick(range.from_ns)..tick(range.to_ns));
        let span = ticks.end.saturating_sub(ticks.start);
        let bucket_ticks = span.div_ceil(buckets.max(1) as u64).max(1);
        let mut all = vec![0; span.div_ceil(bucket_ticks) as usize];

        let mut sorter = SampleSorter::new(self, &[key]);
        let mut totals: Vec<Cost> = Vec::new();
        let time = |sample: usize| Some(u64::from(columns.sample_time[sample])).filter(|time| ticks.contains(time));
        self.for_each_sample(|sample, cost| {
            if time(sample).is_some() {
                *grown(&mut totals, sorter.bucket(sample)) += cost;
            }
        });
        let mut hottest: Vec<usize> = (0..totals.len()).collect();
        hottest.sort_by_key(|&lane| Reverse(totals[lane].amount));
        hottest.truncate(max_lanes);

        let mut position = vec![usize::MAX; totals.len()];
        let lane = |(index, &lane): (usize, &usize)| {
            position[lane] = index;
            let (thread, cpu) = sorter.buckets[lane];
            Lane { id: GroupId::Sampled { frame: NONE, thread, cpu }, total: totals[lane], amounts: all.clone() }
        };
        let mut lanes: Vec<Lane> = hottest.iter().enumerate().map(lane).collect();
        self.for_each_sample(|sample, cost| {
            let Some(time) = time(sample) else { return };
            let bucket = ((time - ticks.start) / bucket_ticks) as usize;
            all[bucket] += cost.amount;
            if let Some(lane) = lanes.get_mut(position[sorter.bucket(sample)]) {
                lane.amounts[bucket] += cost.amount;
            }
        });
        let ns = |ticks: u64| ticks.saturating_mul(meta.tick_ns);
        let lanes_left_out = totals.len() - lanes.len();
        Timeline { from_ns: ns(ticks.start), bucket_ns: ns(bucket_ticks), all, lanes, lanes_left_out }
    }
}

impl Mark {
    /// The marks of all streams, on the run's time axis.
    pub fn all(run: &Run) -> Vec<Mark> {
        let marks = run.streams.iter().flat_map(|stream| {
            let mark = |(time, label): &(u64, String)| Mark {
                time_ns: time.saturating_add(stream.offset_ns),
                label: label.clone(),
            };
            stream.marks.iter().map(mark)
        });
        let mut marks: Vec<Mark> = marks.collect();
        marks.sort_by_key(|mark| mark.time_ns);
        marks
    }
}
