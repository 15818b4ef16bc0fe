//! Where the profile is written. A draft under a name of its own is renamed into place, so readers and
//! other writers need no lock and never see half a file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, io};

use rustix::fs::Access;
use tempfile::NamedTempFile;

use crate::result::ResultDir;
use crate::ui;

const DRAFT_PREFIX: &str = ".profile-draft-";
/// A draft is written without a pause, so one that has lain this long was left by a killed prof.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

pub(super) struct Output {
    folder: PathBuf,
    /// `None` where the result is read-only.
    destination: Option<PathBuf>,
}

impl Output {
    pub fn new(result: &ResultDir) -> Self {
        if rustix::fs::access(result.path(), Access::WRITE_OK).is_ok() {
            return Output { folder: result.path().to_owned(), destination: Some(result.profile_path()) };
        }
        ui::say(format_args!("{} is read-only, so its profile is made anew each time", result.path().display()));
        Output { folder: env::temp_dir(), destination: None }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn draft(&self) -> io::Result<NamedTempFile> {
        if self.destination.is_none() {
            let mut nameless =
                tempfile::Builder::new().make_in(&self.folder, |_| tempfile::tempfile_in(&self.folder))?;
            nameless.disable_cleanup(true);
            return Ok(nameless);
        }
        self.remove_abandoned_drafts();
        tempfile::Builder::new().prefix(DRAFT_PREFIX).tempfile_in(&self.folder)
    }

    pub fn publish(&self, draft: NamedTempFile) -> io::Result<File> {
        match &self.destination {
            Some(path) => Ok(draft.persist(path)?),
            None => Ok(draft.into_file()),
        }
    }

    fn remove_abandoned_drafts(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX) && age() > Some(ABANDONED_AFTER) {
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}
