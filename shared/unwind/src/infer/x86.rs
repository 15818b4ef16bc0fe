//! What x86 instructions do to a frame.

use prof_protocol::Arch;

use super::paths::{Executed, Flow, relative};
use super::state::State;
use super::x86_decode::{Instruction, Operand, decode};
use crate::registers::Register;

const BX: u8 = 3;
const BP: u8 = 5;

pub(super) fn execute(code: &[u8], address: u64, state: &mut State) -> Option<Executed> {
    let instruction = decode(code, state.arch == Arch::X86_64)?;
    let Instruction { length, opcode, register, operand, immediate, .. } = instruction;
    let roles = state.roles();
    let target = relative(address.wrapping_add(length as u64), immediate);
    let is_got_entry =
        operand == Operand::Static || state.arch == Arch::X86 && matches!(operand, Operand::Based(BX, _));
    state.uses_frame_pointer |= matches!(operand, Operand::Based(BP, ..0));
    let flow = match (opcode, register & 7) {
        (Some(0x70..=0x7f | 0xe0..=0xe3 | 0x180..=0x18f), _) => Flow::Branch(target),
        (Some(0xe9 | 0xeb), _) => Flow::Jump(target),
        // A call of the next instruction only pushes its address.
        (Some(0xe8), _) if immediate == 0 => {
            state.push(None);
            Flow::Next
        }
        (Some(0xe8), _) | (Some(0xff), 2) => Flow::Call,
        (Some(0xc2 | 0xc3), _) => {
            state.pop(roles.pc);
            Flow::Return(roles.pc)
        }
        (Some(0xff), 4) if is_got_entry => Flow::TailCall,
        (Some(0xff), 4) if operand != (Operand::Indexed { has_base: false }) => Flow::IndirectJump,
        (Some(0xff), 3..=5) | (Some(0xc8 | 0xca..=0xcc | 0xcf | 0xf4 | 0x10b), _) => Flow::Stop,
        // The head of the PLT. The resolver that it jumps to pops this word and the one that the stub pushed.
        (Some(0xff), 6)
            if is_got_entry && matches!(code[length..], [0xff, 0x25 | 0xa3, ..] | [0xf2, 0xff, 0x25, ..]) =>
        {
            state.add(roles.sp, roles.sp, state.word());
            Flow::TailCall
        }
        // add, then jmp: a `switch` with a table of offsets
        (Some(0x01), _) if matches!(code[length..], [0xff, 0xe0..=0xe7, ..] | [0x3e | 0x41, 0xff, 0xe0..=0xe7, ..]) => {
            Flow::Stop
        }
        (Some(opcode), _) => {
            move_data(opcode, &instruction, state);
            Flow::Next
        }
        (None, _) => Flow::Next,
    };
    Some(Executed { length: length as u64, flow })
}

fn move_data(opcode: u16, instruction: &Instruction, state: &mut State) {
    let (arch, roles) = (state.arch, state.roles());
    let dwarf = |encoded: u8| -> Register {
        if arch == Arch::X86_64 && encoded < 8 { [0, 2, 1, 3, 7, 6, 4, 5][usize::from(encoded)] } else { encoded }
    };
    let &Instruction { is_wide, operand, immediate, .. } = instruction;
    let (register, extension) = (dwarf(instruction.register), instruction.register & 7);
    match (opcode, operand) {
        (0x50..=0x57, _) => state.push(Some(register)),
        (0x58..=0x5f, _) => state.pop(register),
        (0x68 | 0x6a | 0x9c, _) => state.push(None),
        (0xff, _) if extension == 6 => state.push(None),
        (0x8f | 0x9d, _) => state.add(roles.sp, roles.sp, state.word()),
        // leave
        (0xc9, _) => {
            state.add(roles.sp, roles.frame_pointer, 0);
            state.pop(roles.frame_pointer);
        }
        // add, sub or other arithmetic with a constant; 7 is cmp
        (0x81 | 0x83, Operand::Register(to)) => match extension {
            0 if is_wide => state.add(dwarf(to), dwarf(to), immediate),
            5 if is_wide => state.add(dwarf(to), dwarf(to), immediate.wrapping_neg()),
            7 => {}
            _ => state.clobber(dwarf(to)),
        },
        // mov, lea
        (0x89, Operand::Register(to)) if is_wide => state.add(dwarf(to), register, 0),
        (0x8b, Operand::Register(from)) if is_wide => state.add(register, dwarf(from), 0),
        (0x89 | 0x8b, Operand::Based(base, offset)) if is_wide => {
            state.transfer(opcode == 0x8b, register, dwarf(base), offset)
        }
        (0x8d, Operand::Based(base, offset)) if is_wide => state.add(register, dwarf(base), offset),
        // Arithmetic and moves whose result is not followed.
        (0x01 | 0x09 | 0x21 | 0x29 | 0x31 | 0x89, Operand::Register(to)) => state.clobber(dwarf(to)),
        (0x03 | 0x0b | 0x23 | 0x2b | 0x33 | 0x8b | 0x8d | 0xb8..=0xbf, _) => state.clobber(register),
        // xchg
        (0x87, Operand::Register(other)) => {
            state.clobber(register);
            state.clobber(dwarf(other));
        }
        _ => {}
    }
}

/// Whether `before` ends as a function or the padding after one does, or with `endbr`.
pub(super) fn may_precede_function(before: &[u8]) -> bool {
    matches!(
        before,
        [.., 0xc3 | 0xcc | 0xf4 | 0x90 | 0x00]
            | [.., 0xe8 | 0xe9, _, _, _, _]
            | [.., 0xeb, _]
            | [.., 0xff, 0xe0..=0xe7]
            | [.., 0x0f, 0x0b]
            | [.., 0xf3, 0x0f, 0x1e, 0xfa | 0xfb]
    )
}
