//! The sampler that uses perf events.

mod abi;
mod counters;
mod cycles;
mod drain;
mod events;
mod losses;
mod plan;
mod pmu;
mod record;
mod ring;
mod source;
mod stack_tops;
mod switches;

use std::collections::VecDeque;

use anyhow::Result;
use prof_protocol::raw::{Ending, Location};
use prof_protocol::{Analysis, Event, Totals, Unit};
use prof_record::Taken;
use prof_unwind::StackCopy;

pub use counters::{Counters, Term};
use drain::{Batch, Drainer};
use events::Events;
use plan::{Feature, Plan};
use record::{Sample, Samples, Switch};
pub use source::SWITCHES;
use source::Source;
use switches::Switches;

use crate::clock::{self, MILLISECOND_NS};
use crate::deep::Deep;
use crate::observer::Change;
use crate::sampler::{Description, Request, Sampler, Whom};
use crate::stream::Stream;
use crate::waits::Ledger;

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
    switches: Option<Switches>,
    ledger: Option<Ledger>,
    wait_stack_event: Option<u32>,
    paused: bool,
    /// When sampling last began or paused, until `switches` has been told.
    toggled_ns: Option<u64>,
    /// Not yet applied, oldest first.
    changes: VecDeque<(u64, Change)>,
    /// Recent and coming execs and exits, as (pid, time).
    transitions: Vec<(u32, u64)>,
    frames: Vec<Location>,
    lost_by_kernel: u64,
    dropped: u64,
    dropped_further: u64,
    throttles: u64,
}

