//! A sampler at work, with the notes and totals that go into the stream beside its samples.

use prof_protocol::link::AgentLink;
use prof_protocol::{AgentMessage, Collect, End, Finding, Note, Progress, Start, Totals, Unit};

use crate::clock::{self, MILLISECOND_NS};
use crate::meter::Meter;
use crate::sampler::Sampler;
use crate::stream::Stream;
use crate::subject::Subject;
use crate::{files, procfs, target};

/// Under a second, so that a crash costs less than one.
const FLUSH_EVERY_NS: u64 = 900 * MILLISECOND_NS;
/// A job's ranks share a file server, which then gets 50 writes a second from all of them.
const FLUSH_EVERY_NS_A_RANK: u64 = 20 * MILLISECOND_NS;
/// The host takes a longer silence for a stuck agent.
const MAX_FLUSH_EVERY_NS: u64 = 15_000 * MILLISECOND_NS;
/// Less CPU time than this gives no useful profile at the default interval.
const LITTLE_WORK_NS: u64 = 100 * MILLISECOND_NS;

pub struct Recording {
    pub sampler: Box<dyn Sampler>,
    pub stream: Stream,
    pub meter: Meter,
    pub start: Box<Start>,
    link: AgentLink,
    whole_system: bool,
    stolen_before_ns: u64,
    flush_every_ns: u64,
    next_flush_ns: u64,
}

impl Recording {
    pub fn new(
        sampler: Box<dyn Sampler>,
        collect: &Collect,
        subject: &Subject,
        link: &AgentLink,
        files: &files::Service,
    ) -> Self {
        let (description, target) = (sampler.describe(), target::describe());
        let whole_system = collect.whole_system || subject.pid().is_none();
        let usable_cpus = if whole_system { target.logical_cpus } else { target::usable_cpus().len() as u32 };
        let times = if whole_system { procfs::machine_times() } else { subject.times(false) };
        let start_ns = clock::now_ns();
        let mut stream = Stream::new(start_ns, collect.data_limit, link.clone(), files.clone());
        stream.only_pid = subject.pid().filter(|_| !collect.follow_children && !whole_system);
        let start = Box::new(Start {
            target,
            unix_time_ns: clock::unix_ns(start_ns),
            analysis: collect.sampling.analysis,
            sampler: description.kind,
            events: description.events,
            scope: subject.scope(),
            kernel_sampled: description.kernel_sampled,
            usable_cpus,
            rank: collect.rank,
        });
        stream.note(Note::Start(start.clone()));
        if collect.sampling.raw_stacks {
            stream.keep_raw_stacks();
        }
        description.findings.into_iter().for_each(|finding| stream.finding(finding));
        if collect.start_paused {
            stream.note(Note::Paused { time_ns: 0 });
        }
        let meter = Meter::new(start_ns, collect.start_paused, times);
        let (rank, ranks) = collect.rank.map_or((0, 1), |it| (it.index, it.job_size.unwrap_or(collect.ranks_on_node)));
        let flush_every_ns = (u64::from(ranks) * FLUSH_EVERY_NS_A_RANK).clamp(FLUSH_EVERY_NS, MAX_FLUSH_EVERY_NS);
        // Ranks start together, and should not write together.
        let next_flush_ns = start_ns + flush_every_ns - u64::from(rank) * FLUSH_EVERY_NS_A_RANK % flush_every_ns;
        Recording {
            sampler,
            stream,
            meter,
            start,
            link: link.clone(),
            whole_system,
            stolen_before_ns: procfs::stolen_ns(),
            flush_every_ns,
            next_flush_ns,
        }
    }

    /// Tells the host, once the workload runs.
    pub fn announce(&mut self) {
        self.link.send(AgentMessage::Started(self.start.clone()));
        self.stream.flush();
        self.stream.note(Note::Start(self.start.clone()));
    }

    pub fn due_ns(&self) -> u64 {
        self.sampler.due_ns().map_or(self.next_flush_ns, |due_ns| due_ns.min(self.next_flush_ns))
    }

    pub fn work(&mut self, now_ns: u64) {
        if now_ns >= self.next_flush_ns {
            self.flush(false);
        } else {
            self.sampler.work(&mut self.stream);
            self.stream.offer_modules();
        }
    }

