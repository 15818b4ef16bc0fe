//! Makes a result from a file that [`crate::archive`] wrote, or that `tar --zstd` made of a result.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use indicatif::DecimalBytes;
use prof_protocol::Analysis;

use crate::cache::Store;
use crate::result::{FOLDERS, ResultDir};
use crate::ui;

const MAX_FILES: usize = 1_000_000;
/// Real results shrink three- to tenfold.
const MAX_RATIO: u64 = 200;
const ALWAYS_ALLOWED_BYTES: u64 = 1_000_000_000;
const MAX_NAME_BYTES: u64 = 64 << 10;

/// Whether a file with this beginning is meant to be an archive.
pub fn is_archive(start: &[u8]) -> bool {
    start.starts_with(&[0x28, 0xb5, 0x2f, 0xfd])
}

/// `pattern` names the new result, as for [`ResultDir::create`]. A failure leaves nothing behind.
pub fn import(archive: &Path, pattern: Option<&Path>) -> Result<ResultDir> {
    let file = File::open(archive).with_context(|| format!("cannot read {}", archive.display()))?;
    let result = ResultDir::create(pattern, Analysis::Hotspots, "archive")?;
    match fill(&result, file) {
        Ok(()) => ResultDir::at(result.path()),
        Err(error) => {
            result.discard();
            Err(error.context(format!("cannot import {}", archive.display())))
        }
    }
}

/// Nothing takes its place until all has been read, so a killed import leaves no half result.
fn fill(result: &ResultDir, file: File) -> Result<()> {
    let staging = tempfile::Builder::new().prefix(".import-").tempdir_in(result.path())?;
    FOLDERS.iter().try_for_each(|folder| fs::create_dir(staging.path().join(folder)))?;
    let size = file.metadata()?.len();
    let bar = ui::bytes_bar("Unpacking", size);
    let free = Store::open(result).free_space().unwrap_or(u64::MAX);
    let limit = size.saturating_mul(MAX_RATIO).max(ALWAYS_ALLOWED_BYTES);
    unpack(zstd::Decoder::new(bar.wrap_read(file))?, staging.path(), limit, free)?;
    ensure!(ResultDir::exists(staging.path()), "it holds no result; make one with `prof archive`");
    ResultDir::at(staging.path())?;
    for folder in FOLDERS.into_iter().chain([""]) {
        for entry in fs::read_dir(staging.path().join(folder))? {
            let entry = entry?;
            if entry.file_type()?.is_file() {
                fs::rename(entry.path(), result.path().join(folder).join(entry.file_name()))?;
            }
        }
    }
    Ok(())
}

/// Creates nothing but regular files, each under a plain name in a folder of our own making.
fn unpack(stream: impl Read, into: &Path, limit: u64, free: u64) -> Result<()> {
    let damaged = |error: io::Error| match error.raw_os_error() {
        Some(_) => anyhow::Error::new(error),
        None => anyhow!("it is damaged or cut short ({error}); copy it again"),
    };
    // tar reads long names into memory before it shows an entry, so the stream has a leash.
    let leash = Cell::new(MAX_NAME_BYTES);
    let mut archive = tar::Archive::new(Leashed { stream, leash: &leash });
    let mut total: u64 = 0;
    for (count, entry) in archive.entries()?.enumerate() {
        let mut entry = entry.map_err(damaged)?;
        let (name, kind, size) = (entry.path()?.into_owned(), entry.header().entry_type(), entry.size());
        total = total.saturating_add(size);
        ensure!(count < MAX_FILES, "it has more than the limit of {MAX_FILES} files");
        ensure!(
            total <= limit,
            "it unpacks to more than the limit of {} for an archive of its size",
            DecimalBytes(limit)
        );
        ensure!(
            total < free,
            "it needs more than the {} that are free; choose another place with -r",
            DecimalBytes(free)
        );
        leash.set(size + MAX_NAME_BYTES);
        if kind.is_dir() {
            continue;
        }
        let Some(place) = place_of(&name).filter(|_| kind.is_file()) else {
            bail!("it holds {name:?}, which is no file of a result; make it again with `prof archive`");
        };
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(into.join(place))
            .with_context(|| format!("cannot create {name:?}"))?;
        ensure!(io::copy(&mut entry, &mut file).map_err(damaged)? == size, "it is cut short; copy it again");
    }
    // The checksum comes last.
    leash.set(1 << 20);
    io::copy(&mut archive.into_inner(), &mut io::sink()).map_err(damaged)?;
    Ok(())
}

/// An entry's path within the result, which may or may not be wrapped in one folder.
fn place_of(name: &Path) -> Option<PathBuf> {
    let parts = name.components().filter(|part| *part != Component::CurDir);
    let parts: Vec<&OsStr> =
        parts.map(|part| matches!(part, Component::Normal(_)).then_some(part.as_os_str())).collect::<Option<_>>()?;
    match parts[..] {
        [folder, file] | [_, folder, file] if FOLDERS.iter().any(|known| folder == *known) => {
            Some(Path::new(folder).join(file))
        }
        [file] | [_, file] => Some(file.into()),
        _ => None,
    }
}

struct Leashed<'a, R> {
    stream: R,
    /// The bytes that may still be read.
    leash: &'a Cell<u64>,
}

impl<R: Read> Read for Leashed<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(into)?;
        let left = self.leash.get().checked_sub(count as u64);
        self.leash.set(left.ok_or_else(|| io::Error::other("an entry's name is too long"))?);
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_place_never_leaves_the_result(name in "/?((\\.\\.|\\.|raw|modules|r000hs|a)/){0,4}(\\.\\.|a)") {
            if let Some(place) = place_of(Path::new(&name)) {
                prop_assert!(["a", "raw/a", "modules/a"].contains(&place.to_str().unwrap()), "{place:?}");
                prop_assert!(!name.contains("..") && !name.starts_with('/'));
            }
        }
    }
}
