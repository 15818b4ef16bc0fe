//! The sampler that uses perf events.

mod abi;
mod cycles;
mod drain;
mod events;
mod plan;
mod record;
mod ring;

use std::collections::VecDeque;

use anyhow::Result;
use prof_protocol::raw::{Ending, Location};
use prof_protocol::{Analysis, Event, Totals, Unit};
use prof_record::Taken;

use drain::{Batch, Drainer};
use events::Events;
use plan::{Feature, Plan};
use record::{Sample, Samples};

use crate::clock::{self, MILLISECOND_NS};
use crate::deep::Deep;
use crate::observer::Change;
use crate::sampler::{Description, Request, Sampler};
use crate::stream::Stream;

/// How long the kernel may take to tear down or set up an address space.
const EXEC_NS: u64 = 50 * MILLISECOND_NS;
/// A kernel stack with no user side is whole.
const NO_USER_FRAMES: Ending = Ending::Complete;

pub struct PerfSampler {
    plan: Plan,
    events: Events,
    drainer: Drainer,
    deep: Deep,
    batch: Batch,
    /// Not yet applied, oldest first.
    changes: VecDeque<(u64, Change)>,
    /// Recent and coming execs and exits, as (pid, time).
    transitions: Vec<(u32, u64)>,
    frames: Vec<Location>,
    lost_by_kernel: u64,
    dropped: u64,
    throttles: u64,
}

impl PerfSampler {
    pub fn start(request: &Request) -> Result<Self> {
        let mut plan = Plan::new(request);
        if request.sampling.analysis == Analysis::AdvancedHotspots {
            plan.trigger = cycles::trigger(plan.interval_ns).unwrap_or(plan.trigger);
        }
        // Without stack copies the other sampler does better, unless the user insists on this one.
        let needed = if request.sampling.sampler.is_some() { Feature::Base } else { Feature::StackCopies };
        let (events, rings) = events::open(&mut plan, &request.whom, needed)?;
        crate::host::log(|| {
            let (cpus, ring_kb, stack_kb) =
                (rings.sampling.len(), plan.ring_bytes() >> 10, plan.stack_bytes().div_ceil(1024));
            format!(
                "perf events on {cpus} CPUs: rings of {ring_kb} KB, stack copies of {stack_kb} KB, up to {:?}",
                plan.newest
            )
        });
        Ok(PerfSampler {
            drainer: Drainer::start(&events, rings, &plan, request)?,
            deep: Deep::new(plan.interval_ns, plan.stack_bytes()),
            plan,
            events,
            batch: Batch::default(),
            changes: VecDeque::new(),
            transitions: Vec::new(),
            frames: Vec::new(),
            lost_by_kernel: 0,
            dropped: 0,
            throttles: 0,
        })
    }

    fn queue_changes(&mut self, changes: &mut Vec<(u64, Change)>) {
        if changes.is_empty() {
            return;
        }
        self.transitions.extend(changes.iter().filter_map(|(time_ns, change)| match change {
            Change::Exec { pid, .. } | Change::Exit { pid, .. } => Some((*pid, *time_ns)),
            _ => None,
        }));
        self.changes.extend(changes.drain(..));
        self.changes.make_contiguous().sort_by_key(|&(time_ns, _)| time_ns);
    }

    fn apply_changes_until(&mut self, until_ns: u64, stream: &mut Stream) {
        while let Some((time_ns, change)) = self.changes.pop_front_if(|(time_ns, _)| *time_ns <= until_ns) {
            self.deep.before_change(&change, stream);
            stream.recorder.apply(time_ns, change);
        }
    }

    fn record(&mut self, sample: &Sample, samples: &Samples, stream: &mut Stream) {
        let &Sample { time_ns, pid, tid, cpu, .. } = sample;
        let taken = Taken { time_ns, pid, tid, cpu, event: 0, weight: 1 };
        self.frames.clear();
        stream.add_kernel_frames(&samples.addresses[sample.kernel.clone()], &mut self.frames);
        let ending = match &sample.registers {
            Some(_) if self.is_between_programs(sample) => NO_USER_FRAMES,
            Some(registers) => {
                let stack = &samples.stack_bytes[sample.stack.clone()];
                return self.deep.record(taken, registers, stack, &mut self.frames, stream);
            }
            None => self.add_walked_frames(sample, &samples.addresses[sample.user.clone()], stream),
        };
        stream.record(taken, &self.frames, ending);
    }

