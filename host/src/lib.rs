//! The host side of prof. `docs/architecture.md` follows one command through these modules.

pub mod agents;
mod archive;
pub mod cache;
pub mod cli;
mod collect;
mod control;
pub mod export;
mod fetch;
pub mod finalize;
pub mod findings;
pub mod hpc;
pub mod import;
mod job;
pub mod locate;
mod log;
pub mod numbering;
mod private;
pub mod profile;
mod push;
pub mod query;
mod regular;
pub mod report;
pub mod result;
pub mod summary;
pub mod symbolize;
mod transport;
mod ui;
pub mod view;

/// The exit code of prof's own failure, as `env` and `timeout` report theirs.
const FAILURE: u8 = 125;
