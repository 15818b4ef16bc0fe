//! The sources of events that sysfs describes; see the kernel's `sysfs-bus-event_source-devices-*`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::target;

pub struct Pmu {
    pub name: String,
    pub kind: u32,
    /// Where it serves only some CPUs, as each does on a CPU with two kinds of core.
    pub cpus: Option<Vec<u32>>,
    folder: PathBuf,
}

pub struct Pmus(pub Vec<Pmu>);

impl Pmus {
    pub fn of_machine() -> Self {
        Pmus::read(Path::new("/sys/bus/event_source/devices"))
    }

    pub fn read(folder: &Path) -> Self {
        let read_one = |entry: fs::DirEntry| {
            let folder = entry.path();
            Some(Pmu {
                name: entry.file_name().into_string().ok()?,
                kind: fs::read_to_string(folder.join("type")).ok()?.trim().parse().ok()?,
                cpus: fs::read_to_string(folder.join("cpus")).ok().map(|list| target::cpu_list(&list)),
                folder,
            })
        };
        let mut pmus: Vec<Pmu> = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(read_one).collect();
        pmus.sort_by(|a, b| a.name.cmp(&b.name));
        Pmus(pmus)
    }

    /// One for each kind of core.
    pub fn cores(&self) -> impl Iterator<Item = &Pmu> {
        self.0.iter().filter(|pmu| pmu.name == "cpu" || pmu.cpus.as_ref().is_some_and(|cpus| !cpus.is_empty()))
    }
}

impl Pmu {
    /// The terms of one of its named events.
    pub fn event(&self, name: &str) -> Option<String> {
        self.entry("events", name)
    }

    /// `config`, `config1` and `config2` for terms such as `event=0x3c,umask=1,edge`, or an event's name.
    pub fn encode(&self, terms: &str) -> Result<[u64; 3]> {
        let mut config = [0; 3];
        for term in terms.split(',').map(str::trim).filter(|term| !term.is_empty()) {
            let named = self.event(term).unwrap_or_else(|| term.to_owned());
            for term in named.split(',').filter(|part| !part.starts_with("period=") && !part.ends_with("=?")) {
                self.set(term.trim(), &mut config)?;
            }
        }
        Ok(config)
    }

    fn set(&self, term: &str, config: &mut [u64; 3]) -> Result<()> {
        let (name, value) = term.split_once('=').unwrap_or((term, "1"));
        let mut value = number(value).with_context(|| format!("`{value}` is not a number"))?;
        let whole_word = || name.starts_with("config").then(|| format!("{name}:0-63"));
        let Some(format) = self.entry("format", name).or_else(whole_word) else {
            bail!("{} has no event or field `{name}`; they are listed under {}", self.name, self.folder.display());
        };
        let (word, bits) = match format.split_once(':') {
            Some(("config", bits)) => (&mut config[0], bits),
            Some(("config1", bits)) => (&mut config[1], bits),
            Some(("config2", bits)) => (&mut config[2], bits),
            _ => bail!("prof cannot set the field `{name}`"),
        };
        for bit in target::cpu_list(bits).into_iter().filter(|&bit| bit < u64::BITS) {
            *word = *word & !(1 << bit) | (value & 1) << bit;
            value >>= 1;
        }
        ensure!(value == 0, "`{term}` does not fit the field's bits, {bits}");
        Ok(())
    }

    fn entry(&self, folder: &str, name: &str) -> Option<String> {
        let mut entries = fs::read_dir(self.folder.join(folder)).ok()?.flatten();
        let entry = entries.find(|entry| entry.file_name().eq_ignore_ascii_case(name))?;
        Some(fs::read_to_string(entry.path()).ok()?.trim().to_owned())
    }
}

/// Decimal, or hexadecimal after `0x`.
pub fn number(text: &str) -> Option<u64> {
    let text = text.trim();
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
