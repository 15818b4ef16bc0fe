//! Cost over time, in lanes.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::sorter::SampleSorter;
use super::{GroupId, Key, Selection, TimeRange};
use crate::profile::{NONE, Run};

#[derive(Debug)]
pub struct Timeline {
    /// Bucket `i` starts at `from_ns + i * bucket_ns`.
    pub from_ns: u64,
    pub bucket_ns: u64,
    /// The amount in each bucket, of all samples, whether they have a lane or not.
    pub all: Vec<u64>,
    /// The same for each lane that was asked for.
    pub lanes: Vec<Vec<u64>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Mark {
    pub time_ns: u64,
    pub label: String,
}

impl Selection {
    /// Cuts `range`, or else the whole run, into at most `buckets` equal parts. `lanes` are [groups](Self::groups)
    /// by `key`, which must not be a key of code. A sample of time is spread over the span that it ends.
    pub fn timeline(&self, key: Key, range: Option<TimeRange>, buckets: usize, lanes: &[GroupId]) -> Timeline {
        let _phase = tracing::info_span!("timeline").entered();
        let (columns, meta) = (self.profile().columns(), self.profile().meta());
        let end_ns = meta.run.elapsed_ns().unwrap_or(0).saturating_add(1);
        let shown = range.map_or(0..end_ns, |range| range.from_ns.min(end_ns)..range.to_ns.min(end_ns));
        let span_ns = shown.end.saturating_sub(shown.start);
        let axis = Axis { shown, bucket_ns: span_ns.div_ceil(buckets.max(1) as u64).max(1) };
        let all = vec![0; span_ns.div_ceil(axis.bucket_ns) as usize];
        let lane_of: FxHashMap<GroupId, usize> = lanes.iter().copied().zip(0..).collect();
        let lanes = vec![all.clone(); lanes.len()];
        let mut timeline = Timeline { from_ns: axis.shown.start, bucket_ns: axis.bucket_ns, all, lanes };

        let is_time = self.query().metric.is_time(self.profile());
        let mut sorter = SampleSorter::new(self, &[key]);
        let mut sorted_lanes = Vec::new();
        self.for_each_sample(|sample, cost| {
            let group = sorter.bucket(sample);
            if group == sorted_lanes.len() {
                let (thread, cpu) = sorter.buckets[group];
                sorted_lanes.push(lane_of.get(&GroupId::Sampled { frame: NONE, thread, cpu }).copied());
            }
            let instant = || self.time_of(&columns, sample);
            let span = if is_time { self.span_of(&columns, sample) } else { instant()..instant() };
            axis.spread(span, cost.amount, |bucket, amount| {
                timeline.all[bucket] += amount;
                if let Some(lane) = sorted_lanes[group] {
                    timeline.lanes[lane][bucket] += amount;
                }
            });
        });
        timeline
    }
}

struct Axis {
    shown: Range<u64>,
    bucket_ns: u64,
}

impl Axis {
    /// Gives each bucket the part of `amount` that it has of `span`. An empty span is an instant.
    #[inline]
    fn spread(&self, span: Range<u64>, amount: u64, mut add: impl FnMut(usize, u64)) {
        let length = (span.end - span.start).max(1);
        let mut from = span.start.max(self.shown.start);
        let end = span.start.saturating_add(length).min(self.shown.end);
        let amount_until = |time: u64| match length == amount {
            true => time - span.start,
            false => (u128::from(time - span.start) * u128::from(amount) / u128::from(length)) as u64,
        };
        while from < end {
            let (bucket, into) =
                ((from - self.shown.start) / self.bucket_ns, (from - self.shown.start) % self.bucket_ns);
            let to = end.min(from.saturating_add(self.bucket_ns - into));
            add(bucket as usize, amount_until(to) - amount_until(from));
            from = to;
        }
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
