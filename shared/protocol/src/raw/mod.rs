//! The raw stream: the samples of one collection, as the agent sends them and the result keeps them.
//!
//! A stream is a series of checksummed [frames](frame), so any prefix is readable. Stacks are
//! nodes of a prefix tree whose edges are locations, and each field of a sample is a column of
//! varints before zstd.
//!
//! Modules, threads, locations and nodes are defined in the frame that first uses them, and once
//! more in the next frame that uses them. So one damaged frame costs only its own samples.

mod chunk;
mod decode;
mod encode;
mod frame;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use decode::{Batch, Damage, Decoder, Definitions, NewerFormat};
pub use encode::Encoder;

use crate::OsBytes;

/// The version in every frame's header.
pub const FORMAT_VERSION: u8 = 1;
/// Sample times are multiples of this. Finer times would double the size of a sample.
pub const TICK_NS: u64 = 100_000;
/// The most frames in one stack.
pub const MAX_STACK_DEPTH: usize = 16_384;

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub u32);
    };
}

id!(ModuleId);
id!(ThreadId);
id!(LocationId);
id!(
    /// A node's parent always has a smaller id.
    NodeId
);

/// An instruction. In a caller it is the return address less one, which lies within the call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub module: ModuleId,
    /// What this counts from depends on the [kind](crate::ModuleKind) of module.
    pub address: u64,
}

/// A thread under one name. After a rename or an exec it is defined anew.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub process_name: OsBytes,
    pub name: OsBytes,
    /// Set where the process is a rank of a job that the workload launched.
    pub rank: Option<u32>,
}

/// Why a stack has no further caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Ending {
    /// The outermost frame is the thread's entry.
    Complete,
    /// The next caller lay beyond the stack bytes at hand.
    StackCut,
    /// Nothing says how to unwind the outermost frame.
    NoUnwindInfo,
    /// The next address lay in no known mapping.
    UnknownCode,
    /// The unwind rules were invalid, or led nowhere.
    BadUnwindInfo,
    /// The stack was deeper than [`MAX_STACK_DEPTH`].
    TooDeep,
    /// The callers were defined in a damaged part of the stream.
    Damaged,
    /// The outermost frame moved to this stack, and its callers are on another.
    SwitchedStack,
}

impl Ending {
    pub const ALL: [Ending; 8] = [
        Ending::Complete,
        Ending::StackCut,
        Ending::NoUnwindInfo,
        Ending::UnknownCode,
        Ending::BadUnwindInfo,
        Ending::TooDeep,
        Ending::Damaged,
        Ending::SwitchedStack,
    ];

    /// Each ending is the root of a tree of its own.
    pub const fn root(self) -> NodeId {
        NodeId(self as u32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    Root(Ending),
    Call { parent: NodeId, location: LocationId },
}

/// A sample, less its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tick {
    /// From the start of the collection. Samples are only roughly in order.
    pub time_ns: u64,
    pub thread: ThreadId,
    pub cpu: u32,
    /// An index into [`Start::events`](crate::Start::events).
    pub event: u32,
    /// How many periods of the event this sample stands for.
    pub weight: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub tick: Tick,
    pub callers: NodeId,
    pub leaf: LocationId,
}
