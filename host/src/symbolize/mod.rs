//! Gives addresses their functions, inlined frames, files and lines, and reads the code at them.

mod companions;
mod cpp;
mod demangle;
mod disassemble;
mod dwarf;
mod elf;
mod explain;
mod functions;
mod go;
mod image;
mod maps;
mod names;
mod namesakes;
mod plt;
mod space;
mod status;
mod tables;

use std::ops::Range;
use std::sync::Arc;

use prof_protocol::files::Role;
use prof_protocol::{Module, ModuleKind};

use self::companions::Referred;
use self::demangle::{demangle, split_version, without_clone_suffix};
pub use self::disassemble::{Instruction, disassemble};
pub use self::dwarf::{holds_split_unit, split_units};
use self::elf::{Elf, Files};
use self::explain::Outcome;
use self::names::Description;
pub use self::names::{Frame, ModuleNames, Place, SourceFile, bounded_name, starts_with_any};
use self::space::Space;
pub use self::status::{ModuleStatus, Status};
use crate::locate::{Finder, Found, Located, SearchDirs, Trail};
use crate::result::ResultDir;

pub struct Symbolizer {
    finder: Finder,
    is_imported: bool,
}

/// Machine code, for disassembly.
pub struct Code {
    pub bytes: Vec<u8>,
    /// On 32-bit ARM, whether it is Thumb, if a symbol tells.
    pub thumb: Option<bool>,
}

/// One module's names in the making.
struct Resolution<'a> {
    module: &'a Module,
    addresses: &'a [u64],
    descriptions: Vec<Description>,
    status: Status,
    used: Vec<String>,
    trail: Trail,
    gap: Option<(String, &'static str)>,
    is_go: bool,
}

impl Symbolizer {
    pub fn new(result: &ResultDir, search: Arc<SearchDirs>) -> Self {
        let is_imported = result.manifest().target == crate::result::IMPORTED_TARGET;
        Symbolizer { finder: Finder::new(result, search), is_imported }
    }

    /// `addresses` are sorted and distinct.
    pub fn resolve(&self, module: &Module, addresses: &[u64]) -> ModuleNames {
        let _phase = tracing::info_span!("name", module = %module.name(), addresses = addresses.len()).entered();
        let mut resolution = Resolution::new(module, addresses);
        let text = self.text(module, &mut resolution.trail);
        if let Some(located) = self.finder.module(module) {
            resolution.add_elf(&self.finder, located, text.as_ref());
        }
        if let Some(text) = &text {
            resolution.add_text(text);
        }
        resolution.finish(self.is_imported)
    }

    /// The code in a range of the module's own addresses.
    pub fn code(&self, module: &Module, range: Range<u64>) -> Option<Code> {
        let text = self.text(module, &mut Trail::default());
        let files = Files::new(&self.finder.held(module)?)?;
        let elf = files.parse()?;
        let start = Space::new(module.kind, &elf, text.as_ref().map(|text| &*text.bytes))?.link_address(range.start)?;
        let bytes = elf.code.as_ref()?.bytes_from(start)?;
        let size = bytes.len().min(range.end.saturating_sub(range.start) as usize);
        Some(Code {
            bytes: bytes[..size].to_vec(),
            thumb: elf.functions.is_thumb(start).filter(|_| elf.richest.is_arm()),
        })
    }

    fn text(&self, module: &Module, trail: &mut Trail) -> Option<Found> {
        match module.kind {
            ModuleKind::Jit => self.finder.text(module, Role::JitMap, trail),
            kind if kind.is_kernel() => self.finder.text(module, Role::KernelSymbols, trail),
            _ => None,
        }
    }
}

impl<'a> Resolution<'a> {
    fn new(module: &'a Module, addresses: &'a [u64]) -> Self {
        let (status, used, trail, gap, is_go) = Default::default();
        let descriptions = vec![Description::default(); addresses.len()];
        Resolution { module, addresses, descriptions, status, used, trail, gap, is_go }
    }

