//! The profile: what finalizing makes and every query reads. `docs/result-format.md` describes the file.

mod arithmetic;
mod columns;
mod file;
mod meta;
mod tree;

use std::sync::Arc;

pub use arithmetic::{Block, Survey, Width};
pub use columns::*;
pub use file::{Unreadable, Writer};
pub use meta::*;
pub use tree::Node;

/// An open, validated profile. Clones share it.
#[derive(Clone)]
pub struct Profile(Arc<file::Opened>);

impl Profile {
    pub fn meta(&self) -> &Meta {
        &self.0.meta
    }

    pub fn run(&self) -> &Run {
        &self.0.meta.run
    }

    /// The result folder, as the user named it.
    pub fn result_path(&self) -> &std::path::Path {
        &self.0.result_path
    }

    /// Every id in the columns is in range, so indexing with one cannot panic.
    pub fn columns(&self) -> Columns<'_> {
        self.0.columns()
    }
}
