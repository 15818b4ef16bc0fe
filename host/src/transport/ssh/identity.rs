//! The keys that a login can offer, in the order in which `ssh` offers them.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use ssh2::{Agent, PublicKey, Session};

use super::config::Config;
use crate::ui;

const AGENT_TIME: Duration = Duration::from_secs(3);

pub enum Identity {
    InAgent(PublicKey),
    File(KeyFile),
}

pub struct KeyFile {
    pub path: PathBuf,
    pub text: String,
    /// In SSH's wire format. Old formats keep it only in the `.pub` file.
    public: Option<Vec<u8>>,
    pub encrypted: bool,
}

/// The user's ssh-agent, if one answers.
pub fn connect_agent(session: &Session, config: &Config) -> Option<Agent> {
    let setting = config.all("identityagent").next().unwrap_or("SSH_AUTH_SOCK");
    let socket = match setting.strip_prefix('$').filter(|name| !name.starts_with('{')) {
        _ if setting.eq_ignore_ascii_case("none") => return None,
        _ if setting == "SSH_AUTH_SOCK" => env::var_os(setting)?.into(),
        Some(variable) => env::var_os(variable)?.into(),
        None => config.path(setting),
    };
    if let Err(error) = ping(&socket) {
        if error.kind() == io::ErrorKind::WouldBlock {
            ui::say(format_args!(
                "warning: the ssh-agent at {} does not answer; going on without it",
                socket.display()
            ));
        }
        return None;
    }
    let mut agent = session.agent().ok()?;
    agent.set_identity_path(&socket).ok()?;
    agent
        .connect()
        .and_then(|()| agent.list_identities())
        .inspect_err(|error| tracing::debug!("ssh-agent: {error}"))
        .ok()?;
    Some(agent)
}

/// libssh2 would wait for ever on an agent that was forwarded over a connection now dead.
fn ping(socket: &Path) -> io::Result<()> {
    const LIST_KEYS: [u8; 5] = [0, 0, 0, 1, 11];
    let mut agent = UnixStream::connect(socket)?;
    agent.set_read_timeout(Some(AGENT_TIME))?;
    agent.write_all(&LIST_KEYS)?;
    agent.read(&mut vec![0; 256 << 10]).map(drop)
}

/// First the agent's keys that the config names, then its others, then the files that it does not hold.
pub fn list(config: &Config, agent: Option<&Agent>) -> Vec<Identity> {
    let mut files: Vec<KeyFile> =
        config.all("identityfile").filter_map(|path| KeyFile::read(config.path(path))).collect();
    let mut in_agent = agent.and_then(|agent| agent.identities().ok()).unwrap_or_default();
    let is_named = |key: &PublicKey| files.iter().any(|file| file.is(key));
    in_agent.sort_by_key(|key| !is_named(key));
    in_agent.retain(|key| is_named(key) || !config.is_on("identitiesonly"));
    files.retain(|file| file.text.contains("PRIVATE KEY") && !in_agent.iter().any(|key| file.is(key)));
    in_agent.into_iter().map(Identity::InAgent).chain(files.into_iter().map(Identity::File)).collect()
}

impl Identity {
    pub fn name(&self) -> String {
        match self {
            Identity::InAgent(key) => format!("{} in the ssh-agent", key.comment()),
            Identity::File(file) => file.path.display().to_string(),
        }
    }

    /// Security keys and certificates are for the system's ssh.
    pub fn is_exotic(&self) -> bool {
        let public = match self {
            Identity::InAgent(key) => Some(key.blob()),
            Identity::File(file) => file.public.as_deref(),
        };
        public.and_then(key_type).is_some_and(|kind| kind.starts_with("sk-") || kind.contains("-cert-"))
    }
}

impl KeyFile {
    /// `path` may also name a public key, or have only that beside it, to select one of the agent's.
    fn read(path: PathBuf) -> Option<Self> {
        let text = fs::read_to_string(&path).unwrap_or_default();
        let header = openssh_header(&text);
        let encrypted = header.as_ref().map_or(text.contains("ENCRYPTED"), |(encrypted, _)| *encrypted);
        let public = header.map(|(_, public)| public);
        let public = public.or_else(|| read_public(&path)).or_else(|| read_public(&path.with_added_extension("pub")));
        (public.is_some() || !text.is_empty()).then_some(KeyFile { path, text, public, encrypted })
    }

    fn is(&self, key: &PublicKey) -> bool {
        self.public.as_deref() == Some(key.blob())
    }

    /// As a `.pub` file has it.
    pub fn public_line(&self) -> Option<String> {
        let public = self.public.as_ref()?;
        Some(format!("{} {}", key_type(public)?, BASE64_STANDARD.encode(public)))
    }
}

fn read_public(path: &Path) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(fs::read_to_string(path).ok()?.split_whitespace().nth(1)?).ok()
}

/// Whether the key is encrypted, and its public half. The layout is in OpenSSH's `PROTOCOL.key`.
fn openssh_header(text: &str) -> Option<(bool, Vec<u8>)> {
    let body: String = text.lines().map(str::trim).filter(|line| !line.starts_with("-----")).collect();
    let bytes = BASE64_STANDARD.decode(body).ok()?;
    let (cipher, rest) = split_string(bytes.strip_prefix(b"openssh-key-v1\0")?)?;
    let (_kdf, rest) = split_string(rest)?;
    let (_kdf_options, rest) = split_string(rest)?;
    let (public, _) = split_string(rest.get(4..)?)?;
    Some((cipher != b"none", public.to_vec()))
}

/// The name at the start of a key in SSH's wire format, such as `ssh-ed25519`.
pub fn key_type(key: &[u8]) -> Option<&str> {
    str::from_utf8(split_string(key)?.0).ok().filter(|name| name.bytes().all(|byte| byte.is_ascii_graphic()))
}

fn split_string(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*length) as usize)
}
