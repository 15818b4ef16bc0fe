//! The debug files that are installed on the host. Only a build ID can lead to them, never a
//! path of the target.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use prof_elf::places::{self, DEBUG_DIR};
use prof_protocol::{Module, ModuleKind};

use super::index::Index;
use super::{Located, file_names};

pub fn search(module: &Module, located: &mut Located) {
    let Some(by_build_id) = places::by_build_id(&located.identity).filter(|_| !located.is_complete()) else { return };
    located.trail.search(by_build_id.display());
    located.expect(&by_build_id);
    match module.kind {
        ModuleKind::Kernel => search_kernels(located),
        ModuleKind::KernelModule if !located.is_complete() => {
            located.trail.search(format_args!("{DEBUG_DIR}/lib/modules and /lib/modules/*/build (recursively)"));
            for path in file_names(module).into_iter().flat_map(|name| KERNEL_TREES.named(name)) {
                located.consider(&path);
            }
        }
        _ => {}
    }
}

fn search_kernels(located: &mut Located) {
    let identity = located.identity.clone();
    let in_names = ["/boot", &format!("{DEBUG_DIR}/boot"), DEBUG_DIR].map(names_in).concat();
    let in_names = in_names.iter().filter_map(|name| Some(name.strip_prefix("vmlinux-")?.trim_end_matches(".debug")));
    let in_folders = ["/lib/modules", &format!("{DEBUG_DIR}/lib/modules")].map(names_in).concat();
    for place in places::vmlinux("*", &identity) {
        located.trail.search(place.display());
    }
    // The empty release stands for the places that have none in their name.
    for release in in_names.chain(in_folders.iter().map(String::as_str)).chain([""]) {
        places::vmlinux(release, &identity).iter().for_each(|place| located.consider(place));
    }
}

fn names_in(folder: &str) -> Vec<String> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|it| it.file_name().into_string().ok()).collect()
}

/// Kernel debug packages, and build trees that are more than headers.
static KERNEL_TREES: LazyLock<Index> = LazyLock::new(|| {
    let builds =
        names_in("/lib/modules").into_iter().map(|release| Path::new("/lib/modules").join(release).join("build"));
    let packages = ["lib/modules", "usr/lib/modules"].map(|tree| Path::new(DEBUG_DIR).join(tree));
    Index::walk(&builds.filter(|build| build.join("vmlinux").is_file()).chain(packages).collect::<Vec<PathBuf>>())
});
