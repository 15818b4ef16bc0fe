//! How the user names a target, and says how to get there.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

const FORMS: &str = "local, ssh:[USER@]HOST[:PORT], mic-native:N or exec:COMMAND";

/// The value of `--target-system`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum TargetSpec {
    #[default]
    Local,
    Ssh(Destination),
    /// A command, never empty, that runs the words appended to it on the target.
    Exec(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    pub user: Option<String>,
    /// A name, an address, or an alias of the ssh config.
    pub host: String,
    pub port: Option<u16>,
}

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Reaching the target")]
pub struct ConnectOptions {
    /// Read this ssh config and no other, as `ssh -F` does
    #[arg(long, value_name = "FILE")]
    pub ssh_config: Option<PathBuf>,
    /// Which SSH client connects
    #[arg(long, value_enum, default_value_t, value_name = "CLIENT", ignore_case = true)]
    pub ssh_client: SshClient,
    /// Keep the agent under this folder of the target [default: the first usual place that works]
    #[arg(long, value_name = "DIR")]
    pub target_tmp_dir: Option<String>,
    /// Try this folder of the target before the usual places
    #[arg(long, value_name = "DIR", hide = true)]
    pub preferred_tmp_dir: Option<String>,
    /// Run this agent, and not one that prof carries
    #[arg(long, value_name = "FILE")]
    pub agent: Option<PathBuf>,
    /// Seconds to wait for each answer while connecting [default: 8 for the server, 20 for its shell]
    #[arg(long, value_name = "S", value_parser = clap::value_parser!(u32).range(1..=86_400))]
    pub connect_timeout: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum SshClient {
    /// The built-in one, unless the set-up needs the system's
    #[default]
    Auto,
    /// libssh2
    Builtin,
    /// The system's `ssh`
    Openssh,
}

impl ConnectOptions {
    pub(super) fn timeout_or(&self, default_seconds: u32) -> Duration {
        Duration::from_secs(self.connect_timeout.unwrap_or(default_seconds).into())
    }

    /// How long a target may be silent once it is reached. Login scripts can be slow.
    pub(super) fn patience(&self) -> Duration {
        self.timeout_or(20)
    }
}

impl TargetSpec {
    pub fn is_local(&self) -> bool {
        *self == TargetSpec::Local
    }
}

impl FromStr for TargetSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (kind, rest) = text.split_once(':').unwrap_or((text, ""));
        match (kind.to_ascii_lowercase().as_str(), rest) {
            ("local", "") => Ok(TargetSpec::Local),
            ("ssh", _) => {
                rest.strip_prefix("//").map_or(rest, |url| url.trim_end_matches('/')).parse().map(TargetSpec::Ssh)
            }
            ("mic-native", _) => {
                let card = if rest.is_empty() { Ok(0) } else { rest.parse::<u16>() };
                let card = card.map_err(|_| "mic-native takes a card's number, as in mic-native:0")?;
                format!("mic{card}").parse().map(TargetSpec::Ssh)
            }
            ("exec", _) => match shlex::split(rest) {
                Some(words) if !words.is_empty() => Ok(TargetSpec::Exec(words)),
                Some(_) => Err("exec takes a command, as in 'exec:docker exec -i box'".into()),
                None => Err("the command has an unclosed quote".into()),
            },
            _ if text.parse::<Destination>().is_ok() => Err(format!("use {FORMS}; did you mean ssh:{text}?")),
            _ => Err(format!("use {FORMS}")),
        }
    }
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (user, place) = text.rsplit_once('@').map_or((None, text), |(user, place)| (Some(user), place));
        let (host, port) = match place.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((address, "")) => (address, None),
            Some((address, rest)) => (address, Some(rest.strip_prefix(':').ok_or("a port follows `]` after a colon")?)),
            // More than one colon makes an IPv6 address.
            None => match place.split_once(':') {
                Some((host, port)) if !port.contains(':') => (host, Some(port)),
                _ => (place, None),
            },
        };
        let parse_port = |port: &str| {
            port.parse().ok().filter(|&port| port != 0).ok_or_else(|| format!("the port {port:?} is not 1 to 65535"))
        };
        // ssh would take a leading dash for an option, and hands both names to a ProxyCommand's shell.
        let is_name = |name: &str, extra: &str| {
            let allowed = |c: char| c.is_alphanumeric() || "._-+".contains(c) || extra.contains(c);
            !name.is_empty() && !name.starts_with('-') && name.chars().all(allowed)
        };
        if !is_name(host, ":%/") {
            return Err(format!("{host:?} is no host name; write ssh:[USER@]HOST[:PORT]"));
        }
        if let Some(user) = user.filter(|user| !is_name(user, "@\\:=#%/")) {
            return Err(format!("{user:?} is no user name; write ssh:[USER@]HOST[:PORT]"));
        }
        Ok(Destination {
            user: user.map(str::to_owned),
            host: host.to_owned(),
            port: port.map(parse_port).transpose()?,
        })
    }
}

impl fmt::Display for TargetSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            TargetSpec::Local => f.write_str("local"),
            TargetSpec::Ssh(destination) => write!(f, "ssh:{destination}"),
            TargetSpec::Exec(words) => {
                write!(f, "exec:{}", words.iter().map(crate::ui::shell_word).collect::<Vec<_>>().join(" "))
            }
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(user) = &self.user {
            write!(f, "{user}@")?;
        }
        if self.host.contains(':') { write!(f, "[{}]", self.host) } else { f.write_str(&self.host) }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn spellings_have_one_meaning() {
        for (typed, meant) in [
            (" LOCAL ", "local"),
            ("mic-native:1", "ssh:mic1"),
            ("mic-native", "ssh:mic0"),
            ("SSH://me@box:2222/", "ssh:me@box:2222"),
            ("ssh:me@corp@box", "ssh:me@corp@box"),
            ("ssh:fe80::1%eth0", "ssh:[fe80::1%eth0]"),
            ("ssh:[::1]:22", "ssh:[::1]:22"),
            ("exec:docker  exec -i \"my box\"", "exec:docker exec -i 'my box'"),
        ] {
            assert_eq!(typed.parse::<TargetSpec>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (typed, complaint) in [
            ("mic0", "did you mean ssh:mic0?"),
            ("ssh:", "no host name"),
            ("ssh:-v", "no host name"),
            ("ssh:a b", "no host name"),
            ("ssh:@box", "no user name"),
            ("ssh:box:65536", "port"),
            ("mic-native:x", "number"),
            ("exec: ", "takes a command"),
            ("exec:a 'b", "quote"),
        ] {
            let error = typed.parse::<TargetSpec>().unwrap_err();
            assert!(error.contains(complaint), "{typed}: {error}");
        }
    }

    proptest! {
        #[test]
        fn a_spec_reads_back(text in r"(ssh|exec):[ab1é@:\[\]' /]{0,8}") {
            if let Ok(spec) = text.parse::<TargetSpec>() {
                prop_assert_eq!(spec.to_string().parse(), Ok(spec));
            }
        }
    }
}
