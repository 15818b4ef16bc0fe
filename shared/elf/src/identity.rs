//! What a module is, wherever it lies and whether or not it is stripped.

use object::Endianness;
use object::elf::{self, FileHeader64};
use object::read::elf::NoteIterator;
use prof_protocol::Identity;
use prof_protocol::files::MAX_BUILD_ID_BYTES;
use twox_hash::XxHash3_128;

use crate::outline::Outline;

/// The build ID, or else a hash of the code and constants. A debug file without a build ID has
/// no identity: its module's [`DebugLink`](crate::DebugLink) vouches for it.
pub fn identity(file: &[u8]) -> Option<Identity> {
    let outline = Outline::parse(file)?;
    if let Some(id) = find_build_id(&outline) {
        return Some(Identity::BuildId(id));
    }
    if outline.sections.is_empty() { hash_segments(&outline, file) } else { hash_sections(&outline, file) }
}

/// Whether the file is a copy of that module, or a debug file with its build ID. Unlike a
/// comparison of identities, this also knows the original of a module that lost its section table.
pub fn has_identity(file: &[u8], wanted: &Identity) -> bool {
    let Some(outline) = Outline::parse(file) else { return false };
    match (wanted, find_build_id(&outline)) {
        (Identity::BuildId(wanted), Some(id)) => *wanted == id,
        (Identity::Hash(_), None) => {
            hash_sections(&outline, file).as_ref() == Some(wanted)
                || hash_segments(&outline, file).as_ref() == Some(wanted)
        }
        _ => false,
    }
}

/// An identity for what is no ELF file, from a description that only it has.
pub fn identity_of_text(text: &[u8]) -> Identity {
    Identity::Hash(XxHash3_128::oneshot(text).to_be_bytes())
}

pub fn build_id(file: &[u8]) -> Option<Vec<u8>> {
    find_build_id(&Outline::parse(file)?)
}

/// The build ID in bare notes, as `/sys/kernel/notes` has them.
pub fn build_id_in_notes(notes: &[u8]) -> Option<Vec<u8>> {
    search_notes(Endianness::Little, 4, notes)
}

fn find_build_id(outline: &Outline<'_>) -> Option<Vec<u8>> {
    let sections = outline.sections.iter().filter(|section| section.kind == elf::SHT_NOTE);
    let segments = outline.segments.iter().filter(|segment| segment.kind == elf::PT_NOTE);
    let mut notes =
        sections.map(|notes| (notes.align, notes.data)).chain(segments.map(|notes| (notes.align, notes.data)));
    notes.find_map(|(align, data)| search_notes(outline.endian, align, data))
}

fn search_notes(endian: Endianness, align: u64, data: &[u8]) -> Option<Vec<u8>> {
    // Notes have the same header in both classes.
    let mut notes = NoteIterator::<FileHeader64<Endianness>>::new(endian, align, data).ok()?;
    while let Some(note) = notes.next().ok()? {
        if note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID {
            let id = note.desc();
            // All zeros is a placeholder that a later build step was to fill in.
            return (id.len() <= MAX_BUILD_ID_BYTES && id.iter().any(|&byte| byte != 0)).then(|| id.to_vec());
        }
    }
    None
}

/// Leaves out the gaps between sections, which lld fills with traps and `strip` with zeros.
fn hash_sections(outline: &Outline<'_>, file: &[u8]) -> Option<Identity> {
    let constant = outline.sections.iter().filter(|section| {
        section.flags.contains(elf::SHF_ALLOC)
            && (section.flags.contains(elf::SHF_EXECINSTR) || !section.flags.contains(elf::SHF_WRITE))
            && [elf::SHT_PROGBITS, elf::SHT_STRTAB].contains(&section.kind)
            && !section.data.is_empty()
    });
    (outline.has_code() && !outline.sections.is_empty()).then_some(())?;
    hash(constant.map(|section| (section.address, section.data)), file)
}

fn hash_segments(outline: &Outline<'_>, file: &[u8]) -> Option<Identity> {
    let constant = outline.loads().filter(|load| load.flags.contains(elf::PF_X) || !load.flags.contains(elf::PF_W));
    outline.has_code().then_some(())?;
    let parts = constant.map(|load| {
        let headers = outline.headers_end.saturating_sub(load.offset) as usize;
        (load.address, load.data.get(headers..).unwrap_or_default())
    });
    hash(parts, file)
}

fn hash<'a>(parts: impl Iterator<Item = (u64, &'a [u8])>, file: &[u8]) -> Option<Identity> {
    let mut digests = Vec::new();
    // Parts that overlap could make a small file take hours.
    let mut budget = file.len().saturating_mul(2);
    for (address, data) in parts {
        budget = budget.checked_sub(data.len())?;
        digests.extend(address.to_le_bytes());
        digests.extend(XxHash3_128::oneshot(data).to_le_bytes());
    }
    Some(identity_of_text(&digests))
}
