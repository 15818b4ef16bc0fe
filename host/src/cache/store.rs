//! The files of one result, by identity and role.
//!
//! A file is complete before it gets its name and is never changed afterwards (but for a JIT map,
//! which grows). So result and cache can share it by a hard link, and concurrent runs need no lock.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use prof_elf::Bytes;
use prof_elf::places::DEBUG_DIR;
use prof_protocol::files::Role;
use prof_protocol::{Identity, OsBytes};
use tempfile::NamedTempFile;

use super::user::UserCache;
use crate::private::create_private;
use crate::result::ResultDir;

/// Starts the name of a file that is still being written.
const DRAFT_PREFIX: &str = ".draft-";
/// The cache's folder for the host's own debug files, which are good for any target.
const INSTALLED: &str = "installed";

/// The result's `modules/`, and the part of the user's cache that belongs to the result's target.
#[derive(Debug)]
pub struct Store {
    modules: PathBuf,
    cache: Option<(UserCache, PathBuf)>,
    cache_grew: AtomicBool,
    target: String,
}

/// A file under the name of an identity. Its content may still be damaged or forged.
#[derive(Clone, Debug)]
pub struct Held {
    pub path: PathBuf,
    pub bytes: Bytes,
    pub in_result: bool,
}

impl Store {
    pub fn open(result: &ResultDir) -> Store {
        Store::for_target(result, &result.manifest().target)
    }

    /// For files that come from `target`, whatever target the result names.
    pub fn for_target(result: &ResultDir, target: &str) -> Store {
        let cache = UserCache::locate().map(|cache| (cache.clone(), cache.folder_of_target(target)));
        Store { modules: result.modules_dir(), cache, cache_grew: AtomicBool::new(false), target: target.to_owned() }
    }

    #[cfg(test)]
    pub fn without_cache(result: &ResultDir) -> Store {
        let mut store = Store::open(result);
        store.cache = None;
        store
    }

    pub fn target(&self) -> &str {
        &self.target
    }

    /// The result's folder, and the target's in the cache.
    pub fn places(&self) -> Vec<PathBuf> {
        [&self.modules].into_iter().chain(self.cache_folder()).cloned().collect()
    }

    /// The result's file first, then the cache's.
    pub fn find(&self, identity: &Identity, role: Role) -> Vec<Held> {
        let name = file_name(identity, role);
        let held = |folder: PathBuf| {
            let path = folder.join(&name);
            Some(Held { bytes: map(&path)?, path, in_result: folder == self.modules })
        };
        let installed = self.installed_folder().filter(|_| role == Role::Debug);
        self.places().into_iter().chain(installed).filter_map(held).collect()
    }

    /// Puts the file at `path` into the result, unless that has one as rich.
    pub fn keep(&self, identity: &Identity, role: Role, path: &Path) -> io::Result<()> {
        let mut file = File::open(path)?;
        if self.has_as_rich(identity, role, &Bytes::map(&file)?) {
            return Ok(());
        }
        let name = file_name(identity, role);
        let is_installed = lies_in(path, DEBUG_DIR) || self.installed_folder().is_some_and(|it| lies_in(path, it));
        if role == Role::Debug && is_installed {
            return self.keep_installed(&mut file, &name);
        }
        // Only the cache's files are safe to share: any other may be overwritten in place.
        if self.cache_folder().is_some_and(|cache| lies_in(path, cache)) {
            return share(path, self.result_folder()?, &name);
        }
        let mut draft = self.draft()?;
        io::copy(&mut file, draft.as_file_mut())?;
        publish(draft, &self.modules.join(name))
    }

    /// The host's own debug files are found again where they are, until their package is upgraded.
    /// That is worth one copy for all results, but not one for each.
    fn keep_installed(&self, file: &mut File, name: &str) -> io::Result<()> {
        let Some(cache) = self.installed_folder().filter(|cache| create_private(cache).is_ok()) else { return Ok(()) };
        let (cached, size) = (cache.join(name), file.metadata()?.len());
        if !fs::metadata(&cached).is_ok_and(|cached| cached.len() == size) {
            let Ok(mut draft) = draft_in(&cache) else { return Ok(()) };
            let _ = io::copy(file, draft.as_file_mut()).and_then(|_| publish(draft, &cached));
            self.cache_grew.store(true, Ordering::Relaxed);
        }
        let _ = link(&cached, self.result_folder()?, name);
        Ok(())
    }

    /// As [`keep`](Self::keep), for content that is in no file.
    pub fn keep_bytes(&self, identity: &Identity, role: Role, bytes: &[u8]) -> io::Result<()> {
        if self.has_as_rich(identity, role, bytes) {
            return Ok(());
        }
        self.write(&file_name(identity, role), bytes)
    }

    /// A file in the result that is removed unless it is [added](Self::add_from_target).
    pub fn draft(&self) -> io::Result<NamedTempFile> {
        draft_in(self.result_folder()?)
    }

