//! The floating-point arithmetic in the sampled code, as finalizing counted it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Width {
    Single,
    Double,
    Packed128,
    Packed256,
    Packed512,
    Scalable,
}

impl Width {
    pub const ALL: [Width; 6] =
        [Width::Single, Width::Double, Width::Packed128, Width::Packed256, Width::Packed512, Width::Scalable];

    pub fn bits(self, sve_bits: u32) -> u32 {
        [32, 64, 128, 256, 512, sve_bits][self as usize]
    }
}

/// A basic block.
#[derive(Debug, Serialize, Deserialize)]
pub struct Block {
    pub module: u32,
    pub start: u64,
    pub end: u64,
    pub instructions: u32,
    /// By [`Width`].
    pub arithmetic: [u32; Width::ALL.len()],
}

/// Empty but for `-a hpc-performance`.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    /// The sampled blocks that have arithmetic, by module and address.
    pub blocks: Vec<Block>,
    /// Sampled locations of user code that was not disassembled, in order.
    pub unexamined: Vec<u32>,
}

impl Survey {
    pub fn block_at(&self, module: u32, address: u64) -> Option<&Block> {
        let before = self.blocks.partition_point(|block| (block.module, block.start) <= (module, address));
        self.blocks[..before].last().filter(|block| block.module == module && address < block.end)
    }
}
