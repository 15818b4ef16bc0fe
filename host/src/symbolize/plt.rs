//! Names PLT stubs after the function that they lead to.
//!
//! Every linker lays the PLT out in its own way, so a stub is decoded for the slot that it jumps
//! through, and the relocation of that slot gives the name.

use std::cell::OnceCell;
use std::ops::Range;

use object::read::elf::Crel;
use object::{Architecture, Object, elf};
use rustc_hash::FxHashMap;

use super::functions::Functions;
use super::image::Image;
use super::tables::Dynamic;

const SECTIONS: [&str; 5] = [".plt", ".plt.sec", ".plt.got", ".plt.bnd", ".iplt"];
const MAX_STUB_BYTES: u64 = 24;
const IRELATIVE: [elf::RelocationType; 4] =
    [elf::R_X86_64_IRELATIVE, elf::R_AARCH64_IRELATIVE, elf::R_ARM_IRELATIVE, elf::R_386_IRELATIVE];

pub struct Plt<'a, 'i> {
    image: &'i Image<'a>,
    dynamic: Dynamic<'a, 'i>,
    /// `None` without section headers, when a stub may be anywhere.
    sections: Option<Vec<Range<u64>>>,
    slots: OnceCell<FxHashMap<u64, Crel>>,
}

struct Stub {
    slot: u64,
    size: u64,
}

impl<'a, 'i> Plt<'a, 'i> {
    pub fn new(image: &'i Image<'a>) -> Self {
        let ranges = || SECTIONS.iter().filter_map(|name| image.section_range(name)).collect();
        let sections = image.file.sections().next().is_some().then(ranges);
        Plt { image, dynamic: Dynamic::new(image), sections, slots: OnceCell::new() }
    }

    /// Whether `address` is known to lie in the PLT, where symbols mean nothing.
    pub fn contains(&self, address: u64) -> bool {
        self.sections.iter().flatten().any(|section| section.contains(&address))
    }

    /// The target's name, and the stub's own range.
    pub fn stub_at(&self, address: u64, functions: &Functions<'a>) -> Option<(&'a [u8], Range<u64>)> {
        let is_x86 = matches!(self.image.file.architecture(), Architecture::X86_64 | Architecture::I386);
        let step = if is_x86 { 8 } else { 4 };
        let starts =
            (0..MAX_STUB_BYTES).step_by(step).filter_map(|back| (address & !(step as u64 - 1)).checked_sub(back));
        let stubs = starts.filter_map(|start| {
            let stub = self.decode(start)?;
            Some((self.slots().get(&stub.slot)?, start..start.saturating_add(stub.size)))
        });
        // The earliest start includes a stub's landing pad or Thumb entry.
        let (relocation, range) = stubs.filter(|(_, range)| range.contains(&address)).last()?;
        Some((self.target(relocation, functions)?, range))
    }

    fn slots(&self) -> &FxHashMap<u64, Crel> {
        self.slots.get_or_init(|| {
            // Ordinary code jumps through these slots too, and only its section tells a stub from that.
            let others = self.sections.as_ref().map(|_| self.dynamic.other_relocations()).unwrap_or_default();
            let all = others.into_iter().chain(self.dynamic.plt_relocations());
            let calls = all.filter(|relocation| relocation.r_sym != 0 || IRELATIVE.contains(&relocation.r_type));
            calls.map(|relocation| (relocation.r_offset, relocation)).collect()
        })
    }

    fn target(&self, relocation: &Crel, functions: &Functions<'a>) -> Option<&'a [u8]> {
        if relocation.r_sym != 0 {
            return Some(self.dynamic.symbols().get(relocation.r_sym as usize)?.name());
        }
        // The slot is filled by a resolver, whose symbol has the function's name.
        let resolver = match self.image.file.is_64() {
            true => relocation.r_addend as u64,
            false => word(self.image.bytes_from(relocation.r_offset)?, 0)?.into(),
        };
        functions.name_of(if self.image.is_arm() { resolver & !1 } else { resolver })
    }

    fn decode(&self, start: u64) -> Option<Stub> {
        let code = self.image.bytes_from(start)?;
        match self.image.file.architecture() {
            Architecture::X86_64 => x86(code, |next, operand| Some(start.wrapping_add(next).wrapping_add(operand))),
            Architecture::I386 => x86(code, |next, operand| match code.get(next as usize - 5)? {
                0x25 => Some(operand as u32 as u64),
                _ => Some(self.dynamic.value(elf::DT_PLTGOT)?.wrapping_add(operand)),
            }),
            Architecture::Aarch64 => aarch64(code, start),
            Architecture::Arm => arm(code, start as u32),
            _ => None,
        }
    }
}

fn word(code: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*code.get(offset..)?.first_chunk()?))
}

