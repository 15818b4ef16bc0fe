//! Gets the agent running on a target, and hands back the link to it.
//!
//! Every way there ends in a [`pipe::Pipe`]. Above that, nothing knows which way was taken.

mod bootstrap;
mod command;
mod done;
mod local;
mod pipe;
mod spec;
mod ssh;
mod terminal;

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use prof_protocol::link::{HostLink, Link, LinkDown, Receive};
use prof_protocol::{AgentMessage, HostMessage, MAGIC, PROTOCOL};

use crate::agents::Binary;
use bootstrap::Bootstrap;
use pipe::{CLOSING_TIME, Pipe};
pub use spec::{ConnectOptions, Destination, SshClient, TargetSpec};

/// A running agent.
pub struct Agent {
    pub link: HostLink,
    /// Its path on the target. The local one has none.
    pub path: Option<String>,
    pipe: Pipe,
    down: Arc<AtomicBool>,
}

/// The context of an error that came before the target answered.
#[derive(Debug, thiserror::Error)]
#[error("cannot reach {0}")]
pub struct Unreachable(TargetSpec);

/// The context of an error that came after the target had answered.
#[derive(Debug, thiserror::Error)]
#[error("cannot start the agent on {0}")]
pub struct NoAgent(TargetSpec);

/// Starts the agent on `target`. `receive` gets its messages, as for [`Link::start`].
///
/// This may prompt on the terminal, and relies on Ctrl-C having its default effect meanwhile.
pub fn open(target: &TargetSpec, options: &ConnectOptions, receive: impl Receive<AgentMessage>) -> Result<Agent> {
    let given = options.agent.as_deref().map(Binary::read).transpose()?;
    let bootstrap = Bootstrap::new(given.as_ref(), options);
    let mut pipe = match target {
        TargetSpec::Local => local::start(given.as_ref(), options),
        TargetSpec::Ssh(destination) => ssh::start(destination, options, &bootstrap.command()),
        TargetSpec::Exec(prefix) => exec(prefix, bootstrap.script()),
    }
    .with_context(|| Unreachable(target.clone()))?;
    let agent_error = || NoAgent(target.clone());
    let path = match (!target.is_local()).then(|| bootstrap.follow(&mut pipe)).transpose() {
        Err(error) if !pipe.has_answered() => return Err(error.context(Unreachable(target.clone()))),
        path => path.with_context(agent_error)?,
    };
    greet(pipe, path, options.patience(), receive).with_context(agent_error)
}

/// The script goes to the shell's stdin, because some prefixes keep their arguments apart
/// (`docker exec`) and others join them (`ssh`).
fn exec(prefix: &[String], script: String) -> Result<Pipe> {
    let (program, arguments) = prefix.split_first().context("the command is empty")?;
    let mut shell = Command::new(program);
    shell.args(arguments).arg("sh");
    let mut pipe = command::start(shell, format!("`{program}`"), command::Ending::Awaited)?;
    pipe.remedy = Some(format!(
        "`echo uname | {} sh` must print Linux. docker and kubectl pass stdin on only with -i, and kubectl needs a final --",
        prefix.iter().map(crate::ui::shell_word).collect::<Vec<_>>().join(" ")
    ));
    pipe.send((script + "\n").into_bytes().into())?;
    Ok(pipe)
}

fn greet(
    mut pipe: Pipe,
    path: Option<String>,
    patience: Duration,
    receive: impl Receive<AgentMessage>,
) -> Result<Agent> {
    pipe.expect("the agent", patience, |line| line.ends_with(MAGIC).then_some(()))?;
    let (from_agent, to_agent) = pipe.split()?;
    let (greeting, greeted) = mpsc::channel();
    let down = Arc::new(AtomicBool::new(false));
    let went_down = Arc::clone(&down);
    let link: HostLink = Link::start(from_agent, to_agent, move |message| match message {
        Ok(AgentMessage::Hello { protocol, pid }) => drop(greeting.send(Some((protocol, pid)))),
        Ok(AgentMessage::Log(line)) => tracing::debug!(target: "agent", "{}", crate::ui::printable(&line)),
        Ok(message) => receive(Ok(message)),
        Err(why) => {
            went_down.store(true, Ordering::Relaxed);
            let _ = greeting.send(None);
            receive(Err(why));
        }
    })?;
    let Ok(Some((protocol, pid))) = greeted.recv_timeout(patience) else {
        return Err(pipe.failure("the agent started, but its greeting did not arrive intact".into(), CLOSING_TIME));
    };
    ensure!(
        protocol == PROTOCOL,
        "the agent was built for another version of prof. Leave out --agent, or build it again with \
         `scripts/build-agents`"
    );
    tracing::debug!("the agent has pid {pid}");
    if tracing::enabled!(tracing::Level::DEBUG) {
        link.send(HostMessage::EnableLog);
    }
    Ok(Agent { link, path, pipe, down })
}

impl Agent {
    /// What carries the link, in words.
    pub fn route(&self) -> &str {
        &self.pipe.route
    }

    /// Tells the agent to exit and ends the connection, within seconds whatever its state.
    pub fn close(self) {
        if !self.down.load(Ordering::Relaxed) {
            self.link.send(HostMessage::Goodbye);
            self.link.drain(CLOSING_TIME);
            self.pipe.leave();
        }
    }

    /// Ends a link that went down, and says why with what the agent or its carrier printed last.
    pub fn lost(mut self, why: &LinkDown) -> anyhow::Error {
        let grace = if matches!(why, LinkDown::Closed) { CLOSING_TIME } else { Duration::ZERO };
        self.pipe.failure(why.to_string(), grace)
    }
}
