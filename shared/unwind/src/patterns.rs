//! Short instruction sequences that the kernel's ABI fixes, recognized by their bytes.

use prof_protocol::Arch;

use crate::registers::{Register, Roles};
use crate::rule::{Cfa, Restore, Step, StepKind};

/// The step out of a signal trampoline, if `code` starts with one. It reads the registers from
/// the `sigcontext` that the kernel put on the stack.
pub(crate) fn signal_return(arch: Arch, code: &[u8]) -> Option<Step> {
    const SIGINFO: i32 = 128;
    let context_offset = match (arch, code) {
        // mov $15, %rax; syscall
        (Arch::X86_64, [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05, ..] | [0xb8, 15, 0, 0, 0, 0x0f, 0x05, ..]) => 40,
        // pop %eax; mov $119, %eax; int $0x80
        (Arch::X86, [0x58, 0xb8, 119, 0, 0, 0, 0xcd, 0x80, ..]) => 4 + 16,
        // mov $173, %eax; int $0x80
        (Arch::X86, [0xb8, 173, 0, 0, 0, 0xcd, 0x80, ..]) => 12 + SIGINFO + 20 + 16,
        // mov x8, #139; svc #0
        (Arch::Aarch64, [0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4, ..]) => SIGINFO + 176 + 8,
        (Arch::Arm, _) => match arm_system_call(code)? {
            119 => 20 + 12,
            173 => SIGINFO + 20 + 12,
            _ => return None,
        },
        _ => return None,
    };
    let roles = Roles::of(arch);
    let saved: Vec<Register> = match arch {
        Arch::X86_64 => vec![8, 9, 10, 11, 12, 13, 14, 15, 5, 4, 6, 3, 1, 0, 2, 7, 16],
        Arch::X86 => vec![7, 6, 5, 4, 3, 2, 1, 0, 255, 255, 8],
        Arch::Aarch64 | Arch::Arm => (0..=roles.pc).collect(),
    };
    let slots = (0..).step_by(arch.pointer_size().into()).map(Restore::Saved);
    Some(Step {
        cfa: Cfa::Offset(roles.sp, context_offset),
        return_register: roles.pc,
        restores: saved.into_iter().zip(slots).filter(|(register, _)| *register <= roles.pc).collect(),
        kind: StepKind::Signal,
    })
}

/// The lengths of the instruction that precedes a trampoline's system call. A sample may fall after it.
pub(crate) fn signal_return_offsets(arch: Arch) -> &'static [u64] {
    match arch {
        Arch::X86_64 => &[0, 5, 7, 9],
        Arch::X86 => &[0],
        Arch::Aarch64 => &[0, 4, 8],
        Arch::Arm => &[0, 2, 4, 6, 8],
    }
}

/// The number in `mov r7, #number; svc #0`, in ARM's encoding or in either of Thumb's.
fn arm_system_call(code: &[u8]) -> Option<u8> {
    match *code {
        [number, 0x70, 0xa0, 0xe3, _, _, _, 0xef, ..]
        | [number, 0x27, 0, 0xdf, ..]
        | [0x4f, 0xf0, number, 0x07, 0, 0xdf, ..] => Some(number),
        _ => None,
    }
}

/// Whether the `exit` system call, which ends one thread, is made within `reach` bytes. Every C
/// library's `clone` makes it when the thread's function returns.
pub(crate) fn exits_thread(arch: Arch, code: &[u8], reach: usize) -> bool {
    (0..reach).map_while(|offset| code.get(offset..)).any(|code| match arch {
        Arch::X86_64 => matches!(code, [0xb0, 60, 0x0f, 0x05, ..] | [0xb8, 60, 0, 0, 0, 0x0f, 0x05, ..]),
        Arch::X86 => matches!(code, [0x31, 0xc0, 0x40, 0xcd, 0x80, ..] | [0xb8, 1, 0, 0, 0, 0xcd, 0x80, ..]),
        Arch::Aarch64 => matches!(code, [0xa8, 0x0b, 0x80, 0xd2 | 0x52, 0x01, 0, 0, 0xd4, ..]),
        Arch::Arm => arm_system_call(code) == Some(1),
    })
}

/// Whether this is the return address that Go plants at the bottom of each goroutine's stack:
/// `runtime.goexit` is a call between two no-ops.
pub(crate) fn is_goroutine_exit(arch: Arch, before: &[u8], after: &[u8]) -> bool {
    match arch {
        Arch::X86_64 | Arch::X86 => matches!((before, after), ([.., 0xcc, 0x90], [0xe8, _, _, _, _, 0x90, 0xcc, ..])),
        Arch::Aarch64 => matches!((before, after), ([.., 0xe0, 0x03, 0, 0xaa], [_, _, _, 0x94..=0x97, 0, 0, 0, 0, ..])),
        Arch::Arm => false,
    }
}

/// Whether `before` ends with a call. `is_thumb` is the low bit of an ARM return address.
pub(crate) fn ends_with_call(arch: Arch, before: &[u8], is_thumb: bool) -> bool {
    let last_word = before.last_chunk().map_or(0, |word| u32::from_le_bytes(*word));
    match arch {
        Arch::X86_64 | Arch::X86 => ends_with_x86_call(before),
        // bl; blr, with or without authentication
        Arch::Aarch64 => last_word >> 26 == 0b10_0101 || last_word & 0xfeff_f000 == 0xd63f_0000,
        // bl or blx to a label; blx to a register
        Arch::Arm if is_thumb => last_word & 0xc000_f800 == 0xc000_f000 || last_word >> 16 & 0xff87 == 0x4780,
        Arch::Arm => {
            const MOV_LR_PC: [u8; 4] = [0x0f, 0xe0, 0xa0, 0xe1];
            last_word >> 24 & 0xf == 0xb
                || last_word >> 25 == 0x7d
                || last_word & 0x0fff_fff0 == 0x012f_ff30
                || before.last_chunk::<8>().is_some_and(|words| words.starts_with(&MOV_LR_PC))
        }
    }
}

fn ends_with_x86_call(before: &[u8]) -> bool {
    (2..=7).filter_map(|length| before.get(before.len().checked_sub(length)?..)).any(|call| match *call {
        [0xe8, _, _, _, _] => true,
        // The operand of an indirect call must fill the rest.
        [0xff, modrm, ref operand @ ..] if modrm >> 3 & 7 == 2 => {
            operand_length(modrm, operand.first().copied().unwrap_or(0)) == operand.len()
        }
        _ => false,
    })
}

/// The bytes of an x86 operand that follow its ModRM byte, of which `sib` is the first.
pub(crate) fn operand_length(modrm: u8, sib: u8) -> usize {
    let has_sib = modrm & 7 == 4;
    match modrm >> 6 {
        0 if modrm & 7 == 5 => 4,
        0 if has_sib && sib & 7 == 5 => 5,
        0 => usize::from(has_sib),
        1 => usize::from(has_sib) + 1,
        2 => usize::from(has_sib) + 4,
        _ => 0,
    }
}
