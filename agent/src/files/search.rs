//! Finds what the target has for a program or library: the file itself and its debug files.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use prof_elf::{DebugLink, places};
use prof_protocol::Identity;
use prof_protocol::files::{Detail, Role, SplitUnit};

use super::root::{Root, real_path};
use super::source::{Candidate, Examined, Source};

#[derive(Default)]
pub struct Findings {
    pub files: Vec<Candidate>,
    pub searched: Vec<PathBuf>,
    pub problem: Option<String>,
}

/// The search for one module.
pub struct Search {
    identity: Identity,
    path: PathBuf,
    /// The process's root and the agent's: a container's debug files are often installed outside.
    roots: Vec<Root>,
}

impl Search {
    pub fn new(identity: Identity, path: &Path, root: Option<Arc<File>>) -> Search {
        let roots = root.map(|root| Root(Some(root))).into_iter().chain([Root::default()]).collect();
        Search { identity, path: path.to_owned(), roots }
    }

    /// `file` is the module's own, as it is now.
    pub fn run(&mut self, file: io::Result<Arc<File>>, was_mapped: bool) -> Findings {
        let mut findings = Findings::default();
        // A mapped file was hashed a moment ago, and the host checks what it is sent.
        let is_hashed = was_mapped && matches!(self.identity, Identity::Hash(_));
        let own = match file.and_then(|file| Examined::new(&self.path, file)) {
            Ok(own) if is_hashed || prof_elf::has_identity(&own.bytes, &self.identity) => Ok(own),
            Ok(_) => Err("it was overwritten on the target with another build".to_owned()),
            Err(error) => Err(format!("it cannot be read on the target: {error}")),
        };
        let own = own.map_err(|problem| findings.problem = Some(problem)).ok();
        let link = own.as_ref().and_then(|own| prof_elf::debug_link(&own.bytes));
        let places = places::debug_file(&self.path, &self.identity, link.as_ref());
        self.add_files(own, places, link.as_ref(), &mut findings);
        // Only `.dwo` files are sought later, and a container's root is not held open for nothing.
        if findings.files.iter().all(|file| file.detail < Some(Detail::Full)) {
            self.roots.retain(|root| root.0.is_none());
        }
        findings
    }

    /// Adds `own`, the richest debug file in `places` if that is richer, and what they refer to.
    pub fn add_files(
        &self,
        own: Option<Examined>,
        places: Vec<PathBuf>,
        link: Option<&DebugLink>,
        into: &mut Findings,
    ) {
        into.files.extend(own.as_ref().map(|own| own.candidate(&self.identity, Role::Binary)));
        let mut detail = own.as_ref().map_or(Detail::None, Examined::detail);
        let mut debug = None;
        if detail < Detail::Full {
            for found in self.existing(&places) {
                if found.detail() > detail && self.belongs(&found.bytes, link) {
                    detail = found.detail();
                    debug = Some(found);
                    if detail == Detail::Full {
                        break;
                    }
                }
            }
        }
        into.files.extend(debug.as_ref().map(|debug| debug.candidate(&self.identity, Role::Debug)));
        match debug.or(own).filter(|_| detail == Detail::Full) {
            Some(dwarf) => into.files.extend(self.alt_file(&dwarf).into_iter().chain(self.package(&dwarf))),
            None => into.searched = places,
        }
    }

    pub fn split_units(&self, units: &[SplitUnit]) -> Findings {
        let find = |unit: &SplitUnit| {
            let places = places::dwo_file(&self.path, unit.compile_dir.as_path(), unit.name.as_path());
            self.roots.iter().find_map(|root| {
                let mut existing = places.iter().filter_map(|place| Examined::open(root, place).ok());
                let found = existing.find(|found| prof_elf::has_section(&found.bytes, ".debug_info.dwo"))?;
                let source = Source::Closed(root.clone(), found.path.clone(), found.stamp);
                Some(Candidate { source, ..found.candidate(&self.identity, Role::Dwo(unit.id)) })
            })
        };
        Findings { files: units.iter().filter_map(find).collect(), ..Findings::default() }
    }

    fn belongs(&self, file: &[u8], link: Option<&DebugLink>) -> bool {
        prof_elf::has_identity(file, &self.identity)
            || (prof_elf::build_id(file).is_none() && link.is_some_and(|link| link.matches(file)))
    }

    fn alt_file(&self, dwarf: &Examined) -> Option<Candidate> {
        let link = prof_elf::alt_link(&dwarf.bytes)?;
        let identity = Identity::BuildId(link.build_id.clone());
        // Under `.build-id` a debug file is often a link, and the path counts from the real one.
        let origins = [Some(dwarf.path.clone()), real_path(&dwarf.file)].into_iter().flatten();
        let places: Vec<PathBuf> = origins.flat_map(|origin| places::alt_file(&origin, &link)).collect();
        let found = self.existing(&places).find(|found| prof_elf::has_identity(&found.bytes, &identity))?;
        Some(found.candidate(&identity, Role::Debug))
    }

    fn package(&self, dwarf: &Examined) -> Option<Candidate> {
        let places = [places::dwp_file(&self.path), places::dwp_file(&dwarf.path)].concat();
        let found = self.existing(&places).find(|found| prof_elf::has_section(&found.bytes, ".debug_cu_index"))?;
        Some(found.candidate(&self.identity, Role::Dwp))
    }

    fn existing(&self, places: &[PathBuf]) -> impl Iterator<Item = Examined> {
        self.roots.iter().flat_map(move |root| places.iter().filter_map(move |place| Examined::open(root, place).ok()))
    }
}
