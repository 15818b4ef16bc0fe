//! Rules from `.ARM.exidx` and `.ARM.extab`, as the "Exception Handling ABI for the Arm
//! Architecture" defines them. They hold for a function's body, not for its prologue or epilogue.

use std::ops::Range;

use crate::image::Image;
use crate::registers::Register;
use crate::rule::{Cfa, Restore, Step, StepKind};

const CANNOT_UNWIND: u32 = 1;
const COMPACT: u32 = 1 << 31;
const SP: Register = 13;
const LR: Register = 14;
const PC: Register = 15;

pub(crate) struct Entry {
    /// The linker merges neighbours that unwind alike, so this may be several functions.
    pub addresses: Range<u64>,
    /// The address of the entry's second word.
    content: u64,
}

/// The entry for `address`, unless it says that the code cannot be unwound.
pub(crate) fn entry(image: &Image, address: u64) -> Option<Entry> {
    let table = image.exidx.as_ref()?;
    let start_of = |index: u64| follow(image, table.start + 8 * index);
    let count = (table.end - table.start) / 8;
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        if start_of(middle)? & !1 <= address { low = middle + 1 } else { high = middle }
    }
    let index = low.checked_sub(1)?;
    let end = match low < count {
        true => start_of(low)? & !1,
        false => address.saturating_add(image.code_around(address)?.1.len() as u64),
    };
    let content = table.start + 8 * index + 4;
    (word(image, content)? != CANNOT_UNWIND).then_some(Entry { addresses: start_of(index)? & !1..end, content })
}

impl Entry {
    pub fn rule(&self, image: &Image) -> Option<Step> {
        compile(&self.opcodes(image)?)
    }

    fn opcodes(&self, image: &Image) -> Option<Vec<u8>> {
        let mut at = self.content;
        if word(image, at)? & COMPACT == 0 {
            at = follow(image, at)?;
        }
        let (skipped, more_words) = match word(image, at)?.to_be_bytes() {
            [0x80, ..] => (1, 0),
            [0x81 | 0x82, more_words, ..] => (2, more_words),
            [0x83..=0xff, ..] => return None,
            // After the address of a personality routine. Those of GCC, LLVM and Rust share this layout.
            _ => {
                at += 4;
                (1, word(image, at)?.to_be_bytes()[0])
            }
        };
        let words: Option<Vec<u32>> = (0..=u64::from(more_words)).map(|index| word(image, at + 4 * index)).collect();
        Some(words?.into_iter().flat_map(u32::to_be_bytes).skip(skipped).collect())
    }
}

fn word(image: &Image, address: u64) -> Option<u32> {
    Some(u32::from_le_bytes(*image.bytes_from(address)?.first_chunk()?))
}

/// Follows the 31-bit relative offset at `address`.
fn follow(image: &Image, address: u64) -> Option<u64> {
    let offset = (word(image, address)? << 1).cast_signed() >> 1;
    Some((address as u32).wrapping_add_signed(offset).into())
}

/// Runs the opcodes on a symbolic stack pointer, `base + offset`.
fn compile(opcodes: &[u8]) -> Option<Step> {
    let (mut base, mut offset) = (SP, 0i32);
    let mut slots: [Option<(Register, i32)>; 16] = [None; 16];
    let mut opcodes = opcodes.iter().map(|&byte| i32::from(byte));
    while let Some(opcode) = opcodes.next() {
        let mut popped = 0;
        let mut skipped = 0;
        match opcode {
            0x00..=0x3f => skipped = (opcode << 2) + 4,
            0x40..=0x7f => skipped = -((opcode & 0x3f) << 2) - 4,
            // An empty set means "refuse to unwind".
            0x80..=0x8f => popped = Some((opcode & 0xf) << 12 | opcodes.next()? << 4).filter(|&set| set != 0)?,
            0x90..=0x9c | 0x9e => (base, offset) = ((opcode & 0xf) as Register, 0),
            0xa0..=0xaf => popped = ((2 << (opcode & 7)) - 1) << 4 | (opcode & 8) << 11,
            0xb0 => break,
            0xb1 => popped = opcodes.next()? & 0xf,
            0xb2 => {
                let mut words = 0;
                for shift in [0, 7, 14, 21] {
                    let byte = opcodes.next()?;
                    words |= (byte & 0x7f) << shift;
                    if byte < 0x80 {
                        break;
                    }
                }
                skipped = 0x204 + (words << 2);
            }
            // The rest pop floating-point and coprocessor registers.
            0xb3 => skipped = 8 * (opcodes.next()? & 0xf) + 12,
            0xb8..=0xbf => skipped = 8 * (opcode & 7) + 12,
            0xc0..=0xc5 | 0xd0..=0xd7 => skipped = 8 * (opcode & 7) + 8,
            0xc6 | 0xc8 | 0xc9 => skipped = 8 * (opcodes.next()? & 0xf) + 8,
            0xc7 => skipped = 4 * opcodes.next()?.count_ones().cast_signed(),
            _ => return None,
        }
        for (_, slot) in slots.iter_mut().enumerate().filter(|(register, _)| popped >> register & 1 != 0) {
            *slot = Some((base, offset));
            offset = offset.checked_add(4)?;
        }
        offset = offset.checked_add(skipped)?;
    }
    let restores = (0..).zip(slots).filter_map(|(register, slot)| {
        let (slot_base, slot_offset) = slot?;
        Some((
            register,
            if slot_base == base { Restore::Saved(slot_offset.wrapping_sub(offset)) } else { Restore::Lost },
        ))
    });
    Some(Step {
        cfa: Cfa::Offset(base, offset),
        return_register: if slots[usize::from(PC)].is_some() { PC } else { LR },
        restores: restores.collect(),
        kind: StepKind::Inferred,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frame_pointer_padding_and_pops() {
        // push {r4, r7, lr}; vpush {d8-d9}; sub sp, #12; add r7, sp, #0
        let step = compile(&[0x97, 0x02, 0xc9, 0x81, 0x84, 0x09, 0xb0]).unwrap();
        assert_eq!(step.cfa, Cfa::Offset(7, 40));
        assert_eq!(*step.restores, [(4, Restore::Saved(-12)), (7, Restore::Saved(-8)), (LR, Restore::Saved(-4))]);
    }

    #[test]
    fn large_frame() {
        // push {r4, lr}; sub sp, #102400
        let step = compile(&[0xb2, 0xff, 0xc6, 0x01, 0xa8]).unwrap();
        assert_eq!(step.cfa, Cfa::Offset(SP, 102_408));
    }

    #[test]
    fn refusal() {
        assert_eq!(compile(&[0x80, 0x00]), None);
    }
}
