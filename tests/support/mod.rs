//! What the tests share.

pub mod board;
pub mod recording;
mod sandbox;
pub mod sshd;
mod stacks;

pub use sandbox::*;
pub use stacks::*;
