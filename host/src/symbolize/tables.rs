//! An ELF file's symbol and relocation tables, in one form for both classes.
//!
//! Dynamic tables are found as the loader finds them, so they need no section headers.

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{Crel, Dyn, FileHeader, GnuHashTable, HashTable, ProgramHeader, Sym};
use object::{LittleEndian as LE, Object, ObjectSection, Pod, SectionIndex, pod};
use rustc_hash::FxHashMap;

use super::image::Image;

#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// The string table from the name onwards. Most names are never needed, so none is read yet.
    strings: &'a [u8],
    pub value: u64,
    pub size: u64,
    pub kind: elf::SymbolType,
    pub binding: elf::SymbolBind,
    /// `None` for a symbol that is undefined or absolute.
    pub section: Option<SectionIndex>,
    /// Not visible outside its module.
    pub is_hidden: bool,
    /// An old version, kept for programs that were linked long ago.
    pub hidden_version: bool,
}

impl<'a> Entry<'a> {
    pub fn name(&self) -> &'a [u8] {
        &self.strings[..memchr::memchr(0, self.strings).unwrap_or(0)]
    }

    pub fn is_named(&self, name: &[u8]) -> bool {
        self.strings.strip_prefix(name).is_some_and(|rest| rest.first() == Some(&0))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Table<'a> {
    is_64: bool,
    entries: &'a [u8],
    count: usize,
    strings: &'a [u8],
    versions: &'a [u8],
}

impl<'a> Table<'a> {
    /// `.symtab`.
    pub fn full(image: &Image<'a>) -> Self {
        let data = |name| image.file.section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default();
        let (is_64, entries) = (image.file.is_64(), data(".symtab"));
        let entry_size = if is_64 { size_of::<elf::Sym64<LE>>() } else { size_of::<elf::Sym32<LE>>() };
        Table { is_64, entries, count: entries.len() / entry_size, strings: data(".strtab"), versions: &[] }
    }

    pub fn get(&self, index: usize) -> Option<Entry<'a>> {
        if self.is_64 { self.read::<elf::Sym64<LE>>(index) } else { self.read::<elf::Sym32<LE>>(index) }
    }

    pub fn iter(self) -> impl Iterator<Item = Entry<'a>> {
        (0..self.count).map_while(move |index| self.get(index))
    }

    fn read<S: Sym<Endian = LE>>(&self, index: usize) -> Option<Entry<'a>> {
        let (symbol, _) = pod::from_bytes::<S>(self.entries.get(index.checked_mul(size_of::<S>())?..)?).ok()?;
        let section = symbol.st_shndx(LE);
        let is_defined = !symbol.is_undefined(LE) && !symbol.is_absolute(LE);
        Some(Entry {
            strings: self.strings.get(symbol.st_name(LE) as usize..).unwrap_or_default(),
            value: symbol.st_value(LE).into(),
            size: symbol.st_size(LE).into(),
            kind: symbol.st_type(),
            binding: symbol.st_bind(),
            section: is_defined.then_some(SectionIndex(section.0.into())),
            is_hidden: symbol.st_visibility() == elf::STV_HIDDEN,
            hidden_version: self.versions.get(index * 2 + 1).is_some_and(|high_byte| high_byte & 0x80 != 0),
        })
    }
}

/// What the loader reads. A separate debug file has none of it.
pub struct Dynamic<'a, 'i> {
    image: &'i Image<'a>,
    tags: FxHashMap<elf::DynamicTag, u64>,
}

impl<'a, 'i> Dynamic<'a, 'i> {
    pub fn new(image: &'i Image<'a>) -> Self {
        fn tags<Elf: FileHeader<Endian = LE>>(bytes: &[u8]) -> Option<FxHashMap<elf::DynamicTag, u64>> {
            let segments = Elf::parse(bytes).ok()?.program_headers(LE, bytes).ok()?;
            let entries = segments.iter().find_map(|segment| segment.dynamic(LE, bytes).ok()?)?;
            let tags = entries.iter().map(|entry| (entry.tag(LE), entry.val(LE)));
            Some(tags.take_while(|(tag, _)| *tag != elf::DT_NULL).collect())
        }
        let tags = tags::<FileHeader64<LE>>(image.bytes).or_else(|| tags::<FileHeader32<LE>>(image.bytes));
        Dynamic { image, tags: tags.unwrap_or_default() }
    }

    pub fn value(&self, tag: elf::DynamicTag) -> Option<u64> {
        self.tags.get(&tag).copied()
    }

    fn data(&self, tag: elf::DynamicTag) -> &'a [u8] {
        self.value(tag).and_then(|address| self.image.bytes_from(address)).unwrap_or_default()
    }

    /// `.dynsym`.
    pub fn symbols(&self) -> Table<'a> {
        let is_64 = self.image.file.is_64();
        let count = if is_64 { self.count::<FileHeader64<LE>>() } else { self.count::<FileHeader32<LE>>() };
        Table {
            is_64,
            entries: self.data(elf::DT_SYMTAB),
            count: count.unwrap_or(0) as usize,
            strings: self.data(elf::DT_STRTAB),
            versions: self.data(elf::DT_VERSYM),
        }
    }

    /// Only the hash tables tell how many symbols there are.
    fn count<Elf: FileHeader<Endian = LE>>(&self) -> Option<u32> {
        match HashTable::<Elf>::parse(LE, self.data(elf::DT_HASH)) {
            Ok(table) => Some(table.symbol_table_length()),
            Err(_) => GnuHashTable::<Elf>::parse(LE, self.data(elf::DT_GNU_HASH)).ok()?.symbol_table_length(LE),
        }
    }

    /// The relocations of the slots that only the PLT jumps through.
    pub fn plt_relocations(&self) -> Vec<Crel> {
        if self.tags.is_empty() {
            // A static program applies them itself, to select its string functions.
            let section = |name| self.image.file.section_by_name(name).and_then(|section| section.data().ok());
            let names = [".rela.plt", ".rela.iplt", ".rela.dyn", ".rel.plt", ".rel.iplt", ".rel.dyn"];
            return names.into_iter().filter_map(section).flat_map(|data| self.parse_relocations(data)).collect();
        }
        self.relocations(elf::DT_JMPREL, elf::DT_PLTRELSZ)
    }

    pub fn other_relocations(&self) -> Vec<Crel> {
        match self.image.file.is_64() {
            true => self.relocations(elf::DT_RELA, elf::DT_RELASZ),
            false => self.relocations(elf::DT_REL, elf::DT_RELSZ),
        }
    }

    fn relocations(&self, start: elf::DynamicTag, size: elf::DynamicTag) -> Vec<Crel> {
        let data = self.data(start).get(..self.value(size).unwrap_or(0) as usize);
        self.parse_relocations(data.unwrap_or_default())
    }

    /// Of the architectures at hand, the 64-bit ones have explicit addends and the others do not.
    fn parse_relocations(&self, data: &[u8]) -> Vec<Crel> {
        fn all<T: Pod>(data: &[u8]) -> impl Iterator<Item = &T> {
            pod::slice_from_all_bytes(data).unwrap_or_default().iter()
        }
        match self.image.file.is_64() {
            true => all::<elf::Rela64<LE>>(data).map(|entry| Crel::from_rela(entry, LE, false)).collect(),
            false => all::<elf::Rel32<LE>>(data).map(|entry| Crel::from_rel(entry, LE)).collect(),
        }
    }
}
