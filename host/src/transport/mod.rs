//! Gets the agent running on a target, and hands back the link to it.
//!
//! Every way there ends in a [`pipe::Pipe`]. Above that, nothing knows which way was taken.

mod local;
mod pipe;
mod spec;

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use prof_protocol::link::{HostLink, Link, LinkDown};
use prof_protocol::{AgentMessage, HostMessage, MAGIC, PROTOCOL};

use crate::agents::Binary;
use pipe::{CLOSING_TIME, Pipe};
pub use spec::{ConnectOptions, Destination, SshClient, TargetSpec};

/// A running agent.
pub struct Agent {
    pub link: HostLink,
    /// Its process on the target.
    pub pid: u32,
    /// Its path on the target. The local one has none.
    pub path: Option<String>,
    pipe: Pipe,
}

/// Starts the agent on `target`. `receive` gets its messages, as for [`Link::start`].
///
/// This may prompt on the terminal, and relies on Ctrl-C having its default effect meanwhile.
pub fn open(
    target: &TargetSpec,
    options: &ConnectOptions,
    receive: impl Fn(Result<AgentMessage, LinkDown>) + Clone + Send + 'static,
) -> Result<Agent> {
    let _phase = tracing::info_span!("connect").entered();
    let given = options.agent.as_deref().map(Binary::read).transpose()?;
    let pipe = match target {
        TargetSpec::Local => local::start(given.as_ref(), options)?,
        _ => bail!("not built yet"),
    };
    greet(pipe, None, options.patience(), receive).with_context(|| format!("cannot start the agent on {target}"))
}

fn greet(
    mut pipe: Pipe,
    path: Option<String>,
    patience: Duration,
    receive: impl Fn(Result<AgentMessage, LinkDown>) + Clone + Send + 'static,
) -> Result<Agent> {
    pipe.expect("the agent", patience, |line| line.ends_with(MAGIC).then_some(()))?;
    let (from_agent, to_agent) = pipe.split()?;
    let (greeting, greeted) = mpsc::channel();
    let link: HostLink = Link::start(from_agent, to_agent, move |message| match message {
        Ok(AgentMessage::Hello { protocol, pid }) => drop(greeting.send(Some((protocol, pid)))),
        Ok(AgentMessage::Log(line)) => tracing::debug!(target: "agent", "{}", crate::ui::printable(&line)),
        Ok(message) => receive(Ok(message)),
        Err(why) => {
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
    if tracing::enabled!(tracing::Level::DEBUG) {
        link.send(HostMessage::EnableLog);
    }
    Ok(Agent { link, pid, path, pipe })
}

impl Agent {
    /// What carries the link, in words.
    pub fn route(&self) -> &str {
        &self.pipe.route
    }

    /// Tells the agent to exit and ends the connection, within seconds whatever its state.
    pub fn close(self) {
        self.link.send(HostMessage::Goodbye);
        self.link.drain(CLOSING_TIME);
    }

    /// Ends a link that went down, and says why with what the agent or its carrier printed last.
    pub fn lost(mut self, why: &LinkDown) -> anyhow::Error {
        let grace = if matches!(why, LinkDown::Closed) { CLOSING_TIME } else { Duration::ZERO };
        self.pipe.failure(why.to_string(), grace)
    }
}
