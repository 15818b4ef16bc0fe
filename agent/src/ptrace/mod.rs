//! The sampler for targets without perf events. At each tick it stops the threads that are
//! running, unwinds each, and weights it by the CPU time that it has used since its last sample.

mod calls;
mod context;
mod family;
mod memory;
mod pace;
mod privileged;
mod process;
mod remainder;
mod stopper;
mod sys;
mod thread;

use std::io;

use anyhow::{Context as _, Result};
use prof_protocol::raw::Location;
use prof_protocol::{Event, Finding, OsBytes, Totals, Unit};
use prof_record::Taken;
use rustc_hash::FxHashSet;

use family::Family;
pub use memory::RemoteMemory;
pub use pace::Pace;
use process::News;
pub use stopper::{Stopped, Stopper};

use crate::clock::{self, MILLISECOND_NS};
use crate::meter::Meter;
use crate::observer::{Change, Observer};
use crate::procfs::{self, Stat};
use crate::sampler::{Description, Request, Sampler, Whom};
use crate::stream::Stream;

const DEFAULT_INTERVAL_NS: u64 = 6 * MILLISECOND_NS;
/// Below this, a thread would hardly run between its stops.
const MIN_INTERVAL_NS: u64 = 100_000;
/// How much is kept of a stack that is to be unwound again.
const COPIED_STACK_BYTES: usize = 64 << 10;
/// Looking for running threads takes at most this part of the agent's time.
const LOOKING_COST_DIVISOR: u64 = 4;

pub struct PtraceSampler {
    stopper: Stopper,
    sampling: Sampling,
    pace: Pace,
    tick_ns: u64,
    meter: Meter,
    fallback: Option<Finding>,
    /// The names of programs that the user was told could not be traced.
    refused: FxHashSet<OsBytes>,
}

/// What turns a stopped thread into a sample.
struct Sampling {
    family: Family,
    observer: Observer,
    period_ns: u64,
    /// Whether the next tick only notes the CPU time used so far, as after a pause.
    is_resuming: bool,
    is_founded: bool,
    /// The CPU time that threads were seen to use.
    seen_ns: u64,
    frames: Vec<Location>,
}

/// Whether this process may trace `pid`.
pub fn check(pid: u32) -> Result<()> {
    sys::probe().context(
        "ptrace is denied, as by a container's seccomp filter; start the container with --cap-add SYS_PTRACE",
    )?;
    let opened = procfs::tids(pid).into_iter().map(RemoteMemory::open).reduce(|first, next| first.or(next));
    opened.transpose().map(drop).with_context(|| match procfs::kernel_setting("yama/ptrace_scope") {
        Some(scope @ 1..) => format!(
            "pid {pid} may not be traced, as kernel.yama.ptrace_scope is {scope}; run prof as root, or set that to 0 \
             (1 is enough for a program that prof launches)"
        ),
        _ => format!("pid {pid} may not be traced; run prof as root, or as the user that the process runs as"),
    })
}

fn fallback_finding(perf_refusal: &anyhow::Error, period_ns: u64) -> Finding {
    let interval_ms = period_ns as f64 / MILLISECOND_NS as f64;
    let message =
        format!("prof sampled with ptrace, every {interval_ms} ms and without kernel stacks: {perf_refusal:#}");
    Finding::new("fallback-sampler", message)
}

impl PtraceSampler {
    /// `perf_refusal` is why the other sampler was not used, unless the user chose this one.
    pub fn start(request: &Request, perf_refusal: Option<&anyhow::Error>) -> Result<Self> {
        match &request.whom {
            Whom::Suspended(pid) => check(*pid)?,
            Whom::Running(pids) => pids.first().map_or(Ok(()), |&pid| check(pid))?,
            Whom::Everyone => check(std::process::id())?,
        }
        let interval_ns = request.sampling.interval_ns;
        let period_ns = interval_ns.unwrap_or(DEFAULT_INTERVAL_NS).max(MIN_INTERVAL_NS);
        let (now_ns, family) = (clock::now_ns(), Family::new(request));
        // The shell that became the agent had children too.
        let meter = Meter::new(now_ns, request.paused, family.times());
        Ok(PtraceSampler {
            stopper: Stopper::default(),
            sampling: Sampling {
                family,
                observer: request.observer.clone(),
                period_ns,
                is_resuming: request.paused || !matches!(request.whom, Whom::Suspended(_)),
                is_founded: false,
                seen_ns: 0,
                frames: Vec::new(),
            },
            pace: Pace::new(period_ns, interval_ns.is_none()),
            tick_ns: now_ns,
            meter,
            fallback: perf_refusal.map(|refusal| fallback_finding(refusal, period_ns)),
            refused: FxHashSet::default(),
        })
    }

