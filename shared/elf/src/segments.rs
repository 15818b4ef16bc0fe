//! From offsets in a file, which the kernel reports, to the addresses that its symbols use.

use object::elf;

use crate::outline::Outline;

/// A module's loaded segments, the executable ones first.
#[derive(Clone, Debug)]
pub struct Segments(Vec<Load>);

#[derive(Clone, Debug)]
struct Load {
    offset: u64,
    size: u64,
    address: u64,
}

impl Segments {
    pub fn parse(file: &[u8]) -> Option<Segments> {
        let outline = Outline::parse(file)?;
        let mut loads: Vec<_> = outline.loads().collect();
        loads.sort_by_key(|load| !load.flags.contains(elf::PF_X));
        let loads = loads.iter().map(|load| Load { offset: load.offset, size: load.file_size, address: load.address });
        Some(Segments(loads.collect()))
    }

    /// The link-time address of a byte of the file.
    ///
    /// Ask about an instruction, not about the start of its mapping: that is rounded down to a
    /// page, which with lld and mold belongs to the segment before.
    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        self.0.iter().find_map(|load| {
            let within = file_offset.checked_sub(load.offset).filter(|&within| within < load.size)?;
            load.address.checked_add(within)
        })
    }
}
