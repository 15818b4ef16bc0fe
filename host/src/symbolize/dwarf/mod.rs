//! Inlined frames, files and lines from DWARF.
//!
//! Only units that hold one of the addresses are read, each once and in parallel, and nothing is
//! built for the other code in them. So the cost goes by what was sampled.

mod lines;
mod naming;
mod scopes;
mod sections;
mod units;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use gimli::{DwarfPackage, EndianSlice, LittleEndian, UnitType};
use prof_elf::Bytes;
use prof_protocol::files::SplitUnit;
use rayon::prelude::*;

use self::lines::{Files, Position};
use self::naming::Namer;
use self::sections::Sections;
use self::units::Units;
use super::functions::Functions;
use super::image::Image;
use super::names::{Description, Source};

type Reader<'d> = EndianSlice<'d, LittleEndian>;
type Dwarf<'d> = gimli::Dwarf<Reader<'d>>;
type Unit<'d> = gimli::Unit<Reader<'d>>;
type UnitRef<'u, 'd> = gimli::UnitRef<'u, Reader<'d>>;

/// The other files that a debug file refers to.
pub trait Companions: Sync {
    /// What dwz moved out.
    fn shared(&self) -> Option<Bytes>;
    /// The `.dwp` file that has this unit.
    fn package(&self, unit: &SplitUnit) -> Option<Bytes>;
    /// The `.dwo` file of this unit.
    fn split(&self, unit: &SplitUnit) -> Option<Bytes>;
    /// Hears of a section that had to be left out, in the debug file or its dwz file.
    fn note_unreadable(&self, section: &'static str);
}

/// One for each of the sorted `addresses`. The outermost function is named only where its symbol will not do.
pub fn describe(
    image: &Image<'_>,
    functions: &Functions<'_>,
    companions: &dyn Companions,
    addresses: &[u64],
) -> Vec<Description> {
    let shared = companions.shared();
    let shared = shared.as_deref().and_then(Image::parse);
    let (sections, shared) = rayon::join(|| Sections::load(image), || shared.as_ref().map(Sections::load));
    let mut dwarf = sections.dwarf();
    if let Some(shared) = &shared {
        dwarf.set_sup(shared.dwarf());
    }
    let files: Vec<Units<'_>> = [&dwarf].into_iter().chain(dwarf.sup()).map(Units::new).collect();
    let work = files[0].covering(image, addresses);

    let first_split = work.par_iter().find_map_first(|(index, _)| split_unit(files[0].get(*index)?));
    let package = first_split.and_then(|unit| companions.package(&unit));
    let package = package.as_deref().and_then(Image::parse).map(|image| Sections::load_split(&image));
    let package = package.as_ref().and_then(open_package);
    let unreadable = [&sections].into_iter().chain(&shared).filter_map(Sections::unreadable);
    unreadable.for_each(|section| companions.note_unreadable(section));

    let reading = Reading { image, functions, files: &files, package, companions };
    let described = work.par_iter().with_max_len(1).flat_map_iter(|(index, indices)| {
        let addresses: Vec<u64> = indices.iter().map(|&index| addresses[index]).collect();
        indices.iter().zip(files[0].get(*index).map(|unit| reading.describe(unit, &addresses)).unwrap_or_default())
    });
    let mut descriptions = vec![Description::default(); addresses.len()];
    for (&index, description) in described.collect::<Vec<_>>() {
        descriptions[index] = description;
    }
    descriptions
}

/// Whether a `.dwo` or `.dwp` file holds the unit with this ID.
pub fn holds_split_unit(file: &[u8], id: u64) -> bool {
    let Some(image) = Image::parse(file) else { return false };
    let sections = Sections::load_split(&image);
    if let Some(package) = open_package(&sections) {
        return package.cu_index.find(id).is_some();
    }
    let mut dwarf = sections.dwarf();
    dwarf.make_dwo(&Dwarf::default());
    find_split_unit(&dwarf, id).is_some()
}

/// The units of `file` whose entries lie in `.dwo` files, but for those that `package` has.
pub fn split_units(file: &[u8], package: Option<&[u8]>) -> Vec<SplitUnit> {
    // Split units keep their addresses in this section.
    let Some(image) = prof_elf::has_section(file, ".debug_addr").then(|| Image::parse(file)).flatten() else {
        return Vec::new();
    };
    let package = package.and_then(Image::parse).map(|image| Sections::load_split(&image));
    let package = package.as_ref().and_then(open_package);
    let sections = Sections::load(&image);
    let dwarf = sections.dwarf();
    let headers = dwarf.units().map_while(Result::ok);
    let skeletons = headers.filter(|header| header.version() < 5 || matches!(header.type_(), UnitType::Skeleton(_)));
    let units = skeletons.filter_map(|header| split_unit(dwarf.unit(header).ok()?.unit_ref(&dwarf)));
    units.filter(|unit| package.as_ref().is_none_or(|package| package.cu_index.find(unit.id).is_none())).collect()
}

fn open_package<'d>(sections: &'d Sections<'_>) -> Option<DwarfPackage<Reader<'d>>> {
    let package = DwarfPackage::load(|id| Ok::<_, gimli::Error>(sections.get(id)), Reader::default());
    package.ok().filter(|package| package.cu_index.unit_count() > 0)
}

fn split_unit(skeleton: UnitRef<'_, '_>) -> Option<SplitUnit> {
    let path = |text: Option<Reader<'_>>| OsStr::from_bytes(text.map(|text| text.slice()).unwrap_or_default()).into();
    let id = skeleton.dwo_id?.0;
    let name = skeleton.dwo_name().ok().flatten().and_then(|name| skeleton.attr_string(name).ok());
    Some(SplitUnit { id, compile_dir: path(skeleton.comp_dir), name: path(name) })
}

fn find_split_unit<'d>(dwarf: &Dwarf<'d>, id: u64) -> Option<Unit<'d>> {
    let headers = dwarf.units().map_while(Result::ok);
    let compiled =
        headers.filter(|header| !matches!(header.type_(), UnitType::Type { .. } | UnitType::SplitType { .. }));
    compiled.filter_map(|header| dwarf.unit(header).ok()).find(|unit| unit.dwo_id.is_some_and(|other| other.0 == id))
}