    fn tick(&mut self, now_ns: u64, stream: &mut Stream) {
        let Sampling { family, observer, is_resuming, is_founded, seen_ns, .. } = &mut self.sampling;
        let mut news = News { time_ns: now_ns, observer, stream };
        if !std::mem::replace(is_founded, true) {
            family.found(&mut news);
            if *is_resuming {
                self.meter = Meter::new(now_ns, self.meter.is_paused(), family.times());
            }
        }
        family.discover(&mut news);
        let is_sampling = !self.meter.is_paused() && !std::mem::take(is_resuming);
        let mut refusals = Vec::new();
        let mut gone = Vec::new();
        for (&tid, thread) in
            family.threads.iter_mut().filter(|(tid, _)| !self.stopper.is_busy_with(**tid)).collect::<Vec<_>>()
        {
            let Some(before) = thread.update(tid, clock::now_ns()) else {
                gone.push(tid);
                continue;
            };
            if !is_sampling {
                thread.write_off();
                continue;
            }
            *seen_ns += thread.usage.running_ns.saturating_sub(before.running_ns);
            // Where only ticks are counted, no change does not mean that it did not run.
            let has_run = thread.usage != before || before.turns == 0;
            match has_run.then(|| Stat::read_thread(thread.pid, tid)).flatten().map(|stat| stat.state) {
                Some(b'R') => refusals.extend(self.stopper.request(tid).err().map(|error| (tid, error))),
                Some(b'Z' | b'X') => gone.push(tid),
                _ => _ = thread.look(now_ns),
            }
        }
        gone.into_iter().for_each(|tid| family.bury(tid, &mut news));
        refusals.into_iter().for_each(|(tid, error)| self.explain_refusal(tid, &error, stream));
    }

    fn explain_refusal(&mut self, tid: u32, error: &io::Error, stream: &mut Stream) {
        let family = &mut self.sampling.family;
        let Some(thread) = family.threads.get_mut(&tid) else { return };
        thread.write_off();
        let Some(process) = family.processes.get_mut(&thread.pid) else { return };
        if error.kind() != io::ErrorKind::PermissionDenied
            || process.is_refused
            || matches!(family.whom, Whom::Everyone)
        {
            return;
        }
        let status = procfs::status(tid);
        let field = |label| procfs::labelled(&status, label).unwrap_or_default();
        // A thread that is exiting is refused too, and has no memory left.
        let (false, Some(name)) = (field("VmSize").is_empty(), procfs::thread_name(thread.pid, thread.pid)) else {
            return;
        };
        let finding = match field("TracerPid") {
            // Another tracer has just let go.
            "0" if RemoteMemory::open(tid).is_ok() => return,
            "0" => Finding::new(
                "setuid",
                format!(
                    "{name} is setuid or otherwise privileged. It kept its privileges and ran unsampled. To sample it, \
                     run prof as root."
                ),
            ),
            tracer => {
                Finding::new("already-traced", format!("{name} ran unsampled while pid {tracer} was tracing it."))
            }
        };
        process.is_refused = true;
        if self.refused.insert(name) {
            stream.finding(finding);
        }
    }
}

