//! Reads the ssh config on a machine that has no `ssh` to do it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::config::{LocalUser, Settings};
use super::matches_patterns;
use crate::transport::Destination;

/// As in OpenSSH.
const MAX_INCLUDE_DEPTH: usize = 16;

pub fn read(destination: &Destination, only: Option<&Path>, local: &LocalUser) -> Result<Settings> {
    let mut reader = Reader { settings: Settings::new(), alias: &destination.host, local };
    reader.settings.extend(destination.user.clone().map(|user| ("user".into(), user)));
    reader.settings.extend(destination.port.map(|port| ("port".into(), port.to_string())));
    let (user_folder, system_folder) = (local.home.join(".ssh"), Path::new("/etc/ssh"));
    let files = match only {
        Some(file) => vec![(file.to_owned(), user_folder.as_path())],
        None => {
            vec![(user_folder.join("config"), user_folder.as_path()), (system_folder.join("ssh_config"), system_folder)]
        }
    };
    for (file, folder) in files.iter().filter(|(file, _)| file.exists()) {
        reader.read_file(file, folder, 0)?;
    }
    let mut settings = reader.settings;
    if !settings.iter().any(|(name, _)| name == "identityfile") {
        settings.extend(["rsa", "ecdsa", "ed25519"].map(|kind| ("identityfile".into(), format!("~/.ssh/id_{kind}"))));
    }
    settings.push(("userknownhostsfile".into(), "~/.ssh/known_hosts ~/.ssh/known_hosts2".into()));
    settings.push(("globalknownhostsfile".into(), "/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2".into()));
    Ok(settings)
}

struct Reader<'a> {
    settings: Settings,
    alias: &'a str,
    local: &'a LocalUser,
}

impl Reader<'_> {
    /// A relative `Include` starts from `folder`.
    fn read_file(&mut self, file: &Path, folder: &Path, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_INCLUDE_DEPTH, "{} includes itself", file.display());
        let text = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
        let mut applies = true;
        for (line, number) in String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').lines().zip(1..) {
            let place = || format!("{} line {number}", file.display());
            let Some((name, words)) = split_line(line) else { continue };
            let words = words.with_context(|| format!("{} has an unclosed quote", place()))?;
            match name.as_str() {
                "host" => applies = matches_patterns(words.iter().map(String::as_str), self.alias),
                "match" => applies = self.meets(&words).with_context(place)?,
                "include" if applies => {
                    let local = self.local;
                    for included in words.iter().flat_map(|word| glob(&folder.join(local.expand_tilde(word)))) {
                        self.read_file(&included, folder, depth + 1)?;
                    }
                }
                _ if applies => self.settings.push((name, words.join(" "))),
                _ => {}
            }
        }
        Ok(())
    }

    fn meets(&self, criteria: &[String]) -> Result<bool> {
        let so_far = |name: &str| self.settings.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str());
        let mut words = criteria.iter();
        while let Some(word) = words.next() {
            let criterion = word.trim_start_matches('!').to_lowercase();
            let mut matches = |name: &str| words.next().is_some_and(|list| matches_patterns(list.split(','), name));
            let met = match criterion.as_str() {
                "all" | "final" => true,
                "canonical" => false,
                "host" => matches(so_far("hostname").unwrap_or(self.alias)),
                "originalhost" => matches(self.alias),
                "user" => matches(so_far("user").unwrap_or(&self.local.name)),
                "localuser" => matches(&self.local.name),
                _ => bail!("only ssh can evaluate `Match {word}`. Install OpenSSH's client"),
            };
            if met == word.starts_with('!') {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The name in lower case, and the words if their quotes are closed. `None` for a blank line or a comment.
fn split_line(line: &str) -> Option<(String, Option<Vec<String>>)> {
    let line = line.trim();
    let (name, rest) = line.split_once([' ', '\t', '=']).filter(|_| !line.starts_with('#'))?;
    Some((name.to_lowercase(), shlex::split(rest.trim_start_matches([' ', '\t', '=']))))
}

fn glob(pattern: &Path) -> Vec<PathBuf> {
    glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(config: &str, included: &str) -> Result<Settings> {
        let home = tempfile::tempdir().unwrap();
        fs::create_dir_all(home.path().join(".ssh/conf.d")).unwrap();
        fs::write(home.path().join(".ssh/conf.d/lab"), included).unwrap();
        fs::write(home.path().join("config"), config).unwrap();
        let local = LocalUser { name: "me".into(), home: home.path().into() };
        read(&"mic0".parse().unwrap(), Some(&home.path().join("config")), &local)
    }

    #[test]
    fn a_config_means_the_same_however_it_is_typed() {
        let clean = settings("Host mic0\nHostName card\nPort 2222\nIdentityFile \"/my key\"\n", "").unwrap();
        assert_eq!(
            clean[..3],
            [("hostname", "card"), ("port", "2222"), ("identityfile", "/my key")].map(|(a, b)| (a.into(), b.into()))
        );
        let typed = "\u{feff}# it's mine\r\n\r\nHost * !mic0\r\n  Port 1\r\nHOST other mic?\r\n\thostname = card # there\r\n\
                     Include conf.d/*\r\nMatch host card !user root\r\nIdentityFile '/my key'\r\nMatch user root\r\nPort 3";
        assert_eq!(settings(typed, "Port=2222\nHost other\nPort 2").unwrap(), clean);
    }

    #[test]
    fn what_cannot_be_read_is_named() {
        let error = |config, included| format!("{:#}", settings(config, included).unwrap_err());
        assert!(error("\nMatch exec true\n", "").contains("line 2: only ssh can evaluate `Match exec`"));
        assert!(error("Include conf.d/lab", "Include conf.d/lab").contains("includes itself"));
        assert!(error("User \"me", "").contains("unclosed quote"));
    }
}
