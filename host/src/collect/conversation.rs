//! The host's part while the agent samples: stores what comes, and passes on what the user asks.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::ProgressBar;
use libc::{SIGINT, SIGTERM};
use prof_protocol::link::{HostLink, LinkDown};
use prof_protocol::raw::Encoder;
use prof_protocol::{
    AgentMessage, Control, End, Exit, Failure, Finding, HostMessage, Note, Progress, Scope, Start, StopReason, Subject,
};

use super::{Job, Place, stdio};
use crate::control::{Listener, Ticket};
use crate::locate::SearchDirs;
use crate::result::ResultDir;
use crate::{findings, ui};

const LOOK_EVERY: Duration = Duration::from_millis(150);
/// A second Ctrl-C within this time is meant for prof.
const DOUBLE_PRESS: Duration = Duration::from_secs(3);
/// How long a workload may take over a Ctrl-C before prof says that it is still running.
const HINT_AFTER: Duration = Duration::from_secs(1);
/// The agent pings while its main thread is stuck, as on a dead file server. It reports each second.
const STALL_NOTICE_AFTER: Duration = Duration::from_secs(20);

pub enum Event {
    Agent(AgentMessage),
    Lost(LinkDown),
    Signal(i32),
}

pub enum Outcome {
    Finished(End),
    Failed(Failure),
    Lost(LinkDown),
}

pub struct Conversation {
    link: HostLink,
    events: Receiver<Event>,
    result: ResultDir,
    search: Arc<SearchDirs>,
    /// `None` after a failed write.
    raw: Option<File>,
    listener: Listener,
    look_every: Duration,
    /// Of a job's ranks, one says what all have to say.
    is_speaker: bool,
    is_rank: bool,
    /// Requests that the agent has yet to confirm, oldest first.
    tickets: VecDeque<Ticket>,
    start: Option<Box<Start>>,
    progress: Option<Box<Progress>>,
    status: ProgressBar,
    /// A local workload writes to the terminal behind prof's back, so no status line can share it.
    shows_status: bool,
    outputs: Vec<JoinHandle<()>>,
    ctrl_c: Option<Instant>,
    hint_at: Option<Instant>,
    /// Counted in looks and not by the clock, so that time spent suspended is no silence.
    silence: Duration,
    /// The agent saw a signal to the process group, and prof's own copy is still to come.
    expects_signal: Cell<bool>,
    has_seen_signal: bool,
}

impl Conversation {
    pub fn new(link: &HostLink, job: &Job, place: Place, events: Receiver<Event>) -> Result<Self> {
        let launches = matches!(job.collect.subject, Subject::Launch(_));
        let Place { result, stream, raw, is_speaker, look_every } = place;
        let (listener, status, is_rank) =
            (Listener::start(result, stream)?, ProgressBar::hidden(), job.collect.rank.is_some());
        Ok(Conversation {
            outputs: if launches && !job.target.is_local() { stdio::relay(link, &status)? } else { Vec::new() },
            shows_status: !(is_rank || launches && job.target.is_local()) && io::stderr().is_terminal(),
            link: link.clone(),
            events,
            result: result.clone(),
            search: job.search.clone(),
            raw: Some(raw),
            listener,
            look_every: look_every.max(LOOK_EVERY),
            is_speaker,
            is_rank,
            tickets: VecDeque::new(),
            start: None,
            progress: None,
            status,
            ctrl_c: None,
            hint_at: None,
            silence: Duration::ZERO,
            expects_signal: false.into(),
            has_seen_signal: false,
        })
    }

