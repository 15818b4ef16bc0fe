//! The instruction sets whose code prof can unwind.

use serde::{Deserialize, Serialize};

/// All are little-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Arch {
    X86_64,
    Aarch64,
    /// 32-bit ARM, with Thumb.
    Arm,
    X86,
}

impl Arch {
    /// The architecture that this program was built for.
    pub const NATIVE: Arch = if cfg!(target_arch = "aarch64") {
        Arch::Aarch64
    } else if cfg!(target_arch = "arm") {
        Arch::Arm
    } else if cfg!(target_arch = "x86") {
        Arch::X86
    } else {
        Arch::X86_64
    };

    /// The architecture of 32-bit programs on this one's kernel.
    pub const fn narrow(self) -> Arch {
        match self {
            Arch::X86_64 | Arch::X86 => Arch::X86,
            Arch::Aarch64 | Arch::Arm => Arch::Arm,
        }
    }

    pub const fn pointer_size(self) -> u8 {
        match self {
            Arch::X86_64 | Arch::Aarch64 => 8,
            Arch::Arm | Arch::X86 => 4,
        }
    }

    /// The pointer-sized words in `bytes`.
    pub fn words(self, bytes: &[u8]) -> impl Iterator<Item = u64> {
        let word = |bytes: &[u8]| bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        bytes.chunks_exact(self.pointer_size().into()).map(word)
    }

    /// The reverse of [`words`](Self::words).
    pub fn bytes(self, words: impl IntoIterator<Item = u64>) -> Vec<u8> {
        words.into_iter().flat_map(|word| word.to_le_bytes().into_iter().take(self.pointer_size().into())).collect()
    }

    pub const fn name(self) -> &'static str {
        match self {
            Arch::X86_64 => "x86_64",
            Arch::Aarch64 => "aarch64",
            Arch::Arm => "armv7",
            Arch::X86 => "i686",
        }
    }
}
