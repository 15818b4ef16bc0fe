//! Stack unwinding for any architecture on any host: registers, stack bytes and a module's tables
//! go in, frames and the reason why they end come out. Nothing here does I/O.
//!
//! [`Tables`] turns an address into a rule, once, from whichever source knows it. [`Unwinder`]
//! applies one rule after another.

mod dwarf;
mod ehabi;
mod expression;
mod frame;
mod image;
mod infer;
mod memory;
mod patterns;
mod registers;
mod rule;
mod tables;
#[cfg(test)]
mod tests;
mod walk;

pub use image::debug_frame_of;
pub use memory::{Memory, StackCopy};
pub use registers::Registers;
pub use tables::Tables;
pub use walk::{Code, Placed, Unwinder, without_signature};