struct Reading<'r, 'd> {
    image: &'r Image<'r>,
    functions: &'r Functions<'r>,
    files: &'r [Units<'d>],
    package: Option<DwarfPackage<Reader<'d>>>,
    companions: &'r dyn Companions,
}

impl<'d> Reading<'_, 'd> {
    fn describe(&self, unit: UnitRef<'_, 'd>, addresses: &[u64]) -> Vec<Description> {
        let split = split_unit(unit).and_then(|split| self.describe_split(unit, &split, addresses));
        split.unwrap_or_else(|| self.read(unit, unit, self.files, addresses))
    }

    fn describe_split(
        &self,
        skeleton: UnitRef<'_, 'd>,
        split: &SplitUnit,
        addresses: &[u64],
    ) -> Option<Vec<Description>> {
        let read = |dwarf: &Dwarf<'_>| {
            let mut unit = find_split_unit(dwarf, split.id)?;
            unit.copy_relocated_attributes(&skeleton);
            Some(self.read(skeleton, unit.unit_ref(dwarf), &[], addresses))
        };
        let packaged =
            self.package.as_ref().and_then(|package| package.find_cu(skeleton.dwo_id?, skeleton.dwarf).ok()?);
        if let Some(dwarf) = packaged {
            return read(&dwarf);
        }
        let file = self.companions.split(split)?;
        let sections = Sections::load_split(&Image::parse(&file)?);
        let mut dwarf = sections.dwarf();
        dwarf.make_dwo(skeleton.dwarf);
        read(&dwarf)
    }

    /// With split DWARF, the lines stay with the skeleton while the entries are elsewhere.
    fn read<'e>(
        &self,
        with_lines: UnitRef<'_, '_>,
        with_entries: UnitRef<'_, 'e>,
        files: &[Units<'e>],
        addresses: &[u64],
    ) -> Vec<Description> {
        let positions = lines::positions(with_lines, self.image, addresses);
        let scopes = scopes::scan(with_entries, self.image, addresses);
        let mut namer = Namer::new(with_entries, files, self.functions, scopes.copies);
        let mut files = Files::new(with_lines);
        let mut source = |at: Position, home: Option<u64>| {
            let [file, home] = [at.file, home].map(|file| files.get(file?));
            Source { file, line: at.line, home }
        };
        let describe = |(chain, innermost): (Option<scopes::Chain>, Position)| {
            let Some(chain) = chain else {
                return Description { source: source(innermost, None), ..Description::default() };
            };
            let mut places = chain.inlined.iter().map(|(_, call)| *call).chain([innermost]);
            let outermost = source(places.next().unwrap_or(innermost), namer.home(chain.function));
            // Without its dwz file a call may have no name. The frames end at the line of that call.
            let calls = chain.inlined.iter().zip(places);
            let inlined = calls.map_while(|(&(call, _), at)| Some((namer.name(call)?, source(at, namer.home(call)))));
            let inlined = inlined.collect();
            let needs_name =
                self.functions.name_of(chain.range.start).is_none_or(|it| self.functions.namesakes.needs_host(it));
            let function = needs_name.then(|| namer.name(chain.function)).flatten();
            Description { function, range: Some(chain.range), source: outermost, inlined }
        };
        scopes.chains.into_iter().zip(positions).map(describe).collect()
    }
}
