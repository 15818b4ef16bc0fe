//! Packs a result, with every file that finalizing it would use, into one tar stream under zstd.
//! [`crate::import::archive`] unpacks it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use prof_elf::Bytes;
use prof_protocol::files::Role;
use prof_protocol::{Identity, Module, ModuleKind};

use crate::cache::{self, Store};
use crate::locate::SearchDirs;
use crate::result::{FOLDERS, MODULES, ResultDir};
use crate::{finalize, ui};

enum Source {
    File(PathBuf),
    Bytes(Bytes),
}

/// By path within the result.
type Contents = BTreeMap<PathBuf, Source>;

/// Returns the size of the archive.
pub fn write(result: &ResultDir, search: &SearchDirs, output: &Path) -> Result<u64> {
    let mut contents = own_files(result)?;
    let store = Store::open(result);
    for module in finalize::modules(result)? {
        add_borrowed_files(&module, &store, search, &mut contents);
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

/// Adds what this machine has for `module` outside the result: in the cache, the search dirs or
/// its own debug folder.
fn add_borrowed_files(module: &Module, store: &Store, search: &SearchDirs, contents: &mut Contents) {
    let Some(identity) = &module.identity else { return };
    let (binary, debug) = search.find(module).map(|located| (located.binary, located.debug)).unwrap_or_default();
    let mut richest = None;
    for (role, found) in [(Role::Binary, binary), (Role::Debug, debug), (Role::KernelSymbols, None)] {
        let held = store.find(identity, role).into_iter().map(|held| (held.bytes, held.in_result));
        for (bytes, in_result) in held.chain(found.map(|found| (found.bytes, false))) {
            let path = path_of(identity, role);
            let is_richer =
                richest.as_ref().is_none_or(|best: &Bytes| prof_elf::detail(&bytes) > prof_elf::detail(best));
            if !in_result && (is_richer || (role != Role::Debug && !contents.contains_key(&path))) {
                contents.insert(path, Source::Bytes(bytes.clone()));
            }
            if is_richer {
                richest = Some(bytes);
            }
        }
    }
    if let Some(link) = richest.and_then(|dwarf| prof_elf::alt_link(&dwarf)) {
        let identity = Identity::BuildId(link.build_id.clone());
        let path = path_of(&identity, Role::Debug);
        let cached = store.find(&identity, Role::Debug).into_iter().next().map(|held| held.bytes);
        let alt = Module { kind: ModuleKind::Elf, path: link.path.into(), identity: Some(identity), ..module.clone() };
        if let Some(bytes) = cached.or_else(|| Some(search.find(&alt)?.richest()?.bytes.clone())) {
            contents.entry(path).or_insert(Source::Bytes(bytes));
        }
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
