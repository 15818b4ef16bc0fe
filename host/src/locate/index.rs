//! Everything under some folders: by name, and when that is not enough, by content.
//!
//! Plain threads do the work. A rayon worker that waits may take up another module, which would
//! then wait for the very index that is being built.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::num::NonZero;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::thread;

use prof_elf::Bytes;
use prof_protocol::Identity;
use rustc_hash::{FxHashMap, FxHashSet};

use super::rooted;
use crate::regular::open_regular;

/// Files that fill source and build trees, and are never a module or its debug file.
const UNOPENED_EXTENSIONS: [&str; 22] = [
    "a", "c", "cc", "class", "cmake", "cpp", "cxx", "d", "dwo", "go", "h", "hpp", "html", "java", "js", "o", "png",
    "py", "pyc", "rlib", "rmeta", "rs",
];
/// An ELF header and one section's.
const MIN_ELF_BYTES: u64 = 92;

#[derive(Debug, Default)]
pub struct Index {
    folders: Vec<PathBuf>,
    /// Each with the index of its folder. Sorted by name.
    files: Vec<(Box<OsStr>, usize)>,
    /// Folders that could not be listed, and why.
    pub closed: Vec<String>,
    contents: OnceLock<Contents>,
}

#[derive(Debug, Default)]
struct Contents {
    by_build_id: FxHashMap<Vec<u8>, Vec<PathBuf>>,
    /// Hashing reads a whole file, so it waits until a module without a build ID asks.
    others: Vec<(PathBuf, OnceLock<Option<Identity>>)>,
}

impl Index {
    pub fn walk(roots: &[PathBuf]) -> Index {
        let _phase = tracing::info_span!("list search dirs").entered();
        let mut index = Index::default();
        let mut visited = FxHashSet::default();
        for root in roots {
            let canonical = root.canonicalize().unwrap_or_else(|_| root.clone());
            let mut pending = Vec::new();
            index.add_path(root.clone(), &mut pending);
            while let Some(folder) = pending.pop() {
                if folder.metadata().is_ok_and(|it| visited.insert((it.dev(), it.ino()))) && !is_virtual(&folder) {
                    index.list(root, &canonical, folder, &mut pending);
                }
            }
        }
        index.files.sort_unstable();
        index
    }

    fn list(&mut self, root: &Path, canonical_root: &Path, folder: PathBuf, pending: &mut Vec<PathBuf>) {
        let entries = match fs::read_dir(&folder) {
            Ok(entries) => entries,
            Err(error) => return self.closed.push(format!("{} (cannot be listed: {error})", folder.display())),
        };
        let number = self.folders.len();
        self.folders.push(folder);
        for (entry, kind) in entries.map_while(Result::ok).filter_map(|it| it.file_type().ok().map(|kind| (it, kind))) {
            if kind.is_file() {
                self.files.push((entry.file_name().into(), number));
            } else if kind.is_dir() && entry.file_name() != ".git" {
                pending.push(entry.path());
            } else if kind.is_symlink() {
                let link = entry.path();
                let target = link.strip_prefix(root).map_or(Some(link.clone()), |link| rooted::resolve(root, link));
                // What lies inside is walked anyway, and what lies around would have no end.
                let is_apart =
                    |target: &PathBuf| !target.starts_with(canonical_root) && !canonical_root.starts_with(target);
                let target = target.and_then(|target| target.canonicalize().ok()).filter(is_apart);
                if let Some(target) = target.filter(|target| !rooted::is_system(target)) {
                    self.add_path(target, pending);
                }
            }
        }
    }

    fn add_path(&mut self, path: PathBuf, pending: &mut Vec<PathBuf>) {
        match (path.parent(), path.file_name()) {
            (Some(folder), Some(name)) if path.is_file() => {
                self.files.push((name.into(), self.folders.len()));
                self.folders.push(folder.to_owned());
            }
            _ => pending.push(path),
        }
    }

    fn path(&self, (name, folder): &(Box<OsStr>, usize)) -> PathBuf {
        self.folders[*folder].join(&**name)
    }

    pub fn named(&self, name: OsString) -> impl Iterator<Item = PathBuf> {
        let first = self.files.partition_point(|(other, _)| **other < *name);
        self.files[first..].iter().take_while(move |(other, _)| **other == *name).map(|file| self.path(file))
    }

    pub fn with_extension(&self, extension: &str) -> impl Iterator<Item = PathBuf> {
        let matches = move |name: &OsStr| Path::new(name).extension().is_some_and(|other| other == extension);
        self.files.iter().filter(move |(name, _)| matches(name)).map(|file| self.path(file))
    }

    /// The files that have this identity or, for `None`, debug files that have none.
    pub fn identified(&self, identity: Option<&Identity>) -> Vec<&Path> {
        let contents = self.contents.get_or_init(|| self.read_contents());
        if let Some(Identity::BuildId(id)) = identity {
            return contents.by_build_id.get(id).into_iter().flatten().map(PathBuf::as_path).collect();
        }
        let hash = |path: &Path| prof_elf::identity(&map_elf(path)?);
        let others =
            contents.others.iter().filter(|(path, known)| known.get_or_init(|| hash(path)).as_ref() == identity);
        others.map(|(path, _)| path.as_path()).collect()
    }

    pub fn has_elf_under(&self, root: &Path) -> bool {
        let Contents { by_build_id, others } = self.contents.get_or_init(|| self.read_contents());
        by_build_id.values().flatten().chain(others.iter().map(|(path, _)| path)).any(|path| path.starts_with(root))
    }

    fn read_contents(&self) -> Contents {
        let _phase = tracing::info_span!("identify files in search dirs", files = self.files.len()).entered();
        let identify = |file: &(Box<OsStr>, usize)| {
            let extension = Path::new(&file.0).extension().unwrap_or_default();
            let path = UNOPENED_EXTENSIONS.iter().all(|other| extension != *other).then(|| self.path(file))?;
            Some((prof_elf::build_id(&map_elf(&path)?), path))
        };
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(16);
        let mut contents = Contents::default();
        thread::scope(|scope| {
            let shares = self.files.chunks(self.files.len().div_ceil(threads).max(256));
            let workers: Vec<_> =
                shares.map(|share| scope.spawn(|| share.iter().filter_map(identify).collect::<Vec<_>>())).collect();
            for (id, path) in workers.into_iter().flat_map(|worker| worker.join().unwrap_or_default()) {
                match id {
                    Some(id) => contents.by_build_id.entry(id).or_default().push(path),
                    None => contents.others.push((path, OnceLock::new())),
                }
            }
        });
        contents
    }
}

fn map_elf(path: &Path) -> Option<Bytes> {
    path.metadata().ok().filter(|metadata| metadata.len() >= MIN_ELF_BYTES)?;
    let file = open_regular(path).ok()?;
    let mut magic = [0; 4];
    file.read_exact_at(&mut magic, 0).ok().filter(|()| magic == object::elf::ELFMAG)?;
    Bytes::map(&file).ok()
}

/// A chroot has these mounted. Reading their files can block or have effects.
fn is_virtual(folder: &Path) -> bool {
    let kinds = [libc::PROC_SUPER_MAGIC, libc::SYSFS_MAGIC];
    (folder.ends_with("proc") || folder.ends_with("sys"))
        && rustix::fs::statfs(folder).is_ok_and(|system| kinds.contains(&system.f_type))
}
