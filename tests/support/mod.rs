//! What the tests share.

pub mod board;
mod place;
pub mod recording;
mod sandbox;
mod slurm;
pub mod sshd;
mod stacks;

pub use place::*;
pub use sandbox::*;
pub use stacks::*;
