//! The functions that a module's symbol tables define.

use std::ops::Range;

use object::elf;

use super::demangle;
use super::image::Image;
use super::namesakes::Namesakes;
use super::tables::{Entry, Table};

/// How many symbols may start inside another before that one is overlooked.
const MAX_NESTED: usize = 64;

#[derive(Clone, Copy)]
struct Symbol<'a> {
    start: u64,
    entry: Entry<'a>,
}

impl Symbol<'_> {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.entry.size)
    }
}

#[derive(Default)]
pub struct Functions<'a> {
    /// Sorted by start, once [`sort`](Self::sort) has been called.
    symbols: Vec<Symbol<'a>>,
    /// Whether static functions are listed, so that the next symbol is the next function.
    complete: bool,
    /// Known only where there is debug info to tell them apart.
    pub namesakes: Namesakes,
}

pub struct Function<'a> {
    /// Still mangled.
    pub name: &'a [u8],
    pub range: Range<u64>,
    /// Written in assembly without a size, so nothing but the next symbol ends `range`.
    pub unsized_label: bool,
}

impl<'a> Functions<'a> {
    pub fn add(&mut self, image: &Image<'a>, table: Table<'a>) {
        let is_arm = image.is_arm();
        for entry in table.iter() {
            let is_function = [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&entry.kind);
            let Some(section) = entry.section.filter(|_| is_function || entry.kind == elf::STT_NOTYPE) else {
                continue;
            };
            // On ARM the lowest bit says that the function is Thumb code.
            let value = if is_arm && is_function { entry.value & !1 } else { entry.value };
            let start = value.wrapping_add(image.base_of(section));
            if image.code_around(start).is_some() && (is_function || is_label(entry.name())) {
                self.complete |= is_function && entry.binding == elf::STB_LOCAL;
                self.symbols.push(Symbol { start, entry });
            }
        }
    }

    pub fn sort(&mut self) {
        self.symbols.sort_unstable_by_key(|symbol| symbol.start);
    }

    pub fn is_empty(&self) -> bool {
        self.symbols.is_empty()
    }

    pub fn is_complete(&self) -> bool {
        self.complete
    }

    pub fn at(&self, image: &Image<'_>, address: u64) -> Option<Function<'a>> {
        let after = self.symbols.partition_point(|symbol| symbol.start <= address);
        let before = &self.symbols[..after];
        if let Some(symbol) = before.iter().rev().take(MAX_NESTED).find(|symbol| address < symbol.end()) {
            let name = self.public_name(symbol.start, |alias| address < alias.end())?;
            return Some(Function { name, range: symbol.start..symbol.end(), unsized_label: false });
        }
        let start = before.last()?.start;
        let section = image.code_around(start).filter(|section| section.contains(&address))?;
        if self.starting_at(start).any(|alias| alias.entry.size != 0) {
            return None;
        }
        let end = self.symbols.get(after).map_or(section.end, |next| next.start.min(section.end));
        Some(Function { name: self.public_name(start, |_| true)?, range: start..end, unsized_label: true })
    }

    /// The part of `bounds` around `address` that no symbol claims.
    pub fn gap_around(&self, address: u64, bounds: Range<u64>) -> Range<u64> {
        let (before, after) = self.symbols.split_at(self.symbols.partition_point(|symbol| symbol.start <= address));
        let start = before.iter().rev().take(MAX_NESTED).map(Symbol::end).max().unwrap_or(0).min(address);
        bounds.start.max(start)..bounds.end.min(after.first().map_or(u64::MAX, |next| next.start))
    }

    /// The name that callers know the function at `start` by.
    pub fn name_of(&self, start: u64) -> Option<&'a [u8]> {
        self.public_name(start, |_| true)
    }

    /// Whether one of the names at `start` has `text` in it.
    pub fn is_called(&self, start: u64, text: &[u8]) -> bool {
        self.starting_at(start).any(|alias| memchr::memmem::find(alias.entry.name(), text).is_some())
    }

    /// The start of the only function with this name. It reads every name, so it is for rare use.
    pub fn start_of(&self, name: &[u8]) -> Option<u64> {
        let mut starts = self.symbols.iter().filter(|symbol| symbol.entry.is_named(name)).map(|symbol| symbol.start);
        starts.next().filter(|&first| starts.all(|other| other == first))
    }

    /// Every name and start.
    pub fn iter(&self) -> impl Iterator<Item = (&'a [u8], u64)> {
        self.symbols.iter().map(|symbol| (symbol.entry.name(), symbol.start))
    }

    /// Whether the ARM code at `address` is Thumb, if a function's symbol tells.
    pub fn is_thumb(&self, address: u64) -> Option<bool> {
        let before = &self.symbols[..self.symbols.partition_point(|symbol| symbol.start <= address)];
        let mut functions = before.iter().rev().take(MAX_NESTED).filter(|symbol| symbol.entry.kind != elf::STT_NOTYPE);
        functions.find(|symbol| symbol.start == address || address < symbol.end()).map(|it| it.entry.value & 1 == 1)
    }

    fn starting_at(&self, start: u64) -> impl Iterator<Item = &Symbol<'a>> {
        let first = self.symbols.partition_point(|symbol| symbol.start < start);
        self.symbols[first..].iter().take(MAX_NESTED).take_while(move |symbol| symbol.start == start)
    }

    fn public_name(&self, start: u64, applies: impl Fn(&Symbol<'a>) -> bool) -> Option<&'a [u8]> {
        let aliases = self.starting_at(start).filter(|alias| applies(alias)).map(|alias| Alias {
            name: alias.entry.name(),
            local: alias.entry.binding == elf::STB_LOCAL,
            weak: alias.entry.binding == elf::STB_WEAK,
            hidden_version: alias.entry.hidden_version,
        });
        Alias::most_public(aliases)
    }
}

/// ARM's mapping symbols (`$a`, `$t`, `$x`, `$d`) and assemblers' local labels name no function.
fn is_label(name: &[u8]) -> bool {
    let marks_section = [&b"_text_start"[..], b"_text_end"].iter().any(|end| name.ends_with(end));
    !matches!(name, [] | [b'$' | b'.', ..] | b"_text" | b"_stext" | b"_etext") && !marks_section
}

/// One of several names for the same code.
pub struct Alias<'a> {
    pub name: &'a [u8],
    pub local: bool,
    pub weak: bool,
    pub hidden_version: bool,
}

impl<'a> Alias<'a> {
    /// `free` rather than `__libc_free`, `__GI___libc_free` or the obsolete `cfree`.
    pub fn most_public(aliases: impl Iterator<Item = Self>) -> Option<&'a [u8]> {
        let rank = |alias: Self| {
            let (name, version) = demangle::split_version(alias.name);
            let obsolete = alias.hidden_version || (version.starts_with(b"@") && !version.starts_with(b"@@"));
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            let is_glibc_internal = name.starts_with(b"__GI_");
            (alias.local, obsolete || is_glibc_internal, underscores, alias.weak, name.len(), name)
        };
        aliases.filter(|alias| !alias.name.is_empty()).map(rank).min().map(|rank| rank.5)
    }
}
