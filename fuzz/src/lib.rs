//! What the targets share. `scripts/fuzz` runs each in a folder of its own, beside `../samples`, where it has
//! put what prof and the compilers really write. A target turns those files into its first inputs.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use prof::locate::SearchDirs;
use prof::result::ResultDir;
use prof::symbolize::{ModuleNames, Symbolizer};
use prof_protocol::files::Role;
use prof_protocol::{Analysis, Arch, Module, ModuleKind};

/// Unlike a length, it still holds after the fuzzer has inserted or removed bytes.
const SEPARATOR: &[u8] = b"\n--8<--\n";

/// An empty result, for the file under test.
pub static RESULT: LazyLock<ResultDir> = LazyLock::new(|| {
    let _ = fs::remove_dir_all("result");
    ResultDir::create(Some(Path::new("result")), Analysis::Hotspots, "fuzz").unwrap()
});

/// Makes one input of several parts.
pub fn join(parts: &[impl AsRef<[u8]>]) -> Vec<u8> {
    parts.iter().map(AsRef::as_ref).collect::<Vec<_>>().join(SEPARATOR)
}

/// Undoes [`join`]. There is always one part.
pub fn split(input: &[u8]) -> Vec<&[u8]> {
    let mut start = 0;
    let ends = memchr::memmem::find_iter(input, SEPARATOR).chain([input.len()]);
    ends.map(|end| &input[std::mem::replace(&mut start, end + SEPARATOR.len())..end]).collect()
}

/// The content of each file under `../samples` whose path has this ending.
pub fn samples(ending: &str) -> Vec<Vec<u8>> {
    let (mut pending, mut found) = (vec![PathBuf::from("../samples")], Vec::new());
    while let Some(path) = pending.pop() {
        if path.is_dir() {
            pending.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.to_string_lossy().ends_with(ending) {
            found.push(fs::read(path).unwrap());
        }
    }
    assert!(!found.is_empty(), "no sample ends in {ending}; run scripts/fuzz");
    found
}

/// Adds to the corpus, before libFuzzer reads it.
pub fn seed(inputs: impl IntoIterator<Item = Vec<u8>>) {
    for input in inputs {
        fs::write(format!("corpus/seed-{:08x}", crc32fast::hash(&input)), input).unwrap();
    }
}

pub fn no_search_dirs() -> Arc<SearchDirs> {
    Arc::new(SearchDirs::new(Vec::new()).unwrap())
}

/// Names `addresses` as finalizing does, with `file` as all that the result holds of a module.
pub fn name(kind: ModuleKind, role: Role, file: &[u8], addresses: impl IntoIterator<Item = u64>) -> ModuleNames {
    let identity = prof_elf::identity(file).unwrap_or_else(|| prof_elf::identity_of_text(b""));
    let path = RESULT.modules_dir().join(prof::cache::file_name(&identity, role));
    fs::write(&path, file).unwrap();
    let mut addresses = Vec::from_iter(addresses);
    addresses.sort_unstable();
    addresses.dedup();
    let arch = prof_elf::arch(file).unwrap_or(Arch::NATIVE);
    let module = Module { kind, path: "module".into(), identity: Some(identity), arch, problem: None };
    let names = Symbolizer::new(&RESULT, no_search_dirs()).resolve(&module, &addresses);
    fs::remove_file(path).unwrap();
    names
}

/// Addresses at and just after the hex numbers in a text, so that they hit its ranges.
pub fn addresses_in(text: &[u8]) -> Vec<u64> {
    let words = text.split(|byte| !byte.is_ascii_hexdigit()).filter_map(|word| str::from_utf8(word).ok());
    let numbers = words.filter_map(|word| u64::from_str_radix(word, 16).ok());
    numbers.take(100).flat_map(|number| [number, number.wrapping_add(1)]).collect()
}
