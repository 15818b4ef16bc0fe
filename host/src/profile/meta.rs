//! What a profile holds besides its columns.

use std::borrow::Cow;
use std::path::PathBuf;

use prof_protocol::{End, Finding, Identity, Module, ModuleKind, Start, Totals, Unit};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::{MAX_TOTAL, NONE, Survey, Thread};
use crate::symbolize::ModuleStatus;

#[derive(Debug, Serialize, Deserialize)]
pub struct Meta {
    pub run: Run,
    /// The streams' events, merged. The first is CPU time.
    pub events: Vec<EventInfo>,
    /// The unit of a sample's time.
    pub tick_ns: u64,
    /// Every module in any stack.
    pub modules: Vec<ModuleInfo>,
    /// The CPU samples whose stack did not reach its thread's entry, heaviest first.
    pub truncations: Vec<Truncation>,
    pub arithmetic: Survey,
    /// Where the user has said that sources lie. They are only ever read.
    pub source_dirs: Vec<PathBuf>,
}

/// Each process has a map of its own. Where they are taken together, this is their module.
pub const ANY_JIT_MAP: &str = "perf-PID.map";

impl Meta {
    /// The names of the JIT maps, and the one that they share.
    pub fn generated_modules(&self) -> FxHashSet<Cow<'_, str>> {
        let modules = self.modules.iter().map(|info| &info.module);
        let maps = modules.filter(|module| module.kind == ModuleKind::Jit);
        maps.flat_map(|map| [map.name(), ANY_JIT_MAP.into()]).collect()
    }

    pub fn truncated_weight(&self) -> u64 {
        self.truncations.iter().fold(0, |sum, it| it.weight.saturating_add(sum))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventInfo {
    pub name: String,
    /// Of the samples' amounts. It is `CpuTime` for the first event, even where that counts cycles.
    pub unit: Unit,
    /// The amount that one sampling interval stands for; the smallest, where streams differ.
    pub interval: u64,
    /// The occurrences between two samples, for an event that counts.
    pub count_period: Option<u64>,
    /// The kernel's own count over all streams, where it is known.
    pub count: Option<u64>,
}

/// Weights count the sampling intervals of CPU time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ModuleInfo {
    pub module: Module,
    pub status: ModuleStatus,
    pub self_weight: u64,
    /// The part of `self_weight` in code without a name.
    pub unnamed_weight: u64,
    /// Of the samples with unnamed code of this module anywhere in their stack.
    pub affected_weight: u64,
}

impl ModuleInfo {
    /// In hex.
    pub fn build_id(&self) -> Option<String> {
        self.module.identity.as_ref().filter(|id| matches!(id, Identity::BuildId(_))).map(Identity::to_string)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Truncation {
    /// An index into [`Ending::ALL`](prof_protocol::raw::Ending::ALL).
    pub ending: u32,
    /// That of the outermost frame that was found.
    pub module: u32,
    pub weight: u64,
}

/// What is known of a collection without any symbols.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Run {
    pub streams: Vec<Stream>,
}

/// The facts of one raw stream. Its times count from its own start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stream {
    pub file_name: String,
    /// How much of the file was there to read.
    pub bytes: u64,
    pub start: Option<Start>,
    pub totals: Option<Totals>,
    pub end: Option<End>,
    pub findings: Vec<Finding>,
    pub marks: Vec<(u64, String)>,
    /// When sampling paused, and when it resumed if it did.
    pub pauses: Vec<(u64, Option<u64>)>,
    /// How long after the run's first stream this one started.
    pub offset_ns: u64,
    pub last_sample_ns: u64,
    /// The samples of CPU time, and the intervals that they stand for.
    pub samples: u64,
    pub weight: u64,
    pub damaged_bytes: u64,
    pub damaged_samples: u64,
    pub trailing_bytes: u64,
}

impl Stream {
    /// Assumed where damage took all that would tell the real interval.
    const DEFAULT_INTERVAL_NS: u64 = 1_000_000;

    /// The CPU time that a weight of one stands for.
    pub fn interval_ns(&self) -> u64 {
        let clock = self.start.as_ref().and_then(|start| start.events.first()).filter(|it| it.unit == Unit::CpuTime);
        let shared_out = || self.totals.as_ref()?.cpu_time_ns.checked_div(self.weight);
        clock.map(|clock| clock.period).or_else(shared_out).filter(|&ns| ns > 0).unwrap_or(Self::DEFAULT_INTERVAL_NS)
    }

