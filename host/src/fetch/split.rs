//! Which `.dwo` files a module's DWARF refers to.

use std::borrow::Cow;

use gimli::{DebugCuIndex, DwarfFileType, DwarfSections, EndianSlice, LittleEndian, SectionId};
use object::{Object, ObjectSection};
use prof_protocol::OsBytes;
use prof_protocol::files::SplitUnit;

/// The units of `file` whose DWARF lies elsewhere, and is not in `package`.
pub fn units(file: &[u8], package: Option<&[u8]>) -> Vec<SplitUnit> {
    // Every skeleton unit needs this section. Most files lack it, and are spared the reading.
    if !prof_elf::has_section(file, ".debug_addr") {
        return Vec::new();
    }
    let index = package.and_then(|package| section(&object::File::parse(package).ok()?, ".debug_cu_index"));
    let index = index.as_ref().and_then(|index| DebugCuIndex::new(index, LittleEndian).index().ok());
    let mut units = read_units(file, DwarfFileType::Main).unwrap_or_default();
    units.retain(|unit| !unit.name.0.is_empty() && index.as_ref().is_none_or(|index| index.find(unit.id).is_none()));
    units
}

pub fn holds_unit(dwo: &[u8], id: u64) -> bool {
    read_units(dwo, DwarfFileType::Dwo).is_some_and(|units| units.iter().any(|unit| unit.id == id))
}

fn read_units(file: &[u8], kind: DwarfFileType) -> Option<Vec<SplitUnit>> {
    use SectionId::{DebugAbbrev, DebugAddr, DebugInfo, DebugLine, DebugLineStr, DebugStr, DebugStrOffsets};
    let file = object::File::parse(file).ok()?;
    let load = |id: SectionId| {
        let is_needed =
            [DebugAbbrev, DebugAddr, DebugInfo, DebugLine, DebugLineStr, DebugStr, DebugStrOffsets].contains(&id);
        let name = if kind == DwarfFileType::Dwo { id.dwo_name() } else { Some(id.name()) };
        Ok::<_, ()>(name.filter(|_| is_needed).and_then(|name| section(&file, name)).unwrap_or_default())
    };
    let sections = DwarfSections::load(load).ok()?;
    let mut dwarf = sections.borrow(|section| EndianSlice::new(section, LittleEndian));
    dwarf.file_type = kind;
    let bytes =
        |text: Option<EndianSlice<'_, LittleEndian>>| OsBytes(text.map(|text| text.to_vec()).unwrap_or_default());
    let (mut headers, mut units) = (dwarf.units(), Vec::new());
    while let Ok(Some(header)) = headers.next() {
        // Since DWARF 5 the header says that a unit is whole.
        if header.version() >= 5 && header.type_() == gimli::UnitType::Compilation {
            continue;
        }
        let Ok(unit) = dwarf.unit(header) else { continue };
        let name = unit.dwo_name().ok().flatten().and_then(|name| dwarf.attr_string(&unit, name).ok());
        units.extend(unit.dwo_id.map(|id| SplitUnit {
            id: id.0,
            compile_dir: bytes(unit.comp_dir),
            name: bytes(name),
        }));
    }
    Some(units)
}

/// All sections of that name, joined: gcc gives each type unit of a `.dwo` a section of its own.
fn section<'a>(file: &object::File<'a>, name: &str) -> Option<Cow<'a, [u8]>> {
    let mut parts =
        file.sections().filter(|section| section.name() == Ok(name)).filter_map(|part| part.uncompressed_data().ok());
    let first = parts.next()?;
    Some(parts.fold(first, |mut all, part| {
        all.to_mut().extend_from_slice(&part);
        all
    }))
}
