//! A file that the agent can send, and where its bytes come from.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prof_elf::Bytes;
use prof_protocol::files::{Detail, Role};
use prof_protocol::{Identity, Module};

use super::root::Root;
use crate::clock::SECOND_NS;

pub enum Source {
    Open(Arc<File>, Stamp),
    /// Opened when its turn comes: a module may have more `.dwo` files than the agent has descriptors.
    Closed(Root, PathBuf, Stamp),
    Memory(Bytes),
    /// Listed when their turn comes: the host mostly has them, and kallsyms is slow to read.
    KernelSymbols(Module),
}

impl Source {
    pub fn size(&self) -> Option<u64> {
        match self {
            Source::Open(_, stamp) | Source::Closed(_, _, stamp) => Some(stamp.size),
            Source::Memory(bytes) => Some(bytes.len() as u64),
            Source::KernelSymbols(_) => None,
        }
    }
}

/// Changes when a file is written to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    pub size: u64,
    /// On the wall clock.
    pub modified_ns: u64,
}

impl Stamp {
    pub fn of(file: &Metadata) -> Stamp {
        let modified_ns = (file.mtime() as u64).wrapping_mul(SECOND_NS).wrapping_add(file.mtime_nsec() as u64);
        Stamp { size: file.len(), modified_ns }
    }
}

pub struct Candidate {
    pub identity: Identity,
    pub role: Role,
    pub path: PathBuf,
    pub detail: Option<Detail>,
    pub source: Source,
}

/// An open file with its content at hand.
pub struct Examined {
    pub path: PathBuf,
    pub file: Arc<File>,
    pub stamp: Stamp,
    pub bytes: Bytes,
}

impl Examined {
    pub fn new(path: &Path, file: Arc<File>) -> io::Result<Examined> {
        Ok(Examined { path: path.to_owned(), stamp: Stamp::of(&file.metadata()?), bytes: Bytes::map(&file)?, file })
    }

    pub fn open(root: &Root, path: &Path) -> io::Result<Examined> {
        Examined::new(path, Arc::new(root.open(path)?))
    }

    pub fn detail(&self) -> Detail {
        prof_elf::detail(&self.bytes)
    }

    pub fn candidate(&self, identity: &Identity, role: Role) -> Candidate {
        Candidate {
            identity: identity.clone(),
            role,
            path: self.path.clone(),
            detail: Some(self.detail()),
            source: Source::Open(Arc::clone(&self.file), self.stamp),
        }
    }
}
