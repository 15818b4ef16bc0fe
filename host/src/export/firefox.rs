//! The Firefox Profiler's processed format, with every sample at its time.

use std::io::{self, Write};

use fxprof_processed_profile::{
    CategoryColor, CategoryHandle, CpuDelta, Frame, FrameFlags, FrameInfo, MarkerLocations, MarkerTiming,
    ProcessHandle, Profile, ReferenceTimestamp, SamplingInterval, StackHandle, StaticSchemaMarker,
    StaticSchemaMarkerField, StringHandle, ThreadHandle, Timestamp,
};
use rustc_hash::FxHashMap;

use crate::profile::{Columns, Function};
use crate::query::{Mark, Metric, Selection};
use crate::ui;

struct MarkMarker(StringHandle);

impl StaticSchemaMarker for MarkMarker {
    const UNIQUE_MARKER_TYPE_NAME: &'static str = "Mark";
    const LOCATIONS: MarkerLocations =
        MarkerLocations::MARKER_CHART.union(MarkerLocations::MARKER_TABLE).union(MarkerLocations::TIMELINE_OVERVIEW);
    const FIELDS: &'static [StaticSchemaMarkerField] = &[];

    fn name(&self, _: &mut Profile) -> StringHandle {
        self.0
    }

    fn category(&self, _: &mut Profile) -> CategoryHandle {
        CategoryHandle::OTHER
    }

    fn string_field_value(&self, _: u32) -> StringHandle {
        self.0
    }

    fn number_field_value(&self, _: u32) -> f64 {
        0.0
    }
}

struct Converter<'a> {
    selection: &'a Selection,
    columns: Columns<'a>,
    firefox: Profile,
    user: CategoryHandle,
    kernel: CategoryHandle,
    /// By stream, pid and name.
    processes: FxHashMap<(u32, u32, &'a str), ProcessHandle>,
    threads: Vec<Option<ThreadHandle>>,
    names: Vec<Option<StringHandle>>,
    /// By thread and node, since each thread has its own tables.
    stacks: FxHashMap<(u32, u32), StackHandle>,
}

pub(super) fn write(selection: &Selection, out: &mut dyn Write) -> io::Result<()> {
    let (profile, metric) = (selection.profile(), selection.query().metric);
    let (columns, meta) = (profile.columns(), profile.meta());
    let started = meta.run.started_ns().unwrap_or(0);
    let mut firefox = Profile::new(
        &ui::printable_name(&profile.result_path().display().to_string()),
        ReferenceTimestamp::from_millis_since_unix_epoch(started as f64 / 1e6),
        SamplingInterval::from_nanos(if metric.is_time(profile) { metric } else { Metric::CpuTime }.interval(profile)),
    );
    firefox.set_symbolicated(true);
    let mut converter = Converter {
        selection,
        columns,
        user: firefox.add_category("User", CategoryColor::Yellow),
        kernel: firefox.add_category("Kernel", CategoryColor::Orange),
        firefox,
        processes: FxHashMap::default(),
        threads: vec![None; columns.threads.len()],
        names: vec![None; columns.functions.len()],
        stacks: FxHashMap::default(),
    };
    let interval = metric.interval(profile);
    selection.for_each_sample(|sample, cost| {
        let time = Timestamp::from_nanos_since_reference(selection.time_of(&columns, sample));
        let thread = columns.thread_of(sample);
        let handle = converter.thread(thread);
        let stack = converter.stack(thread, handle, columns.sample_stack[sample]);
        let cpu = CpuDelta::from_nanos(if metric == Metric::CpuTime { cost.amount } else { 0 });
        let weight = super::weight(cost.amount, interval).try_into().unwrap_or(i32::MAX);
        converter.firefox.add_sample(handle, time, stack, cpu, weight);
    });
    let Converter { mut firefox, threads, .. } = converter;
    if let Some(first) = threads.into_iter().flatten().next() {
        for mark in Mark::all(&meta.run) {
            let marker = MarkMarker(firefox.intern_string(&ui::printable_name(&mark.label)));
            firefox.add_marker(
                first,
                MarkerTiming::Instant(Timestamp::from_nanos_since_reference(mark.time_ns)),
                marker,
            );
        }
    }
    Ok(serde_json::to_writer(out, &firefox)?)
}

impl Converter<'_> {
    fn thread(&mut self, id: u32) -> ThreadHandle {
        *self.threads[id as usize].get_or_insert_with(|| {
            let (thread, start) = (&self.columns.threads[id as usize], Timestamp::from_nanos_since_reference(0));
            let name = self.columns.str(thread.process_name);
            let process = self.processes.entry((thread.stream, thread.pid, name));
            let process =
                *process.or_insert_with(|| self.firefox.add_process(&ui::printable_name(name), thread.pid, start));
            let handle = self.firefox.add_thread(process, thread.tid, start, thread.pid == thread.tid);
            self.firefox.set_thread_name(handle, &ui::printable_name(self.columns.str(thread.name)));
            handle
        })
    }

    fn stack(&mut self, thread: u32, handle: ThreadHandle, sampled: u32) -> Option<StackHandle> {
        let columns = self.columns;
        let mut stack = None;
        let unknown = columns.nodes_of(sampled).take_while(|&node| {
            stack = self.stacks.get(&(thread, node.index)).copied();
            stack.is_none()
        });
        for node in unknown.collect::<Vec<_>>().into_iter().rev() {
            for frame in self.selection.frames_of(&columns, columns.location_at(node)) {
                let function = columns.function_of(frame);
                let name = self.names[columns.frames[frame as usize].function as usize]
                    .get_or_insert_with(|| self.firefox.intern_string(&ui::printable_name(columns.str(function.name))));
                let category = if function.kind == Function::KERNEL { self.kernel } else { self.user };
                let frame = FrameInfo {
                    frame: Frame::Label(*name),
                    category_pair: category.into(),
                    flags: FrameFlags::empty(),
                };
                let frame = self.firefox.intern_frame(handle, frame);
                stack = Some(self.firefox.intern_stack(handle, stack, frame));
            }
            self.stacks.extend(stack.map(|stack| ((thread, node.index), stack)));
        }
        stack
    }
}
