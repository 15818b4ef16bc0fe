//! Opens paths as a process with another root or mount namespace would.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::Errno;

/// Finds a file without the effects of opening it, which a device may have.
pub const LOCATE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);

/// The default is the agent's own.
#[derive(Clone, Default)]
pub struct Root(pub Option<Arc<File>>);

impl Root {
    /// Opens only a regular file.
    pub fn open(&self, path: &Path) -> io::Result<File> {
        reopen(self.locate(path)?)
    }

    pub fn locate(&self, path: &Path) -> io::Result<OwnedFd> {
        let Some(root) = &self.0 else { return Ok(rustix::fs::open(path, LOCATE, Mode::empty())?) };
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        Ok(match rustix::fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT) {
            // Before Linux 5.6 an absolute link leads out of the root. Callers check what they got.
            Err(Errno::NOSYS | Errno::PERM | Errno::AGAIN) => {
                rustix::fs::openat(root, path.strip_prefix("/").unwrap_or(path), LOCATE, Mode::empty())?
            }
            outcome => outcome?,
        })
    }
}

/// Opens a located file for reading, if it is a regular one.
pub fn reopen(located: OwnedFd) -> io::Result<File> {
    let located = File::from(located);
    if !located.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    File::open(descriptor_path(&located))
}

/// The path of an open file, with all links followed.
pub fn real_path(file: &File) -> Option<PathBuf> {
    fs::read_link(descriptor_path(file)).ok()
}

fn descriptor_path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
