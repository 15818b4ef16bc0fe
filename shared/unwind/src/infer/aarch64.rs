//! What A64 instructions do to a frame.

use super::paths::{Executed, Flow, bits, relative, signed_bits};
use super::state::State;
use crate::registers::Register;

/// As data, this number means the zero register.
const SP: Register = 31;
const LR: Register = 30;

pub(super) fn execute(code: &[u8], address: u64, state: &mut State) -> Option<Executed> {
    let word = u32::from_le_bytes(*code.first_chunk()?);
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    let target = |low, count| relative(address, 4 * signed_bits(word, low, count));
    let flow = match () {
        _ if is(0xfc00_0000, 0x1400_0000) => Flow::Jump(target(0, 26)),
        // bl, blr
        _ if is(0xfc00_0000, 0x9400_0000) || is(0xfeff_f000, 0xd63f_0000) => Flow::Call,
        // b.cond, cbz
        _ if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => Flow::Branch(target(5, 19)),
        // tbz
        _ if is(0x7e00_0000, 0x3600_0000) => Flow::Branch(target(5, 14)),
        _ if is(0xffff_fc1f, 0xd65f_0000) => Flow::Return(register(word, 5)),
        // retaa, retab
        _ if is(0xffff_fbff, 0xd65f_0bff) => Flow::Return(LR),
        // br x17, with which PLT stubs end
        _ if word == 0xd61f_0220 => Flow::TailCall,
        _ if is(0xfeff_f000, 0xd61f_0000) => Flow::IndirectJump,
        // udf, brk
        _ if is(0xffff_0000, 0) || is(0xffe0_001f, 0xd420_0000) => Flow::Stop,
        // The head of the PLT pushes x16 and x30 for the resolver, which pops them.
        _ if word == 0xa9bf_7bf0 => Flow::TailCall,
        _ => {
            move_data(word, state);
            Flow::Next
        }
    };
    Some(Executed { length: 4, flow })
}

fn register(word: u32, low: u32) -> Register {
    bits(word, low, 5) as Register
}

fn move_data(word: u32, state: &mut State) {
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    let (first, base) = (register(word, 0), register(word, 5));
    match () {
        // add or sub a constant
        _ if is(0xbf80_0000, 0x9100_0000) => {
            let amount = (bits(word, 10, 12) << (12 * bits(word, 22, 1))).cast_signed();
            state.add(first, base, if bits(word, 30, 1) == 0 { amount } else { -amount });
        }
        // mov
        _ if is(0xffe0_ffe0, 0xaa00_03e0) && first != SP && register(word, 16) != SP => {
            state.add(first, register(word, 16), 0);
        }
        // ldp, stp
        _ if is(0x3a00_0000, 0x2800_0000) => {
            let (size, is_vector) = (bits(word, 30, 2), bits(word, 26, 1) != 0);
            let offset = signed_bits(word, 15, 7) << (2 + if is_vector { size } else { size / 2 });
            let pair = [first, register(word, 10)];
            access(word, if size == 2 && !is_vector { &pair } else { &[] }, bits(word, 23, 2), offset, state);
        }
        // ldr or str with a signed offset
        _ if is(0x3b20_0000, 0x3800_0000) => {
            let one = [first];
            let moved: &[Register] = if is(0xff80_0000, 0xf800_0000) { &one } else { &[] };
            access(word, moved, bits(word, 10, 2), signed_bits(word, 12, 9), state);
        }
        // ldr or str with a scaled offset
        _ if is(0xff80_0000, 0xf900_0000) => access(word, &[first], 0, 8 * bits(word, 10, 12).cast_signed(), state),
        // movz and movk, with which compilers put a large frame's size into x12 or x13
        _ if is(0xffe0_001e, 0xd280_000c) => state.set_constant(first, bits(word, 5, 16).cast_signed()),
        _ if is(0x7f80_001e, 0x7280_000c) => state.clobber(first),
        // add or sub a register
        _ if is(0xbfe0_fc00, 0x8b20_6000) => {
            state.add_register(first, base, register(word, 16), if bits(word, 30, 1) == 0 { 1 } else { -1 });
        }
        // add or sub an extended register, and a constant, addvl: the other ways to write sp
        _ if is(0xbfe0_0000, 0x8b20_0000) || is(0xff80_0000, 0x9200_0000) || is(0xffa0_f800, 0x0420_5000) => {
            state.clobber(first);
        }
        _ => {}
    }
}

/// Loads or stores `moved` side by side. An odd `indexing` updates the base: 1 afterwards, 3 beforehand.
fn access(word: u32, moved: &[Register], indexing: u32, offset: i32, state: &mut State) {
    let base = register(word, 5);
    let start = if indexing == 1 { 0 } else { offset };
    for (&register, offset) in moved.iter().zip([start, start + 8]).filter(|&(&register, _)| register != SP) {
        state.transfer(bits(word, 22, 1) != 0, register, base, offset);
    }
    if indexing & 1 != 0 {
        state.add(base, base, offset);
    }
}
