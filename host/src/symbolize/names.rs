//! The names of one module's addresses.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::ModuleStatus;

#[derive(Clone, Debug)]
pub struct ModuleNames {
    /// One for each address that was asked about, in the same order.
    pub places: Vec<Place>,
    /// Distinct and demangled. Code without a name is `module+0xSTART`.
    pub functions: Vec<String>,
    pub files: Vec<SourceFile>,
    pub status: ModuleStatus,
}

/// What is known about one address.
#[derive(Clone, Debug)]
pub struct Place {
    /// Outermost first, and never empty. All but the first are inlined.
    pub frames: Vec<Frame>,
    /// The unbroken run of the outermost function's code around the address. A function with a cold part
    /// or clones has several.
    pub range: Option<Range<u64>>,
    /// False where the outermost function is only `module+0xSTART`.
    pub named: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// An index into [`ModuleNames::functions`].
    pub function: u32,
    /// An index into [`ModuleNames::files`].
    pub file: Option<u32>,
    /// In the innermost frame the line of the address, in the others the line of the inlined call.
    pub line: Option<u32>,
    pub inlined: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SourceFile {
    /// As the compiler saw it.
    pub path: String,
    /// Of the text that was compiled, where the compiler recorded it.
    pub md5: Option<[u8; 16]>,
}

/// Numbers distinct values in the order of their first appearance.
pub(super) struct Numbering<T>(FxHashMap<T, u32>);

impl<T: Eq + std::hash::Hash> Numbering<T> {
    pub fn new() -> Self {
        Numbering(FxHashMap::default())
    }

    pub fn number(&mut self, value: T) -> u32 {
        let next = self.0.len() as u32;
        *self.0.entry(value).or_insert(next)
    }

    pub fn into_values(self) -> Vec<T> {
        let mut numbered: Vec<(T, u32)> = self.0.into_iter().collect();
        numbered.sort_unstable_by_key(|(_, number)| *number);
        numbered.into_iter().map(|(value, _)| value).collect()
    }
}