    fn add_elf(&mut self, finder: &Finder, mut located: Located, kernel_symbols: Option<&Found>) {
        self.trail.append(std::mem::take(&mut located.trail));
        let files = Files::new(&located);
        let Some((elf, richest)) = files.as_ref().and_then(Files::parse).zip(located.richest()) else { return };
        let Some(space) = Space::new(self.module.kind, &elf, kernel_symbols.map(|text| &*text.bytes)) else { return };
        let referred = Referred::new(finder, self.module, richest);
        self.describe(&elf, &space, &referred);

        let mut notes = referred.into_notes();
        notes.used.sort();
        self.used.extend(located.binary.iter().chain(&located.debug).map(|file| file.path.display().to_string()));
        self.used.extend(notes.used);
        self.trail.append(notes.trail);
        let unreadable = |section| (format!("its {section} is damaged, or unpacks past the limit"), "a sound copy");
        self.gap =
            notes.unreadable_section.map(unreadable).or(notes.missing.map(|it| (it + " is missing", "that file")));
        self.is_go = elf.is_go();
        // Debug info that only some library or start-up file brought along gives the user no lines.
        let has_lines = self.descriptions.iter().any(|description| description.source.file.is_some());
        self.status = if has_lines { Status::Full } else { elf.status_of_symbols() };
    }

    fn describe(&mut self, elf: &Elf<'_>, space: &Space<'_>, referred: &Referred<'_>) {
        let linked =
            self.addresses.iter().enumerate().filter_map(|(index, &at)| Some((space.link_address(at)?, index)));
        let mut linked: Vec<(u64, usize)> = linked.collect();
        linked.sort_unstable();
        let link_addresses: Vec<u64> = linked.iter().map(|(address, _)| *address).collect();
        for ((link_address, index), mut description) in linked.into_iter().zip(elf.describe(&link_addresses, referred))
        {
            let address = self.addresses[index];
            let own = |range: Range<u64>| {
                Some(
                    address.checked_sub(link_address.checked_sub(range.start)?)?
                        ..address.checked_add(range.end.checked_sub(link_address)?)?,
                )
            };
            description.range = description.range.and_then(own);
            self.descriptions[index] = description;
        }
    }

    /// Names what no ELF file did.
    fn add_text(&mut self, text: &Found) {
        let names = match self.module.kind {
            ModuleKind::Jit => maps::jit_names(&text.bytes, self.addresses),
            _ => self.addresses.iter().map(|&address| maps::kernel_name(&text.bytes, address)).collect(),
        };
        // The addresses of one function share its name.
        let mut last = Description::default();
        for (description, found) in self.descriptions.iter_mut().zip(names) {
            if let Some((name, range)) = found.filter(|_| description.function.is_none()) {
                if last.range.as_ref() != Some(&range) {
                    last = Description::of_function(name, range);
                }
                description.clone_from(&last);
                self.status = self.status.max(Status::Functions);
            }
        }
        self.used.push(text.path.display().to_string());
    }

    fn finish(self, is_imported: bool) -> ModuleNames {
        let Resolution { module, addresses, mut descriptions, status, used, trail, gap, is_go } = self;
        let all_named = descriptions.iter().all(|description| description.function.is_some());
        let outcome = Outcome { has_file: !used.is_empty(), all_named, gap, is_imported };
        let Trail { searched, rejected } = trail;
        let mut status = ModuleStatus { status, used, searched, rejected, cause: None, remedy: None };
        (status.cause, status.remedy) = explain::explain(module, &status, &outcome).unzip();
        if !outcome.has_file {
            // Nothing tells functions apart, and a row for each address would bury all other rows.
            let all = addresses.first().zip(addresses.last()).map(|(&first, &last)| first..last.saturating_add(1));
            let is_absolute = matches!(module.kind, ModuleKind::Jit | ModuleKind::Unknown);
            let all = all.map(|all| if is_absolute { all } else { 0..all.end });
            descriptions.iter_mut().for_each(|description| description.range = all.clone());
        }
        let readable = |name: &str| match module.kind {
            ModuleKind::Jit => name.to_owned(),
            _ if name.ends_with("@plt") => demangle(name),
            // Go's names have dots and numbers of their own.
            _ if is_go && !name.starts_with("_Z") => name.trim_end_matches(".abi0").to_owned(),
            _ => demangle(without_clone_suffix(&name[..split_version(name.as_bytes()).0.len()])),
        };
        ModuleNames::new(&module.name(), addresses, descriptions, readable, status)
    }
}

/// The indices of the sorted `addresses` that lie in `range`.
fn within(addresses: &[u64], range: &Range<u64>) -> Range<usize> {
    let start = addresses.partition_point(|&address| address < range.start);
    start..start + addresses[start..].partition_point(|&address| address < range.end)
}
