//! The compilation units of one file, each parsed when it is first needed.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{DebugInfoOffset, UnitHeader, UnitOffset, UnitType};
use rayon::prelude::*;

use super::{Dwarf, Reader, Unit, UnitRef};
use crate::symbolize::image::Image;
use crate::symbolize::within;

pub struct Units<'d> {
    pub dwarf: &'d Dwarf<'d>,
    headers: Vec<UnitHeader<Reader<'d>>>,
    parsed: Vec<OnceLock<Option<Box<Unit<'d>>>>>,
}

impl<'d> Units<'d> {
    pub fn new(dwarf: &'d Dwarf<'d>) -> Self {
        let mut iterator = dwarf.units();
        let headers: Vec<_> = std::iter::from_fn(|| iterator.next().ok()?).collect();
        Units { dwarf, parsed: headers.iter().map(|_| OnceLock::new()).collect(), headers }
    }

    pub fn len(&self) -> usize {
        self.headers.len()
    }

    pub fn get(&self, index: usize) -> Option<UnitRef<'_, 'd>> {
        let unit = self.parsed.get(index)?.get_or_init(|| self.parse(index).map(Box::new));
        Some(unit.as_ref()?.unit_ref(self.dwarf))
    }

    /// A copy that is not kept.
    pub fn parse(&self, index: usize) -> Option<Unit<'d>> {
        self.dwarf.unit(*self.headers.get(index)?).ok()
    }

    /// The unit that holds `offset`, and the place within it.
    pub fn holding(&self, offset: DebugInfoOffset) -> Option<(UnitRef<'_, 'd>, UnitOffset)> {
        let unit = self.get(self.index_of(offset)?)?;
        Some((unit, offset.to_unit_offset(&unit.header)?))
    }

    fn index_of(&self, offset: DebugInfoOffset) -> Option<usize> {
        self.headers.partition_point(|header| header.offset().0 <= offset.0).checked_sub(1)
    }

    /// Each unit that describes some of the sorted `addresses`, with their indices.
    pub fn covering(&self, image: &Image<'_>, addresses: &[u64]) -> Vec<(usize, Vec<usize>)> {
        let claim = |unit: usize, range: gimli::Range| {
            let claimed = within(addresses, &(range.begin..range.end));
            (image.is_live(range.begin) && !claimed.is_empty()).then_some((claimed, unit))
        };
        let mut claims = Vec::new();
        let mut is_listed = vec![false; self.len()];
        let mut sets = self.dwarf.debug_aranges.headers();
        while let Ok(Some(set)) = sets.next() {
            let Some(unit) = self.index_of(set.debug_info_offset()) else { continue };
            for entry in set.entries().flatten() {
                is_listed[unit] = true;
                claims.extend(claim(unit, entry.range()));
            }
        }
        let mut owners = settle(&mut claims);
        if owners.len() < addresses.len() {
            // Clang writes no `.debug_aranges`, so its units have to be asked one by one.
            let has_code =
                |&unit: &usize| matches!(self.headers[unit].type_(), UnitType::Compilation | UnitType::Skeleton(_));
            let unlisted = (0..self.len()).into_par_iter().filter(|&unit| !is_listed[unit]).filter(has_code);
            claims.par_extend(unlisted.flat_map_iter(|unit| {
                let ranges = self.parse(unit).and_then(|unit| self.dwarf.unit_ranges(&unit).ok());
                ranges.into_iter().flatten().map_while(Result::ok).filter_map(move |range| claim(unit, range))
            }));
            owners = settle(&mut claims);
        }
        owners.sort_unstable();
        let groups = owners.chunk_by(|a, b| a.0 == b.0);
        groups.map(|group| (group[0].0, group.iter().map(|&(_, address)| address).collect())).collect()
    }
}

/// Pairs of unit and address. Where several units have a copy of a function, the linker kept the first.
fn settle(claims: &mut [(Range<usize>, usize)]) -> Vec<(usize, usize)> {
    claims.sort_unstable_by_key(|(claimed, unit)| (claimed.start, *unit));
    let (mut owners, mut next) = (Vec::new(), 0);
    for (claimed, unit) in claims {
        owners.extend((claimed.start.max(next)..claimed.end).map(|address| (*unit, address)));
        next = next.max(claimed.end);
    }
    owners
}
