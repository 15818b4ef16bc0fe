//! What the user's ssh config says about one destination.
//!
//! `ssh -G` works that out, so that `Include`, `Match` and the rest mean what they do to `ssh`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, getuid, kill_process};
use uzers::os::unix::UserExt;

use super::{config_file, matches_patterns};
use crate::transport::{ConnectOptions, Destination, SshClient};
use crate::ui;

/// Names in lower case, with their values. The first of a name counts, unless it is one that adds up.
pub type Settings = Vec<(String, String)>;

pub struct Config {
    settings: Settings,
    pub has_system_ssh: bool,
    /// The arguments with which `ssh` reaches the destination.
    pub arguments: Vec<OsString>,
    pub alias: String,
    pub host: String,
    pub port: u16,
    pub user: String,
    local: LocalUser,
}

/// ssh takes these from the user database, and not from the environment.
pub struct LocalUser {
    pub name: String,
    pub home: PathBuf,
}

impl LocalUser {
    fn current() -> Self {
        match uzers::get_user_by_uid(getuid().as_raw()) {
            Some(user) => LocalUser { name: user.name().to_string_lossy().into_owned(), home: user.home_dir().into() },
            None => LocalUser { name: env::var("USER").unwrap_or_default(), home: env::home_dir().unwrap_or_default() },
        }
    }

    pub fn expand_tilde(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").map_or_else(|| path.into(), |rest| self.home.join(rest))
    }
}

