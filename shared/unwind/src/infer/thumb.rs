//! What Thumb instructions do to a frame.

use super::arm::{Access, LR, PC, SP, jump_to, overwrite, register, transfer_floats, transfer_multiple};
use super::paths::{Executed, Flow, bits, relative, signed_bits};
use super::state::State;
use crate::registers::Register;

/// Whether `code` starts with IT, which makes up to four instructions conditional.
pub(super) fn is_conditional(code: &[u8]) -> bool {
    matches!(code, [low, 0xbf, ..] if low & 0xf != 0)
}

pub(super) fn execute(code: &[u8], address: u64, state: &mut State) -> Option<Executed> {
    if !is_conditional(code) {
        return execute_one(code, address, state);
    }
    let mut block = Executed { length: 2, flow: Flow::Next };
    for _ in code[0].trailing_zeros()..4 {
        let done = execute_one(code.get(block.length as usize..)?, address.wrapping_add(block.length), state)?;
        block = Executed { length: block.length + done.length, flow: done.flow };
    }
    Some(block)
}

fn execute_one(code: &[u8], address: u64, state: &mut State) -> Option<Executed> {
    let half = |offset: usize| Some(u32::from(u16::from_le_bytes(*code.get(offset..)?.first_chunk()?)));
    Some(match half(0)? {
        narrow @ ..0xe800 => Executed { length: 2, flow: execute_narrow(narrow, address, state) },
        high => Executed { length: 4, flow: execute_wide(high << 16 | half(2)?, address, state) },
    })
}

fn execute_narrow(half: u32, address: u64, state: &mut State) -> Flow {
    let low_register = |low| bits(half, low, 3) as Register;
    let any_register = (bits(half, 7, 1) << 3 | bits(half, 0, 3)) as Register;
    let number = |low, count| bits(half, low, count).cast_signed();
    match half >> 8 {
        0x1c | 0x1d => state.add(low_register(0), low_register(3), number(6, 3)),
        0x1e | 0x1f => state.add(low_register(0), low_register(3), -number(6, 3)),
        0x30..=0x37 => state.add(low_register(8), low_register(8), number(0, 8)),
        0x38..=0x3f => state.add(low_register(8), low_register(8), -number(0, 8)),
        // add a register
        0x44 => return overwrite(any_register, state),
        // mov
        0x46 if any_register == PC => return jump_to(register(half, 3)),
        0x46 => state.add(any_register, register(half, 3), 0),
        // bx, blx
        0x47 => return if half & 0x80 == 0 { jump_to(register(half, 3)) } else { Flow::Call },
        0x90..=0x9f => state.transfer(half & 0x800 != 0, low_register(8), SP, 4 * number(0, 8)),
        0xa8..=0xaf => state.add(low_register(8), SP, 4 * number(0, 8)),
        0xb0 => state.add(SP, SP, if half & 0x80 == 0 { 4 } else { -4 } * number(0, 7)),
        // cbz, cbnz
        0xb1 | 0xb3 | 0xb9 | 0xbb => return Flow::Branch(relative(address, 4 + 64 * number(9, 1) + 2 * number(3, 5))),
        // push and pop, as the stmdb and ldmia that they stand for
        0xb4 | 0xb5 => return transfer_multiple(0xe92d_0000 | bits(half, 8, 1) << LR | bits(half, 0, 8), state),
        0xbc | 0xbd => return transfer_multiple(0xe8bd_0000 | bits(half, 8, 1) << PC | bits(half, 0, 8), state),
        0xd0..=0xdd => return Flow::Branch(relative(address, 4 + 2 * signed_bits(half, 0, 8))),
        // bkpt, udf
        0xbe | 0xde => return Flow::Stop,
        0xe0..=0xe7 => return Flow::Jump(relative(address, 4 + 2 * signed_bits(half, 0, 11))),
        _ => {}
    }
    Flow::Next
}

