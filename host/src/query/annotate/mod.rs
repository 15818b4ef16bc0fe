//! A function's cost by source line and by instruction.

mod assembly;
mod source;
mod source_files;

pub use assembly::{Assembly, InstructionRow};
pub use source::{LineRow, Listing};
pub use source_files::{Authenticity, SourceFiles};
