//! What a session needs of a sampler, and the choice between the two.

use anyhow::{Result, bail};
use prof_protocol::{Event, Finding, Sampling, Totals};

use crate::inbox::Waker;
use crate::observer::Observer;
use crate::perf::PerfSampler;
use crate::ptrace::PtraceSampler;
use crate::stream::Stream;

/// Whom to sample.
#[derive(Clone, Debug)]
pub enum Whom {
    /// A child that waits to exec. Sampling begins with the exec.
    Suspended(u32),
    /// Running processes, with all their threads.
    Running(Vec<u32>),
    Everyone,
}

#[derive(Clone)]
pub struct Request<'a> {
    pub whom: Whom,
    pub sampling: &'a Sampling,
    /// New threads are always followed, and new processes if this is set.
    pub follow_children: bool,
    pub paused: bool,
    /// How many collections share this machine's limits, as the ranks on a node do.
    pub sharers: u32,
    /// Makes the session call [`Sampler::work`] soon.
    pub waker: Waker,
    pub observer: Observer,
}

pub struct Description {
    pub kind: prof_protocol::Sampler,
    pub events: Vec<Event>,
    pub kernel_sampled: bool,
    /// What was given up to make it work here.
    pub findings: Vec<Finding>,
}

/// All methods run on the session's thread, the only one that waits for children or traces them.
/// Times are those of [`crate::clock::now_ns`].
pub trait Sampler {
    fn describe(&self) -> Description;

    /// When `work` is next needed, if no waker or child asks for it sooner.
    fn due_ns(&self) -> Option<u64>;

    /// Records what there is to record. Called each time that the session wakes.
    fn work(&mut self, stream: &mut Stream);

    /// A status from `waitpid(-1, __WALL)`, for any child or tracee.
    fn child_changed(&mut self, tid: u32, status: i32, stream: &mut Stream);

    fn set_paused(&mut self, paused: bool);

    /// Records all that has been sampled up to now.
    fn catch_up(&mut self, stream: &mut Stream);

    /// Brings the mappings of a thread's process up to date, where `catch_up` does not.
    fn learn_code(&mut self, _pid: u32, _tid: u32, _stream: &mut Stream) {}

    /// Fills in `cpu_time_ns`, `lost_samples`, `throttles`, `event_counts` and `readings`.
    fn count(&mut self, totals: &mut Totals);

    /// Records the rest and lets go of every process. Only `count` and `child_changed` are called afterwards.
    fn finish(&mut self, stream: &mut Stream);
}

pub fn start(request: &Request) -> Result<Box<dyn Sampler>> {
    Ok(crate::analysis::extend(choose(request)?, request))
}

fn choose(request: &Request) -> Result<Box<dyn Sampler>> {
    use prof_protocol::Sampler::{Perf, Ptrace};
    let refusal = match request.sampling.sampler {
        Some(Ptrace) if !request.sampling.events.is_empty() => {
            bail!("--event needs perf events; leave out --sampler ptrace")
        }
        Some(Ptrace) => return Ok(Box::new(PtraceSampler::start(request, None)?)),
        chosen => match PerfSampler::start(request) {
            Ok(sampler) => return Ok(Box::new(sampler)),
            Err(refusal) if chosen.is_some() || !request.sampling.events.is_empty() => return Err(refusal),
            // ptrace would show an ordinary user's own processes, and call that the whole system.
            Err(refusal) if matches!(request.whom, Whom::Everyone) && !rustix::process::geteuid().is_root() => {
                return Err(refusal);
            }
            Err(refusal) => refusal,
        },
    };
    match PtraceSampler::start(request, Some(&refusal)) {
        Ok(sampler) => Ok(Box::new(sampler)),
        Err(second_refusal) => {
            // Perf events that cannot copy stacks are better than nothing.
            let insisting = Sampling { sampler: Some(Perf), ..request.sampling.clone() };
            match PerfSampler::start(&Request { sampling: &insisting, ..request.clone() }) {
                Ok(sampler) => Ok(Box::new(sampler)),
                Err(_) => bail!("{refusal:#}\nNor can the ptrace sampler run: {second_refusal:#}"),
            }
        }
    }
}