    /// Within exec and exit, the saved registers belong to a program whose memory is gone.
    fn is_between_programs(&self, sample: &Sample) -> bool {
        let is_near = |&(pid, time_ns): &(u32, u64)| pid == sample.pid && time_ns.abs_diff(sample.time_ns) < EXEC_NS;
        !sample.kernel.is_empty() && sample.stack.is_empty() && self.transitions.iter().any(is_near)
    }

    /// The kernel's walk by frame pointers ends without saying why, so it is never called complete.
    fn add_walked_frames(&mut self, sample: &Sample, addresses: &[u64], stream: &mut Stream) -> Ending {
        let Some((&leaf, callers)) = addresses.split_first() else {
            return NO_USER_FRAMES;
        };
        let (recorder, &Sample { pid, time_ns, .. }) = (&mut stream.recorder, sample);
        self.frames.push(recorder.locate(pid, time_ns, leaf).unwrap_or(recorder.unknown(leaf)));
        self.frames.extend(callers.iter().map_while(|address| recorder.locate(pid, time_ns, address.wrapping_sub(1))));
        Ending::NoUnwindInfo
    }
}

impl Sampler for PerfSampler {
    fn describe(&self) -> Description {
        let is_clock = self.plan.trigger.kind == abi::TYPE_SOFTWARE;
        let (name, unit) = if is_clock { ("cpu-clock", Unit::CpuTime) } else { ("cycles", Unit::Count) };
        Description {
            kind: prof_protocol::Sampler::Perf,
            events: vec![Event { name: name.to_owned(), unit, period: self.plan.trigger.period }],
            kernel_sampled: self.plan.with_kernel,
            findings: self.plan.findings(),
        }
    }

    fn due_ns(&self) -> Option<u64> {
        self.deep.due_ns()
    }

    fn work(&mut self, stream: &mut Stream) {
        let now_ns = clock::now_ns();
        if self.deep.is_due(now_ns) {
            self.drainer.drain_now();
        }
        let mut batch = std::mem::take(&mut self.batch);
        self.drainer.swap(&mut batch);
        self.queue_changes(&mut batch.changes);
        batch.samples.list.sort_by_cached_key(|sample| sample.time_ns);
        for sample in &batch.samples.list {
            self.apply_changes_until(sample.time_ns, stream);
            self.record(sample, &batch.samples, stream);
        }
        self.apply_changes_until(batch.horizon_ns, stream);
        self.transitions.retain(|&(_, time_ns)| time_ns + EXEC_NS > batch.horizon_ns);
        self.lost_by_kernel += batch.samples.lost;
        self.dropped += batch.dropped;
        self.throttles += batch.samples.throttles;
        self.batch = batch;
        self.deep.work(now_ns, stream);
    }

    fn child_changed(&mut self, tid: u32, status: i32, stream: &mut Stream) {
        self.deep.child_changed(tid, status, stream);
    }

    fn set_paused(&mut self, paused: bool) {
        self.events.sampling.iter().chain(&self.events.clocks).for_each(|event| event.set_enabled(!paused));
    }

    fn catch_up(&mut self, stream: &mut Stream) {
        self.drainer.drain_now();
        self.work(stream);
    }

    fn count(&mut self, totals: &mut Totals) {
        totals.cpu_time_ns = self.events.clocks.iter().map(|clock| clock.read()[0]).sum();
        totals.lost_samples = self.lost_by_kernel + self.dropped;
        totals.throttles = self.throttles;
    }

    fn finish(&mut self, stream: &mut Stream) {
        self.set_paused(true);
        self.catch_up(stream);
        self.apply_changes_until(u64::MAX, stream);
        self.deep.finish(stream);
        // A loss is reported with the next sample, so one at the very end is only in this count.
        self.lost_by_kernel = self.lost_by_kernel.max(self.events.sampling.iter().map(|event| event.read()[1]).sum());
    }
}
