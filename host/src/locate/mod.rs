//! Finds a module's files on the host by what they hold, whatever they are called.

mod debuginfod;
mod finder;
mod host;
mod index;
mod located;
mod rooted;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::{Context, Result, bail};
use prof_elf::{DebugLink, places};
use prof_protocol::{Identity, Module, ModuleKind};

pub use finder::Finder;
use index::Index;
pub use located::{Found, Located, Rejected, Trail};

/// How many unreadable folders a report lists.
const MAX_CLOSED: usize = 5;
const PACKAGES: [&str; 3] = ["deb", "ddeb", "rpm"];
const UNPACK: &str = "is a package; unpack it with `dpkg -x` or `rpm2cpio`, and search that folder";

/// The folders given with `--search-dir`: sysroots, build trees or flat folders. A file may stand
/// for a folder that holds only it.
#[derive(Debug, Default)]
pub struct SearchDirs {
    roots: Vec<PathBuf>,
    index: OnceLock<Index>,
}

impl SearchDirs {
    pub fn new(roots: Vec<PathBuf>) -> Result<Self> {
        for root in &roots {
            if root.is_file() && root.extension().is_some_and(|it| PACKAGES.iter().any(|other| it == *other)) {
                bail!("{} {UNPACK}", root.display());
            }
            let opened = if root.is_file() { Ok(()) } else { root.read_dir().map(drop) };
            opened.with_context(|| format!("cannot search {}; check the path after --search-dir", root.display()))?;
        }
        Ok(SearchDirs { roots, index: OnceLock::new() })
    }

    pub fn roots(&self) -> &[PathBuf] {
        &self.roots
    }

    /// What the search dirs and the host's `/usr/lib/debug` hold of a module. `None` for one that
    /// no file could be matched with.
    pub fn find(&self, module: &Module) -> Option<Located> {
        let mut located = Located::new(file_identity(module)?.clone());
        self.search(module, &mut located);
        Some(located)
    }

    /// The cheap ways first. Each is skipped once nothing better can turn up.
    fn search(&self, module: &Module, located: &mut Located) {
        let (path, identity) = (module.path.as_path(), located.identity.clone());
        let places = |link: Option<&DebugLink>| match module.kind {
            ModuleKind::Elf | ModuleKind::Unread => {
                let flat = file_names(module).into_iter().chain(link.map(|link| link.name.clone().into()));
                let mirrored = [path.to_owned()].into_iter().chain(places::debug_file(path, &identity, link));
                mirrored.chain(flat.map(PathBuf::from)).chain(in_flat_build_id_folder(&identity)).collect()
            }
            _ => Vec::from_iter(
                places::by_build_id(&identity).into_iter().chain(file_names(module).into_iter().map(Into::into)),
            ),
        };
        self.try_places(&places(None), located);
        for link in located.links.clone() {
            self.try_places(&places(Some(&link)), located);
        }
        host::search(module, located);
        if located.is_complete() {
            return;
        }
        let Some(index) = self.index(&mut located.trail) else { return };
        file_names(module).into_iter().flat_map(|name| index.named(name)).for_each(|path| located.expect(&path));
        if !located.is_complete() {
            index.identified(Some(&identity)).into_iter().for_each(|path| located.consider(path));
        }
        for link in located.links.clone() {
            index.named(link.name.into()).for_each(|path| located.expect(&path));
        }
        if !located.is_complete() && !located.links.is_empty() && matches!(identity, Identity::Hash(_)) {
            index.identified(None).into_iter().for_each(|path| located.consider(path));
        }
    }

    fn try_places(&self, places: &[PathBuf], located: &mut Located) {
        for (place, found) in self.under_roots(places) {
            if located.is_complete() {
                return;
            }
            located.trail.search(place.display());
            found.inspect(|path| located.expect(path));
        }
    }

    /// Each of `places` under each root, and the file that is there.
    fn under_roots(&self, places: &[PathBuf]) -> impl Iterator<Item = (PathBuf, Option<PathBuf>)> {
        self.roots.iter().flat_map(move |root| {
            let file = root.is_file().then(|| (root.clone(), Some(root.clone())));
            let folder = if file.is_some() { root.parent().unwrap_or(Path::new("")) } else { root };
            let places = places.iter().map(|place| rooted::confined(place));
            let is_named = |(file, _): &(PathBuf, _)| places.clone().any(|place| place.file_name() == file.file_name());
            let file = file.filter(is_named);
            file.into_iter().chain(places.map(move |place| (folder.join(&place), rooted::resolve(folder, &place))))
        })
    }

    fn walk(&self) -> Index {
        let index = Index::walk(&self.roots);
        for root in &self.roots {
            let mut packages = PACKAGES.iter().flat_map(|extension| index.with_extension(extension));
            if let Some(package) = packages.find(|it| it.starts_with(root)).filter(|_| !index.has_elf_under(root)) {
                crate::ui::say(format_args!("{} holds no ELF file. {} {UNPACK}", root.display(), package.display()));
            }
        }
        index
    }

    fn index(&self, trail: &mut Trail) -> Option<&Index> {
        let index = (!self.roots.is_empty()).then(|| self.index.get_or_init(|| self.walk()))?;
        self.roots.iter().for_each(|root| trail.search(format_args!("{} (recursively)", root.display())));
        index.closed.iter().take(MAX_CLOSED).for_each(|folder| trail.search(folder));
        Some(index)
    }
}

/// The identity that the module's ELF files have. A kernel's other identities are not of a file.
fn file_identity(module: &Module) -> Option<&Identity> {
    module.identity.as_ref().filter(|identity| match module.kind {
        ModuleKind::Elf | ModuleKind::Unread | ModuleKind::Vdso => true,
        ModuleKind::Kernel | ModuleKind::KernelModule => matches!(identity, Identity::BuildId(_)),
        ModuleKind::Jit | ModuleKind::Unknown => false,
    })
}

/// What the module's files are usually called.
fn file_names(module: &Module) -> Vec<OsString> {
    let own = module.path.as_path().file_name().unwrap_or_default();
    let (stems, suffixes): (Vec<OsString>, &[&str]) = match module.kind {
        ModuleKind::Kernel => (vec!["vmlinux".into()], &["", ".debug"]),
        // The kernel spells a module's name with underscores, whatever its file has.
        ModuleKind::KernelModule => {
            (vec![own.into(), module.name().replace('_', "-").into()], &["", ".debug", ".xz", ".zst", ".gz"])
        }
        ModuleKind::Vdso => (Vec::new(), &[]),
        _ => (vec![own.into()], &["", ".debug"]),
    };
    let with_suffix = |stem: &OsString, suffix: &str| OsString::from_iter([stem.as_os_str(), suffix.as_ref()]);
    stems.iter().flat_map(|stem| suffixes.iter().map(move |suffix| with_suffix(stem, suffix))).collect()
}

/// For a search dir that is itself a `/usr/lib/debug`.
fn in_flat_build_id_folder(identity: &Identity) -> Option<PathBuf> {
    Some(places::by_build_id(identity)?.strip_prefix(places::DEBUG_DIR).ok()?.to_owned())
}
