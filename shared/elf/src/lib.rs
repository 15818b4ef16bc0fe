//! What identifies an ELF module, and where its debug files are kept.
//!
//! Every function takes a file's bytes, reads only the headers that it needs, and answers damage
//! with `None`.

mod bytes;
mod content;
mod identity;
pub mod kallsyms;
mod outline;
pub mod places;
mod segments;
#[cfg(test)]
mod tests;

pub use bytes::Bytes;
pub use content::{AltLink, DebugLink, Detail, alt_link, arch, debug_link, detail, has_code, has_section, loader};
pub use identity::{build_id, build_id_in_notes, has_identity, identity, identity_of_text};
pub use segments::Segments;
