//! `report symbols`, and the short table of missing symbols.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Result, bail};
use prof_protocol::{Finding, Module};

use crate::symbolize::ModuleStatus;

pub struct ModuleRow<'a> {
    pub module: &'a Module,
    pub status: &'a ModuleStatus,
    pub self_samples: u64,
    pub unnamed_samples: u64,
    pub affected_samples: u64,
}

pub fn write_missing(_: &[ModuleRow], _: u64, _: &Path, _: &mut dyn Write) -> io::Result<()> {
    Ok(())
}

pub fn finding(_: &[ModuleRow], _: u64) -> Option<Finding> {
    None
}

pub fn write_text(_: &[ModuleRow], _: u64, _: &mut dyn Write) -> Result<()> {
    bail!("not built yet")
}

pub use {write_text as write_csv, write_text as write_json};
