//! A module is a unit of code that addresses are relative to.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Arch;

/// A path, argument or name of the target, which need not be UTF-8.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct OsBytes(#[serde(with = "serde_bytes")] pub Vec<u8>);

impl OsBytes {
    pub fn as_os_str(&self) -> &OsStr {
        OsStr::from_bytes(&self.0)
    }

    pub fn as_path(&self) -> &Path {
        Path::new(self.as_os_str())
    }

    pub fn lossy(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }
}

impl<T: Into<OsString>> From<T> for OsBytes {
    fn from(text: T) -> Self {
        OsBytes(text.into().into_vec())
    }
}

impl fmt::Display for OsBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.lossy())
    }
}

impl fmt::Debug for OsBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_os_str().fmt(f)
    }
}

/// What a module is, wherever it lies and whether or not it is stripped.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Identity {
    BuildId(Vec<u8>),
    /// A hash of the loaded code, where there is no build ID.
    Hash([u8; 16]),
}

/// Lower-case hex, safe as a file name. A hash starts with `h`, which no build ID does.
impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (prefix, bytes) = match self {
            Identity::BuildId(bytes) => ("", &bytes[..]),
            Identity::Hash(bytes) => ("h", &bytes[..]),
        };
        f.write_str(prefix)?;
        bytes.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// The kind of a module says what its addresses mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ModuleKind {
    /// A program or library. Addresses are link-time addresses, as in its symbol table.
    Elf,
    /// An ELF file that could not be read on the target. Addresses are offsets in the file.
    Unread,
    /// The target's vDSO. Addresses are link-time addresses.
    Vdso,
    /// Addresses count from the kernel's `_stext`, which undoes KASLR. Where the target hides
    /// its addresses, the module has no identity and every address is 0.
    Kernel,
    /// Addresses count from the start of the module's `.text`.
    KernelModule,
    /// One process's code that no ELF file backs, as a JIT makes it. Addresses are absolute.
    Jit,
    /// Addresses in no known mapping. They are absolute.
    Unknown,
}

impl ModuleKind {
    pub fn is_kernel(self) -> bool {
        matches!(self, ModuleKind::Kernel | ModuleKind::KernelModule)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub kind: ModuleKind,
    /// The path on the target, or a name such as `[vdso]`. It never names a file of the host.
    pub path: OsBytes,
    pub identity: Option<Identity>,
    pub arch: Arch,
    /// Why the target could not read the module, in words for the user.
    pub problem: Option<String>,
}

impl Module {
    /// The file name, as reports show it.
    pub fn name(&self) -> Cow<'_, str> {
        let path = self.path.as_path();
        path.file_name().unwrap_or(path.as_os_str()).to_string_lossy()
    }
}
