//! Packs a result, with every file that finalizing it would use, into one tar stream under zstd.
//! [`crate::import::archive`] unpacks it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use prof_elf::Bytes;
use prof_protocol::files::Role;
use prof_protocol::{Identity, Module};

use crate::cache::{self, Held, Store};
use crate::locate::{Finder, Found, SearchDirs, Trail};
use crate::result::{FOLDERS, MODULES, ResultDir};
use crate::symbolize::{holds_split_unit, split_units};
use crate::{finalize, ui};

enum Source {
    File(PathBuf),
    Bytes(Bytes),
}

/// By path within the result.
type Contents = BTreeMap<PathBuf, Source>;

/// Returns the size of the archive.
pub fn write(result: &ResultDir, search: Arc<SearchDirs>, output: &Path) -> Result<u64> {
    let mut contents = own_files(result)?;
    let (store, finder) = (Store::open(result), Finder::new(result, Arc::clone(&search)));
    for module in finalize::modules(result)? {
        if let Some((path, richest)) = add_borrowed_files(&module, &store, &search, &mut contents) {
            add_companions(&module, &path, &richest, &finder, &mut contents);
        }
    }
    let name = fs::canonicalize(result.path())?.file_name().map_or("result".into(), PathBuf::from);
    let unwritable = || format!("cannot write {}; choose another file with -o", output.display());
    // Renaming onto it would replace a device or a pipe.
    ensure!(!output.exists() || output.is_file(), "{} is not a file; name one with -o", output.display());
    let mut draft = tempfile::NamedTempFile::new_in(output.with_file_name(".")).with_context(unwritable)?;
    pack(&contents, &name, draft.as_file_mut()).with_context(|| format!("cannot pack {}", output.display()))?;
    Ok(draft.persist(output).with_context(unwritable)?.metadata()?.len())
}

/// Leaves out drafts, sockets, links, which could lead to any file of the user's, and archives.
fn own_files(result: &ResultDir) -> Result<Contents> {
    let mut contents = Contents::new();
    let folders =
        FOLDERS.into_iter().filter(|name| fs::symlink_metadata(result.path().join(name)).is_ok_and(|it| it.is_dir()));
    for folder in [""].into_iter().chain(folders) {
        let path = result.path().join(folder);
        for entry in fs::read_dir(&path).with_context(|| format!("cannot read {}", path.display()))? {
            let entry = entry?;
            let name = entry.file_name().into_encoded_bytes();
            if entry.file_type()?.is_file() && !name.starts_with(b".") && !name.ends_with(b".tar.zst") {
                contents.insert(Path::new(folder).join(entry.file_name()), Source::File(entry.path()));
            }
        }
    }
    Ok(contents)
}

/// Adds the binary, debug file and symbols that this machine has for `module` outside the result: in the cache, the
/// search dirs or its own debug folder. Returns the richest of all the module's files.
fn add_borrowed_files(
    module: &Module,
    store: &Store,
    search: &SearchDirs,
    contents: &mut Contents,
) -> Option<(PathBuf, Bytes)> {
    let identity = module.identity.as_ref()?;
    let (binary, debug) = search.find(module).map(|located| (located.binary, located.debug)).unwrap_or_default();
    let mut richest: Option<(PathBuf, Bytes)> = None;
    for (role, found) in [(Role::Binary, binary), (Role::Debug, debug), (Role::KernelSymbols, None)] {
        let found = found.map(|found| Held { path: found.path, bytes: found.bytes, in_result: false });
        for Held { path, bytes, in_result } in store.find(identity, role).into_iter().chain(found) {
            let name = path_of(identity, role);
            let is_richer = richest.as_ref().is_none_or(|(_, best)| prof_elf::detail(&bytes) > prof_elf::detail(best));
            if !in_result && (is_richer || (role != Role::Debug && !contents.contains_key(&name))) {
                contents.insert(name, Source::Bytes(bytes.clone()));
            }
            if is_richer {
                richest = Some((path, bytes));
            }
        }
    }
    richest
}

/// Adds the dwz, `.dwp` and `.dwo` files that `dwarf`, which lies at `path`, refers to.
fn add_companions(module: &Module, path: &Path, dwarf: &Bytes, finder: &Finder, contents: &mut Contents) {
    let Some(identity) = &module.identity else { return };
    let trail = &mut Trail::default();
    let mut add = |name, found: Found| _ = contents.insert(name, Source::Bytes(found.bytes));
    if let Some(link) = prof_elf::alt_link(dwarf)
        && let Some(shared) = finder.shared(path, &link, trail)
    {
        add(path_of(&Identity::BuildId(link.build_id), Role::Debug), shared);
    }
    let Some(first) = split_units(dwarf, None).into_iter().next() else { return };
    let package = finder.package(module, &|file| holds_split_unit(file, first.id), trail);
    for unit in split_units(dwarf, package.as_ref().map(|package| &package.bytes[..])) {
        if let Some(found) = finder.split(module, &unit, &|file| holds_split_unit(file, unit.id), trail) {
            add(path_of(identity, Role::Dwo(unit.id)), found);
        }
    }
    if let Some(package) = package {
        add(path_of(identity, Role::Dwp), package);
    }
}

fn path_of(identity: &Identity, role: Role) -> PathBuf {
    Path::new(MODULES).join(cache::file_name(identity, role))
}

fn pack(contents: &Contents, name: &Path, output: impl Write) -> io::Result<()> {
    let size = |source: &Source| match source {
        Source::File(path) => fs::metadata(path).map_or(0, |file| file.len()),
        Source::Bytes(bytes) => bytes.len() as u64,
    };
    let bar = ui::bytes_bar(format!("Packing {} files", contents.len()), contents.values().map(size).sum());
    let mut encoder = zstd::Encoder::new(output, zstd::DEFAULT_COMPRESSION_LEVEL)?;
    encoder.include_checksum(true)?;
    let mut archive = tar::Builder::new(encoder);
    // Unpacked by `tar`, the result is then as private as the original.
    for folder in [""].into_iter().chain(FOLDERS) {
        archive.append_data(&mut header(tar::EntryType::Directory, 0, 0), name.join(folder), io::empty())?;
    }
    for (path, source) in contents {
        let (content, size, modified): (Box<dyn Read>, _, _) = match source {
            Source::File(path) => {
                let file =
                    File::open(path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
                let metadata = file.metadata()?;
                // A collection that still runs appends to its files.
                (Box::new(file.take(metadata.len())), metadata.len(), metadata.mtime())
            }
            Source::Bytes(bytes) => (Box::new(&bytes[..]), bytes.len() as u64, 0),
        };
        archive.append_data(
            &mut header(tar::EntryType::Regular, size, modified),
            name.join(path),
            bar.wrap_read(content),
        )?;
    }
    archive.into_inner()?.finish().map(drop)
}

fn header(kind: tar::EntryType, size: u64, modified: i64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(if kind.is_dir() { 0o700 } else { 0o600 });
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(if modified > 0 { modified } else { jiff::Timestamp::now().as_second() } as u64);
    header
}
