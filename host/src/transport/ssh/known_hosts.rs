//! Whether a server's key is the one that the user knows, decided as `ssh` decides it.
//!
//! libssh2's own reader knows neither patterns nor markers, and stops at the first line it cannot parse.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::config::Config;
use super::identity::key_type;
use super::matches_patterns;
use crate::private::create_private;
use crate::transport::terminal::Terminal;
use crate::ui;

#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    Full,
    /// The key changed and the config lets that pass. No password may be sent.
    KeysOnly,
}

pub struct KnownHosts<'a> {
    config: &'a Config,
    /// As the files spell this host.
    name: String,
    entries: Vec<Entry>,
}

struct Entry {
    kind: Kind,
    key: Vec<u8>,
    file: PathBuf,
    line: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Key,
    /// Listed without the port. It can vouch for a key, but not against one.
    KeyOfAnyPort,
    Revoked,
    Authority,
}

impl<'a> KnownHosts<'a> {
    pub fn read(config: &'a Config) -> Self {
        let bare = config.get("hostkeyalias").unwrap_or(&config.host).to_lowercase();
        let has_port = config.port != 22 && config.get("hostkeyalias").is_none();
        let name = if has_port { format!("[{bare}]:{}", config.port) } else { bare.clone() };
        let mut entries = Vec::new();
        for file in [config.paths("userknownhostsfile"), config.paths("globalknownhostsfile")].concat() {
            let text = fs::read(&file).unwrap_or_default();
            for (text, line) in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines().zip(1..) {
                entries.extend(parse_line(text, &name, &bare).map(|(kind, key)| Entry {
                    kind,
                    key,
                    file: file.clone(),
                    line,
                }));
            }
        }
        KnownHosts { config, name, entries }
    }

    pub fn prefers_system_ssh(&self) -> Option<&'static str> {
        let authority = self.of(Kind::Authority).next().map(|_| "@cert-authority in known_hosts");
        authority.or(self.of(Kind::Revoked).next().map(|_| "@revoked in known_hosts"))
    }

    pub fn has_key_for(&self, algorithm: &str) -> bool {
        let wanted = if algorithm.starts_with("rsa-sha2-") { "ssh-rsa" } else { algorithm };
        self.trusted().any(|entry| key_type(&entry.key) == Some(wanted))
    }

    fn of(&self, kind: Kind) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(move |entry| entry.kind == kind)
    }

    fn trusted(&self) -> impl Iterator<Item = &Entry> {
        self.of(if self.of(Kind::Key).next().is_some() { Kind::Key } else { Kind::KeyOfAnyPort })
    }

    pub fn verify(&self, key: &[u8], address: IpAddr) -> Result<Trust> {
        let (config, name) = (self.config, &self.name);
        let kind = key_type(key).context("the server showed no host key")?;
        let shown = format!("{kind} SHA256:{}", BASE64_STANDARD_NO_PAD.encode(Sha256::digest(key)));
        if let Some(Entry { file, line, .. }) = self.of(Kind::Revoked).find(|entry| entry.key == key) {
            bail!(
                "the host key of {name} ({shown}) is revoked in {} line {line}. The server needs a new one",
                file.display()
            );
        }
        if self.trusted().any(|entry| entry.key == key)
            || address.is_loopback() && config.is_on("nohostauthenticationforlocalhost")
        {
            return Ok(Trust::Full);
        }
        let unchecked = config.is_off("stricthostkeychecking");
        if let Some(Entry { file, line, .. }) = self.of(Kind::Key).last() {
            let changed = format!(
                "the host key of {name} has changed: it is {shown}, not the one in {} line {line}",
                file.display()
            );
            ensure!(
                unchecked,
                "{changed}. Someone may be intercepting the connection. If the machine was set up anew, run \
                 `ssh-keygen -f {} -R {}`",
                ui::shell_word(file),
                ui::shell_word(name)
            );
            ui::say(format_args!("warning: {changed}. Going on without passwords, as StrictHostKeyChecking is off"));
            return Ok(Trust::KeysOnly);
        }
        if !unchecked && !config.is("stricthostkeychecking", &["accept-new"]) {
            self.ask(&shown)?;
        }
        if let Some(file) = config.paths("userknownhostsfile").first().filter(|file| *file != Path::new("/dev/null")) {
            match self.append(file, kind, key) {
                Ok(()) => ui::say(format_args!("Added the host key of {name} to {}", file.display())),
                Err(error) => ui::say(format_args!("warning: cannot add the host key to {}: {error}", file.display())),
            }
        }
        Ok(Trust::Full)
    }

    fn ask(&self, shown: &str) -> Result<()> {
        let unknown = format!("host key of {} is unknown: {shown}", self.name);
        ensure!(
            !self.config.is("stricthostkeychecking", &["yes", "true"]),
            "the {unknown}, and StrictHostKeyChecking is on. Check the key, and add it to known_hosts"
        );
        let Some(terminal) = Terminal::open().filter(|_| !self.config.is_on("batchmode")) else {
            bail!(
                "the {unknown}. Run `{}` on a terminal once to check it and add it to known_hosts, or set \
                 `StrictHostKeyChecking accept-new` in the ssh config",
                self.config.ssh_command()
            );
        };
        let mut prompt =
            format!("The {unknown}\nAre you sure you want to continue connecting (yes/no/[fingerprint])? ");
        loop {
            let answer = terminal.ask(&prompt, true)?;
            match answer.trim().to_lowercase().as_str() {
                "yes" => return Ok(()),
                "no" | "" => bail!("the host key was not accepted"),
                _ if shown.split(' ').next_back() == Some(answer.trim()) => return Ok(()),
                _ => prompt = "Please type yes, no or the fingerprint: ".into(),
            }
        }
    }

    fn append(&self, file: &Path, kind: &str, key: &[u8]) -> io::Result<()> {
        let mut name = self.name.clone();
        if self.config.is_on("hashknownhosts") {
            let mut salt = [0; 20];
            File::open("/dev/urandom")?.read_exact(&mut salt)?;
            let hash = hash_name(&salt, &name).ok_or(io::ErrorKind::InvalidInput)?;
            name = format!("|1|{}|{hash}", BASE64_STANDARD.encode(salt));
        }
        create_private(file.parent().unwrap_or(file))?;
        let ends_mid_line = fs::read(file).is_ok_and(|text| text.last().is_some_and(|&byte| byte != b'\n'));
        let line = format!("{}{name} {kind} {}\n", if ends_mid_line { "\n" } else { "" }, BASE64_STANDARD.encode(key));
        File::options().create(true).append(true).open(file)?.write_all(line.as_bytes())
    }
}

