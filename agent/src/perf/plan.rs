//! What to ask of the kernel, and what to give up when it refuses.

use prof_protocol::{Analysis, Arch, Finding};
use prof_unwind::Registers;
use rustix::process::{Resource, getrlimit};

use super::abi::{self, Attr, field, flag};
use super::source::{Selector, Source};
use crate::clock::{MILLISECOND_NS, SECOND_NS};
use crate::sampler::{Request, Whom};
use crate::{procfs, target};

/// The most that fits a record, whose size is a `u16`.
const MAX_STACK_BYTES: u64 = 65_528;
const MIN_STACK_BYTES: u64 = 4096;
/// A ring should hold this much time. A larger one takes longer to allocate.
const WANTED_RING_NS: u64 = 60 * MILLISECOND_NS;
/// A hypervisor can hold the agent's CPU up for a tenth of a second or two, while the workload's runs on. Rings
/// grow to last through that, as far as they stay this small in all.
const STALL_NS: u64 = 250 * MILLISECOND_NS;
const MAX_BYTES_FOR_STALLS: u64 = 64 << 20;
/// Where memory is short, stack copies shrink until a ring holds this much.
const NEEDED_RING_NS: u64 = 16 * MILLISECOND_NS;
/// Faults and switches come in bursts, of which a ring should hold this many.
const BURST_SAMPLES: u64 = 512;
const MAX_RING_BYTES: u64 = 16 << 20;
const MAX_BYTES_IN_ALL_RINGS: u64 = 512 << 20;
const MAX_REPORT_RING_BYTES: u64 = 256 << 10;

/// Attributes in the order in which Linux gained them. A kernel that has one has all before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Feature {
    /// 2.6.32
    Base,
    /// 2.6.38
    TimedReports,
    /// 3.7, and later on some architectures
    StackCopies,
    /// 3.12
    DummyEvent,
    /// 3.16
    InodesAndExec,
    /// 4.1
    MonotonicClock,
    /// 4.3
    SwitchRecords,
    /// 5.12
    BuildIds,
    /// 5.13
    ThreadsOnly,
    /// 6.0
    LostCount,
}

impl Feature {
    /// The feature before this one, and what is lost with this one, where a user would notice.
    fn step_down(self) -> Option<(Feature, Option<&'static str>)> {
        use Feature::*;
        Some(match self {
            LostCount => (ThreadsOnly, None),
            ThreadsOnly => (BuildIds, None),
            BuildIds => (SwitchRecords, None),
            SwitchRecords => (MonotonicClock, None),
            MonotonicClock => (InodesAndExec, Some("a common clock (times may be off by a few milliseconds)")),
            InodesAndExec => (DummyEvent, Some("inode numbers of mappings (a replaced file is told by its date)")),
            DummyEvent => (StackCopies, None),
            StackCopies => (TimedReports, Some("stack copies (callers come from frame pointers alone)")),
            TimedReports => (Base, Some("times of mappings (samples just after an exec may lack names)")),
            Base => return None,
        })
    }
}

/// What CPU time is sampled on.
#[derive(Clone, Copy, Debug)]
pub struct Trigger {
    pub kind: u32,
    pub config: u64,
    pub period: u64,
}

#[derive(Debug)]
pub struct Plan {
    pub newest: Feature,
    pub with_kernel: bool,
    pub trigger: Trigger,
    pub interval_ns: u64,
    /// What the user asked to sample on besides the trigger.
    pub sources: Vec<Source>,
    is_threading: bool,
    pub cpus: Vec<u32>,
    /// Where descriptors are short, the report rings are looked at by the clock instead.
    pub keep_report_descriptors: bool,
    locked_bytes_a_cpu: u64,
    /// The locked memory that the limits allow, until it has been tried.
    allowed_bytes_a_cpu: Option<u64>,
    inheritance: u64,
    threads_only: bool,
    waits_for_exec: bool,
    paused: bool,
    given_up: Vec<&'static str>,
    findings: Vec<Finding>,
}

