//! `ssh:` targets, through libssh2 where it can do all that the set-up asks, else through the system's `ssh`.

mod config;
mod config_file;
mod connect;
mod identity;
mod known_hosts;
mod login;
mod pump;
mod wait;

use anyhow::{Result, bail};

use super::command::{self, Ending};
use super::pipe::Pipe;
use super::{ConnectOptions, Destination, SshClient};
use config::Config;
use known_hosts::KnownHosts;

/// How long a server may take to accept the connection, and again to exchange keys.
const CONNECT_TIMEOUT_S: u32 = 8;

/// The built-in client gave up over something that the system's may manage. A rejected host key never is that.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BeyondBuiltin(String);

/// Runs `command` in the login shell of `destination`.
pub fn start(destination: &Destination, options: &ConnectOptions, command: &str) -> Result<Pipe> {
    let config = Config::resolve(destination, options)?;
    if options.ssh_client == SshClient::Openssh {
        return system(&config, options, command, "--ssh-client asks for it");
    }
    let may_defer = options.ssh_client == SshClient::Auto && config.has_system_ssh;
    let known_hosts = KnownHosts::read(&config);
    let demand = config.demands_system_ssh();
    if may_defer && let Some(setting) = demand.or(config.prefers_system_ssh()).or(known_hosts.prefers_system_ssh()) {
        return system(&config, options, command, &format!("of {setting}"));
    }
    let remedy = if config.has_system_ssh { "Use --ssh-client auto" } else { "Install OpenSSH's client" };
    if let Some(setting) = demand {
        bail!("the ssh config has {setting}, which the built-in client lacks. {remedy}");
    }
    builtin(&config, &known_hosts, options, command, may_defer).or_else(|error| match error.downcast() {
        Ok(BeyondBuiltin(why)) if may_defer => system(&config, options, command, &why),
        Ok(BeyondBuiltin(why)) => bail!("{why}. {remedy}"),
        Err(error) => Err(error),
    })
}

fn builtin(
    config: &Config,
    known_hosts: &KnownHosts,
    options: &ConnectOptions,
    command: &str,
    may_defer: bool,
) -> Result<Pipe> {
    let timeout =
        options.timeout_or(config.number("connecttimeout").filter(|&seconds| seconds > 0).unwrap_or(CONNECT_TIMEOUT_S));
    let (session, socket) = connect::connect(config, known_hosts, timeout)?;
    let host_key = session.host_key().map_or(&[][..], |(key, _)| key);
    let trust = known_hosts.verify(host_key, socket.peer_addr()?.ip())?;
    let patience = options.patience().max(timeout);
    session.set_blocking(true);
    session.set_timeout(patience.as_millis().try_into().unwrap_or(u32::MAX));
    login::log_in(&session, config, trust, may_defer)?;
    pump::start(session, socket, command, patience)
}

fn system(config: &Config, options: &ConnectOptions, command: &str, because: &str) -> Result<Pipe> {
    tracing::debug!("using the system's ssh, because {because}");
    let mut settings = vec!["ClearAllForwardings=yes".to_owned(), "ForwardX11=no".to_owned()];
    // Only settings that this ssh listed, since an older one refuses those that it does not know.
    for (name, plain) in
        [("remotecommand", "none"), ("sessiontype", "default"), ("stdinnull", "no"), ("forkafterauthentication", "no")]
    {
        settings.extend(config.all(name).next().map(|_| format!("{name}={plain}")));
    }
    // Its output would go into the pipe.
    settings.push("PermitLocalCommand=no".into());
    // Behind a proxy, the time would also run while the user types the jump host's password.
    let proxied = config.get("proxyjump").or(config.get("proxycommand")).is_some();
    let default_timeout = (config.get("connecttimeout").is_none() && !proxied).then_some(CONNECT_TIMEOUT_S);
    settings.extend(options.connect_timeout.or(default_timeout).map(|seconds| format!("ConnectTimeout={seconds}")));

    let mut ssh = std::process::Command::new("ssh");
    ssh.arg("-T").args(settings.iter().map(|setting| format!("-o{setting}"))).args(&config.arguments).arg(command);
    let mut pipe = command::start(ssh, format!("the system's ssh, because {because}"), Ending::Unattended)?;
    pipe.remedy = Some(format!("prof can connect once `{} true` works", config.ssh_command()));
    Ok(pipe)
}

/// Whether `name` matches a list of ssh's patterns: one with `*` and `?` must, and none with a leading `!` may.
fn matches_patterns<'a>(patterns: impl IntoIterator<Item = &'a str>, name: &str) -> bool {
    let matches = |pattern: &str| wildmatch::WildMatch::new_case_insensitive(pattern).matches(name);
    let mut matched = false;
    for pattern in patterns {
        match pattern.strip_prefix('!') {
            Some(excluded) if matches(excluded) => return false,
            Some(_) => {}
            None => matched |= matches(pattern),
        }
    }
    matched
}
