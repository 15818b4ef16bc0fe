//! Opens the events of a plan, and weakens the plan until the kernel takes it.

use anyhow::{Result, bail};
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::abi::{Attr, Event, field};
use super::plan::{Feature, Plan};
use super::ring::Ring;
use super::source::Source;
use crate::procfs;
use crate::sampler::Whom;

/// Descriptors left for mapped files and pipes.
const SPARE_DESCRIPTORS: u64 = 96;
/// How often to start again when threads appear while their process's events are opened.
const ATTACH_ATTEMPTS: usize = 3;

#[derive(Default)]
pub struct Events {
    pub sampling: Vec<Event>,
    pub reporting: Vec<Event>,
    pub clocks: Vec<Event>,
    /// For each of [`Plan::further_sources`].
    pub further: Vec<Vec<Event>>,
    pub switches: Vec<Event>,
    /// As in [`Layout::events`](super::record::Layout::events).
    pub ids: FxHashMap<u64, u32>,
}

impl Events {
    pub fn set_enabled(&self, enabled: bool) {
        let further = self.further.iter().flatten().chain(&self.switches);
        further.chain(&self.sampling).chain(&self.clocks).for_each(|event| event.set_enabled(enabled));
    }
}

#[derive(Default)]
pub struct Rings {
    /// Each with its CPU.
    pub sampling: Vec<(u32, Ring)>,
    pub reporting: Vec<Ring>,
}

enum Refusal {
    Open(Errno),
    Map(Errno),
    /// No weaker plan helps an event that the user named.
    Source(String),
}

/// Gives up no feature older than `needed`.
pub fn open(plan: &mut Plan, whom: &Whom, needed: Feature) -> Result<(Events, Rings)> {
    let mut attempts = 0;
    loop {
        let threads = threads_of(whom);
        let events_a_cpu = 2 + plan.further_sources().len() + usize::from(plan.watches_switches());
        let descriptors = threads.len() as u64 * ((events_a_cpu * plan.cpus.len()) as u64 + 1) + SPARE_DESCRIPTORS;
        plan.keep_report_descriptors = threads.len() > 1 || descriptors <= descriptor_limit();
        let refusal = match open_all(plan, &threads) {
            Ok(opened) => {
                // A thread born meanwhile may or may not have inherited the events.
                attempts += 1;
                if attempts == ATTACH_ATTEMPTS || threads_of(whom).iter().all(|tid| threads.contains(tid)) {
                    return Ok(opened);
                }
                continue;
            }
            Err(refusal) => refusal,
        };
        let weakened = match refusal {
            Refusal::Open(Errno::ACCESS | Errno::PERM) => std::mem::take(&mut plan.with_kernel),
            Refusal::Open(Errno::INVAL | Errno::TOOBIG | Errno::NOENT | Errno::OPNOTSUPP) => {
                plan.newest > needed && plan.drop_newest_feature()
            }
            Refusal::Map(Errno::PERM | Errno::NOMEM) => plan.shrink_rings(),
            Refusal::Open(_) | Refusal::Map(_) | Refusal::Source(_) => false,
        };
        if !weakened {
            bail!(explain(&refusal, plan, whom, descriptors));
        }
    }
}

fn descriptor_limit() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

pub fn threads_of(whom: &Whom) -> Vec<Option<u32>> {
    match whom {
        Whom::Suspended(pid) => vec![Some(*pid)],
        Whom::Running(pids) => pids.iter().flat_map(|&pid| procfs::tids(pid)).map(Some).collect(),
        Whom::Everyone => vec![None],
    }
}

fn open_all(plan: &Plan, threads: &[Option<u32>]) -> Result<(Events, Rings), Refusal> {
    let (mut events, mut rings) = (Events::default(), Rings::default());
    let (sampling, reporting) = (plan.sampling_attr(), plan.report_attr());
    let sources = plan.further_sources();
    events.further.resize_with(sources.len(), Vec::new);
    for &cpu in &plan.cpus {
        rings.reporting.extend(open_on_cpu(&reporting, threads, cpu, plan.report_ring_bytes(), &mut events.reporting)?);
        if !plan.keep_report_descriptors {
            // The mapping keeps the event alive.
            events.reporting.clear();
        }
        let first = events.sampling.len();
        let ring = open_on_cpu(&sampling, threads, cpu, plan.ring_bytes(), &mut events.sampling)?;
        rings.sampling.extend(ring.map(|ring| (cpu, ring)));
        let Some(owner) = events.sampling.get(first) else { continue };
        if plan.watches_switches() {
            events.switches.extend(join_ring(owner, &plan.switch_attr(), threads, cpu)?);
        }
        for (source, opened) in sources.iter().zip(&mut events.further) {
            opened.extend(open_source(plan, source, owner, threads, cpu)?);
        }
    }
    if let Some(index) = events.further.iter().position(Vec::is_empty).filter(|_| !rings.sampling.is_empty()) {
        return Err(Refusal::Source(sources[index].explain(Errno::NODEV, plan.with_kernel)));
    }
    if sampling.sample_type & field::ID != 0 {
        for (number, opened) in (0..).zip([&events.sampling].into_iter().chain(&events.further)) {
            for event in opened {
                let too_old = |_| Refusal::Source("--event needs Linux 3.12 or later on the target".to_owned());
                events.ids.insert(event.id().map_err(too_old)?, number);
            }
        }
    }
    for &tid in threads.iter().flatten() {
        events.clocks.extend(open_one(&plan.clock_attr(), Some(tid), None)?);
    }
    if rings.sampling.is_empty() { Err(Refusal::Open(Errno::SRCH)) } else { Ok((events, rings)) }
}

