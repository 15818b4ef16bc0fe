//! Finds a module's files on the host by what they hold, whatever they are called.

use std::path::PathBuf;

use anyhow::{Context, Result};

/// The folders given with `--search-dir`.
#[derive(Debug, Default)]
pub struct SearchDirs {
    roots: Vec<PathBuf>,
}

impl SearchDirs {
    pub fn new(roots: Vec<PathBuf>) -> Result<Self> {
        for root in &roots {
            root.metadata().with_context(|| format!("cannot search {}; check --search-dir", root.display()))?;
        }
        Ok(SearchDirs { roots })
    }

    pub fn roots(&self) -> &[PathBuf] {
        &self.roots
    }
}
