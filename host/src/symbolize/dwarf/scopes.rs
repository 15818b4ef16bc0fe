//! Finds the function and the inlined calls around each address, in one pass over a unit.

use std::ops::Range;

use gimli::{AttributeValue, DebuggingInformationEntry, UnitOffset};
use rustc_hash::FxHashMap;

use super::lines::Position;
use super::{Reader, UnitRef};
use crate::symbolize::image::Image;
use crate::symbolize::within;

type Entry<'d> = DebuggingInformationEntry<Reader<'d>>;

const MAX_INLINE_DEPTH: usize = 1024;

#[derive(Default)]
pub struct Scopes {
    /// One for each address.
    pub chains: Vec<Option<Chain>>,
    /// For a function that is inlined elsewhere, the start of a copy that is not.
    pub copies: FxHashMap<UnitOffset, u64>,
}

#[derive(Clone)]
pub struct Chain {
    pub function: UnitOffset,
    pub range: Range<u64>,
    /// Outermost first, each with the place of its call.
    pub inlined: Vec<(UnitOffset, Position)>,
}

pub fn scan(unit: UnitRef<'_, '_>, image: &Image<'_>, addresses: &[u64]) -> Scopes {
    let mut scan = Scan { unit, image, addresses, scopes: Scopes::default(), skipped_types: false };
    // Types are most of a C++ unit, and hardly ever hold code. What was found before damage stands.
    let _ = scan.run(true);
    if scan.skipped_types && scan.scopes.chains.iter().any(Option::is_none) {
        let _ = scan.run(false);
    }
    scan.scopes
}

struct Scan<'s, 'd> {
    unit: UnitRef<'s, 'd>,
    image: &'s Image<'s>,
    addresses: &'s [u64],
    scopes: Scopes,
    skipped_types: bool,
}

/// A function or inlined call whose children are being read.
struct Open {
    depth: isize,
    /// `None` if it holds none of the addresses.
    function: Option<UnitOffset>,
    inline_depth: usize,
}

impl<'d> Scan<'_, 'd> {
    fn run(&mut self, skip_types: bool) -> gimli::Result<()> {
        self.scopes.chains = vec![None; self.addresses.len()];
        let unit = self.unit.unit;
        let mut entries = unit.entries_raw(None)?;
        let mut entry = Entry::null();
        let mut open: Vec<Open> = Vec::new();
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            while open.pop_if(|scope| scope.depth >= depth).is_some() {}
            let has = |name| abbreviation.attributes().iter().any(|attribute| attribute.name() == name);
            let mut read = |entry: &mut Entry<'d>| {
                entry.offset = offset;
                entries.read_attributes(abbreviation.attributes(), &mut entry.attrs)
            };
            match (abbreviation.tag(), open.last()) {
                (gimli::DW_TAG_subprogram, _) if has(gimli::DW_AT_low_pc) || has(gimli::DW_AT_ranges) => {
                    read(&mut entry)?;
                    open.push(Open { depth, function: self.enter_function(&entry).then_some(offset), inline_depth: 0 });
                }
                (gimli::DW_TAG_inlined_subroutine, Some(&Open { function: Some(function), inline_depth, .. })) => {
                    read(&mut entry)?;
                    let function = self.enter_call(&entry, function, inline_depth).then_some(function);
                    open.push(Open { depth, function, inline_depth: inline_depth + 1 });
                }
                (gimli::DW_TAG_class_type | gimli::DW_TAG_structure_type | gimli::DW_TAG_enumeration_type, None)
                    if skip_types && has(gimli::DW_AT_sibling) =>
                {
                    read(&mut entry)?;
                    if let Some(AttributeValue::UnitRef(sibling)) = entry.attr_value(gimli::DW_AT_sibling)
                        && sibling > offset
                    {
                        // Depths start afresh, which does no harm while no scope is open.
                        entries = unit.entries_raw(Some(sibling))?;
                        self.skipped_types = true;
                    }
                }
                _ => entries.skip_attributes(abbreviation.attributes())?,
            }
        }
        Ok(())
    }

    fn ranges(&self, entry: &Entry<'d>) -> impl Iterator<Item = Range<u64>> + use<'d> {
        self.unit.die_ranges(entry).into_iter().flatten().map_while(Result::ok).map(|range| range.begin..range.end)
    }

    /// False if the function holds none of the addresses.
    fn enter_function(&mut self, entry: &Entry<'d>) -> bool {
        let mut holds_any = false;
        for range in self.ranges(entry).filter(|range| self.image.is_live(range.start)) {
            if let Some(AttributeValue::UnitRef(origin)) = entry.attr_value(gimli::DW_AT_abstract_origin) {
                self.scopes.copies.entry(origin).or_insert(range.start);
            }
            for chain in self.scopes.chains[within(self.addresses, &range)].iter_mut().filter(|chain| chain.is_none()) {
                *chain = Some(Chain { function: entry.offset, range: range.clone(), inlined: Vec::new() });
                holds_any = true;
            }
        }
        holds_any
    }

    fn enter_call(&mut self, entry: &Entry<'d>, function: UnitOffset, inline_depth: usize) -> bool {
        let number = |name| entry.attr(name).and_then(|attribute| attribute.udata_value());
        let mut holds_any = false;
        for range in self.ranges(entry).filter(|_| inline_depth < MAX_INLINE_DEPTH) {
            let chains = self.scopes.chains[within(self.addresses, &range)].iter_mut().flatten();
            for chain in chains.filter(|chain| chain.function == function && chain.inlined.len() == inline_depth) {
                let line =
                    number(gimli::DW_AT_call_line).filter(|&line| line > 0).and_then(|line| line.try_into().ok());
                chain.inlined.push((entry.offset, Position { file: number(gimli::DW_AT_call_file), line }));
                holds_any = true;
            }
        }
        holds_any
    }
}