    pub fn flush(&mut self, has_news: bool) {
        self.sampler.catch_up(&mut self.stream);
        let totals = self.totals();
        let samples = self.stream.recorder.encoder.samples();
        if has_news || self.stream.thinning.can_afford_frame(totals.elapsed_ns) {
            self.stream.note(Note::Totals(totals.clone()));
            self.stream.flush();
        }
        self.next_flush_ns = clock::now_ns() + self.flush_every_ns;
        self.link.send(AgentMessage::Progress(Box::new(Progress { totals, samples, paused: self.meter.is_paused() })));
    }

    pub fn set_paused(&mut self, paused: bool, subject: &Subject) {
        if paused != self.meter.is_paused() {
            self.sampler.set_paused(paused);
            self.meter.toggle(clock::now_ns(), self.times(subject, true));
            let time_ns = self.elapsed_ns();
            self.stream.note(if paused { Note::Paused { time_ns } } else { Note::Resumed { time_ns } });
        }
    }

    pub fn mark(&mut self, label: String) {
        let time_ns = self.elapsed_ns();
        self.stream.note(Note::Mark { time_ns, label });
    }

    pub fn elapsed_ns(&self) -> u64 {
        clock::now_ns() - self.meter.start_ns
    }

    /// Ends the sampling, and sends all samples. `living` is as for [`Subject::times`].
    pub fn stop(&mut self, subject: &Subject, living: bool) {
        let elapsed = self.meter.totals(clock::now_ns());
        self.sampler.finish(&mut self.stream);
        self.stream.stop_waiting_for_tables(u64::MAX);
        let mut totals = Totals { elapsed_ns: elapsed.elapsed_ns, paused_ns: elapsed.paused_ns, ..self.totals() };
        let (user_ns, system_ns) = self.meter.used_until(self.times(subject, living));
        // Perf's clocks run on while a hypervisor has the CPU. The scheduler's count does not, but misses
        // children that nobody waited for.
        let stolen_ns = procfs::stolen_ns().saturating_sub(self.stolen_before_ns);
        // Of a living process, `/proc` rounds user and system time down to ticks.
        let rounding_ns = 2 * procfs::tick_ns() * (self.meter.toggles().div_ceil(2) + u64::from(living));
        totals.cpu_time_ns -= totals.cpu_time_ns.saturating_sub(user_ns + system_ns + rounding_ns).min(stolen_ns);
        // The kernel splits CPU time by ticks, so only the proportion is taken from there.
        let system_share = (user_ns + system_ns > 0).then(|| system_ns as f64 / (user_ns + system_ns) as f64);
        totals.system_time_ns = system_share.map(|share| (share * totals.cpu_time_ns as f64) as u64);
        let children_ns = (user_ns + system_ns).saturating_sub(totals.cpu_time_ns);
        if self.stream.only_pid.is_some() && totals.cpu_time_ns < LITTLE_WORK_NS && children_ns > LITTLE_WORK_NS {
            let message = format!(
                "The work was done in child processes, which used {:.3} s of CPU time and were not sampled. \
                 Leave out --no-follow-child.",
                clock::seconds(children_ns)
            );
            self.stream.finding(Finding::new("work-in-children", message));
        }
        self.stream.note(Note::Totals(totals));
        self.stream.offer_modules();
    }

    pub fn conclude(&mut self, findings: Vec<Finding>, end: End) {
        findings.into_iter().chain(self.stream.thinning.finding()).for_each(|finding| self.stream.finding(finding));
        self.stream.note(Note::End(end));
        self.stream.flush();
    }

    fn times(&self, subject: &Subject, living: bool) -> (u64, u64) {
        if self.whole_system { procfs::machine_times() } else { subject.times(living) }
    }

    fn totals(&mut self) -> Totals {
        let mut totals = self.meter.totals(clock::now_ns());
        self.sampler.count(&mut totals);
        totals.threads = self.stream.recorder.threads_seen();
        if self.whole_system {
            let (user_ns, system_ns) = self.meter.used_until(procfs::machine_times());
            totals.cpu_time_ns = user_ns + system_ns;
        } else if let Some(event) = self.start.events.first().filter(|event| event.unit == Unit::CpuTime) {
            totals.cpu_time_ns = totals.cpu_time_ns.saturating_sub(self.stream.foreign_weight * event.period);
        }
        totals
    }
}
