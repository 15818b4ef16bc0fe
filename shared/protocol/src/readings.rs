//! What the analyses beyond `hotspots` measure besides samples.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Readings {
    /// At index `n`, the time for which `n` threads were on a CPU. Empty where switches were not seen.
    pub concurrency_ns: Vec<u64>,
    /// Whether waits come from looks at the threads, and not from their switches.
    pub waits_polled: bool,
    pub counters: Vec<Counter>,
    /// Why a quantity that the CPU's table lists has no counters.
    pub refusals: Vec<(Quantity, String)>,
    pub processor: Option<Processor>,
}

/// What hardware counters add up to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Quantity {
    Cycles,
    Instructions,
    SingleFlops,
    DoubleFlops,
    /// Of either precision, on a CPU that cannot tell them apart.
    Flops,
    /// Cycles in which the core waited for a load or a store.
    MemoryStalls,
    CacheAccesses,
    CacheMisses,
    Branches,
    BranchMisses,
}

/// One hardware event, over all threads and all kinds of core.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    /// As the vendor has it.
    pub name: String,
    pub quantity: Quantity,
    /// How much of the quantity one event is.
    pub factor: u32,
    pub count: u64,
    pub enabled_ns: u64,
    /// Less than `enabled_ns` where events took turns on the hardware.
    pub running_ns: u64,
    pub with_kernel: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Processor {
    /// For each logical CPU, the lowest one of its core.
    pub cores: Vec<u32>,
    /// The widest floating-point registers.
    pub vector_bits: Option<u32>,
    /// The length of SVE's registers.
    pub scalable_bits: Option<u32>,
    /// The row of prof's table of events.
    pub family: Option<String>,
    /// Double-precision operations a cycle and core.
    pub peak_flops: Option<u32>,
}
