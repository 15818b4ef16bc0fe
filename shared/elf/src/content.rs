//! What a file offers, and which other files it refers to.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use object::{Endian, Endianness, elf};
use prof_protocol::Arch;
pub use prof_protocol::files::Detail;
use prof_protocol::files::MAX_BUILD_ID_BYTES;

use crate::outline::Outline;

pub fn arch(file: &[u8]) -> Option<Arch> {
    let outline = Outline::parse(file).filter(|outline| outline.endian == Endianness::Little)?;
    match (outline.machine, outline.is_64) {
        (elf::EM_X86_64, true) => Some(Arch::X86_64),
        (elf::EM_AARCH64, true) => Some(Arch::Aarch64),
        (elf::EM_ARM, false) => Some(Arch::Arm),
        (elf::EM_386, false) => Some(Arch::X86),
        _ => None,
    }
}

pub fn detail(file: &[u8]) -> Detail {
    let Some(outline) = Outline::parse(file) else { return Detail::None };
    let has_table = |kind| outline.sections.iter().any(|section| section.kind == kind && !section.data.is_empty());
    let is_dynamic = || outline.segments.iter().any(|segment| segment.kind == elf::PT_DYNAMIC);
    if outline.section(".debug_info").or_else(|| outline.section(".zdebug_info")).is_some() {
        Detail::Full
    } else if has_table(elf::SHT_SYMTAB) || outline.section(".gnu_debugdata").is_some() {
        Detail::Functions
    } else if has_table(elf::SHT_DYNSYM) || (outline.sections.is_empty() && is_dynamic()) {
        Detail::Exports
    } else {
        Detail::None
    }
}

/// False for a separate debug file, whose code sections are empty.
pub fn has_code(file: &[u8]) -> bool {
    Outline::parse(file).is_some_and(|outline| outline.has_code())
}

/// Whether the file has content in a section of this name.
pub fn has_section(file: &[u8], name: &str) -> bool {
    Outline::parse(file).is_some_and(|outline| outline.section(name).is_some())
}

/// The dynamic linker that a program names.
pub fn loader(file: &[u8]) -> Option<PathBuf> {
    let segment = Outline::parse(file)?.segments.into_iter().find(|segment| segment.kind == elf::PT_INTERP)?;
    Some(leading_path(segment.data)?.0)
}

/// `.gnu_debuglink`: the name and checksum of a module's debug file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DebugLink {
    /// A file name without a folder.
    pub name: PathBuf,
    pub crc: u32,
}

impl DebugLink {
    pub fn matches(&self, debug_file: &[u8]) -> bool {
        Outline::parse(debug_file).is_some() && crc32fast::hash(debug_file) == self.crc
    }
}

pub fn debug_link(file: &[u8]) -> Option<DebugLink> {
    let outline = Outline::parse(file)?;
    let section = outline.section(".gnu_debuglink")?;
    let (path, length) = leading_path(section)?;
    let crc = section.get(length.next_multiple_of(4)..)?.first_chunk()?;
    Some(DebugLink { name: path.file_name()?.into(), crc: outline.endian.read_u32(*crc) })
}

/// `.gnu_debugaltlink`: the file into which dwz moved what several debug files have in common.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AltLink {
    /// Absolute, or relative to the folder of the file that has the link.
    pub path: PathBuf,
    pub build_id: Vec<u8>,
}

pub fn alt_link(file: &[u8]) -> Option<AltLink> {
    let section = Outline::parse(file)?.section(".gnu_debugaltlink")?;
    let (path, length) = leading_path(section)?;
    let build_id = section.get(length..).filter(|id| (1..=MAX_BUILD_ID_BYTES).contains(&id.len()))?;
    Some(AltLink { path, build_id: build_id.to_vec() })
}

/// The path that a section starts with, and its length with the final zero.
fn leading_path(section: &[u8]) -> Option<(PathBuf, usize)> {
    let path = CStr::from_bytes_until_nul(section).ok()?.to_bytes();
    Some((OsStr::from_bytes(path).into(), path.len() + 1))
}