    pub fn sampled_ns(&self) -> u64 {
        self.weight.saturating_mul(self.interval_ns())
    }

    pub fn unsampled_ns(&self) -> Option<u64> {
        Some(self.totals.as_ref()?.cpu_time_ns.saturating_sub(self.sampled_ns()))
    }

    /// On the target, or to damage since.
    pub fn lost_samples(&self) -> Option<u64> {
        Some(self.totals.as_ref()?.lost_samples.saturating_add(self.damaged_samples))
    }

    /// An import without timestamps has none.
    pub fn elapsed_ns(&self) -> Option<u64> {
        let counted = self.totals.as_ref().map(|totals| totals.elapsed_ns);
        counted.max(Some(self.last_sample_ns)).filter(|&ns| ns > 0)
    }

    pub fn host(&self) -> Option<&str> {
        self.start.as_ref().map(|start| start.target.hostname.as_str())
    }

    pub fn rank(&self) -> Option<u32> {
        Some(self.start.as_ref()?.rank?.index)
    }
}

impl Run {
    /// How the workload ended; of a job's ranks, one that failed.
    pub fn exit(&self) -> Option<prof_protocol::Exit> {
        self.streams.iter().filter_map(|stream| stream.end?.exit).min_by_key(|exit| exit.code() == 0)
    }

    /// Puts the streams on one time axis, by their targets' wall clocks.
    pub fn new(streams: Vec<Stream>) -> Self {
        let mut run = Run { streams };
        let first = run.started_ns().unwrap_or(0);
        for stream in &mut run.streams {
            stream.offset_ns = stream.start.as_ref().map_or(0, |start| start.unix_time_ns - first);
        }
        run
    }

    /// The start of the lowest rank, which speaks for the run.
    pub fn start(&self) -> Option<&Start> {
        self.starts().min_by_key(|start| start.rank.map(|rank| rank.index))
    }

    pub fn starts(&self) -> impl Iterator<Item = &Start> {
        self.streams.iter().filter_map(|stream| stream.start.as_ref())
    }

    /// In nanoseconds of Unix time, by the clock of the target that started first.
    pub fn started_ns(&self) -> Option<u64> {
        self.starts().map(|start| start.unix_time_ns).min()
    }

    pub fn longest_interval_ns(&self) -> u64 {
        self.streams.iter().map(Stream::interval_ns).max().unwrap_or(Stream::DEFAULT_INTERVAL_NS)
    }

    /// The rank that a launcher gave the thread's process, or else that of its stream.
    pub fn rank_of(&self, thread: &Thread) -> Option<u32> {
        if thread.rank == NONE { self.streams[thread.stream as usize].rank() } else { Some(thread.rank) }
    }

    /// The sum over the streams that know the value, or `None` if none does.
    pub fn sum(&self, value: impl Fn(&Stream) -> Option<u64>) -> Option<u64> {
        self.streams.iter().filter_map(value).reduce(u64::saturating_add).map(|sum| sum.min(MAX_TOTAL))
    }

    pub fn total(&self, value: impl Fn(&Totals) -> u64) -> Option<u64> {
        self.sum(|stream| stream.totals.as_ref().map(&value))
    }

    pub fn samples(&self) -> u64 {
        self.sum(|stream| Some(stream.samples)).unwrap_or(0)
    }

    pub fn weight(&self) -> u64 {
        self.sum(|stream| Some(stream.weight)).unwrap_or(0)
    }

    pub fn cpu_time_ns(&self) -> Option<u64> {
        self.total(|totals| totals.cpu_time_ns)
    }

    pub fn elapsed_ns(&self) -> Option<u64> {
        self.streams.iter().filter_map(|stream| Some(stream.offset_ns.saturating_add(stream.elapsed_ns()?))).max()
    }

    /// The longest that any stream was paused.
    pub fn paused_ns(&self) -> Option<u64> {
        self.streams.iter().filter_map(|stream| Some(stream.totals.as_ref()?.paused_ns)).max()
    }
}