/// `[endbr] [mov $index] [bnd] jmp *slot [push $index; jmp header]`. `slot` is told the offset of
/// the instruction after the jump, and the jump's operand.
fn x86(code: &[u8], slot: impl Fn(u64, u64) -> Option<u64>) -> Option<Stub> {
    let mut at = if code.starts_with(&[0xf3, 0x0f, 0x1e]) { 4 } else { 0 };
    at += match code.get(at..)? {
        [0x41, 0xbb, ..] => 6,
        [0xb9, ..] => 5,
        [0xf2, ..] => 1,
        _ => 0,
    };
    let [0xff, 0x25 | 0xa3, _, _, _, _, after @ ..] = code.get(at..)? else { return None };
    let is_short = at <= 2 && after.first() != Some(&0x68);
    Some(Stub { slot: slot(at as u64 + 6, word(code, at + 2)? as i32 as u64)?, size: if is_short { 8 } else { 16 } })
}

/// `[bti c] adrp x16, page; ldr x17, [x16, offset]; add x16, x16, offset; [autia1716] br x17`.
fn aarch64(code: &[u8], start: u64) -> Option<Stub> {
    const BTI_C: u32 = 0xd503_245f;
    const BR_X17: u32 = 0xd61f_0220;
    let at = if word(code, 0)? == BTI_C { 4 } else { 0 };
    let adrp = word(code, at).filter(|adrp| adrp & 0x9f00_001f == 0x9000_0010)?;
    let ldr = word(code, at + 4).filter(|ldr| ldr & 0xffc0_03ff == 0xf940_0211)?;
    let pages = (((adrp >> 5 & 0x7_ffff) << 2 | adrp >> 29 & 3) << 11) as i32 >> 11;
    let page = (start.wrapping_add(at as u64) & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
    let jump = [8, 12, 16].into_iter().find(|offset| word(code, at + offset) == Some(BR_X17))?;
    Some(Stub { slot: page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8), size: (at + jump + 4) as u64 })
}

/// `[bx pc; nop] add ip, pc, a; add ip, ip, b...; ldr pc, [ip, c]!`, or for a distant slot
/// `ldr ip, distance; add ip, ip, pc; ldr pc, [ip]; distance`. The pc reads 8 bytes ahead.
fn arm(code: &[u8], start: u32) -> Option<Stub> {
    const THUMB_BX_PC: u32 = 0x4778;
    let mut at = if word(code, 0)? & 0xffff == THUMB_BX_PC { 4 } else { 0 };
    let pc = start.wrapping_add(at as u32 + 8);
    if word(code, at)? == 0xe59f_c004 && word(code, at + 8)? == 0xe59c_f000 {
        return Some(Stub { slot: pc.wrapping_add(4).wrapping_add(word(code, at + 12)?).into(), size: at as u64 + 16 });
    }
    let immediate = |add: u32| (add & 0xff).rotate_right((add >> 8 & 0xf) * 2);
    let mut slot = pc.wrapping_add(immediate(word(code, at).filter(|add| add >> 12 == 0xe28fc)?));
    for _ in 0..3 {
        at += 4;
        match word(code, at)? {
            add if add >> 12 == 0xe28cc => slot = slot.wrapping_add(immediate(add)),
            ldr if ldr >> 12 == 0xe5bcf => {
                return Some(Stub { slot: slot.wrapping_add(ldr & 0xfff).into(), size: at as u64 + 4 });
            }
            _ => break,
        }
    }
    None
}
