//! Finds what the target has for the kernel or one of its modules.

use std::fs;
use std::path::{Path, PathBuf};

use prof_elf::places;
use prof_protocol::files::Role;
use prof_protocol::{Identity, Module, ModuleKind};

use super::root::Root;
use super::search::{Findings, Search};
use super::source::{Candidate, Examined, Source};
use crate::kernel::{self, Symbols};

pub fn find(module: &Module, identity: &Identity) -> Findings {
    let mut findings = Findings::default();
    if Symbols::can_list(module) {
        findings.files.push(Candidate {
            identity: identity.clone(),
            role: Role::KernelSymbols,
            path: "/proc/kallsyms".into(),
            detail: None,
            source: Source::KernelSymbols(module.clone()),
        });
    } else {
        findings.problem = Some("the target no longer runs this build, or hides its addresses".to_owned());
    }
    // Only a build ID ties a file to what is loaded.
    let Identity::BuildId(_) = identity else { return findings };
    let release = kernel::release();
    let search = Search::new(identity.clone(), module.path.as_path(), None);
    if module.kind == ModuleKind::Kernel {
        search.add_files(None, places::vmlinux(&release, identity), None, &mut findings);
        return findings;
    }
    let tree = Path::new("/lib/modules").join(&release);
    let installed = installed_path(&tree, &module.name());
    let mut own = installed.as_ref().and_then(|path| Examined::open(&Root::default(), &tree.join(path)).ok());
    // The agent has no decompressors, so the host unpacks this one and checks it.
    if let Some(packed) = own.take_if(|own| own.path.extension().is_some_and(|extension| extension != "ko")) {
        findings.files.push(Candidate { detail: None, ..packed.candidate(identity, Role::Binary) });
    }
    let own = own.filter(|own| prof_elf::has_identity(&own.bytes, identity));
    let places = places::kernel_module_debug_file(&release, installed.as_deref(), identity);
    search.add_files(own, places, None, &mut findings);
    findings
}

/// Where `modules.dep` has the module `name.ko`, whose file may have dashes for its underscores.
fn installed_path(tree: &Path, name: &str) -> Option<PathBuf> {
    let index = fs::read_to_string(tree.join("modules.dep")).ok()?;
    let mut paths = index.lines().filter_map(|line| Some(line.split_once(':')?.0));
    let is_it = |path: &&str| path.rsplit('/').next().is_some_and(|file| file.replace('-', "_").starts_with(name));
    paths.find(is_it).map(PathBuf::from)
}
