//! Fetches the files that a debug file refers to, and notes how that went.

use std::sync::{Mutex, MutexGuard, PoisonError};

use prof_elf::Bytes;
use prof_protocol::Module;
use prof_protocol::files::SplitUnit;

use super::dwarf::{Companions, holds_split_unit};
use crate::locate::{Finder, Found, Trail};

pub struct Referred<'a> {
    finder: &'a Finder,
    module: &'a Module,
    debug_file: &'a Found,
    notes: Mutex<Notes>,
}

#[derive(Default)]
pub struct Notes {
    pub trail: Trail,
    pub used: Vec<String>,
    /// One of the files that were not found, as the debug file names it.
    pub missing: Option<String>,
    pub unreadable_section: Option<&'static str>,
}

impl<'a> Referred<'a> {
    pub fn new(finder: &'a Finder, module: &'a Module, debug_file: &'a Found) -> Self {
        Referred { finder, module, debug_file, notes: Mutex::default() }
    }

    pub fn into_notes(self) -> Notes {
        self.notes.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The lock is not held during the search, which may run other modules' work on this thread.
    fn find(&self, needed: Option<String>, search: impl FnOnce(&mut Trail) -> Option<Found>) -> Option<Bytes> {
        let mut trail = Trail::default();
        let found = search(&mut trail);
        let mut notes = self.notes();
        notes.trail.append(trail);
        match &found {
            Some(found) => notes.used.push(found.path.display().to_string()),
            None => notes.missing = notes.missing.take().into_iter().chain(needed).min(),
        }
        found.map(|found| found.bytes)
    }
}

impl Companions for Referred<'_> {
    fn shared(&self) -> Option<Bytes> {
        let link = prof_elf::alt_link(&self.debug_file.bytes)?;
        self.find(Some(link.path.display().to_string()), |trail| {
            self.finder.shared(&self.debug_file.path, &link, trail)
        })
    }

    fn package(&self, unit: &SplitUnit) -> Option<Bytes> {
        self.find(None, |trail| self.finder.package(self.module, &|file| holds_split_unit(file, unit.id), trail))
    }

    fn note_unreadable(&self, section: &'static str) {
        self.notes().unreadable_section.get_or_insert(section);
    }

    fn split(&self, unit: &SplitUnit) -> Option<Bytes> {
        let name = unit.compile_dir.as_path().join(unit.name.as_path()).display().to_string();
        self.find(Some(name), |trail| {
            self.finder.split(self.module, unit, &|file| holds_split_unit(file, unit.id), trail)
        })
    }
}
