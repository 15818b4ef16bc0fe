//! `prof view`: a page in `assets/`, and the server that answers its questions from the query engine.

mod access;
mod api;
mod assets;
pub mod browser;
mod server;

pub use api::Api;
pub use server::Server;
