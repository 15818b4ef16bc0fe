//! Which instructions are floating-point arithmetic, and how wide. Moves, conversions and comparisons are not.

use prof_protocol::Arch;

use crate::profile::Width;
use crate::symbolize::{Instruction, starts_with_any};

/// Without the leading `v` and the type.
const X86: &[&str] = &[
    "add", "sub", "mul", "div", "sqrt", "min", "max", "rcp", "rsqrt", "hadd", "hsub", "dp", "fmadd", "fmsub", "fnmadd",
    "fnmsub",
];
const X87: &[&str] = &["fadd", "fsub", "fmul", "fdiv", "fsqrt", "fiadd", "fisub", "fimul", "fidiv"];
/// Without the leading `f` of AArch64 or `v` of ARM.
const ARM: &[&str] = &[
    "add", "sub", "mul", "div", "sqrt", "min", "max", "abd", "mla", "mls", "mad", "msb", "msub", "nm", "fma", "fms",
    "fnm", "recp", "rsqrt", "cmla", "cadd", "padd", "mmla",
];

pub(super) fn width(arch: Arch, Instruction { mnemonic, operands, .. }: &Instruction) -> Option<Width> {
    match arch {
        Arch::X86_64 | Arch::X86 => x86(mnemonic, operands),
        Arch::Aarch64 => aarch64(mnemonic, operands),
        Arch::Arm => arm(mnemonic, operands),
    }
}

fn x86(mnemonic: &str, operands: &str) -> Option<Width> {
    if starts_with_any(mnemonic, X87) {
        return Some(Width::Double);
    }
    let mnemonic = mnemonic.trim_prefix('v');
    let (operation, kind) = mnemonic.split_at_checked(mnemonic.len().checked_sub(2)?)?;
    Some(match kind {
        _ if !starts_with_any(operation, X86) => return None,
        "ss" | "sh" => Width::Single,
        "sd" => Width::Double,
        "ps" | "pd" | "ph" if operands.starts_with("zmm") => Width::Packed512,
        "ps" | "pd" | "ph" if operands.starts_with("ymm") => Width::Packed256,
        "ps" | "pd" | "ph" => Width::Packed128,
        _ => return None,
    })
}

/// The destination tells. So a reduction into one element, as SVE's `fadda` is, counts as scalar.
fn aarch64(mnemonic: &str, operands: &str) -> Option<Width> {
    mnemonic.strip_prefix('f').filter(|operation| starts_with_any(operation, ARM))?;
    Some(match operands.chars().next()? {
        'z' => Width::Scalable,
        'v' => Width::Packed128,
        'd' => Width::Double,
        _ => Width::Single,
    })
}

fn arm(mnemonic: &str, operands: &str) -> Option<Width> {
    let (_, bits) = mnemonic.strip_prefix('v').filter(|operation| starts_with_any(operation, ARM))?.split_once(".f")?;
    Some(match operands.chars().next()? {
        's' => Width::Single,
        _ if bits == "64" => Width::Double,
        _ => Width::Packed128,
    })
}

/// Calls end none, since they return.
pub(super) fn ends_block(instruction: &Instruction) -> bool {
    let mnemonic = &*instruction.mnemonic;
    let is_call = ["call", "bl", "blx"].contains(&mnemonic);
    instruction.target().is_some() && !is_call || starts_with_any(mnemonic, &["j", "ret", "bx"]) || mnemonic == "br"
}