/// `word` has the first halfword on top, as the architecture manual writes it.
fn execute_wide(word: u32, address: u64, state: &mut State) -> Flow {
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    let (base, first, result) = (register(word, 16), register(word, 12), register(word, 8));
    let constant = bits(word, 26, 1) << 11 | bits(word, 12, 3) << 8 | bits(word, 0, 8);
    let mut add = |amount: u32| {
        let is_subtraction = bits(word, 23, 1) != 0;
        state.add(result, base, if is_subtraction { amount.wrapping_neg() } else { amount }.cast_signed());
        Flow::Next
    };
    match () {
        _ if is(0xf800_8000, 0xf000_8000) => branch(word, address),
        // add or sub a constant; with pc as the result, these are comparisons
        _ if (is(0xfbe0_8000, 0xf100_0000) || is(0xfbe0_8000, 0xf1a0_0000)) && result != PC => add(expand(constant)),
        // addw, subw
        _ if is(0xfbf0_8000, 0xf200_0000) || is(0xfbf0_8000, 0xf2a0_0000) => add(constant),
        // mov
        _ if is(0xffef_f0f0, 0xea4f_0000) => {
            state.add(result, register(word, 0), 0);
            Flow::Next
        }
        // other data processing
        _ if (is(0xf800_8000, 0xf000_0000) || is(0xfe00_0000, 0xea00_0000)) && result != PC => overwrite(result, state),
        _ if is(0xfe40_0000, 0xe800_0000) => transfer_multiple(word, state),
        // tbb, tbh
        _ if is(0xfff0_ffe0, 0xe8d0_f000) => Flow::Stop,
        // ldrd, strd
        _ if is(0xfe40_0000, 0xe840_0000) && !is(0x0120_0000, 0) => {
            Access::of(word, 4 * bits(word, 0, 8)).apply(&[first, result], state)
        }
        // ldr and str: with a long offset, with indexing, with a register offset
        _ if is(0xffe0_0000, 0xf8c0_0000) => {
            let start = bits(word, 0, 12).cast_signed();
            Access { is_load: bits(word, 20, 1) != 0, base, start, update: 0 }.apply(&[first], state)
        }
        _ if is(0xffe0_0800, 0xf840_0800) => Access::indexed(word, [10, 9, 8], bits(word, 0, 8)).apply(&[first], state),
        _ if is(0xfff0_0000, 0xf850_0000) => overwrite(first, state),
        _ if is(0xf000_0000, 0xe000_0000) => transfer_floats(word, state),
        _ => Flow::Next,
    }
}

fn branch(word: u32, address: u64) -> Flow {
    let (sign, j1, j2) = (bits(word, 26, 1), bits(word, 13, 1), bits(word, 11, 1));
    let target = |high: u32, count| relative(address, 4 + 2 * signed_bits(high << 11 | bits(word, 0, 11), 0, count));
    match (bits(word, 14, 1), bits(word, 12, 1)) {
        (1, _) => Flow::Call,
        (_, 1) => {
            Flow::Jump(target(sign << 12 | (j1 ^ sign ^ 1) << 11 | (j2 ^ sign ^ 1) << 10 | bits(word, 16, 10), 24))
        }
        _ if word & 0xfff0_f000 == 0xf7f0_a000 => Flow::Stop,
        // Hints and barriers take the place of the last two conditions.
        _ if bits(word, 23, 3) == 7 => Flow::Next,
        _ => Flow::Branch(target(sign << 8 | j2 << 7 | j1 << 6 | bits(word, 16, 6), 20)),
    }
}

/// The architecture manual's `ThumbExpandImm`.
fn expand(constant: u32) -> u32 {
    match constant >> 8 {
        pattern @ 0..4 => (constant & 0xff) * [1, 0x0001_0001, 0x0100_0100, 0x0101_0101][pattern as usize],
        _ => (0x80 | constant & 0x7f).rotate_right(constant >> 7),
    }
}
