//! The agent's side of the connection, and the requests that it serves at any time.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, RawFd};
use std::process;
use std::sync::OnceLock;

use prof_protocol::link::{AgentLink, Link};
use prof_protocol::{AgentMessage, HostMessage, MAGIC, PROTOCOL};

use crate::inbox::{Inbox, Input};
use crate::{clock, files, procfs, sys};

static LOG: OnceLock<AgentLink> = OnceLock::new();

/// Adds a line to the host's log, if it keeps one.
pub fn log(line: impl FnOnce() -> String) {
    if let Some(link) = LOG.get() {
        link.send(AgentMessage::Log(line()));
    }
}

/// Logs how long a phase took.
pub fn timed<T>(phase: &str, work: impl FnOnce() -> T) -> T {
    let start_ns = clock::now_ns();
    let outcome = work();
    log(|| format!("{phase} took {:.3} ms", clock::seconds(clock::now_ns() - start_ns) * 1000.0));
    outcome
}

pub struct Host {
    pub link: AgentLink,
    pub inbox: Inbox,
    pub files: files::Service,
    is_local: bool,
    /// The host has said goodbye, or is lost.
    pub is_gone: bool,
    unread: Vec<Input>,
}

impl Host {
    /// The link is on `socket`, or else on stdin and stdout.
    pub fn connect(socket: Option<RawFd>) -> io::Result<Host> {
        let (inbox, deliver) = Inbox::new()?;
        let (from_host, mut to_host) = match socket {
            Some(socket) => {
                let socket = File::from(sys::adopt(socket)?);
                (socket.try_clone()?, socket)
            }
            None => (
                io::stdin().as_fd().try_clone_to_owned()?.into(),
                File::from(io::stdout().as_fd().try_clone_to_owned()?),
            ),
        };
        to_host.write_all(MAGIC)?;
        let link = Link::start(from_host, to_host, deliver)?;
        link.send(AgentMessage::Hello { protocol: PROTOCOL, pid: process::id() });
        let files = files::Service::start(link.clone());
        Ok(Host { link, inbox, files, is_local: socket.is_some(), is_gone: false, unread: Vec::new() })
    }

    pub fn is_local(&self) -> bool {
        self.is_local
    }

    /// As [`Inbox::wait`], less what was served here.
    pub fn wait(&mut self, until_ns: Option<u64>) -> Vec<Input> {
        if !self.unread.is_empty() {
            return std::mem::take(&mut self.unread);
        }
        let mut rest = Vec::new();
        for input in self.inbox.wait(until_ns) {
            match input {
                Input::Host(HostMessage::Files(request)) => self.files.request(request),
                Input::Host(HostMessage::EnableLog) => _ = LOG.set(self.link.clone()),
                input => {
                    self.is_gone |= matches!(input, Input::HostLost | Input::Host(HostMessage::Goodbye));
                    rest.push(input);
                }
            }
        }
        rest
    }

    /// Waits for one message. What came along with it is kept for the next wait.
    pub fn next_request(&mut self) -> Option<HostMessage> {
        let mut inputs = self.wait(None).into_iter();
        let request = inputs.find_map(|input| if let Input::Host(message) = input { Some(message) } else { None });
        self.unread = inputs.collect();
        request
    }

    /// Only for when no process of the workload is left.
    pub fn remove_pushed(&self) {
        if let Some(notice) = self.files.remove_pushed() {
            self.link.send(AgentMessage::Notice(notice));
        }
    }

    /// Whoever waits for the end of a pipe that prof was given should not wait for the agent.
    pub fn let_go_of_inherited(&self) {
        if self.is_local
            && let Ok(null) = File::options().read(true).write(true).open("/dev/null")
        {
            let _ = rustix::stdio::dup2_stdin(&null)
                .and(rustix::stdio::dup2_stdout(&null))
                .and(rustix::stdio::dup2_stderr(&null));
        }
        procfs::descriptors(process::id())
            .into_iter()
            .filter(|&fd| fd > 2)
            .for_each(|fd| sys::close_inherited(fd as RawFd));
    }
}
