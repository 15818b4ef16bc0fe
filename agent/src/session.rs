//! One collection: starts it, obeys the host and the clock, and decides when it is over.

use prof_protocol::{
    AgentMessage, Collect, Control, End, Exit, Failure, FailureKind, Finding, HostMessage, StopReason,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::clock::{self, MILLISECOND_NS, SECOND_NS};
use crate::host::{Host, timed};
use crate::inbox::Input;
use crate::lingering::{self, Lingering, Verdict};
use crate::names;
use crate::observer::Observer;
use crate::procfs::Stat;
use crate::recording::Recording;
use crate::sampler::{self, Request};
use crate::subject::Subject;
use crate::sys::{self, Waited};
use crate::workload::Forwarder;

/// Between `SIGTERM` and `SIGKILL`, and for the descendants of an interrupted workload.
const GRACE_NS: u64 = 5 * SECOND_NS;
/// How often to look at processes whose end sends the agent no signal.
const LOOK_EVERY_NS: u64 = 100 * MILLISECOND_NS;

struct Session<'a> {
    host: &'a mut Host,
    collect: &'a Collect,
    subject: Subject,
    recording: Recording,
    observer: Observer,
    forwarder: Forwarder,
    /// Every signal that prof passed on or sent.
    sent: Vec<i32>,
    interrupted_ns: Option<u64>,
    resume_ns: Option<u64>,
    look_ns: Option<u64>,
    has_children: bool,
    lingering: Option<Lingering>,
    findings: Vec<Finding>,
}

pub fn run(host: &mut Host, collect: &Collect) -> Result<(), Failure> {
    let mut subject = Subject::prepare(collect, &host.link)?;
    // Only now, since the workload inherits all that the agent had at the fork.
    host.let_go_of_inherited();
    for resource in [Resource::Nofile, Resource::Memlock] {
        let limit = getrlimit(resource);
        let _ = setrlimit(resource, Rlimit { current: limit.maximum, ..limit });
    }
    sys::wake_promptly();

    let observer = Observer::new(matches!(subject, Subject::Launched(_)) && !collect.whole_system);
    let request = Request {
        whom: subject.whom(collect),
        sampling: &collect.sampling,
        follow_children: collect.follow_children,
        paused: collect.start_paused,
        sharers: collect.ranks_on_node.max(1),
        waker: host.inbox.waker.clone(),
        observer: observer.clone(),
    };
    let refusal = |error| Failure { kind: FailureKind::Other, message: format!("cannot sample: {error:#}") };
    let sampler = timed("starting the sampler", || sampler::start(&request)).map_err(refusal)?;
    let mut recording = Recording::new(sampler, collect, &subject, &host.link, &host.files);
    if let Subject::Launched(workload) = &mut subject {
        timed("launching", || workload.release())?;
    }
    recording.announce();
    let start_ns = recording.meter.start_ns;
    let mut session = Session {
        look_ns: matches!(subject, Subject::Attached(_)).then_some(start_ns),
        resume_ns: collect.resume_after_ns.map(|after_ns| start_ns.saturating_add(after_ns)),
        host,
        collect,
        subject,
        recording,
        observer,
        forwarder: Forwarder::default(),
        sent: Vec::new(),
        interrupted_ns: None,
        has_children: true,
        lingering: None,
        findings: Vec::new(),
    };
    let reason = timed("sampling", || session.sample());
    timed("finishing", || session.finish(reason));
    if collect.rank.is_some() {
        session.escort();
    }
    Ok(())
}

