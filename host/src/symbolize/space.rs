//! From a module's own addresses to the link-time addresses of its ELF file.

use std::ops::Range;

use prof_elf::Segments;
use prof_protocol::ModuleKind;
use rustc_hash::FxHashMap;

use super::elf::Elf;
use super::maps;
use super::tables::Table;

pub enum Space<'a> {
    /// They are the same but for this offset.
    Shifted(u64),
    FileOffsets(Segments),
    /// The kernel places a module's sections one by one, and only its symbols tell where.
    KernelModule {
        text: Range<u64>,
        loaded: &'a [u8],
        starts: FxHashMap<&'a [u8], Option<u64>>,
    },
}

impl<'a> Space<'a> {
    pub fn new(kind: ModuleKind, elf: &Elf<'a>, kernel_symbols: Option<&'a [u8]>) -> Option<Self> {
        Some(match kind {
            // A debug file's segments have lost their offsets.
            ModuleKind::Unread => Space::FileOffsets(Segments::parse(elf.code.as_ref()?.bytes)?),
            ModuleKind::Kernel => {
                let mut symbols = Table::full(&elf.richest).iter();
                Space::Shifted(symbols.find(|symbol| symbol.is_named(b"_stext"))?.value)
            }
            ModuleKind::KernelModule => {
                let mut starts = FxHashMap::default();
                for (name, start) in elf.functions.iter() {
                    starts.entry(name).and_modify(|ambiguous| *ambiguous = None).or_insert(Some(start));
                }
                let text = elf.richest.section_range(".text").unwrap_or_default();
                Space::KernelModule { text, loaded: kernel_symbols.unwrap_or_default(), starts }
            }
            _ => Space::Shifted(0),
        })
    }

    pub fn link_address(&self, address: u64) -> Option<u64> {
        match self {
            Space::Shifted(offset) => Some(address.wrapping_add(*offset)),
            Space::FileOffsets(segments) => segments.address_of(address),
            Space::KernelModule { text, .. } if address < text.end - text.start => Some(text.start + address),
            Space::KernelModule { loaded, starts, .. } => {
                let (name, range) = maps::kernel_name(loaded, address)?;
                (*starts.get(name)?)?.checked_add(address - range.start)
            }
        }
    }
}
