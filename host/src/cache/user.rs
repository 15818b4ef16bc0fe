//! The user's cache, `${XDG_CACHE_HOME:-~/.cache}/prof/files`, and its size bound.
//!
//! A result never depends on it, so any file in it may vanish at any time.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, io};

use anyhow::{Context, Result};
use twox_hash::XxHash3_128;

use crate::private::create_private;

pub const LIMIT_VARIABLE: &str = "PROF_CACHE_LIMIT_MB";
const DEFAULT_LIMIT_MB: u64 = 5000;

#[derive(Clone, Debug)]
pub struct UserCache {
    root: PathBuf,
}

#[derive(Debug)]
pub struct Entry {
    pub path: PathBuf,
    pub size: u64,
    /// Seconds since 1970.
    pub last_used: i64,
}

impl UserCache {
    /// `None` without a home, or where the home is another user's, as under `sudo -E`.
    pub fn locate() -> Option<UserCache> {
        let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let base = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?;
        let root = base.join("prof/files");
        let user = rustix::process::geteuid().as_raw();
        let (nearest, owner) = root.ancestors().find_map(|path| Some((path, fs::metadata(path).ok()?.uid())))?;
        (owner == user || (owner == 0 && nearest != root)).then_some(UserCache { root })
    }

    pub fn path(&self) -> &Path {
        &self.root
    }

    /// The folder for what `target` sent. A target can claim any identity for a file, so it is
    /// believed only about itself.
    pub(super) fn folder_of_target(&self, target: &str) -> PathBuf {
        let readable: String =
            target.chars().take(40).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        self.root.join(format!("{readable}.{:016x}", XxHash3_128::oneshot(target.as_bytes()) as u64))
    }

    /// A private folder for data that the host derives, under the same size bound. Call
    /// [`trim`](Self::trim) after adding to it.
    pub fn folder(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.root.join(name);
        create_private(&path)?;
        Ok(path)
    }

    /// Every file, the least recently used first.
    pub fn entries(&self) -> Vec<Entry> {
        let list = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten();
        let folders = list(&self.root).filter(|folder| folder.file_type().is_ok_and(|kind| kind.is_dir()));
        let entry = |file: fs::DirEntry| {
            let metadata = file.metadata().ok().filter(Metadata::is_file)?;
            // Linking a file into a result sets its ctime, and copying it sets its atime.
            let last_used = metadata.ctime().max(metadata.atime());
            Some(Entry { path: file.path(), size: metadata.len(), last_used })
        };
        let mut entries: Vec<Entry> = folders.flat_map(|folder| list(&folder.path())).filter_map(entry).collect();
        entries.sort_by_key(|entry| entry.last_used);
        entries
    }

    /// The size bound, in bytes.
    pub fn limit() -> Result<u64> {
        let megabytes = match env::var(LIMIT_VARIABLE).ok().filter(|value| !value.trim().is_empty()) {
            Some(value) => value.trim().parse().ok().with_context(|| {
                format!("{LIMIT_VARIABLE}={value} is no size; give whole megabytes, such as {DEFAULT_LIMIT_MB}")
            })?,
            None => DEFAULT_LIMIT_MB,
        };
        Ok(u64::saturating_mul(megabytes, 1_000_000))
    }

    /// Enforces the size bound.
    pub fn trim(&self) {
        if let Err(error) = Self::limit().and_then(|limit| self.shrink_to(limit)) {
            crate::ui::say(format_args!("The cache was not trimmed: {error:#}"));
        }
    }

    /// Removes the least recently used files until at most `limit` bytes are left, and returns them.
    pub fn shrink_to(&self, limit: u64) -> Result<Vec<Entry>> {
        let mut entries = self.entries();
        // A file that is over the limit by itself goes first, or it would push all others out.
        entries.sort_by_key(|entry| entry.size <= limit);
        let mut total: u64 = entries.iter().map(|entry| entry.size).sum();
        let mut removed = Vec::new();
        for entry in entries {
            if total <= limit && limit > 0 {
                break;
            }
            match fs::remove_file(&entry.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                outcome => outcome.with_context(|| format!("cannot remove {}", entry.path.display()))?,
            }
            total -= entry.size;
            removed.push(entry);
        }
        Ok(removed)
    }
}
