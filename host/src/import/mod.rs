//! Makes a result from a file.

pub mod archive;
pub mod perf;
