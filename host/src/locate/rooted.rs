//! Symbolic links in a folder that may be a copy of another machine's root.

use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
/// An absolute link into these was meant for the target's system, even if the sysroot lacks the file.
const SYSTEM_FOLDERS: [&str; 13] =
    ["/bin", "/boot", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/proc", "/run", "/sbin", "/sys", "/usr", "/var"];

/// The existing file that `path` stands for under `root`. An absolute link leads to `root` if that
/// has its target, and else to the host, so that a folder of links to builds works too.
pub fn resolve(root: &Path, path: &Path) -> Option<PathBuf> {
    let mut links_left = MAX_LINKS;
    follow(root, root.to_owned(), path, &mut links_left)
}

fn follow(root: &Path, mut here: PathBuf, path: &Path, links_left: &mut usize) -> Option<PathBuf> {
    for component in path.components() {
        match component {
            Component::Normal(name) => here.push(name),
            Component::ParentDir if here.file_name().is_some() && here != root => drop(here.pop()),
            Component::ParentDir => here.push(".."),
            _ => continue,
        }
        if here.symlink_metadata().ok()?.is_symlink() {
            *links_left = links_left.checked_sub(1)?;
            let target = fs::read_link(&here).ok()?;
            here.pop();
            here = match target.is_absolute() {
                true => follow(root, root.to_owned(), &target, links_left).or_else(|| on_host(&target))?,
                false => follow(root, here, &target, links_left)?,
            };
        }
    }
    Some(here)
}

fn on_host(target: &Path) -> Option<PathBuf> {
    target.canonicalize().ok().filter(|target| !is_system(target))
}

/// Whether a search dir's link to this canonical path would lead into the host's own system.
pub fn is_system(path: &Path) -> bool {
    path.components().count() <= 2 || SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
}

/// A path from a target or a file, which must not climb out of the root that it is put under.
pub fn confined(path: &Path) -> PathBuf {
    let mut names: Vec<OsString> = Vec::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => names.push(name.to_owned()),
            Component::ParentDir => drop(names.pop()),
            _ => {}
        }
    }
    names.into_iter().collect()
}
