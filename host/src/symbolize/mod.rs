//! Gives addresses their functions, inlined frames, files and lines.

mod names;
mod status;

use std::sync::Arc;

use anyhow::Result;
use prof_protocol::Module;

pub use names::{Frame, ModuleNames, Place, SourceFile};
pub use status::{ModuleStatus, Rejected, Status};

use crate::locate::SearchDirs;
use crate::result::ResultDir;

pub struct Symbolizer {}

impl Symbolizer {
    pub fn new(_result: &ResultDir, _search: Arc<SearchDirs>) -> Result<Self> {
        Ok(Symbolizer {})
    }

    /// `addresses` are sorted and distinct.
    pub fn resolve(&self, module: &Module, addresses: &[u64]) -> ModuleNames {
        let mut functions = names::Numbering::new();
        let mut place = |address: &u64| {
            let function = functions.number(format!("{}+{address:#x}", module.name()));
            Place {
                frames: vec![Frame { function, file: None, line: None, inlined: false }],
                range: None,
                named: false,
            }
        };
        let places = addresses.iter().map(&mut place).collect();
        ModuleNames { places, functions: functions.into_values(), files: Vec::new(), status: ModuleStatus::default() }
    }
}