impl Config {
    pub fn resolve(destination: &Destination, options: &ConnectOptions) -> Result<Self> {
        let _phase = tracing::info_span!("ssh-config").entered();
        let mut arguments: Vec<OsString> = Vec::new();
        if let Some(file) = &options.ssh_config {
            if file.as_os_str() != "none" {
                fs::metadata(file).with_context(|| format!("cannot read --ssh-config {}", file.display()))?;
            }
            arguments.extend(["-F".into(), file.into()]);
        }
        arguments.extend(destination.user.iter().flat_map(|user| ["-l".into(), user.into()]));
        arguments.extend(destination.port.iter().flat_map(|port| ["-p".into(), port.to_string().into()]));
        arguments.push(destination.host.clone().into());

        let local = LocalUser::current();
        let listed = ask_ssh(&arguments, options.patience())?;
        let has_system_ssh = listed.is_some();
        ensure!(
            has_system_ssh || options.ssh_client != SshClient::Openssh,
            "no `ssh` is in the PATH. Install OpenSSH's client, or leave out --ssh-client"
        );
        let settings = match listed {
            Some(settings) => settings,
            None => config_file::read(destination, options.ssh_config.as_deref(), &local)?,
        };
        let first = |name: &str| settings.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone());
        let alias = destination.host.clone();
        let host = first("hostname").map_or_else(|| alias.clone(), |host| host.replace("%h", &alias));
        let port = first("port").map_or(Ok(22), |port| port.parse()).context("the ssh config's Port is no port")?;
        let user = first("user").unwrap_or_else(|| local.name.clone());
        Ok(Config { settings, has_system_ssh, arguments, alias, host, port, user, local })
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.settings.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next().filter(|value| !value.eq_ignore_ascii_case("none"))
    }

    pub fn number(&self, name: &str) -> Option<u32> {
        self.get(name)?.parse().ok()
    }

    pub fn is(&self, name: &str, values: &[&str]) -> bool {
        self.get(name).is_some_and(|value| values.iter().any(|wanted| wanted.eq_ignore_ascii_case(value)))
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.get(name).is_some() && !self.is_off(name)
    }

    pub fn is_off(&self, name: &str) -> bool {
        self.is(name, &["no", "false", "off"])
    }

    /// A path with `~`, `${VARIABLE}` and the tokens such as `%h` filled in.
    pub fn path(&self, text: &str) -> PathBuf {
        let mut filled = String::new();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let token = || Some((self.token(rest.strip_prefix('%')?.chars().next()?)?, rest.get(2..)?));
            let variable = || {
                let (name, after) = rest.strip_prefix("${")?.split_once('}')?;
                Some((env::var(name).ok()?, after))
            };
            let (value, after) = token().or_else(variable).unwrap_or((first.into(), &rest[first.len_utf8()..]));
            filled += &value;
            rest = after;
        }
        self.local.expand_tilde(&filled)
    }

    fn token(&self, letter: char) -> Option<String> {
        let this_host = || rustix::system::uname().nodename().to_string_lossy().into_owned();
        Some(match letter {
            '%' => "%".into(),
            'd' => self.local.home.to_string_lossy().into_owned(),
            'h' => self.host.clone(),
            'i' => getuid().as_raw().to_string(),
            'k' => self.get("hostkeyalias").unwrap_or(&self.alias).into(),
            'L' => this_host().split('.').next()?.into(),
            'l' => this_host(),
            'n' => self.alias.clone(),
            'p' => self.port.to_string(),
            'r' => self.user.clone(),
            'u' => self.local.name.clone(),
            _ => return None,
        })
    }

    /// A list of files. `ssh -G` joins them with spaces and quotes none, so only a space before
    /// the start of a path, or after the name of a file that exists, parts two.
    pub fn paths(&self, name: &str) -> Vec<PathBuf> {
        let mut paths: Vec<String> = Vec::new();
        for word in self.get(name).into_iter().flat_map(|list| list.split(' ')) {
            match paths.last_mut() {
                Some(last) if !word.starts_with(['/', '~', '%']) && !self.path(last).is_file() => {
                    last.extend([" ", word])
                }
                _ => paths.push(word.to_owned()),
            }
        }
        paths.iter().map(|path| self.path(path)).collect()
    }

    /// A setting without which the connection would go another way, or be less safe, than the user wants.
    pub fn demands_system_ssh(&self) -> Option<&'static str> {
        self.first_set(&[
            "ProxyJump",
            "ProxyCommand",
            "RevokedHostKeys",
            "KnownHostsCommand",
            "BindAddress",
            "BindInterface",
        ])
    }

    /// A setting that the built-in client would pass over.
    pub fn prefers_system_ssh(&self) -> Option<&'static str> {
        let has_certificate = |key: &str| self.path(&format!("{key}-cert.pub")).exists();
        // Distributions send the locale to every host. That alone is not worth a slower client.
        let is_sent = |name: &str| {
            name != "LANG"
                && !name.starts_with("LC_")
                && matches_patterns(self.all("sendenv").flat_map(str::split_whitespace), name)
        };
        self.first_set(&[
            "ControlPath",
            "CertificateFile",
            "PKCS11Provider",
            "VerifyHostKeyDNS",
            "GSSAPIKeyExchange",
            "GSSAPIDelegateCredentials",
            "HostbasedAuthentication",
            "ForwardAgent",
            "SetEnv",
        ])
        .or_else(|| self.all("identityfile").any(has_certificate).then_some("a user certificate"))
        .or_else(|| env::vars_os().any(|(name, _)| is_sent(&name.to_string_lossy())).then_some("SendEnv"))
        .or_else(|| (self.number("requiredrsasize") > Some(1024)).then_some("RequiredRSASize"))
    }

    fn first_set(&self, names: &[&'static str]) -> Option<&'static str> {
        names.iter().copied().find(|name| self.is_on(&name.to_lowercase()))
    }

    /// What the user would type to log in.
    pub fn ssh_command(&self) -> String {
        self.arguments.iter().fold("ssh".to_owned(), |command, word| command + " " + &ui::shell_word(word))
    }
}

/// `None` if no ssh is installed.
fn ask_ssh(arguments: &[OsString], patience: Duration) -> Result<Option<Settings>> {
    let mut ssh = Command::new("ssh");
    ssh.args(["-G", "-T"]).args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = match ssh.spawn() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        child => child.context("cannot run ssh")?,
    };
    let pid = Pid::from_child(&child);
    let Some(output) = crate::transport::done::within(patience, || child.wait_with_output()) else {
        let _ = kill_process(pid, Signal::KILL);
        bail!("`ssh -G` did not read the ssh config within {} s. Check its `Match exec` commands", patience.as_secs());
    };
    let output = output?;
    let complaint = String::from_utf8_lossy(&output.stderr).replace('\r', "");
    // OpenSSH before 6.8, and Dropbear's client, have no -G.
    if !output.status.success() && complaint.to_lowercase().contains("unknown option") {
        return Ok(None);
    }
    ensure!(output.status.success(), "ssh rejects its config:\n{}", complaint.trim_end());
    let listing = String::from_utf8_lossy(&output.stdout);
    Ok(Some(
        listing
            .lines()
            .filter_map(|line| line.split_once(' '))
            .map(|(name, value)| (name.into(), value.into()))
            .collect(),
    ))
}
