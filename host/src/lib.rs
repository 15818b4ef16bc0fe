//! The host side of prof. `docs/architecture.md` follows one command through these modules.

pub mod agents;
pub mod archive;
pub mod cache;
pub mod cli;
pub mod collect;
pub mod control;
pub mod export;
pub mod fetch;
pub mod finalize;
pub mod findings;
pub mod hpc;
pub mod import;
pub mod job;
pub mod locate;
pub mod log;
pub mod numbering;
mod private;
pub mod profile;
pub mod push;
pub mod query;
mod regular;
pub mod report;
pub mod result;
pub mod summary;
pub mod symbolize;
pub mod transport;
pub mod ui;
pub mod view;

/// The exit code of prof's own failure, as `env` and `timeout` report theirs.
const FAILURE: u8 = 125;
