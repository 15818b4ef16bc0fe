//! Names link-time addresses from all that a module's ELF files offer.

use std::cell::OnceCell;
use std::ops::Range;

use object::{Object, ObjectSection};
use prof_elf::{Bytes, Detail};
use prof_unwind::Tables;
use rustc_hash::FxHashMap;

use super::demangle::without_clone_suffix;
use super::dwarf::{self, Companions};
use super::functions::{Function, Functions};
use super::go::{self, GoTable};
use super::image::Image;
use super::names::Description;
use super::namesakes::Namesakes;
use super::plt::Plt;
use super::status::Status;
use super::tables::{Dynamic, Table};
use crate::cache;
use crate::locate::Located;

/// A module's files, and the one that may be packed inside them.
pub struct Files {
    /// The richest that has the code.
    code: Option<Bytes>,
    richest: Bytes,
    detail: Detail,
    /// MiniDebugInfo: the symbols that `.dynsym` lacks, in a small ELF file under xz.
    mini: Option<Vec<u8>>,
}

pub struct Elf<'a> {
    files: &'a Files,
    pub code: Option<Image<'a>>,
    pub richest: Image<'a>,
    pub functions: Functions<'a>,
    go: Option<GoTable<'a>>,
    has_full_table: bool,
}

impl Files {
    pub fn new(located: &Located) -> Option<Files> {
        let richest = located.richest()?;
        let code = Some(richest).filter(|file| prof_elf::has_code(&file.bytes)).or(located.binary.as_ref());
        let mini = || {
            let image = Image::parse(&richest.bytes).filter(|image| !image.has_section(".symtab"))?;
            cache::unpack(image.file.section_by_name(".gnu_debugdata")?.data().ok()?).ok()?
        };
        let code = code.map(|file| readable(&file.bytes));
        Some(Files { code, richest: richest.bytes.clone(), detail: richest.detail, mini: mini() })
    }

    pub fn parse(&self) -> Option<Elf<'_>> {
        let code = || Image::parse(self.code.as_ref()?);
        let (richest, code) = (Image::parse(&self.richest).or_else(code)?, code());
        let mut functions = Functions::default();
        functions.add(&richest, Table::full(&richest));
        if let Some(code) = code.as_ref().filter(|_| functions.is_empty()) {
            functions.add(code, Table::full(code));
        }
        if let Some(mini) = self.mini.as_deref().and_then(Image::parse) {
            functions.add(&mini, Table::full(&mini));
        }
        let has_full_table = !functions.is_empty();
        if let Some(code) = &code {
            functions.add(code, Dynamic::new(code).symbols());
        }
        functions.sort();
        if self.detail == Detail::Full {
            functions.namesakes = Namesakes::new(Table::full(&richest));
        }
        let go = code.as_ref().and_then(GoTable::parse);
        Some(Elf { files: self, code, richest, functions, go, has_full_table })
    }
}

/// The loader ignores the section table, so a program with a broken one runs, and has its exports.
fn readable(file: &Bytes) -> Bytes {
    if Image::parse(file).is_some() {
        return file.clone();
    }
    let mut copy = file.to_vec();
    let section_table_offset = if copy.get(4) == Some(&2) { 0x28..0x30 } else { 0x20..0x24 };
    copy.get_mut(section_table_offset).unwrap_or_default().fill(0);
    copy.into()
}

impl<'a> Elf<'a> {
    pub fn is_go(&self) -> bool {
        go::is_go(&self.richest)
    }

    /// The most that the files offer without lines.
    pub fn status_of_symbols(&self) -> Status {
        if self.has_full_table || self.go.is_some() {
            Status::Functions
        } else if self.functions.is_empty() {
            Status::None
        } else {
            Status::Exports
        }
    }

    /// `addresses` are sorted.
    pub fn describe(&self, addresses: &[u64], companions: &dyn Companions) -> Vec<Description> {
        let mut described = match self.files.detail {
            Detail::Full => dwarf::describe(&self.richest, &self.functions, companions, addresses),
            _ => vec![Description::default(); addresses.len()],
        };
        let plt = self.code.as_ref().map(Plt::new);
        let mut naming = Naming { elf: self, plt, tables: OnceCell::new(), last: None, wholes: FxHashMap::default() };
        for (&address, description) in addresses.iter().zip(&mut described) {
            naming.name(address, description);
            description.keep_homes(|function, path| self.functions.namesakes.needs_file(function, path));
        }
        described
    }
}