impl Sampling {
    fn sample(&mut self, tid: u32, stopped: &mut Stopped, stream: &mut Stream) -> Option<()> {
        let (thread, time_ns) = (self.family.threads.get_mut(&tid)?, clock::now_ns());
        let before = thread.update(tid, time_ns)?;
        self.seen_ns += thread.usage.running_ns.saturating_sub(before.running_ns);
        // It was only queued for a CPU after a wait, so its time went elsewhere.
        if stopped.has_waited && thread.usage.turns != before.turns {
            thread.look(time_ns);
            return None;
        }
        let weight = Some(thread.charge(time_ns, self.period_ns)).filter(|&weight| weight > 0)?;
        let (pid, stat) = (thread.pid, Stat::read(tid)?);
        let mut news = News { time_ns, observer: &self.observer, stream };
        self.family.processes.get_mut(&pid)?.refresh(pid, tid, &stat, &mut news);
        if stat.name != thread.name {
            thread.name = stat.name.clone();
            news.tell(Change::Rename { pid, tid, name: stat.name });
        }
        self.frames.clear();
        let ending = stream.recorder.unwind(pid, time_ns, &stopped.registers, &mut stopped.memory, &mut self.frames);
        let taken = Taken { time_ns, pid, tid, cpu: stat.cpu, event: 0, weight };
        let copy = || stopped.memory.bytes_from(stopped.registers.sp(), COPIED_STACK_BYTES);
        stream.record_unwound(taken, (&self.frames, 0), ending, &stopped.registers, copy);
        Some(())
    }
}

impl Sampler for PtraceSampler {
    fn describe(&self) -> Description {
        Description {
            kind: prof_protocol::Sampler::Ptrace,
            events: vec![Event { name: "cpu-clock".to_owned(), unit: Unit::CpuTime, period: self.sampling.period_ns }],
            kernel_sampled: false,
            findings: self.fallback.iter().cloned().collect(),
        }
    }

    fn due_ns(&self) -> Option<u64> {
        Some(self.tick_ns)
    }

    fn work(&mut self, stream: &mut Stream) {
        let now_ns = clock::now_ns();
        if now_ns >= self.tick_ns {
            self.tick(now_ns, stream);
            self.tick_ns = now_ns
                + self.pace.next_ns().max((clock::now_ns() - now_ns).min(DEFAULT_INTERVAL_NS) * LOOKING_COST_DIVISOR);
        }
    }

    fn child_changed(&mut self, tid: u32, status: i32, stream: &mut Stream) {
        let (start_ns, is_paused) = (clock::now_ns(), self.meter.is_paused());
        self.stopper.child_changed(tid, status, |stopped| {
            if !is_paused && self.sampling.sample(tid, stopped, stream).is_some() {
                self.pace.spent(clock::now_ns() - start_ns);
            }
        });
        self.stopper.take_findings().into_iter().for_each(|finding| stream.finding(finding));
    }

    fn set_paused(&mut self, paused: bool) {
        if paused != self.meter.is_paused() {
            self.meter.toggle(clock::now_ns(), self.sampling.family.times());
            self.sampling.is_resuming = true;
        }
    }

    fn catch_up(&mut self, _stream: &mut Stream) {}

    fn learn_code(&mut self, pid: u32, tid: u32, stream: &mut Stream) {
        let Sampling { family, observer, .. } = &mut self.sampling;
        if let (Some(process), Some(stat)) = (family.processes.get_mut(&pid), Stat::read(tid)) {
            process.refresh(pid, tid, &stat, &mut News { time_ns: clock::now_ns(), observer, stream });
        }
    }

    /// The count by process misses children that nobody waited for, and that by thread misses short threads.
    fn count(&mut self, totals: &mut Totals) {
        let (user_ns, system_ns) = self.meter.used_until(self.sampling.family.times());
        totals.cpu_time_ns = self.sampling.seen_ns.max(user_ns + system_ns);
    }

    fn finish(&mut self, stream: &mut Stream) {
        self.stopper.release_all();
        let Sampling { family, observer, .. } = &mut self.sampling;
        let gone: Vec<u32> = family.threads.keys().copied().filter(|&tid| Stat::read(tid).is_none()).collect();
        let mut news = News { time_ns: clock::now_ns(), observer, stream };
        gone.into_iter().for_each(|tid| family.bury(tid, &mut news));
    }
}
