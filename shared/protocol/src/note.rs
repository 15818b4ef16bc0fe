//! Facts about a collection, stored in the raw stream beside its samples.
//!
//! Every `time_ns` counts from the start of the collection.

use serde::{Deserialize, Serialize};

use crate::{OsBytes, Readings};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Note {
    /// May come more than once, so that one damaged frame cannot take it.
    Start(Box<Start>),
    /// Totals so far. The last one counts.
    Totals(Totals),
    Mark {
        time_ns: u64,
        label: String,
    },
    Paused {
        time_ns: u64,
    },
    Resumed {
        time_ns: u64,
    },
    Finding(Finding),
    /// A stream without it is incomplete.
    End(End),
    /// In the first frame of a stream that may have the next kind.
    WithRawStacks,
    RawStack(Box<crate::RawStack>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub target: Target,
    /// The target's wall clock at time 0, in nanoseconds since 1970.
    pub unix_time_ns: u64,
    pub analysis: Analysis,
    pub sampler: Sampler,
    /// A sample's `event` indexes this list. The first stands for CPU time.
    pub events: Vec<Event>,
    pub scope: Scope,
    /// False where only user space could be sampled.
    pub kernel_sampled: bool,
    /// How many CPUs the workload may use.
    pub usable_cpus: u32,
    pub rank: Option<Rank>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub hostname: String,
    /// As `uname -m` prints it.
    pub arch: String,
    /// As `uname -r` prints it.
    pub kernel: String,
    pub cpu: String,
    pub logical_cpus: u32,
    pub physical_cores: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Analysis {
    Hotspots,
    AdvancedHotspots,
    Threading,
    HpcPerformance,
}

impl Analysis {
    pub const fn name(self) -> &'static str {
        match self {
            Analysis::Hotspots => "hotspots",
            Analysis::AdvancedHotspots => "advanced-hotspots",
            Analysis::Threading => "threading",
            Analysis::HpcPerformance => "hpc-performance",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sampler {
    Perf,
    Ptrace,
}

impl Sampler {
    pub const fn name(self) -> &'static str {
        match self {
            Sampler::Perf => "perf",
            Sampler::Ptrace => "ptrace",
        }
    }
}

/// What samples are taken on. A sample stands for `weight * period` of the event's unit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub name: String,
    pub unit: Unit,
    pub period: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    /// Nanoseconds on a CPU.
    CpuTime,
    /// Occurrences. Where the first event counts (cycles), CPU time is shared out by weight.
    Count,
    /// Nanoseconds off the CPU, waiting for something.
    Blocked,
    /// Nanoseconds off the CPU, though ready to run.
    Preempted,
}

/// Who was sampled.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    Launched {
        pid: u32,
        /// The absolute path that was run.
        program: OsBytes,
        arguments: Vec<OsBytes>,
        working_dir: OsBytes,
    },
    Attached {
        pid: u32,
        name: String,
    },
    System,
}

/// A place in a parallel job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rank {
    pub index: u32,
    pub job_size: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub elapsed_ns: u64,
    pub paused_ns: u64,
    /// The kernel's own count, user and system, while sampling was on.
    pub cpu_time_ns: u64,
    /// The part of `cpu_time_ns` spent in the kernel, where that is known.
    pub system_time_ns: Option<u64>,
    pub lost_samples: u64,
    /// How often the kernel suspended sampling for being too frequent.
    pub throttles: u64,
    /// Threads seen, those that gave no sample included.
    pub threads: u64,
    /// Each event's full count, in the order of `Start::events`, where it is known.
    pub event_counts: Vec<Option<u64>>,
    pub readings: Readings,
}

/// Something that the user should know, with its cause and remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    /// A stable name in kebab case, for scripts.
    pub id: String,
    pub message: String,
}

impl Finding {
    pub fn new(id: &str, message: impl Into<String>) -> Self {
        Finding { id: id.to_owned(), message: message.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    pub reason: StopReason,
    /// How the launched workload ended, if it did.
    pub exit: Option<Exit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum StopReason {
    WorkloadExited,
    /// Ctrl-C or another signal to prof.
    Interrupted,
    Duration,
    Stopped,
    Detached,
    /// The workload exited, and the descendants that it left were idle.
    DescendantsIdle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Code(u8),
    Signal(u8),
}

impl Exit {
    /// The exit code that a shell would report.
    pub fn code(self) -> u8 {
        match self {
            Exit::Code(code) => code,
            Exit::Signal(signal) => signal.saturating_add(128),
        }
    }
}
