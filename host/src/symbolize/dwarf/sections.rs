//! The DWARF sections that names and lines need: inflated, and relocated in a kernel module.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Deref;
use std::path::PathBuf;

use gimli::{EndianSlice, LittleEndian, SectionId};
use object::{
    CompressedData, CompressionFormat, Object, ObjectSection, ObjectSymbol, RelocationKind, RelocationTarget,
};
use prof_elf::Bytes;
use rayon::prelude::*;
use twox_hash::XxHash3_128;

use super::{Dwarf, Reader};
use crate::cache::{self, UserCache};
use crate::symbolize::image::Image;

/// The largest first, so that the others are inflated meanwhile.
const NEEDED: [SectionId; 10] = [
    SectionId::DebugInfo,
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
];
/// A unit is taken out of a package with its part of every section, needed or not.
const PACKAGED: [SectionId; 5] = [
    SectionId::DebugCuIndex,
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugMacinfo,
    SectionId::DebugMacro,
];
/// Below this, inflating is as quick as opening a file.
const MIN_CACHED_BYTES: usize = 16 << 10;
const CACHE_FOLDER: &str = "sections-1";

/// One that cannot be read has no content.
pub struct Sections<'a>(Vec<(SectionId, Option<Content<'a>>)>);

enum Content<'a> {
    InFile(&'a [u8]),
    Derived(Vec<u8>),
    /// A cache entry, and where in it the inflated bytes start.
    Cached(Bytes, usize),
}

impl Deref for Content<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Content::InFile(bytes) => bytes,
            Content::Derived(bytes) => bytes,
            Content::Cached(entry, start) => &entry[*start..],
        }
    }
}

impl<'a> Sections<'a> {
    pub fn load(image: &Image<'a>) -> Self {
        Self::load_named(image, &NEEDED, |id| Some(id.name()))
    }

    /// Those of a `.dwo` or `.dwp` file.
    pub fn load_split(image: &Image<'a>) -> Self {
        let packaged = if image.has_section(".debug_cu_index") { &PACKAGED[..] } else { &[] };
        Self::load_named(image, &[&NEEDED, packaged].concat(), SectionId::dwo_name)
    }

    fn load_named(image: &Image<'a>, ids: &[SectionId], name: fn(SectionId) -> Option<&'static str>) -> Self {
        let load = |id: SectionId| {
            let section = match id {
                // Each type unit has a section of this name too, and GCC puts those first.
                SectionId::DebugInfo => image.file.sections().filter(|it| it.name().ok() == name(id)).last(),
                _ => None,
            };
            let section = section.or_else(|| image.file.section_by_name(name(id)?))?;
            let content = section.compressed_data().ok().and_then(uncompressed);
            if image.is_relocatable() && section.relocations().next().is_some() {
                return Some((id, content.map(|it| Content::Derived(relocated(image, &section, it.to_vec())))));
            }
            Some((id, content))
        };
        Sections(ids.par_iter().copied().with_max_len(1).filter_map(load).collect())
    }

    pub fn get(&self, id: SectionId) -> Reader<'_> {
        let content = self.0.iter().find(|(other, _)| *other == id).and_then(|(_, content)| content.as_deref());
        EndianSlice::new(content.unwrap_or_default(), LittleEndian)
    }

    /// A section that the file has, but that is damaged or unpacks past the limit.
    pub fn unreadable(&self) -> Option<&'static str> {
        self.0.iter().find(|(_, content)| content.is_none()).map(|(id, _)| id.name())
    }

    pub fn dwarf(&self) -> Dwarf<'_> {
        let Ok(dwarf) = Dwarf::load(|id| Ok::<_, std::convert::Infallible>(self.get(id)));
        dwarf
    }
}

fn uncompressed(section: CompressedData<'_>) -> Option<Content<'_>> {
    if section.format == CompressionFormat::None {
        return Some(Content::InFile(section.data));
    }
    let entry = CacheEntry::of(section);
    if let Some(content) = entry.as_ref().and_then(CacheEntry::read) {
        return Some(content);
    }
    let inflated = inflate(section)?;
    if let Some(Err(error)) = entry.map(|entry| entry.write(&inflated)) {
        tracing::debug!("an inflated section is not cached: {error}");
    }
    Some(Content::Derived(inflated))
}

fn inflate(section: CompressedData<'_>) -> Option<Vec<u8>> {
    if section.uncompressed_size > cache::plausible_size(section.data.len()) {
        return None;
    }
    if section.format != CompressionFormat::Zstandard {
        return section.decompress().ok().map(Into::into);
    }
    // Several times as quick as the decoder that `object` has.
    let mut inflated = Vec::new();
    inflated.try_reserve_exact(section.uncompressed_size as usize).ok()?;
    zstd::bulk::Decompressor::new().ok()?.decompress_to_buffer(section.data, &mut inflated).ok()?;
    Some(inflated)
}

/// The compressed bytes, then the inflated ones. An entry is used only for exactly those compressed
/// bytes, so no file can plant content for another, whatever identity or hash it forges.
struct CacheEntry<'a> {
    section: CompressedData<'a>,
    cache: UserCache,
    name: String,
}

impl<'a> CacheEntry<'a> {
    fn of(section: CompressedData<'a>) -> Option<Self> {
        let start = XxHash3_128::oneshot(section.data.get(..MIN_CACHED_BYTES)?);
        let name = format!("{start:032x}-{}-{}", section.data.len(), section.uncompressed_size);
        Some(CacheEntry { section, cache: UserCache::locate()?, name })
    }

    fn path(&self) -> PathBuf {
        self.cache.path().join(CACHE_FOLDER).join(&self.name)
    }

    fn read(&self) -> Option<Content<'a>> {
        let entry = Bytes::map(&File::open(self.path()).ok()?).ok()?;
        let is_whole = entry.strip_prefix(self.section.data)?.len() as u64 == self.section.uncompressed_size;
        is_whole.then(|| Content::Cached(entry, self.section.data.len()))
    }

    fn write(&self, inflated: &[u8]) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(self.cache.folder(CACHE_FOLDER)?)?;
        draft.write_all(self.section.data)?;
        draft.write_all(inflated)?;
        draft.persist(self.path())?;
        self.cache.trim();
        Ok(())
    }
}

/// Debug sections need only absolute relocations.
fn relocated(image: &Image<'_>, section: &object::Section<'_, '_>, mut content: Vec<u8>) -> Vec<u8> {
    let mut apply = |offset: u64, relocation: object::Relocation| {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        let symbol = image.file.symbol_by_index(index).ok()?;
        let target = symbol.address().wrapping_add(image.base_of(symbol.section_index()?));
        let width = usize::from(relocation.size() / 8).min(8);
        let field = content.get_mut(offset as usize..)?.get_mut(..width)?;
        let mut implicit = [0; 8];
        if relocation.has_implicit_addend() {
            implicit[..width].copy_from_slice(field);
        }
        let value = target.wrapping_add_signed(relocation.addend()).wrapping_add(u64::from_le_bytes(implicit));
        field.copy_from_slice(&value.to_le_bytes()[..width]);
        Some(())
    };
    for (offset, relocation) in section.relocations().filter(|(_, it)| it.kind() == RelocationKind::Absolute) {
        apply(offset, relocation);
    }
    content
}
