//! The metrics of `-a threading` and `-a hpc-performance`. `docs/analyses.md` gives each formula.

mod activity;
pub mod counters;
mod findings;
mod mpi;
mod occupancy;
mod openmp;
mod roles;
mod threading;
pub mod vectors;

use std::collections::BTreeMap;

use prof_protocol::{Analysis, Finding};
use serde::{Serialize, Serializer};

use activity::Activities;
use counters::CounterMetrics;
pub use mpi::{Mpi, RankTimes};
pub use occupancy::{Level, Utilization};
pub use openmp::OpenMp;
pub use threading::{Threading, WaitKind};
use vectors::{Mix, Vectorization};

use crate::profile::{Profile, Run};
use crate::query::seconds;

/// With fewer samples, a share would be noise.
const ENOUGH_SAMPLES: u64 = 20;

/// A failed workload that waited longer than this had got past its start.
const LONGEST_START_S: f64 = 0.5;

/// A value, or why there is none. In JSON, the reason is in `unavailable` and the value is `null`.
#[derive(Clone, Debug)]
pub struct Measured<T>(pub Result<T, String>);

impl<T> Measured<T> {
    pub fn value(&self) -> Option<&T> {
        self.0.as_ref().ok()
    }

    fn reason(&self) -> Option<&String> {
        self.0.as_ref().err()
    }
}

impl<T: Serialize> Serialize for Measured<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value().serialize(serializer)
    }
}

/// Each part is `None` in a result of another analysis.
#[derive(Debug, Default, Serialize)]
pub struct Metrics {
    pub threading: Option<Measured<Threading>>,
    pub hpc: Option<Measured<Performance>>,
    pub fp_mix: Option<Mix>,
    /// Why a metric is `null`, by its name.
    pub unavailable: BTreeMap<&'static str, String>,
}

#[derive(Debug, Serialize)]
pub struct Performance {
    pub utilization: Utilization,
    pub openmp: Measured<OpenMp>,
    pub mpi: Measured<Mpi>,
    pub vectorization: Measured<Vectorization>,
    pub counters: CounterMetrics,
}

/// A function and its time.
#[derive(Debug, Serialize)]
pub struct Timed {
    pub function: String,
    pub seconds: f64,
}

impl Metrics {
    /// `findings` are those that the result has so far. The metrics add their own.
    pub fn new(profile: &Profile, findings: &mut Vec<Finding>) -> Metrics {
        let mut metrics = Metrics::default();
        let failed = crate::findings::has_failed(findings);
        let too_short = match failed {
            true => "the workload failed at its start; see the findings",
            false => "the run was too short",
        };
        let has_samples = profile.run().weight() >= ENOUGH_SAMPLES;
        match profile.run().start().map(|start| start.analysis) {
            Some(Analysis::Threading) => {
                let threading = Threading::new(profile);
                let has_waited = threading.blocked_s >= LONGEST_START_S;
                let threading = (has_samples || has_waited || !failed).then_some(threading);
                metrics.threading = Some(Measured(threading.ok_or_else(|| too_short.to_owned())));
            }
            Some(Analysis::HpcPerformance) => {
                let performance = has_samples.then(|| Performance::new(profile));
                findings.extend(performance.iter().flat_map(|it| findings::of(it, profile.run())));
                findings.sort_by_key(|finding| ["missing-symbols", "truncated-stacks"].contains(&&*finding.id));
                metrics.fp_mix = performance.as_ref().and_then(|it| Some(it.vectorization.value()?.mix));
                metrics.hpc = Some(Measured(performance.ok_or_else(|| too_short.to_owned())));
            }
            _ => {}
        }
        metrics.unavailable = metrics.reasons();
        metrics
    }

    fn reasons(&self) -> BTreeMap<&'static str, String> {
        let hpc = self.hpc.as_ref().and_then(Measured::reason);
        let mut reasons =
            vec![("threading", self.threading.as_ref().and_then(Measured::reason)), ("hpc", hpc), ("fp_mix", hpc)];
        if let Some(it) = self.hpc.as_ref().and_then(Measured::value) {
            let vectors = it.vectorization.reason();
            reasons.extend([("openmp", it.openmp.reason()), ("mpi", it.mpi.reason())]);
            reasons.extend([("vectorization", vectors), ("fp_mix", vectors)]);
            reasons.extend(it.counters.by_name().map(|(name, metric)| (name, metric.reason())));
        }
        reasons.into_iter().filter_map(|(name, reason)| Some((name, reason?.clone()))).collect()
    }
}

impl Performance {
    fn new(profile: &Profile) -> Self {
        let activities = Activities::new(profile);
        Performance {
            utilization: Utilization::new(&activities),
            openmp: Measured(OpenMp::new(&activities).ok_or_else(|| "no sample lies in OpenMP code".to_owned())),
            mpi: Measured(Mpi::new(&activities).map_err(str::to_owned)),
            vectorization: Measured(Vectorization::new(&activities).map_err(str::to_owned)),
            counters: CounterMetrics::new(profile.run()),
        }
    }
}

/// The time for which sampling was on.
fn active_ns(run: &Run) -> u64 {
    run.elapsed_ns().unwrap_or(0).saturating_sub(run.paused_ns().unwrap_or(0))
}

/// The `limit` heaviest of `times`, in nanoseconds, with equal keys summed.
fn heaviest<K: Ord>(times: impl IntoIterator<Item = (K, u64)>, limit: usize) -> Vec<(K, u64)> {
    let mut sums = BTreeMap::new();
    times.into_iter().for_each(|(key, ns)| *sums.entry(key).or_insert(0) += ns);
    let mut sums: Vec<_> = sums.into_iter().filter(|&(_, ns)| ns > 0).collect();
    sums.sort_by_key(|&(_, ns)| std::cmp::Reverse(ns));
    sums.truncate(limit);
    sums
}

fn heaviest_functions<N: Ord + Into<String>>(times: impl IntoIterator<Item = (N, u64)>) -> Vec<Timed> {
    let timed = |(function, ns): (N, u64)| Timed { function: function.into(), seconds: seconds(ns) };
    let heaviest = heaviest(times, 3);
    let least_ns = heaviest.first().map_or(0, |&(_, ns)| ns / 50);
    heaviest.into_iter().filter(|&(_, ns)| ns >= least_ns).map(timed).collect()
}
