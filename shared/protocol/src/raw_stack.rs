//! The stack bytes of a sample that the agent could not unwind, kept on request for finalizing to try again.

use serde::{Deserialize, Serialize};

use crate::{Arch, Module};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RawStack {
    /// How many samples precede this one's in the stream. It is in the same frame.
    pub sample: u64,
    /// How many of that sample's innermost frames are the kernel's.
    pub kernel_frames: u32,
    pub arch: Arch,
    /// In DWARF's order, up to the program counter.
    pub registers: Vec<u64>,
    /// From the stack pointer up.
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
    /// The code that the registers or the bytes point into.
    pub code: Vec<MappedCode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MappedCode {
    pub start: u64,
    pub end: u64,
    pub file_offset: u64,
    pub module: Module,
}