/// Opens an event for each thread, all writing to one ring.
fn open_on_cpu(
    attr: &Attr,
    threads: &[Option<u32>],
    cpu: u32,
    ring_bytes: usize,
    events: &mut Vec<Event>,
) -> Result<Option<Ring>, Refusal> {
    let (owner, mut ring) = (events.len(), None);
    for &tid in threads {
        let Some(event) = open_one(attr, tid, Some(cpu))? else { continue };
        match events.get(owner) {
            None => ring = Some(Ring::map(&event, ring_bytes).map_err(Refusal::Map)?),
            Some(owner) => event.share_ring_of(owner).map_err(Refusal::Map)?,
        }
        events.push(event);
    }
    Ok(ring)
}

/// Opens the first of the source's selectors that the kernel takes on `cpu`.
fn open_source(
    plan: &Plan,
    source: &Source,
    owner: &Event,
    threads: &[Option<u32>],
    cpu: u32,
) -> Result<Vec<Event>, Refusal> {
    if source.needs_kernel() && !plan.with_kernel {
        return Err(Refusal::Source(source.explain(Errno::ACCESS, false)));
    }
    let mut outcome = Ok(Vec::new());
    for selector in source.selectors.iter().filter(|selector| selector.serves(cpu)) {
        outcome = join_ring(owner, &plan.source_attr(source, selector), threads, cpu);
        if outcome.is_ok() {
            break;
        }
    }
    outcome.map_err(|refusal| match refusal {
        Refusal::Open(error) if error != Errno::MFILE => Refusal::Source(source.explain(error, plan.with_kernel)),
        other => other,
    })
}

/// Opens an event for each thread, all writing to the ring of `owner`.
fn join_ring(owner: &Event, attr: &Attr, threads: &[Option<u32>], cpu: u32) -> Result<Vec<Event>, Refusal> {
    let opened = threads.iter().filter_map(|&tid| open_one(attr, tid, Some(cpu)).transpose());
    let join = |event: Event| event.share_ring_of(owner).map(|()| event).map_err(Refusal::Map);
    opened.map(|event| event.and_then(join)).collect()
}

/// `None` where the thread has exited or the CPU is offline.
fn open_one(attr: &Attr, tid: Option<u32>, cpu: Option<u32>) -> Result<Option<Event>, Refusal> {
    match Event::open(attr, tid, cpu) {
        Ok(event) => Ok(Some(event)),
        Err(Errno::SRCH | Errno::NODEV | Errno::NXIO) => Ok(None),
        Err(error) => Err(Refusal::Open(error)),
    }
}

fn explain(refusal: &Refusal, plan: &Plan, whom: &Whom, descriptors: u64) -> String {
    let paranoid = procfs::kernel_setting("perf_event_paranoid").unwrap_or(0);
    let permissive = if matches!(whom, Whom::Everyone) { 0 } else { 2 };
    let is_root = rustix::process::geteuid().is_root();
    match *refusal {
        Refusal::Source(ref reason) => reason.clone(),
        Refusal::Open(Errno::ACCESS | Errno::PERM) if paranoid > permissive && !is_root => format!(
            "perf events are denied, because kernel.perf_event_paranoid is {paranoid}; \
             to allow them, run on the target as root: sysctl kernel.perf_event_paranoid={}",
            permissive.min(1),
        ),
        Refusal::Open(Errno::ACCESS) if matches!(whom, Whom::Running(_)) => {
            "perf events are denied for this process; attach as its owner, or as root".to_owned()
        }
        Refusal::Open(Errno::ACCESS | Errno::PERM) => {
            "perf events are denied by a security policy; in a container, add the capability PERFMON".to_owned()
        }
        Refusal::Open(Errno::NOSYS) => "the target has no perf events; its kernel needs CONFIG_PERF_EVENTS".to_owned(),
        Refusal::Open(Errno::SRCH) => "the process exited before it could be sampled".to_owned(),
        Refusal::Open(Errno::MFILE) => format!(
            "perf events on {} CPUs need up to {descriptors} descriptors, and the limit is {}; \
             raise `ulimit -Hn` on the target",
            plan.cpus.len(),
            descriptor_limit(),
        ),
        Refusal::Open(Errno::INVAL | Errno::TOOBIG | Errno::OPNOTSUPP) if plan.newest == Feature::StackCopies => {
            "the target's perf events cannot copy stacks, which needs Linux 3.7 or later".to_owned()
        }
        Refusal::Map(Errno::PERM | Errno::NOMEM) => {
            "no locked memory is left for perf events; raise `ulimit -l` or kernel.perf_event_mlock_kb".to_owned()
        }
        Refusal::Open(error) | Refusal::Map(error) => format!("the target's kernel refuses perf events: {error}"),
    }
}
