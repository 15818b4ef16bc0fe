//! The result folder: its layout, and how one is created and found.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use prof_protocol::Analysis;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 1;
const MANIFEST: &str = "result.json";
const STREAM_EXTENSION: &str = "raw";
pub const DEFAULT_PATTERN: &str = "r@@@{at}";

/// What the host knew before the first sample. It is never rewritten.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub prof_version: String,
    /// The target as `--target-system` spells it. It is shown and keys the cache; it is never contacted.
    pub target: String,
}

#[derive(Clone, Debug)]
pub struct ResultDir {
    path: PathBuf,
    manifest: Manifest,
}

impl ResultDir {
    /// Claims a new or empty folder. In its name, a run of `@` stands for the next free number
    /// and `{at}` for the analysis.
    pub fn create(pattern: Option<&Path>, analysis: Analysis, target: &str) -> Result<Self> {
        let pattern = pattern.unwrap_or(Path::new(DEFAULT_PATTERN));
        let manifest =
            Manifest { format: FORMAT, prof_version: env!("CARGO_PKG_VERSION").to_owned(), target: target.to_owned() };
        let name = pattern.file_name().and_then(|name| name.to_str());
        let path = match name.and_then(Counter::parse) {
            Some(counter) => counter.claim_next(pattern, analysis, &manifest)?,
            None => {
                let path = name.map_or(pattern.to_owned(), |name| pattern.with_file_name(fill(name, analysis)));
                if !claim(&path, &manifest)? {
                    return Err(taken(&path));
                }
                path
            }
        };
        Ok(ResultDir { path, manifest })
    }

    /// Refuses what `create` would, before anything slow has been done and without a trace.
    pub fn check_free(path: &Path) -> Result<()> {
        let is_taken = fs::read_dir(path).map_or(path.is_file(), |mut entries| entries.next().is_some());
        if is_taken { Err(taken(path)) } else { Ok(()) }
    }

    /// Opens `path`, or the newest result in the current folder. A pattern, as in
    /// [`create`](Self::create), stands for its highest number.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let path = match path {
            Some(path) => Counter::latest(path).unwrap_or_else(|| path.to_owned()),
            None => {
                newest().context("there is no result in the current folder; name one with -r, or run `prof collect`")?
            }
        };
        let file = path.join(MANIFEST);
        if !file.is_file() {
            match fs::read_dir(&path) {
                Ok(_) => bail!("{} is not a result (no readable {MANIFEST} in it); name one with -r", path.display()),
                Err(error) => bail!("cannot open the result {}: {error}; name one with -r", path.display()),
            }
        }
        let text = File::open(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let manifest: Manifest = serde_json::from_reader(io::BufReader::new(text))
            .with_context(|| format!("{} is damaged; copy it from another result of this target", file.display()))?;
        if manifest.format > FORMAT {
            bail!("{} was made by prof {}, in a newer format; use that version", path.display(), manifest.prof_version);
        }
        Ok(ResultDir { path, manifest })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Sampled modules and their debug files.
    pub fn modules_dir(&self) -> PathBuf {
        self.path.join("modules")
    }

    /// Where `prof command` and a running collection meet.
    pub fn control_dir(&self) -> PathBuf {
        self.path.join("control")
    }

    /// What finalizing makes.
    pub fn profile_path(&self) -> PathBuf {
        self.path.join("profile")
    }

    /// A new raw stream. Each agent writes one.
    pub fn create_stream(&self, name: &str) -> Result<File> {
        let path = self.path.join("raw").join(format!("{name}.{STREAM_EXTENSION}"));
        let file = File::options().append(true).create_new(true).mode(0o600).open(&path);
        file.with_context(|| format!("cannot create {}", path.display()))
    }

    /// The raw streams, by name.
    pub fn streams(&self) -> Result<Vec<PathBuf>> {
        let raw = self.path.join("raw");
        let entries = fs::read_dir(&raw).with_context(|| format!("cannot read {}", raw.display()))?;
        let is_stream = |path: &PathBuf| path.extension().is_some_and(|end| end == STREAM_EXTENSION) && path.is_file();
        let mut streams: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).filter(is_stream).collect();
        streams.sort();
        Ok(streams)
    }

    /// Removes a result that this process created and that never got a sample.
    pub fn discard(self) {
        let _ = fs::remove_dir_all(self.path.join("raw"));
        let _ = fs::remove_dir_all(self.modules_dir());
        let _ = fs::remove_file(self.path.join(MANIFEST));
        let _ = fs::remove_dir(&self.path);
    }
}

