//! What 32-bit ARM instructions do to a frame. Thumb shares the encoding of some.

use super::paths::{Executed, Flow, bits, relative, signed_bits};
use super::state::State;
use crate::registers::Register;

const IP: Register = 12;
pub(super) const SP: Register = 13;
pub(super) const LR: Register = 14;
pub(super) const PC: Register = 15;
const ALWAYS: u32 = 0xe;

/// Tells ARM code from Thumb code at a word boundary: most ARM instructions have the condition "always".
pub(super) fn looks_like_arm(before: &[u8], after: &[u8]) -> bool {
    // Floating-point instructions of Thumb's that straddle words look the same, so they do not count.
    let is_typical = |word: &[u8; 4]| matches!(word[3], 0xe0..=0xe5 | 0xea | 0xeb);
    let is_atypical = |word: &[u8; 4]| matches!(word[3], 0x18..=0x19 | 0x1c..=0x2e | 0x40..=0x47 | 0x60..=0x69 | 0x90..=0x99 | 0xb0..=0xb9 | 0xbc..=0xbf | 0xd0..=0xd9 | 0xf0..=0xf1 | 0xf6..=0xff);
    let score = |words: &mut dyn Iterator<Item = &[u8; 4]>| -> i32 {
        let weights = [8, 7, 6, 5, 4, 3, 3, 2, 2, 2, 1, 1, 1, 1, 1, 1];
        words
            .zip(weights)
            .map(|(word, weight)| weight * (i32::from(is_typical(word)) - i32::from(is_atypical(word))))
            .sum()
    };
    score(&mut before.as_rchunks().1.iter().rev()) + score(&mut after.as_chunks().0.iter()) > 0
}

pub(super) fn is_conditional(code: &[u8]) -> bool {
    code.get(3).is_some_and(|&high| u32::from(high >> 4) < ALWAYS)
}

pub(super) fn execute(code: &[u8], address: u64, state: &mut State) -> Option<Executed> {
    // Instructions under one condition are taken or skipped together, as in `popne {lr}; bne`.
    const LONGEST_RUN: usize = 4;
    let mut words = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).peekable();
    let condition = words.peek()? >> 28;
    let mut done = Executed { length: 0, flow: Flow::Next };
    for word in words.take(LONGEST_RUN).take_while(|word| word >> 28 == condition) {
        let sp_before = state.sp();
        done = Executed { length: done.length + 4, flow: execute_one(word, address.wrapping_add(done.length), state) };
        let is_run = condition < ALWAYS && (done.length > 4 || state.sp() != sp_before);
        if done.flow != Flow::Next || !is_run {
            break;
        }
    }
    Some(done)
}

fn execute_one(word: u32, address: u64, state: &mut State) -> Flow {
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    let (base, first) = (register(word, 16), register(word, 12));
    match () {
        // blx to a label
        _ if is(0xfe00_0000, 0xfa00_0000) => Flow::Call,
        _ if is(0xf000_0000, 0xf000_0000) => Flow::Next,
        _ if is(0x0f00_0000, 0x0a00_0000) => Flow::Jump(relative(address, 8 + 4 * signed_bits(word, 0, 24))),
        // bl, blx to a register
        _ if is(0x0f00_0000, 0x0b00_0000) || is(0x0fff_fff0, 0x012f_ff30) => Flow::Call,
        // bx, mov pc
        _ if is(0x0fff_fff0, 0x012f_ff10) || is(0x0fff_fff0, 0x01a0_f000) => jump_to(register(word, 0)),
        // udf, and padding
        _ if is(0x0ff0_00f0, 0x07f0_00f0) || word == 0 => Flow::Stop,
        _ if is(0x0e40_0000, 0x0800_0000) => transfer_multiple(word, state),
        // ldr or str with a constant offset
        _ if is(0x0e40_0000, 0x0400_0000) => Access::of(word, bits(word, 0, 12)).apply(&[first], state),
        // ldr with a register offset
        _ if is(0x0e50_0010, 0x0610_0000) => overwrite(first, state),
        // ldrd or strd with a constant offset
        _ if is(0x0e50_00d0, 0x0040_00d0) && first < LR => {
            let access = Access::of(word, bits(word, 8, 4) << 4 | bits(word, 0, 4));
            Access { is_load: bits(word, 5, 1) == 0, ..access }.apply(&[first, first + 1], state)
        }
        // add or sub a constant
        _ if (is(0x0fe0_0000, 0x0280_0000) || is(0x0fe0_0000, 0x0240_0000)) && first != PC => {
            let amount = bits(word, 0, 8).rotate_right(2 * bits(word, 8, 4)).cast_signed();
            state.add(first, base, if bits(word, 23, 1) != 0 { amount } else { amount.wrapping_neg() });
            Flow::Next
        }
        // mov
        _ if is(0x0fef_0ff0, 0x01a0_0000) => {
            state.add(first, register(word, 0), 0);
            Flow::Next
        }
        // Comparisons, hints, multiplications and narrow transfers lie among the data-processing instructions.
        _ if is(0x0d80_0000, 0x0100_0000) || is(0x0e00_0090, 0x0000_0090) => Flow::Next,
        _ if is(0x0c00_0000, 0) => overwrite(first, state),
        _ => transfer_floats(word, state),
    }
}

