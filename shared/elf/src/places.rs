//! Where distributions and build systems put debug files.
//!
//! The paths are absolute within one root: the target's, a container's, a sysroot or the host's.
//! What lies there is only a candidate until its identity is checked.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use prof_protocol::Identity;

use crate::{AltLink, DebugLink};

pub const DEBUG_DIR: &str = "/usr/lib/debug";

/// `/usr/lib/debug/.build-id/ab/cdef.debug`.
pub fn by_build_id(identity: &Identity) -> Option<PathBuf> {
    let Identity::BuildId(_) = identity else { return None };
    let hex = identity.to_string();
    let (folder, rest) = hex.split_at_checked(2)?;
    Some(format!("{DEBUG_DIR}/.build-id/{folder}/{rest}.debug").into())
}

/// For the debug file of the program or library at `module`.
pub fn debug_file(module: &Path, identity: &Identity, link: Option<&DebugLink>) -> Vec<PathBuf> {
    let mut places: Vec<PathBuf> = by_build_id(identity).into_iter().collect();
    let (Some(folder), Some(own_name)) = (module.parent(), module.file_name()) else { return places };
    let mut names: Vec<PathBuf> = link.map(|link| link.name.clone()).into_iter().collect();
    names.extend([with_suffix(own_name, ".debug"), own_name.into()]);
    // A system with a merged /usr maps /usr/lib/x, while its packages still say /lib/x.
    let mirrors = [folder.strip_prefix("/"), folder.strip_prefix("/usr")].into_iter().flatten();
    let folders = [folder.to_owned(), folder.join(".debug")].into_iter();
    for folder in folders.chain(mirrors.map(|mirror| Path::new(DEBUG_DIR).join(mirror))) {
        for place in names.iter().map(|name| folder.join(name)) {
            if place != module && !places.contains(&place) {
                places.push(place);
            }
        }
    }
    places
}

/// For the dwz file that the debug file at `debug_file` refers to.
pub fn alt_file(debug_file: &Path, link: &AltLink) -> Vec<PathBuf> {
    let mut places = vec![debug_file.with_file_name(&link.path)];
    places.extend(by_build_id(&Identity::BuildId(link.build_id.clone())));
    if let Some(name) = link.path.file_name() {
        places.extend([debug_file.with_file_name(name), Path::new(DEBUG_DIR).join(".dwz").join(name)]);
    }
    places.dedup();
    places
}

/// For the split DWARF package of the module at `module`.
pub fn dwp_file(module: &Path) -> Vec<PathBuf> {
    let beside = with_suffix(module, ".dwp");
    let mirrored = Path::new(DEBUG_DIR).join(beside.strip_prefix("/").unwrap_or(&beside));
    vec![beside, mirrored]
}

/// For a `.dwo` file that was compiled in `compile_dir` under `name`.
pub fn dwo_file(module: &Path, compile_dir: &Path, name: &Path) -> Vec<PathBuf> {
    let mut places = vec![module.with_file_name(compile_dir.join(name)), module.with_file_name(name)];
    places.extend(name.file_name().map(|name| module.with_file_name(name)));
    places.dedup();
    places
}

/// For the vmlinux of the kernel whose `uname -r` is `release`.
pub fn vmlinux(release: &str, identity: &Identity) -> Vec<PathBuf> {
    let named = [
        format!("{DEBUG_DIR}/boot/vmlinux-{release}"),
        format!("{DEBUG_DIR}/boot/vmlinux-{release}.debug"),
        format!("{DEBUG_DIR}/lib/modules/{release}/vmlinux"),
        format!("{DEBUG_DIR}/usr/lib/modules/{release}/vmlinux.debug"),
        format!("{DEBUG_DIR}/vmlinux-{release}"),
        format!("/boot/vmlinux-{release}"),
        "/boot/vmlinux".to_owned(),
        format!("/lib/modules/{release}/build/vmlinux"),
        format!("/lib/modules/{release}/vmlinux"),
    ];
    by_build_id(identity).into_iter().chain(named.map(PathBuf::from)).collect()
}

/// For the debug file of the kernel module that is installed as `installed`, such as
/// `kernel/fs/ext4/ext4.ko.xz` under `/lib/modules/RELEASE`.
pub fn kernel_module_debug_file(release: &str, installed: Option<&Path>, identity: &Identity) -> Vec<PathBuf> {
    let mut places: Vec<PathBuf> = by_build_id(identity).into_iter().collect();
    if let Some(installed) = installed {
        let is_plain = installed.extension().is_some_and(|extension| extension == "ko");
        let plain = if is_plain { installed.to_owned() } else { installed.with_extension("") };
        for tree in ["lib", "usr/lib"] {
            let place = Path::new(&format!("{DEBUG_DIR}/{tree}/modules/{release}")).join(&plain);
            places.extend([with_suffix(&place, ".debug"), place]);
        }
        let in_build_tree = plain.strip_prefix("kernel").unwrap_or(&plain);
        places.push(Path::new(&format!("/lib/modules/{release}/build")).join(in_build_tree));
    }
    places
}

fn with_suffix(path: impl Into<OsString>, suffix: &str) -> PathBuf {
    let mut path = path.into();
    path.push(suffix);
    path.into()
}