fn taken(path: &Path) -> anyhow::Error {
    anyhow::anyhow!("{} exists and is not empty; remove it, or choose another folder with -r", path.display())
}

/// False if the folder is taken. Creating `raw` is the atomic step that decides between two runs.
fn claim(path: &Path, manifest: &Manifest) -> Result<bool> {
    let attempt = || -> io::Result<bool> {
        if path.exists() && !path.is_dir() {
            return Ok(false);
        }
        fs::create_dir_all(path)?;
        let private = |name: &str| DirBuilder::new().mode(0o700).create(path.join(name));
        if fs::read_dir(path)?.next().is_some() {
            return Ok(false);
        }
        match private("raw") {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(false),
            created => created?,
        }
        // A folder that is someone else's stays as it is; what goes into it is private anyway.
        let _ = fs::set_permissions(path, fs::Permissions::from_mode(0o700));
        private("modules")?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(path.join(MANIFEST))?;
        file.write_all(&serde_json::to_vec_pretty(manifest)?)?;
        Ok(true)
    };
    attempt().or_else(|error| {
        bail!("cannot create the result folder {}: {error}; choose a writable place with -r", path.display())
    })
}

fn newest() -> Option<PathBuf> {
    let made = |name: PathBuf| Some((fs::metadata(name.join(MANIFEST)).ok()?.modified().ok()?, name));
    let names = fs::read_dir(".").ok()?.flatten().map(|entry| PathBuf::from(entry.file_name()));
    names.filter_map(made).max().map(|(_, name)| name)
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
    fn parse(name: &'a str) -> Option<Self> {
        let (prefix, rest) = name.split_at(name.find("@@")?);
        let suffix = rest.trim_start_matches('@');
        Some(Counter { prefix, digits: rest.len() - suffix.len(), suffix })
    }

    fn latest(pattern: &Path) -> Option<PathBuf> {
        let counter = Counter::parse(pattern.file_name()?.to_str()?)?;
        counter.taken(pattern).max().map(|(_, name)| pattern.with_file_name(name))
    }

    /// The numbers in use beside `pattern`, whatever their analysis.
    fn taken(&self, pattern: &Path) -> impl Iterator<Item = (u64, String)> {
        let entries = fs::read_dir(pattern.with_file_name(".")).into_iter().flatten().flatten();
        entries.filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let all = [Analysis::Hotspots, Analysis::AdvancedHotspots, Analysis::Threading, Analysis::HpcPerformance];
            let number = all.into_iter().find_map(|analysis| {
                let digits =
                    name.strip_prefix(&fill(self.prefix, analysis))?.strip_suffix(&fill(self.suffix, analysis))?;
                digits.parse::<u32>().ok().filter(|_| digits.len() >= self.digits)
            })?;
            Some((number.into(), name))
        })
    }

    fn claim_next(&self, pattern: &Path, analysis: Analysis, manifest: &Manifest) -> Result<PathBuf> {
        let Counter { prefix, digits, suffix } = self;
        let mut number = self.taken(pattern).max().map_or(0, |(last, _)| last + 1);
        loop {
            let path = pattern.with_file_name(fill(&format!("{prefix}{number:0digits$}{suffix}"), analysis));
            if claim(&path, manifest)? {
                return Ok(path);
            }
            number += 1;
        }
    }
}
