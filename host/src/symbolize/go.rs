//! The function table that Go's runtime needs, and that survives stripping.
//!
//! The layout is that of `pcHeader` and `_func` in the runtime, from Go 1.18 on.

use std::ops::Range;

use object::{Object, ObjectSection};

use super::image::Image;

const SECTIONS: [&str; 2] = [".gopclntab", ".data.rel.ro.gopclntab"];
const MAGICS: [u32; 2] = [0xffff_fff0, 0xffff_fff1];

pub struct GoTable<'a> {
    text_start: u64,
    names: &'a [u8],
    /// Starts with `index`; the entries' second halves are offsets in it.
    functions: &'a [u8],
    /// Each function's start, and where it is described. The last entry only ends the one before.
    index: &'a [[u8; 8]],
}

pub fn is_go(image: &Image<'_>) -> bool {
    SECTIONS.into_iter().chain([".go.buildinfo"]).any(|name| image.has_section(name))
}

impl<'a> GoTable<'a> {
    pub fn parse(image: &Image<'a>) -> Option<Self> {
        let table = SECTIONS.iter().find_map(|name| image.file.section_by_name(name))?.data().ok()?;
        number(table, 0, 4).filter(|&magic| MAGICS.contains(&(magic as u32)))?;
        let width = usize::from(*table.get(7).filter(|width| [4, 8].contains(*width))?);
        let field = |index: usize| number(table, 8 + index * width, width);
        let functions = table.get(field(7)? as usize..)?;
        let index = functions.as_chunks().0.get(..=field(0)? as usize)?;
        // Where the loader fills the start in, the file has 0. Only Go's own linker puts Go's code first.
        let linked_by_go = || image.section_range(".text").filter(|_| !image.has_section(".eh_frame"));
        let text_start = field(2).filter(|&start| start != 0).or_else(|| Some(linked_by_go()?.start))?;
        Some(GoTable { text_start, names: table.get(field(3)? as usize..)?, functions, index })
    }

    pub fn function_at(&self, address: u64) -> Option<(&'a [u8], Range<u64>)> {
        let start = |entry: &[u8; 8]| self.text_start.saturating_add(number(entry, 0, 4).unwrap_or(0));
        let after = self.index.partition_point(|entry| start(entry) <= address);
        let (entry, next) = (self.index.get(after.checked_sub(1)?)?, self.index.get(after)?);
        let name = number(self.functions, number(entry, 4, 4)? as usize + 4, 4)?;
        let name = self.names.get(name as usize..)?;
        Some((&name[..memchr::memchr(0, name)?], start(entry)..start(next)))
    }
}

fn number(bytes: &[u8], offset: usize, width: usize) -> Option<u64> {
    let bytes = bytes.get(offset..)?.get(..width)?;
    Some(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
}
