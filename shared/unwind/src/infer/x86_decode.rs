//! Splits an x86 instruction into its fields. A disassembler library would add a fifth to the
//! agent's size, and only lengths and a few opcodes are needed.

use crate::patterns::operand_length;

#[derive(Default)]
pub(super) struct Instruction {
    pub length: usize,
    /// With 0x100 times the opcode map. `None` for vector extensions.
    pub opcode: Option<u16>,
    /// Whether the operands have the size of a pointer.
    pub is_wide: bool,
    /// The ModRM byte's register field, or the register in the opcode.
    pub register: u8,
    pub operand: Operand,
    pub immediate: i32,
}

/// Registers are numbered as they are encoded.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Operand {
    #[default]
    None,
    Register(u8),
    Based(u8, i32),
    /// At a fixed address.
    Static,
    Indexed {
        has_base: bool,
    },
}

pub(super) fn decode(code: &[u8], is_64_bit: bool) -> Option<Instruction> {
    let code = &code[..code.len().min(15)];
    let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
    let (prefixes, rest) = code.split_at(code.iter().take_while(is_prefix).count());
    let (rex, rest) = match rest {
        [rex @ 0x40..=0x4f, rest @ ..] if is_64_bit => (*rex, rest),
        _ => (0, rest),
    };
    let (map, opcode, is_vector, rest) = match *rest {
        [0xc5, next, opcode, ref rest @ ..] if is_64_bit || next >= 0xc0 => (1, opcode, true, rest),
        [0xc4, next, _, opcode, ref rest @ ..] if is_64_bit || next >= 0xc0 => (next & 0x1f, opcode, true, rest),
        [0x62, next, _, _, opcode, ref rest @ ..] if is_64_bit || next >= 0xc0 => (next & 7, opcode, true, rest),
        [0x0f, 0x38, opcode, ref rest @ ..] => (2, opcode, false, rest),
        [0x0f, 0x3a, opcode, ref rest @ ..] => (3, opcode, false, rest),
        [0x0f, opcode, ref rest @ ..] => (1, opcode, false, rest),
        [opcode, ref rest @ ..] => (0, opcode, false, rest),
        [] => return None,
    };
    let is_64_bit_operand = rex & 8 != 0;
    let is_short = prefixes.contains(&0x66) && !is_64_bit_operand;
    let mut instruction = Instruction {
        opcode: (!is_vector).then_some(u16::from_be_bytes([map, opcode])),
        is_wide: if is_64_bit { is_64_bit_operand } else { !is_short },
        register: opcode & 7 | (rex & 1) << 3,
        ..Instruction::default()
    };
    let mut rest = rest;
    if has_modrm(map, opcode) {
        let (&modrm, after) = rest.split_first()?;
        let extra;
        (extra, rest) = after.split_at_checked(operand_length(modrm, after.first().copied().unwrap_or(0)))?;
        instruction.register = modrm >> 3 & 7 | (rex & 4) << 1;
        instruction.operand = operand(modrm, rex, extra);
    }
    let full = if is_short { 2 } else { 4 };
    let immediate_length = match (map, opcode) {
        (0, 0x00..=0x3f) => [0, 0, 0, 0, 1, full, 0, 0][usize::from(opcode & 7)],
        (0, 0xb8..=0xbf) if is_64_bit_operand => 8,
        (0, 0xa0..=0xa3) => 4 << u8::from(is_64_bit),
        (0, 0xf6 | 0xf7) if instruction.register & 7 > 1 => 0,
        (0, 0x68 | 0x69 | 0x81 | 0xa9 | 0xb8..=0xbf | 0xc7 | 0xf7) => full,
        (0, 0x6a | 0x6b | 0x70..=0x80 | 0x82 | 0x83 | 0xa8 | 0xb0..=0xb7 | 0xc0 | 0xc1 | 0xc6 | 0xcd | 0xd4 | 0xd5) => {
            1
        }
        (0, 0xe0..=0xe7 | 0xeb | 0xf6) | (1, 0x0f | 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6) | (3, _) => {
            1
        }
        (0, 0xc2 | 0xca) => 2,
        (0, 0xc8) => 3,
        (0, 0xe8 | 0xe9) | (1, 0x80..=0x8f) => 4,
        _ => 0,
    };
    let (immediate, rest) = rest.split_at_checked(immediate_length)?;
    instruction.immediate = signed(immediate);
    instruction.length = code.len() - rest.len();
    Some(instruction)
}

fn has_modrm(map: u8, opcode: u8) -> bool {
    match (map, opcode) {
        (0, 0x00..=0x3f) => opcode & 7 < 4,
        (0, _) => {
            matches!(opcode, 0x62 | 0x63 | 0x69 | 0x6b | 0x80..=0x8f | 0xc0 | 0xc1 | 0xc4..=0xc7 | 0xd0..=0xd3 | 0xd8..=0xdf | 0xf6 | 0xf7 | 0xfe | 0xff)
        }
        (1, 0x05..=0x09 | 0x0b | 0x0e | 0x30..=0x37 | 0x77 | 0x80..=0x8f | 0xa0..=0xa2 | 0xa8..=0xaa | 0xc8..=0xcf) => {
            false
        }
        _ => true,
    }
}

/// `extra` is what follows the ModRM byte: the SIB byte and the displacement.
fn operand(modrm: u8, rex: u8, extra: &[u8]) -> Operand {
    let extended = |low: u8| low & 7 | (rex & 1) << 3;
    match (modrm >> 6, modrm & 7, extra) {
        (3, low, _) => Operand::Register(extended(low)),
        (0, 5, _) => Operand::Static,
        (mode, 4, [sib, displacement @ ..]) => match (sib >> 3 & 7 != 4 || rex & 2 != 0, mode != 0 || sib & 7 != 5) {
            (true, has_base) => Operand::Indexed { has_base },
            (false, true) => Operand::Based(extended(*sib), signed(displacement)),
            (false, false) => Operand::Static,
        },
        (_, low, displacement) => Operand::Based(extended(low), signed(displacement)),
    }
}

fn signed(bytes: &[u8]) -> i32 {
    match *bytes {
        [byte] => byte.cast_signed().into(),
        [a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
        _ => 0,
    }
}
