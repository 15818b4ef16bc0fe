//! A pipe through a child process: the system's `ssh`, or the command of `exec:`.
//!
//! The child has a process group of its own, so that Ctrl-C reaches only prof, which passes it to
//! the workload. When the child prompts, the kernel stops it for using the terminal from the
//! background. prof then lends it the terminal until the target has answered.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};

use super::done::Done;
use super::pipe::{CLOSING_TIME, Carrier, Pipe, Transcript};
use super::terminal::Terminal;

/// How long the user may take over the prompts.
const PROMPT_TIME: Duration = Duration::from_secs(300);
/// A child's own children, such as ssh's shared master, may keep its stderr open for good.
const LAST_WORDS_TIME: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    /// prof waits for the child's exit.
    Awaited,
    /// The child is known to exit once the agent has, and waiting would cost a round trip.
    Unattended,
}

pub fn start(mut command: Command, route: String, ending: Ending) -> Result<Pipe> {
    let name = command.get_program().to_string_lossy().into_owned();
    let (ours, theirs) = UnixStream::pair()?;
    command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).stderr(Stdio::piped());
    let mut child = command.process_group(0).spawn().with_context(|| format!("cannot run `{name}` on this machine"))?;

    let transcript = Transcript::default();
    let stderr = child.stderr.take().context("the child has no stderr")?;
    let silent = Done::spawn({
        let transcript = transcript.clone();
        move || drop(transcribe(stderr, &transcript))
    });
    let loan = Arc::new(Mutex::new(Loan::Possible));
    let group = Pid::from_child(&child);
    let exited = Done::exit_of(&child, {
        let loan = Arc::clone(&loan);
        move || loan.lock().is_ok_and(|mut loan| loan.grant(group)) && kill_process_group(group, Signal::CONT).is_ok()
    });
    Ok(Pipe::new(ours, Process { name, child, ending, exited, silent, loan }, transcript, route))
}

fn transcribe(stderr: impl Read, transcript: &Transcript) -> io::Result<()> {
    let mut stderr = BufReader::new(stderr);
    while let bytes @ [_, ..] = stderr.fill_buf()? {
        transcript.add(bytes);
        let count = bytes.len();
        stderr.consume(count);
    }
    Ok(())
}

enum Loan {
    Possible,
    Lent(Terminal, Instant),
    Over,
}

impl Loan {
    fn grant(&mut self, group: Pid) -> bool {
        if let Loan::Possible = self
            && let Some(terminal) = Terminal::open().filter(|terminal| terminal.lend(group).is_ok())
        {
            *self = Loan::Lent(terminal, Instant::now());
        }
        matches!(self, Loan::Lent(..))
    }
}

struct Process {
    name: String,
    child: Child,
    ending: Ending,
    exited: Done,
    silent: Done,
    loan: Arc<Mutex<Loan>>,
}

impl Carrier for Process {
    fn is_prompting(&self) -> bool {
        self.loan.lock().is_ok_and(|loan| matches!(*loan, Loan::Lent(_, since) if since.elapsed() < PROMPT_TIME))
    }

    fn connected(&self) {
        if let Ok(Loan::Lent(terminal, _)) = self.loan.lock().map(|mut loan| std::mem::replace(&mut *loan, Loan::Over))
        {
            terminal.take_back();
        }
    }

    fn finish(&mut self, grace: Duration) -> Option<String> {
        let by_itself = self.exited.within(grace);
        // SIGTERM first, so that a prompt can restore the terminal's echo.
        for signal in [Signal::TERM, Signal::KILL] {
            if !self.exited.within(Duration::ZERO) {
                let _ = kill_process_group(Pid::from_child(&self.child), signal);
                self.exited.within(CLOSING_TIME / 2);
            }
        }
        self.connected();
        self.silent.within(LAST_WORDS_TIME);
        let status = self.child.try_wait().ok()??;
        by_itself.then(|| format!("`{}` ended with {status}", self.name))
    }

    fn leave(&mut self) {
        if self.ending == Ending::Awaited {
            self.finish(CLOSING_TIME);
        }
    }
}