    pub fn run(&mut self) -> Outcome {
        let mut look_at = Instant::now() + self.look_every;
        let outcome = loop {
            match self.events.recv_timeout(look_at.saturating_duration_since(Instant::now())) {
                Ok(Event::Agent(AgentMessage::Finished(end))) => {
                    self.expects_signal.set(end.reason == StopReason::Interrupted && !self.has_seen_signal);
                    break Outcome::Finished(end);
                }
                Ok(Event::Agent(AgentMessage::Failed(failure))) => return Outcome::Failed(failure),
                Ok(Event::Lost(why)) => break Outcome::Lost(why),
                Ok(Event::Agent(message)) => self.hear(message),
                Ok(Event::Signal(signal)) => self.pass_on(signal),
                Err(_) => {
                    self.look_around();
                    look_at = Instant::now() + self.look_every;
                }
            }
        };
        self.status.finish_and_clear();
        outcome
    }

    /// The workload's last words come before prof's.
    pub fn wait_for_output(&mut self) {
        while let Some(output) = self.outputs.pop() {
            while !output.is_finished() && !self.is_interrupted() {
                std::thread::sleep(Duration::from_micros(200));
            }
        }
    }

    /// For a rank whose sampling is over. Nothing interrupts it any more, since signals are its program's.
    pub fn escort(&mut self) -> Escort {
        let events = std::mem::replace(&mut self.events, mpsc::channel().1);
        Escort { link: self.link.clone(), events, outputs: std::mem::take(&mut self.outputs) }
    }

    pub fn launched_pid(&self) -> Option<u32> {
        match self.start.as_ref()?.scope {
            Scope::Launched { pid, .. } => Some(pid),
            _ => None,
        }
    }

    pub fn has_started(&self) -> bool {
        self.start.is_some()
    }

    /// Whether the user has interrupted prof since the last call, now that the workload is gone.
    pub fn is_interrupted(&self) -> bool {
        let mut interruptions = self.events.try_iter().filter(|event| matches!(event, Event::Signal(SIGINT | SIGTERM)));
        interruptions.any(|_| !self.expects_signal.take())
    }

    pub fn note_loss(&mut self, error: &anyhow::Error) {
        ui::say(format_args!("error: {error:#}"));
        self.store_findings(vec![Finding::new(findings::INCOMPLETE, format!("Sampling ended early: {error:#}."))]);
    }

    pub fn close(mut self, findings: Vec<Finding>) {
        self.store_findings(findings);
    }

    fn hear(&mut self, message: AgentMessage) {
        self.silence = Duration::ZERO;
        match message {
            AgentMessage::Started(start) => {
                if self.is_speaker {
                    ui::tell_progress(announcement(&start, &self.result));
                }
                if self.shows_status && !self.status.is_finished() {
                    ui::show_as_spinner(&self.status, "Collecting");
                }
                self.start = Some(start);
            }
            AgentMessage::Raw(frames) => self.store(&frames),
            AgentMessage::Progress(progress) => {
                self.status.set_message(describe(&progress));
                self.progress = Some(progress);
            }
            AgentMessage::Obeyed => {
                if let Some((ticket, progress)) = self.tickets.pop_front().zip(self.progress.as_ref()) {
                    let (state, host) = (if progress.paused { "paused" } else { "running" }, self.hostname());
                    self.listener.answer(ticket, &format!("{state} on {host}: {}", describe(progress)));
                }
            }
            AgentMessage::Notice(notice) => self.say_once(notice),
            AgentMessage::WantTables(module) => super::tables::answer(module, self.search.clone(), self.link.clone()),
            _ => {}
        }
    }

    fn hostname(&self) -> &str {
        self.start.as_ref().map_or("", |start| &start.target.hostname)
    }

    fn pass_on(&mut self, signal: i32) {
        self.has_seen_signal = true;
        let now = Instant::now();
        if signal == SIGINT && !self.is_rank {
            if self.ctrl_c.replace(now).is_some_and(|last| (HINT_AFTER / 10..DOUBLE_PRESS).contains(&(now - last))) {
                return self.send(Control::Stop);
            }
            self.hint_at = Some(now + HINT_AFTER);
        }
        self.send(Control::Signal(signal as u8));
        if signal == SIGTERM {
            let later = self.result.finalize_command();
            self.say_once(format_args!("Got SIGTERM; the samples so far are being saved. To finalize them: {later}"));
        }
    }

