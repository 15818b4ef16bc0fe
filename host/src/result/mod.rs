//! The result folder: its layout, and how one is created and found.

mod names;

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use prof_protocol::Analysis;
use serde::{Deserialize, Serialize};

use crate::ui;
pub use names::{DEFAULT_PATTERN, Names};

/// A result's data lies in these folders and at its top, and nowhere else.
pub const FOLDERS: [&str; 2] = [RAW, MODULES];
pub const MODULES: &str = "modules";
/// What a result from `perf record` has in place of a target.
pub const IMPORTED_TARGET: &str = "perf.data";

const RAW: &str = "raw";
const FORMAT: u32 = 1;
const MANIFEST: &str = "result.json";
const MAX_MANIFEST_BYTES: u64 = 1 << 20;
const STREAM_EXTENSION: &str = "raw";

/// What the host knew before the first sample. It is never rewritten.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format: u32,
    pub prof_version: String,
    /// The target as `--target-system` spells it. It is shown and keys the cache; it is never contacted.
    pub target: String,
    /// The key by which the ranks of a parallel job know their folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
}

impl Manifest {
    pub fn new(target: &str) -> Self {
        let prof_version = env!("CARGO_PKG_VERSION").to_owned();
        Manifest { format: FORMAT, prof_version, target: target.to_owned(), job: None }
    }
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
        let names = Names::new(pattern, analysis);
        let mut number = names.taken().last().map_or(0, |(last, _)| last + 1);
        loop {
            match ResultDir::claim(&names.path(number), &Manifest::new(target))? {
                Some(result) => return Ok(result),
                None if names.is_numbered() => number += 1,
                None => return Err(taken(&names.path(number))),
            }
        }
    }

    /// `None` if the folder is taken.
    pub fn claim(path: &Path, manifest: &Manifest) -> Result<Option<Self>> {
        let result = ResultDir { path: path.to_owned(), manifest: manifest.clone() };
        let attempt = || {
            if !reserve(path)? {
                return Ok(None);
            }
            result.furnish().inspect_err(|_| result.clone().discard())?;
            io::Result::Ok(Some(result))
        };
        attempt().or_else(|error| {
            bail!("cannot create the result folder {}: {error}; choose a writable place with -r", path.display())
        })
    }

    fn furnish(&self) -> io::Result<()> {
        // A folder that is someone else's stays as it is; what goes into it is private anyway.
        let _ = fs::set_permissions(&self.path, fs::Permissions::from_mode(0o700));
        DirBuilder::new().mode(0o700).create(self.modules_dir())?;
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(self.path.join(MANIFEST))?;
        file.write_all(&serde_json::to_vec_pretty(&self.manifest)?)
    }

    /// Whether a claim of `path` began within `time`, and has got no further than its manifest.
    pub fn is_being_claimed(path: &Path, time: Duration) -> bool {
        let raw = path.join(RAW);
        age(&raw).is_some_and(|age| age < time) && fs::read_dir(raw).is_ok_and(|mut streams| streams.next().is_none())
    }

    /// How long ago the result at `path` was created.
    pub fn age(path: &Path) -> Option<Duration> {
        age(&path.join(MANIFEST))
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
            Some(path) => names::latest(path).unwrap_or_else(|| path.to_owned()),
            None => oldest_first()
                .pop()
                .context("there is no result in the current folder; name one with -r, or run `prof collect`")?,
        };
        ResultDir::at(&path)
    }

    /// The newest such result in the current folder.
    pub fn newest_that(is_wanted: impl Fn(&ResultDir) -> bool) -> Option<Self> {
        oldest_first().iter().rev().filter_map(|path| ResultDir::at(path).ok()).find(is_wanted)
    }

    /// Whether `path` has a result's layout, sound or not.
    pub fn exists(path: &Path) -> bool {
        path.join(MANIFEST).is_file() && path.join(RAW).is_dir()
    }

    /// Opens this very folder.
    pub fn at(path: &Path) -> Result<Self> {
        let file = path.join(MANIFEST);
        if !file.is_file() {
            match fs::read_dir(path) {
                Err(_) if path.is_file() => bail!(
                    "{0} is a file, and a result is a folder; `prof import {0}` makes one of an archive or a perf.data",
                    crate::ui::shell_word(path)
                ),
                Ok(_) => bail!("{} is not a result (no readable {MANIFEST} in it); name one with -r", path.display()),
                Err(error) => bail!("cannot open the result {}: {error}; name one with -r", path.display()),
            }
        }
        let text = File::open(&file).with_context(|| format!("cannot read {}", file.display()))?;
        let manifest: Manifest = serde_json::from_reader(io::BufReader::new(text.take(MAX_MANIFEST_BYTES)))
            .with_context(|| format!("{} is damaged; copy it from another result of this target", file.display()))?;
        if manifest.format > FORMAT {
            bail!("{} was made by prof {}, in a newer format; use that version", path.display(), manifest.prof_version);
        }
        Ok(ResultDir { path: path.to_owned(), manifest })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Sampled modules and their debug files.
    pub fn modules_dir(&self) -> PathBuf {
        self.path.join(MODULES)
    }

    /// Where `prof command` and a running collection meet.
    pub fn control_dir(&self) -> PathBuf {
        self.path.join("control")
    }

    /// What finalizing makes.
    pub fn profile_path(&self) -> PathBuf {
        self.path.join("profile")
    }

    /// For messages.
    pub fn finalize_command(&self) -> String {
        format!("prof finalize -r {}", ui::shell_word(&self.path))
    }

    /// A new raw stream. Each agent writes one.
    pub fn create_stream(&self, name: &str) -> Result<File> {
        let path = self.stream_path(name);
        let file = File::options().append(true).create_new(true).mode(0o600).open(&path);
        file.with_context(|| format!("cannot create {}", path.display()))
    }

    /// The raw streams, by name.
    pub fn streams(&self) -> Result<Vec<PathBuf>> {
        let raw = self.path.join(RAW);
        let entries = fs::read_dir(&raw).with_context(|| format!("cannot read {}", raw.display()))?;
        let is_stream = |path: &PathBuf| path.extension().is_some_and(|end| end == STREAM_EXTENSION) && path.is_file();
        let mut streams: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).filter(is_stream).collect();
        streams.sort();
        Ok(streams)
    }

    /// Removes a result that this process created and that never got a sample.
    pub fn discard(self) {
        let _ = fs::remove_dir_all(self.path.join(RAW));
        let _ = fs::remove_dir_all(self.modules_dir());
        let _ = fs::remove_file(self.path.join(MANIFEST));
        let _ = fs::remove_dir(&self.path);
    }

    /// As [`discard`](Self::discard), for a result that others may be writing to.
    pub fn discard_stream(self, name: &str) {
        let _ = fs::remove_file(self.stream_path(name));
        if fs::remove_dir(self.path.join(RAW)).is_ok() {
            let _ = fs::remove_dir_all(self.control_dir());
            self.discard();
        }
    }

    fn stream_path(&self, name: &str) -> PathBuf {
        self.path.join(RAW).join(format!("{name}.{STREAM_EXTENSION}"))
    }
}

fn taken(path: &Path) -> anyhow::Error {
    anyhow::anyhow!("{} exists and is not empty; remove it, or choose another folder with -r", path.display())
}

/// False if the folder is taken. Creating `raw` is the atomic step that decides between two runs.
fn reserve(path: &Path) -> io::Result<bool> {
    if path.exists() && !path.is_dir() {
        return Ok(false);
    }
    fs::create_dir_all(path)?;
    if fs::read_dir(path)?.next().is_some() {
        return Ok(false);
    }
    match DirBuilder::new().mode(0o700).create(path.join(RAW)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        created => created.map(|()| true),
    }
}

/// A file server's clock may be ahead.
fn age(path: &Path) -> Option<Duration> {
    Some(fs::metadata(path).ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

/// The results in the current folder.
fn oldest_first() -> Vec<PathBuf> {
    let made = |name: PathBuf| Some((fs::metadata(name.join(MANIFEST)).ok()?.modified().ok()?, name));
    let names = fs::read_dir(".").into_iter().flatten().flatten().map(|entry| PathBuf::from(entry.file_name()));
    let mut results: Vec<_> = names.filter_map(made).collect();
    results.sort();
    results.into_iter().map(|(_, name)| name).collect()
}