    /// Puts a checked file that the target itself sent into the result and the cache. No file of a
    /// result or search dir enters the cache, so they cannot poison it.
    pub fn add_from_target(&self, identity: &Identity, role: Role, draft: NamedTempFile) -> io::Result<()> {
        let name = file_name(identity, role);
        if role == Role::JitMap {
            let mut options = File::options();
            options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
            return io::copy(&mut draft.reopen()?, &mut options.open(self.modules.join(name))?).map(drop);
        }
        let path = self.modules.join(&name);
        publish(draft, &path)?;
        if let Some(cache) = self.cache_folder() {
            match create_private(cache).and_then(|()| share(&path, cache, &name)) {
                Ok(()) => self.cache_grew.store(true, Ordering::Relaxed),
                Err(error) => tracing::debug!("{name} is not cached in {}: {error}", cache.display()),
            }
        }
        Ok(())
    }

    /// The bytes that the user may still write beside the result, where the file system says.
    pub fn free_space(&self) -> Option<u64> {
        let volume = rustix::fs::statvfs(&self.modules).ok().filter(|volume| volume.f_blocks > 0)?;
        Some(volume.f_bavail.saturating_mul(volume.f_frsize))
    }

    /// Enforces the cache's size bound, if anything was added.
    pub fn trim_cache(&self) {
        if let Some((cache, _)) = self.cache.as_ref().filter(|_| self.cache_grew.swap(false, Ordering::Relaxed)) {
            cache.trim();
        }
    }

    /// The places on the target where this module's debug file was looked for in vain.
    pub fn searched_on_target(&self, identity: &Identity) -> Vec<OsBytes> {
        let list = map(&self.modules.join(format!("{identity}.searched")));
        let places = list.as_deref().unwrap_or_default().split(|&byte| byte == 0).filter(|place| !place.is_empty());
        places.map(|place| OsBytes(place.to_vec())).collect()
    }

    pub fn note_searched_on_target(&self, identity: &Identity, places: &[OsBytes]) -> io::Result<()> {
        let places: Vec<&[u8]> = places.iter().map(|place| &place.0[..]).collect();
        self.write(&format!("{identity}.searched"), &places.join(&0))
    }

    fn write(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut draft = self.draft()?;
        draft.write_all(bytes)?;
        publish(draft, &self.modules.join(name))
    }

    fn has_as_rich(&self, identity: &Identity, role: Role, new: &[u8]) -> bool {
        let Some(old) = map(&self.modules.join(file_name(identity, role))) else { return false };
        match role {
            Role::Binary | Role::Debug => {
                let is_anonymous = || prof_elf::arch(&old).is_some() && prof_elf::identity(&old).is_none();
                prof_elf::detail(&old) >= prof_elf::detail(new)
                    && (prof_elf::has_identity(&old, identity) || (role == Role::Debug && is_anonymous()))
            }
            Role::Dwp | Role::Dwo(_) | Role::KernelSymbols | Role::JitMap => old.len() >= new.len(),
        }
    }

    fn installed_folder(&self) -> Option<PathBuf> {
        self.cache.as_ref().map(|(cache, _)| cache.path().join(INSTALLED))
    }

    fn cache_folder(&self) -> Option<&PathBuf> {
        self.cache.as_ref().map(|(_, folder)| folder)
    }

    /// A result is data: a link in place of its folder must not lead writes elsewhere.
    fn result_folder(&self) -> io::Result<&Path> {
        match fs::symlink_metadata(&self.modules) {
            Ok(found) if found.is_dir() => {}
            Ok(_) => return Err(io::Error::other(format!("{} is not a folder", self.modules.display()))),
            Err(_) => create_private(&self.modules)?,
        }
        Ok(&self.modules)
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.trim_cache();
    }
}

pub fn file_name(identity: &Identity, role: Role) -> String {
    match role {
        Role::Binary => format!("{identity}.elf"),
        Role::Debug => format!("{identity}.debug"),
        Role::Dwp => format!("{identity}.dwp"),
        Role::Dwo(id) => format!("{identity}.{id:016x}.dwo"),
        Role::KernelSymbols => format!("{identity}.symbols"),
        Role::JitMap => format!("{identity}.map"),
    }
}

/// A path may come from a target or a `perf.data`, and climb out of the folder that it starts with.
fn lies_in(path: &Path, folder: impl AsRef<Path>) -> bool {
    path.strip_prefix(folder).is_ok_and(|rest| !rest.components().any(|part| part == Component::ParentDir))
}

/// Follows no link and waits for no pipe.
fn map(path: &Path) -> Option<Bytes> {
    let file = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path).ok()?;
    file.metadata().ok().filter(|metadata| metadata.is_file())?;
    Bytes::map(&file).ok()
}

fn draft_in(folder: &Path) -> io::Result<NamedTempFile> {
    tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(folder)
}

fn publish(draft: NamedTempFile, path: &Path) -> io::Result<()> {
    draft.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Makes `source` appear as `name` in `folder`: by a hard link, or across file systems by a copy.
fn share(source: &Path, folder: &Path, name: &str) -> io::Result<()> {
    link(source, folder, name).or_else(|_| {
        let mut draft = draft_in(folder)?;
        io::copy(&mut File::open(source)?, draft.as_file_mut())?;
        publish(draft, &folder.join(name))
    })
}

fn link(source: &Path, folder: &Path, name: &str) -> io::Result<()> {
    let path = folder.join(name);
    match fs::hard_link(source, &path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            let link =
                tempfile::Builder::new().prefix(DRAFT_PREFIX).make_in(folder, |link| fs::hard_link(source, link))?;
            // The draft's name is removed afterwards: renaming a link onto its twin does nothing.
            fs::rename(link.path(), path)
        }
        outcome => outcome,
    }
}