/// What a line says about the host that is called `name` with its port and `bare` without.
fn parse_line(line: &str, name: &str, bare: &str) -> Option<(Kind, Vec<u8>)> {
    let mut words = line.split_whitespace();
    let (kind, hosts) = match words.next()? {
        "@revoked" => (Kind::Revoked, words.next()?),
        "@cert-authority" => (Kind::Authority, words.next()?),
        word if word.starts_with(['#', '@']) => return None,
        hosts => (Kind::Key, hosts),
    };
    let lists = |name: &str| match hosts.strip_prefix("|1|").and_then(|hashed| hashed.split_once('|')) {
        Some((salt, hash)) => {
            BASE64_STANDARD.decode(salt).ok().and_then(|salt| hash_name(&salt, name)).is_some_and(|ours| ours == hash)
        }
        None => matches_patterns(hosts.split(','), name),
    };
    let kind = match kind {
        _ if lists(name) => kind,
        _ if name == bare || !lists(bare) => return None,
        Kind::Key => Kind::KeyOfAnyPort,
        _ => kind,
    };
    Some((kind, BASE64_STANDARD.decode(words.nth(1)?).ok()?))
}

fn hash_name(salt: &[u8], name: &str) -> Option<String> {
    Some(BASE64_STANDARD.encode(Hmac::<Sha1>::new_from_slice(salt).ok()?.chain_update(name).finalize().into_bytes()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn kind(hosts: &str) -> Option<Kind> {
        parse_line(&format!("{hosts}\tssh-ed25519 AAAA a comment\r"), "[box.lab]:2222", "box.lab").map(|(kind, _)| kind)
    }

    #[test]
    fn a_line_counts_only_for_the_hosts_that_it_lists() {
        assert_eq!(kind("other,[BOX.lab]:2222"), Some(Kind::Key));
        assert_eq!(kind("[*.lab]:22??"), Some(Kind::Key));
        assert_eq!(kind("box.lab"), Some(Kind::KeyOfAnyPort));
        assert_eq!(kind("@revoked *"), Some(Kind::Revoked));
        assert_eq!(kind("@cert-authority *.lab"), Some(Kind::Authority));
        for other in ["[box.lab]:22222", "*,!*box*", "#*", "@other *", "|1|AAAA|AAAA"] {
            assert_eq!(kind(other), None, "{other}");
        }
    }

    proptest! {
        #[test]
        fn noise_lists_no_host(hosts in r"(\|1\||@revoked )?[|=,!?A-Dé\[\]]{1,6}") {
            prop_assert_eq!(kind(&hosts), None);
        }
    }
}