pub(super) fn register(word: u32, low: u32) -> Register {
    bits(word, low, 4) as Register
}

pub(super) fn jump_to(register: Register) -> Flow {
    match register {
        LR => Flow::Return(LR),
        // Thumb's way into a PLT stub, which is ARM code.
        PC => Flow::TailCall,
        _ => Flow::IndirectJump,
    }
}

/// An unknown value goes into `register`. For the program counter, that is a `switch`.
pub(super) fn overwrite(register: Register, state: &mut State) -> Flow {
    state.clobber(register);
    if register == PC { Flow::Stop } else { Flow::Next }
}

/// A load or store of words that lie side by side.
pub(super) struct Access {
    pub is_load: bool,
    pub base: Register,
    /// From the base to the first word.
    pub start: i32,
    /// What is added to the base.
    pub update: i32,
}

impl Access {
    /// From the bits P, U and W. In ARM's encoding, indexing afterwards implies W.
    pub fn indexed(word: u32, [before, up, updates]: [u32; 3], offset: u32) -> Access {
        let offset = if bits(word, up, 1) != 0 { offset.cast_signed() } else { -offset.cast_signed() };
        let is_before = bits(word, before, 1) != 0;
        Access {
            is_load: bits(word, 20, 1) != 0,
            base: register(word, 16),
            start: if is_before { offset } else { 0 },
            update: if !is_before || bits(word, updates, 1) != 0 { offset } else { 0 },
        }
    }

    pub fn of(word: u32, offset: u32) -> Access {
        Access::indexed(word, [24, 23, 21], offset)
    }

    pub fn apply(&self, registers: &[Register], state: &mut State) -> Flow {
        // A load may overwrite the base, so that comes last.
        let slots = || registers.iter().copied().zip((self.start..).step_by(4));
        let is_base = |&(register, _): &(Register, i32)| register == self.base;
        for (register, offset) in slots().filter(|slot| !is_base(slot)).chain(slots().filter(is_base)) {
            state.transfer(self.is_load, register, self.base, offset);
        }
        state.add(self.base, self.base, self.update);
        match (self.is_load && registers.contains(&PC), self.base) {
            (false, _) => Flow::Next,
            // The end of a PLT stub.
            (true, IP) => Flow::TailCall,
            (true, base) if base == SP || registers.len() > 1 => Flow::Return(PC),
            (true, _) => Flow::IndirectJump,
        }
    }
}

/// ldm and stm, and so push and pop.
pub(super) fn transfer_multiple(word: u32, state: &mut State) -> Flow {
    let registers: Vec<Register> = (0..=PC).filter(|register| word >> register & 1 != 0).collect();
    let size = 4 * registers.len() as i32;
    let (is_before, is_up) = (bits(word, 24, 1) != 0, bits(word, 23, 1) != 0);
    let start = if is_up { 0 } else { -size } + if is_before == is_up { 4 } else { 0 };
    let update = bits(word, 21, 1).cast_signed() * if is_up { size } else { -size };
    Access { is_load: bits(word, 20, 1) != 0, base: register(word, 16), start, update }.apply(&registers, state)
}

/// vldm and vstm that update their base, and so vpush and vpop.
pub(super) fn transfer_floats(word: u32, state: &mut State) -> Flow {
    if word & 0x0e20_0e00 == 0x0c20_0a00 {
        Access::of(word, 4 * bits(word, 0, 8)).apply(&[], state);
    }
    Flow::Next
}
