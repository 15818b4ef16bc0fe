//! The command that prof launches, and the processes that come of it.

mod command;
mod diagnosis;
mod libraries;
mod script;
mod shell;
mod signals;
mod spawn;
mod stdio;

use std::ffi::{CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::{io, process};

use prof_protocol::link::AgentLink;
use prof_protocol::{Exit, Failure, FailureKind, Launch, Scope, Surroundings};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, WaitOptions, waitpid};

use command::Command;
pub use command::from_home;
pub use signals::Forwarder;
use spawn::{Program, Suspended};
use stdio::Relay;

use crate::procfs::{self, Stat};
use crate::sys;

pub struct Workload {
    pub pid: u32,
    /// How and when the launched process ended.
    pub ended: Option<(Exit, u64)>,
    command: Command,
    suspended: Option<Suspended>,
    /// Only a remote workload has one.
    relay: Option<Relay>,
}

impl Workload {
    /// Forks the workload, which waits for [`release`](Self::release).
    pub fn prepare(launch: &Launch, link: &AgentLink) -> Result<Workload, Failure> {
        let command = Command::resolve(launch)?;
        // Orphans then become the agent's children, so that none is lost from sight.
        let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
        let (suspended, relay) = fork(&command, launch.surroundings, link).map_err(|error| Failure {
            kind: FailureKind::Other,
            message: format!("cannot start a process on the target: {error}; check its memory and `ulimit -a`"),
        })?;
        Ok(Workload { pid: suspended.pid, ended: None, command, suspended: Some(suspended), relay })
    }

    pub fn release(&mut self) -> Result<(), Failure> {
        self.suspended.take().map_or(Ok(()), Suspended::release).map_err(|error| self.command.explain(&error))
    }

    pub fn is_local(&self) -> bool {
        self.relay.is_none()
    }

    pub fn scope(&self) -> Scope {
        Scope::Launched {
            pid: self.pid,
            program: self.command.program.clone().into(),
            arguments: self.command.arguments().iter().map(Into::into).collect(),
            working_dir: self.command.working_dir.clone().into(),
        }
    }

    /// The workload's living processes, parents first.
    pub fn processes(&self) -> Vec<Stat> {
        let mut processes = procfs::descendants(process::id());
        processes.retain(|process| self.relay.as_ref().is_none_or(|relay| relay.keeper_pid != process.pid));
        processes
    }

    /// Signals every process, even where `/proc` shows none.
    pub fn signal_all(&self, signal: i32) {
        let others = self.processes().into_iter().map(|process| process.pid).filter(|&pid| pid != self.pid);
        let launched = self.ended.is_none().then_some(self.pid);
        launched.into_iter().chain(others).for_each(|pid| sys::kill(pid as i32, signal));
    }
}

/// A child that was never released leaves no zombie, which a rank's program would inherit.
impl Drop for Workload {
    fn drop(&mut self) {
        if self.suspended.is_some() {
            sys::kill(self.pid as i32, libc::SIGKILL);
            let _ = retry_on_intr(|| waitpid(Pid::from_raw(self.pid as i32), WaitOptions::empty()));
        }
    }
}

fn fork(command: &Command, surroundings: Surroundings, link: &AgentLink) -> io::Result<(Suspended, Option<Relay>)> {
    let c_string = |text: &OsStr| CString::new(text.as_bytes());
    let (ignored_signals, blocked_signals, (relay, stdio)) = match surroundings {
        Surroundings::Local { ignored_signals, blocked_signals } => (ignored_signals, blocked_signals, (None, None)),
        Surroundings::Remote => (0, 0, Some(Relay::start(link)?).unzip()),
    };
    let pairs = command.environment.iter().map(|(name, value)| c_string(&[&**name, value].join("=".as_ref())));
    let (path, words) = command.invocation();
    let program = Program {
        path: c_string(path.as_os_str())?,
        arguments: words.iter().map(|word| c_string(word)).collect::<Result<_, _>>()?,
        environment: pairs.collect::<Result<_, _>>()?,
        working_dir: c_string(command.working_dir.as_os_str())?,
        ignored_signals,
        blocked_signals,
        stdio: stdio.as_ref(),
    };
    Ok((Suspended::fork(&program)?, relay))
}
