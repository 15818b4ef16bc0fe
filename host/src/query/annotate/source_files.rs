//! Finds on this machine the source files that a compiler saw somewhere else.

use std::ffi::OsString;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use md5::{Digest, Md5};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::profile::Profile;
use crate::regular::open_regular;
use crate::result::ResultDir;

const MAX_FILE_BYTES: u64 = 64 << 20;
/// After this, only the files that lie at a suffix of their path right below a folder are found.
const INDEXING_DEADLINE: Duration = Duration::from_secs(10);
const MAX_CANDIDATES: usize = 100;

/// Whether a source file is the one that was compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Authenticity {
    /// It has the checksum that the compiler recorded.
    Verified,
    /// The compiler recorded no checksum, and nothing speaks against the file.
    Unverified,
    /// It was written after the collection.
    Newer,
    /// It has another checksum, or lacks a line that was sampled.
    Different,
    Missing,
}

impl Authenticity {
    pub fn name(self) -> &'static str {
        match self {
            Authenticity::Verified => "verified",
            Authenticity::Unverified => "unverified",
            Authenticity::Newer => "newer",
            Authenticity::Different => "different",
            Authenticity::Missing => "missing",
        }
    }

    /// What to tell the user, if anything.
    pub fn warning(self) -> Option<&'static str> {
        match self {
            Authenticity::Verified | Authenticity::Unverified => None,
            Authenticity::Newer => Some("This file has changed since the collection, so its lines may not match."),
            Authenticity::Different => Some(
                "This file is not the one that was compiled, so its lines may not match; name the right folder with \
                 --source-search-dir DIR.",
            ),
            Authenticity::Missing => Some("This file was not found; name its folder with --source-search-dir DIR."),
        }
    }
}

pub struct SourceFiles {
    dirs: Vec<PathBuf>,
    /// When the collection ended, by the host's clock.
    collected: Option<SystemTime>,
    by_name: OnceLock<FxHashMap<OsString, Vec<PathBuf>>>,
}

pub(super) struct Found {
    pub path: PathBuf,
    pub text: String,
    pub authenticity: Authenticity,
}

impl SourceFiles {
    /// Searches `dirs`, then those given when the profile was finalized, then where the compiler saw the file.
    pub fn new(result: &ResultDir, profile: &Profile, dirs: &[PathBuf]) -> Self {
        let collected = result.streams().ok().and_then(|streams| fs::metadata(streams.first()?).ok()?.modified().ok());
        SourceFiles { dirs: [dirs, &profile.meta().source_dirs].concat(), collected, by_name: OnceLock::new() }
    }

    /// The file with the right checksum, or else the one whose path ends most like `compiled`.
    pub(super) fn find(&self, compiled: &Path, md5: Option<[u8; 16]>) -> Option<Found> {
        let mut best = None;
        for path in self.candidates(compiled) {
            let Some(file) = fs::metadata(&path).ok().filter(|it| it.is_file() && it.len() <= MAX_FILE_BYTES) else {
                continue;
            };
            // Files under /proc claim to be empty, and some have no end.
            let mut bytes = vec![0; file.len() as usize];
            let Ok(()) = open_regular(&path).and_then(|mut source| source.read_exact(&mut bytes)) else { continue };
            let text = String::from_utf8_lossy(&bytes).into_owned();
            let is_compiled = || path.canonicalize().ok() == compiled.canonicalize().ok();
            let authenticity = match md5 {
                // A checkout may have changed the line ends.
                Some(md5) if Md5::digest(&bytes) == md5 || Md5::digest(text.replace("\r\n", "\n")) == md5 => {
                    return Some(Found { path, text, authenticity: Authenticity::Verified });
                }
                Some(_) => Authenticity::Different,
                // A copy elsewhere is as new as its copying, which says nothing.
                None if is_compiled() && self.collected.is_some() && file.modified().ok() > self.collected => {
                    Authenticity::Newer
                }
                None => Authenticity::Unverified,
            };
            best.get_or_insert(Found { path, text, authenticity });
            if md5.is_none() {
                break;
            }
        }
        best
    }

    fn candidates(&self, compiled: &Path) -> Vec<PathBuf> {
        let parts: Vec<_> = compiled.iter().filter(|part| *part != "/").collect();
        let suffixes =
            |dir: &PathBuf| -> Vec<_> { (0..parts.len()).map(|i| dir.join(PathBuf::from_iter(&parts[i..]))).collect() };
        let mut candidates: Vec<PathBuf> = self.dirs.iter().flat_map(suffixes).filter(|path| path.is_file()).collect();
        let namesakes = compiled.file_name().and_then(|name| self.by_name.get_or_init(|| index(&self.dirs)).get(name));
        candidates.extend(namesakes.into_iter().flatten().cloned());
        let shared = |path: &PathBuf| path.iter().rev().zip(parts.iter().rev()).take_while(|(a, b)| a == *b).count();
        candidates.sort_by_key(|path| std::cmp::Reverse(shared(path)));
        candidates.truncate(MAX_CANDIDATES);
        candidates.push(compiled.to_owned());
        candidates
    }
}

fn index(dirs: &[PathBuf]) -> FxHashMap<OsString, Vec<PathBuf>> {
    let started = Instant::now();
    let walk =
        |dir| walkdir::WalkDir::new(dir).sort_by_file_name().into_iter().filter_entry(|it| it.file_name() != ".git");
    let mut by_name: FxHashMap<OsString, Vec<PathBuf>> = FxHashMap::default();
    for entry in dirs.iter().flat_map(walk).take_while(|_| started.elapsed() < INDEXING_DEADLINE).flatten() {
        by_name.entry(entry.file_name().to_owned()).or_default().push(entry.into_path());
    }
    by_name
}
