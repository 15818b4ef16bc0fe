//! Machine code as text, for any target on any host.

use capstone::{Capstone, Mode, NO_EXTRA_MODE};
use prof_protocol::Arch;

use super::{Code, starts_with_any};

#[derive(Clone, Debug)]
pub struct Instruction {
    pub address: u64,
    pub size: u64,
    pub mnemonic: String,
    pub operands: String,
}

impl Instruction {
    /// Where a direct call or branch goes.
    pub fn target(&self) -> Option<u64> {
        let is_branch = starts_with_any(&self.mnemonic, &["call", "j", "b", "cb", "tb"]);
        let is_arithmetic = starts_with_any(&self.mnemonic, &["bic", "bt", "bf", "bext", "blend", "brk", "bkpt"]);
        let last = self.operands.rsplit(' ').next().filter(|_| is_branch && !is_arithmetic)?;
        u64::from_str_radix(last.trim_start_matches('#').strip_prefix("0x")?, 16).ok()
    }
}

/// Bytes that are no instruction become `.byte`. x86 is in Intel's syntax.
pub fn disassemble(arch: Arch, code: &Code, address: u64) -> Result<Vec<Instruction>, capstone::Error> {
    let (family, mode) = match arch {
        Arch::X86_64 => (capstone::Arch::X86, Mode::Mode64),
        Arch::X86 => (capstone::Arch::X86, Mode::Mode32),
        Arch::Aarch64 => (capstone::Arch::ARM64, Mode::Arm),
        Arch::Arm if code.thumb.unwrap_or_else(|| looks_like_thumb(&code.bytes, address)) => {
            (capstone::Arch::ARM, Mode::Thumb)
        }
        Arch::Arm => (capstone::Arch::ARM, Mode::Arm),
    };
    let mut capstone = Capstone::new_raw(family, mode, NO_EXTRA_MODE, None)?;
    capstone.set_skipdata(true)?;
    let decoded = capstone.disasm_all(&code.bytes, address)?;
    let instructions = decoded.iter().map(|it| Instruction {
        address: it.address(),
        size: it.len() as u64,
        mnemonic: it.mnemonic().unwrap_or_default().to_owned(),
        operands: it.op_str().unwrap_or_default().to_owned(),
    });
    Ok(instructions.collect())
}

/// ARM instructions are aligned words, and most have the condition "always" in their top four bits.
fn looks_like_thumb(bytes: &[u8], address: u64) -> bool {
    let (words, _) = bytes.as_chunks::<4>();
    !address.is_multiple_of(4) || 2 * words.iter().filter(|word| word[3] >> 4 == 0xe).count() < words.len()
}