impl PerfSampler {
    pub fn start(request: &Request) -> Result<Self> {
        let mut plan = Plan::new(request, Source::parse_all(&request.sampling.events)?);
        if request.sampling.analysis == Analysis::AdvancedHotspots && plan.sources.is_empty() {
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
        let first_event = 1 + plan.sources.len() as u32;
        let ledger = plan.times_waits().then_some(Ledger { interval_ns: plan.interval_ns, first_event });
        let is_under_way = !request.paused && !matches!(request.whom, Whom::Suspended(_));
        Ok(PerfSampler {
            switches: plan.watches_switches().then(|| Switches::new(ledger)),
            ledger,
            wait_stack_event: plan.wait_stack_event(),
            paused: request.paused,
            toggled_ns: (is_under_way && plan.watches_switches()).then(clock::now_ns),
            drainer: Drainer::start(&events, rings, &plan, request)?,
            deep: Deep::new(&request.whom, plan.interval_ns, plan.stack_bytes()),
            plan,
            events,
            batch: Batch::default(),
            changes: VecDeque::new(),
            transitions: Vec::new(),
            frames: Vec::new(),
            lost_by_kernel: 0,
            dropped: 0,
            dropped_further: 0,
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
            if let Some(switches) = self.switches.as_mut().filter(|_| !self.paused || self.toggled_ns >= Some(time_ns))
            {
                switches.change(time_ns, &change);
            }
            stream.recorder.apply(time_ns, change);
        }
    }

    fn apply_switch(&mut self, switch: Switch, stream: &mut Stream) {
        self.apply_changes_until(switch.time_ns, stream);
        self.switches.iter_mut().for_each(|switches| switches.switch(switch, stream));
    }

    fn record(&mut self, sample: &Sample, samples: &Samples, stream: &mut Stream) {
        let &Sample { time_ns, pid, tid, cpu, event, .. } = sample;
        let taken = Taken { time_ns, pid, tid, cpu, event, weight: 1 };
        self.switches.iter_mut().for_each(|switches| switches.sampled(sample));
        self.frames.clear();
        stream.add_kernel_frames(&samples.addresses[sample.kernel.clone()], &mut self.frames);
        let ending = match &sample.registers {
            Some(_) if self.is_between_programs(sample) => NO_USER_FRAMES,
            Some(registers) => {
                let stack = &samples.stack_bytes[sample.stack.clone()];
                if event == 0 {
                    return self.deep.record(taken, registers, stack, &mut self.frames, stream);
                }
                let mut stack = StackCopy { start: registers.sp(), bytes: stack };
                stream.recorder.unwind(pid, time_ns, registers, &mut stack, &mut self.frames)
            }
            None => self.add_walked_frames(sample, &samples.addresses[sample.user.clone()], stream),
        };
        let switches = self.switches.as_mut().filter(|_| self.wait_stack_event == Some(event));
        if let Some(stack) = switches.and_then(|switches| switches.leaving(sample)) {
            stack.set(&self.frames, ending);
        }
        if event as usize <= self.plan.sources.len() {
            stream.record(taken, &self.frames, ending);
        }
    }

    /// The whole count of a source. Where events took turns on the hardware, it is scaled up.
    fn count_of(&self, source: &Source, events: &[abi::Event], cpu_time_ns: u64) -> Option<u64> {
        if source.is_switches() && !self.plan.with_kernel {
            return self.switches.as_ref().map(|switches| switches.count);
        }
        let add = |sum: [u64; 3], values: [u64; 4]| std::array::from_fn(|index| sum[index] + values[index]);
        let [count, enabled_ns, running_ns] = events.iter().map(abi::Event::read).fold([0; 3], add);
        // A thread's event on one CPU is also enabled while the thread is on another.
        let due_ns = if self.events.clocks.is_empty() { enabled_ns } else { cpu_time_ns };
        let took_turns = source.may_take_turns(&self.plan.cpus) && running_ns < due_ns - due_ns / 32;
        match took_turns {
            true => (u128::from(count) * u128::from(due_ns)).checked_div(running_ns.into()).map(|count| count as u64),
            false => Some(count),
        }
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
        let trigger = Event { name: name.to_owned(), unit, period: self.plan.trigger.period };
        let sources =
            self.plan.sources.iter().map(|it| Event { name: it.name.clone(), unit: Unit::Count, period: it.period });
        Description {
            kind: prof_protocol::Sampler::Perf,
            events: [trigger]
                .into_iter()
                .chain(sources)
                .chain(self.ledger.into_iter().flat_map(Ledger::events))
                .collect(),
            kernel_sampled: self.plan.with_kernel,
            findings: self.plan.findings(),
        }
    }

    fn due_ns(&self) -> Option<u64> {
        self.toggled_ns.or(self.deep.due_ns())
    }

    fn work(&mut self, stream: &mut Stream) {
        let now_ns = clock::now_ns();
        if self.deep.is_due(now_ns) || self.toggled_ns.is_some() {
            self.drainer.drain_now();
        }
        let mut batch = std::mem::take(&mut self.batch);
        self.drainer.swap(&mut batch);
        self.queue_changes(&mut batch.changes);
        batch.samples.list.sort_by_cached_key(|sample| sample.time_ns);
        batch.samples.switches.sort_by_key(|switch| switch.time_ns);
        let mut switches = batch.samples.switches.iter().copied().peekable();
        for sample in &batch.samples.list {
            while let Some(switch) = switches.next_if(|switch| switch.time_ns < sample.time_ns) {
                self.apply_switch(switch, stream);
            }
            self.apply_changes_until(sample.time_ns, stream);
            self.record(sample, &batch.samples, stream);
        }
        switches.for_each(|switch| self.apply_switch(switch, stream));
        self.apply_changes_until(batch.horizon_ns, stream);
        match (self.toggled_ns.take(), &mut self.switches) {
            (Some(time_ns), Some(switches)) if self.paused => switches.pause(time_ns, stream),
            (Some(time_ns), Some(switches)) => switches.resume(time_ns, stream),
            _ => {}
        }
        self.transitions.retain(|&(_, time_ns)| time_ns + EXEC_NS > batch.horizon_ns);
        self.lost_by_kernel += batch.samples.lost;
        self.dropped += batch.dropped;
        self.dropped_further += batch.dropped_further;
        self.throttles += batch.samples.throttles;
        self.batch = batch;
        self.deep.work(now_ns, stream);
    }

    fn child_changed(&mut self, tid: u32, status: i32, stream: &mut Stream) {
        self.deep.child_changed(tid, status, stream);
    }

    fn set_paused(&mut self, paused: bool) {
        if std::mem::replace(&mut self.paused, paused) != paused && self.switches.is_some() {
            self.toggled_ns = Some(clock::now_ns());
        }
        self.events.set_enabled(!paused);
    }

    fn catch_up(&mut self, stream: &mut Stream) {
        let before_ns = clock::now_ns();
        self.drainer.drain_now();
        self.work(stream);
        self.switches.iter_mut().for_each(|switches| switches.settle(before_ns, stream));
    }

    fn count(&mut self, totals: &mut Totals) {
        totals.cpu_time_ns = self.events.clocks.iter().map(|clock| clock.read()[0]).sum();
        totals.lost_samples = self.lost_by_kernel + self.dropped;
        totals.throttles = self.throttles;
        let cycles = (self.plan.trigger.kind == abi::TYPE_HARDWARE).then(|| Source::cycles(self.plan.trigger.period));
        let sources = self.plan.sources.iter().zip(&self.events.further);
        let counts = sources.map(|(source, events)| self.count_of(source, events, totals.cpu_time_ns));
        let first = cycles.and_then(|cycles| self.count_of(&cycles, &self.events.sampling, totals.cpu_time_ns));
        totals.event_counts = [first].into_iter().chain(counts).collect();
        totals.readings.concurrency_ns = self.switches.as_ref().map(Switches::concurrency_ns).unwrap_or_default();
    }

    fn finish(&mut self, stream: &mut Stream) {
        self.set_paused(true);
        self.catch_up(stream);
        self.apply_changes_until(u64::MAX, stream);
        self.deep.finish(stream);
        // A ring reports a loss with its next record, and not whose it was. Each event's own count has neither fault.
        if self.plan.has(Feature::LostCount) {
            self.lost_by_kernel = losses::of(&self.events.sampling);
        }
        let finding = losses::further(&self.plan, &self.events, self.dropped_further);
        finding.into_iter().for_each(|finding| stream.finding(finding));
    }
}