impl Plan {
    pub fn new(request: &Request, sources: Vec<Source>) -> Plan {
        let mut findings = Vec::new();
        let interval_ns = permitted_interval(request.sampling.interval_ns.unwrap_or(MILLISECOND_NS), &mut findings);
        let cpus = match request.whom {
            // A launcher binds its ranks, and they must share the node's locked memory.
            Whom::Suspended(_) if request.sharers > 1 => target::usable_cpus(),
            Whom::Suspended(_) => target::reachable_cpus(),
            Whom::Running(_) | Whom::Everyone => target::online_cpus(),
        };
        let cpu_count = cpus.len().max(1) as u64;
        let is_threading = request.sampling.analysis == Analysis::Threading;
        // Among hundreds of busy threads, the agent waits long for its turn.
        let may_be_crowded = is_threading || request.sampling.analysis == Analysis::HpcPerformance;
        let ring_for = |span_ns: u64| (MAX_STACK_BYTES * span_ns.div_ceil(interval_ns).max(8)).next_power_of_two();
        let for_stalls = ring_for(STALL_NS).min(MAX_BYTES_FOR_STALLS / cpu_count / u64::from(request.sharers));
        let wanted_ring = match may_be_crowded || !sources.is_empty() {
            true => MAX_RING_BYTES,
            false => ring_for(WANTED_RING_NS).max(for_stalls),
        };
        let share = MAX_BYTES_IN_ALL_RINGS / cpu_count / u64::from(request.sharers);
        let wanted = (wanted_ring.min(MAX_RING_BYTES) * 5 / 4).min(share);
        let allowed = (lockable_bytes(request.sharers) / cpu_count).min(wanted);
        let is_root = rustix::process::geteuid().is_root();
        Plan {
            newest: Feature::LostCount,
            with_kernel: true,
            trigger: Trigger { kind: abi::TYPE_SOFTWARE, config: abi::SOFTWARE_CPU_CLOCK, period: interval_ns },
            interval_ns,
            sources,
            is_threading,
            cpus,
            keep_report_descriptors: true,
            locked_bytes_a_cpu: if is_root { wanted } else { allowed },
            allowed_bytes_a_cpu: is_root.then_some(allowed),
            inheritance: if matches!(request.whom, Whom::Everyone) { 0 } else { flag::INHERIT },
            threads_only: !request.follow_children,
            waits_for_exec: matches!(request.whom, Whom::Suspended(_)),
            paused: request.paused,
            given_up: Vec::new(),
            findings,
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.newest >= feature
    }

    /// False if nothing is left to drop.
    pub fn drop_newest_feature(&mut self) -> bool {
        let Some((older, loss)) = self.newest.step_down() else {
            return false;
        };
        self.newest = older;
        self.given_up.extend(loss);
        true
    }

    /// False if the rings are as small as they can be.
    pub fn shrink_rings(&mut self) -> bool {
        let before = self.ring_bytes() + self.report_ring_bytes();
        let allowed = self.allowed_bytes_a_cpu.take().filter(|&allowed| allowed < self.locked_bytes_a_cpu);
        self.locked_bytes_a_cpu = allowed.unwrap_or(self.locked_bytes_a_cpu / 2);
        allowed.is_some() || self.ring_bytes() + self.report_ring_bytes() < before
    }

    pub fn findings(&self) -> Vec<Finding> {
        let old_kernel = (!self.given_up.is_empty()).then(|| {
            let list = self.given_up.join("; ");
            Finding::new(
                "old-kernel",
                format!("The target's kernel lacks newer perf attributes. prof did without {list}."),
            )
        });
        self.findings.iter().cloned().chain(old_kernel).collect()
    }

    pub fn ring_bytes(&self) -> usize {
        pages_within(self.locked_bytes_a_cpu * 9 / 10).max(4 * MIN_STACK_BYTES as usize)
    }

    pub fn report_ring_bytes(&self) -> usize {
        let taken = self.ring_bytes() + 2 * rustix::param::page_size();
        pages_within(self.locked_bytes_a_cpu.saturating_sub(taken as u64).min(MAX_REPORT_RING_BYTES))
    }

    /// 0 where stacks are not copied.
    pub fn register_mask(&self) -> u64 {
        if self.has(Feature::StackCopies) { Registers::perf_mask(Arch::NATIVE) } else { 0 }
    }

    /// A sample takes this much of the ring, however shallow its stack.
    pub fn stack_bytes(&self) -> u64 {
        let samples_to_hold = NEEDED_RING_NS.div_ceil(self.interval_ns).max(4);
        (self.ring_bytes() as u64 / samples_to_hold).clamp(MIN_STACK_BYTES, MAX_STACK_BYTES) & !7
    }

    /// Whether the kernel is to report each time that a thread comes onto a CPU or leaves it.
    pub fn watches_switches(&self) -> bool {
        self.has(Feature::SwitchRecords) && (self.is_threading || self.sources.iter().any(Source::is_switches))
    }

    /// Whether each wait can be timed, with its stack and its cause. Linux 4.17 began to give the cause.
    pub fn times_waits(&self) -> bool {
        self.is_threading && self.with_kernel && self.has(Feature::SwitchRecords) && crate::kernel::is_at_least([4, 17])
    }

    /// The event whose samples give waits their stacks. It is the user's own, where there is one, because
    /// some kernels give the samples of two equal software events one id.
    pub fn wait_stack_event(&self) -> Option<u32> {
        let own = self.sources.iter().position(Source::is_switches);
        self.times_waits().then(|| 1 + own.unwrap_or(self.sources.len()) as u32)
    }

    /// The events after the trigger, in the order of their numbers.
    pub fn further_sources(&self) -> Vec<Source> {
        let mut sources = self.sources.clone();
        if let Some(event) = self.wait_stack_event() {
            sources.resize(sources.len().max(event as usize), Source::switches());
        }
        sources
    }

    pub fn sampling_attr(&self) -> Attr {
        let Trigger { kind, config, period } = self.trigger;
        self.sampling_attr_for(kind, config, period)
    }

    pub fn source_attr(&self, source: &Source, selector: &Selector) -> Attr {
        let [config, config1, config2] = selector.config;
        let attr = self.sampling_attr_for(selector.kind, config, source.period);
        let for_bursts = (self.ring_bytes() as u64 / BURST_SAMPLES).max(2 * MIN_STACK_BYTES) as u32;
        let user_stack_bytes = attr.user_stack_bytes.min(for_bursts);
        Attr { config1, config2, user_stack_bytes, flags: attr.flags | source.exclusions, ..attr }
    }

    pub fn switch_attr(&self) -> Attr {
        let attr = self.attr(abi::TYPE_SOFTWARE, abi::SOFTWARE_DUMMY, self.paused);
        let flags = attr.flags | flag::CONTEXT_SWITCH | flag::SAMPLE_ID_ALL;
        Attr { sample_type: field::TID | field::TIME, flags, ..attr }
    }

    fn sampling_attr_for(&self, kind: u32, config: u64, period: u64) -> Attr {
        let mut attr = Attr { period, read_format: abi::FORMAT_TIMES, ..self.attr(kind, config, self.paused) };
        attr.sample_type = field::IP | field::TID | field::TIME | field::CALLCHAIN;
        let has_company = self.is_threading || !self.sources.is_empty();
        if !self.sources.is_empty() || self.times_waits() {
            attr.sample_type |= field::ID;
        }
        attr.flags |= flag::WATERMARK;
        if self.inheritance == 0 && kind == abi::TYPE_SOFTWARE {
            attr.flags |= flag::EXCLUDE_IDLE;
        }
        // Waking rarely is cheap, but must leave time to drain the ring, and to stop a thread whose stack was cut.
        let wanted_bytes = self.stack_bytes() * WANTED_RING_NS.div_ceil(self.interval_ns).max(8) / 3;
        let quarter = self.ring_bytes() as u64 / 4;
        attr.wakeup_watermark = if has_company { quarter } else { wanted_bytes.min(quarter) } as u32;
        if self.has(Feature::StackCopies) {
            attr.sample_type |= field::USER_REGISTERS | field::USER_STACK;
            // Newer kernels refuse an ordinary user who leaves kernel call chains on.
            attr.flags |=
                flag::EXCLUDE_CALLCHAIN_USER | if self.with_kernel { 0 } else { flag::EXCLUDE_CALLCHAIN_KERNEL };
            (attr.user_registers, attr.user_stack_bytes) = (self.register_mask(), self.stack_bytes() as u32);
        }
        if self.has(Feature::LostCount) {
            attr.read_format |= abi::FORMAT_LOST;
        }
        attr
    }

    /// Reports forks, execs, mappings and exits at once, also while sampling is paused.
    pub fn report_attr(&self) -> Attr {
        let idle_event = if self.has(Feature::DummyEvent) { abi::SOFTWARE_DUMMY } else { abi::SOFTWARE_MAJOR_FAULTS };
        let mut attr = Attr { wakeup_watermark: 1, ..self.attr(abi::TYPE_SOFTWARE, idle_event, false) };
        attr.sample_type = field::TID | field::TIME;
        attr.flags |= flag::WATERMARK | flag::MMAP | flag::COMM | flag::TASK;
        attr.flags |= self.flag_if(Feature::TimedReports, flag::SAMPLE_ID_ALL);
        attr.flags |= self.flag_if(Feature::InodesAndExec, flag::MMAP2 | flag::COMM_EXEC);
        attr.flags |= self.flag_if(Feature::BuildIds, flag::BUILD_ID);
        attr
    }

    /// Counts CPU time on any CPU. Being a clock, it counts kernel time even for an ordinary user.
    pub fn clock_attr(&self) -> Attr {
        self.attr(abi::TYPE_SOFTWARE, abi::SOFTWARE_TASK_CLOCK, self.paused)
    }

    fn attr(&self, kind: u32, config: u64, paused: bool) -> Attr {
        let mut flags = self.inheritance | self.flag_if(Feature::MonotonicClock, flag::USE_CLOCKID);
        if self.threads_only && self.inheritance != 0 {
            flags |= self.flag_if(Feature::ThreadsOnly, flag::INHERIT_THREAD);
        }
        if !self.with_kernel {
            flags |= flag::EXCLUDE_KERNEL | flag::EXCLUDE_HYPERVISOR;
        }
        if paused {
            flags |= flag::DISABLED;
        } else if self.waits_for_exec {
            flags |= flag::DISABLED | flag::ENABLE_ON_EXEC;
        }
        let clock = if self.has(Feature::MonotonicClock) { libc::CLOCK_MONOTONIC } else { 0 };
        Attr { kind, config, flags, clock, ..Attr::default() }
    }

    fn flag_if(&self, feature: Feature, flag: u64) -> u64 {
        if self.has(feature) { flag } else { 0 }
    }
}

/// The largest ring within `bytes`, and at least a page.
fn pages_within(bytes: u64) -> usize {
    (1usize << bytes.max(1).ilog2()).max(rustix::param::page_size())
}

/// The user's allowance, which all the user's collections share, and the process's own limit.
fn lockable_bytes(sharers: u32) -> u64 {
    let allowance = procfs::kernel_setting("perf_event_mlock_kb").unwrap_or(516).max(0) as u64 * 1024;
    let share = allowance * target::online_cpus().len() as u64 / u64::from(sharers);
    share.saturating_add(getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX))
}

/// The kernel enforces its cap tick by tick, so a rate just below it is still throttled.
fn permitted_interval(asked_ns: u64, findings: &mut Vec<Finding>) -> u64 {
    let cap = procfs::kernel_setting("perf_event_max_sample_rate").filter(|&cap| cap > 0).unwrap_or(100_000) as u64;
    let shortest_ns = (2 * SECOND_NS / cap).max(10_000);
    if asked_ns < shortest_ns {
        let milliseconds = |ns: u64| ns as f64 / MILLISECOND_NS as f64;
        let message = format!(
            "Samples are {} ms apart and not {} ms, because the target's kernel allows {cap} a second. \
             To raise that, run there as root: sysctl kernel.perf_event_max_sample_rate={}",
            milliseconds(shortest_ns),
            milliseconds(asked_ns),
            (2 * SECOND_NS / asked_ns.max(1)).max(100_000),
        );
        findings.push(Finding::new("interval-raised", message));
    }
    asked_ns.max(shortest_ns)
}
