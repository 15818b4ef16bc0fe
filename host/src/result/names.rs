//! The names that a result folder may get.

use std::fs;
use std::path::{Path, PathBuf};

use prof_protocol::Analysis;

pub const DEFAULT_PATTERN: &str = "r@@@{at}";

/// What `-r` stands for. In its last part, a run of `@` is a number and `{at}` the analysis.
pub struct Names<'a> {
    pattern: &'a Path,
    analysis: Analysis,
}

impl<'a> Names<'a> {
    pub fn new(pattern: Option<&'a Path>, analysis: Analysis) -> Self {
        Names { pattern: pattern.unwrap_or(Path::new(DEFAULT_PATTERN)), analysis }
    }

    pub fn is_numbered(&self) -> bool {
        Counter::parse(self.pattern).is_some()
    }

    /// Without `@`, these are `DIR`, `DIR.2`, `DIR.3` and so on.
    pub fn path(&self, number: u64) -> PathBuf {
        let Names { pattern, analysis } = *self;
        if let Some(Counter { prefix, digits, suffix }) = Counter::parse(pattern) {
            return pattern.with_file_name(fill(&format!("{prefix}{number:0digits$}{suffix}"), analysis));
        }
        let name = pattern.file_name().and_then(|name| name.to_str());
        let first = name.map_or(pattern.to_owned(), |name| pattern.with_file_name(fill(name, analysis)));
        if number == 0 {
            return first;
        }
        // `.` and `..` have siblings only under their real names.
        let named = if first.file_name().is_some() { first } else { fs::canonicalize(&first).unwrap_or(first) };
        named.with_added_extension((number + 1).to_string())
    }

    /// The folders that have a number, whatever their analysis, lowest first.
    pub fn taken(&self) -> Vec<(u64, PathBuf)> {
        taken(self.pattern)
    }
}

/// The folder with the highest number, if `pattern` has numbers.
pub(super) fn latest(pattern: &Path) -> Option<PathBuf> {
    taken(pattern).pop().map(|(_, path)| path)
}

fn taken(pattern: &Path) -> Vec<(u64, PathBuf)> {
    let Some(counter) = Counter::parse(pattern) else { return Vec::new() };
    let entries = fs::read_dir(pattern.with_file_name(".")).into_iter().flatten().flatten();
    let numbered = |name: String| Some((counter.number_of(&name)?.into(), pattern.with_file_name(name)));
    let mut taken: Vec<_> = entries.filter_map(|entry| numbered(entry.file_name().into_string().ok()?)).collect();
    taken.sort();
    taken
}

fn fill(name: &str, analysis: Analysis) -> String {
    let abbreviation = match analysis {
        Analysis::Hotspots => "hs",
        Analysis::AdvancedHotspots => "ah",
        Analysis::Threading => "tr",
        Analysis::HpcPerformance => "hpc",
    };
    name.replace("{at}", abbreviation)
}

/// A folder name with a run of two or more `@` in it. One alone is more likely `user@host`.
struct Counter<'a> {
    prefix: &'a str,
    digits: usize,
    suffix: &'a str,
}

impl<'a> Counter<'a> {
    fn parse(pattern: &'a Path) -> Option<Self> {
        let name = pattern.file_name()?.to_str()?;
        let (prefix, rest) = name.split_at(name.find("@@")?);
        let suffix = rest.trim_start_matches('@');
        Some(Counter { prefix, digits: rest.len() - suffix.len(), suffix })
    }

    fn number_of(&self, name: &str) -> Option<u32> {
        let all = [Analysis::Hotspots, Analysis::AdvancedHotspots, Analysis::Threading, Analysis::HpcPerformance];
        all.into_iter().find_map(|analysis| {
            let digits = name.strip_circumfix(&fill(self.prefix, analysis), &fill(self.suffix, analysis))?;
            digits.parse().ok().filter(|_| digits.len() >= self.digits)
        })
    }
}