    fn look_around(&mut self) {
        for (ticket, control) in self.listener.new_requests() {
            if matches!(control, Control::Stop | Control::Detach) {
                self.listener.answer(ticket, &format!("ending on {}", self.hostname()));
            } else {
                self.tickets.push_back(ticket);
            }
            // With nowhere to write, sampling stays off.
            self.send(if control == Control::Resume && self.raw.is_none() { Control::Report } else { control });
        }
        let now = Instant::now();
        if self.hint_at.take_if(|at| *at <= now).is_some() {
            self.say("The workload got the interrupt and is still running. Press Ctrl-C twice to end it.");
        }
        let was_stuck = self.silence >= STALL_NOTICE_AFTER;
        self.silence += self.look_every;
        if !was_stuck && self.silence >= STALL_NOTICE_AFTER {
            self.say("Waiting for the agent, which is connected but stuck; is a file system of the target hanging?");
        }
    }

    fn send(&self, control: Control) {
        self.link.send(HostMessage::Control(control));
    }

    fn say(&self, message: impl std::fmt::Display) {
        self.status.suspend(|| ui::say(message));
    }

    fn say_once(&self, message: impl std::fmt::Display) {
        if self.is_speaker {
            self.say(message);
        }
    }

    fn store_findings(&mut self, findings: Vec<Finding>) {
        if let Some(Ok(frame)) =
            (!findings.is_empty()).then(|| Encoder::frame_of(findings.into_iter().map(Note::Finding)))
        {
            self.store(&frame);
        }
    }

    fn store(&mut self, frames: &[u8]) {
        if let Some(Err(error)) = self.raw.as_mut().map(|raw| raw.write_all(frames)) {
            self.raw = None;
            self.tickets.push_back(Ticket::default());
            self.send(Control::Pause);
            self.say(format_args!(
                "error: cannot write to {}: {error}. Sampling has stopped, and the workload goes on. \
                 What was written can be finalized once there is room.",
                self.result.path().display(),
            ));
        }
    }
}

/// Stays with a program that outlives its sampling.
pub struct Escort {
    link: HostLink,
    events: Receiver<Event>,
    outputs: Vec<JoinHandle<()>>,
}

impl Escort {
    /// Returns once the program has ended, which it may have already, or the agent is lost.
    pub fn wait(self, ended: Option<Exit>) -> Option<Exit> {
        let exit = ended.or_else(|| {
            loop {
                match self.events.recv().ok()? {
                    Event::Signal(signal) => self.link.send(HostMessage::Control(Control::Signal(signal as u8))),
                    Event::Agent(AgentMessage::Exited(exit)) => break Some(exit),
                    Event::Agent(_) => {}
                    Event::Lost(_) => break None,
                }
            }
        });
        self.outputs.into_iter().for_each(|output| _ = output.join());
        exit
    }
}

fn announcement(start: &Start, result: &ResultDir) -> String {
    let whom = match &start.scope {
        Scope::Launched { program, pid, .. } => format!("{program} (pid {pid})"),
        Scope::Attached { pid, name } => format!("{name} (pid {pid})"),
        Scope::System => "the whole system".to_owned(),
    };
    let others = match start.rank.map(|rank| rank.job_size) {
        None | Some(Some(1)) => String::new(),
        Some(Some(size)) => format!(", as one of {size} ranks,"),
        Some(None) => ", as one rank of a job,".to_owned(),
    };
    format!("Collecting {whom} on {}{others} into {}", start.target.hostname, result.path().display())
}

fn describe(Progress { totals, samples, paused }: &Progress) -> String {
    let seconds = |ns: u64| Duration::from_nanos(ns).as_secs_f64();
    let paused = if *paused || totals.paused_ns > 0 {
        format!(", {:.1} s of it paused", seconds(totals.paused_ns))
    } else {
        String::new()
    };
    format!(
        "{:.1} s elapsed{paused}, {:.1} s of CPU time, {samples} samples",
        seconds(totals.elapsed_ns),
        seconds(totals.cpu_time_ns)
    )
}
