//! Merges the streams' events, and says what a weight is worth in each track.

use prof_protocol::{Event, Unit};
use rustc_hash::FxHashMap;

use super::merge::RawTrack;
use crate::profile::{EventInfo, Run, Stream, Track};

pub(super) struct Scale {
    pub track: Track,
    /// The amount for a weight of one.
    pub interval: u64,
    pub offset_ns: u64,
}

#[derive(Default)]
struct Events {
    merged: Vec<EventInfo>,
    /// All first events are one, whatever their names.
    by_name: FxHashMap<Option<String>, u32>,
}

impl Events {
    /// Returns the merged event and the stream's own interval.
    fn add(&mut self, stream: &Stream, index: usize) -> (u32, u64) {
        let unknown = || Event { name: format!("event {index}"), unit: Unit::Count, period: 1 };
        let declared = stream.start.as_ref().and_then(|start| start.events.get(index));
        let count_period = declared.filter(|event| event.unit == Unit::Count).map(|event| event.period);
        let Event { name, unit, period } = declared.cloned().unwrap_or_else(unknown);
        let (unit, interval) = if index == 0 { (Unit::CpuTime, stream.interval_ns()) } else { (unit, period.max(1)) };
        let next = self.merged.len() as u32;
        let event = *self.by_name.entry((index > 0).then(|| name.clone())).or_insert(next);
        if event == next {
            self.merged.push(EventInfo { name, unit, interval, count_period, count: None });
        }
        let merged = &mut self.merged[event as usize];
        merged.interval = merged.interval.min(interval);
        if let Some(&Some(count)) = stream.totals.as_ref().and_then(|totals| totals.event_counts.get(index)) {
            merged.count = Some(merged.count.unwrap_or(0).saturating_add(count));
        }
        (event, interval)
    }
}

pub(super) fn merge(run: &Run, tracks: &[RawTrack]) -> (Vec<EventInfo>, Vec<Scale>) {
    let mut events = Events::default();
    let mut known = FxHashMap::default();
    for (number, stream) in run.streams.iter().enumerate() {
        let declared = stream.start.as_ref().map_or(0, |start| start.events.len());
        for index in 0..declared {
            known.insert((number, index), events.add(stream, index));
        }
    }
    if let (None, Some(stream)) = (events.merged.first(), run.streams.first()) {
        known.insert((0, 0), events.add(stream, 0));
    }
    let scale = |raw: &RawTrack| {
        let (number, index) = (raw.stream as usize, raw.event as usize);
        let stream = &run.streams[number];
        let (event, interval) = *known.entry((number, index)).or_insert_with(|| events.add(stream, index));
        Scale { track: Track { thread: raw.thread, event }, interval, offset_ns: stream.offset_ns }
    };
    let scales = tracks.iter().map(scale).collect();
    (events.merged, scales)
}
