//! What the fetcher still waits for, what it may still write, and what went wrong.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use indicatif::DecimalBytes;
use prof_protocol::files::{FileId, MAX_TEXT_BYTES, OfferedFile};
use prof_protocol::{Finding, Module, OsBytes};
use tempfile::NamedTempFile;

use crate::cache::Store;
use crate::ui;

const MAX_FILE_BYTES: u64 = 64_000_000_000;
const MAX_FILES: u64 = 500_000;
/// What even an empty file takes on a disk.
const BLOCK_BYTES: u64 = 4096;
const MOST_PROBLEMS_SHOWN: usize = 5;

/// A file that was asked for.
pub struct Expected {
    pub file: OfferedFile,
    pub draft: Option<NamedTempFile>,
    written: u64,
    /// Shared by the files of one offer. Whoever drops the last share closes the offer.
    pub offer: Arc<OpenOffer>,
}

pub struct OpenOffer {
    pub module: Module,
    /// False for the offer of `.dwo` files, which leads to no further one.
    pub is_first: bool,
}

impl Expected {
    pub fn new(file: OfferedFile, offer: &Arc<OpenOffer>) -> Expected {
        Expected { file, draft: None, written: 0, offer: Arc::clone(offer) }
    }
}

#[derive(Default)]
pub struct Ledger {
    pub expected: BTreeMap<FileId, Expected>,
    pub open_offers: usize,
    pub awaited_offers: usize,
    pub all_offered: bool,
    pub given_up: bool,
    /// Grows with any step forward.
    pub activity: u64,
    pub received: u64,
    pub files_kept: u64,
    files_admitted: u64,
    /// The bytes that may still be written.
    allowance: u64,
    current: OsBytes,
    target: String,
    /// Paths by what went wrong with them.
    problems: BTreeMap<String, Vec<OsBytes>>,
}

impl Ledger {
    /// Whatever the target offers, it gets at most half of the free space.
    pub fn new(target: &str, free_space: Option<u64>) -> Ledger {
        let allowance = free_space.map_or(MAX_FILE_BYTES, |free| free / 2);
        Ledger { target: target.to_owned(), allowance, ..Ledger::default() }
    }

    pub fn is_done(&self) -> bool {
        self.given_up || (self.all_offered && self.open_offers == 0 && self.awaited_offers == 0)
    }

    /// Sets room aside for a file. One of unknown size pays as it arrives.
    pub fn admit(&mut self, size: Option<u64>) -> Result<()> {
        let size = size.unwrap_or(0);
        ensure!(size <= MAX_FILE_BYTES, "it is over the limit of {}", DecimalBytes(MAX_FILE_BYTES));
        ensure!(self.files_admitted < MAX_FILES, "the target offers more than {MAX_FILES} files");
        self.files_admitted += 1;
        self.spend(size + BLOCK_BYTES)
    }

    fn spend(&mut self, bytes: u64) -> Result<()> {
        let left = self.allowance.checked_sub(bytes);
        self.allowance = left.context("fetching would take over half of the free space beside the result")?;
        Ok(())
    }

    /// Appends the `length` bytes of `source` to an expected file. From a file, the kernel copies or clones them.
    pub fn write(&mut self, id: FileId, mut source: impl Read, length: u64, store: &Store) -> Result<()> {
        if self.expected.get(&id).is_some_and(|expected| expected.file.size.is_none()) {
            self.spend(length)?;
        }
        let expected = self.expected.get_mut(&id).context("it was not asked for")?;
        expected.written += length;
        ensure!(expected.written <= expected.file.size.unwrap_or(MAX_TEXT_BYTES), "it is longer than announced");
        let draft = match &mut expected.draft {
            Some(draft) => draft,
            none => none.insert(store.draft().context("it cannot be stored")?),
        };
        let copied = io::copy(&mut source, draft.as_file_mut()).context("it cannot be stored")?;
        ensure!(copied == length, "it is shorter than announced");
        self.current.clone_from(&expected.file.path);
        self.received += length;
        self.activity += length;
        Ok(())
    }

    /// Forgets what was written of a file, so that it can come another way.
    pub fn rewind(&mut self, id: FileId) {
        if let Some(expected) = self.expected.get_mut(&id) {
            self.received -= expected.written.min(self.received);
            (expected.draft, expected.written) = (None, 0);
        }
    }

    /// Bytes received, bytes in all, and the file under way.
    pub fn progress(&self) -> (u64, u64, String) {
        let unwritten = |expected: &Expected| expected.file.size.unwrap_or(0).saturating_sub(expected.written);
        (self.received, self.received + self.expected.values().map(unwritten).sum::<u64>(), self.current.to_string())
    }

    pub fn note_problem(&mut self, path: &OsBytes, why: String) {
        tracing::debug!("not fetched: {path:?}: {why:?}");
        if self.problems.len() < MOST_PROBLEMS_SHOWN || self.problems.contains_key(&why) {
            self.problems.entry(why).or_default().push(path.clone());
        }
    }

    /// Stops waiting, and removes what is half written.
    pub fn give_up(&mut self, why: &str) {
        if self.is_done() {
            return;
        }
        self.given_up = true;
        let remedy = format!("`prof finalize --target-system {}` fetches the rest", ui::shell_word(&self.target));
        let mut lost: Vec<OsBytes> =
            std::mem::take(&mut self.expected).into_values().map(|lost| lost.file.path).collect();
        if lost.is_empty() {
            lost.push("the last sampled modules".into());
        }
        self.problems.entry(format!("{why}; {remedy}")).or_default().extend(lost);
    }

    /// Each starts with `lead`.
    pub fn findings(&self, lead: &str) -> Vec<Finding> {
        let finding = |(why, paths): (&String, &Vec<OsBytes>)| {
            let mut names: Vec<String> = paths.iter().take(MOST_PROBLEMS_SHOWN).map(OsBytes::to_string).collect();
            if paths.len() > names.len() {
                names.push(format!("and {} more", paths.len() - names.len()));
            }
            Finding::new("files-not-fetched", format!("{lead} {}: {why}.", names.join(", ")))
        };
        self.problems.iter().map(finding).collect()
    }
}
