//! Decides which offered files the host already has, and puts those into the result.

use prof_elf::Bytes;
use prof_protocol::files::{Detail, Offer, OfferedFile, Role};
use prof_protocol::{Identity, Module, ModuleKind};

use super::verify;
use crate::cache::{Held, Store};
use crate::locate::SearchDirs;
use crate::regular::open_regular;

const LARGE_BYTES: usize = 16 << 20;

/// What the host has for one identity.
#[derive(Clone, Copy, Default)]
struct Coverage {
    has_code: bool,
    best: Option<Detail>,
}

impl Coverage {
    fn add(&mut self, role: Role, detail: Detail) {
        self.has_code |= role == Role::Binary;
        self.best = self.best.max(Some(detail));
    }

    fn makes_needless(&self, file: &OfferedFile) -> bool {
        (self.has_code || file.role == Role::Debug) && self.best.is_some() && self.best >= file.detail
    }
}

pub struct Holdings<'a> {
    pub store: &'a Store,
    pub search: &'a SearchDirs,
    pub local: bool,
}

impl Holdings<'_> {
    /// The files of `offer` that must come from the target, and whether the host has the module's
    /// code or kernel symbols without them.
    pub fn lacking(&self, offer: &Offer) -> (Vec<OfferedFile>, bool) {
        let module = &offer.module;
        let mut own = self.coverage(module, &offer.files);
        let has_names = match (&module.identity, module.kind.is_kernel()) {
            (Some(identity), true) => self.adopt(identity, Role::KernelSymbols, None).is_some(),
            _ => own.has_code,
        };
        let is_lacking = |file: &&OfferedFile| match file.role {
            Role::Binary | Role::Debug if self.is_installed_here(file) => false,
            Role::Binary | Role::Debug if Some(&file.identity) == module.identity.as_ref() => {
                let lacking = !own.makes_needless(file);
                own.add(file.role, file.detail.unwrap_or(Detail::Functions));
                lacking
            }
            Role::Binary | Role::Debug => {
                let (kind, path, identity) = (ModuleKind::Elf, file.path.clone(), Some(file.identity.clone()));
                !self
                    .coverage(&Module { kind, path, identity, ..module.clone() }, std::slice::from_ref(file))
                    .makes_needless(file)
            }
            Role::Dwp => self.adopt(&file.identity, file.role, Some(file)).is_none(),
            Role::Dwo(_) | Role::JitMap => true,
            Role::KernelSymbols => !has_names,
        };
        (offer.files.iter().filter(is_lacking).cloned().collect(), has_names)
    }

    /// Looks in the search dirs only if result and cache do not match the offer.
    fn coverage(&self, module: &Module, offered: &[OfferedFile]) -> Coverage {
        let mut coverage = Coverage::default();
        let Some(identity) = module.identity.as_ref().filter(|_| module.kind != ModuleKind::Jit) else {
            return coverage;
        };
        let is_own_elf =
            |file: &&OfferedFile| file.identity == *identity && matches!(file.role, Role::Binary | Role::Debug);
        let offered: Vec<&OfferedFile> = offered.iter().filter(is_own_elf).collect();
        for role in [Role::Binary, Role::Debug] {
            if let Some(held) = self.adopt(identity, role, offered.iter().find(|file| file.role == role).copied()) {
                coverage.add(role, prof_elf::detail(&held.bytes));
            }
        }
        let matches_offer = offered.iter().all(|file| coverage.makes_needless(file));
        if matches_offer && (coverage.has_code || !offered.is_empty() || module.kind.is_kernel()) {
            return coverage;
        }
        let Some(located) = self.search.find(module) else { return coverage };
        for (role, found) in [(Role::Binary, &located.binary), (Role::Debug, &located.debug)] {
            let Some(found) = found else { continue };
            if (role == Role::Binary && !coverage.has_code) || Some(found.detail) > coverage.best {
                // A build tree may change before the result is finalized.
                match found.keep_in(self.store, identity, role) {
                    Ok(()) => coverage.add(role, found.detail),
                    Err(error) => tracing::debug!("cannot keep {}: {error}", found.path.display()),
                }
            }
        }
        coverage
    }

    /// The sound file that result or cache has, which is in the result afterwards.
    fn adopt(&self, identity: &Identity, role: Role, offered: Option<&OfferedFile>) -> Option<Held> {
        // Equally rich and of another size, it is damaged, or another build with this build ID.
        let contradicts_offer = |held: &Held| {
            offered.is_some_and(|file| {
                file.size != Some(held.bytes.len() as u64) && file.detail >= Some(prof_elf::detail(&held.bytes))
            })
        };
        // It was checked on its way into the cache, and finalizing checks it again.
        let is_too_dear_to_hash = |held: &Held| {
            !held.in_result
                && role == Role::Binary
                && matches!(identity, Identity::Hash(_))
                && held.bytes.len() > LARGE_BYTES
        };
        let is_sound = |held: &Held| {
            !contradicts_offer(held)
                && (is_too_dear_to_hash(held) || verify::check(self.store, identity, role, &held.bytes).is_ok())
        };
        let held = self.store.find(identity, role).into_iter().find(is_sound)?;
        (held.in_result || self.store.keep(identity, role, &held.path).is_ok()).then_some(held)
    }

    /// A local target's path may be a container's, so the host's file at that path is checked too.
    fn is_installed_here(&self, file: &OfferedFile) -> bool {
        let path = file.path.as_path();
        let is_same =
            |bytes: Bytes| file.size == Some(bytes.len() as u64) && prof_elf::has_identity(&bytes, &file.identity);
        self.local
            && file.role == Role::Debug
            && path.starts_with(prof_elf::places::DEBUG_DIR)
            && open_regular(path).and_then(|file| Bytes::map(&file)).is_ok_and(is_same)
            && self.store.keep(&file.identity, file.role, path).is_ok()
            && !self.store.find(&file.identity, file.role).is_empty()
    }
}
