//! A parsed ELF file, and where its code lies.

use std::ops::Range;

use object::{Architecture, Object, ObjectKind, ObjectSection, ObjectSegment, SectionFlags, SectionIndex, elf};

/// Where the code of a kernel module is pretended to start. Address 0 marks discarded code.
const RELOCATABLE_BASE: u64 = 0x1000_0000;

pub struct Image<'a> {
    pub bytes: &'a [u8],
    pub file: object::File<'a>,
    /// Executable sections or, without any, segments. Sorted.
    code: Vec<Range<u64>>,
    /// By section index. Only a relocatable file needs them: its sections all claim address 0.
    bases: Vec<u64>,
}

impl<'a> Image<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let file = object::File::parse(bytes).ok()?;
        let (mut code, mut bases) = (Vec::new(), Vec::new());
        let mut next_base = RELOCATABLE_BASE;
        for section in file.sections().filter(is_code) {
            let mut start = section.address();
            if file.kind() == ObjectKind::Relocatable {
                start = next_base;
                next_base = start.checked_add(section.size())?.checked_next_multiple_of(64)?;
                bases.resize(section.index().0, 0);
                bases.push(start);
            }
            code.push(start..start.saturating_add(section.size()));
        }
        if code.is_empty() {
            let segments = file.segments().filter(|segment| segment.permissions().executable());
            code.extend(segments.map(|segment| segment.address()..segment.address().saturating_add(segment.size())));
        }
        code.retain(|range| !range.is_empty());
        code.sort_unstable_by_key(|range| range.start);
        Some(Image { bytes, file, code, bases })
    }

    pub fn is_relocatable(&self) -> bool {
        self.file.kind() == ObjectKind::Relocatable
    }

    pub fn is_arm(&self) -> bool {
        self.file.architecture() == Architecture::Arm
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.file.section_by_name(name).is_some()
    }

    /// What to add to the values of a section's symbols.
    pub fn base_of(&self, section: SectionIndex) -> u64 {
        self.bases.get(section.0).copied().unwrap_or(0)
    }

    pub fn section_range(&self, name: &str) -> Option<Range<u64>> {
        let section = self.file.section_by_name(name)?;
        let start = section.address().checked_add(self.base_of(section.index()))?;
        Some(start..start.checked_add(section.size())?)
    }

    /// The run of code that holds `address`.
    pub fn code_around(&self, address: u64) -> Option<&Range<u64>> {
        let after = self.code.partition_point(|range| range.start <= address);
        self.code.get(after.checked_sub(1)?).filter(|range| range.contains(&address))
    }

    /// Whether a range of debug info describes code that was linked. Linkers leave the ranges of
    /// what they discard at 0, 1 or the highest address, where they may overlap real code.
    pub fn is_live(&self, start: u64) -> bool {
        let (first, last) = (self.code.first(), self.code.last());
        start > 1 && first.is_some_and(|first| first.start <= start) && last.is_some_and(|last| start < last.end)
    }

    /// The file's content from `address` to the end of its segment or section.
    pub fn bytes_from(&self, address: u64) -> Option<&'a [u8]> {
        let tail = |start: u64, data: &'a [u8]| {
            data.get(usize::try_from(address.checked_sub(start)?).ok()?..).filter(|tail| !tail.is_empty())
        };
        if self.is_relocatable() {
            let mut code = self.file.sections().filter(is_code);
            return code.find_map(|section| tail(self.base_of(section.index()), section.data().ok()?));
        }
        self.file.segments().find_map(|segment| tail(segment.address(), segment.data().ok()?))
    }
}

fn is_code(section: &object::Section<'_, '_>) -> bool {
    matches!(section.flags(), SectionFlags::Elf { sh_flags, .. } if sh_flags.contains(elf::SHF_EXECINSTR))
}
