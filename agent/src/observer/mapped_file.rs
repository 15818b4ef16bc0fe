//! Opens the very file that a process mapped, which its path may no longer name.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prof_elf::Bytes;
use prof_protocol::OsBytes;
use rustix::fs::MemfdFlags;

use crate::clock::{self, SECOND_NS};
use crate::files::Stamp;
use crate::procfs::{self, FileId, Region};

const DELETED: &[u8] = b" (deleted)";
const MAX_COPY_BYTES: u64 = 2 << 20;
const RECENT_NS: u64 = 12 * 3600 * SECOND_NS;

pub struct MappedFile {
    pub path: OsBytes,
    pub id: FileId,
    /// The file, or a private copy of it.
    pub file: Arc<File>,
    /// The process's root, where it is not the agent's.
    pub root: Option<Arc<File>>,
    original: Arc<File>,
    stamp: Stamp,
}

pub(super) enum Unopened {
    NotElf,
    Failed { path: OsBytes, problem: String },
}

impl MappedFile {
    pub(super) fn open(mapped_ns: u64, tid: u32, region: &Region) -> Result<Self, Unopened> {
        let process = PathBuf::from(format!("/proc/{tid}"));
        let stated = &region.path;
        let undeleted = stated.0.strip_suffix(DELETED).map_or(stated.clone(), |path| OsBytes(path.to_vec()));
        let in_root =
            |path: &OsBytes| process.join("root").join(path.as_path().strip_prefix("/").unwrap_or(Path::new("")));
        // Each place with the path to report. The suffix may be part of the file's real name.
        let by_name =
            [stated, &undeleted].into_iter().flat_map(|path| [(in_root(path), path), (path.as_path().into(), path)]);
        let by_process = [format!("map_files/{:x}-{:x}", region.start, region.end), "exe".to_owned()];
        let by_descriptor = || {
            let links = procfs::descriptors(tid).into_iter().map(|fd| process.join(format!("fd/{fd}")));
            links.filter(|link| fs::read_link(link).is_ok_and(|target| target == stated.as_path()))
        };
        let unnamed =
            by_process.iter().map(|link| process.join(link)).chain(std::iter::once_with(by_descriptor).flatten());

        let mut problem = None;
        for (place, path) in by_name.chain(unnamed.map(|place| (place, &undeleted))) {
            match open_if_same(&place, mapped_ns, &region.file) {
                Ok(Some((file, stamp))) => {
                    let mut magic = [0; 4];
                    if file.read_exact_at(&mut magic, 0).is_err() || magic != *b"\x7fELF" {
                        return Err(Unopened::NotElf);
                    }
                    let (file, id, root) = (Arc::new(file), region.file.clone(), other_root(&process));
                    return Ok(MappedFile {
                        path: path.clone(),
                        id,
                        file: Arc::clone(&file),
                        root,
                        original: file,
                        stamp,
                    });
                }
                Err(error) if place == path.as_path() && error.kind() != io::ErrorKind::NotFound => {
                    problem = Some(format!("it cannot be read on the target: {error}"));
                }
                _ => {}
            }
        }
        let problem = problem.unwrap_or_else(|| "it was deleted or replaced before prof could open it".to_owned());
        Err(Unopened::Failed { path: undeleted, problem })
    }

    /// Whether a new mapping with the same id and path has this content.
    pub(super) fn is_current(&self) -> bool {
        self.id != FileId::Unstated && self.is_unchanged()
    }

    /// Holding a file open does not stop `cp` from writing over it. So a small file that was
    /// built lately, and may well be built again, is copied into memory.
    pub(super) fn protect(&mut self, budget_bytes: u64) {
        let is_system =
            ["/usr", "/lib", "/lib64", "/bin", "/sbin"].iter().any(|top| self.path.as_path().starts_with(top));
        let changed_ns =
            self.original.metadata().map_or(0, |metadata| (metadata.ctime() as u64).saturating_mul(SECOND_NS));
        let is_recent = clock::unix_ns(clock::now_ns()).saturating_sub(changed_ns) < RECENT_NS;
        if is_system || !is_recent || self.stamp.size > budget_bytes.min(MAX_COPY_BYTES) {
            return;
        }
        let copy = || -> io::Result<File> {
            let mut copy = File::from(rustix::fs::memfd_create("module", MemfdFlags::CLOEXEC)?);
            io::copy(&mut &*self.original, &mut copy)?;
            io::Seek::rewind(&mut copy)?;
            Ok(copy)
        };
        if let Some(copy) = copy().ok().filter(|_| self.is_unchanged()) {
            self.file = Arc::new(copy);
        }
    }

    pub(super) fn copied_bytes(&self) -> u64 {
        if Arc::ptr_eq(&self.file, &self.original) { 0 } else { self.stamp.size }
    }

    pub(super) fn bytes(&self) -> Result<Bytes, String> {
        if self.copied_bytes() == 0 && !self.is_unchanged() && !has_build_id(&self.file, &self.id).unwrap_or(false) {
            return Err("it was overwritten during the run".to_owned());
        }
        Bytes::map(&self.file).map_err(|error| format!("it cannot be mapped on the target: {error}"))
    }

    fn is_unchanged(&self) -> bool {
        self.original.metadata().is_ok_and(|metadata| Stamp::of(&metadata) == self.stamp)
    }
}

fn open_if_same(place: &Path, mapped_ns: u64, id: &FileId) -> io::Result<Option<(File, Stamp)>> {
    // Opening a device or a FIFO that has taken the file's place could block, or worse.
    if !fs::metadata(place)?.is_file() {
        return Ok(None);
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(place)?;
    let metadata = file.metadata()?;
    let stamp = Stamp::of(&metadata);
    // Inode numbers are reused, and a file can be written in place.
    let written_since = (clock::unix_ns(mapped_ns)..=clock::unix_ns(clock::now_ns())).contains(&stamp.modified_ns);
    let is_same = match id {
        FileId::BuildId(_) => has_build_id(&file, id)?,
        // The device is not compared: on btrfs and overlayfs a mapping's is not `stat`'s.
        FileId::Inode { inode, .. } => {
            !written_since && (metadata.ino() == *inode || inode_when_mapped(&file)? == Some(*inode))
        }
        FileId::Unstated => !written_since && place.file_name().is_some_and(|name| name != "exe"),
    };
    Ok(is_same.then_some((file, stamp)))
}

fn has_build_id(file: &File, id: &FileId) -> io::Result<bool> {
    Ok(prof_elf::build_id(&Bytes::map(file)?).is_some_and(|found| FileId::BuildId(found) == *id))
}

/// On overlayfs this can be the lower file's number, where `stat` gives the overlay's.
fn inode_when_mapped(file: &File) -> io::Result<Option<u64>> {
    let bytes = Bytes::map(file)?;
    let regions = procfs::regions(std::process::id());
    Ok(regions.into_iter().find_map(|(region, _)| match region.file {
        FileId::Inode { inode, .. } if region.start == bytes.as_ptr().addr() as u64 => Some(inode),
        _ => None,
    }))
}

fn other_root(process: &Path) -> Option<Arc<File>> {
    let differs = |name: &str| {
        let own = || procfs::inode(Path::new("/proc/self").join(name));
        procfs::inode(process.join(name)).is_some_and(|theirs| Some(theirs) != own())
    };
    (differs("ns/mnt") || differs("root")).then(|| File::open(process.join("root")).ok().map(Arc::new))?
}
