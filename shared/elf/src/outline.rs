//! An ELF file's headers, in one form for both classes.
//!
//! A damaged section table leaves the segments usable, as it does for the loader.

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{Endianness, ReadRef};

pub struct Outline<'a> {
    pub endian: Endianness,
    pub is_64: bool,
    pub machine: elf::Machine,
    /// Where the file header and the program headers end. Stripping rewrites them.
    pub headers_end: u64,
    pub segments: Vec<Segment<'a>>,
    pub sections: Vec<Section<'a>>,
}

pub struct Segment<'a> {
    pub kind: elf::ProgramType,
    pub flags: elf::ProgramFlags,
    pub offset: u64,
    pub file_size: u64,
    pub address: u64,
    pub align: u64,
    /// Empty where it lies outside the file.
    pub data: &'a [u8],
}

pub struct Section<'a> {
    pub name: &'a [u8],
    pub kind: elf::SectionType,
    pub flags: elf::SectionFlags,
    pub address: u64,
    pub align: u64,
    /// Empty where it lies outside the file, or takes no room in it.
    pub data: &'a [u8],
}

impl<'a> Outline<'a> {
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        Self::parse_as::<FileHeader64<Endianness>>(file).or_else(|| Self::parse_as::<FileHeader32<Endianness>>(file))
    }

    fn parse_as<Elf: FileHeader<Endian = Endianness>>(file: &'a [u8]) -> Option<Self> {
        let header = Elf::parse(file).ok()?;
        let endian = header.endian().ok()?;
        let program_headers = header.program_headers(endian, file).unwrap_or_default();
        let segment = |segment: &Elf::ProgramHeader| {
            let (offset, file_size) = segment.file_range(endian);
            Segment {
                kind: segment.p_type(endian),
                flags: segment.p_flags(endian),
                offset,
                file_size,
                address: segment.p_vaddr(endian).into(),
                align: segment.p_align(endian).into(),
                data: file.read_bytes_at(offset, file_size).unwrap_or_default(),
            }
        };
        let table = header.sections(endian, file).unwrap_or_default();
        let section = |section: &Elf::SectionHeader| Section {
            name: table.section_name(endian, section).unwrap_or_default(),
            kind: section.sh_type(endian),
            flags: section.sh_flags(endian),
            address: section.sh_addr(endian).into(),
            align: section.sh_addralign(endian).into(),
            data: section.data(endian, file).unwrap_or_default(),
        };
        Some(Outline {
            endian,
            is_64: header.is_type_64(),
            machine: header.e_machine(endian),
            headers_end: (size_of::<Elf>() + size_of_val(program_headers)) as u64,
            segments: program_headers.iter().map(segment).collect(),
            sections: table.iter().map(section).collect(),
        })
    }

    /// The content of the section with this name, unless it has none.
    pub fn section(&self, name: &str) -> Option<&'a [u8]> {
        let found = self.sections.iter().find(|section| section.name == name.as_bytes() && !section.data.is_empty());
        found.map(|section| section.data)
    }

    pub fn loads(&self) -> impl Iterator<Item = &Segment<'a>> {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    pub fn has_code(&self) -> bool {
        if self.sections.is_empty() {
            return self.loads().any(|load| load.flags.contains(elf::PF_X) && !load.data.is_empty());
        }
        self.sections.iter().any(|section| section.flags.contains(elf::SHF_EXECINSTR) && !section.data.is_empty())
    }
}