/// Decides the outermost function.
struct Naming<'e, 'a> {
    elf: &'e Elf<'a>,
    plt: Option<Plt<'a, 'e>>,
    tables: OnceCell<[Option<Tables>; 2]>,
    /// The symbol of the address before, which most often is this one's too.
    last: Option<Description>,
    /// The public names of functions that have pieces.
    wholes: FxHashMap<&'a str, Option<&'a [u8]>>,
}

impl<'a> Naming<'_, 'a> {
    fn name(&mut self, address: u64, description: &mut Description) {
        let in_plt = self.plt.as_ref().is_some_and(|plt| plt.contains(address));
        let symbol = self.elf.functions.at(&self.elf.richest, address).filter(|_| !in_plt);
        // DWARF knows the end of assembly code that a mere label would run past.
        let symbol =
            symbol.filter(|it| !it.unsized_label || (description.function.is_none() && self.reaches(it, address)));
        let found = match symbol {
            Some(it) if description.function.is_some() && self.elf.functions.namesakes.needs_host(it.name) => return,
            Some(symbol) => self.by_symbol(symbol),
            None if description.function.is_some() => return,
            None => self.without_symbol(address, in_plt, description.range.clone()),
        };
        (description.function, description.range) = (found.function, found.range);
    }

    fn by_symbol(&mut self, symbol: Function<'a>) -> Description {
        if let Some(last) = self.last.as_ref().filter(|last| last.range.as_ref() == Some(&symbol.range)) {
            return last.clone();
        }
        let name = self.public_name_of_whole(symbol.name).unwrap_or(symbol.name);
        self.last.insert(Description::of_function(name, symbol.range)).clone()
    }

    /// `malloc` for `__libc_malloc.cold`: a piece is named after the function's internal alias.
    fn public_name_of_whole(&mut self, piece: &'a [u8]) -> Option<&'a [u8]> {
        let whole = without_clone_suffix(str::from_utf8(piece).ok()?);
        let functions = &self.elf.functions;
        if whole.len() == piece.len() || !whole.starts_with("__") || self.elf.richest.has_section("__ksymtab") {
            return None;
        }
        *self.wholes.entry(whole).or_insert_with(|| functions.name_of(functions.start_of(whole.as_bytes())?))
    }

    /// Whether a label without a size can be believed as far as `address`.
    fn reaches(&self, label: &Function<'_>, address: u64) -> bool {
        match self.bounds(address) {
            Some(bounds) if bounds.start > label.range.start => false,
            // ARM's tables merge neighbours that unwind alike, so their bounds prove nothing.
            Some(bounds) if bounds.start == label.range.start && !self.elf.richest.is_arm() => true,
            _ => self.elf.functions.is_complete() || address == label.range.start,
        }
    }

    fn without_symbol(&self, address: u64, in_plt: bool, from_dwarf: Option<Range<u64>>) -> Description {
        let may_be_stub = in_plt || self.elf.code.as_ref().is_some_and(|code| code.file.sections().next().is_none());
        let stub = self.plt.as_ref().filter(|_| may_be_stub).and_then(|plt| plt.stub_at(address, &self.elf.functions));
        if let Some((target, range)) = stub {
            return Description::of_function(&[target, b"@plt"].concat(), range);
        }
        if let Some((name, range)) = self.elf.go.as_ref().and_then(|go| go.function_at(address)) {
            return Description::of_function(name, range);
        }
        let bounds = from_dwarf.or_else(|| self.bounds(address));
        Description {
            range: bounds.map(|bounds| self.elf.functions.gap_around(address, bounds)),
            ..Description::default()
        }
    }

    fn bounds(&self, address: u64) -> Option<Range<u64>> {
        let files = self.elf.files;
        let tables = self.tables.get_or_init(|| {
            let debug = self.elf.richest.has_section(".debug_frame").then(|| files.richest.clone());
            [debug, files.code.clone()].map(|file| file.filter(|_| !self.elf.richest.is_relocatable()).map(Tables::new))
        });
        tables.iter().flatten().find_map(|tables| tables.function_at(address))
    }
}
