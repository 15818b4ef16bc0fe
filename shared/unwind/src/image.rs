//! Where an ELF file keeps its code and its unwind tables.

use std::io::Read;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf;
use object::read::elf::{CompressionHeader, FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use prof_elf::Bytes;
use prof_protocol::Arch;

/// The most bytes that a compressed `.debug_frame` may unpack to.
const MAX_UNPACKED: usize = 256 << 20;

pub(crate) struct Image {
    file: Bytes,
    pub arch: Arch,
    pub entry: u64,
    pub is_go: bool,
    /// In a Python interpreter, the function that runs a frame's bytecode.
    pub python_evaluator: Option<Range<u64>>,
    loads: Vec<Load>,
    pub eh_frame_hdr: Option<Range<u64>>,
    pub eh_frame: Option<Range<u64>>,
    pub exidx: Option<Range<u64>>,
    debug_frame: Option<Stored>,
}

struct Load {
    address: u64,
    in_file: Range<usize>,
    is_code: bool,
}

/// A section that is not loaded.
struct Stored {
    in_file: Range<usize>,
    packing: Packing,
}

enum Packing {
    Plain,
    Zlib,
    Zstd,
}

/// The bytes of a section, in the file or unpacked.
pub(crate) struct Section {
    owner: Bytes,
    range: Range<usize>,
}

impl Section {
    pub fn bytes(&self) -> &[u8] {
        self.owner.get(self.range.clone()).unwrap_or_default()
    }

    pub fn whole(bytes: impl Into<Bytes>) -> Section {
        let owner: Bytes = bytes.into();
        Section { range: 0..owner.len(), owner }
    }
}

/// The unpacked `.debug_frame` of a module or of its debug file.
pub fn debug_frame_of(elf: &Bytes) -> Option<Vec<u8>> {
    Some(Image::parse(elf)?.debug_frame()?.bytes().to_vec())
}

impl Image {
    pub fn parse(file: &Bytes) -> Option<Image> {
        match prof_elf::arch(file)? {
            arch @ (Arch::X86_64 | Arch::Aarch64) => Self::parse_class::<elf::FileHeader64<LE>>(file, arch),
            arch @ (Arch::X86 | Arch::Arm) => Self::parse_class::<elf::FileHeader32<LE>>(file, arch),
        }
    }

    fn parse_class<Header: FileHeader<Endian = LE>>(file: &Bytes, arch: Arch) -> Option<Image> {
        let data: &[u8] = file;
        let header = Header::parse(data).ok()?;
        let mut image = Image {
            file: file.clone(),
            arch,
            entry: header.e_entry(LE).into(),
            is_go: false,
            python_evaluator: None,
            loads: Vec::new(),
            eh_frame_hdr: None,
            eh_frame: None,
            exidx: None,
            debug_frame: None,
        };
        for segment in header.program_headers(LE, data).ok()? {
            let address: u64 = segment.p_vaddr(LE).into();
            let addresses = address..address.saturating_add(segment.p_filesz(LE).into());
            match segment.p_type(LE) {
                elf::PT_LOAD => {
                    let is_code = segment.p_flags(LE).contains(elf::PF_X);
                    let in_file = file_range(segment.file_range(LE));
                    image.loads.extend(in_file.map(|in_file| Load { address, in_file, is_code }));
                }
                elf::PT_GNU_EH_FRAME => image.eh_frame_hdr = Some(addresses),
                elf::PT_ARM_EXIDX if arch == Arch::Arm => image.exidx = Some(addresses),
                _ => {}
            }
        }
        // Section headers are optional, and only add to what the segments say.
        let sections = header.sections(LE, data).unwrap_or_default();
        for section in sections.iter() {
            let Some(in_file) = section.file_range(LE).and_then(file_range) else { continue };
            match sections.section_name(LE, section).unwrap_or_default() {
                b".eh_frame" => {
                    let address: u64 = section.sh_addr(LE).into();
                    image.eh_frame = Some(address..address.saturating_add(in_file.len() as u64));
                }
                b".go.buildinfo" => image.is_go = true,
                b".PyRuntime" if image.python_evaluator.is_none() => {
                    image.python_evaluator =
                        Some(exported(&sections, data, b"_PyEval_EvalFrameDefault").unwrap_or_default());
                }
                b".debug_frame" => image.debug_frame = stored(section, data, in_file),
                // The older form starts with "ZLIB" and the unpacked size.
                b".zdebug_frame" => {
                    let in_file = in_file.start.saturating_add(12)..in_file.end;
                    image.debug_frame = Some(Stored { in_file, packing: Packing::Zlib });
                }
                _ => {}
            }
        }
        Some(image)
    }

    /// The loaded bytes from `address` to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> Option<&[u8]> {
        self.loads.iter().find_map(|load| Some(self.split(load, address)?.1))
    }

    pub fn bytes_of(&self, addresses: &Range<u64>) -> Option<&[u8]> {
        self.bytes_from(addresses.start)?.get(..usize::try_from(addresses.end - addresses.start).ok()?)
    }

    /// The code of the segment that holds `address`: what lies before it, and what follows.
    pub fn code_around(&self, address: u64) -> Option<(&[u8], &[u8])> {
        self.loads.iter().filter(|load| load.is_code).find_map(|load| self.split(load, address))
    }

    fn split(&self, load: &Load, address: u64) -> Option<(&[u8], &[u8])> {
        let offset = usize::try_from(address.checked_sub(load.address)?).ok()?;
        self.file.get(load.in_file.clone())?.split_at_checked(offset).filter(|(_, after)| !after.is_empty())
    }

    pub fn debug_frame(&self) -> Option<Section> {
        let Stored { in_file, packing } = self.debug_frame.as_ref()?;
        let stored = self.file.get(in_file.clone())?;
        match packing {
            Packing::Plain => Some(Section { owner: self.file.clone(), range: in_file.clone() }),
            Packing::Zlib => {
                miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(stored, MAX_UNPACKED).ok().map(Section::whole)
            }
            Packing::Zstd => {
                let mut unpacked = Vec::new();
                zstd::Decoder::with_buffer(stored).ok()?.take(MAX_UNPACKED as u64).read_to_end(&mut unpacked).ok()?;
                Some(Section::whole(unpacked))
            }
        }
    }
}

fn stored(section: &impl SectionHeader<Endian = LE>, data: &[u8], in_file: Range<usize>) -> Option<Stored> {
    let Some((header, offset, size)) = section.compression(LE, data).ok()? else {
        return Some(Stored { in_file, packing: Packing::Plain });
    };
    let packing = match header.ch_type(LE) {
        elf::ELFCOMPRESS_ZLIB => Packing::Zlib,
        elf::ELFCOMPRESS_ZSTD => Packing::Zstd,
        _ => return None,
    };
    Some(Stored { in_file: file_range((offset, size))?, packing })
}

fn file_range((offset, size): (u64, u64)) -> Option<Range<usize>> {
    Some(usize::try_from(offset).ok()?..usize::try_from(offset.checked_add(size)?).ok()?)
}

fn exported<Header: FileHeader<Endian = LE>>(
    sections: &SectionTable<Header>,
    data: &[u8],
    name: &[u8],
) -> Option<Range<u64>> {
    let symbols = sections.symbols(LE, data, elf::SHT_DYNSYM).ok()?;
    let symbol = symbols.iter().find(|symbol| symbols.symbol_name(LE, symbol) == Ok(name))?;
    let start: u64 = symbol.st_value(LE).into();
    Some(start..start.saturating_add(symbol.st_size(LE).into()))
}