impl Session<'_> {
    fn sample(&mut self) -> StopReason {
        let deadline_ns =
            self.collect.duration_ns.map(|duration_ns| self.recording.meter.start_ns.saturating_add(duration_ns));
        loop {
            let due =
                [Some(self.recording.due_ns()), deadline_ns, self.resume_ns, self.look_ns, self.forwarder.due_ns()];
            let inputs = self.host.wait(due.into_iter().flatten().min());
            if let Some(reason) = inputs.into_iter().fold(None, |reason, input| self.obey(input).or(reason)) {
                return reason;
            }
            let now_ns = clock::now_ns();
            self.recording.work(now_ns);
            if let Subject::Launched(workload) = &self.subject {
                self.forwarder.forward_due(now_ns, workload);
            }
            if self.resume_ns.take_if(|resume_ns| *resume_ns <= now_ns).is_some() {
                self.recording.set_paused(false, &self.subject);
            }
            if self.look_ns.is_some_and(|look_ns| look_ns <= now_ns)
                && let Some(reason) = self.look_at_subject(now_ns)
            {
                return reason;
            }
            if deadline_ns.is_some_and(|deadline_ns| deadline_ns <= now_ns) {
                return StopReason::Duration;
            }
        }
    }

    fn obey(&mut self, input: Input) -> Option<StopReason> {
        let is_local = self.host.is_local();
        match input {
            Input::Signal(libc::SIGCHLD) => self.reap(),
            Input::Signal(signal) if is_local => {
                // The workload may be dead of it before the host's word arrives.
                self.note_signal(signal);
                self.forwarder.agent_got(signal, clock::now_ns());
            }
            Input::Signal(libc::SIGTERM) | Input::HostLost | Input::Host(HostMessage::Goodbye) => {
                return Some(StopReason::Detached);
            }
            Input::Host(HostMessage::Control(control)) => return self.control(control),
            Input::Host(HostMessage::Tables { module, debug_frame }) => {
                self.recording.stream.take_tables(&module, debug_frame)
            }
            Input::Signal(_) | Input::Host(_) => {}
        }
        None
    }

    fn control(&mut self, control: Control) -> Option<StopReason> {
        let is_signal = matches!(control, Control::Signal(_));
        match control {
            Control::Stop => return Some(StopReason::Stopped),
            Control::Detach => return Some(StopReason::Detached),
            Control::Pause | Control::Resume => {
                self.resume_ns = None;
                self.recording.set_paused(control == Control::Pause, &self.subject);
            }
            Control::Mark(label) => self.recording.mark(label),
            Control::Report => {}
            Control::Signal(signal) => {
                self.note_signal(signal.into());
                let Subject::Launched(workload) = &self.subject else {
                    return self.interrupted_ns.map(|_| StopReason::Interrupted);
                };
                self.forwarder.host_got(signal.into(), clock::now_ns(), workload);
            }
        }
        self.recording.flush(true);
        if !is_signal {
            self.host.link.send(AgentMessage::Obeyed);
        }
        None
    }

    fn note_signal(&mut self, signal: i32) {
        if !self.sent.contains(&signal) {
            self.sent.push(signal);
        }
        if !matches!(signal, libc::SIGUSR1 | libc::SIGUSR2 | libc::SIGALRM | libc::SIGXCPU) {
            self.interrupted_ns = Some(clock::now_ns());
        }
    }

    fn reap(&mut self) {
        loop {
            match sys::wait_any() {
                Waited::Changed { tid, status } => {
                    self.recording.sampler.child_changed(tid, status, &mut self.recording.stream);
                    if let Some(exit) = sys::exit_of(status) {
                        self.exited(tid, exit);
                    }
                }
                Waited::NothingNew => return,
                Waited::NoChildren => return self.has_children = false,
            }
        }
    }

    fn exited(&mut self, pid: u32, exit: Exit) {
        self.observer.reaped(pid, exit);
        if let Subject::Launched(workload) = &mut self.subject {
            let now_ns = clock::now_ns();
            if pid == workload.pid {
                workload.ended.get_or_insert((exit, now_ns));
            }
            self.look_ns = workload.ended.map(|_| now_ns);
        }
    }

    fn look_at_subject(&mut self, now_ns: u64) -> Option<StopReason> {
        self.look_ns = Some(now_ns + LOOK_EVERY_NS);
        let ended = if self.interrupted_ns.is_some() { StopReason::Interrupted } else { StopReason::WorkloadExited };
        let workload = match &self.subject {
            Subject::Launched(workload) if self.collect.follow_children && self.has_children => workload,
            Subject::Attached(process) => {
                let is_same = |now: &Stat| now.is_alive() && now.start_ticks == process.start_ticks;
                return Stat::read(process.pid).filter(is_same).is_none().then_some(ended);
            }
            _ => return Some(ended),
        };
        let processes = workload.processes();
        self.has_children = !processes.is_empty();
        // A shell's background jobs ignore Ctrl-C, so waiting long for them would only look like a hang.
        let patience_ns = if self.sent.contains(&libc::SIGINT) { SECOND_NS } else { GRACE_NS };
        if self.interrupted_ns.is_some_and(|since_ns| now_ns > since_ns + patience_ns) {
            self.findings.extend(lingering::left_running(&processes, "they outlived the signal that ended the run"));
            return Some(ended);
        }
        match self.lingering.get_or_insert_with(|| Lingering::new(now_ns)).judge(&processes, now_ns) {
            Verdict::Wait { notice } => {
                notice.into_iter().for_each(|notice| self.host.link.send(AgentMessage::Notice(notice)))
            }
            Verdict::End(StopReason::WorkloadExited, _) => return Some(ended),
            Verdict::End(reason, finding) => {
                self.findings.extend(finding);
                return Some(reason);
            }
        }
        None
    }

    fn finish(&mut self, reason: StopReason) {
        self.recording.stop(&self.subject, self.has_children);
        let (elapsed_ns, mut census) = (self.recording.elapsed_ns(), self.observer.census());
        let (mut exit, is_rank) = (None, self.collect.rank.is_some());
        self.findings.extend(std::mem::take(&mut census.ranks).finding(self.collect));
        if let Subject::Launched(workload) = &self.subject {
            exit = workload.ended.map(|(exit, _)| exit);
            let (start_ns, run_folder) = (self.recording.meter.start_ns, self.host.files.run_folder());
            self.findings.extend(workload.diagnose(&census, start_ns, &self.sent, run_folder.as_deref()));
            if reason == StopReason::Detached && !is_rank {
                self.findings.extend(lingering::left_running(&workload.processes(), "prof detached"));
            }
        }
        let ended_itself = matches!(reason, StopReason::WorkloadExited | StopReason::DescendantsIdle);
        if let Some(duration_ns) = self.collect.duration_ns.filter(|_| ended_itself) {
            let (elapsed_s, duration_s) = (clock::seconds(elapsed_ns), clock::seconds(duration_ns));
            let message = format!(
                "The workload ended after {elapsed_s:.3} s, before the {duration_s} s of --duration. \
                 For a longer profile, give it more to do."
            );
            self.findings.push(Finding::new("ended-before-duration", message));
        }
        let end = End { reason, exit };
        self.recording.conclude(std::mem::take(&mut self.findings), end);
        self.host.files.no_more_offers();
        if matches!(reason, StopReason::Duration | StopReason::Stopped) && !is_rank {
            self.terminate_workload();
        }
        if matches!(&self.subject, Subject::Launched(workload) if !self.has_children || workload.processes().is_empty())
        {
            self.host.remove_pushed();
        } else if let Some(folder) = self.host.files.run_folder().filter(|_| !is_rank || exit.is_some()) {
            let notice = format!("The workload still runs, so its files stay on the target in {}", folder.display());
            self.host.link.send(AgentMessage::Notice(notice));
        }
        self.host.link.send(AgentMessage::Finished(end));
    }

    /// Stays the parent of a rank's program that outlives its sampling, for its signals and its exit code.
    fn escort(&mut self) {
        if !matches!(&self.subject, Subject::Launched(workload) if workload.ended.is_none()) {
            return;
        }
        while !self.host.is_gone {
            self.reap();
            let Subject::Launched(workload) = &self.subject else { return };
            if let Some((exit, _)) = workload.ended {
                self.host.remove_pushed();
                return self.host.link.send(AgentMessage::Exited(exit));
            }
            for input in self.host.wait(self.forwarder.due_ns()) {
                match input {
                    Input::Signal(signal) if signal != libc::SIGCHLD && workload.is_local() => {
                        self.forwarder.agent_got(signal, clock::now_ns());
                    }
                    Input::Host(HostMessage::Control(Control::Signal(signal))) => {
                        self.forwarder.host_got(signal.into(), clock::now_ns(), workload);
                    }
                    _ => {}
                }
            }
            self.forwarder.forward_due(clock::now_ns(), workload);
        }
    }

    fn terminate_workload(&mut self) {
        for signals in [&[libc::SIGTERM, libc::SIGCONT][..], &[libc::SIGKILL]] {
            let Subject::Launched(workload) = &self.subject else { return };
            if signals == [libc::SIGKILL] {
                let stubborn = names::of_processes(&workload.processes());
                self.host.link.send(AgentMessage::Notice(format!("Killing {stubborn}: SIGTERM did not end it.")));
            }
            signals.iter().for_each(|&signal| workload.signal_all(signal));
            let deadline_ns = clock::now_ns() + GRACE_NS;
            while clock::now_ns() < deadline_ns {
                self.reap();
                match &self.subject {
                    Subject::Launched(workload) if workload.ended.is_none() || !workload.processes().is_empty() => {}
                    _ => return,
                }
                self.host.wait(Some(clock::now_ns() + LOOK_EVERY_NS));
            }
        }
    }
}
