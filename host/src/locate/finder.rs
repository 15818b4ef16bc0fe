//! Looks everywhere for the files of a result's modules, and keeps in the result what it finds,
//! so that no later finalize needs a search dir again.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use prof_elf::places::{self, DEBUG_DIR};
use prof_elf::{AltLink, Detail};
use prof_protocol::files::{Role, SplitUnit};
use prof_protocol::{Identity, Module};

use super::debuginfod::Debuginfod;
use super::{Found, Located, SearchDirs, Trail, file_identity, rooted};
use crate::cache::Store;
use crate::result::ResultDir;
use crate::ui;

pub struct Finder {
    store: Store,
    search: Arc<SearchDirs>,
    debuginfod: Debuginfod,
    warned: Once,
}

impl Finder {
    pub fn new(result: &ResultDir, search: Arc<SearchDirs>) -> Self {
        Finder { store: Store::open(result), search, debuginfod: Debuginfod::from_environment(), warned: Once::new() }
    }

    /// What the result and the cache hold of a module.
    pub fn held(&self, module: &Module) -> Option<Located> {
        let identity = file_identity(module)?;
        let mut located = Located::new(identity.clone());
        self.store.places().iter().for_each(|place| located.trail.search(place.display()));
        for held in [Role::Binary, Role::Debug].into_iter().flat_map(|role| self.store.find(identity, role)) {
            match located.check(&held.bytes, true) {
                Ok(()) => located.accept(Found::new(held.path, held.bytes)),
                Err(reason) => located.trail.reject(&held.path, reason),
            }
        }
        Some(located)
    }

    /// The module's binary and debug file, from wherever they are.
    pub fn module(&self, module: &Module) -> Option<Located> {
        self.module_at(module, &[])
    }

    /// As [`module`](Self::module), and also in and beside these files of the host.
    pub fn module_at(&self, module: &Module, files: &[PathBuf]) -> Option<Located> {
        let mut located = self.held(module)?;
        let identity = located.identity.clone();
        for file in files {
            located.consider(file);
            places::debug_file(file, &identity, located.links.first()).iter().for_each(|it| located.consider(it));
        }
        for place in self.store.searched_on_target(&identity) {
            located.trail.search(format_args!("target:{place}"));
        }
        self.search.search(module, &mut located);
        // A kernel has its functions' names already, and its debug file would take minutes.
        if !module.kind.is_kernel() {
            let download = |artifact, located: &mut Located| {
                let file = self.debuginfod.fetch(&identity, artifact, &module.name(), &mut located.trail);
                file.inspect(|path| located.expect(path));
            };
            if located.detail() < Detail::Full {
                download("debuginfo", &mut located);
            }
            if located.binary.is_none() {
                download("executable", &mut located);
            }
        }
        for (role, found) in [(Role::Binary, &located.binary), (Role::Debug, &located.debug)] {
            found.as_ref().inspect(|found| self.keep(&identity, role, found));
        }
        Some(located)
    }

    /// The kernel's symbols or a JIT's map, as the target listed them.
    pub fn text(&self, module: &Module, role: Role, trail: &mut Trail) -> Option<Found> {
        let identity = module.identity.as_ref()?;
        self.store.places().iter().for_each(|place| trail.search(place.display()));
        let found = self.store.find(identity, role).into_iter().next().map(|held| Found::new(held.path, held.bytes));
        found.inspect(|found| self.keep(identity, role, found))
    }

    /// The file into which dwz moved a part of `debug_file`.
    pub fn shared(&self, debug_file: &Path, link: &AltLink, trail: &mut Trail) -> Option<Found> {
        let identity = Identity::BuildId(link.build_id.clone());
        let fits = |file: &[u8]| prof_elf::has_identity(file, &identity);
        self.companion(&identity, Role::Debug, &fits, || {
            let places = places::alt_file(debug_file, link);
            let installed = places.iter().map(|place| Path::new("/").join(rooted::confined(place)));
            let installed: Vec<PathBuf> = installed.filter(|place| place.starts_with(DEBUG_DIR)).collect();
            installed.iter().for_each(|place| trail.search(place.display()));
            first_fitting(installed, &fits, trail)
                .or_else(|| self.by_place_or_name(&places, &fits, trail))
                .or_else(|| first_fitting(self.search.index(trail)?.identified(Some(&identity)), &fits, trail))
                .or_else(|| {
                    first_fitting(self.debuginfod.fetch(&identity, "debuginfo", "a dwz file", trail), &fits, trail)
                })
        })
    }

    /// The module's `.dwp` file.
    pub fn package(&self, module: &Module, fits: &dyn Fn(&[u8]) -> bool, trail: &mut Trail) -> Option<Found> {
        self.companion(module.identity.as_ref()?, Role::Dwp, fits, || {
            self.by_place_or_name(&places::dwp_file(module.path.as_path()), fits, trail)
                .or_else(|| first_fitting(self.search.index(trail)?.with_extension("dwp"), fits, &mut Trail::default()))
        })
    }

    /// The `.dwo` file of one of the module's units.
    pub fn split(
        &self,
        module: &Module,
        unit: &SplitUnit,
        fits: &dyn Fn(&[u8]) -> bool,
        trail: &mut Trail,
    ) -> Option<Found> {
        self.companion(module.identity.as_ref()?, Role::Dwo(unit.id), fits, || {
            let places = places::dwo_file(module.path.as_path(), unit.compile_dir.as_path(), unit.name.as_path());
            self.by_place_or_name(&places, fits, trail)
        })
    }

    fn companion(
        &self,
        identity: &Identity,
        role: Role,
        fits: &dyn Fn(&[u8]) -> bool,
        search: impl FnOnce() -> Option<Found>,
    ) -> Option<Found> {
        let held = self.store.find(identity, role).into_iter().find(|held| fits(&held.bytes));
        let found = held.map(|held| Found::new(held.path, held.bytes)).or_else(search)?;
        self.keep(identity, role, &found);
        Some(found)
    }

    fn by_place_or_name(&self, places: &[PathBuf], fits: &dyn Fn(&[u8]) -> bool, trail: &mut Trail) -> Option<Found> {
        let name = places.first()?.file_name()?;
        let places = [places, &[name.into()]].concat();
        first_fitting(self.search.under_roots(&places).filter_map(|(_, found)| found), fits, trail)
            .or_else(|| first_fitting(self.search.index(trail)?.named(name.into()), fits, trail))
    }

    fn keep(&self, identity: &Identity, role: Role, found: &Found) {
        if self.store.places().first().is_some_and(|result| found.path.parent() == Some(result)) {
            return;
        }
        if let Err(error) = found.keep_in(&self.store, identity, role) {
            let path = found.path.display();
            self.warned.call_once(|| {
                ui::say(format_args!(
                    "Cannot keep {path} in the result ({error}); a later finalize will need it again."
                ));
            });
        }
    }
}

fn first_fitting(
    paths: impl IntoIterator<Item = impl AsRef<Path>>,
    fits: &dyn Fn(&[u8]) -> bool,
    trail: &mut Trail,
) -> Option<Found> {
    paths.into_iter().find_map(|path| {
        let reason = match Found::open(path.as_ref())? {
            Ok(found) if fits(&found.bytes) => return Some(found),
            Ok(_) => "is of another build".to_owned(),
            Err(error) => format!("cannot be read: {error}"),
        };
        trail.reject(path.as_ref(), reason);
        None
    })
}
