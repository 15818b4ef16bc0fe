//! The host's side of `bootstrap.sh`, which needs only `sh` and a few of BusyBox's tools.
//!
//! With the agent already on the target, it costs no round trip of its own.

use std::fmt::Write;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::ProgressBar;

use super::ConnectOptions;
use super::pipe::Pipe;
use crate::agents::{self, Binary};
use crate::ui;

const SCRIPT: &str = include_str!("bootstrap.sh");
const MARKER: &str = "prof-bootstrap ";
/// The target reports each time that it has received this much.
const STEP_BYTES: u64 = 64 << 10;

pub struct Bootstrap<'a> {
    given: Option<&'a Binary>,
    options: &'a ConnectOptions,
}

impl<'a> Bootstrap<'a> {
    pub fn new(given: Option<&'a Binary>, options: &'a ConnectOptions) -> Self {
        Bootstrap { given, options }
    }

    /// One line for `sh`.
    pub fn script(&self) -> String {
        let mut script = String::from("prof_choose() { case $1 in ");
        for machine in agents::MACHINES.iter().flat_map(|(_, names)| names.iter()) {
            if let Some(Binary { bytes, checksum, .. }) = self.agent_for(machine) {
                let (size, name) = (bytes.len(), &checksum[..12]);
                let _ = write!(
                    script,
                    r#""Linux {machine}") prof_size={size} prof_sum={checksum} prof_name=prof-agent-{name};; "#
                );
            }
        }
        let _ = write!(script, "*) return 1;; esac; }}; prof_step={STEP_BYTES} ");
        // Process ids would not do: machines may share the folder.
        let unique = RandomState::new().hash_one(());
        let ConnectOptions { target_tmp_dir, preferred_tmp_dir, .. } = self.options;
        let place = spell_for_printf(target_tmp_dir.as_deref().or(preferred_tmp_dir.as_deref()).unwrap_or_default());
        let only = if target_tmp_dir.is_some() { "yes" } else { "" };
        let _ = write!(script, r#"prof_part=.prof-agent-{unique:x} prof_place={place} prof_only={only}; "#);
        for line in SCRIPT.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let continues = ["{", " in", " do", " then", "else", ";;", "&&"].iter().any(|end| line.ends_with(end));
            script.extend([line, if continues { " " } else { "; " }]);
        }
        script
    }

    /// The script as a command that means the same to sh, csh and fish.
    pub fn command(&self) -> String {
        format!("exec sh -c '{}'", self.script())
    }

    /// Follows the running script until it starts the agent, and returns the agent's path.
    pub fn follow(&self, pipe: &mut Pipe) -> Result<String> {
        let mut agent: Option<&Binary> = None;
        let mut push: Option<ProgressBar> = None;
        let mut tried = String::new();
        loop {
            let (what, patience) = match push {
                // A step takes this long on a link of about 10 kbit/s.
                Some(_) => ("the shell that receives the agent", self.options.patience().max(Duration::from_secs(60))),
                None => ("its shell", self.options.patience()),
            };
            let report = pipe.expect(what, patience, parse_report)?;
            let (word, rest) = report.split_once(' ').unwrap_or((&report, ""));
            match (word, agent) {
                ("system", _) => agent = Some(self.choose(rest)?),
                ("push", Some(Binary { bytes, .. })) => {
                    push = Some(ui::bytes_bar(format!("Pushing the agent to {rest}"), bytes.len() as u64));
                    pipe.send(bytes.clone())?;
                }
                ("step", _) => push.iter().for_each(|bar| bar.inc(STEP_BYTES)),
                ("tried", _) => {
                    push = None;
                    tracing::debug!("no place for the agent in {rest}");
                    let _ = write!(tried, "\n  {rest}");
                }
                ("run", _) => return Ok(rest.to_owned()),
                ("nowhere", _) => bail!(
                    "no folder there can hold the agent. prof tried:{tried}\nName one that is writable, has 2 MB free \
                     and allows programs with --target-tmp-dir"
                ),
                ("unfit", _) => bail!(
                    "the agent arrived intact but does not run there ({}). Build one for that machine with \
                     `scripts/build-agents`, and pass it with --agent",
                    rest.trim()
                ),
                ("lacks", _) => bail!("it has no `{rest}` in its PATH, which prof needs there. BusyBox's will do"),
                ("noproc", _) => bail!("/proc is not mounted there. Mount it with `mount -t proc proc /proc`"),
                ("terminal", _) => bail!("it runs commands in a terminal, which garbles data. Leave out -t or --tty"),
                _ => bail!("its shell gave the unexpected answer {report:?}"),
            }
        }
    }

    fn agent_for(&self, machine: &str) -> Option<&'a Binary> {
        let arch = agents::arch_of(machine)?;
        match self.given {
            Some(given) => given.runs_on(arch).then_some(given),
            None => agents::embedded(arch),
        }
    }

    /// `system` is the output of `uname -sm`.
    fn choose(&self, system: &str) -> Result<&'a Binary> {
        let Some(machine) = system.strip_prefix("Linux ") else {
            bail!("it runs {system}, and prof profiles only Linux");
        };
        self.agent_for(machine).ok_or_else(|| agents::refusal(machine, self.given))
    }
}

/// A login script's last line may lack its line break, so the marker can be anywhere.
fn parse_report(line: &[u8]) -> Option<String> {
    Some(String::from_utf8_lossy(line).split_once(MARKER)?.1.trim_end().to_owned())
}

/// A word of `sh` that stands for `text`, and has no character that any login shell acts on.
fn spell_for_printf(text: &str) -> String {
    if text.is_empty() {
        return String::new();
    }
    let spell = |byte: u8| match byte {
        b'/' | b'.' | b'_' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!(r#"$(printf "{}")"#, text.bytes().map(spell).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_script_passes_any_login_shell_and_dropbear() {
        let options = ConnectOptions { target_tmp_dir: Some("/it's\n$here!\\".into()), ..ConnectOptions::default() };
        let script = Bootstrap::new(None, &options).script();
        assert!(!script.contains(['\'', '!', '\n']) && !script.contains(r"\\"), "{script}");
        assert_eq!(parse_report(script.as_bytes()), None, "an echo of the script must not pass for its answer");
        assert!(script.len() < 8000, "Dropbear refuses a command of over 9000 bytes");
    }
}
