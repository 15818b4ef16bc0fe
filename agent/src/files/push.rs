//! The run folder, into which `--push` copies files.

use std::fs::{self, DirBuilder, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{env, process};

use anyhow::{Context, Result, bail, ensure};
use prof_protocol::OsBytes;
use rustix::fs::StatVfsMountFlags;

use super::source::Stamp;
use crate::names::abridged;
use crate::workload::from_home;

const MOST_NAMES_SHOWN: usize = 5;

pub struct RunFolder {
    path: PathBuf,
    /// Each folder before its content.
    pushed: Vec<(PathBuf, Metadata)>,
}

impl RunFolder {
    pub fn receive(stream: impl Read, under: Option<&OsBytes>, size: u64) -> Result<RunFolder> {
        let mut folder = RunFolder { path: create(under, size)?, pushed: Vec::new() };
        if let Err(error) = folder.unpack(stream) {
            // No workload has run here yet.
            let _ = fs::remove_dir_all(&folder.path);
            bail!("cannot write into {}: {error:#}; choose another place with --target-tmp-dir", folder.path.display());
        }
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn unpack(&mut self, stream: impl Read) -> Result<()> {
        let mut archive = tar::Archive::new(zstd::Decoder::new(stream)?);
        for entry in archive.entries()? {
            let mut entry = entry?;
            let path = self.path.join(entry.path()?);
            ensure!(entry.unpack_in(&self.path)?, "{} lies outside the run folder", path.display());
            self.pushed.push((path.clone(), fs::symlink_metadata(path)?));
        }
        // The host's writer would take an early end for a failure.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        Ok(())
    }

    /// Removes the pushed files that are as they came, and names what is left.
    pub fn remove(self) -> Option<String> {
        // A pushed file has the time of its original, so any write shows, however coarse the clock.
        let state = |file: &Metadata| (file.ino(), Stamp::of(file));
        for (path, pushed) in self.pushed.iter().rev() {
            if pushed.is_dir() {
                let _ = fs::remove_dir(path);
            } else if fs::symlink_metadata(path).is_ok_and(|now| state(&now) == state(pushed)) {
                let _ = fs::remove_file(path);
            }
        }
        fs::remove_dir(&self.path).err()?;
        let entries = fs::read_dir(&self.path).ok()?.flatten();
        let mut names: Vec<String> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
        names.sort();
        let names = abridged(names, MOST_NAMES_SHOWN);
        Some(format!("The workload's files stay on the target in {}: {names}", self.path.display()))
    }
}

fn create(under: Option<&OsBytes>, size: u64) -> Result<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let places: Vec<PathBuf> = match under {
        Some(chosen) => vec![from_home(chosen)],
        None => {
            let own_folder = env::current_exe().ok().and_then(|agent| Some(agent.parent()?.to_owned()));
            let usual = [variable("TMPDIR"), Some("/tmp".into()), Some("/var/tmp".into()), variable("HOME")];
            let last_resorts = [Some("/dev/shm".into()), own_folder.filter(|folder| folder != Path::new("/"))];
            usual.into_iter().chain(last_resorts).flatten().collect()
        }
    };
    let mut tried = String::new();
    for place in places {
        match create_in(&place, size) {
            Ok(folder) => return Ok(folder),
            Err(error) => tried += &format!("\n  {}: {error:#}", place.display()),
        }
    }
    bail!("the target has no place for the pushed files; name one with --target-tmp-dir. Tried:{tried}")
}

fn create_in(place: &Path, size: u64) -> Result<PathBuf> {
    let volume = rustix::fs::statvfs(place).map_err(io::Error::from)?;
    ensure!(!volume.f_flag.contains(StatVfsMountFlags::NOEXEC), "it is mounted noexec");
    // ramfs and an initramfs state no size.
    let free = volume.f_bavail.saturating_mul(volume.f_frsize);
    ensure!(
        volume.f_blocks == 0 || free > size,
        "it has {} kB free, and {} kB are needed",
        free / 1000,
        size / 1000 + 1
    );
    let folder = fs::canonicalize(place)?.join(format!("prof-run-{}-{:08x}", process::id(), fastrand::u32(..)));
    DirBuilder::new().mode(0o700).create(&folder).context("no folder can be made there")?;
    Ok(folder)
}
