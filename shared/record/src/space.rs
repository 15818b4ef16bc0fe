//! One process's executable mappings.

use std::sync::Arc;

pub struct Mapping<S> {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub source: Arc<S>,
}

impl<S> Clone for Mapping<S> {
    fn clone(&self) -> Self {
        Mapping { source: Arc::clone(&self.source), ..*self }
    }
}

impl<S> Mapping<S> {
    pub(crate) fn file_offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.start).wrapping_add(self.file_offset)
    }

    /// Whether both put the same bytes at the same addresses.
    fn agrees_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.source, &other.source) && self.file_offset_of(other.start) == other.file_offset
    }
}

/// The kernel reports no unmapping, so a mapping stays until another takes its place.
pub(crate) struct AddressSpace<S> {
    /// Sorted and disjoint, each with the time from which it is known to hold.
    mappings: Vec<(Mapping<S>, u64)>,
}

impl<S> Default for AddressSpace<S> {
    fn default() -> Self {
        AddressSpace { mappings: Vec::new() }
    }
}

impl<S> Clone for AddressSpace<S> {
    fn clone(&self) -> Self {
        AddressSpace { mappings: self.mappings.clone() }
    }
}

impl<S> AddressSpace<S> {
    pub fn find(&self, address: u64, time_ns: u64) -> Option<&Mapping<S>> {
        let (mapping, since_ns) = self.mappings.get(self.mappings.partition_point(|(old, _)| old.end <= address))?;
        (mapping.start <= address && *since_ns <= time_ns).then_some(mapping)
    }

    /// Whether `new` would give some address another meaning than it has.
    pub fn contradicts(&self, new: &Mapping<S>) -> bool {
        self.mappings[self.overlapping(new)].iter().any(|(old, _)| !old.agrees_with(new))
    }

    pub fn insert(&mut self, new: Mapping<S>, since_ns: u64) {
        if new.start >= new.end {
            return;
        }
        let range = self.overlapping(&new);
        let covered = &self.mappings[range.clone()];
        let before = covered.first().filter(|(old, _)| old.start < new.start);
        let before = before.map(|(old, since)| (Mapping { end: new.start, ..old.clone() }, *since));
        let after = covered.last().filter(|(old, _)| old.end > new.end).map(|(old, since)| {
            (Mapping { start: new.end, file_offset: old.file_offset_of(new.end), ..old.clone() }, *since)
        });
        self.mappings.splice(range, [before, Some((new, since_ns)), after].into_iter().flatten());
    }

    fn overlapping(&self, new: &Mapping<S>) -> std::ops::Range<usize> {
        let first = self.mappings.partition_point(|(old, _)| old.end <= new.start);
        first..self.mappings.partition_point(|(old, _)| old.start < new.end).max(first)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn the_newest_mapping_of_an_address_wins_from_its_time_on(
            ranges in prop::collection::vec((0u64..30, 0u64..30, 0u64..100), 0..12),
        ) {
            let mut space = AddressSpace::default();
            for (time, &(start, end, file_offset)) in (1..).zip(&ranges) {
                space.insert(Mapping { start, end, file_offset, source: Arc::new(time) }, time);
            }
            for address in 0..30 {
                let newest = (1..).zip(&ranges).filter(|(_, (start, end, _))| (*start..*end).contains(&address)).last();
                let expected = newest.map(|(time, (start, _, offset))| (time, address - start + offset));
                let found = space.find(address, u64::MAX).map(|found| (*found.source, found.file_offset_of(address)));
                prop_assert_eq!(found, expected);
                prop_assert!(expected.is_none_or(|(time, _)| space.find(address, time - 1).is_none()));
            }
        }
    }
}
