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

    pub const fn name(self) -> &'static str {
        match self {
            Arch::X86_64 => "x86_64",
            Arch::Aarch64 => "aarch64",
            Arch::Arm => "armv7",
            Arch::X86 => "i686",
        }
    }
}
