//! Judges candidates for one module, and remembers the best ones and the way there.

use std::io;
use std::path::{Path, PathBuf};

use prof_elf::{Bytes, DebugLink, Detail};
use prof_protocol::Identity;
use prof_protocol::files::Role;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::cache::{self, Store};
use crate::regular::open_regular;

const MAX_REJECTED: usize = 20;
const PACKED_EXTENSIONS: [&str; 3] = ["xz", "zst", "gz"];

/// A file that is known to belong to the module.
#[derive(Clone, Debug)]
pub struct Found {
    pub path: PathBuf,
    pub bytes: Bytes,
    pub detail: Detail,
    /// The file is compressed, and `bytes` are not.
    pub unpacked: bool,
}

/// A file that has the right name or place, and cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejected {
    pub path: String,
    pub reason: String,
}

#[derive(Debug, Default)]
pub struct Trail {
    pub searched: Vec<String>,
    pub rejected: Vec<Rejected>,
}

#[derive(Debug)]
pub struct Located {
    /// The first copy with code in it.
    pub binary: Option<Found>,
    /// The richest copy or debug file, if that is richer than `binary`.
    pub debug: Option<Found>,
    pub trail: Trail,
    pub(super) identity: Identity,
    /// From every copy so far. They vouch for debug files that have no build ID.
    pub(super) links: Vec<DebugLink>,
    tried: FxHashSet<PathBuf>,
}

impl Found {
    pub(super) fn new(path: PathBuf, bytes: Bytes) -> Found {
        Found { detail: prof_elf::detail(&bytes), path, bytes, unpacked: false }
    }

    /// Puts the file into the result.
    pub fn keep_in(&self, store: &Store, identity: &Identity, role: Role) -> io::Result<()> {
        if self.unpacked {
            store.keep_bytes(identity, role, &self.bytes)
        } else {
            store.keep(identity, role, &self.path)
        }
    }

    /// `None` where there is no regular file.
    pub(super) fn open(path: &Path) -> Option<io::Result<Found>> {
        path.metadata().ok().filter(|metadata| metadata.is_file())?;
        let read = || {
            let bytes = Bytes::map(&open_regular(path)?)?;
            let is_packed = path.extension().is_some_and(|end| PACKED_EXTENSIONS.iter().any(|packed| end == *packed));
            Ok(match is_packed.then(|| cache::unpack(&bytes)).transpose()?.flatten() {
                Some(content) => Found { unpacked: true, ..Found::new(path.to_owned(), content.into()) },
                None => Found::new(path.to_owned(), bytes),
            })
        };
        Some(read())
    }
}

impl Trail {
    pub fn append(&mut self, other: Trail) {
        other.searched.into_iter().for_each(|place| self.search(place));
        other.rejected.into_iter().for_each(|file| self.reject(Path::new(&file.path), file.reason));
    }

    pub(super) fn search(&mut self, place: impl std::fmt::Display) {
        let place = place.to_string();
        if !self.searched.contains(&place) {
            self.searched.push(place);
        }
    }

    pub(super) fn reject(&mut self, path: &Path, reason: impl Into<String>) {
        let rejected = Rejected { path: path.display().to_string(), reason: reason.into() };
        if self.rejected.len() < MAX_REJECTED && !self.rejected.contains(&rejected) {
            self.rejected.push(rejected);
        }
    }
}

impl Located {
    pub(super) fn new(identity: Identity) -> Self {
        let (trail, links, tried) = Default::default();
        Located { binary: None, debug: None, trail, identity, links, tried }
    }

    pub fn richest(&self) -> Option<&Found> {
        self.debug.as_ref().or(self.binary.as_ref())
    }

    /// The unwind tables that stripping removes.
    pub fn debug_frame(&self) -> Option<Vec<u8>> {
        self.debug.iter().chain(&self.binary).find_map(|found| prof_unwind::debug_frame_of(&found.bytes))
    }

    pub fn detail(&self) -> Detail {
        self.richest().map_or(Detail::None, |found| found.detail)
    }

    pub(super) fn is_complete(&self) -> bool {
        self.binary.is_some() && self.detail() == Detail::Full
    }

    /// Tries a file that ought to be the module's, so that the user hears why it is not.
    pub(super) fn expect(&mut self, path: &Path) {
        if let Err(reason) = self.judge(path) {
            self.trail.reject(path, reason);
        }
    }

    /// Tries a file that only might be.
    pub(super) fn consider(&mut self, path: &Path) {
        let _ = self.judge(path);
    }

    fn judge(&mut self, path: &Path) -> Result<(), String> {
        if self.is_complete() || self.tried.contains(path) {
            return Ok(());
        }
        let Some(found) = Found::open(path) else { return Ok(()) };
        let found = found.map_err(|error| format!("cannot be read: {error}"))?;
        self.check(&found.bytes, false)?;
        self.tried.insert(path.to_owned());
        self.trail.rejected.retain(|rejected| Path::new(&rejected.path) != path);
        self.accept(found);
        Ok(())
    }

    /// `vouched`: the file came from the target, or was checked before it was stored under this identity.
    pub(super) fn check(&self, file: &[u8], vouched: bool) -> Result<(), String> {
        if prof_elf::has_identity(file, &self.identity) {
            // The section table comes last, and the build ID first. What ran may lack a sound table.
            let is_sound = (vouched && prof_elf::has_code(file)) || object::File::parse(file).is_ok();
            return if is_sound { Ok(()) } else { Err("is cut short or damaged".to_owned()) };
        }
        match (prof_elf::identity(file), &self.identity) {
            (Some(other @ Identity::BuildId(_)), _) => Err(format!("is another build: its build ID is {other}")),
            (Some(_), Identity::BuildId(_)) => Err("is another build: it has no build ID".to_owned()),
            (Some(_), Identity::Hash(_)) => Err("is another build: its code differs".to_owned()),
            (None, _) if prof_elf::arch(file).is_none() => Err("is no ELF file of a supported machine".to_owned()),
            (None, _) if vouched || self.links.iter().any(|link| link.matches(file)) => Ok(()),
            (None, _) if self.links.is_empty() => {
                Err("has no build ID, and no .gnu_debuglink vouches for it".to_owned())
            }
            (None, _) => Err("is another build: its checksum is not that in .gnu_debuglink".to_owned()),
        }
    }

    pub(super) fn accept(&mut self, found: Found) {
        self.links.extend(prof_elf::debug_link(&found.bytes).filter(|link| !self.links.contains(link)));
        if self.binary.is_none() && prof_elf::has_code(&found.bytes) {
            self.debug.take_if(|debug| debug.detail <= found.detail);
            self.binary = Some(found);
        } else if found.detail > self.detail() {
            self.debug = Some(found);
        }
    }
}
