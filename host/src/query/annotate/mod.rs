//! A function's cost by source line and by instruction.

mod assembly;
mod source;
mod source_files;

pub use assembly::{Assembly, InstructionRow};
pub use source::{LineRow, Listing};
pub use source_files::{Authenticity, SourceFiles};

use super::{Selection, name};
use crate::profile::Columns;

impl Selection {
    /// The functions that the user's `wanted` means: those of exactly that name, or else all overloads and
    /// instances of it.
    pub fn functions_named(&self, wanted: &str) -> Vec<u32> {
        let columns = self.profile().columns();
        let such = |test: &dyn Fn(&str) -> bool| -> Vec<u32> {
            let functions = (0..).zip(columns.functions);
            functions.filter(|(_, it)| it.is_code() && test(columns.str(it.name))).map(|(id, _)| id).collect()
        };
        let exact = such(&|name| name == wanted);
        if exact.is_empty() { such(&|name| name::matches(name, wanted)) } else { exact }
    }
}

/// For each function of the profile, whether it is among `functions`.
fn membership(columns: &Columns, functions: &[u32]) -> Vec<bool> {
    let mut wanted = vec![false; columns.functions.len()];
    for &function in functions {
        if let Some(wanted) = wanted.get_mut(function as usize) {
            *wanted = true;
        }
    }
    wanted
}
