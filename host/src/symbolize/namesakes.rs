//! Different functions of one module that have the same name.
//!
//! They are found in the symbol table and not among the samples, so that all runs of a build name them alike.

use object::elf;
use rustc_hash::{FxHashMap, FxHashSet};

use super::demangle::without_clone_suffix;
use super::tables::Table;

#[derive(Default)]
pub struct Namesakes {
    /// For each shared name, the source files that have a local function of it.
    files: FxHashMap<String, FxHashSet<Vec<u8>>>,
    /// The shared names that a nested function has.
    nested: FxHashSet<String>,
}

/// A local symbol.
#[derive(Clone, Copy, PartialEq)]
struct Local<'a> {
    file: &'a [u8],
    /// What tells nested functions apart, as in `inner.0`.
    number: Option<&'a str>,
}

/// The function that `symbol` belongs to, and its number if it is nested.
fn split(symbol: &str) -> (&str, Option<&str>) {
    let name = without_clone_suffix(symbol);
    (name, symbol[name.len()..].split('.').nth(1).filter(|it| it.parse::<u32>().is_ok()))
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

impl Namesakes {
    /// A table has the local symbols of each source file after that file's name, and the global ones last.
    pub fn new(table: Table<'_>) -> Self {
        let mut namesakes = Namesakes::default();
        // The first of each name, and whether that is more than a piece or clone, as a global function has them too.
        let mut firsts: FxHashMap<&str, (Local<'_>, bool)> = FxHashMap::default();
        let mut file: &[u8] = &[];
        for entry in table.iter() {
            if entry.kind == elf::STT_FILE {
                file = file_name(entry.name());
            }
            let is_function = entry.kind == elf::STT_FUNC && entry.section.is_some();
            let Some(symbol) = is_function.then(|| str::from_utf8(entry.name()).ok()).flatten() else { continue };
            // Linkers make hidden functions local, and list them under no file or under any.
            if entry.binding == elf::STB_LOCAL && !entry.is_hidden && !file.is_empty() {
                let (name, number) = split(symbol);
                let local = Local { file, number };
                let (first, is_whole) = firsts.entry(name).or_insert((local, false));
                *is_whole |= name == symbol || number.is_some();
                if *first != local {
                    namesakes.add(name, &[*first, local]);
                }
            } else if let Some(&(first, true)) = firsts.get(symbol) {
                namesakes.add(symbol, &[first]);
            }
        }
        namesakes
    }

    fn add(&mut self, name: &str, locals: &[Local<'_>]) {
        for local in locals {
            match local.number {
                Some(_) => self.nested.insert(name.to_owned()),
                None => self.files.entry(name.to_owned()).or_default().insert(local.file.to_vec()),
            };
        }
    }

    /// Whether `symbol` is a nested function that needs its host's name. Its number changes from build to build.
    pub fn needs_host(&self, symbol: &[u8]) -> bool {
        !self.nested.is_empty()
            && str::from_utf8(symbol).map(split).is_ok_and(|(name, it)| it.is_some() && self.nested.contains(name))
    }

    /// Whether `symbol`, defined in `path`, needs that file's name. The copies of a header's function do not.
    pub fn needs_file(&self, symbol: &str, path: &str) -> bool {
        self.files.get(without_clone_suffix(symbol)).is_some_and(|files| files.contains(file_name(path.as_bytes())))
    }
}
