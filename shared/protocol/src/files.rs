//! Messages that move files between host and target.
//!
//! The agent [offers](Offer) what it has for each sampled module, and the host answers every offer
//! with the files that it lacks. Those come as [pieces](Piece) in one tar stream under zstd. Neither
//! side waits for the other, so the round trips do not grow with the number of modules.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Identity, Module, OsBytes};

/// A longer build ID is not used: it would not fit in a file name.
pub const MAX_BUILD_ID_BYTES: usize = 64;
/// The most text for one kernel's symbols, and for one process's JIT map.
pub const MAX_TEXT_BYTES: u64 = 1 << 30;
pub const MAX_PIECE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileRequest {
    /// Offer these modules of an earlier collection, as far as the target still has them.
    Look(Vec<Module>),
    /// The agent sends the `wanted` files and forgets the `declined` ones. For a host that is
    /// `nearby`, on the same machine, it spends no time on compressing.
    Answer { wanted: Vec<FileId>, declined: Vec<FileId>, nearby: bool },
    /// Asks for one more offer, with the `.dwo` files of a module that was offered.
    FindSplitUnits { module: Identity, units: Vec<SplitUnit> },
    /// Unpack `Stream::Push`, a tar stream under zstd with files of `size` bytes in all, into a
    /// fresh run folder. That goes `under` the given folder, or one of the agent's choice.
    Push { under: Option<OsBytes>, size: u64 },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileReply {
    Offer(Offer),
    /// The answer to `FindSplitUnits`.
    SplitUnits(Offer),
    /// No further `Offer` follows.
    AllOffered,
    /// The run folder, or why the push failed.
    Pushed(Result<OsBytes, String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub module: Module,
    pub files: Vec<OfferedFile>,
    /// Where the agent looked for a debug file in vain.
    pub searched: Vec<OsBytes>,
    /// Why the module's own file or map is not among them, in words for the user.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OfferedFile {
    pub id: FileId,
    /// The module's, except for a dwz file, which has its own.
    pub identity: Identity,
    pub role: Role,
    /// On the target. It is only ever shown.
    pub path: OsBytes,
    /// Not known beforehand for kernel symbols.
    pub size: Option<u64>,
    /// Not known for a compressed kernel module, which the host unpacks.
    pub detail: Option<Detail>,
    /// The agent's process and descriptor, through which a host on the same machine copies the file.
    pub descriptor: Option<(u32, i32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId(pub u32);

/// What a file is to its module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// The module itself, stripped or not.
    Binary,
    /// Its debug file or a richer copy; also a dwz file, under that file's own build ID.
    Debug,
    /// Its split DWARF package.
    Dwp,
    /// One of its split DWARF files, by DWO ID.
    Dwo(u64),
    /// The functions of the kernel or of one of its modules, as lines of `START SIZE TYPE NAME`.
    /// The numbers are hex, `START` is an address of that module, and `TYPE` is the letter from
    /// kallsyms. Lines are sorted by `START`; aliases have the same `START` and `SIZE`.
    KernelSymbols,
    /// The lines of a `perf-PID.map`. Each offer continues the one before.
    JitMap,
}

/// How well a file names its code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Detail {
    None,
    /// Dynamic symbols only.
    Exports,
    Functions,
    /// Lines and inlined functions too.
    Full,
}

/// A compilation unit whose DWARF lies in a `.dwo` file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SplitUnit {
    pub id: u64,
    pub compile_dir: OsBytes,
    pub name: OsBytes,
}

/// The name of an entry in `Stream::Fetch`. Files travel in pieces, so that a small one can
/// overtake a large one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    pub file: FileId,
    pub kind: PieceKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PieceKind {
    More,
    Last,
    /// The file cannot be sent after all. The entry's content says why.
    Void,
}

impl PieceKind {
    const fn name(self) -> &'static str {
        match self {
            PieceKind::More => "more",
            PieceKind::Last => "last",
            PieceKind::Void => "void",
        }
    }
}

impl fmt::Display for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.file.0, self.kind.name())
    }
}

impl FromStr for Piece {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        let (file, kind) = name.split_once('.').ok_or(())?;
        let kinds = [PieceKind::More, PieceKind::Last, PieceKind::Void];
        let kind = kinds.into_iter().find(|known| known.name() == kind).ok_or(())?;
        Ok(Piece { file: FileId(file.parse().map_err(drop)?), kind })
    }
}
