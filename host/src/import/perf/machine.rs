//! What this host still has of a recording: perf keeps paths and build IDs, not files.

#![allow(unsafe_code)]

use std::env;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use prof_elf::Bytes;
use prof_protocol::Identity;

use super::file::{PerfData, feature};
use crate::regular::open_regular;

pub struct Machine {
    /// Whether the recording was made here, as far as it tells.
    pub is_origin: bool,
    /// The recording ended no later than this.
    recorded: SystemTime,
}

/// How the kernel names a mapped file when it is not asked for build IDs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Inode {
    pub number: u64,
    /// Tells the successive owners of a number apart. 0 where perf made the record up.
    pub generation: u64,
}

impl Machine {
    pub fn new(data: &PerfData<'_>, recorded: SystemTime) -> Self {
        let system = rustix::system::uname();
        let agrees =
            |feature, own: &std::ffi::CStr| data.text(feature).is_none_or(|it| it.as_bytes() == own.to_bytes());
        let is_origin = agrees(feature::HOSTNAME, system.nodename()) && agrees(feature::OS_RELEASE, system.release());
        Machine { is_origin, recorded }
    }

    /// The identity of the file at `path`, if that is the very file that was mapped, and unchanged.
    pub fn identity_of(&self, path: &Path, inode: Inode) -> Option<Identity> {
        let file = open_regular(path).ok().filter(|_| self.is_origin)?;
        let metadata = file.metadata().ok()?;
        let same_generation = inode.generation == 0 || generation(&file).is_none_or(|it| it == inode.generation as u32);
        (metadata.ino() == inode.number && same_generation && metadata.modified().ok()? <= self.recorded)
            .then_some(())?;
        prof_elf::identity(&Bytes::map(&file).ok()?)
    }

    /// A JIT's map, under perf's own rule that it is the user's or root's. Anyone could have made a link.
    pub fn jit_map(&self, path: &Path) -> Option<Bytes> {
        let file = open_regular(path).ok().filter(|_| self.is_origin)?;
        let (opened, named) = (file.metadata().ok()?, path.symlink_metadata().ok()?);
        let is_no_link = (opened.dev(), opened.ino(), opened.nlink()) == (named.dev(), named.ino(), 1);
        (is_no_link && [0, rustix::process::geteuid().as_raw()].contains(&opened.uid()))
            .then(|| Bytes::map(&file).ok())?
    }
}

/// Where `perf record` and `perf archive` put copies of a module, as `elf`, `debug`, `vdso` or `kallsyms`.
pub fn in_perf_cache(identity: &Identity, name: &str) -> Option<PathBuf> {
    let folder = env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
    let folder = folder.or_else(|| Some(Path::new(&env::var_os("HOME")?).join(".debug")))?;
    let hex = identity.to_string();
    let (first, rest) = hex.split_at_checked(2)?;
    Some(folder.join(".build-id").join(first).join(rest).join(name))
}

/// The vDSO of the running kernel.
pub fn own_vdso() -> Option<Vec<u8>> {
    let maps = fs::read_to_string("/proc/self/maps").ok()?;
    let range = maps.lines().find(|line| line.ends_with("[vdso]"))?.split(' ').next()?.split_once('-')?;
    let (start, end) = (u64::from_str_radix(range.0, 16).ok()?, u64::from_str_radix(range.1, 16).ok()?);
    let mut image = vec![0; end.checked_sub(start)? as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, start).ok()?;
    Some(image)
}

fn generation(file: &File) -> Option<u32> {
    let mut generation: libc::c_long = 0;
    // SAFETY: The request writes at most one `long`, and `generation` outlives the call.
    let status = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &raw mut generation) };
    (status == 0).then_some(generation as u32)
}
